// Runs the camera and the connection, and puts what they report in the store.

import { Camera } from "./camera.js";
import { edited, isSpeller } from "./caption.js";
import { Link } from "./link.js";
import { Pacer } from "./pacer.js";
import { drawPicture } from "./picture.js";
import { choicesFor, unsentChoices, withChoice, withoutChoices } from "./settings.js";
import { notify, store, update } from "./store.js";

const RETRY_MS = 1500;
const CAMERA_WAIT_MS = 3000; // The browser's question about the camera may never be answered.
const FINISH_WAIT_MS = 2000;
const MODE_CHANGE_MS = 600000; // It may build an engine.
const DRAW_DELAY_MS = 8; // Drawing would take the cores that deliver the frame to the model.
const CHANGING_MODE = "Changing the mode…";
const TOKEN_ADVICE = "The address must end in #token= and then the token.";
const LOST = "The connection was lost. Your text is kept; reconnecting…";

const camera = new Camera({ onFrame, onProblem: onCameraProblem });
let link = null;
let pacer = null;
let retryTimer = 0;
let released = Promise.resolve(); // Settles when the last connection has given its final text.
let serverHasText = false; // Until it has, its text must not replace the page's.
let isStartingRecording = false;

const wait = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const command = async (message, patienceMs) => (await link?.command(message, patienceMs)) ?? null;

/** Starts reading, or starts again. */
export async function start() {
  update({ isRunning: true, problem: null });
  await Promise.race([released, wait(FINISH_WAIT_MS)]);
  if (store.isRunning) connect();
}

export function stop() {
  halt({ message: "Stopped. Your text is still here.", action: "Start again", offersQuit: store.server?.owner });
}

/** Lets go of everything at once, as the page is left. */
export function suspend() {
  camera.stop();
  link?.close();
}

/** Ends the server. Stop has given up the connection, so this makes one of its own. */
export async function quit() {
  update({ problem: { message: "Ending signrt…" } });
  await released;
  const report = (message) => update({ problem: { message, action: "Start again" } });
  const last = new Link({
    onOpen: async () => {
      const reply = await last.command({ type: "quit" });
      last.close();
      if (reply?.type === "error") report(reply.message);
      else if (reply) report("signrt has ended. Your text is still here. To go on, run signrt webcam, then press Start again.");
    },
    onLost: (refusal) => report(refusal?.message ?? "signrt does not answer, so it may have ended already."),
    onMessage: () => {},
    onPicture: () => {},
  });
}

/** Shows `problem` at once. The text is finished, and the connection given up, as soon as the server answers. */
function halt(problem) {
  camera.stop();
  update({ isRunning: false, problem, isSlow: false });
  released = release();
}

async function release() {
  clearTimeout(retryTimer);
  const leaving = link;
  if (leaving?.isOpen) {
    if (store.server.recording) leaving.command({ type: "record", on: false });
    leaving.command({ type: "finish" });
    await leaving.closeWhenAnswered();
  }
  if (link === leaving) disconnect();
}

function connect() {
  disconnect();
  link = new Link({ onOpen, onMessage, onPicture, onLost });
  pacer = new Pacer();
}

function disconnect() {
  clearTimeout(retryTimer);
  link?.close();
  link = null;
  serverHasText = false;
  if (store.server?.recording) {
    notify(`The recording ended with the connection. Look for it in ${store.server.recording}.`);
    update({ server: { ...store.server, recording: null } });
  }
  update({ isConnected: false, provisional: "", reading: null, calibration: null, isSlow: false });
}

function onLost(refusal) {
  disconnect();
  if (!store.isRunning) return;
  if (refusal?.reason === "token") return halt({ message: `${refusal.message} ${TOKEN_ADVICE}`, action: "Try again" });
  if (refusal?.reason === "replaced") return halt({ message: refusal.message, action: "Try again" });
  update({ problem: { message: refusal?.message ?? LOST, action: "Try again" } });
  retryTimer = setTimeout(connect, RETRY_MS);
}

async function onOpen(state) {
  update({ server: state, chosen: choicesFor(state), isConnected: true, problem: null });
  onState(state);
  serverHasText = state.text === store.text;
  const restoring = serverHasText ? null : command({ type: "restore", text: store.text });
  sendChoices();
  if (state.server_source) camera.stop();
  else if (!camera.isOn) startCamera();
  const reply = await restoring;
  if (reply?.type === "error") halt({ message: `Save the caption, and clear it. ${reply.message}`, action: "Start again" });
  else if (reply) serverHasText = true;
}

function onMessage(message) {
  if (message.type === "reading") onReading(message);
  else if (message.type === "state") onState(message);
  else if (message.type === "source_ended") halt({ message: message.message, action: "Start again" });
  else if (message.type === "error") notify(message.message);
}

const textOf = ({ text, provisional }) => (serverHasText ? { text, provisional: provisional ?? "" } : {});

function onReading(reading) {
  const total = pacer.roundTrip(reading.time) ?? reading.runtime_ms;
  update({ ...textOf(reading), ...pacer.drops(reading), reading: { ...reading, roundTripMs: total } });
  followCalibration(reading.calibration);
  // The benchmark listens for this.
  document.dispatchEvent(new CustomEvent("reading", { detail: { total, runtime: reading.runtime_ms } }));
}

function onState(state) {
  update({ ...textOf(state), server: state });
  followCalibration(state.calibration);
  // The message of a failed calibration is in the notice too, and is shown once.
  const notice = state.notice.replace(store.calibration?.message ?? "", "").trim();
  if (notice) notify(notice);
}

/** Success comes as a passing notice. A failure holds advice, so it stays until the user closes it. */
function followCalibration(calibration) {
  if (calibration && calibration.stage !== "done") update({ calibration });
  else if (store.calibration?.stage !== "failed") update({ calibration: null });
}

async function startCamera() {
  const giveWay = setTimeout(() => {
    if (!store.isRunning || camera.isOn) return;
    update({ problem: { message: "Waiting for the camera. If the browser asks, allow it." } });
    released = release();
  }, CAMERA_WAIT_MS);
  const started = await camera.start(store.cameraId);
  clearTimeout(giveWay);
  if (!started) return;
  update(started);
  if (store.problem) start();
}

function onCameraProblem(message) {
  update({ cameraId: null });
  halt({ message, action: "Try again" });
}

export function chooseCamera(cameraId) {
  update({ cameraId, activeCameraId: cameraId });
  if (store.isRunning) startCamera();
}

/** The centre square at the model's size is all that a speller needs, unless it is cropped otherwise or recorded. */
function frameSize() {
  const { crop, recording, input_size: size } = store.server;
  return isSpeller() && ["auto", "centre"].includes(crop) && !recording && !isStartingRecording ? size : undefined;
}

function onFrame(video, time) {
  if (link?.isOpen && pacer.wants(time)) {
    if (link.hasRoom) {
      pacer.noteSent(time);
      link.sendFrame(time, camera.jpeg(frameSize()));
    } else {
      pacer.noteUnsent();
    }
  }
  setTimeout(() => camera.isOn && drawPicture(video, video.videoWidth, video.videoHeight), DRAW_DELAY_MS);
}

async function onPicture(jpeg) {
  const bitmap = await createImageBitmap(jpeg);
  drawPicture(bitmap, bitmap.width, bitmap.height);
  bitmap.close();
}

/** The server edits, since a key also restarts the model. If no answer comes, the page does. */
export async function edit(key) {
  if (!(await command({ type: "key", key }))) update({ text: edited(store.text, key), provisional: "" });
}

/** Makes the provisional letters final. */
export async function settleText() {
  if (store.provisional) await command({ type: "finish" });
}

export function chooseSetting(name, value) {
  update({ chosen: withChoice(name, value) });
  if (link?.isOpen) sendChoices({ [name]: value });
}

async function sendChoices(changes = unsentChoices()) {
  if (!Object.keys(changes).length) return;
  const changesMode = "window" in changes;
  if (changesMode) notify(CHANGING_MODE);
  const reply = await command({ type: "settings", ...changes }, changesMode ? MODE_CHANGE_MS : 0);
  if (reply?.type === "error") update({ chosen: withoutChoices(Object.keys(changes)) });
  if (store.notice === CHANGING_MODE) notify("");
}

export async function toggleRecording() {
  if (!store.server?.owner || !store.isRunning) return;
  const on = !store.server.recording;
  isStartingRecording = on; // Before the command, so that the first recorded frame is whole.
  await command({ type: "record", on });
  isStartingRecording = false;
}

export function speedUp() {
  command({ type: "speed_up" });
}

/** Cancels a calibration, or closes the message of one that failed. */
export function closeCalibration() {
  if (store.calibration?.stage === "failed") update({ calibration: null });
  else command({ type: "speed_up", on: false });
}
