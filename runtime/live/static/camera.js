// The browser's camera, and its frames as JPEGs.

const PROBLEMS = {
  NotAllowedError: "The camera is blocked. Allow it in the browser's settings for this page.",
  NotFoundError: "No camera was found. Plug one in.",
  OverconstrainedError: "That camera is no longer there. Choose another under Settings.",
  NotReadableError: "The camera is busy. Close the other program that is using it.",
};
const QUALITY = 0.95;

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
      if (attempt !== this.#attempt) return track.stop() ?? null; // Stopped while the browser was asking.
      this.#video.srcObject = this.#stream = stream;
      track.onended = () => {
        this.stop();
        this.onProblem("The camera was unplugged or taken by another program.");
      };
      await this.#video.play();
      const devices = await navigator.mediaDevices.enumerateDevices();
      if (attempt !== this.#attempt) return null;
      this.#follow();
      return { cameras: devices.filter(({ kind }) => kind === "videoinput"), current: track.getSettings().deviceId };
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
    const side = Math.min(width, height);
    const part = size ? [(width - side) >> 1, (height - side) >> 1, side, side] : [0, 0, width, height];
    const [canvas, wanted] = [this.#canvas, { width: size ?? width, height: size ?? height }];
    if (canvas.width !== wanted.width || canvas.height !== wanted.height) Object.assign(canvas, wanted);
    canvas.getContext("2d", { willReadFrequently: true, alpha: false }).drawImage(this.#video, ...part, 0, 0, canvas.width, canvas.height);
    // toBlob waits for an idle moment, which can be many frames away.
    const text = atob(canvas.toDataURL("image/jpeg", QUALITY).split(",")[1]);
    const bytes = new Uint8Array(text.length);
    for (let index = 0; index < text.length; index += 1) bytes[index] = text.charCodeAt(index);
    return bytes;
  }
}
