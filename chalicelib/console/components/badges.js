// States, always by icon and word as well as colour.

import { h } from "../core/dom.js";
import { icon } from "./icons.js";
import { to } from "../core/router.js";
import { dayAndTime } from "../core/time.js";
import { capital } from "../core/words.js";

const LOOKS = {
  QUEUED: ["plain", "clock"],
  RUNNING: ["busy", "spin"],
  RETRYING: ["warn", "again"],
  SUCCEEDED: ["good", "check"],
  FAILED: ["bad", "cross"],
  CANCELLED: ["plain", "stop"],
  SKIPPED: ["plain", "skip"],
  MISSED: ["warn", "warning"],
  LOST: ["bad", "warning"],
  ENABLED: ["good", "check"],
  PAUSED: ["plain", "pause"],
  DONE: ["plain", "check"],
  DELETED: ["plain", "trash"],
  PENDING: ["busy", "clock"],
  DELIVERED: ["good", "check"],
  WITHHELD: ["plain", "stop"],
};

export const badge = (tone, name, word) => h(`span.badge.${tone}`, icon(name), word);

export const stateBadge = (state) => badge(...LOOKS[state.toUpperCase()], capital(state));

export const toneOf = (state) => LOOKS[state?.toUpperCase()]?.[0] ?? "plain";

export const isOpen = (run) => ["QUEUED", "RUNNING", "RETRYING"].includes(run.state);

export const isSwitchedOff = (job) => Boolean(job.pauseReason) && job.pauseReason.code !== "by-user";

export function jobBadge(job) {
  if (isSwitchedOff(job)) return badge("warn", "power", "Switched off");
  return job.failing && job.state === "ENABLED" ? badge("bad", "cross", "Failing") : stateBadge(job.state);
}

/** Oldest first. A bar's height tells its outcome too. */
export function outcomes(job) {
  if (!job.recentRuns.length) return h("span.muted", "No runs yet");
  const bar = ({ runId, state, scheduledTime }) => {
    const title = `${capital(state)}, ${dayAndTime(scheduledTime)}`;
    return h(`a.${toneOf(state)}`, { href: to(["runs", runId]), title, "aria-label": title, tabindex: -1 });
  };
  return h("span.outcomes", job.recentRuns.toReversed().map(bar));
}
