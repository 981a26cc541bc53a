// Which settings are the user's own, and so go with the tab to its next connection.

import { store } from "./store.js";

const isSame = (first, second) => JSON.stringify(first) === JSON.stringify(second);

/** The server's settings, with the user's choices that it has not been told yet. */
export function currentSettings() {
  return { ...store.server?.settings, ...chosenValues(store.chosen) };
}

function chosenValues(chosen) {
  return Object.fromEntries(Object.entries(chosen).map(([name, { value }]) => [name, value]));
}

export function withChoice(name, value) {
  return { ...store.chosen, [name]: { value, serverDefault: store.server?.defaults[name] } };
}

export function withoutChoices(names) {
  return Object.fromEntries(Object.entries(store.chosen).filter(([name]) => !names.includes(name)));
}

/** The choices that hold for the server whose first message is `state`. An option changed since the choice wins. */
export function choicesFor(state) {
  if (state.family !== store.server?.family) return {};
  const isOutdated = (name) => !isSame(store.chosen[name].serverDefault, state.defaults[name]);
  const isForbidden = (name) => name === "window" && !state.owner;
  return withoutChoices(Object.keys(store.chosen).filter((name) => isOutdated(name) || isForbidden(name)));
}

/** The chosen values that the server does not have. */
export function unsentChoices() {
  const differs = ([name, value]) => !isSame(value, store.server.settings[name]);
  return Object.fromEntries(Object.entries(chosenValues(store.chosen)).filter(differs));
}
