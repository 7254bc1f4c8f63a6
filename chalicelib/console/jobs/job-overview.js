// A job at a glance: what it does, when, and how that has gone.

import { path } from "../core/api.js";
import { outcomes } from "../components/badges.js";
import { h } from "../core/dom.js";
import { scheduleInWords } from "./job-columns.js";
import { commas, facts, panel } from "../components/page.js";
import { to } from "../core/router.js";
import { runTable } from "../runs/runs.js";
import { me } from "../core/session.js";
import { targetView } from "./target-views.js";
import { at, relative } from "../core/time.js";
import { count, KINDS } from "../core/words.js";

const OVERLAPS = { skip: "Skip the slot", queue: "Queue one run", replace: "Replace the running one" };

/** The table keeps itself current, and would flicker if each redraw of the job made a new one. */
let latest = {};

export function overview(job) {
  if (latest.id !== job.id || !latest.runs.isConnected) {
    latest = { id: job.id, runs: runTable(path`jobs/${job.id}/runs`, {}, { size: 5, noun: null }) };
  }
  const everyRun = h("a", { href: to(["jobs", job.id], { tab: "runs" }) }, "All runs");
  return h("div.columns",
    h("div.stack",
      panel(KINDS[job.kind].label, h("div.inside.stack", targetView(job))),
      panel("Latest runs", latest.runs, everyRun)),
    h("div.stack", panel("Schedule", h("div.inside", schedule(job))), panel("Details", h("div.inside", details(job)))));
}

function schedule(job) {
  const timed = job.schedule || job.runAt;
  const catchUp = `Run the latest ${job.maxMissedRuns}${job.timeRunMissedJob ? `, up to ${job.timeRunMissedJob} old` : ""}`;
  return facts({
    When: scheduleInWords(job),
    Cron: job.schedule && [h("code", job.schedule), ` in ${job.timeZone ?? me.timeZone}`],
    "Next run": job.nextRunTime && [at(job.nextRunTime), " (", relative(job.nextRunTime), ")"],
    "Runs as": timed && job.author,
    "Not before": at(job.startNoEarlierTime),
    "Not after": at(job.startNoLaterTime),
    Jitter: job.jitter !== "0s" && `Up to ${job.jitter}`,
    Skips: job.skipCalendars.join(", "),
    "If missed": timed && (job.runMissedJob ? catchUp : "Record it and go on"),
    "If running": job.onlyOneInstance ? OVERLAPS[job.onOverlap] : "Runs may overlap",
    Engine: job.scheduledEngine,
    Alerts: job.alert.emails.join(", ") || "No address",
    "Late after": job.alert.lateAfter,
  });
}

function details(job) {
  const label = ([key, value]) => h("a", { href: to(["jobs"], { label: `${key}=${value}` }) }, `${key}=${value}`);
  const { maxAttempts, startRetryDuration } = job.retryPolicy;
  return facts({
    Recently: outcomes(job),
    Retries: maxAttempts > 1 ? `${count(maxAttempts, "attempt")}, first wait ${startRetryDuration}` : "None",
    "Time limit": job.responseTimeOut,
    Callback: job.async && `Within ${job.asyncTimeOut}`,
    Labels: commas(Object.entries(job.labels).map(label)),
    Changed: [relative(job.updateTime), ` by ${job.updatedBy}`],
    Revision: job.revision,
    Id: h("code", job.id),
  });
}
