// Makes the document show the store. Apart from the camera's picture, nothing else changes the document.

import { isSpeller, shown } from "./caption.js";
import { buildBars, showBars, showRanking } from "./charts.js";
import { byId, element, set } from "./dom.js";
import { HUES } from "./gloves.js";
import { attempt, givenWords } from "./practice.js";
import { currentSettings } from "./settings.js";
import { store } from "./store.js";

const MAX_WINDOW = 41;
const MAX_WRONG_SHOWN = 3;
const drawnWith = new Map();

/** Calls `draw` only if its arguments have changed, which leaves alone a selection or a field being typed in. */
function redraw(draw, ...values) {
  const description = JSON.stringify(values);
  if (drawnWith.get(draw) === description) return;
  drawnWith.set(draw, description);
  draw(...values);
}

export function render() {
  const { server, text, provisional } = store;
  redraw(drawCaption, shown(text.slice(0, text.length - provisional.length)), shown(provisional));
  redraw(drawModes);
  drawMessages();
  drawControls();
  if (!server) return;
  redraw(drawModel, server.family, server.classes, server.crop);
  redraw(drawSettings, currentSettings());
  redraw(drawGloves, currentSettings().hues, store.nextGlove);
  redraw(drawCameras, store.cameras, store.activeCameraId);
  redraw(drawWords, store.ownWords, givenWords());
  redraw(drawPractice, store.practice.isOn && ["mict-ranet", "alphabet"].includes(server.family) ? attempt() : null);
  drawReading();
}

function drawCaption(settled, provisional) {
  const caption = byId("caption");
  caption.textContent = settled;
  if (provisional) caption.append(element("span", "provisional", provisional));
  caption.scrollTop = caption.scrollHeight;
}

function drawMessages() {
  const { problem, notice, calibration, server } = store;
  set("problem", { hidden: !problem });
  set("problem-text", { textContent: problem?.message ?? "" });
  set("retry", { hidden: !problem?.action, textContent: problem?.action ?? "" });
  set("quit", { hidden: !problem?.offersQuit });
  set("notice", { textContent: notice });
  const hasFailed = calibration?.stage === "failed";
  set("slow", { hidden: !store.isSlow || !store.isRunning || Boolean(calibration) });
  set("speed-up", { hidden: !server?.offers_int8 });
  set("calibration", { hidden: !calibration });
  const secondsLeft = Math.ceil(store.reading?.calibration_left);
  set("calibration-text", { textContent: calibration?.message ?? "" });
  set("calibration-left", { textContent: secondsLeft > 0 ? `${secondsLeft} s to go` : "" });
  set("calibration-progress", { hidden: hasFailed, value: calibration?.progress ?? 0 });
  set("calibrate-again", { hidden: !hasFailed });
  set("close-calibration", { textContent: hasFailed ? "Close" : "Cancel" });
}

function drawControls() {
  const { server, isConnected, isRunning } = store;
  const isRecording = isConnected && Boolean(server.recording);
  const waiting = isRunning && !store.problem ? "Connecting…" : "Not connected";
  set("backend", { textContent: isConnected ? server.backend : waiting });
  set("record", { hidden: !server?.owner, disabled: !isConnected, ariaPressed: String(isRecording) });
  set("recording", { hidden: !isRecording });
  set("toggle-practice", { ariaPressed: String(store.practice.isOn) });
  set("camera-choice", { hidden: !store.cameras.length || Boolean(server?.server_source) });
  set("mode", { disabled: !server?.owner });
  set("mirror-preview", { checked: store.mirrorsPreview });
  set("show-attention", { checked: store.showsAttention });
  set("picture", { className: store.mirrorsPreview ? "mirrored" : "" });
}

function drawModes() {
  byId("mode").append(new Option("Streaming: the whole-clip result", 0));
  for (let size = 1; size <= MAX_WINDOW; size += 2) {
    byId("mode").append(new Option(`Window of ${size}: lag of up to ${size >> 1} frames`, size));
  }
}

/** An element's `data-family` lists the models that it is for. */
function drawModel(family, classes, crop) {
  const names = isSpeller() ? [family] : [family, "classifier"];
  for (const part of document.querySelectorAll("[data-family]")) {
    part.hidden = !part.dataset.family.split(" ").some((name) => names.includes(name));
  }
  buildBars(isSpeller() ? classes : []);
  byId("picture").ariaLabel = `The camera's picture.${crop === "none" ? "" : " Sign inside the bright box."}`;
  byId("caption").dataset.hint = crop === "none" ? "Sign to the camera" : "Fingerspell inside the box";
}

function drawSettings(settings) {
  for (const field of byId("settings").querySelectorAll("[name]")) {
    field[field.type === "checkbox" ? "checked" : "value"] = settings[field.name] ?? 0;
  }
}

function drawGloves(hues, nextGlove) {
  for (const glove of [0, 1]) {
    const field = byId(`hue-${glove}`);
    field.value = hues[glove] ?? "";
    field.style.borderLeft = glove < hues.length ? `1.5rem solid hsl(${(hues[glove] * 360) / HUES} 85% 50%)` : "";
    byId(`pick-${glove}`).checked = glove === nextGlove;
  }
  byId("next-glove").textContent = nextGlove ? "second" : "first";
}

function drawCameras(cameras, activeId) {
  byId("camera").replaceChildren(...cameras.map(({ id, label }) => new Option(label, id, false, id === activeId)));
}

function drawWords(own, given) {
  set("words", { value: own, placeholder: given.join("\n") });
}

function drawPractice(current) {
  byId("practice").hidden = !current;
  if (!current) return;
  const { word, right, wrong, verdict, message } = current;
  const letters = word.map((char, index) => element("span", index < right ? "read" : "", char));
  letters.splice(right, 0, ...wrong.slice(0, MAX_WRONG_SHOWN).map((char) => element("s", "wrong", char)));
  byId("word").replaceChildren(...letters);
  byId("word").ariaLabel = `Spell ${word.join(" ")}`;
  set("progress", { textContent: message, className: verdict });
}

function signText(reading) {
  if (reading?.sign !== "") return reading ? (reading.sign ?? "Watching…") : "";
  return reading.reason ? `No sign: ${reading.reason}` : "No sign";
}

function drawReading() {
  const { reading, server } = store;
  const lagMs = (reading?.text_lag_ms ?? reading?.look_ahead_ms) + reading?.roundTripMs;
  set("fps", { textContent: reading?.fps.toFixed(0) ?? "–" });
  set("lag", { textContent: Number.isNaN(lagMs) ? "–" : `${(lagMs / 1000).toFixed(2)} s` });
  set("dropped", { textContent: String(store.dropped) });
  set("sign", { textContent: signText(reading) });
  if (isSpeller()) redraw(showBars, reading?.probabilities ?? []);
  else redraw(showRanking, server.classes, reading?.probabilities ?? []);
}
