// Practice: a word to spell, whose letters are marked as they are read.

import { element } from "./view.js";

const BUILT_IN = "hello,bus,taxi,quiz,jump,pizza,bank,yoga,fax,wave,chicago,denver,maria,kevin,zoo,golf".split(",");
const byId = (id) => document.getElementById(id);
const letters = (text) => [...text.toUpperCase()].filter((char) => char.trim());

export class Practice {
  #position = 0;
  #start = 0; // Where in the caption this word's attempt begins.
  #text = "";
  #shown = "";

  /** `settle` asks for the caption to be made final, so that the last word's letters do not count for the next. */
  constructor(settle) {
    this.classes = [];
    const restart = (position) => {
      this.#position = position;
      this.#start = this.#text.length;
      this.follow(this.#text);
    };
    byId("next-word").addEventListener("click", () => settle(() => restart(this.#position + 1)));
    byId("words").addEventListener("input", () => restart(0));
    byId("practice").addEventListener("toggle", () => restart(this.#position));
  }

  offer(words, classes) {
    this.classes = classes.map((name) => name.toUpperCase());
    byId("words").value ||= words.join("\n");
  }

  follow(text) {
    this.#text = text;
    this.#start = Math.min(this.#start, text.length);
    if (!byId("practice").open) return;
    const own = byId("words").value.split("\n").filter((word) => word.trim());
    const words = own.length ? own : BUILT_IN;
    const word = letters(words[this.#position % words.length]);
    let read = 0;
    for (const char of letters(text.slice(this.#start))) read += char === word[read];
    if (this.#shown === `${read} ${word}`) return;
    this.#shown = `${read} ${word}`;
    byId("word").replaceChildren(...word.map((char, index) => element("span", index < read ? "read" : "", char)));
    byId("word").ariaLabel = `Spell ${word.join(" ")}`;
    const unknown = word.find((char) => !this.classes.includes(char));
    let progress = read === word.length ? "Well done: every letter was read." : `${read} of ${word.length} letters. Next: ${word[read]}`;
    if (unknown) progress = `The model cannot read “${unknown}”. Choose another word.`;
    byId("progress").textContent = progress;
  }
}
