// What can be done to a job, from its row, its page or a selection.

import { path, post, remove } from "../core/api.js";
import { isSwitchedOff } from "../components/badges.js";
import { button } from "../components/buttons.js";
import { confirm } from "../components/dialog.js";
import { runLink } from "../components/page.js";
import { go, to } from "../core/router.js";
import { may, me } from "../core/session.js";
import { toast } from "../components/toast.js";

const shown = (job) => ({ revision: job.revision });
const control = (verb) => (job, body) => post(path`jobs/${job.id}/${verb}`, body, shown(job));

export const ACTIONS = {
  run: { right: "RUN", states: ["ENABLED", "PAUSED"], send: control("run") },
  pause: { right: "RUN", states: ["ENABLED"], send: control("pause") },
  resume: { right: "RUN", states: ["PAUSED", "DONE"], send: control("resume") },
  schedule: { right: "RUN", states: ["ENABLED", "PAUSED", "DONE"] },
  edit: { right: "EDIT", states: ["ENABLED", "PAUSED"] },
  delete: { right: "EDIT", states: ["ENABLED", "PAUSED", "DONE"], send: (job) => remove(path`jobs/${job.id}`, shown(job)) },
};

/** Why a button is off, if it is. */
export function refusal(job, action) {
  const { right, states } = ACTIONS[action];
  if (!states.includes(job.state)) return `The job is ${job.state.toLowerCase()}.`;
  return !may(right, job.folder) && `This needs ${right} on the job's folder.`;
}

const openSchedule = async (job) => (await import("../schedules/schedule-dialog.js")).scheduleDialog(job);

function jobButton(job, action, label, symbol, work, options = {}) {
  return button(options.bare ? `${label}: ${job.name}` : label, work, { symbol, refusal: refusal(job, action), ...options });
}

export function runButton(job, options) {
  return jobButton(job, "run", "Run now", "play", async () => {
    const run = await ACTIONS.run.send(job);
    if (options.bare) toast([`Started ${job.name}. `, runLink(run.id, "Watch the run")]);
    else go(to(["runs", run.id]));
  }, options);
}

export const developmentButton = (job) => jobButton(job, "run", "Run on a sample", null, async () => {
  go(to(["runs", (await ACTIONS.run.send(job, { development: true })).id]));
});

export function pauseOrResume(job, options) {
  if (job.state === "ENABLED") {
    return jobButton(job, "pause", "Pause", "pause", () => ACTIONS.pause.send(job).then(() => toast(`Paused ${job.name}.`)), options);
  }
  return jobButton(job, "resume", "Resume", "resume", async () => {
    if (job.state === "DONE") return openSchedule(job);
    if (isSwitchedOff(job)) return (await import("../schedules/review.js")).resumeDialog(job);
    await ACTIONS.resume.send(job);
    toast(`Resumed ${job.name}.`);
  }, options);
}

export const scheduleButton = (job, options) => jobButton(job, "schedule", "Schedule", "calendar", () => openSchedule(job), options);

export const deleteButton = (job) => jobButton(job, "delete", "Delete", null, () =>
  confirm(`Delete ${job.name}?`, "It never runs again, and this cannot be undone. Its definition and history stay readable until they expire.", "Delete",
    async () => {
      await ACTIONS.delete.send(job);
      toast(`Deleted ${job.name}.`);
      go(to(["jobs"], { folder: job.folder }));
    }), { tone: "danger" });

export const eraseButton = (job) => button("Erase", () =>
  confirm(`Erase ${job.name}?`, "Its definition and the values in its audit items are removed, and this cannot be undone.", "Erase",
    async () => {
      await post(path`jobs/${job.id}/erase`);
      toast(`Erased ${job.name}.`);
      go(to(["jobs"]));
    }), { symbol: "trash", tone: "danger", refusal: !me.admin && "Only administrators can erase a job." });
