// The model's answer for one picture.

import { showOutlines } from "./boxes/outlines.js";
import { fill, showImage } from "./dom.js";
import { job } from "./jobs/index.js";

/** A reply of null clears it. */
export function showReply(reply, element, overlay) {
  const isOfJob = reply && Boolean(reply.overlay) === job().hasOverlay && Boolean(reply.answer.objects) === job().hasBoxes;
  if (reply && !isOfJob) return; // it is from before the job was changed
  showOutlines(overlay.parentElement.firstElementChild, reply?.answer.objects);
  showImage(overlay, reply?.overlay);
  fill(element, reply && { ...reply, overlay: null }, () => reply && job().reply(reply));
}
