// "Label next" and "Check these": one photo at a time, with the model's guess ready to accept.

import { edit, get, inTurn, onState, pictureOf, redraw, state } from "./api.js";
import { editorAction, openEditor } from "./boxes/editor.js";
import { classButtons, classNames, classOfKey, coloured, keyCap } from "./choices.js";
import { byId, count, emptyState, fill, make, showImage } from "./dom.js";
import { job } from "./jobs/index.js";
import { currentTab } from "./tabs.js";

const REVIEWS = {
  next: {
    queue: () => (byId("only-draws").checked && !job().hasBoxes ? state.draws : state.offers),
    question: (tile) => (tile.guess ? ["Is this ", named(tile.guess.class), "?"] : ["What is this?"]),
    accept: () => "Accept",
    pass: () => "Skip",
    marks: { answered: "", passed: "skipped" },
    editing: { pass: "Skip" },
    nothing: () =>
      state.photos
        ? emptyState("All done", "No photo is waiting for a label. Add more to teach it more.")
        : emptyState("No photos yet", "Add some, and the model will ask for the ones that it needs."),
  },
  check: {
    queue: () => state.doubts.tiles,
    question: (tile) => ["Labelled ", named(tile.label), ", but it looks like ", named(tile.guess.class)],
    accept: (tile) => `Change to ${tile.guess.class}`,
    pass: (tile) => `Keep ${tile.label}`,
    marks: { answered: "checked", passed: "checked" },
    editing: { pass: "Keep mine", isChecked: true },
    nothing: () => emptyState("Nothing to check", "The model doubts none of your labels."),
  },
};

// The photo stays while the user looks at it, even if the model would by now ask for another.
let asked = null;
let askedIn = null;
let visits = 0;

const named = (name) => coloured(make("span.chip", {}, name), name);

/** A name of null passes the photo over, and leaves its label as it is. */
async function answer(name) {
  const { marks } = REVIEWS[currentTab()];
  const { id, origin, label } = asked;
  const mark = name === null ? marks.passed : marks.answered;
  const body = { edit: "label", photos: [id], label: name ?? label, were: label, origin, mark };
  try {
    await edit(name === null ? "passing over 1 photo" : `labelling 1 photo as ${name}`, body);
  } finally {
    askAnew();
  }
}

/** An answer is for the photo that was in sight when it was given. */
function answerFor(name) {
  const meant = asked;
  return () => asked?.id === meant.id && answer(name);
}

export function askAnew() {
  asked = null;
  redraw();
}

/** What a key does here, if anything. */
export function reviewAction(event) {
  if (job().hasBoxes) return editorAction(event);
  if (!asked || event.ctrlKey || event.metaKey || event.repeat) return null;
  if (event.key === "Enter" && asked.guess && !event.target.matches("button, a")) return answerFor(asked.guess.class);
  if (event.key.toLowerCase() === "s") return answerFor(null);
  const name = classOfKey(event.key);
  return name ? answerFor(name) : null;
}

function card(review, tile) {
  const choose = (name) => inTurn(answerFor(name));
  const { guess } = tile;
  const accept = guess && make("button.primary", { onclick: () => choose(guess.class) }, review.accept(tile), keyCap("Enter"));
  const pass = make("button", { onclick: () => choose(null) }, review.pass(tile), keyCap("s"));
  const overlay = make("img.overlay", { alt: "Heat map", hidden: true });
  if (job().hasOverlay) {
    get(`photos/${tile.id}/reply`).then((reply) => showImage(overlay, reply?.overlay), console.warn);
  }
  return [
    make("div.frame", {}, make("img", { src: pictureOf(tile, "large"), alt: tile.name }), overlay),
    make("h2.question", {}, review.question(tile), guess && make("span.hint", {}, job().sureness(guess))),
    make("div.row.answers", {}, accept, pass),
    make("div.choices", {}, classButtons(choose)),
    make("div.queue", { ariaHidden: "true" }),
  ];
}

/** The editor stays until its photo is answered, whatever becomes of the queue. An undo keeps its zoom. */
function showEditor(review, element) {
  asked ??= review.queue()[0] ?? null;
  const options = { ...review.editing, mark: review.marks.passed, onEnd: visitAnew };
  element.classList.toggle("empty", !asked);
  fill(element, [asked?.id, visits, state.photos > 0], () => (asked ? openEditor(asked, options).element : review.nothing()));
}

function visitAnew() {
  askedIn = null;
  redraw();
}

byId("only-draws").onchange = (event) => {
  event.target.blur();
  askAnew();
};

onState(() => {
  byId("doubt-count").hidden = !state.doubts.total;
  byId("doubt-count").textContent = count(state.doubts.total);
  byId("about-offers").textContent = job().aboutOffers;
  const tab = currentTab();
  const review = REVIEWS[tab];
  byId("draws-choice").hidden = job().hasBoxes;
  if (`${tab} ${state.task}` !== askedIn) {
    asked = null;
    visits += 1;
  }
  askedIn = `${tab} ${state.task}`;
  if (!review) return;
  const element = byId(`${tab}-card`);
  if (job().hasBoxes) return showEditor(review, element);
  const queue = review.queue();
  const latest = queue.find((tile) => tile.id === asked?.id);
  // A guess that is in sight must not change under the user's finger.
  const isOutdated = asked && [asked.guess?.class, asked.label].some((name) => name && !classNames().includes(name));
  if (!asked || isOutdated || !queue.length) asked = queue[0] ?? null;
  else if (latest && !asked.guess) asked = { ...asked, guess: latest.guess };
  element.classList.toggle("empty", !asked);
  fill(element, [asked, classNames(), state.photos > 0, state.task], () => (asked ? card(review, asked) : review.nothing()));
  if (!asked) return;
  const coming = queue.filter((tile) => tile.id !== asked.id).map((tile) => pictureOf(tile));
  fill(element.lastChild, coming, () => coming.map((src) => make("img", { src, alt: "" })));
});
