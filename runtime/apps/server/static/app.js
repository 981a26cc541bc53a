// Starts the page, and turns the user's clicks and keys into actions.
// Actions change the store (store.js), and the document follows the store (render.js).

import { copyCaption, saveCaption } from "./caption.js";
import { byId } from "./dom.js";
import { pickGlove, setHue } from "./gloves.js";
import { followPractice, nextWord, setOwnWords, togglePractice } from "./practice.js";
import { render } from "./render.js";
import * as session from "./session.js";
import { store, subscribe, update } from "./store.js";

const EDIT_KEYS = { " ": "space", Enter: "enter", Backspace: "backspace", Delete: "delete" };
const STOP_KEYS = ["escape", "q", "x"];
const CLICKS = {
  "calibrate-again": session.speedUp,
  "close-calibration": session.closeCalibration,
  copy: copyCaption,
  "next-word": nextWord,
  picture: pickGlove,
  quit: session.quit,
  record: session.toggleRecording,
  retry: session.start,
  save: saveCaption,
  "speed-up": session.speedUp,
  stop: session.stop,
  "toggle-practice": togglePractice,
};

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("textarea, select, [type=number]")) return;
  if ([" ", "Enter"].includes(key) && target.matches("button, summary, input")) return; // These press the control.
  if (key in EDIT_KEYS) session.edit(EDIT_KEYS[key]);
  else if (key.toLowerCase() === "r" && !event.repeat) session.toggleRecording();
  else if (STOP_KEYS.includes(key.toLowerCase())) session.stop();
  else return;
  event.preventDefault();
}

function onSettingChanged({ target }) {
  if (target.id === "camera") session.chooseCamera(target.value);
  else if (target.id === "mirror-preview") update({ mirrorsPreview: target.checked });
  else if (target.id === "show-attention") update({ showsAttention: target.checked });
  else if (target.type === "checkbox") session.chooseSetting(target.name, target.checked);
  else if (target.reportValidity()) session.chooseSetting(target.name, Number(target.value) || null); // Window 0 is null.
}

function onGloveChanged({ target }) {
  const glove = Number(target.dataset.glove);
  if (target.type === "radio") update({ nextGlove: glove });
  else if (target.reportValidity()) setHue(glove, target.value ? Number(target.value) : null);
}

/** After a mouse click, Space must add a space instead of pressing that control again. */
function blurClicked({ detail, target }) {
  if (!detail) return;
  target.closest("button, summary, [type=checkbox], [type=radio]")?.blur();
}

for (const [id, action] of Object.entries(CLICKS)) byId(id).addEventListener("click", action);
for (const button of document.querySelectorAll("[data-key]")) {
  button.addEventListener("click", () => session.edit(button.dataset.key));
}
byId("settings").addEventListener("change", onSettingChanged);
byId("settings").addEventListener("submit", (event) => event.preventDefault());
byId("gloves").addEventListener("change", onGloveChanged);
byId("words").addEventListener("input", ({ target }) => setOwnWords(target.value));
document.addEventListener("click", blurClicked);
document.addEventListener("keydown", onKey);
window.addEventListener("hashchange", session.start);
window.addEventListener("pagehide", session.suspend);
window.addEventListener("pageshow", ({ persisted }) => persisted && store.isRunning && session.start());

subscribe(render);
subscribe(followPractice);
session.start();
