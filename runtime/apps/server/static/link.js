// The WebSocket to the server: reconnection, and a bound on the frames in flight.

const MAX_IN_FLIGHT = 2; // More would only queue, and the lag would grow.
const RETRY_MS = 1500;
const PING_MS = 15000;

export class Link {
  #socket = null;
  #retry = 0;
  #unanswered = []; // The server answers each message once, in order.

  constructor({ onMessage, onPicture, onClose }) {
    Object.assign(this, { onMessage, onPicture, onClose });
    setInterval(() => this.#unanswered.length || this.command({ type: "ping" }), PING_MS);
  }

  get isOpen() {
    return this.#socket?.readyState === WebSocket.OPEN;
  }

  get hasRoom() {
    return this.#unanswered.filter(({ isFrame }) => isFrame).length < MAX_IN_FLIGHT;
  }

  connect() {
    this.disconnect();
    const url = new URL("stream", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const token = /^#token=([\w.~-]+)$/.exec(location.hash);
    const socket = (this.#socket = new WebSocket(url, token ? ["signrt", `token.${token[1]}`] : ["signrt"]));
    let refusal = null;
    let isFirst = true;
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") return this.onPicture(data);
      const message = JSON.parse(data);
      if (message.fatal) return (refusal = message);
      const answered = isFirst || message.from_source ? null : this.#unanswered.shift();
      this.onMessage(message, isFirst);
      isFirst = false;
      answered?.then?.();
    };
    socket.onclose = () => {
      if (refusal?.reason !== "token") this.#retry = setTimeout(() => this.connect(), RETRY_MS);
      this.onClose(refusal);
      for (const { then } of this.#unanswered.splice(0)) then?.();
    };
  }

  disconnect() {
    clearTimeout(this.#retry);
    this.#unanswered = [];
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }

  /** `then` runs after the answer, or at once if there is no connection. */
  command(message, then) {
    if (!this.isOpen) return then?.();
    this.#unanswered.push({ then });
    this.#socket.send(JSON.stringify(message));
  }

  sendFrame(seconds, jpeg) {
    const message = new Uint8Array(8 + jpeg.length);
    new DataView(message.buffer).setFloat64(0, seconds, true);
    message.set(jpeg, 8);
    this.#unanswered.push({ isFrame: true });
    this.#socket.send(message);
  }
}
