// Addresses in the fragment: #/jobs/name?tab=runs.

import { search } from "./api.js";

export function here() {
  const [, route, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { parts: route.split("/").filter(Boolean).map(decoded), query: Object.fromEntries(new URLSearchParams(query)) };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const to = (parts, query = {}) => `#/${parts.map(encodeURIComponent).join("/")}${search(query)}`;

export const withQuery = (changes) => to(here().parts, { ...here().query, ...changes });

/** Changes the address without drawing the screen again. */
export const remember = (changes) => history.replaceState(null, "", withQuery(changes));

export const go = (address) => location.assign(address);
