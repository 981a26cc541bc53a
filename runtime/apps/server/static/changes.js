// The server's text on one connection, put together from the changes that its messages carry.

export class ServerText {
  #characters = []; // One for each code point, which is what `keep` counts. A string's indices are not that.
  #whole = { text: "", provisional: "" };

  /** `message`, with the whole `text` and its `provisional` end in place of any changes. */
  complete({ keep, letters, ...message }) {
    if (!letters) return message;
    if (letters.length || keep < this.#characters.length) this.#apply(keep, letters);
    return { ...message, ...this.#whole };
  }

  #apply(keep, letters) {
    const characters = this.#characters;
    characters.length = keep;
    for (const { char, provisional } of letters) {
      for (const codePoint of char) characters.push({ codePoint, provisional });
    }
    const joined = (some) => some.map(({ codePoint }) => codePoint).join("");
    this.#whole = { text: joined(characters), provisional: joined(characters.filter((each) => each.provisional)) };
  }
}
