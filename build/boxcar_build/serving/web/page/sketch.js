// Drawing a region, a line or a zone, by mouse, finger or keyboard. Points are in the photo's pixels.

import { byId, press } from "./elements.js";

const KEYS = "With the keyboard, move with the arrows and press Enter.";
const HINTS = {
  region: `Drag over the part to look at, or tap two corners. ${KEYS}`,
  line: `Drag from one end of the line to the other, or tap both. ${KEYS}`,
  zone: `Tap each corner, and the last one again to finish. ${KEYS}`,
};
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const NEAR_ON_SCREEN = 8;

export function isShape(kind, points) {
  const [[x1, y1], [x2, y2] = []] = points;
  if (kind === "zone") return points.some(([x, y]) => (x - x1) * (y2 - y1) - (y - y1) * (x2 - x1));
  return points.length === 2 && (kind === "line" ? x1 !== x2 || y1 !== y2 : x1 !== x2 && y1 !== y2);
}

export class Sketch {
  size = [1, 1];
  cursor = null;
  #kind = null;
  #points = [];
  #canvas = byId("overlay");
  #buttons = [...byId("tools").children];

  constructor({ onChange, onShape }) {
    Object.assign(this, { onChange, onShape });
    for (const button of this.#buttons) {
      button.onclick = () => this.choose(button.dataset.kind === this.#kind ? null : button.dataset.kind);
    }
    byId("finish").onclick = () => this.#finish();
    this.#canvas.onkeydown = (event) => this.#onKey(event);
    this.#canvas.onpointermove = (event) => this.#kind && this.#moveTo(this.#pointOf(event));
    this.#canvas.onpointerdown = (event) => {
      if (!this.#kind) return;
      this.#canvas.setPointerCapture(event.pointerId);
      if (!this.#points.length) this.#add(this.#pointOf(event));
    };
    this.#canvas.onpointerup = (event) => this.#kind && this.#add(this.#pointOf(event));
  }

  /** What is being drawn, as a list of no or one shape. */
  get drafts() {
    return this.#points.length ? [{ kind: this.#kind, points: [...this.#points, this.cursor] }] : [];
  }

  /** Starts on a photo of this width and height, or with null on none. */
  reset(size) {
    this.size = size ?? this.size;
    for (const button of this.#buttons) button.disabled = !size;
    this.choose(null);
  }

  choose(kind) {
    this.#kind = kind;
    this.#points = [];
    this.cursor = kind && this.size.map((side) => Math.round(side / 2));
    press(this.#buttons, (button) => button.dataset.kind === kind);
    byId("hint").textContent = HINTS[kind] ?? "";
    byId("hint-bar").hidden = !kind;
    byId("finish").hidden = true;
    if (kind) this.#canvas.tabIndex = 0;
    else this.#canvas.removeAttribute("tabindex");
    if (kind) this.#canvas.focus({ preventScroll: true });
    this.onChange();
  }

  get #pixelsPerDot() {
    return this.size[0] / this.#canvas.clientWidth;
  }

  #pointOf({ clientX, clientY }) {
    const { left, top, width, height } = this.#canvas.getBoundingClientRect();
    return [((clientX - left) / width) * this.size[0], ((clientY - top) / height) * this.size[1]];
  }

  #moveTo(point) {
    this.cursor = point.map((value, axis) => Math.round(Math.max(0, Math.min(value, this.size[axis]))));
    this.onChange();
  }

  #onKey(event) {
    const step = Math.max(1, this.#pixelsPerDot * (event.shiftKey ? 1 : 16));
    const arrow = ARROWS[event.key];
    if (arrow) this.#moveTo(this.cursor.map((value, axis) => value + arrow[axis] * step));
    else if (event.key === "Enter" || event.key === " ") this.#add(this.cursor);
    else if (event.key === "Escape") this.#leave();
    else return;
    event.preventDefault();
  }

  #add(point) {
    this.#moveTo(point);
    const [x, y] = this.cursor;
    const isNear = (other) => Math.hypot(other[0] - x, other[1] - y) < NEAR_ON_SCREEN * this.#pixelsPerDot;
    if (this.#points.length && (isNear(this.#points[0]) || isNear(this.#points.at(-1)))) return this.#finish();
    const points = [...this.#points, this.cursor];
    if (this.#kind !== "zone" && points.length === 2 && !isShape(this.#kind, points)) return;
    this.#points = points;
    byId("finish").hidden = points.length < 3;
    if (this.#kind !== "zone") this.#finish();
  }

  #finish() {
    const [kind, points] = [this.#kind, this.#points];
    if (!isShape(kind, points)) return;
    this.#leave();
    this.onShape(kind, points);
  }

  #leave() {
    this.#buttons.find((button) => button.dataset.kind === this.#kind).focus({ preventScroll: true });
    this.choose(null);
  }
}
