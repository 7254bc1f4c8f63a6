// A page of named things that administrators create, edit and delete.

import { patch, path, post, remove } from "../core/api.js";
import { button } from "./buttons.js";
import { ask, confirm } from "./dialog.js";
import { h } from "../core/dom.js";
import { mergePatch } from "../core/json.js";
import { empty, heading, twoLines } from "./page.js";
import { me } from "../core/session.js";
import { pagedTable } from "./table.js";
import { toast } from "./toast.js";
import { saveWithConflictReview } from "../core/unsaved.js";
import { capital } from "../core/words.js";

export const NAME_COLUMN = ["Name", (item) => twoLines(h("strong", item.name), item.description), "lead"];

/** `fields` draws the form of an item, or of a new one. `tools` are a row's further buttons. */
export function registry({ noun, about, columns, fields, loss, tools, created, wide }) {
  const route = `${noun}s`;
  const routeOf = (item) => `${route}/${path`${item.name}`}`;

  async function create() {
    const form = fields();
    const item = await ask(`New ${noun}`, form, "Create", () => post(route, form.read()), { wide });
    if (item) await (created ? created(item) : toast(`Created ${item.name}.`));
  }

  async function edit(item) {
    const form = fields(item);
    const before = form.read();
    function save() {
      const changes = mergePatch(before, form.read());
      return saveWithConflictReview(routeOf(item), item, changes, ({ revision }) => patch(routeOf(item), changes, { revision }));
    }
    if (await ask(`Edit ${item.name}`, form, "Save", save, { wide })) toast(`Saved ${item.name}.`);
  }

  const discard = (item) => confirm(`Delete ${item.name}?`, loss, "Delete", () => remove(routeOf(item), { revision: item.revision }));
  const buttons = (item) => [
    tools?.(item),
    me.admin && button(`Edit ${item.name}`, () => edit(item), { symbol: "edit", bare: true }),
    me.admin && button(`Delete ${item.name}`, () => discard(item), { symbol: "trash", bare: true }),
  ];
  const none = me.admin ? empty(`No ${route} yet`, `Create one with “New ${noun}”.`) : empty(`No ${route} for you`, "An administrator can change that.");
  return [
    heading(capital(route), { about, actions: me.admin && button(`New ${noun}`, create, { symbol: "plus", tone: "primary" }) }),
    h("div.panel", pagedTable(route, {}, [...columns, ["Actions", buttons, "tools"]], { none, noun })),
  ];
}
