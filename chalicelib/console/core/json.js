// JSON that keeps numbers too long for JavaScript, and merge patches.

const PAYLOAD_FIELDS = ["httpTarget.body", "awsTarget.parameters"];

/** Parses `text`. Each number that JavaScript would respell, such as `10.50`, becomes raw JSON. */
export const parsePayload = (text) =>
  JSON.parse(text, (_, value, context) => {
    const isRespelled = typeof value === "number" && context && String(value) !== context.source;
    return isRespelled ? JSON.rawJSON(context.source) : value;
  });

export const parse = (text) => convertShortNumbers(parsePayload(text));

/** Outside `PAYLOAD_FIELDS` screens compute with numbers, so only those that could lose digits remain raw JSON. */
function convertShortNumbers(value, parentName) {
  if (JSON.isRawJSON?.(value)) return value.rawJSON.length > 15 ? value : Number(value.rawJSON);
  if (Array.isArray(value)) return value.map((member) => convertShortNumbers(member));
  if (!isObject(value)) return value;
  const convertEntry = ([name, member]) =>
    [name, PAYLOAD_FIELDS.includes(`${parentName}.${name}`) ? member : convertShortNumbers(member, name)];
  return Object.fromEntries(Object.entries(value).map(convertEntry));
}

/** Screens that send a payload back to the server call this, because without `JSON.rawJSON` they would alter its numbers. */
export function requireRawJson() {
  if (!JSON.rawJSON) throw new Error("This browser lacks `JSON.rawJSON` and would alter numbers in JSON; update it, or use the CLI.");
}

export const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

export const same = (one, other) => JSON.stringify(one ?? null) === JSON.stringify(other ?? null);

export const asText = (value, indent) => (typeof value === "string" ? value : JSON.stringify(value, null, indent));

/** Only what differs is sent, so an edit never repeats a mask, a default or a rounded time. */
export function mergePatch(before, after) {
  const lost = Object.keys(after).find((name) => after[name] === null && before[name] !== null);
  if (lost) throw new Error(`An edit cannot set \`${lost}\` to null, since null means "remove". Leave it out, or send the JSON as text.`);
  const names = Object.keys({ ...before, ...after }).filter((name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]));
  const change = (was, now) => (isObject(now) ? mergePatch(isObject(was) ? was : {}, now) : (now ?? null));
  return Object.fromEntries(names.map((name) => [name, change(before[name], after[name])]));
}
