// Chooses which of the camera's frames to send, and counts those that the machine had no time for.

import { store } from "./store.js";

const JITTER = 0.4; // Of a period; the server chooses frames by the same rule.
const DRIFT = 0.05;
const SLOW_DROPS = 5; // Within SLOW_MS.
const SLOW_MS = 4000;

/** One for each connection. */
export class Pacer {
  #seen = 0;
  #due = 0;
  #unsent = 0;
  #droppedByServer = 0;
  #recentDrops = [];
  #sentAt = new Map();

  /** Whether the frame at `time` seconds is wanted. Ask once for each frame. */
  wants(time) {
    const { settings, keep_every: keepEvery } = store.server;
    const period = 1 / settings.fps;
    if (this.#seen++ % keepEvery !== 0 || time < this.#due - JITTER * period) return false;
    const late = (time - this.#due) / period;
    const keepsRhythm = late < 0 || (DRIFT < late && late < 1 - JITTER);
    this.#due = (keepsRhythm ? this.#due : time) + period;
    return true;
  }

  noteSent(time) {
    this.#sentAt.set(time, performance.now());
  }

  noteUnsent() {
    this.#unsent += 1;
  }

  /** The milliseconds since the frame at `time` was sent, if this page sent it. */
  roundTrip(time) {
    const elapsed = this.#sentAt.has(time) ? performance.now() - this.#sentAt.get(time) : undefined;
    for (const sent of this.#sentAt.keys()) if (sent <= time) this.#sentAt.delete(sent);
    return elapsed;
  }

  /** The store's new `dropped` and `isSlow`. Only a reading shows that the machine, not the connection, is to blame. */
  drops(reading) {
    const now = performance.now();
    const count = this.#unsent + Math.max((reading.dropped ?? 0) - this.#droppedByServer, 0);
    this.#unsent = 0;
    this.#droppedByServer = reading.dropped ?? 0;
    this.#recentDrops = [...this.#recentDrops.filter((time) => now - time < SLOW_MS), ...Array(count).fill(now)];
    // Once shown, the warning stays until drops cease, so that its button holds still.
    return { dropped: store.dropped + count, isSlow: this.#recentDrops.length >= (store.isSlow ? 1 : SLOW_DROPS) };
  }
}
