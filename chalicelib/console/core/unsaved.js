// Asks before an editor's unsaved changes are lost.

import { get } from "./api.js";
import { changeList, differences } from "../admin/changes.js";
import { ask, confirmDiscard } from "../components/dialog.js";
import { h } from "./dom.js";
import { isObject } from "./json.js";
import { notice } from "../components/page.js";

/** Fields of a resource that change without an edit, or that only describe the edit. */
const DERIVED_FIELDS = [
  "revision", "updateTime", "updatedBy", "nextRunTime", "scheduleDescription", "lastAttempt", "recentRuns", "failing", "pauseReason",
];

let editor;
let asking = false;

/** Watches `fields` for as long as they are on the screen. Call what it returns when they have been saved. */
export function guard(fields) {
  const saved = () => (editor = { fields, kept: contents(fields) });
  saved();
  return saved;
}

export function contents(fields) {
  try {
    return JSON.stringify(fields.read());
  } catch {
    // The form cannot be read while a field is invalid, such as half-typed JSON, so its raw inputs are compared.
    return JSON.stringify([...fields.querySelectorAll("input, select, textarea")].map((input) => [input.value, input.checked]));
  }
}

export const unsaved = () =>
  Boolean(document.querySelector("dialog.edited")) || (editor?.fields.isConnected && contents(editor.fields) !== editor.kept);

/** For when the address has already changed. It is put back for whoever stays. */
export async function mayLeave(previousUrl) {
  if (asking) return false;
  if (!unsaved()) return true;
  asking = true;
  const leave = await confirmDiscard();
  asking = false;
  if (leave) editor = null;
  else history.pushState(null, "", previousUrl);
  return leave;
}

/**
 * Calls `send(resource)`, which sends the merge patch `changes` with that resource's revision, and returns its result.
 * After a 412 it shows how the resource at `route` now differs, with whatever `explain` adds, and sends again if the
 * user agrees. It returns false if they do not.
 */
export async function saveWithConflictReview(route, resource, changes, send, explain) {
  try {
    return await send(resource);
  } catch (problem) {
    if (problem.status !== 412) throw problem;
  }
  const current = await get(route);
  const body = [describeConflict(resource, current, changes), await explain?.(current)];
  const isConfirmed = await ask("Changed while you were editing", body, "Save my changes", () => true, { wide: true });
  return isConfirmed ? saveWithConflictReview(route, current, changes, send, explain) : false;
}

function describeConflict(original, current, changes) {
  const omitDerived = (resource) => Object.fromEntries(Object.entries(resource).filter(([name]) => !DERIVED_FIELDS.includes(name)));
  const [before, after] = [original, current].map(omitDerived);
  const theirPaths = differences(before, after).map(([path]) => path);
  const overwrittenPaths = listPatchPaths(changes).filter((path) => theirPaths.some((other) => `${other}.`.startsWith(`${path}.`)));
  return [
    h("p", `${current.updatedBy ?? "Someone"} saved revision ${current.revision} after you opened this form. Your input is kept.`),
    theirPaths.length ? changeList({ before, after }) : h("p.muted", "No visible field differs; a secret may have been replaced."),
    overwrittenPaths.length
      ? notice("warn", null, `Saving replaces their version of ${overwrittenPaths.map((path) => `\`${path}\``).join(", ")} with yours.`)
      : notice("plain", null, "Saving changes only the fields that you edited."),
  ];
}

const listPatchPaths = (changes) => Object.entries(changes).flatMap(([name, value]) =>
  (isObject(value) ? listPatchPaths(value).map((path) => `${name}.${path}`) : [name]));

addEventListener("beforeunload", (event) => unsaved() && event.preventDefault());
