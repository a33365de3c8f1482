// The photos as tiles. Only those in sight exist, so thousands cost no more than a few.

import { get, onState, pictureOf, state } from "./api.js";
import { showOutlines } from "./boxes/outlines.js";
import { classNames } from "./choices.js";
import { view } from "./classes.js";
import { byId, fill, make } from "./dom.js";
import { job } from "./jobs/index.js";

const SPARE_ROWS = 2;
const scroller = byId("scroller");
const grid = byId("grid");
const elements = new Map();
const listeners = [];
let shownView;
let isLoading = false;
let isStale = false;
let loading = Promise.resolve();

/** `tiles` are those from `start` on, of `total` in the view. */
export let page = { start: 0, total: 0, tiles: [] };
export let columns = 1;

export const onDraw = (listener) => listeners.push(listener);
export const elementOf = (tile) => elements.get(tile.id);
export const fetchTiles = (start, count) => get("photos", { start, count, ...(view !== null && { label: view }) });

function measure() {
  const least = parseFloat(getComputedStyle(grid).getPropertyValue("--least-tile"));
  columns = Math.max(Math.floor(grid.clientWidth / least), 1);
  return Math.max(grid.clientWidth / columns, 1);
}

/** Fetches what is in sight. The promise holds until the tiles are up to date. */
export function refresh() {
  isStale = true;
  if (!isLoading) loading = load();
  return loading;
}

async function load() {
  isLoading = true;
  try {
    while (isStale && grid.clientWidth) {
      isStale = false;
      if (shownView !== view) scroller.scrollTop = 0;
      shownView = view;
      const side = measure();
      const start = columns * Math.max(Math.floor(scroller.scrollTop / side) - SPARE_ROWS, 0);
      const rows = Math.ceil(innerHeight / side) + 2 * SPARE_ROWS + 1;
      page = { start, ...(await fetchTiles(start, rows * columns)) };
      draw(side);
    }
  } catch {
    // The header says that the server is gone, and its return brings another refresh.
  } finally {
    isLoading = false;
  }
}

export function scrollTo(index) {
  const side = measure();
  const top = Math.floor(index / columns) * side;
  const room = scroller.clientHeight - byId("selection").offsetHeight;
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + 1.2 * side - room), top);
  return refresh();
}

function draw(side) {
  grid.style.height = `${Math.ceil(page.total / columns) * side}px`;
  grid.style.setProperty("--side", `${side}px`);
  const wanted = new Set(page.tiles.map((tile) => tile.id));
  for (const [id, element] of elements) {
    if (wanted.has(id)) continue;
    element.remove();
    elements.delete(id);
  }
  page.tiles.forEach((tile, offset) => {
    const index = page.start + offset;
    if (!elements.has(tile.id)) elements.set(tile.id, grid.appendChild(newElement()));
    const element = elementOf(tile);
    element.dataset.index = index;
    element.title = tile.problem ? `${tile.name}: ${tile.problem}` : tile.name;
    element.style.translate = `${(index % columns) * side}px ${Math.floor(index / columns) * side}px`;
    fill(element.firstChild, [tile.key, tile.problem], () => picture(tile));
    fill(element.lastChild, [tile.key, tile.label, tile.guess, tile.objects, classNames()], () => {
      outline(element.querySelector("img"), tile.objects);
      return job().caption(tile);
    });
  });
  for (const listener of listeners) listener();
}

function newElement() {
  return make("div.tile", { role: "option", tabIndex: -1 }, make("div.picture"), make("div.caption"));
}

function picture(tile) {
  if (tile.problem) return make("span.hint", {}, "Unreadable");
  return make("img", { src: pictureOf(tile), alt: tile.name, draggable: false });
}

function outline(image, objects) {
  const isGuess = !objects?.is_done && !objects?.is_draft;
  if (image) showOutlines(image, isGuess ? objects?.guessed : objects.boxes, { isGuess, isCut: true });
}

scroller.onscroll = refresh;
new ResizeObserver(() => state && refresh()).observe(scroller);
onState(refresh);
