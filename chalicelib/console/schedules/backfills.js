// Running a job's past slots.

import { path, post } from "../core/api.js";
import { stateBadge } from "../components/badges.js";
import { button } from "../components/buttons.js";
import { ask } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { group } from "../components/field-groups.js";
import { amount, check, instant } from "../components/fields.js";
import { refusal } from "../jobs/job-actions.js";
import { empty, notice, twoLines } from "../components/page.js";
import { go, to } from "../core/router.js";
import { pagedTable } from "../components/table.js";
import { at, relative, ZONE } from "../core/time.js";
import { count } from "../core/words.js";

export function backfillButton(job, label) {
  const why = refusal(job, "run") || (!job.schedule && "A backfill needs a cron schedule.");
  return button(label, () => backfillDialog(job), { refusal: why });
}

async function backfillDialog(job) {
  const fields = group({
    from: instant("From", { hint: `In your zone, ${ZONE}.` }),
    to: instant("To"),
    maxRuns: amount("Refuse more runs than", { span: 3, placeholder: "Default" }),
    concurrency: amount("Runs at a time", { span: 3, placeholder: "Default" }),
    includeSucceeded: check("Include slots that already succeeded"),
  })({ from: new Date(new Date().setHours(-7 * 24, 0, 0, 0)).toISOString(), to: new Date().toISOString() });
  const send = (dryRun) => post(path`jobs/${job.id}/backfill`, { ...fields.read(), dryRun }, { revision: job.revision });
  async function preview() {
    const { slots, runAs, warnings } = await send(true);
    if (!slots.length) throw new Error("No slot in this range is left to run.");
    const list = h("ul.names", { tabindex: 0 }, slots.map((slot) => h("li", at(slot))));
    const body = [warnings.map((warning) => notice("warn", null, warning)), h("p", `They run oldest first, with the rights of ${runAs}.`), list];
    return Boolean(await ask(`Run ${count(slots.length, "slot")}?`, body, "Start", () => send(false)));
  }
  if (await ask(`Backfill ${job.name}`, fields, "Show the slots", preview)) go(to(["jobs", job.id], { tab: "backfills" }));
}

export function backfillTable(job) {
  const cancel = (backfill) => backfill.state === "RUNNING" &&
    button("Cancel", () => post(path`backfills/${backfill.id}/cancel`), { tone: "small", refusal: refusal(job, "schedule") });
  const columns = [
    ["Slots", ({ slots }) => twoLines(count(slots.length, "slot"), [at(slots[0]), " to ", at(slots.at(-1))]), "wrap"],
    ["State", (backfill) => twoLines(stateBadge(backfill.state), backfill.reason?.message), "wrap"],
    ["Progress", progress],
    ["Started", (backfill) => [relative(backfill.createTime), ` by ${backfill.runAs}`], "minor"],
    ["Actions", cancel, "tools"],
  ];
  const none = empty("No backfills", "A backfill runs past slots of the schedule, each with its own scheduled time.");
  return pagedTable(path`jobs/${job.id}/backfills`, {}, columns, { none, noun: "backfill", seconds: 2 });
}

function progress({ slots, ended }) {
  const value = Object.values(ended).reduce((sum, each) => sum + each, 0);
  const told = Object.entries(ended).map(([state, each]) => `${each} ${state.toLowerCase()}`).join(", ");
  return twoLines(h("progress", { value, max: slots.length, "aria-label": "Slots done" }), told);
}
