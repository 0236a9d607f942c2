// The drawn shapes, listed so that their numbers can be typed.

import { byId, element } from "./elements.js";
import { isShape } from "./sketch.js";

export class Shapes {
  all = [];

  constructor(onChange) {
    this.onChange = onChange;
  }

  /** Left, top, right and bottom, if a region is drawn. */
  get roi() {
    const region = this.all.find((shape) => shape.kind === "region");
    if (!region) return null;
    const [[x1, y1], [x2, y2]] = region.points;
    return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
  }

  add(kind, points) {
    if (kind === "region") return this.set([{ kind, points }, ...this.all.filter((shape) => shape.name)]);
    let number = 1;
    while (this.all.some((shape) => shape.name === kind + number)) number++;
    this.set([...this.all, { kind, points, name: kind + number }]);
  }

  set(shapes) {
    this.all = shapes;
    byId("shapes-section").hidden = !shapes.length;
    byId("shapes").replaceChildren(...shapes.map((shape) => this.#row(shape)));
    this.onChange();
  }

  #row(shape) {
    const name = shape.name ?? shape.kind;
    const field = element("input", { id: `shape-${name}`, value: shape.points.join(), spellcheck: false });
    field.onchange = () => {
      const pairs = /^\d+,\d+(,\d+,\d+)+$/.test(field.value.replaceAll(" ", "")) && field.value.match(/\d+ *, *\d+/g);
      const points = pairs && pairs.map((pair) => pair.split(",").map(Number));
      const isValid = points && isShape(shape.kind, points);
      field.setCustomValidity(isValid ? "" : `Type the ${shape.kind}'s points as x,y,x,y in whole pixels.`);
      if (!field.reportValidity()) return;
      shape.points = points;
      this.onChange();
    };
    const remove = element("button", { ariaLabel: `Remove ${name}` }, "×");
    remove.onclick = () => {
      this.set(this.all.filter((other) => other !== shape));
      document.querySelector(`[data-kind="${shape.kind}"]`).focus({ preventScroll: true });
    };
    return element("li", {}, element("label", { htmlFor: field.id }, name), field, remove);
  }
}
