// The detections as a list, and their classes as filters.

import { colourOf } from "./colours.js";
import { byId, counted, element, say } from "./elements.js";

function named(label, classId) {
  const dot = element("span", { className: "dot" });
  dot.style.background = colourOf(classId);
  return [dot, element("span", { className: "label", title: label }, label)];
}

export function showResult(result) {
  const detections = result?.detections ?? [];
  byId("count").textContent = result ? counted(detections.length, "object") : "";
  byId("timing").textContent = result ? timing(result) : "";
  byId("found").replaceChildren(...detections.map(row));
  if (!result) say("nothing", "Choose a photo to begin.");
  else say("nothing", detections.length ? "" : "Nothing scores above the threshold.");
}

function timing({ serverMs, totalMs }) {
  const inAll = `${Math.round(totalMs)} ms in all`;
  return serverMs ? `${serverMs.toFixed(serverMs < 10 ? 1 : 0)} ms to detect, ${inAll}` : inAll;
}

function row({ label, class_id, score }) {
  const meter = element("span", { className: "meter" });
  meter.style.setProperty("--colour", colourOf(class_id));
  meter.style.setProperty("--score", `${100 * score}%`);
  return element("li", {}, ...named(label, class_id), meter, score.toFixed(2));
}

/** A chip stays once its class has been seen, so that a second class can be added to the first. */
export class ClassFilter {
  kept = new Set();
  #labels = [];
  #chips = new Map();

  constructor(onChange) {
    this.onChange = onChange;
    const field = byId("class");
    field.oninput = () => field.setCustomValidity("");
    field.onchange = () => {
      const typed = field.value.trim().toLowerCase();
      const label = this.#labels.find((each) => each === field.value) ?? this.#labels.find((each) => each.toLowerCase() === typed);
      field.setCustomValidity(label || !typed ? "" : "The model has no such class.");
      if (!field.reportValidity() || !label) return;
      field.value = "";
      this.#keep(label, true);
    };
  }

  setLabels(labels) {
    this.#labels = labels;
    this.kept = new Set([...this.kept].filter((label) => labels.includes(label)));
    byId("labels").replaceChildren(...[...new Set(labels)].map((value) => element("option", { value })));
    this.forget();
  }

  /** Leaves only the chips that are pressed. */
  forget() {
    this.#chips.clear();
    byId("chips").replaceChildren();
    for (const label of this.kept) this.offer(label);
  }

  offer(label) {
    if (!this.#chips.has(label)) {
      const chip = element("button", {}, ...named(label, this.#labels.indexOf(label)));
      chip.onclick = () => this.#keep(label, !this.kept.has(label));
      this.#chips.set(label, byId("chips").appendChild(chip));
    }
    this.#chips.get(label).setAttribute("aria-pressed", this.kept.has(label));
  }

  #keep(label, isKept) {
    if (isKept) this.kept.add(label);
    else this.kept.delete(label);
    this.offer(label);
    this.onChange();
  }
}
