// The client of the REST API, which it finds beside this file, whatever the stage prefix.

import { parse } from "./json.js";

export const ROOT = new URL("../..", import.meta.url);

const STORED = `slotwise ${ROOT.pathname}`;

export const credentials = {
  read: () => JSON.parse(localStorage.getItem(STORED)),
  write: (held) => localStorage.setItem(STORED, JSON.stringify(held)),
  forget: () => localStorage.removeItem(STORED),
  // A tab must not go on showing one user while it acts as another.
  watch: (changed) => addEventListener("storage", (event) => event.key === STORED && changed()),
};

export class Problem extends Error {
  constructor({ detail, status, errors = [] }) {
    super(detail);
    Object.assign(this, { status, errors });
  }
}

/** path`jobs/${name}` escapes each value. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function search(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return text && `?${text}`;
}

export async function send(method, route, { body, query = {}, revision, token, headers } = {}) {
  const response = await fetch(new URL(`v1/${route}${search(query)}`, ROOT), {
    method,
    body: body && JSON.stringify(body),
    headers: {
      Authorization: `Bearer ${encodeURIComponent(token ?? credentials.read()?.token ?? "")}`,
      ...(body && { "Content-Type": "application/json" }),
      ...(revision && { "If-Match": revision }),
      ...headers,
    },
  }).catch(() => {
    throw new Problem({ detail: "Slotwise cannot be reached. Check the connection, and that it is running." });
  });
  if (response.ok) return response;
  const { status } = response;
  const told = await response.json().catch(() => null);
  const detail =
    status === 413
      ? "The request is too large for AWS Lambda (6 MB once escaped) or for a proxy; split the file."
      : `The server answered ${status}; try again shortly.`;
  const problem = new Problem({ detail, ...told, status });
  if (status !== 401 || token !== undefined) throw problem;
  dispatchEvent(new CustomEvent("signed-out", { detail: { problem, method } }));
  throw new Problem({ status, detail: "This request failed because your sign-in had ended. Repeat it once you have signed in." });
}

async function call(method, route, options) {
  const text = await (await send(method, route, options)).text();
  return text ? parse(text) : null;
}

export const get = (route, query, options) => call("GET", route, { query, ...options });
export const post = (route, body, options) => call("POST", route, { body, ...options });
export const put = (route, body, options) => call("PUT", route, { body, ...options });
export const patch = (route, body, options) => call("PATCH", route, { body, ...options });
export const remove = (route, options) => call("DELETE", route, options);

/** Reads on until it has `count` items: a page may be empty and still have a successor. */
export async function take(route, query, count, { pageToken, wanted = () => true } = {}) {
  const items = [];
  do {
    const page = await get(route, { ...query, pageToken, pageSize: Math.min(count - items.length, 500) });
    items.push(...page.items);
    pageToken = page.nextPageToken;
  } while (pageToken && items.length < count && wanted());
  return { items, pageToken };
}

export const all = async (route, query) => (await take(route, query, Infinity)).items;
