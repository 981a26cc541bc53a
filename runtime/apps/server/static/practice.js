// Practice: a word to spell, and what follows from the letters that are read.

import { settleText } from "./session.js";
import { store, update } from "./store.js";

const BUILT_IN = "hello,bus,taxi,quiz,jump,pizza,bank,yoga,fax,wave,chicago,denver,maria,kevin,zoo,golf".split(",");
// What happens when an attempt has stayed as it is for a while.
const NEXT_STEPS = {
  complete: { afterMs: 1000, step: confirm },
  passed: { afterMs: 2000, step: nextWord },
  wrong: { afterMs: 3000, step: () => beginWord(store.practice.position) },
};

let timer = 0;
let timedAttempt = "";

const lettersOf = (text) => [...text.toUpperCase()].filter((char) => char.trim());
const change = (changes) => update({ practice: { ...store.practice, ...changes } });

/** The words that are used while the user has typed none. */
export const givenWords = () => (store.server?.words.length ? store.server.words : BUILT_IN);

/** The word's letters, how many were read rightly, the wrong ones after those, and the verdict with its message. */
export function attempt() {
  const { position, start, isPassed } = store.practice;
  const own = store.ownWords.split("\n").filter((line) => line.trim());
  const words = own.length ? own : givenWords();
  const word = lettersOf(words[position % words.length]);
  const read = isPassed ? word : lettersOf(store.text.slice(start));
  let right = 0;
  while (right < word.length && read[right] === word[right]) right += 1;
  const wrong = read.slice(right);
  return { word, right, wrong, ...judge(word, right, wrong) };
}

function judge(word, right, wrong) {
  const known = store.server?.classes.map((name) => name.toUpperCase()) ?? word;
  const unknown = word.find((char) => !known.includes(char));
  if (unknown) return { verdict: "unreadable", message: `The model cannot read “${unknown}”. Choose another word.` };
  if (store.practice.isPassed) return { verdict: "passed", message: "Well done: every letter was read." };
  if (wrong.length) {
    const fault = right < word.length ? `Read ${wrong[0]}, not ${word[right]}.` : `Read an extra ${wrong[0]}.`;
    return { verdict: "wrong", message: `${fault} Backspace, or pause to retry.` };
  }
  if (right === word.length) return { verdict: "complete", message: "Hold still…" };
  return { verdict: "spelling", message: `${right} of ${word.length} letters. Next: ${word[right]}` };
}

/** A word passes only on letters that can no longer change. */
async function confirm() {
  await settleText();
  if (attempt().verdict === "complete") change({ isPassed: true });
}

async function beginWord(position) {
  await settleText(); // So that the last attempt's letters do not count for this one.
  change({ position, start: store.text.length, isPassed: false });
}

export function nextWord() {
  beginWord(store.practice.position + 1);
}

export async function togglePractice() {
  await beginWord(store.practice.position);
  change({ isOn: !store.practice.isOn });
}

export function setOwnWords(ownWords) {
  update({ ownWords });
  beginWord(0);
}

/** Call after each change of the store. It keeps the attempt within the caption, and times the next step. */
export function followPractice() {
  if (store.practice.start > store.text.length) return change({ start: store.text.length });
  const now = store.practice.isOn ? attempt() : null;
  const description = JSON.stringify([now, store.practice]);
  if (description === timedAttempt) return;
  timedAttempt = description;
  clearTimeout(timer);
  const next = NEXT_STEPS[now?.verdict];
  if (next) timer = setTimeout(next.step, next.afterMs);
}
