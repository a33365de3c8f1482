// Finding faults, from photos of good parts. classes.js says what each of these is for.

import { state } from "../api.js";
import { make } from "../dom.js";
import * as classes from "./classes.js";

export const title = "Find faults";
export const firstSteps = "Then label about twenty good parts. Faults are not needed, but they give a score.";
export const aboutOffers = "These are drawn at random, because the limit must come from typical parts.";
export const hasOverlay = true;
export const hasBoxes = false;

export const sureness = () => "";

export const caption = (tile) => classes.caption(tile, sureness);

export const classNote = (name) => (name === state.normal ? "✓" : "");

export function classActions(name) {
  if (name === state.normal) return [];
  return [{ title: "These are the good parts", words: "choosing the good class", body: { edit: "normal", name } }];
}

export function reply({ answer: { fault, fault_score, top }, threshold }) {
  const verdict = fault ? `Fault${top ? `: ${top[0].class}` : ""}` : "Good";
  const numbers = `${fault_score.toFixed(1)}, with a limit of ${threshold.toFixed(1)}`;
  const bar = make("div.bar", {}, make("span", {}, verdict), make("span", {}, numbers));
  bar.style.setProperty("--value", Math.min(Math.max((fault_score + 2) / (2 * threshold + 4), 0.05), 1));
  bar.style.setProperty("--hue", fault ? 25 : 150);
  return bar;
}
