// The live picture with the model's answer, and capturing from it.

import { get, inTurn, onState, pause, post, remember, state, whenVisible } from "./api.js";
import { classButton, classNames } from "./choices.js";
import { byId, counted, fill, make, showImage, toast } from "./dom.js";
import { job } from "./jobs/index.js";
import { showReply } from "./reply.js";

const FRAME_MS = 100;
const CAPTURE_MS = 350;
const RETRY_MS = 1000;
let isHeld = false;

/** Once, and again for as long as the button is held. */
async function capture(label) {
  const tickets = [];
  try {
    do {
      const { ticket } = await post("capture", { label });
      if (ticket) tickets.push(ticket);
      toast(`Captured ${counted(tickets.length, "photo")}${label ? ` of ${label}` : ""}`);
      if (isHeld) await pause(CAPTURE_MS);
    } while (isHeld);
  } finally {
    if (label) remember(`labelling ${counted(tickets.length, "capture")}`, tickets);
  }
}

function holdable(label) {
  return {
    ariaLabel: label ? `Capture ${label}` : "Capture without a label",
    onpointerdown(event) {
      if (event.button) return;
      isHeld = true;
      inTurn(() => capture(label));
    },
    onclick: (event) => event.detail || inTurn(() => capture(label)), // from the keyboard
    oncontextmenu: (event) => event.preventDefault(),
  };
}

for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (isHeld = false));

/** The next frame is asked for when the last has come, so a slow board is never overrun. */
export async function watchCamera() {
  for (;;) {
    await Promise.all([whenVisible(), pause(FRAME_MS)]);
    if (!byId("camera").offsetParent) continue;
    try {
      const { picture, reply } = await get("live");
      showImage(byId("live"), picture);
      showReply(reply, byId("live-reply"), byId("live-overlay"));
    } catch (error) {
      byId("live").hidden = true;
      showReply(null, byId("live-reply"), byId("live-overlay"));
      fill(byId("live-reply"), error.message, () => make("p.hint", {}, error.message));
      await pause(RETRY_MS);
    }
  }
}

onState(() => {
  byId("camera").hidden = byId("camera-tab").hidden = !state.camera;
  const labels = job().hasBoxes ? [] : classNames();
  fill(byId("capture"), labels, () => [
    ...labels.map((name) => classButton(name, null, holdable(name))),
    make("button", holdable(""), labels.length ? "No label" : "Capture"),
  ]);
});
