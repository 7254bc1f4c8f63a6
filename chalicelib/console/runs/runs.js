// Lists of runs: of all jobs, or of one.

import { path } from "../core/api.js";
import { stateBadge } from "../components/badges.js";
import { h } from "../core/dom.js";
import { empty, heading, jobLink, prose, runLink, tabs } from "../components/page.js";
import { here, withQuery } from "../core/router.js";
import { pagedTable } from "../components/table.js";
import { exactly, lasted } from "../core/time.js";
import { count } from "../core/words.js";

export const TRIGGERS = { schedule: "Schedule", "catch-up": "Catch-up", manual: "On request", backfill: "Backfill", parent: "Another job" };

const VIEWS = {
  "": ["All", [], "No runs yet", "A run appears here when its slot comes, or when someone starts it."],
  failures: ["Failures", ["FAILED", "MISSED"], "No failures", "Nothing in the history has failed or been missed."],
  open: ["Under way", ["QUEUED", "RUNNING", "RETRYING"], "Nothing is under way", "No run is queued, running or waiting to retry."],
  succeeded: ["Succeeded", ["SUCCEEDED"], "No run has succeeded yet"],
  skipped: ["Skipped or cancelled", ["SKIPPED", "CANCELLED"], "No run was skipped or cancelled"],
};

export default () => h("div.stack", heading("Runs"), history("runs"));

export const jobRuns = (job) => h("div.stack", history(path`jobs/${job.id}/runs`));

function history(route) {
  const { show } = here().query;
  const current = Object.hasOwn(VIEWS, show) ? show : "";
  const [, state, ...advice] = VIEWS[current];
  const bar = tabs("States", Object.entries(VIEWS).map(([name, [text]]) => [text, withQuery({ show: name }), name === current]));
  bar.classList.toggle("pills", route !== "runs");
  return [bar, h("div.panel", runTable(route, { state }, { none: empty(...advice) }))];
}

export function runTable(route, query, options) {
  const columns = [
    ["Scheduled for", (run) => runLink(run.id, exactly(run.scheduledTime)), "when"],
    route === "runs" && ["Job", (run) => jobLink(run.job, run.jobId), "wrap"],
    ["State", (run) => stateBadge(run.state)],
    ["Took", lasted, "minor figure"],
    ["Started by", (run) => [TRIGGERS[run.trigger], h("span.muted", ` as ${run.runAs}`)], "minor"],
    ["Notes", notes, "minor wrap"],
  ];
  const none = empty(...VIEWS[""].slice(2));
  return pagedTable(route, query, columns.filter(Boolean), { none, noun: "run", seconds: 3, ...options });
}

function notes({ reason, attempts, development }) {
  const told = [development && "On a sample.", attempts.length > 1 && `${count(attempts.length, "attempt")}.`, reason?.message];
  return h("div.why", prose(told.filter(Boolean).join(" ")));
}
