// Glove colours, picked by clicking the picture or typed as hues.

import { colourAt } from "./picture.js";
import { chooseSetting } from "./session.js";
import { currentSettings } from "./settings.js";
import { notify, store, update } from "./store.js";

export const HUES = 180; // Around OpenCV's colour wheel.
const LEAST_SATURATION_AND_VALUE = 50;

/** Null for a colour that the model would ignore. */
function hueOf([red, green, blue]) {
  const value = Math.max(red, green, blue);
  const spread = value - Math.min(red, green, blue);
  if (Math.min(value, (255 * spread) / value || 0) < LEAST_SATURATION_AND_VALUE) return null;
  let sixths = 4 + (red - green) / spread;
  if (value === red) sixths = (green - blue) / spread;
  else if (value === green) sixths = 2 + (blue - red) / spread;
  return (Math.round((sixths * HUES) / 6) + HUES) % HUES;
}

/** Sets one glove's hue and keeps the other's. Null removes the glove. */
export function setHue(glove, hue) {
  const hues = [...currentSettings().hues];
  hues[glove] = hue;
  chooseSetting("hues", hues.filter((value) => value !== null));
}

export function pickGlove(click) {
  if (store.server?.family !== "gloves") return;
  const hue = hueOf(colourAt(click));
  if (hue === null) return notify("That spot is too pale or too dark to be a glove's colour.");
  setHue(store.nextGlove, hue);
  update({ nextGlove: 1 - store.nextGlove });
}
