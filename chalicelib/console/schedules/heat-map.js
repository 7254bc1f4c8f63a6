// Days by hours. When the clocks change, a day has a gap, or two hours in one column.

import { h } from "../core/dom.js";
import { clock, day } from "../core/time.js";
import { count } from "../core/words.js";

const LEVELS = 5;
const COLUMNS = Array.from({ length: 24 }, (_, hour) => hour);
const compact = new Intl.NumberFormat("en", { notation: "compact" });

export function heatMap(hours, choose) {
  const sorted = hours.map((hour) => hour.starts).sort((one, other) => one - other);
  // An even load is no hot spot, so the usual hour stays pale.
  const most = Math.max(sorted.at(-1), sorted[sorted.length >> 1] * 3, LEVELS);
  function tile(hour) {
    const level = Math.ceil((hour.starts / most) * LEVELS);
    const title = `${day(hour.time)}, ${clock(hour.time, { timeZoneName: "short" })}: ${count(hour.starts, "start")}`;
    const attributes = { type: "button", title, "aria-label": title, tabindex: hour === hours[0] ? 0 : -1, onclick: () => choose(hour) };
    return h(`button.heat-${level}`, attributes, hour.starts > 0 && compact.format(hour.starts));
  }
  const row = ([name, within]) => h("tr",
    h("th", { scope: "row" }, name),
    COLUMNS.map((column) => h("td", h("div", within.filter(({ time }) => new Date(time).getHours() === column).map(tile)))));
  const grid = h("table.heat", { onkeydown: move },
    h("thead", h("tr", h("td"), COLUMNS.map((column) => h("th", { scope: "col" }, String(column).padStart(2, "0"))))),
    h("tbody", [...Map.groupBy(hours, (hour) => day(hour.time))].map(row)));
  const scale = Array.from({ length: LEVELS + 1 }, (_, level) => h(`span.heat-${level}`));
  return h("div.inside", h("div.scroller", grid), h("div.legend.sub", "Fewer", scale, "More"));
}

function move(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -24, ArrowDown: 24 }[event.key];
  const tiles = [...event.currentTarget.querySelectorAll("button")];
  const next = tiles[tiles.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  [event.target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
}
