// A photo with its boxes, and what a mouse or a finger does to them.

import { pictureOf } from "../api.js";
import { coloured } from "../choices.js";
import { make } from "../dom.js";
import { area, between, centre, holds, isFlat, isPoint, moved, stretched } from "./geometry.js";

const HANDLES = ["n", "e", "s", "w", "nw", "ne", "se", "sw"];
const SLIP = { mouse: 4, other: 9 }; // in pixels; a shorter drag is a click
const MOST_ZOOM = 4;

function place(element, [left, top, right, bottom]) {
  element.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  return element;
}

/**
 * A drag moves the selected box or one of its handles, and anywhere else draws a new box, also inside another.
 * The `owner` has `boxes`, `selected` and the class of the `pen`, and is asked to `select`, `add` and `reshape`.
 */
export class Sheet {
  #owner;
  #tile;
  #layer = make("div.boxes");
  #picture;
  #sheet;
  #drag = null;
  #zoom = 1;

  constructor(tile, owner) {
    this.#owner = owner;
    this.#tile = tile;
    this.#picture = make("img", { src: pictureOf(tile, "large"), alt: tile.name, draggable: false });
    this.#sheet = make("div.sheet", { tabIndex: 0, role: "application", ariaLabel: "The photo's boxes" }, this.#picture, this.#layer);
    this.element = make("div.frame.stage", {}, this.#sheet);
    this.ready = this.#picture.decode().then(
      () => this.#sheet.style.setProperty("--aspect", this.#picture.naturalWidth / this.#picture.naturalHeight),
      () => Promise.reject(new Error(`${tile.name} cannot be shown.`)),
    );
    this.#sheet.onpointerdown = (event) => this.#press(event);
    this.#sheet.onpointermove = (event) => this.#pull(event);
    this.#sheet.onpointerup = (event) => this.#release(event);
    this.#sheet.onpointercancel = () => this.#letGo();
    this.#sheet.oncontextmenu = (event) => this.#drag && event.preventDefault();
  }

  get isDragged() {
    return this.#drag !== null;
  }

  focus() {
    this.#sheet.focus({ preventScroll: true });
  }

  /** So many pixels of the screen, as shares across and down. */
  shares(pixels) {
    return [pixels / this.#sheet.clientWidth, pixels / this.#sheet.clientHeight];
  }

  /** Of the part that is in sight. */
  middle() {
    const { x, y, width, height } = this.element.getBoundingClientRect();
    return this.#placeOf({ clientX: x + width / 2, clientY: y + height / 2 });
  }

  /** Closer, and from the closest back to the whole photo. Returns how many times it is enlarged. */
  zoom() {
    const [x, y] = this.#owner.selected ? centre(this.#owner.selected.box) : this.middle();
    this.#zoom = this.#zoom < MOST_ZOOM ? 2 * this.#zoom : 1;
    this.#picture.src = pictureOf(this.#tile, "zoomed");
    this.#sheet.style.setProperty("--zoom", this.#zoom);
    const { clientWidth, clientHeight } = this.element;
    this.element.scrollTo(x * this.#sheet.clientWidth - clientWidth / 2, y * this.#sheet.clientHeight - clientHeight / 2);
    return this.#zoom;
  }

  draw() {
    if (this.#drag) return; // a finger's events would end with the element under it
    this.#layer.replaceChildren(...this.#owner.boxes.map((box) => this.#elementOf(box)));
    if (this.#zoom > 1) this.#layer.querySelector(".selected")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  #elementOf(box) {
    const isSelected = box === this.#owner.selected;
    const handles = isSelected && !isPoint(box.box) ? HANDLES.map((sides) => make(`div.handle.${sides}`, { sides })) : [];
    const name = isSelected && make("span.chip", {}, box.class, box.is_crowd && " (crowd)");
    const element = make("div.box", { title: box.class }, name, handles);
    const kinds = { selected: isSelected, guess: box.isGuess, crowd: box.is_crowd, point: isPoint(box.box) };
    for (const [kind, holds] of Object.entries(kinds)) element.classList.toggle(kind, Boolean(holds));
    return coloured(place(element, box.box), box.class);
  }

  #placeOf({ clientX, clientY }) {
    const { x, y, width, height } = this.#sheet.getBoundingClientRect();
    return [(clientX - x) / width, (clientY - y) / height];
  }

  #press(event) {
    if (this.#drag || !event.isPrimary) return this.#letGo(); // a second finger zooms the page
    if (event.button || !this.#owner.isReady) return;
    const from = this.#placeOf(event);
    const slip = this.shares(SLIP[event.pointerType] ?? SLIP.other);
    const { selected } = this.#owner;
    const { sides } = event.target;
    const held = selected && (sides || holds(selected.box, from, slip)) ? selected : null;
    this.#drag = { from, slip, sides, held, edges: null, element: held && this.#layer.querySelector(".selected") };
    this.#sheet.setPointerCapture(event.pointerId);
  }

  #pull(event) {
    const drag = this.#drag;
    if (!drag) return;
    const to = this.#placeOf(event);
    const way = to.map((share, axis) => share - drag.from[axis]);
    if (!drag.edges && way.every((distance, axis) => Math.abs(distance) < drag.slip[axis])) return;
    if (!drag.held) drag.edges = between(drag.from, to);
    else drag.edges = drag.sides ? stretched(drag.held.box, drag.sides, way) : moved(drag.held.box, way);
    drag.element ??= this.#layer.appendChild(coloured(make("div.box"), this.#owner.pen));
    place(drag.element, drag.edges);
  }

  #release(event) {
    if (!this.#drag) return;
    this.#pull(event);
    const { from, slip, held, edges } = this.#drag;
    this.#letGo();
    if (!edges) this.#click(from, slip);
    else if (held && isFlat(edges) === isPoint(held.box)) this.#owner.reshape(edges);
    else if (!held && !isFlat(edges)) this.#owner.add(edges);
  }

  #letGo() {
    this.#drag = null;
    this.draw();
  }

  /** The smallest box there. Another click takes the next, and after the last none. */
  #click(at, slip) {
    const { boxes, selected, hasPoints } = this.#owner;
    const there = boxes.filter(({ box }) => holds(box, at, slip)).sort((a, b) => area(a.box) - area(b.box));
    if (hasPoints && !there.length && !selected) this.#owner.add(between(at, at));
    else this.#owner.select(there[there.indexOf(selected) + 1] ?? null);
  }
}
