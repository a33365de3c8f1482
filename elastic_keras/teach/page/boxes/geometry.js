// Edges are [left, top, right, bottom] and a place is [x, y], all in shares of the photo.

const within = (share) => Math.round(1e4 * Math.min(Math.max(share, 0), 1)) / 1e4;

export const isPoint = ([left, top, right, bottom]) => left === right && top === bottom;
export const isFlat = ([left, top, right, bottom]) => left === right || top === bottom;
export const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);
export const centre = ([left, top, right, bottom]) => [(left + right) / 2, (top + bottom) / 2];

/** With these two opposite corners, and cut to the photo. */
export function between([x, y], [otherX, otherY]) {
  return [Math.min(x, otherX), Math.min(y, otherY), Math.max(x, otherX), Math.max(y, otherY)].map(within);
}

/** It stops at the photo's border, and keeps its size. */
export function moved([left, top, right, bottom], [across, down]) {
  const x = Math.min(Math.max(across, -left), 1 - right);
  const y = Math.min(Math.max(down, -top), 1 - bottom);
  return between([left + x, top + y], [right + x, bottom + y]);
}

/** Only those `sides` move, as in "nw" or "e". */
export function stretched([left, top, right, bottom], sides, [across, down]) {
  const by = (side, distance) => (sides.includes(side) ? distance : 0);
  return between([left + by("w", across), top + by("n", down)], [right + by("e", across), bottom + by("s", down)]);
}

/** Or misses it by no more than the margins. */
export function holds([left, top, right, bottom], [x, y], [across, down]) {
  return x >= left - across && x <= right + across && y >= top - down && y <= bottom + down;
}
