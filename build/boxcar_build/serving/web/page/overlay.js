// Painting detections and shapes over the photo. Lines and text keep their size on the screen.

import { colourOf, inkOn } from "./colours.js";

const VISIBLE = 0.5;
const HUMAN_JOINTS = 17;
const HUMAN_CHAINS = [[3, 1, 0, 2, 4], [9, 7, 5, 6, 8, 10], [15, 13, 11, 12, 14, 16], [5, 11], [6, 12]];
const SHAPE_COLOUR = "#ffffff";
const TAG_HEIGHT = 19;

export function paint(canvas, { width, detections, masks, shapes, cursor }) {
  const size = canvas.getBoundingClientRect();
  canvas.width = size.width * devicePixelRatio;
  canvas.height = size.height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "600 12px Inter, system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
  const onScreen = ([x, y]) => [(x * size.width) / width, (y * size.width) / width];

  if (masks) pen.drawImage(masks, 0, 0, size.width, size.height);
  for (const detection of [...detections].reverse()) {
    stroke(pen, outlineOf(detection).map(onScreen), true, colourOf(detection.class_id), 2);
    if (detection.keypoints) paintKeypoints(pen, detection, onScreen);
  }
  paintLabels(pen, size, detections, onScreen);
  for (const shape of shapes) paintShape(pen, size, shape, shape.points.map(onScreen));
  if (cursor) dot(pen, onScreen(cursor), 6, "#fff");
}

const cornersOf = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];

function outlineOf({ box_xyxy, box_cxcywha }) {
  if (!box_cxcywha) return cornersOf(box_xyxy);
  const [x, y, width, height, angle] = box_cxcywha;
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  const upright = cornersOf([-width / 2, -height / 2, width / 2, height / 2]);
  return upright.map(([across, down]) => [x + across * cos - down * sin, y + across * sin + down * cos]);
}

/** The best choose first: above, inside or below their box. A label that would cover another is left to the list. */
function paintLabels(pen, size, detections, onScreen) {
  const taken = [];
  for (const { label, score, class_id, box_xyxy } of detections) {
    const text = `${label} ${score.toFixed(2)}`;
    const [[x, top], , , [, bottom]] = cornersOf(box_xyxy).map(onScreen);
    const corners = [top, top + TAG_HEIGHT, bottom + TAG_HEIGHT].map((y) => [x, y]);
    const free = corners.find((corner) => !taken.some(overlaps(placeOf(pen, size, text, corner))));
    if (free) taken.push(tag(pen, size, text, free, colourOf(class_id), inkOn(class_id)));
  }
}

const overlaps = (one) => (other) =>
  Math.abs(one.top - other.top) < TAG_HEIGHT && one.left < other.left + other.width && other.left < one.left + one.width;

function paintKeypoints(pen, { keypoints, class_id }, onScreen) {
  const seen = keypoints.map((point) => (point[2] > VISIBLE ? onScreen(point) : null));
  for (const chain of seen.length === HUMAN_JOINTS ? HUMAN_CHAINS : []) {
    for (let link = 1; link < chain.length; link++) {
      const ends = [seen[chain[link - 1]], seen[chain[link]]];
      if (ends.every(Boolean)) stroke(pen, ends, false, colourOf(class_id), 2);
    }
  }
  for (const point of seen.filter(Boolean)) dot(pen, point, 3, "#fff");
}

function paintShape(pen, size, { kind, name }, points) {
  const outline = kind === "region" ? cornersOf([...points[0], ...points.at(-1)]) : points;
  if (kind !== "line") {
    trace(pen, outline, true);
    if (kind === "region") pen.rect(0, 0, size.width, size.height);
    pen.fillStyle = kind === "region" ? "#0008" : `${SHAPE_COLOUR}30`;
    pen.fill("evenodd");
  }
  stroke(pen, outline, kind !== "line", "#0009", 5);
  stroke(pen, outline, kind !== "line", SHAPE_COLOUR, 2.5);
  if (kind === "line") paintWayIn(pen, size, points);
  for (const point of points) dot(pen, point, 4.5, SHAPE_COLOUR);
  if (name) tag(pen, size, name, [points[0][0] + 8, points[0][1] - 6], SHAPE_COLOUR, "#000");
}

/** A crossing is "in" towards the right hand of someone who walks along the line. */
function paintWayIn(pen, size, [[x1, y1], [x2, y2]]) {
  const heading = Math.atan2(y2 - y1, x2 - x1);
  const [cos, sin] = [Math.cos(heading), Math.sin(heading)];
  const at = (along, right) => [(x1 + x2) / 2 + along * cos - right * sin, (y1 + y2) / 2 + along * sin + right * cos];
  const arrow = [at(0, 0), at(0, 20), at(-6, 13), at(0, 20), at(6, 13)];
  stroke(pen, arrow, false, "#0009", 5);
  stroke(pen, arrow, false, SHAPE_COLOUR, 2.5);
  const [x, y] = at(0, 36);
  tag(pen, size, "in", [x - 9, y + TAG_HEIGHT / 2], SHAPE_COLOUR, "#000");
}

function trace(pen, points, isClosed) {
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
  if (isClosed) pen.closePath();
}

function stroke(pen, points, isClosed, strokeStyle, lineWidth) {
  trace(pen, points, isClosed);
  Object.assign(pen, { strokeStyle, lineWidth }).stroke();
}

function dot(pen, [x, y], radius, fillStyle) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle, strokeStyle: "#000a", lineWidth: 1 }).fill();
  pen.stroke();
}

/** Above a corner, and moved as far as it takes to stay on the photo. */
function placeOf(pen, size, text, [x, y]) {
  const width = pen.measureText(text).width + 10;
  const left = Math.max(0, Math.min(x - 1, size.width - width));
  return { left, top: Math.max(0, Math.min(y, size.height) - TAG_HEIGHT), width };
}

function tag(pen, size, text, corner, colour, ink) {
  const { left, top, width } = placeOf(pen, size, text, corner);
  pen.beginPath();
  pen.roundRect(left, top, width, TAG_HEIGHT, 3);
  Object.assign(pen, { fillStyle: colour }).fill();
  Object.assign(pen, { fillStyle: ink }).fillText(text, left + 5, top + TAG_HEIGHT / 2 + 0.5);
  return { left, top, width };
}
