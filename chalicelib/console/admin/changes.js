// An audit item's before and after, field by field.

import { h } from "../core/dom.js";
import { asText, isObject, same } from "../core/json.js";

const nested = (value) => isObject(value) || (Array.isArray(value) && value.some((each) => typeof each === "object"));

export function differences(before, after, trail = []) {
  if (same(before, after)) return [];
  if (![before, after].every((side) => side == null || nested(side))) return [[trail.join("."), before, after]];
  const names = Object.keys({ ...before, ...after });
  return names.flatMap((name) => differences(before?.[name], after?.[name], [...trail, name]));
}

export function changeList({ before, after }) {
  const side = (tag, value, other) => value != null && h(tag, markedLines(asText(value), other == null ? null : asText(other)));
  const entry = ([field, was, now]) => [h("dt", h("code", field)), h("dd", side("del", was, now), side("ins", now, was))];
  return h("dl.changes", differences(before, after).map(entry));
}

/** In code, the few lines that differ would be lost among those that do not. */
function markedLines(text, other) {
  if (other === null || !text.includes("\n")) return text || '""';
  const known = new Set(other.split("\n"));
  return text.split("\n").map((line) => h(known.has(line) ? "span" : "mark", `${line}\n`));
}
