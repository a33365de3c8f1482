// Drawing one photo's boxes. A change shows at once, and is saved in its turn as one step for undo.

import { edit, get, inTurn, onState, state } from "../api.js";
import { classNames, classOfKey, fillChoices, keyCap } from "../choices.js";
import { counted, fill, make } from "../dom.js";
import { between, centre, isFlat, isPoint, moved, stretched } from "./geometry.js";
import { Sheet } from "./sheet.js";

const UNNAMED = "object"; // the server's class for boxes, while there is no other
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STEP_PIXELS = 2;
const HELD_STEP_PIXELS = 6;
const NEW_BOX_PIXELS = 80;
const IS_TOUCHED = matchMedia("(pointer: coarse)").matches;

let editor = null;
let chosenPen = null;
let isFollowing = false;

const plain = ({ class: name, box, is_crowd }) => ({ class: name, box, ...(is_crowd && { is_crowd }) });
const textOf = (boxes) => boxes && [...new Set(boxes.map((box) => JSON.stringify(plain(box))))].sort().join();

/**
 * There is one at a time. `onEnd` is called when the photo is done or passed over. Given the words to `pass` it
 * over, it can be, and then gets that `mark`. With `isChecked`, it shows the boxes that the photo seems to lack.
 */
export function openEditor(tile, options) {
  editor = new Editor(tile, options);
  follow();
  return editor;
}

/** What a key does in it, if anything. */
export const editorAction = (event) => (editor?.isShown ? editor.actionFor(event) : null);

class Editor {
  boxes = [];
  selected = null;
  hasPoints = false;
  isReady = false;

  #tile;
  #options;
  #sheet;
  /** The boxes that the server has, or null; and the list that was shown when it last had all the changes. */
  #saved = null;
  #settled = null;
  /** They are shown for as long as the saved boxes are those that they were `madeFor`. */
  #guesses = null;
  #madeFor = null;
  #isNudged = false;
  #isEnded = false;
  #status = make("p.hint.status", { role: "status" });
  #classes = make("div.choices");
  #tools = make("div.row.tools");
  #answers = make("div.row.answers");
  #zoom = 1;

  constructor(tile, options) {
    this.#tile = tile;
    this.#options = options;
    this.#sheet = new Sheet(tile, this);
    const buttons = make("div.row.ends.buttons", {}, this.#tools, this.#answers);
    this.element = make("div.editor", {}, this.#sheet.element, this.#status, this.#classes, buttons);
    // So that Enter then finishes the photo, and does not press that button again.
    this.element.onclick = (event) => event.detail && this.focus();
    this.#draw();
  }

  get isShown() {
    return this.element.offsetParent !== null;
  }

  get pen() {
    return classNames().includes(chosenPen) ? chosenPen : (classNames()[0] ?? UNNAMED);
  }

  focus() {
    this.#sheet.focus();
  }

  /** Takes in what an undo or another tab has done, and the model's guesses if there were none yet. */
  async follow() {
    const [{ boxes, has_points }] = await Promise.all([get(`photos/${this.#tile.id}/boxes`), this.#sheet.ready]);
    this.hasPoints = has_points;
    const isGuessed = !this.#guesses && (await this.#guess(boxes));
    const isOutdated = this.boxes.some((box) => box.isGuess && !classNames().includes(box.class));
    const isNews = !this.#settled || isGuessed || isOutdated || textOf(boxes) !== textOf(this.#saved);
    const isUnsaved = this.#settled && this.#settled !== this.boxes;
    if (isNews && !isUnsaved && !this.#sheet.isDragged) {
      const guesses = textOf(boxes) === this.#madeFor ? (this.#guesses ?? []) : [];
      this.#saved = boxes;
      this.boxes = [...(boxes ?? []), ...guesses.filter((box) => classNames().includes(box.class))];
      this.#settled = this.boxes;
      this.selected = null;
      this.isReady = true;
    }
    this.#draw();
  }

  /** Returns whether it has guesses now. Once they are in sight, they do not change under the user's finger. */
  async #guess(saved) {
    let found = null;
    if (this.#options.isChecked) found = this.#tile.objects.guessed;
    else if (!saved && state.has_model) found = (await get(`photos/${this.#tile.id}/reply`))?.answer.objects;
    if (!found) return false;
    const corners = (box) => (this.hasPoints ? [centre(box), centre(box)] : [box.slice(0, 2), box.slice(2)]);
    const guesses = found.map((each) => ({ class: each.class, box: between(...corners(each.box)), isGuess: true }));
    this.#guesses = guesses.filter(({ box }) => this.hasPoints || !isFlat(box));
    this.#madeFor = textOf(saved);
    return true;
  }

  // What the sheet asks for

  select(box) {
    this.selected = box;
    this.#draw();
  }

  add(edges) {
    inTurn(this.#changed("drawing a box", [...this.boxes, { class: this.pen, box: edges }], null));
  }

  reshape(edges) {
    inTurn(this.#withSelected("moving a box", { box: edges }));
  }

  // Changes. Each shows at once, and returns the action that saves it.

  #changed(words, boxes, selected) {
    this.boxes = boxes.map(plain);
    this.select(this.boxes[boxes.indexOf(selected)] ?? null);
    const shown = this.boxes;
    return () => this.#save(words, shown);
  }

  #withSelected(words, facts) {
    const changed = { ...this.selected, ...facts };
    return this.#changed(words, this.boxes.map((box) => (box === this.selected ? changed : box)), changed);
  }

  async #save(words, shown, more = {}) {
    const boxes = shown.map(plain);
    try {
      await edit(words, { edit: "draw", photo: this.#tile.id, boxes, were: this.#saved, ...more });
    } catch (error) {
      this.#settled = null; // so that it goes back to what the server has
      follow();
      throw error;
    }
    this.#saved = boxes;
    this.#settled = shown;
  }

  // Actions, which are called in their turn

  #place() {
    const [x, y] = this.#sheet.middle();
    const [across, down] = this.#sheet.shares(this.hasPoints ? 0 : NEW_BOX_PIXELS / 2);
    const box = { class: this.pen, box: between([x - across, y - down], [x + across, y + down]) };
    return this.#changed("drawing a box", [...this.boxes, box], box)();
  }

  #remove() {
    if (this.selected) return this.#changed("deleting a box", this.boxes.filter((box) => box !== this.selected), null)();
  }

  #clear() {
    if (this.boxes.length) return this.#changed("clearing the boxes", [], null)();
  }

  #choose(name) {
    chosenPen = name;
    if (!this.selected || this.selected.class === name) return this.#draw();
    return this.#withSelected(`changing a box to ${name}`, { class: name })();
  }

  #step(distance) {
    const from = this.selected ? this.boxes.indexOf(this.selected) : Math.min(-distance, 0);
    this.select(this.boxes.at((from + distance) % this.boxes.length) ?? null);
  }

  /** It is saved when the key is let go. */
  #nudge({ key, shiftKey, repeat }) {
    if (!this.selected) return;
    const { box } = this.selected;
    const way = this.#sheet.shares(repeat ? HELD_STEP_PIXELS : STEP_PIXELS).map((share, axis) => share * ARROWS[key][axis]);
    const edges = shiftKey && !isPoint(box) ? stretched(box, "se", way) : moved(box, way);
    if (isFlat(edges) !== isPoint(box)) return;
    this.#withSelected("moving a box", { box: edges });
    this.#isNudged = true;
  }

  saveNudges() {
    if (!this.#isNudged) return;
    this.#isNudged = false;
    return this.#save("moving a box", this.boxes);
  }

  #enlarge() {
    this.#zoom = this.#sheet.zoom();
    this.#draw();
  }

  async #end(action) {
    if (this.#isEnded) return; // the key was pressed twice
    await action();
    this.#isEnded = true;
    this.#options.onEnd();
  }

  #finish() {
    const mark = this.#options.isChecked ? "checked" : null;
    return this.#end(() => this.#save("finishing 1 photo", this.boxes, { is_done: true, mark }));
  }

  #pass() {
    return this.#end(() => edit("passing over 1 photo", { edit: "mark", photo: this.#tile.id, mark: this.#options.mark }));
  }

  actionFor(event) {
    const { key, shiftKey } = event;
    if (event.ctrlKey || event.metaKey || (event.repeat && !(key in ARROWS) && key !== " ")) return null;
    if (key.toLowerCase() === "s" && this.#options.pass) return () => this.#pass();
    if (!this.isReady || (["Enter", " "].includes(key) && event.target.matches("button, a, summary"))) return null;
    if (key in ARROWS) return this.selected && (() => this.#nudge(event));
    if (key === "Escape") return this.selected && (() => this.select(null));
    if (key === "Enter") return () => this.#finish();
    if (key === " ") return () => this.#step(shiftKey ? -1 : 1);
    if (key === "Delete" || key === "Backspace") return () => (shiftKey ? this.#clear() : this.#remove());
    if (key === "+" || key === "Insert") return () => this.#place();
    if (key.toLowerCase() === "z") return () => this.#enlarge();
    const name = classOfKey(key);
    return name ? () => this.#choose(name) : null;
  }

  // Showing it

  #draw() {
    const { boxes, selected, isReady } = this;
    const button = (kind, words, key, action, isOn = true) =>
      make(kind, { onclick: () => inTurn(action), disabled: !isOn }, words, keyCap(key));
    this.#sheet.draw();
    this.#status.textContent = this.#words();
    fillChoices(this.#classes, (name) => inTurn(() => this.#choose(name)), selected?.class ?? this.pen);
    fill(this.#tools, [isReady, boxes.length > 0, Boolean(selected), this.#zoom], () => [
      !IS_TOUCHED && button("button.quiet", "Add", "+", () => this.#place(), isReady),
      button("button.quiet", "Delete", "Del", () => this.#remove(), Boolean(selected)),
      button("button.quiet", "Clear", null, () => this.#clear(), boxes.length > 0),
      !IS_TOUCHED && button("button.quiet", this.#zoom > 1 ? `Zoom ${this.#zoom}×` : "Zoom", "z", () => this.#enlarge(), isReady),
    ]);
    fill(this.#answers, [isReady, boxes.length > 0], () => [
      this.#options.pass && button("button", this.#options.pass, "s", () => this.#pass()),
      button("button.primary", boxes.length || !isReady ? "Done" : "No objects", "Enter", () => this.#finish(), isReady),
    ]);
  }

  #words() {
    const guesses = this.boxes.filter((box) => box.isGuess).length;
    if (!this.isReady) return "Opening the photo…";
    if (this.selected) return `Drag it or its corners, or choose its class.${IS_TOUCHED ? "" : " Arrows move it, and with Shift resize it."}`;
    if (guesses && this.#options.isChecked) return `The model sees ${counted(guesses, "more object")}, shown dashed. Done keeps what you see.`;
    if (guesses) return `The model sees ${counted(guesses, "object")}. Select a wrong one, or drag to add one.`;
    const how = this.hasPoints ? "Put a point on" : "Drag a box around";
    if (!this.boxes.length) return `${how} each object.`;
    return `${counted(this.boxes.length, "object")} so far. Press Done when none is left.`;
  }
}

function follow() {
  if (isFollowing) return;
  isFollowing = true;
  inTurn(() => {
    isFollowing = false;
    return editor?.isShown && editor.follow();
  });
}

onState(follow);
addEventListener("keyup", ({ key }) => key in ARROWS && inTurn(() => editor?.saveNudges()));
