// Sorting photos into classes.

import { coloured } from "../choices.js";
import { make, percent } from "../dom.js";

export const title = "Sort into classes";
export const firstSteps = "Then add a class for each thing to tell apart, and label a few of each.";
export const aboutOffers = "These would teach the model most. A few are drawn at random, to keep its score fair.";
/** Whether its replies have a picture to show in the photo's place. */
export const hasOverlay = false;
/** Whether a photo's label is drawn in the editor, and is not one class. */
export const hasBoxes = false;

/** What follows the model's guess in a question. */
export const sureness = (guess) => ` ${percent(guess.probability)} sure`;

/** What follows a class's name in the list. */
export const classNote = () => "";

/** Further edits for a class's dialog, each with a `title`, `words` for undo, and a `body` for the server. */
export const classActions = () => [];

/** What a photo's tile says. */
export function caption({ label, guess }, words = sureness) {
  if (label) return coloured(make("span.chip", {}, label), label);
  if (!guess) return null;
  const title = `The model's guess.${words(guess)}`;
  return coloured(make("span.chip.guess", { title }, `${guess.class}?`), guess.class);
}

/** The elements that show the model's answer for one picture. */
export function reply({ answer, is_unknown }) {
  const bars = answer.top.map((guess) => {
    const bar = make("div.bar", {}, make("span", {}, guess.class), make("span", {}, percent(guess.probability)));
    bar.style.setProperty("--value", guess.probability);
    return coloured(bar, guess.class);
  });
  return [...bars, make("p.flag", {}, is_unknown && "This is unlike the labelled photos.")];
}
