// Glove colours, picked by clicking the picture or typed as hues.

const HUES = 180; // Around OpenCV's colour wheel.
const LEAST_SATURATION_AND_VALUE = 50;
const byId = (id) => document.getElementById(id);

/** Null for a colour that the model would ignore. */
function hueOf([red, green, blue]) {
  const value = Math.max(red, green, blue);
  const spread = value - Math.min(red, green, blue);
  if (Math.min(value, (255 * spread) / value || 0) < LEAST_SATURATION_AND_VALUE) return null;
  const sixths = value === red ? (green - blue) / spread : value === green ? 2 + (blue - red) / spread : 4 + (red - green) / spread;
  return (Math.round((sixths * HUES) / 6) + HUES) % HUES;
}

export class Gloves {
  #picked = [];
  #fields = [...document.querySelectorAll("#gloves input")];

  constructor(picture, { choose, notify }) {
    picture.canvas.addEventListener("click", (event) => {
      if (byId("gloves").hidden) return;
      const hue = hueOf(picture.colourAt(event));
      notify(hue === null ? "That spot is too pale or too dark to be a glove's colour." : "");
      if (hue !== null) choose((this.#picked = [...this.#picked, hue].slice(-2)));
    });
    byId("gloves").addEventListener("change", ({ target }) => {
      if (target.reportValidity()) choose(this.#fields.filter(({ value }) => value).map(({ value }) => Number(value)));
    });
  }

  show(hues) {
    this.#fields.forEach((field, index) => {
      field.value = hues[index] ?? "";
      field.style.borderLeft = index < hues.length ? `1.5rem solid hsl(${(hues[index] * 360) / HUES} 85% 50%)` : "";
    });
  }
}
