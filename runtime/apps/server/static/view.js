// The picture with the model's square and attention, and the probability bars.

const CORNER_SIDE = 400;
const RANKED = 5;

/** The square that the model sees, as left, top and side. */
function region(crop, width, height) {
  const side = Math.min(width, height, crop === "corner" ? CORNER_SIDE : Infinity);
  return crop === "corner" ? [0, 0, side] : [(width - side) >> 1, (height - side) >> 1, side];
}

export class Picture {
  #glow = document.createElement("canvas");
  #isFlipped = false;
  showsAttention = true;
  crop = "auto";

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
    const [left, top, side] = region(this.crop, width, height);
    context.drawImage(source, 0, 0);
    if (this.crop === "none") return;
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
    Object.assign(context, { strokeStyle: this.crop === "corner" ? "#2fd35c" : "#7db1ff", lineWidth: 3 });
    context.strokeRect(left + 1.5, top + 1.5, side - 3, side - 3);
  }

  /** The canvas is scaled to fit its box. Offsets already allow for the mirrored preview. */
  colourAt({ offsetX, offsetY }) {
    const { width, height, clientWidth, clientHeight } = this.canvas;
    const scale = Math.max(width / clientWidth, height / clientHeight);
    const [x, y] = [width / 2 + (offsetX - clientWidth / 2) * scale, height / 2 + (offsetY - clientHeight / 2) * scale];
    return this.canvas.getContext("2d").getImageData(x, y, 1, 1).data;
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

/** The likeliest classes, for models whose classes have long names. */
export class Ranking {
  constructor(container, classes) {
    Object.assign(this, { container, classes });
    container.replaceChildren();
  }

  show(probabilities) {
    const ranked = this.classes.map((name, index) => [name, probabilities[index]]).sort((a, b) => b[1] - a[1]);
    const rows = ranked.slice(0, RANKED).map(([name, value]) => {
      const meter = Object.assign(element("progress", ""), { value });
      return element("li", "", element("span", "", name), meter, `${Math.round(100 * value)}%`);
    });
    this.container.replaceChildren(...rows);
  }
}
