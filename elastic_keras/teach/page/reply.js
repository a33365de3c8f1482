// The model's answer for one picture.

import { fill, showImage } from "./dom.js";
import { job } from "./jobs/index.js";

/** A reply of null clears it. */
export function showReply(reply, element, overlay) {
  if (reply && Boolean(reply.overlay) !== job().hasOverlay) return; // it is from before the job was changed
  showImage(overlay, reply?.overlay);
  fill(element, reply && { ...reply, overlay: null }, () => reply && job().reply(reply));
}
