// Each class's colour and key, and the buttons that choose one.

import { state } from "./api.js";
import { fill, make } from "./dom.js";

const KEYS = "1234567890qwertyiopadfghjklxcvbnm";
const HUES = [255, 35, 150, 320, 85, 200, 5, 290, 120, 60, 225, 345];

export const classNames = () => state.classes.map((each) => each.name);

/** By the class's name. A class that is called "7" has the key 7. */
export function classKeys() {
  const names = classNames();
  const own = names.filter((name) => name.length === 1 && KEYS.includes(name));
  const free = [...KEYS].filter((key) => !own.includes(key));
  return new Map(names.map((name) => [name, own.includes(name) ? name : free.shift()]));
}

export function classOfKey(key) {
  return [...classKeys()].find(([, own]) => own === key.toLowerCase())?.[0];
}

export function coloured(element, name) {
  element.style.setProperty("--hue", HUES[Math.max(classNames().indexOf(name), 0) % HUES.length]);
  return element;
}

export const keyCap = (key) => key && make("kbd", { ariaHidden: "true" }, key);

export function classButton(name, key, properties) {
  return coloured(make("button.choice", properties, make("span", {}, name), key !== name && keyCap(key)), name);
}

/** `choose` gets the class's name. The `current` class shows as pressed. */
export function classButtons(choose, current) {
  const buttons = [...classKeys()].map(([name, key]) =>
    classButton(name, key, { onclick: () => choose(name), ariaPressed: name === current ? "true" : null }),
  );
  return buttons.length ? buttons : [make("span.hint", {}, "Add a class first.")];
}

export function fillChoices(element, choose, current) {
  fill(element, [classNames(), current], () => classButtons(choose, current));
}
