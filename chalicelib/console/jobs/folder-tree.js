// The folders beside the jobs. In a large tree, only the way to the current folder is open.

import { h } from "../core/dom.js";
import { icon } from "../components/icons.js";
import { withQuery } from "../core/router.js";
import { folders, parentOf } from "../core/session.js";

const MOST_UNFOLDED = 25;

export function folderTree(current = "") {
  // A folder whose parent may not be viewed stands at the top, under its whole path.
  const below = Map.groupBy([...folders.keys()], (path) => (folders.has(parentOf(path)) ? parentOf(path) : ""));
  const link = (path, text, symbol, mark) =>
    h("a", { href: withQuery({ folder: path }), "aria-current": path === current && "page", title: text },
      icon(symbol), h("span", text), mark);
  function branch(path, parent) {
    const open = folders.size <= MOST_UNFOLDED || `${current}/`.startsWith(`${path}/`);
    const name = parent ? path.slice(parent.length + 1) : path;
    return h("li",
      link(path, name, "folder", below.has(path) && !open && icon("right")),
      below.has(path) && open && h("ul", below.get(path).map((child) => branch(child, path))));
  }
  const top = (below.get("") ?? []).map((path) => branch(path, ""));
  return h("nav.side", { "aria-label": "Folders" }, h("ul", h("li", link("", "All folders", "grid")), top));
}
