// The curl line, the command and the Python that do what the page does.

import { detectPath, hasKey } from "./api.js";
import { byId, press, say } from "./elements.js";

const VIDEO = "video.mp4";
const NEEDS_VIDEO = "Lines and zones count objects that move, so they need a video or a camera with this view.";

const word = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const literal = JSON.stringify;
const pair = (point) => `(${point.join(", ")})`;

export function queryOf({ score, iou, classes, roi, tile }) {
  const kept = classes.map((label) => ["classes", label]);
  return [["score", score], ["iou", iou], ...kept, ["roi", roi], ["tile", tile]].filter(([, value]) => value !== null);
}

function curl(settings) {
  const { fileName, model } = settings;
  const file = /[;,"\\]|^[\s-]|\s$/.test(fileName) ? `"./${fileName.replace(/["\\]/g, "\\$&")}"` : fileName;
  const url = new URL(detectPath(model.name, queryOf(settings)), location.href).href;
  return `curl ${hasKey() ? '-H "boxcar-key: $BOXCAR_API_KEY" ' : ""}-F ${word(`file=@${file}`)} \\\n  ${word(url)}`;
}

function flags({ fileName, model, grpcUrl, score, iou, classes, roi, tile, counters }) {
  // The command cuts a list at its commas, so such a label goes by its id.
  const listed = classes.map((label) => (/,|^\s|\s$/.test(label) ? model.labels.indexOf(label) : label));
  const source = counters.length ? VIDEO : fileName.replace(/^-|^\d+$/, "./$&");
  const kept = classes.length ? listed : null;
  const options = [["--score", score], ["--iou", iou], ["--classes", kept], ["--roi", roi], ["--tile", tile]];
  const lines = [
    ["boxcar", "detect", source, "--url", grpcUrl, "--name", model.name],
    options.filter(([, value]) => value !== null).flat(),
    ...counters.map(({ kind, name, points }) => [`--${kind}`, `${name}=${points}`]),
  ];
  return lines.map((words) => words.map(String).map(word).join(" ")).join(" \\\n  ");
}

function python({ fileName, model, grpcUrl, score, iou, classes, roi, tile, counters }) {
  const options = [`score=${score}`, `iou=${iou}`];
  if (classes.length) options.push(`classes=[${classes.map((label) => literal(label)).join(", ")}]`);
  if (roi) options.push(`roi=${pair(roi)}`);
  if (tile) options.push(`tile=${tile}`);
  const [names, shapes] = [["Client"], []];
  for (const [kind, type] of [["line", "Line"], ["zone", "Zone"]]) {
    const made = counters.filter((shape) => shape.kind === kind).map(({ name, points }) => {
      const listed = points.map(pair).join(", ");
      return `${type}(${literal(name)}, ${kind === "line" ? listed : `[${listed}]`})`;
    });
    if (!made.length) continue;
    names.push(type);
    shapes.push(`${kind}s = [${made.join(", ")}]`);
    options.push(`${kind}s=${kind}s`);
  }
  const body = counters.length
    ? [`for result in client.stream(${literal(VIDEO)}, ${options.join(", ")}):`, "    for event in result.events:", "        print(event)"]
    : [`found = client.detect(${literal(fileName)}, ${options.join(", ")})`, "print(found.labels, found.boxes_xyxy)"];
  const opening = `with Client(${literal(grpcUrl)}, name=${literal(model.name)}) as client:`;
  return [`from boxcar import ${names.join(", ")}`, "", ...shapes, opening, ...body.map((line) => `    ${line}`)].join("\n");
}

export class Recipes {
  #language = "curl";
  #settings = null;

  constructor() {
    for (const button of byId("languages").children) button.onclick = () => this.choose(button.dataset.language);
    byId("copy").onclick = copy;
  }

  choose(language) {
    this.#language = language;
    press(byId("languages").children, (button) => button.dataset.language === language);
    if (this.#settings) this.show(this.#settings);
  }

  /** curl sends single photos, so it gives way to the command once there is something to count. */
  makeRoomForCounters() {
    if (this.#language === "curl") this.choose("flags");
  }

  show(settings) {
    this.#settings = settings;
    byId("code").textContent = { curl, flags, python }[this.#language](settings);
    byId("copy").textContent = "Copy";
    const notes = [settings.counters.length && NEEDS_VIDEO, hasKey() && "Put the key in BOXCAR_API_KEY."];
    say("code-note", notes.filter(Boolean).join(" "));
  }
}

/** The clipboard's API is missing on plain HTTP, and this older call is not. */
function copy() {
  getSelection().selectAllChildren(byId("code"));
  if (!document.execCommand("copy")) return;
  getSelection().removeAllRanges();
  byId("copy").textContent = "Copied";
}
