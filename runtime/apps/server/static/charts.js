// The probabilities: a bar for each letter, or a ranking for models whose classes have long names.

import { byId, element } from "./dom.js";

const RANKED = 5;

export function buildBars(classes) {
  const isLetter = (name) => /\p{L}/u.test(name);
  const shown = classes.map((name, index) => ({ name, index })).filter(({ name }) => name);
  shown.sort((a, b) => isLetter(b.name) - isLetter(a.name) || a.name.localeCompare(b.name));
  const bars = shown.map(({ name, index }) => {
    const fill = element("div", "fill");
    fill.dataset.index = index;
    return element("div", "", element("div", "track", fill), name === " " ? "␣" : name.toUpperCase());
  });
  byId("bars").replaceChildren(...bars);
}

export function showBars(probabilities) {
  for (const fill of byId("bars").querySelectorAll(".fill")) {
    fill.style.transform = `scaleY(${probabilities[fill.dataset.index] ?? 0})`;
  }
}

export function showRanking(classes, probabilities) {
  const ranked = probabilities.map((value, index) => ({ name: classes[index], value })).sort((a, b) => b.value - a.value);
  const rows = ranked.slice(0, RANKED).map(({ name, value }) => {
    const meter = Object.assign(element("progress", ""), { value });
    return element("li", "", element("span", "", name), meter, `${Math.round(100 * value)}%`);
  });
  byId("ranking").replaceChildren(...rows);
}
