// Joins the camera, the server and the page.

import { Camera } from "./camera.js";
import { Gloves } from "./gloves.js";
import { Link } from "./link.js";
import { Practice } from "./practice.js";
import { Bars, Picture, Ranking } from "./view.js";

const EDIT_KEYS = { " ": "space", Enter: "enter", Backspace: "backspace", Delete: "delete" };
const JITTER = 0.4; // Of a period; the server chooses frames by the same rule.
const DRIFT = 0.05;
const PREVIEW_DELAY_MS = 8; // Drawing would take the cores that deliver the frame to the model.
const SLOW_DROPS = 5; // Within SLOW_MS.
const SLOW_MS = 4000;
const MAX_WINDOW = 41;
const SPELLER = "mict-ranet";

const byId = (id) => document.getElementById(id);
const form = byId("settings");
const picture = new Picture(byId("picture"));
const camera = new Camera({ onFrame, onProblem: showProblem });
const link = new Link({ onMessage, onPicture, onClose });
const practice = new Practice((then) => link.command({ type: "finish" }, then));
const gloves = new Gloves(picture, { choose: (hues) => link.command({ type: "settings", hues }), notify });

let state = null; // The server's latest "state" message.
let bars = null;
let text = "";
let isStopped = false;
let sendsWholePicture = false;
let seen = 0;
let due = 0;
let dropped = 0;
let recentDrops = [];
const sentAt = new Map();

function showProblem(message, action = "Try again") {
  if (byId("problem-text").textContent !== message) byId("problem-text").textContent = message;
  byId("retry").textContent = action;
  byId("retry").hidden = !action;
  byId("problem").hidden = !message;
}

function notify(message) {
  if (byId("notice").textContent !== message) byId("notice").textContent = message;
}

function showText(latest) {
  if (latest === text) return;
  text = latest;
  byId("caption").textContent = state?.family === SPELLER ? text.toUpperCase() : text;
  byId("caption").scrollTop = byId("caption").scrollHeight;
  practice.follow(text);
}

function countDrops(count) {
  const now = performance.now();
  dropped += count;
  recentDrops = [...recentDrops.filter((time) => now - time < SLOW_MS), ...Array(count).fill(now)];
  byId("dropped").textContent = dropped;
  // Once shown it stays until drops cease, so that its button holds still.
  byId("slow").hidden = byId("slow").hidden ? recentDrops.length < SLOW_DROPS : recentDrops.length === 0;
}

function onFrame(video, time) {
  const period = 1 / (state?.settings.fps ?? 1);
  if (state && link.isOpen && seen++ % state.keep_every === 0 && time >= due - JITTER * period) {
    const late = (time - due) / period;
    due = (late < 0 || (DRIFT < late && late < 1 - JITTER) ? due : time) + period;
    if (link.hasRoom) {
      sentAt.set(time, performance.now());
      link.sendFrame(time, camera.jpeg(sendsWholePicture || state.family !== SPELLER ? undefined : state.input_size));
    } else countDrops(1);
  }
  setTimeout(() => camera.isOn && picture.draw(video, video.videoWidth, video.videoHeight), PREVIEW_DELAY_MS);
}

async function onPicture(jpeg) {
  const bitmap = await createImageBitmap(jpeg);
  picture.draw(bitmap, bitmap.width, bitmap.height);
  bitmap.close();
}

function onReading(reading) {
  showText(reading.text);
  countDrops(Math.max((reading.dropped ?? 0) - dropped, 0));
  if (reading.probabilities) bars.show(reading.probabilities);
  if (reading.attention) picture.setAttention(reading.attention, state.settings.mirror);
  const noSign = reading.reason ? `No sign: ${reading.reason}` : "No sign";
  byId("sign").textContent = reading.sign === "" ? noSign : (reading.sign ?? "Watching…");
  const left = Math.ceil(reading.calibration_left);
  if (left >= 0) notify(left > 1 ? `Keep fingerspelling: ${left} s to go.` : "Calibrating; this takes a moment…");
  const total = sentAt.has(reading.time) ? performance.now() - sentAt.get(reading.time) : reading.runtime_ms;
  byId("fps").textContent = reading.fps.toFixed(0);
  if ("look_ahead_ms" in reading) byId("lag").textContent = `${((reading.look_ahead_ms + total) / 1000).toFixed(2)} s`;
  document.dispatchEvent(new CustomEvent("reading", { detail: { total, runtime: reading.runtime_ms } }));
}

function onState(message, isFirst) {
  const earlier = state;
  state = message;
  if (isFirst) return onConnected(earlier);
  showText(state.text);
  if (state.notice) notify(state.notice);
  if (earlier.recording && !state.recording) sendsWholePicture = false;
  if (JSON.stringify(earlier.settings) !== JSON.stringify(state.settings)) showSettings();
  showState();
}

function onConnected(earlier) {
  sentAt.clear();
  sendsWholePicture = false;
  showFamily();
  practice.offer(state.words, state.classes);
  if (text) link.command({ type: "restore", text });
  if (earlier) link.command({ type: "settings", ...earlier.settings, ...(state.owner ? {} : { window: state.settings.window }) });
  showProblem("");
  showSettings();
  showState();
  if (state.server_source) dropped = 0;
  else if (!camera.isOn) startCamera();
}

/** An element's `data-family` lists the models that it is for. */
function showFamily() {
  const isSpeller = state.family === SPELLER;
  const names = [state.family, ...(isSpeller ? [] : ["classifier"])];
  for (const part of document.querySelectorAll("[data-family]")) {
    part.hidden = !part.dataset.family.split(" ").some((name) => names.includes(name));
  }
  bars = isSpeller ? new Bars(byId("bars"), state.classes) : new Ranking(byId("ranking"), state.classes);
  picture.crop = state.crop;
  picture.canvas.ariaLabel = `The camera's picture.${state.crop === "none" ? "" : " Sign inside the bright square."}`;
  byId("caption").dataset.hint = state.crop === "none" ? "Sign to the camera" : "Fingerspell inside the square";
}

function showState() {
  byId("backend").textContent = state.backend;
  byId("record").hidden = !state.owner;
  byId("record").ariaPressed = String(Boolean(state.recording));
  byId("recording").hidden = !state.recording;
  byId("speed-up").hidden = !state.offers_int8 || state.calibrating;
  byId("camera-choice").hidden = state.server_source;
  form.elements.window.disabled = !state.owner;
}

function showSettings() {
  const { hues, ...others } = state.settings;
  gloves.show(hues);
  for (const [name, value] of Object.entries(others)) {
    const field = form.elements[name];
    field[field.type === "checkbox" ? "checked" : "value"] = value ?? 0;
  }
}

function onMessage(message, isFirst) {
  if (message.type === "reading") onReading(message);
  else if (message.type === "state") onState(message, isFirst);
  else if (message.type === "source_ended") showProblem(message.message, "Start again");
  else if (message.type === "error") {
    notify(message.message);
    showSettings();
  }
  sentAt.delete(message.time);
}

function onClose(refusal) {
  byId("recording").hidden = true;
  if (refusal?.reason === "token") showProblem("This server needs its token. Add #token=… to the address.");
  else showProblem(refusal?.message ?? "The connection was lost. Your text is kept; reconnecting…");
}

async function startCamera(deviceId) {
  const started = await camera.start(deviceId);
  if (!started) return;
  showProblem("");
  const options = started.cameras.map(({ label, deviceId: id }, index) => new Option(label || `Camera ${index + 1}`, id));
  byId("camera").replaceChildren(...options);
  byId("camera").value = started.current;
}

function edit(key) {
  if (link.isOpen) return link.command({ type: "key", key });
  showText({ space: `${text} `, enter: `${text}\n`, backspace: text.slice(0, -1), delete: "" }[key]);
}

function toggleRecording() {
  if (!state?.owner || !link.isOpen) return;
  const on = !state.recording;
  sendsWholePicture ||= on; // Before the command, so that the first recorded frame is whole.
  link.command({ type: "record", on });
}

function stop() {
  if (isStopped) return;
  isStopped = true;
  camera.stop();
  link.command({ type: state?.owner ? "quit" : "finish" }, () => {
    link.disconnect();
    byId("slow").hidden = true;
    const how = state?.owner ? " To go on, run signrt webcam again, then press Start again." : "";
    showProblem(`Stopped. Your text is still here.${how}`, "Start again");
  });
}

function retry() {
  isStopped = false;
  if (link.isOpen && state && !state.server_source) startCamera();
  else link.connect();
}

function save() {
  const href = URL.createObjectURL(new Blob([`${text}\n`], { type: "text/plain;charset=utf-8" }));
  Object.assign(document.createElement("a"), { href, download: "transcript.txt" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

async function copy() {
  try {
    await navigator.clipboard.writeText(text);
    notify("Copied.");
  } catch {
    notify("The browser did not allow copying. Select the caption and copy it by hand.");
  }
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("textarea, select, input:not([type=checkbox])")) return;
  if ([" ", "Enter"].includes(key) && target.matches("button, summary, input")) return; // These press the control.
  if (key in EDIT_KEYS) edit(EDIT_KEYS[key]);
  else if (key.toLowerCase() === "r" && !event.repeat) toggleRecording();
  else if (["escape", "q", "x"].includes(key.toLowerCase())) stop();
  else return;
  event.preventDefault();
}

function onSettingChanged({ target }) {
  if (target.id === "camera") startCamera(target.value);
  else if (target.id === "mirror-preview") picture.canvas.classList.toggle("mirrored", target.checked);
  else if (target.id === "show-attention") picture.showsAttention = target.checked;
  else if (target.reportValidity()) {
    if (target.name === "window") notify("Changing the mode…");
    const value = target.type === "checkbox" ? target.checked : Number(target.value);
    const clear = () => byId("notice").textContent.startsWith("Changing") && notify("");
    link.command({ type: "settings", [target.name]: value }, clear);
  }
}

form.elements.window.append(new Option("Streaming: the whole-clip result", 0));
for (let size = 1; size <= MAX_WINDOW; size += 2) {
  form.elements.window.append(new Option(`Window of ${size}: lag of up to ${size >> 1} frames`, size));
}
form.addEventListener("change", onSettingChanged);
form.addEventListener("submit", (event) => event.preventDefault());
for (const button of document.querySelectorAll("[data-key]")) button.onclick = () => edit(button.dataset.key);
const speedUp = () => link.command({ type: "speed_up" });
for (const [id, action] of Object.entries({ copy, save, stop, retry, record: toggleRecording, "speed-up": speedUp })) {
  byId(id).addEventListener("click", action);
}
// After a mouse click, Space must add a space instead of pressing that button again.
document.addEventListener("click", ({ detail, target }) => detail && target.closest("button, summary, [type=checkbox]")?.blur());
document.addEventListener("keydown", onKey);
window.addEventListener("hashchange", retry);
link.connect();
