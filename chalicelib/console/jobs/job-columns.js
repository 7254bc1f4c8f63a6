// A job as a row.

import { isSwitchedOff, jobBadge, outcomes } from "../components/badges.js";
import { h } from "../core/dom.js";
import { icon } from "../components/icons.js";
import { pauseOrResume, runButton, scheduleButton } from "./job-actions.js";
import { jobLink, prose, twoLines } from "../components/page.js";
import { me } from "../core/session.js";
import { at, relative, ZONE } from "../core/time.js";
import { KINDS } from "../core/words.js";

export const JOB_COLUMNS = [
  ["Job", nameCell, "lead"],
  ["State", jobBadge],
  ["Schedule", scheduleCell, "minor wrap"],
  ["Next run", (job) => job.nextRunTime ? twoLines(relative(job.nextRunTime), at(job.nextRunTime)) : h("span.muted", "None"), "minor"],
  ["Recent runs", outcomes, "minor"],
  ["Author", (job) => job.author, "minor spare"],
  ["Actions", (job) => [runButton, pauseOrResume, scheduleButton].map((make) => make(job, { bare: true })), "tools"],
];

function nameCell(job) {
  const kind = KINDS[job.kind];
  const reason = isSwitchedOff(job) ? ["warn", job.pauseReason] : job.failing && ["bad", job.lastAttempt?.reason];
  return h("div.named", icon(kind.icon), h("div",
    jobLink(job.name, job.id),
    h("div.sub", [kind.label, job.folder].filter(Boolean).join(" · ")),
    h("div.sub.phone", scheduleInWords(job)),
    reason?.[1] && h(`div.why.${reason[0]}`, { title: reason[1].message }, prose(reason[1].message))));
}

export const scheduleInWords = (job) => (job.runAt ? ["Once, ", at(job.runAt)] : job.scheduleDescription);

function scheduleCell(job) {
  if (!job.schedule && !job.runAt) return h("span.muted", job.scheduleDescription);
  const zone = job.timeZone ?? me.timeZone;
  return twoLines(scheduleInWords(job), job.schedule && [h("code", job.schedule), zone !== ZONE && ` · ${zone}`]);
}
