// Finding and counting objects. classes.js says what each of these is for.

import { coloured } from "../choices.js";
import { count, counted, make } from "../dom.js";

export const title = "Find objects";
export const firstSteps = "Then drag a box around each object. After two photos, the model starts to guess them.";
export const aboutOffers = "Every object needs its box, because the rest of a photo counts as background.";
export const hasOverlay = false;
export const hasBoxes = true;

export const sureness = () => "";
export const classNote = () => "";
export const classActions = () => [];

export function caption({ objects }) {
  if (!objects?.counts) return null;
  if (objects.is_draft) return make("span.chip.plain.draft", {}, "Unfinished");
  const counts = Object.entries(objects.counts);
  const title = counts.map(([name, number]) => `${count(number)} ${name}`).join(", ") || "No objects";
  const words = counts.length > 1 ? counted(counts.reduce((sum, [, number]) => sum + number, 0), "object") : title;
  const chip = make(objects.is_done ? "span.chip" : "span.chip.guess", { title }, words, !objects.is_done && "?");
  chip.classList.toggle("plain", counts.length !== 1);
  return coloured(chip, counts[0]?.[0]);
}

export function reply({ answer: { counts } }) {
  const most = Math.max(...Object.values(counts), 1);
  const shown = Object.entries(counts).filter(([, number], place) => number || place < 3);
  return shown.map(([name, number]) => {
    const bar = make("div.bar.tally", {}, make("span", {}, name), make("span", {}, count(number)));
    bar.style.setProperty("--value", number / most);
    return coloured(bar, name);
  });
}
