// Schedule load: when runs start, where they crowd, and what could move.

import { get, patch, path } from "../core/api.js";
import { reportBulkResult } from "../jobs/bulk.js";
import { button } from "../components/buttons.js";
import { ask, inform } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { heatMap } from "./heat-map.js";
import { live } from "../core/live.js";
import { empty, heading, jobLink, panel, twoLines } from "../components/page.js";
import { me } from "../core/session.js";
import { pagedTable, table } from "../components/table.js";
import { at, clock, dayAndTime, ZONE } from "../core/time.js";
import { count, KINDS, number } from "../core/words.js";

const MOST_SHOWN = 20;

export default async function loadScreen() {
  const load = () => get("load", { days: 7, timeZone: ZONE });
  return live(await load(), load, ({ hours, crowded, suggestions, workerCapacity }) => {
    const total = hours.reduce((sum, hour) => sum + hour.starts, 0);
    const about = `${count(total, "start")} in the next seven days, in ${ZONE}. A group counts each of its cells.`;
    const calm = empty("No crowded minutes", `In no minute do more than ${number(workerCapacity)} runs start together.`);
    return [
      heading("Schedule load", { about }),
      panel("Starts by hour", heatMap(hours, (hour) => showJobs(hour.time, 60))),
      crowded.length
        ? h("div.columns.even",
          panel(`Minutes above the capacity of ${number(workerCapacity)}`, crowdedMinutes(crowded, workerCapacity)),
          panel("Suggested moves", moves(suggestions), suggestions.length > 1 && moveButton(`Apply all ${suggestions.length}`, suggestions)))
        : h("div.panel", calm),
    ];
  });
}

function showJobs(from, minutes) {
  const end = new Date(Date.parse(from) + minutes * 60_000).toISOString();
  const columns = [
    ["Job", (each) => twoLines(jobLink(each.job, each.jobId), [KINDS[each.kind].label, each.folder].filter(Boolean).join(" · ")), "lead"],
    ["Schedule", (each) => h("code", each.schedule)],
    ["Starts", (each) => number(each.starts), "figure"],
  ];
  const jobs = pagedTable("load/jobs", { from, to: end }, columns, { noun: "job", none: empty("Nothing starts then") });
  inform(minutes > 1 ? `${dayAndTime(from)} to ${clock(end)}` : dayAndTime(from), h("div.panel", jobs), { wide: true });
}

function crowdedMinutes(crowded, capacity) {
  const worst = crowded.toSorted((one, other) => other.starts - one.starts).slice(0, MOST_SHOWN);
  const columns = [
    ["Minute", (minute) => at(minute.time)],
    ["Starts", (minute) => number(minute.starts), "figure"],
    ["Too many", (minute) => number(minute.starts - capacity), "figure minor"],
    ["Actions", (minute) => button("Show the jobs", () => showJobs(minute.time, 1), { tone: "small", local: true }), "tools"],
  ];
  return [table(columns, worst), crowded.length > worst.length && h("div.more.muted", `The ${worst.length} busiest of ${number(crowded.length)}`)];
}

const MOVE_COLUMNS = [
  ["Job", (move) => jobLink(move.job, move.jobId), "wrap"],
  ["Now", (move) => h("code", move.schedule)],
  ["Suggested", (move) => h("code", move.suggested)],
];

function moves(suggestions) {
  if (!suggestions.length) return empty("No move to suggest", "Jitter, in a job's schedule, spreads its starts too.");
  return [
    table([...MOVE_COLUMNS, ["Actions", (move) => moveButton("Apply", [move]), "tools"]], suggestions.slice(0, MOST_SHOWN)),
    suggestions.length > MOST_SHOWN && h("div.more.muted", `The first ${MOST_SHOWN} of ${number(suggestions.length)}`),
  ];
}

function moveButton(label, wanted) {
  async function apply() {
    const failures = [];
    for (const { job, jobId, suggested, revision } of wanted) {
      await patch(path`jobs/${jobId}`, { schedule: suggested }, { revision })
        .catch((problem) => failures.push({ job: { name: job, id: jobId }, why: problem.message }));
    }
    return failures;
  }
  async function confirmAndApply() {
    const failures = await ask(`Move ${count(wanted.length, "schedule")}?`, body(), "Move", apply);
    if (failures) reportBulkResult(`Moved ${count(wanted.length - failures.length, "schedule")}`, failures);
  }
  const body = () => [
    h("p", `Whoever changes a schedule becomes its author, so it will run with your rights, as ${me.name}.`),
    h("div.panel", table(MOVE_COLUMNS, wanted)),
  ];
  return button(label, confirmAndApply, { tone: "small" });
}
