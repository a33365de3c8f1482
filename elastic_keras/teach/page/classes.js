// The list of classes, which also chooses the photos that are shown, and the dialog that changes a class.

import { edit, inTurn, onState, redraw, state } from "./api.js";
import { classKeys, classNames, coloured, keyCap } from "./choices.js";
import { byId, count, fill, make } from "./dom.js";
import { job } from "./jobs/index.js";
import { showTab } from "./tabs.js";

/** The label whose photos are shown: null for all, and "" for those without one. */
export let view = null;
let editing = null;

function show(label) {
  view = label;
  showTab("photos");
}

function viewButton(label, number, ...content) {
  const properties = { onclick: () => show(label), ariaCurrent: label === view ? "true" : null };
  return make("button.view", properties, content, make("span.count", {}, number));
}

function classItem({ name, photos, remembered }, key) {
  const number = remembered ? `${count(photos)} + ${count(remembered)}` : count(photos);
  const button = viewButton(name, number, make("span.dot", {}, keyCap(key)), make("span.name", {}, `${name} ${job().classNote(name)}`));
  button.title = remembered ? `${name}: the run remembers ${count(remembered)} more images` : name;
  const menu = make("button.menu", { ariaLabel: `Change ${name}`, onclick: () => openDialog(name) }, "⋯");
  return coloured(make("li", {}, button, menu), name);
}

function openDialog(name) {
  editing = name;
  const others = classNames().filter((other) => other !== name);
  byId("class-title").textContent = name;
  byId("rename").elements.name.value = name;
  byId("merge").hidden = !others.length;
  byId("merge").elements.into.replaceChildren(...others.map((other) => new Option(other, other)));
  const extras = job().classActions(name);
  byId("class-extras").replaceChildren(
    ...extras.map(({ title, words, body }) => make("button", { onclick: () => change(words, body) }, title)),
  );
  byId("class-dialog").showModal();
}

function change(words, body) {
  inTurn(async () => {
    const wasShown = view === body.name;
    await edit(words, body);
    byId("class-dialog").close();
    if (wasShown && classNames().includes(body.to)) view = body.to;
    redraw();
  });
}

function onSubmit(id, handle) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    handle(event.target.elements);
  };
}

onSubmit("add-class", ({ name: field }) => {
  const name = field.value;
  field.value = "";
  inTurn(() => edit(`adding ${name}`, { edit: "add", name }));
});
onSubmit("rename", ({ name }) => change(`renaming ${editing}`, { edit: "rename", name: editing, to: name.value }));
onSubmit("merge", ({ into }) => change(`merging ${editing}`, { edit: "rename", name: editing, to: into.value }));
byId("remove-class").onclick = () => change(`removing ${editing}`, { edit: "remove", name: editing });

onState(() => {
  if (view && !classNames().includes(view)) view = null;
  fill(byId("views"), [state.photos, state.unlabelled, view], () => [
    make("li", {}, viewButton(null, count(state.photos), make("span.name", {}, "All photos"))),
    make("li", {}, viewButton("", count(state.unlabelled), make("span.name", {}, "No label"))),
  ]);
  const keys = classKeys();
  fill(byId("class-list"), [state.classes, state.task, state.normal, view], () => state.classes.map((each) => classItem(each, keys.get(each.name))));
});
