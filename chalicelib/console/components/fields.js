// Form fields. Each is a function from a value to an element with `read()`; an empty field reads as undefined.

import { Problem } from "../core/api.js";
import { debounced, fill, h, newId } from "../core/dom.js";
import { pathOf } from "./form.js";
import { asText, parsePayload, requireRawJson } from "../core/json.js";
import { prose } from "./page.js";
import { parseWallTime, wallTime, ZONE } from "../core/time.js";

/** The API shows this in place of a stored credential. */
export const MASK = "********";

/** The placeholder text for each value that stands for a credential. */
const MASK_PLACEHOLDERS = new Map([[MASK, "Unchanged"], ["__DROPPED__", "Dropped; type it again"]]);

export const createFieldError = (field, message) => new Problem({ detail: message, errors: [{ field, message }] });

/** `span` is in sixths of the form's width. */
function field(label, input, value, { hint, span = 6, show = String, read = (typed) => typed, required = false, isStale }) {
  // A mask is never the input's text, or whatever the user types would be appended to it.
  const isMasked = MASK_PLACEHOLDERS.has(value) && input.tagName === "INPUT";
  input.id = newId();
  input.required = required && !isMasked;
  input.value = value == null || isMasked ? "" : show(value);
  if (isMasked) Object.assign(input, { placeholder: MASK_PLACEHOLDERS.get(value) }).classList.add("masked");
  const help = hint && h("p.hint", { id: newId() }, prose(hint));
  if (help) input.setAttribute("aria-describedby", help.id);
  const node = h(`div.field.span-${span}`, h("label", { for: input.id }, label), input, help);
  const untouched = input.value;
  // Inputs round times and rewrite line ends, and an edit that nobody made could switch a schedule off.
  node.read = () => {
    // A partly typed date has the value "", which would otherwise remove the stored date.
    if (input.validity.badInput) throw createFieldError(pathOf(node), "The date or time is incomplete; complete it or clear it.");
    if (input.validity.valueMissing) throw createFieldError(pathOf(node), "A value is required.");
    if (input.value === "") return isMasked ? value : undefined;
    return input.value === untouched && !isStale?.() ? value : read(input.value, node);
  };
  return node;
}

const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/** `suggest` gives completions for what has been typed. */
export const text = (label, { placeholder, mono, type, suggest, ...options } = {}) => (value) => {
  const input = h(mono ? "input.mono" : "input", { ...plain, placeholder, type });
  const node = field(label, input, value, options);
  if (suggest) {
    const list = node.appendChild(h("datalist", { id: newId() }));
    const offer = async () => fill(list, (await suggest(input.value)).map((each) => h("option", { value: each })));
    input.setAttribute("list", list.id);
    for (const event of ["focus", "input"]) input.addEventListener(event, debounced(() => offer().catch(() => fill(list))));
  }
  return node;
};

export const secret = (label, options) => (value) => {
  const node = text(label, { ...options, type: "password" })(value);
  node.querySelector("input").autocomplete = "new-password";
  return node;
};

/** What is not a number goes to the server as typed, to be refused in its words. */
const numeric = (typed) => (/^\s*-?\d+(\.\d+)?\s*$/.test(typed) ? Number(typed) : typed);

export const amount = (label, options) => text(label, { span: 2, read: numeric, ...options });

export const duration = amount;

export const words = (label, options) =>
  text(label, { show: (list) => list.join(", "), read: (typed) => typed.split(/[\s,;]+/).filter(Boolean), ...options });

/** Matches `Data Team <data@example.com>`, whose display name may be quoted, or else one word. */
const ADDRESS = /(?:"[^"]*"|[^,;<>"@])*<[^>]*>|[^\s,;]+/g;

export const addresses = (label, options) =>
  words(label, { read: (typed) => (typed.match(ADDRESS) ?? []).map((address) => address.trim()), ...options });

/** `getZone` returns the time zone in which the input is read. It may change while the form is open. */
export const instant = (label, { getZone = () => ZONE, ...options } = {}) => (value) => {
  const initialZone = getZone();
  return field(label, h("input", { type: "datetime-local", step: 1, max: "9999-12-31T23:59" }), value, {
    span: 3,
    show: (time) => wallTime(time, initialZone),
    read: (typed, node) => readInstant(typed, getZone(), node),
    isStale: () => getZone() !== initialZone,
    ...options,
  });
};

function readInstant(typed, timeZone, node) {
  let time;
  try {
    time = parseWallTime(typed, timeZone);
  } catch {
    throw createFieldError("timeZone", `'${timeZone}' is not a time zone that this browser knows; choose one from the list.`);
  }
  if (time) return time;
  throw createFieldError(pathOf(node), `${typed.replace("T", " ")} does not exist in ${timeZone}, where clocks skip it; choose another time.`);
}

export const area = (label, { rows = 8, placeholder, mono = true, ...options } = {}) => (value) =>
  field(label, h(mono ? "textarea.mono" : "textarea", { ...(mono && plain), rows, placeholder }), value, options);

export function json(label, options) {
  requireRawJson();
  return area(label, { show: (value) => JSON.stringify(value, null, 2), read: readJson, ...options });
}

function readJson(typed, node) {
  try {
    return parsePayload(typed);
  } catch (error) {
    throw new Problem({ errors: [{ field: pathOf(node), message: `This is not JSON: ${error.message}` }] });
  }
}

/** `choices` are values or [value, label] pairs. A stored value that is not among them is kept. */
export const select = (label, choices, options) => (value) => {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  if (value != null && !pairs.some(([each]) => each === value)) pairs.push([value, asText(value)]);
  const input = h("select", pairs.map(([each, name]) => h("option", { value: each }, name)));
  return field(label, input, value ?? pairs[0]?.[0], { span: 3, ...options });
};

export const check = (label, { hint, span = 6 } = {}) => (value) => {
  const input = h("input", { type: "checkbox", checked: Boolean(value) });
  const node = h(`div.field.check.span-${span}`, h("label", input, label), hint && h("p.hint", prose(hint)));
  node.read = () => input.checked;
  return node;
};

export const checks = (label, choices, { hint, span = 6 } = {}) => (chosen = []) => {
  const names = [...new Set([...choices, ...chosen])];
  const inputs = names.map((name) => h("input", { type: "checkbox", checked: chosen.includes(name) }));
  const node = h(`fieldset.field.span-${span}`,
    h("legend", label),
    h("div.choices", names.map((name, place) => h("label", inputs[place], name))),
    hint && h("p.hint", prose(hint)));
  node.read = () => [...new Set([...chosen, ...names])].filter((name) => inputs[names.indexOf(name)].checked);
  return node;
};
