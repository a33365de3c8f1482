// The editor for a photo that is opened from the grid.

import { onState } from "../api.js";
import { byId, toast } from "../dom.js";
import { job } from "../jobs/index.js";
import { openEditor } from "./editor.js";

const dialog = byId("drawing");

export function openDrawing(tile) {
  if (tile.problem) return toast(`${tile.name}: ${tile.problem}`, true);
  const editor = openEditor(tile, { onEnd: () => dialog.close() });
  byId("drawing-name").textContent = tile.name;
  byId("drawing-place").replaceChildren(editor.element);
  dialog.showModal();
  editor.focus();
}

onState(() => job().hasBoxes || dialog.close());
