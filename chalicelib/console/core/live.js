// Keeps what is on the screen current, for as long as it is on the screen.

import { fill, h, keepingFocus } from "./dom.js";
import { same } from "./json.js";
import { notice } from "../components/page.js";

const watches = new Set();

/** `update` runs every `seconds`, if given, and after every change made from this page. */
export function watch(node, update, seconds) {
  const mine = { node, update, seconds, last: Date.now() };
  watches.add(mine);
  return () => watches.delete(mine);
}

async function look(each) {
  each.shown ||= each.node.isConnected;
  if (!each.node.isConnected) return (each.shown || Date.now() - each.last > 60_000) && watches.delete(each);
  // A request after a change must not be dropped, nor overtaken by an older one, so they queue.
  each.last = Infinity;
  each.turn = Promise.allSettled([each.turn]).then(each.update);
  await each.turn.finally(() => (each.last = Date.now()));
}

export const refresh = () => Promise.allSettled([...watches].map(look));

setInterval(() => {
  const due = (each) => !each.node.isConnected || Date.now() - each.last >= each.seconds * 1000;
  if (!document.hidden) Promise.allSettled([...watches].filter(due).map(look));
}, 250);

/** Draws what `load` gives, and again whenever that changes. */
export function live(first, load, draw, seconds) {
  const [trouble, view] = [h("div"), h("div.stack", draw(first))];
  const node = h("div.stack", trouble, view);
  let shown = first;
  const update = async () => {
    try {
      const fresh = await load(shown);
      fill(trouble);
      if (!same(fresh, shown)) keepingFocus(view, () => fill(view, draw((shown = fresh))));
    } catch (problem) {
      fill(trouble, notice("warn", "This may be out of date.", problem.message));
    }
  };
  watch(node, update, seconds);
  return node;
}
