// The API key. It is never put in a URL or in persistent storage: a new tab requests it from an open one.

import { getById } from "./dom.js";

const STORAGE_NAME = `foldwise-key ${new URL("..", import.meta.url).pathname}`;
const BROADCAST_TIMEOUT_MS = 300;
const channel = new BroadcastChannel(STORAGE_NAME);
let pendingPrompt = null;

export const getKey = () => sessionStorage.getItem(STORAGE_NAME);

function acceptKey(key) {
  sessionStorage.setItem(STORAGE_NAME, key);
  clearTimeout(pendingPrompt?.timer);
  getById("sign-in").reset();
  getById("sign-in").hidden = true;
  pendingPrompt?.resolve();
  pendingPrompt = null;
}

function showForm(wasRejected) {
  getById("sign-in").hidden = false;
  getById("wrong-key").hidden = !wasRejected;
  getById("key").focus();
}

/** Resolves once there is another key to try than `rejectedKey`, which is null if none was sent. */
export function promptForKey(rejectedKey) {
  if (getKey() && getKey() !== rejectedKey) return Promise.resolve();
  if (!pendingPrompt) {
    sessionStorage.removeItem(STORAGE_NAME);
    pendingPrompt = Promise.withResolvers();
    pendingPrompt.timer = setTimeout(showForm, rejectedKey ? 0 : BROADCAST_TIMEOUT_MS, Boolean(rejectedKey));
    if (!rejectedKey) channel.postMessage({ isRequested: true });
  }
  return pendingPrompt.promise;
}

function clearKey() {
  sessionStorage.removeItem(STORAGE_NAME);
  location.reload();
}

export function forgetKey() {
  channel.postMessage({ isCleared: true });
  clearKey();
}

channel.onmessage = ({ data }) => {
  if (data.isRequested && getKey()) channel.postMessage({ key: getKey() });
  if (data.key && pendingPrompt) acceptKey(data.key);
  if (data.isCleared) clearKey();
};

getById("sign-in").onsubmit = (event) => {
  event.preventDefault();
  acceptKey(getById("key").value.trim());
};
