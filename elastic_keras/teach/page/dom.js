// Small helpers for building the page. Text only ever goes in as text.

export const byId = (id) => document.getElementById(id);
export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;

/** An element such as "p.hint". Children that are null, false or empty are left out. */
export function make(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const shown = new WeakMap();

/** Fill an element anew only if the facts have changed, so that focus and pressed buttons last. */
export function fill(element, facts, build) {
  const text = JSON.stringify(facts);
  if (shown.get(element) === text) return;
  shown.set(element, text);
  element.replaceChildren(...[build()].flat().filter(Boolean));
}

export function emptyState(title, words, ...actions) {
  return [make("h2", {}, title), make("p", {}, words), make("div.row", {}, actions)];
}

let toastTimer;

export function toast(words, isError = false) {
  const element = byId("toast");
  element.textContent = words;
  element.classList.toggle("error", isError);
  element.hidden = false;
  (document.querySelector("dialog[open]") ?? document.body).append(element);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), isError ? 7000 : 2500);
}

/** Shows a JPEG file that came as base64, or hides the element if there is none. */
export function showImage(element, base64) {
  element.hidden = !base64;
  if (base64) element.src = `data:image/jpeg;base64,${base64}`;
}
