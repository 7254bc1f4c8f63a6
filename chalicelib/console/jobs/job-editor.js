// Creates or edits a job of any kind.

import { get, patch, path, post, Problem } from "../core/api.js";
import { linkButton } from "../components/buttons.js";
import { ask } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { folded, group, map, only, preserveOtherMembers, section } from "../components/field-groups.js";
import { amount, check, duration, MASK, text } from "../components/fields.js";
import { form } from "../components/form.js";
import { mergePatch } from "../core/json.js";
import { heading, notice } from "../components/page.js";
import { folderName, loadPickers } from "../components/pickers.js";
import { go, to } from "../core/router.js";
import { folders, may } from "../core/session.js";
import { table } from "../components/table.js";
import { TARGET_FIELDS } from "./target-fields.js";
import { toast } from "../components/toast.js";
import { guard, saveWithConflictReview } from "../core/unsaved.js";
import { KINDS } from "../core/words.js";

const DEFAULT = { placeholder: "Default" };
const CAUSES = { widened: "It would do more", moved: "It moves", "dependency-widened": "It runs this job" };

export default async function jobEditor({ section: mode, name, query }) {
  const source = mode === "edit" ? name : query.copy;
  const [pickers, job] = await Promise.all([loadPickers(), source && get(path`jobs/${source}`)]);
  const kind = job?.kind ?? name;
  if (!Object.hasOwn(KINDS, kind)) throw new Problem({ status: 404, detail: "There is no such kind of job." });
  const fields = jobFields(kind, pickers);
  if (mode === "edit") return editing(job, fields(job));
  const folder = [query.folder ?? "", "", ...folders.keys()].find((each) => may("EDIT", each));
  const node = fields(job ? { ...job, name: `${job.name} copy` } : { folder });
  return creating(kind, node, job && requestCredentials(node));
}

/** Secrets come back masked, and a mask means nothing in another job. */
function requestCredentials(fields) {
  const hasMask = JSON.stringify(fields.read()).includes(MASK);
  for (const input of fields.querySelectorAll("input.masked")) Object.assign(input, { required: true, placeholder: "Type the value" });
  return hasMask && notice("warn", "Credentials are not copied.", `Type each one again, in its empty field or in place of \`${MASK}\`.`);
}

function jobFields(kind, pickers) {
  const callback = [
    { async: check("It accepts the work and reports the outcome later, by callback") },
    only((field) => field("async"), { asyncTimeOut: duration("Wait for the callback", DEFAULT) }),
  ];
  return group(
    {
      name: text("Name", { span: 3, hint: kind === "datasource" && "The datasource gets this name too." }),
      folder: folderName("Folder", "EDIT", { placeholder: "Such as Sales/Reports" }),
      description: text("Description"),
    },
    section("What it does", { [KINDS[kind].field]: preserveOtherMembers(TARGET_FIELDS[kind](pickers)) }),
    folded("Retries and time limits", {
      retryPolicy: group({
        maxAttempts: amount("Attempts", { ...DEFAULT, span: 3, hint: "1 never retries." }),
        multiplier: amount("Each wait grows by a factor of", { ...DEFAULT, span: 3 }),
        startRetryDuration: duration("First wait", { ...DEFAULT, span: 3, hint: "Such as `90s`, `5m` or `2h`." }),
        maxRetryDuration: duration("Longest wait", { ...DEFAULT, span: 3 }),
      }),
      responseTimeOut: duration("Time limit of an attempt", { ...DEFAULT, span: 3 }),
    }, ...(kind === "http" ? callback : [])),
    folded("Labels", { labels: map(null, "Add a label") }));
}

function creating(kind, fields, credentialNotice) {
  const scheduleNext = check("Schedule it next")(true);
  const saved = guard(fields);
  async function create() {
    const job = await post("jobs", fields.read());
    saved();
    toast(`Created ${job.name}.`);
    go(to(["jobs", job.id], { then: scheduleNext.read() ? "schedule" : null }));
  }
  const others = [h("div.apart", scheduleNext), linkButton("Cancel", "#/jobs")];
  return h("div.stack.narrow",
    heading(KINDS[kind].label, { trail: [["Jobs", "#/jobs"], ["New job", "#/new"]], about: KINDS[kind].does }),
    credentialNotice,
    h("div.panel", form(fields, "Create", create, { others })));
}

function editing(job, fields) {
  const [before, page] = [fields.read(), to(["jobs", job.id])];
  const saved = guard(fields);
  async function save() {
    const changes = mergePatch(before, fields.read());
    const route = path`jobs/${job.id}`;
    const updatedJob = await saveWithConflictReview(route, job, changes, async ({ revision }) => {
      const send = (dryRun) => patch(route, changes, { revision, query: { dryRun } });
      const trial = await send(true);
      const costly = trial.switchesOff.length || trial.droppedCredentials.length;
      return (!costly || (await ask("Save this change?", costs(trial), "Save anyway", () => true))) && send(false);
    });
    if (!updatedJob) return;
    saved();
    toast(`Saved ${updatedJob.name}.`);
    go(page);
  }
  return h("div.stack.narrow",
    heading(`Edit ${job.name}`, { trail: [["Jobs", "#/jobs"], [job.name, page]] }),
    h("div.panel", form(fields, "Save", save, { others: linkButton("Cancel", page) })));
}

function costs({ switchesOff, droppedCredentials }) {
  const columns = [
    ["Schedule", (each) => each.job ?? "A job that you may not view", "wrap"],
    ["Author", (each) => each.author],
    ["Because", (each) => CAUSES[each.code] ?? each.code],
  ];
  return [
    switchesOff.length > 0 && [
      notice("warn", "These schedules will switch off.", "They run with the rights of someone who has not chosen this change. Resuming them turns them on again."),
      h("div.panel", table(columns, switchesOff)),
    ],
    droppedCredentials.length > 0 &&
      notice("warn", "Credentials will be dropped.", `Someone else typed ${droppedCredentials.join(", ")}. Runs fail until each is typed again or removed.`),
  ];
}
