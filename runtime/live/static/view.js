// The picture with the model's square and attention, and the probability bars.

export class Picture {
  #glow = document.createElement("canvas");
  #isFlipped = false;
  showsAttention = true;

  constructor(canvas) {
    this.canvas = canvas;
  }

  /** `isFlipped` says that the model saw the picture mirrored. */
  setAttention(levels, isFlipped) {
    const side = Math.sqrt(levels.length);
    const image = new ImageData(side, side);
    levels.forEach((level, cell) => image.data.set([255, 176, 32, level * 0.6], 4 * cell));
    Object.assign(this.#glow, { width: side, height: side }).getContext("2d").putImageData(image, 0, 0);
    this.#isFlipped = isFlipped;
  }

  draw(source, width, height) {
    const { canvas } = this;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    const side = Math.min(width, height);
    const [left, top] = [(width - side) >> 1, (height - side) >> 1];
    context.drawImage(source, 0, 0);
    context.fillStyle = "rgb(0 0 0 / 55%)";
    context.beginPath();
    context.rect(0, 0, width, height);
    context.rect(left, top, side, side);
    context.fill("evenodd");
    if (this.showsAttention) {
      if (this.#isFlipped) context.setTransform(-1, 0, 0, 1, width, 0);
      context.drawImage(this.#glow, left, top, side, side);
      context.resetTransform();
    }
    Object.assign(context, { strokeStyle: "#7db1ff", lineWidth: 3 });
    context.strokeRect(left + 1.5, top + 1.5, side - 3, side - 3);
  }
}

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children); // Strings become text, never markup.
  return made;
}

export class Bars {
  #fills = new Map();

  constructor(container, classes) {
    const isLetter = (name) => /\p{L}/u.test(name);
    const shown = classes.map((name, index) => ({ name, index })).filter(({ name }) => name);
    shown.sort((a, b) => isLetter(b.name) - isLetter(a.name) || a.name.localeCompare(b.name));
    const bars = shown.map(({ name, index }) => {
      this.#fills.set(index, element("div", "fill"));
      return element("div", "", element("div", "track", this.#fills.get(index)), name === " " ? "␣" : name.toUpperCase());
    });
    container.replaceChildren(...bars);
  }

  show(probabilities) {
    for (const [index, fill] of this.#fills) fill.style.transform = `scaleY(${probabilities[index]})`;
  }
}
