// Starts the page, shows what the server is doing, and hands each key to the part that is in front.

import { follow, inTurn, onState, undo } from "./api.js";
import { editorAction } from "./boxes/editor.js";
import { watchCamera } from "./camera.js";
import { byId, count, fill, make } from "./dom.js";
import { askAnew, reviewAction } from "./review.js";
import "./score.js";
import { gridAction } from "./selection.js";
import { currentTab, showTab } from "./tabs.js";
import "./training.js";
import "./upload.js";
import { viewerAction } from "./viewer.js";

function showStatus(words, isError = false) {
  byId("status").textContent = words;
  byId("status").className = isError ? "error" : words && "working";
}

function statusOf({ is_loading, due, photos, is_current }) {
  if (is_loading) return "Getting the model ready";
  if (due) return `${count(Math.max(photos - due, 0))} of ${count(photos)} photos seen`;
  return is_current ? "" : "Learning";
}

async function undoLast() {
  await undo();
  askAnew();
}

function actionFor(event) {
  if (event.altKey || byId("class-dialog").open) return null;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    return event.key === "Escape" ? () => event.target.blur() : null;
  }
  const hasCommandKey = event.ctrlKey || event.metaKey;
  if (event.key.toLowerCase() === (hasCommandKey ? "z" : "u") && !event.shiftKey) return undoLast;
  if (byId("drawing").open) return editorAction(event);
  if (byId("viewer").open) return hasCommandKey ? null : viewerAction(event);
  return currentTab() === "photos" ? gridAction(event) : reviewAction(event);
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  inTurn(action);
});
for (const button of document.querySelectorAll(".undo")) {
  button.onclick = (event) => {
    if (event.detail) button.blur();
    inTurn(undoLast);
  };
}

onState((state) => {
  document.title = `${state.folder} · Teach`;
  byId("folder").textContent = state.folder;
  showStatus(statusOf(state));
  fill(byId("notices"), state.notices, () => state.notices.map((words) => make("p.notice", {}, words)));
});

showTab("photos");
follow((words) => showStatus(words, true));
watchCamera();
