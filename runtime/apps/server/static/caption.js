// The caption as the user sees it, and its editing while no server is there to do it.

import { notify, store } from "./store.js";

const ALPHABET_COMMANDS = ["del", "nothing", "space"]; // These classes never type their own names.
const DOWNLOAD_MS = 10000;

export const isSpeller = () => store.server?.family === "mict-ranet";

/** What the screen shows for `text`, and so what Copy and Save give. */
export const shown = (text) => (isSpeller() ? text.toUpperCase() : text);

/** What each of a classifier's signs types, in lower case: a letter, or a word with its space. */
function typedSigns() {
  if (!store.server || isSpeller()) return [];
  const names = store.server.classes.map((name) => name.toLowerCase());
  if (store.server.family !== "alphabet") return names.map((name) => `${name} `);
  return names.filter((name) => !ALPHABET_COMMANDS.includes(name)).map((name) => (name.length > 1 ? `${name} ` : name));
}

/** By the rule of `last_sign` in runtime/text/editing.py. */
function withoutLastSign(text) {
  const signs = typedSigns();
  const isLetter = (char) => signs.includes(char.toLowerCase());
  const endsText = (sign) => {
    if (text.slice(-sign.length).toLowerCase() !== sign) return false;
    const before = text.slice(0, -sign.length).slice(-1);
    return !before.trim() || (isLetter(before) && ![...sign.trim()].every(isLetter));
  };
  const lastCharacter = [...text.slice(-2)].pop() ?? "";
  const length = Math.max(lastCharacter.length, ...signs.filter(endsText).map((sign) => sign.length));
  return text.slice(0, text.length - length);
}

/** `text` after one of the protocol's editing keys. */
export function edited(text, key) {
  if (key === "backspace") return withoutLastSign(text);
  return { space: `${text} `, enter: `${text}\n`, delete: "" }[key];
}

export function saveCaption() {
  const href = URL.createObjectURL(new Blob([`${shown(store.text)}\n`], { type: "text/plain;charset=utf-8" }));
  Object.assign(document.createElement("a"), { href, download: "transcript.txt" }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}

export async function copyCaption() {
  try {
    await navigator.clipboard.writeText(shown(store.text));
    notify("Copied.");
  } catch {
    notify("The browser did not allow copying. Select the caption and copy it by hand.");
  }
}
