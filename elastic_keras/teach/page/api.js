// The server's state, the requests that change it, and this tab's own history for undo.

import { counted, toast } from "./dom.js";

const RETRY_MS = 1500;
const UNREACHABLE = "The server cannot be reached. Is teach still running?";

export let state = null;
const listeners = [];
const history = [];
let queue = Promise.resolve();

export const onState = (listener) => listeners.push(listener);
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const pictureOf = (tile, size = "small") => `api/photos/${tile.id}/picture?key=${tile.key}&size=${size}`;

export function redraw() {
  if (state) for (const listener of listeners) listener(state);
}

function accept(next) {
  if (state && next.version < state.version) return;
  state = next;
  redraw();
}

async function request(path, query, options) {
  const address = `api/${path}?${new URLSearchParams(query)}`;
  const response = await fetch(address, options).catch(() => Promise.reject(new Error(UNREACHABLE)));
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const get = (path, query = {}) => request(path, query);

/** `body` is a file, or a record. Returns the server's answer, once its state is shown. */
export async function post(path, body, query = {}) {
  const isFile = body instanceof Blob;
  const done = await request(path, query, {
    method: "POST",
    headers: { "Content-Type": isFile ? "application/octet-stream" : "application/json" },
    body: isFile ? body : JSON.stringify(body),
  });
  accept(done.state);
  return done;
}

/** Does things one after another, so that quick keys act in their order. A failure is shown. */
export function inTurn(action) {
  queue = queue.then(action).catch((error) => toast(error.message, true));
  return queue;
}

/** The tickets of one step, which is undone as a whole. */
export function remember(words, tickets) {
  if (tickets.length) history.push({ words, tickets });
  showHistory();
}

export async function edit(words, body) {
  remember(words, [(await post("edit", body)).ticket]);
}

export async function undo() {
  const last = history.pop();
  showHistory();
  if (!last) return;
  const { kept } = await post("undo", { tickets: last.tickets });
  toast(`Undone: ${last.words}.${kept ? ` Another tab has since changed ${counted(kept, "label")}, which stay.` : ""}`);
}

function showHistory() {
  for (const button of document.querySelectorAll(".undo")) {
    button.disabled = !history.length;
    button.title = history.length ? `Undo: ${history.at(-1).words} (Ctrl+Z)` : "Nothing to undo";
  }
}

export function whenVisible() {
  if (!document.hidden) return Promise.resolve();
  return new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/** A hidden tab asks for nothing, since a browser has only six connections to share among its tabs. */
export async function follow(onTrouble) {
  for (;;) {
    await whenVisible();
    try {
      accept(await get("state", state ? { after: state.version } : {}));
    } catch (error) {
      onTrouble(error.message);
      await pause(RETRY_MS);
      state &&= { ...state, version: 0 };
    }
  }
}
