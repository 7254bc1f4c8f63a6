// Saving files. A plain link cannot carry the token.

import { send } from "./api.js";
import { h } from "./dom.js";

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function download(route, query, name) {
  // The page may not follow a redirect to S3 itself, so it asks for the link, and the browser goes there.
  const response = await send("GET", route, { query, headers: { Prefer: "link" } });
  if (response.headers.has("Location")) h("a", { href: response.headers.get("Location") }).click();
  else saveFile(await response.blob(), name);
}

export async function downloadPages(route, query, name) {
  const parts = [];
  let pageToken;
  do {
    const response = await send("GET", route, { query: { ...query, pageToken } });
    parts.push(await response.blob());
    pageToken = response.headers.get("Next-Page-Token");
  } while (pageToken);
  saveFile(new Blob(parts), name);
}
