// One WebSocket to the server: it pairs replies with messages, and notices when the server goes silent.

import { ServerText } from "./changes.js";

const MAX_FRAMES_IN_FLIGHT = 2; // More would only queue, and the lag would grow.
const CHECK_MS = 500;
const PING_MS = 2000;
const SILENCE_MS = 5000;
// One reply may have to wait for a whole look-ahead of frames, so a slow model is given longer.
const LOOK_AHEAD_FRAMES = 40;
const MAX_SILENCE_MS = 60000;
const CLIENT_KEY = "signrt-client";

/** A name for this tab, by which the server lets a new connection replace the tab's old one. */
function takeClientId() {
  const fresh = crypto.getRandomValues(new Uint32Array(4)).join("-");
  try {
    // It is stored only between pages, because a duplicated tab would copy it and take this tab's place.
    const id = sessionStorage.getItem(CLIENT_KEY) ?? fresh;
    sessionStorage.removeItem(CLIENT_KEY);
    window.addEventListener("pagehide", () => sessionStorage.setItem(CLIENT_KEY, id));
    window.addEventListener("pageshow", () => sessionStorage.removeItem(CLIENT_KEY));
    return id;
  } catch {
    return fresh; // The browser forbids storage.
  }
}

const clientId = takeClientId();

function openSocket() {
  const url = new URL(`stream?changes=1&client=${clientId}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const token = new URLSearchParams(location.hash.slice(1)).get("token")?.trim();
  // A subprotocol cannot hold other characters. A token that has them is sent all the same, to be called wrong.
  return new WebSocket(url, token ? ["signrt", `token.${token.replace(/[^\w.~-]/g, "*")}`] : ["signrt"]);
}

export class Link {
  #socket = openSocket();
  #watch = setInterval(() => this.#check(), CHECK_MS);
  #handlers;
  #serverText = new ServerText();
  #unanswered = []; // The server answers each message once, in order.
  #quietSince = performance.now();
  #lastSent = performance.now();
  #frameMs = 0;
  #refusal = null;
  isOpen = false; // From the server's first message until the end.

  /** `onOpen` gets the first `state`. `onLost` gets the server's refusal or null, and is not called after `close`. */
  constructor(handlers) {
    this.#handlers = handlers;
    this.#socket.onmessage = ({ data }) => this.#receive(data);
    this.#socket.onclose = () => this.#lose();
  }

  get hasRoom() {
    return this.#unanswered.filter(({ isFrame }) => isFrame).length < MAX_FRAMES_IN_FLIGHT;
  }

  /** Resolves to the reply, or to null if there will be none. `patienceMs` is for a command that takes long. */
  command(message, patienceMs = 0) {
    if (!this.isOpen) return Promise.resolve(null);
    return new Promise((resolve) => this.#send(JSON.stringify(message), { resolve, patienceMs }));
  }

  sendFrame(seconds, jpeg) {
    const message = new Uint8Array(8 + jpeg.length);
    new DataView(message.buffer).setFloat64(0, seconds, true);
    message.set(jpeg, 8);
    this.#send(message, { isFrame: true });
  }

  /** Closes once every message so far, and any sent meanwhile, has been answered. */
  async closeWhenAnswered() {
    while (this.#unanswered.length) await this.command({ type: "ping" });
    this.close();
  }

  close() {
    clearInterval(this.#watch);
    this.isOpen = false;
    this.#socket.onmessage = null;
    this.#socket.onclose = null;
    this.#socket.close();
    for (const { resolve } of this.#unanswered.splice(0)) resolve?.(null);
  }

  #send(content, entry) {
    this.#lastSent = performance.now();
    if (!this.#unanswered.length) this.#quietSince = this.#lastSent;
    this.#unanswered.push(entry);
    this.#socket.send(content);
  }

  #receive(data) {
    this.#quietSince = performance.now();
    if (typeof data !== "string") return this.#handlers.onPicture(data);
    const message = this.#serverText.complete(JSON.parse(data));
    if (message.fatal) {
      this.#refusal = message;
    } else if (!this.isOpen) {
      this.isOpen = true;
      this.#handlers.onOpen(message);
    } else {
      this.#frameMs = message.runtime_ms ?? this.#frameMs;
      const answered = message.from_source ? null : this.#unanswered.shift();
      this.#handlers.onMessage(message);
      answered?.resolve?.(message);
    }
  }

  #check() {
    const quietMs = performance.now() - this.#quietSince;
    const usualMs = Math.min(SILENCE_MS + LOOK_AHEAD_FRAMES * this.#frameMs, MAX_SILENCE_MS);
    if (this.isOpen && !this.#unanswered.length) {
      if (performance.now() - this.#lastSent > PING_MS) this.command({ type: "ping" });
    } else if (quietMs > Math.max(usualMs, this.#unanswered[0]?.patienceMs ?? 0)) {
      this.#lose();
    }
  }

  #lose() {
    this.close();
    this.#handlers.onLost(this.#refusal);
  }
}
