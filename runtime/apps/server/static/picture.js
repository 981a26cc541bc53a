// The camera's picture, with the part that the model sees and the places that it attends to.

import { byId } from "./dom.js";
import { store } from "./store.js";

const CORNER_SIDE = 400;
const BORDER = 3;
const canvas = byId("picture");
const glow = document.createElement("canvas");

/** The rectangle that the model sees, as left, top, width and height. */
function region({ crop, settings }, width, height) {
  if (crop === "none") return [0, 0, width, height];
  if (crop.includes(",")) return crop.split(",").map(Number);
  const side = Math.min(width, height, crop === "corner" ? CORNER_SIDE : Infinity);
  if (crop === "corner") return [settings.mirror ? width - side : 0, 0, side, side];
  return [(width - side) >> 1, (height - side) >> 1, side, side];
}

function drawAttention(context, levels, [left, top, width, height]) {
  const side = Math.sqrt(levels.length);
  const image = new ImageData(side, side);
  levels.forEach((level, cell) => image.data.set([255, 176, 32, level * 0.6], 4 * cell));
  if (glow.width !== side) Object.assign(glow, { width: side, height: side });
  glow.getContext("2d").putImageData(image, 0, 0);
  // For a left-handed signer the model saw the region mirrored.
  if (store.server.settings.mirror) context.setTransform(-1, 0, 0, 1, 2 * left + width, 0);
  context.drawImage(glow, left, top, width, height);
  context.resetTransform();
}

export function drawPicture(source, width, height) {
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  const { server, reading, showsAttention } = store;
  const box = region(server, width, height);
  context.drawImage(source, 0, 0);
  if (showsAttention && reading?.attention) drawAttention(context, reading.attention, box);
  if (server.crop === "none") return;
  context.fillStyle = "rgb(0 0 0 / 55%)";
  context.beginPath();
  context.rect(0, 0, width, height);
  context.rect(...box);
  context.fill("evenodd");
  const [left, top, boxWidth, boxHeight] = box;
  context.strokeStyle = server.crop === "corner" ? "#2fd35c" : "#7db1ff";
  context.lineWidth = BORDER;
  context.strokeRect(left + BORDER / 2, top + BORDER / 2, boxWidth - BORDER, boxHeight - BORDER);
}

/** The colour under a click. The canvas is scaled to fit its box, and offsets allow for the mirrored preview. */
export function colourAt({ offsetX, offsetY }) {
  const { width, height, clientWidth, clientHeight } = canvas;
  const scale = Math.max(width / clientWidth, height / clientHeight);
  const x = width / 2 + (offsetX - clientWidth / 2) * scale;
  const y = height / 2 + (offsetY - clientHeight / 2) * scale;
  return canvas.getContext("2d").getImageData(x, y, 1, 1).data;
}
