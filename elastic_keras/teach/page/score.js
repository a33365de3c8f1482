// The kind of job, and how good the model is at it.

import { edit, inTurn, onState, state } from "./api.js";
import { byId, fill, make, percent } from "./dom.js";
import { JOBS } from "./jobs/index.js";
import { showTab } from "./tabs.js";

function taskButton(task) {
  const onclick = () => inTurn(() => edit("changing the job", { edit: "task", task }));
  return make("button", { onclick, ariaPressed: task === state.task }, JOBS[task].title);
}

function range({ value, interval: [low, high] }) {
  const bar = make("div.range", { ariaHidden: "true" });
  for (const [name, share] of Object.entries({ low, high, value })) bar.style.setProperty(`--${name}`, share);
  return [bar, make("p", {}, `Likely between ${percent(low)} and ${percent(high)}.`)];
}

function labelDraws() {
  byId("only-draws").checked = true;
  showTab("photos"); // so that a photo is asked for anew
  showTab("next");
}

function scoreText(score, canDraw) {
  const hasValue = score.value !== null;
  const title = hasValue
    ? make("p.figure", {}, make("strong", {}, percent(score.value)), ` ${score.title}`)
    : make("p.figure.none", {}, "No score yet");
  return [
    title,
    ...(score.interval ? range(score) : []),
    score.weakness && make("p", {}, score.weakness),
    make("p.hint", {}, score.words),
    canDraw && make("button.link", { onclick: labelDraws }, `Label random photos for ${hasValue ? "a sharper" : "a"} score`),
  ];
}

byId("short-score").onclick = () => showTab("model");

onState(({ score, tasks, task, draws }) => {
  byId("tasks").hidden = tasks.length < 2;
  fill(byId("tasks"), [tasks, task], () => tasks.map(taskButton));
  const canDraw = score.lacks_draws && draws.length > 0;
  fill(byId("score-text"), [score, canDraw], () => scoreText(score, canDraw));
  byId("short-score").hidden = score.value === null;
  byId("short-score").textContent = percent(score.value);
});
