// The page's state, and what follows each change of it.

import { detect, listModels, plainPicture } from "./api.js";
import { byId, counted, element, say } from "./elements.js";
import { maskLayer } from "./masks.js";
import { paint } from "./overlay.js";
import { listenForPhotos, showPhoto } from "./photos.js";
import { queryOf, Recipes } from "./recipes.js";
import { ClassFilter, showResult } from "./results.js";
import { Shapes } from "./shapes.js";
import { Sketch } from "./sketch.js";

const THRESHOLDS = ["score", "iou"];
const state = { models: [], model: null, grpcUrl: "", file: null, shown: null, result: null, masks: null };

const recipes = new Recipes();
const filter = new ClassFilter(update);
const shapes = new Shapes(update);
const sketch = new Sketch({
  onChange: repaint,
  onShape(kind, points) {
    if (kind !== "region") recipes.makeRoomForCounters();
    shapes.add(kind, points);
  },
});

function settings() {
  return {
    model: state.model,
    grpcUrl: state.grpcUrl,
    fileName: state.file?.name ?? "photo.jpg",
    score: byId("score").valueAsNumber,
    iou: byId("iou").valueAsNumber,
    classes: [...filter.kept],
    roi: shapes.roi,
    tile: byId("tile").checked ? Math.max(state.model.width, state.model.height) : null,
    counters: shapes.all.filter((shape) => shape.name),
  };
}

function repaint() {
  if (byId("frame").hidden) return;
  const [detections, drawn] = [state.result?.detections ?? [], [...shapes.all, ...sketch.drafts]];
  paint(byId("overlay"), { width: sketch.size[0], detections, masks: state.masks, shapes: drawn, cursor: sketch.cursor });
}

function setResult(result) {
  Object.assign(state, { result, masks: result && maskLayer(result) });
  for (const { label } of result?.detections ?? []) filter.offer(label);
  showResult(result);
  repaint();
}

async function loadModels() {
  const { models, grpc_url } = await listModels();
  if (JSON.stringify(models) !== JSON.stringify(state.models)) {
    Object.assign(state, { models, grpcUrl: grpc_url });
    byId("model").replaceChildren(...models.map(({ name }) => element("option", {}, name)));
    const named = (wanted) => models.find(({ name }) => name === wanted);
    chooseModel(named(state.model?.name) ?? named("detector") ?? models[0] ?? null);
  }
  if (!models.length) throw new Error("This server has no detector.");
}

/** A model that was only built again keeps the thresholds that the user chose. */
function chooseModel(model) {
  const isOther = model?.name !== state.model?.name;
  state.model = model;
  if (!model) return;
  for (const name of isOther ? THRESHOLDS : []) byId(name).value = model.defaults[name];
  byId("model").value = model.name;
  const facts = [counted(model.labels.length, "class", "classes"), `${model.width} × ${model.height} input`];
  byId("facts").textContent = [...facts, model.masks && "masks", model.keypoints && "keypoints"].filter(Boolean).join(" · ");
  filter.setLabels(model.labels);
  update();
}

let isBusy = false;
let isBehind = false;

/** One request is under way at a time, so a dragged slider asks only about where it has got to. */
async function update() {
  for (const name of THRESHOLDS) byId(`${name}-value`).textContent = byId(name).valueAsNumber.toFixed(2);
  if (state.model) recipes.show(settings());
  repaint();
  isBehind = true;
  if (isBusy) return;
  byId("stage").ariaBusy = isBusy = true;
  while (isBehind) {
    isBehind = false;
    try {
      await loadModels();
      isBehind = false;
      if (state.file) await run(state.file);
      say("error");
    } catch (error) {
      setResult(null);
      say("error", error.message);
    }
  }
  byId("stage").ariaBusy = isBusy = false;
}

async function run(file) {
  const { name, max_bytes } = state.model;
  if (state.shown?.file !== file) show(file, await showPhoto(file));
  if (file.size > max_bytes) throw new Error(`The file is over the limit of ${max_bytes.toLocaleString("en")} bytes.`);
  byId("count").textContent ||= "Detecting…";
  const result = await detect(name, file, queryOf(settings()));
  // A browser cannot show a TIFF, and may not turn a photo upright as the server does.
  if (String(state.shown.size) !== String([result.width, result.height])) {
    show(file, await showPhoto(await plainPicture(name, file)));
  }
  setResult(result);
}

/** Shapes are in pixels, so they stay only for a photo of the same size, as from the same camera. */
function show(file, size) {
  const isSameView = String(size) === String(sketch.size);
  state.shown = { file, size };
  byId("name").textContent = size ? `${file.name} · ${size.join(" × ")}` : file.name;
  byId("frame").hidden = !size;
  byId("empty").hidden = Boolean(size);
  filter.forget();
  setResult(null);
  sketch.reset(size);
  if (shapes.all.length && !isSameView) shapes.set([]);
}

listenForPhotos(
  (file) => {
    state.file = file;
    update();
  },
  (message) => say("error", message),
);
byId("model").onchange = ({ target }) => chooseModel(state.models[target.selectedIndex]);
for (const name of [...THRESHOLDS, "tile"]) byId(name).oninput = update;
new ResizeObserver(repaint).observe(byId("overlay"));
update();
