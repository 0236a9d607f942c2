// Calls to the front. One that is refused for its key asks for the key, and is then made again.

import { byId, say } from "./elements.js";

const KEY = "boxcar-key";
let asking = null;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

export async function listModels() {
  return (await call("models")).json();
}

export function detectPath(model, query) {
  const pairs = query.map(([name, value]) => `${name}=${encodeURIComponent(value).replaceAll("%2C", ",")}`);
  return `detect/${model}${pairs.length ? "?" : ""}${pairs.join("&")}`;
}

export async function detect(model, file, query) {
  const started = performance.now();
  const response = await call(detectPath(model, query), file);
  const record = await response.json();
  const serverMs = Number(response.headers.get("Server-Timing")?.split("dur=")[1]);
  return { ...record, serverMs, totalMs: performance.now() - started };
}

/** The picture as the server sees it, with nothing drawn: no score is above 1. */
export async function plainPicture(model, file) {
  return (await call(detectPath(model, [["format", "jpg"], ["score", 1]]), file)).blob();
}

async function call(path, body) {
  for (;;) {
    const headers = hasKey() ? { [KEY]: sessionStorage.getItem(KEY) } : {};
    const response = await fetch(path, { method: body ? "POST" : "GET", body, headers }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw new Error(await causeOf(response));
    asking ??= askForKey(hasKey()).finally(() => (asking = null));
    await asking;
  }
}

async function causeOf(response) {
  const { error } = await response.json().catch(() => ({}));
  return error ? `${error[0].toUpperCase()}${error.slice(1)}.` : `The server answered ${response.status}.`;
}

function askForKey(wasWrong) {
  const dialog = byId("key-dialog");
  sessionStorage.removeItem(KEY);
  say("key-error", wasWrong ? "That key is wrong." : "");
  dialog.showModal();
  byId("key").select();
  return new Promise((resolve, reject) => {
    dialog.oncancel = () => reject(new Error("This server needs its API key. Choose a photo to enter it."));
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      const key = byId("key").value.trim();
      if (!/^[!-~]+$/.test(key)) return say("key-error", "That key is wrong.");
      sessionStorage.setItem(KEY, key);
      dialog.close();
      resolve();
    };
  });
}
