// Masks, from COCO's run-length text to one translucent layer.

import { rgbOf } from "./colours.js";

const LONGEST_SIDE = 1600;
const OPACITY = 115;

/** A canvas to stretch over the photo, with the best scores on top. Null if there are no masks. */
export function maskLayer({ width, height, detections }) {
  if (!detections.some((detection) => detection.mask)) return null;
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  const layer = new ImageData(Math.ceil(width * scale), Math.ceil(height * scale));
  const pixels = new Uint32Array(layer.data.buffer);
  for (const { mask, class_id } of [...detections].reverse()) {
    const [tint] = new Uint32Array(Uint8Array.of(...rgbOf(class_id), OPACITY).buffer);
    for (const [x, top, bottom] of columnRuns(mask.counts, height)) {
      const column = Math.floor(x * scale);
      for (let y = Math.round(top * scale); y < Math.round(bottom * scale); y++) {
        pixels[y * layer.width + column] = tint;
      }
    }
  }
  const canvas = Object.assign(document.createElement("canvas"), { width: layer.width, height: layer.height });
  canvas.getContext("2d").putImageData(layer, 0, 0);
  return canvas;
}

/** Each stretch of a column that is inside the mask. The runs go down the columns, and start outside. */
function* columnRuns(text, height) {
  let place = 0;
  for (const [index, length] of runLengths(text).entries()) {
    const end = place + length;
    while (index % 2 && place < end) {
      const x = Math.floor(place / height);
      yield [x, place - x * height, Math.min(end - x * height, height)];
      place = (x + 1) * height;
    }
    place = end;
  }
}

/** A signed number takes five bits a character. From the fourth on, it is added to the last but one. */
function runLengths(text) {
  const lengths = [];
  let [value, weight] = [0, 1];
  for (const character of text) {
    const bits = character.charCodeAt(0) - 48;
    value += (bits & 31) * weight;
    weight *= 32;
    if (bits & 32) continue;
    lengths.push(value - (bits & 16 ? weight : 0) + (lengths.length > 2 ? lengths.at(-2) : 0));
    [value, weight] = [0, 1];
  }
  return lengths;
}
