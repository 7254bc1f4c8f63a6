// A group's steps from top to bottom, each with its cells side by side.

import { h } from "../core/dom.js";

export const stepGrid = (steps, cell) =>
  h("ol.step-grid", steps.map((cells, place) => h("li", h("span.sub", `Step ${place + 1}`), h("div", cells.map(cell)))));
