// The browser's camera, and its frames as JPEGs.

const PROBLEMS = {
  NotAllowedError: "The camera is blocked. Allow it in the browser's settings for this page.",
  NotFoundError: "No camera was found. Plug one in.",
  OverconstrainedError: "That camera is no longer there. Try again to use another.",
  NotReadableError: "The camera is busy. Close the other program that is using it.",
};
const QUALITY = 0.95;

function centreSquare(width, height) {
  const side = Math.min(width, height);
  const even = (margin) => 2 * (margin >> 2); // Half of it, on the chroma grid.
  return { x: even(width - side), y: even(height - side), width: side, height: side };
}

/** Cropping a VideoFrame first spares the browser converting the colours of the rest. */
function drawSquare(context, video, size) {
  if (!window.VideoFrame) {
    const { x, y, width, height } = centreSquare(video.videoWidth, video.videoHeight);
    return context.drawImage(video, x, y, width, height, 0, 0, size, size);
  }
  const whole = new VideoFrame(video);
  const { x, y, width, height } = whole.visibleRect;
  const square = centreSquare(width, height);
  const part = new VideoFrame(whole, { visibleRect: { ...square, x: x + square.x, y: y + square.y } });
  context.drawImage(part, 0, 0, size, size);
  for (const frame of [part, whole]) frame.close();
}

export class Camera {
  #video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  #canvas = document.createElement("canvas");
  #stream = null;
  #callback = 0;
  #attempt = 0;

  constructor({ onFrame, onProblem }) {
    Object.assign(this, { onFrame, onProblem });
  }

  get isOn() {
    return this.#stream?.active ?? false;
  }

  /** Resolves to the cameras to choose from and the one in use, or to null after a problem. */
  async start(deviceId) {
    this.stop();
    if (!navigator.mediaDevices) {
      this.onProblem("Browsers allow the camera only on localhost or over HTTPS. Start signrt with --cert and --key.");
      return null;
    }
    const attempt = this.#attempt;
    const choice = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "user" };
    try {
      const stream = await navigator.mediaDevices.getUserMedia({ video: { width: 640, height: 480, ...choice } });
      const [track] = stream.getTracks();
      if (attempt !== this.#attempt) {
        track.stop(); // The user pressed Stop while the browser was asking.
        return null;
      }
      this.#stream = stream;
      this.#video.srcObject = stream;
      track.onended = () => {
        this.stop();
        this.onProblem("The camera was unplugged or taken by another program.");
      };
      await this.#video.play();
      const devices = await navigator.mediaDevices.enumerateDevices();
      if (attempt !== this.#attempt) return null;
      this.#follow();
      const cameras = devices
        .filter(({ kind }) => kind === "videoinput")
        .map(({ deviceId: id, label }, index) => ({ id, label: label || `Camera ${index + 1}` }));
      return { cameras, activeCameraId: track.getSettings().deviceId };
    } catch (error) {
      if (attempt === this.#attempt) this.onProblem(PROBLEMS[error.name] ?? `The camera failed: ${error.message}`);
      return null;
    }
  }

  #follow() {
    this.#callback = this.#video.requestVideoFrameCallback((now, { captureTime }) => {
      this.#follow();
      this.onFrame(this.#video, (captureTime ?? now) / 1000);
    });
  }

  stop() {
    this.#attempt += 1;
    this.#video.cancelVideoFrameCallback?.(this.#callback);
    this.#stream?.getTracks().forEach((track) => track.stop());
    this.#stream = null;
  }

  /** The centre square at `size`, which is all that the model sees; without a size, the whole picture. */
  jpeg(size) {
    const { videoWidth: width, videoHeight: height } = this.#video;
    const canvas = this.#canvas;
    const wanted = { width: size ?? width, height: size ?? height };
    if (canvas.width !== wanted.width || canvas.height !== wanted.height) Object.assign(canvas, wanted);
    const context = canvas.getContext("2d", { willReadFrequently: true, alpha: false });
    if (size) drawSquare(context, this.#video, size);
    else context.drawImage(this.#video, 0, 0);
    // toBlob waits for an idle moment, which can be many frames away.
    const text = atob(canvas.toDataURL("image/jpeg", QUALITY).split(",")[1]);
    const bytes = new Uint8Array(text.length);
    for (let index = 0; index < text.length; index += 1) bytes[index] = text.charCodeAt(index);
    return bytes;
  }
}
