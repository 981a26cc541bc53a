// All that the page knows. Other modules read `store`, and change it only through `update`.

const STORAGE_KEY = "signrt-page-1";
// These outlast a reload or Back. They are in sessionStorage, so they go when the tab is closed.
const KEPT = ["text", "server", "chosen", "cameraId", "mirrorsPreview", "showsAttention", "ownWords", "practice"];
const NOTICE_MS = 4000;
const NOTICE_MS_PER_CHARACTER = 80;

export const store = {
  text: "", // The whole caption, as the server spells it.
  provisional: "", // The end of `text` that may still change.
  server: null, // The latest `state` message.
  reading: null, // The latest `reading` message, with `roundTripMs`.
  isConnected: false,
  isRunning: false, // False after Stop, and after a problem that waits for the user.
  problem: null, // Why nothing is being read: { message, action, offersQuit }.
  notice: "",
  calibration: null, // { stage, progress, message }
  dropped: 0,
  isSlow: false,
  chosen: {}, // The settings that the user changed, by name: { value, serverDefault }.
  cameras: [], // { id, label }
  cameraId: null, // The user's choice.
  activeCameraId: null,
  mirrorsPreview: true,
  showsAttention: true,
  nextGlove: 0, // Which glove a click in the picture sets.
  ownWords: "",
  practice: { isOn: false, position: 0, start: 0, isPassed: false }, // `start` is the attempt's place in `text`.
  ...load(),
};

const listeners = [];
let noticeTimer = 0;

function load() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  } catch {
    return null; // The browser forbids storage.
  }
}

function save() {
  try {
    const kept = Object.fromEntries(KEPT.map((name) => [name, store[name]]));
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(kept));
  } catch {
    // Storage is full or forbidden. The page works without it, until a reload.
  }
}

/** `listener` is called now, and after each change. */
export function subscribe(listener) {
  listeners.push(listener);
  listener();
}

export function update(changes) {
  const changed = Object.keys(changes).filter((name) => changes[name] !== store[name]);
  if (!changed.length) return;
  Object.assign(store, changes);
  if (changed.some((name) => KEPT.includes(name))) save();
  for (const listener of listeners) listener();
}

/** Shows a message for long enough to read it. */
export function notify(notice) {
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => update({ notice: "" }), NOTICE_MS + NOTICE_MS_PER_CHARACTER * notice.length);
  update({ notice });
}
