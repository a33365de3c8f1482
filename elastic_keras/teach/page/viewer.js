// One photo at full size, with the model's answer.

import { edit, get, inTurn, pictureOf } from "./api.js";
import { openDrawing } from "./boxes/dialog.js";
import { classOfKey, fillChoices } from "./choices.js";
import { byId, toast } from "./dom.js";
import { job } from "./jobs/index.js";
import { showReply } from "./reply.js";

const dialog = byId("viewer");
let shown = null;

export async function openViewer(tile) {
  if (job().hasBoxes) return openDrawing(tile);
  shown = tile;
  byId("viewer-name").textContent = tile.name;
  byId("viewer-photo").src = pictureOf(tile, "large");
  fillChoices(byId("viewer-classes"), (name) => inTurn(() => label(name)), tile.label);
  showReply(null, byId("viewer-reply"), byId("viewer-overlay"));
  dialog.showModal();
  const reply = await get(`photos/${tile.id}/reply`).catch((error) => toast(error.message, true));
  if (shown === tile) showReply(reply, byId("viewer-reply"), byId("viewer-overlay"));
}

async function label(name) {
  await edit("labelling 1 photo", { edit: "label", photos: [shown.id], label: name });
  dialog.close();
}

export function viewerAction(event) {
  const name = classOfKey(event.key);
  return name ? () => label(name) : null;
}

dialog.onclick = (event) => {
  if (event.target === dialog) dialog.close();
};
