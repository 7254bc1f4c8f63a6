// Fields made of other fields. Their names nest as the API's do, which is how an error finds its field.

import { Problem } from "../core/api.js";
import { button } from "./buttons.js";
import { fill, h } from "../core/dom.js";
import { text } from "./fields.js";
import { pathOf } from "./form.js";
import { prose } from "./page.js";

/** A part is an object of fields by name, or a section, whose fields count as the group's own. */
export const group = (...parts) => (value) => {
  const member = ([name, make]) => {
    const node = make(value?.[name] ?? undefined);
    node.dataset.name = name;
    return node;
  };
  const members = parts.filter(Boolean).flatMap((part) =>
    typeof part === "function" ? [part(value)] : Object.entries(part).map(member));
  const sibling = (name) => members.find((each) => each.dataset.name === name).read();
  const reveal = () => members.forEach((each) => each.applies && (each.hidden = !each.applies(sibling)));
  const node = h("div.fields", { oninput: reveal }, members);
  const entry = (each) => (each.dataset.name ? { [each.dataset.name]: each.read() } : each.read?.());
  node.read = () => Object.assign({}, ...members.filter((each) => !each.hidden).map(entry));
  reveal();
  return node;
};

/** Shown, and read, only while `applies`, which can read the fields beside it by name. */
export const only = (applies, ...parts) => (value) => Object.assign(group(...parts)(value), { applies });

export const section = (title, ...parts) => (value) => {
  const inner = group(...parts)(value);
  return Object.assign(h("section.section", h("h2", title), inner), { read: inner.read });
};

export const folded = (title, ...parts) => (value) => {
  const inner = group(...parts)(value);
  return Object.assign(h("details.section", h("summary", title), inner), { read: inner.read });
};

export const remark = (words) => () => h("p.hint", prose(words));

/** For a form whose shape is not the API's. */
export const adapted = (make, toForm, fromForm) => (value) => {
  const node = make(toForm(value));
  const { read } = node;
  return Object.assign(node, { read: () => fromForm(read()) });
};

/** Reads back the members of the value that `make` has no field for, so that a copy or a rewritten list keeps them. */
export const preserveOtherMembers = (make) => (value) => {
  const node = make(value);
  const fieldNames = new Set([...node.querySelectorAll("[data-name]")].map(pathOf));
  const otherMembers = Object.fromEntries(Object.entries(value ?? {}).filter(([name]) => !fieldNames.has(name)));
  const { read } = node;
  return Object.assign(node, { read: () => ({ ...otherMembers, ...read() }) });
};

/** `adders` maps the label of each button to the value that it appends. */
export const list = (label, make, adders, { hint, ordered, look = "rows" } = {}) => (values = []) => {
  const rows = h(`div.${look}`);
  const changed = () => {
    [...rows.children].forEach((each, place) => (each.dataset.name = place));
    rows.dispatchEvent(new Event("input", { bubbles: true }));
  };
  function row(value) {
    const inner = make(value);
    const tool = (name, symbol, act) => button(name, () => (act(), changed()), { symbol, bare: true, local: true });
    const item = h("div.item", inner, h("div.tools",
      ordered && tool("Move up", "up", () => item.previousSibling?.before(item)),
      ordered && tool("Move down", "down", () => item.nextSibling?.after(item)),
      tool("Remove", "close", () => item.remove())));
    return Object.assign(item, { read: () => inner.read() ?? "" });
  }
  const adder = ([name, value]) => button(name, () => {
    rows.appendChild(row(value)).querySelector("input, select, textarea")?.focus();
    changed();
  }, { symbol: "plus", tone: "small", local: true });
  fill(rows, values.map(row));
  changed();
  const node = h("fieldset.list",
    label && h("legend", label),
    hint && h("p.hint", prose(hint)),
    rows,
    h("div.actions", Object.entries(adders).map(adder)));
  node.read = () => [...rows.children].map((each) => each.read());
  return node;
};

export const map = (label, adder, { hint, value = text("Value", { span: 4 }) } = {}) => (entries = {}) => {
  const pair = group({ key: text("Name", { span: 2 }), value });
  const rows = Object.entries(entries).map(([key, each]) => ({ key, value: each }));
  const node = list(label, pair, { [adder]: {} }, { hint, look: "pairs" })(rows);
  const { read } = node;
  node.read = () => {
    const pairs = read().filter((each) => each.key || each.value).map((each) => [each.key ?? "", each.value ?? ""]);
    const twice = pairs.find(([key], place) => pairs.findIndex(([other]) => other === key) < place);
    if (twice) throw new Problem({ errors: [{ field: pathOf(node), message: `'${twice[0]}' is there twice; keep one` }] });
    return Object.fromEntries(pairs);
  };
  return node;
};
