// Boxes over a picture, only to look at.

import { coloured } from "../choices.js";
import { isPoint } from "./geometry.js";

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function outline({ class: name, box }) {
  const [left, top, right, bottom] = box.map((share) => 100 * share);
  const path = { d: `M${left} ${top}H${right}V${bottom}H${left}Z`, class: isPoint(box) ? "point" : "" };
  return coloured(shape("path", path), name);
}

/** They replace any that the picture has, and lie on it whether it is fitted into its place or cut to it. */
export function showOutlines(picture, boxes, { isGuess = false, isCut = false } = {}) {
  picture.parentElement.querySelector(".outlines")?.remove();
  picture.onload = null;
  if (!boxes?.length) return;
  const stretched = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", height: 1 });
  stretched.append(...boxes.map(outline));
  const fitted = shape("svg", {
    class: `outlines${isGuess ? " guess" : ""}`,
    preserveAspectRatio: `xMidYMid ${isCut ? "slice" : "meet"}`,
  });
  fitted.append(stretched);
  picture.onload = () => {
    const aspect = picture.naturalWidth / picture.naturalHeight;
    fitted.setAttribute("viewBox", `0 0 ${aspect} 1`);
    stretched.setAttribute("width", aspect);
    picture.after(fitted);
  };
  if (picture.naturalWidth) picture.onload();
}
