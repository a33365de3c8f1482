// Which part of the page is in front.

import { redraw } from "./api.js";

const buttons = document.querySelectorAll("#tabs button");

export const currentTab = () => document.body.dataset.tab;

export function showTab(name) {
  document.body.dataset.tab = name;
  for (const button of buttons) button.ariaCurrent = button.dataset.tab === name ? "page" : null;
  redraw();
}

for (const button of buttons) {
  button.onclick = (event) => {
    showTab(button.dataset.tab);
    if (event.detail) button.blur(); // so that Enter answers the question, and does not press this again
  };
}

// A wide window has no tabs for the camera and the model, since it always shows them.
matchMedia("(width > 60rem)").onchange = ({ matches }) => {
  if (matches && ["camera", "model"].includes(currentTab())) showTab("photos");
};
