// Choosing photos in the grid by mouse, finger or keyboard, and labelling them.

import { edit, inTurn, onState, state } from "./api.js";
import { classOfKey, fillChoices } from "./choices.js";
import { view } from "./classes.js";
import { byId, count, counted, emptyState, fill, make } from "./dom.js";
import * as grid from "./grid.js";
import { job } from "./jobs/index.js";
import { openViewer } from "./viewer.js";

const selected = new Map();
let cursor = null;
let shownView;

const tileAt = (index) => (index === null ? undefined : grid.page.tiles[index - grid.page.start]);

function toggle(tile) {
  if (!selected.delete(tile.id)) selected.set(tile.id, tile);
  draw();
}

async function selectRange(from, to) {
  const { tiles } = await grid.fetchTiles(Math.min(from, to), Math.abs(to - from) + 1);
  for (const tile of tiles) selected.set(tile.id, tile);
  draw();
}

function deselect() {
  selected.clear();
  draw();
}

async function moveCursor(index) {
  cursor = Math.max(Math.min(index, grid.page.total - 1), 0);
  await grid.scrollTo(cursor);
  const tile = tileAt(cursor);
  if (tile) grid.elementOf(tile).focus({ preventScroll: true });
}

/** Labels the selection, or else the photo under the cursor, which then moves on. */
async function label(name) {
  const isByCursor = !selected.size;
  const hasCursor = byId("grid").contains(document.activeElement);
  const photos = isByCursor ? [hasCursor && tileAt(cursor)?.id].filter(Boolean) : [...selected.keys()];
  if (!photos.length) return;
  const words = `${name ? "labelling" : "unlabelling"} ${counted(photos.length, "photo")}`;
  await edit(words, { edit: "label", photos, label: name });
  deselect();
  await grid.refresh();
  if (hasCursor) await moveCursor(view === null || view === name ? cursor + 1 : cursor);
}

async function markEmpty() {
  await edit(`marking ${counted(selected.size, "photo")} as empty`, { edit: "empty", photos: [...selected.keys()] });
  deselect();
}

async function step(distance, extend) {
  const from = cursor;
  await moveCursor(from === null ? 0 : from + distance);
  if (extend && from !== null) await selectRange(from, cursor);
}

const selectAll = () => selectRange(0, grid.page.total);

/** What a key does in the grid, if anything. */
export function gridAction(event) {
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -grid.columns, ArrowDown: grid.columns };
  if (event.ctrlKey || event.metaKey) return event.key === "a" ? selectAll : null;
  if (event.key in steps) return () => step(steps[event.key], event.shiftKey);
  if (event.key === "Escape") return deselect;
  if (event.key === "Delete" || event.key === "Backspace") return () => label("");
  const isOnTile = event.target.matches(".tile");
  if (isOnTile && event.key === " ") return () => toggle(tileAt(cursor));
  if (isOnTile && event.key === "Enter") return () => openViewer(tileAt(cursor));
  const name = !job().hasBoxes && classOfKey(event.key);
  return name ? () => label(name) : null;
}

function onTile(handle) {
  return (event) => {
    const element = event.target.closest(".tile");
    if (element) handle(Number(element.dataset.index), event);
  };
}

byId("grid").onclick = onTile((index, event) => {
  const from = cursor;
  cursor = index;
  if (event.shiftKey && from !== null) inTurn(() => selectRange(from, index));
  else toggle(tileAt(index));
});
byId("grid").ondblclick = onTile((index) => openViewer(tileAt(index)));
byId("select-all").onclick = () => inTurn(selectAll);
byId("deselect").onclick = deselect;
byId("unlabel").onclick = () => inTurn(() => label(""));
byId("open").onclick = () => openViewer([...selected.values()].at(-1));

function draw() {
  for (const tile of grid.page.tiles) grid.elementOf(tile).ariaSelected = selected.has(tile.id);
  byId("selection").hidden = !selected.size;
  byId("selected-count").textContent = `${count(selected.size)} selected`;
  byId("select-all").hidden = !grid.page.total;
  byId("empty").hidden = grid.page.total > 0;
  fill(byId("empty"), [view, state.photos > 0, state.task, state.camera], nothingHere);
}

function nothingHere() {
  const add = make("button.primary", { onclick: () => byId("files").click() }, "Choose photos");
  if (view === "" && state.photos) return emptyState("All done", "Every photo has a label.");
  if (view && job().hasBoxes) return emptyState(`No boxes of ${view} yet`, "Open a photo, and draw some.");
  if (view) return emptyState(`No photos of ${view} yet`, "Label some, or drop them here.", add);
  const capture = state.camera ? "Capture some with the camera, or drop" : "Drop some";
  return emptyState("Start with a few photos", `${capture} files here. ${job().firstSteps}`, add);
}

grid.onDraw(draw);
onState(() => {
  if (view !== shownView) {
    shownView = view;
    cursor = null;
    deselect();
  }
  byId("view-title").textContent = view ?? "All photos";
  byId("view-title").textContent ||= "Photos without a label";
  const choices = byId("selection-classes");
  if (job().hasBoxes) fill(choices, null, () => make("button", { onclick: () => inTurn(markEmpty) }, "No objects"));
  else fillChoices(choices, (name) => inTurn(() => label(name)));
});
