// "Train longer" and "Export", and the runs that they have made.

import { inTurn, onState, post, state } from "./api.js";
import { byId, counted, fill, make } from "./dom.js";

const ENDINGS = { done: "", stopped: "Stopped. With the same labels and budget, it carries on from there." };
let activity = null;
let startedAt = 0;

const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
const isBusy = () => ["running", "stopping"].includes(activity?.state);

function ask(path, body) {
  byId("made").open = true;
  inTurn(() => post(path, body));
}

function showActivity() {
  const text = byId("activity");
  text.classList.toggle("error", activity?.state === "failed");
  if (!isBusy()) {
    text.textContent = activity ? (ENDINGS[activity.state] ?? `${activity.title} failed. ${activity.line}`) : "";
    return;
  }
  const seconds = (performance.now() - startedAt) / 1000;
  const { title, line, budget } = activity;
  if (budget) byId("progress").value = Math.min(seconds / budget, 0.99);
  else byId("progress").removeAttribute("value");
  const time = budget ? `${clock(seconds)} of ${clock(budget)}` : clock(seconds);
  text.textContent = activity.state === "stopping" ? "Stopping…" : `${title}, ${time}. ${line}`;
}

function runCard(run, canExport) {
  const link = (file, words, properties) => make("a", { href: `runs/${run.name}/${file}`, ...properties }, words);
  const onclick = () => ask("export", { run: run.name });
  const warnings = run.warnings.map((words) => make("p", {}, words));
  return make(
    "div.run",
    {},
    make("h3", {}, run.title, !run.is_current && make("span.hint", {}, " of earlier labels")),
    run.score && make("p", {}, `It has ${run.score}.`),
    warnings.length > 0 && make("details.hint", {}, make("summary", {}, counted(warnings.length, "warning")), warnings),
    make(
      "div.links",
      {},
      run.has_report && link("report.html", "Report", { target: "_blank" }),
      run.files.map((file) => link(file, file, { download: file })),
      canExport && !run.watch && make("button.link", { onclick }, "Export this"),
    ),
    run.watch && make("p.hint", {}, "Keep the three files together. To run it on this device:"),
    run.watch && make("code", {}, run.watch),
    run.watch?.endsWith(" ADDRESS") && make("p.hint", {}, "For ADDRESS, put the one that you gave to teach."),
  );
}

byId("train").onclick = () => ask("train", { budget: byId("budget").value });
byId("export").onclick = () => ask("export", {});
byId("stop").onclick = () => ask("stop", {});
setInterval(showActivity, 500);

onState(() => {
  if (activity !== state.activity) startedAt = performance.now() - 1000 * (state.activity?.seconds ?? 0);
  activity = state.activity;
  byId("idle").hidden = isBusy();
  byId("busy").hidden = !isBusy();
  for (const id of ["budget", "train", "export"]) byId(id).disabled = !state.has_model;
  byId("made").hidden = !state.trained.length;
  fill(byId("runs"), [state.trained, isBusy()], () => state.trained.map((run) => runCard(run, !isBusy())));
  showActivity();
});
