// Who is signed in, and what the server says that they may do. This only greys out buttons; the server decides.

import { all, credentials, get, path, remove } from "./api.js";

const LADDER = ["VIEW", "RUN", "EDIT", "MANAGE"];

export const me = {};
export const folders = new Map();

export async function loadSession() {
  const [user, found] = await Promise.all([get("me"), all("folders")]);
  Object.assign(me, user);
  folders.clear();
  for (const folder of found) folders.set(folder.path, folder.right);
}

export const parentOf = (folder) => folder.split("/").slice(0, -1).join("/");

export function may(right, folder) {
  // A folder that is newer than this screen has the rights of the one above it.
  if (folder && !folders.has(folder)) return may(right, parentOf(folder));
  return LADDER.indexOf(folders.get(folder) ?? me.rootRight) >= LADDER.indexOf(right);
}

export const maySomewhere = (right) => ["", ...folders.keys()].some((folder) => may(right, folder));

export async function signOut() {
  // A token that a link made belongs to this browser alone; one that was pasted may be in use elsewhere.
  const { id } = credentials.read();
  try {
    if (id) await remove(path`users/${me.name}/tokens/${id}`);
  } finally {
    credentials.forget();
    location.reload();
  }
}
