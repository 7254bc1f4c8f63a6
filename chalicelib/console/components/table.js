// Tables, and tables that page through a list of the API and stay current.

import { take } from "../core/api.js";
import { button } from "./buttons.js";
import { fill, h, keepingFocus } from "../core/dom.js";
import { watch } from "../core/live.js";
import { loading, notice } from "./page.js";
import { count } from "../core/words.js";

const PAGE = 50;
/** A longer table is read again only after a change, not by the clock. */
const MOST_POLLED = 200;

/** A column is [heading, cell, classes]. `minor` ones give way on a phone, and `tools` have no visible heading. */
function head(columns) {
  const cell = ([title, , look]) => h("th", { scope: "col", class: look }, look === "tools" ? h("span.unseen", title) : title);
  return h("thead", h("tr", columns.map(cell)));
}

const row = (columns, item) => h("tr", columns.map(([, cell, look]) => h("td", { class: look }, cell(item) ?? null)));

const frame = (columns, body) => h("div.scroller", { tabindex: 0 }, h("table", head(columns), body));

export const table = (columns, items) => frame(columns, h("tbody", items.map((item) => row(columns, item))));

/** For items that are all at hand, but may be thousands. */
export function longTable(columns, items) {
  const [body, foot] = [h("tbody"), h("div.more")];
  const more = button("Show more", extend, { tone: "small", local: true });
  function extend() {
    body.append(...items.slice(body.children.length, body.children.length + PAGE).map((item) => row(columns, item)));
    const left = items.length - body.children.length;
    keepingFocus(foot, () => fill(foot, left > 0 && [h("span.muted", `${count(left, "row")} more`), more]));
  }
  extend();
  return h("div", frame(columns, body), foot);
}

export function pagedTable(route, query, columns, { none, noun, seconds, size = PAGE, onItems } = {}) {
  const [body, trouble, foot] = [h("tbody"), h("div"), h("div.more")];
  const [grid, view] = [frame(columns, body), h("div", loading())];
  const node = h("div.paged", trouble, view);
  let [shown, drawn, latest, last] = [{ items: [] }, new Map(), 0, 0];

  function draw() {
    // A row that has not changed stays, with whatever is selected or open in it.
    const keys = shown.items.map((item) => JSON.stringify(item));
    const rows = keys.map((key, place) => drawn.get(key)?.shift() ?? row(columns, shown.items[place]));
    drawn = Map.groupBy(rows, (_, place) => keys[place]);
    const kept = new Set(rows);
    for (const old of [...body.children]) if (!kept.has(old)) old.remove();
    rows.forEach((each, place) => body.children[place] === each || body.insertBefore(each, body.children[place] ?? null));
    fill(foot,
      noun && h("span.muted", shown.pageToken ? `The first ${count(rows.length, noun)}` : count(rows.length, noun)),
      noun && shown.pageToken && more);
    if (!rows.length) fill(view, none);
    else if (!view.contains(grid)) fill(view, grid, foot);
    onItems?.(shown.items);
  }

  async function load(wanted, { items, pageToken } = { items: [] }) {
    const [mine, begun] = [++latest, (last = Date.now())];
    try {
      const found = await take(route, query, wanted, { pageToken, wanted: () => node.isConnected || Date.now() - begun < 2000 });
      if (mine !== latest) return;
      shown = { ...found, items: [...items, ...found.items] };
      fill(trouble);
      keepingFocus(node, draw);
    } catch (problem) {
      if (!shown.items.length) fill(view);
      fill(trouble, notice("bad", null, problem.message, button("Try again", reload, { tone: "small", local: true })));
    }
  }

  const reload = () => load(Math.max(size, shown.items.length));
  const more = button("Show more", () => load(size, shown), { tone: "small", local: true });
  const idle = () => !more.ariaBusy && shown.items.length <= MOST_POLLED && Date.now() - last >= seconds * 1000;
  reload().then(() => {
    watch(node, reload);
    if (seconds) watch(node, () => idle() && reload(), 1);
  });
  return node;
}
