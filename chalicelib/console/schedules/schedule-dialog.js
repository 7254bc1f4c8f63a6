// The one schedule dialog, for every kind of job.

import { get, patch, path, post, put, remove } from "../core/api.js";
import { isSwitchedOff } from "../components/badges.js";
import { button } from "../components/buttons.js";
import { cancel, confirm, dialog } from "../components/dialog.js";
import { fill, h } from "../core/dom.js";
import { createFieldError } from "../components/fields.js";
import { form } from "../components/form.js";
import { mergePatch } from "../core/json.js";
import { notice } from "../components/page.js";
import { loadPickers } from "../components/pickers.js";
import { review } from "./review.js";
import { alertFields, scheduleFields } from "./schedule-fields.js";
import { schedulePreview } from "./schedule-preview.js";
import { me } from "../core/session.js";
import { toast } from "../components/toast.js";
import { contents, saveWithConflictReview } from "../core/unsaved.js";

export async function scheduleDialog({ id }) {
  let [job, pickers] = await Promise.all([get(path`jobs/${id}`), loadPickers()]);
  const changes = isSwitchedOff(job) && (await review(job));
  const [times, alerts] = [scheduleFields(job, pickers), alertFields(job, pickers)];
  const [timesBefore, alertsBefore] = [times.read(), alerts.read()];
  const verb = () => (job.state === "DONE" ? "Save and resume" : isSwitchedOff(job) ? "Save and switch on" : "Save");

  async function save() {
    const [newTimes, newAlerts] = [mergePatch(timesBefore, times.read()), mergePatch(alertsBefore, alerts.read())];
    // Without an explicit value, the server would apply the one-time default in place of what the checkbox shows.
    if (newTimes.runAt || newTimes.oneTimeLaunch) newTimes.runMissedJob = times.read().runMissedJob;
    const changes = { ...newTimes, ...newAlerts };
    if (!job.schedule && !job.runAt && !Object.keys(changes).length) throw createFieldError("schedule", "An expression is required.");
    async function send(current) {
      job = current;
      const shown = () => ({ revision: job.revision });
      if (job.state === "DONE") job = await post(path`jobs/${id}/resume`, newTimes, shown());
      else if (isSwitchedOff(job)) job = await put(path`jobs/${id}/schedule`, newTimes, shown());
      return patch(path`jobs/${id}`, changes, shown());
    }
    const explain = (current) => isSwitchedOff(current) && review(current);
    if (!(await saveWithConflictReview(path`jobs/${id}`, job, changes, send, explain))) return false;
    toast(`Saved the schedule of ${job.name}.`);
    return true;
  }

  const rights = h("div");
  const initialContents = contents(times);
  const tell = () => fill(rights, whoseRights(job, verb() !== "Save" || contents(times) !== initialContents));
  times.addEventListener("input", tell);
  tell();

  return dialog(`Schedule ${job.name}`, (close) => {
    const preview = schedulePreview(job, times, (refused) => (node.querySelector("[type=submit]").disabled = refused));
    const paused = job.state === "PAUSED" && !changes && notice("plain", null, "The job stays paused until it is resumed.");
    const body = [changes, h("div.schedule", times, h("div.stack.aside", preview, rights, paused), h("div.section", alerts))];
    const others = [(job.schedule || job.runAt) && job.state !== "DONE" && disableButton(job, close), cancel(close)];
    const node = form(body, verb(), async () => (await save()) && close(), { others });
    return node;
  }, { wide: true });
}

function whoseRights(job, chosen) {
  if (job.author === me.name || !(job.schedule || job.runAt)) return notice("plain", null, `It runs with your rights, as ${me.name}.`);
  if (chosen) return notice("warn", null, `Saving makes it run with your rights, as ${me.name}, in place of ${job.author}'s.`);
  return notice("plain", null, `It runs with ${job.author}'s rights. If you change the schedule, it runs with yours.`);
}

function disableButton(job, close) {
  async function disable() {
    await remove(path`jobs/${job.id}/schedule`, { revision: job.revision });
    toast(`${job.name} now runs only on request.`);
  }
  const text = "Its times are removed, and the job runs only on request. To keep the times, pause it instead.";
  return h("div.apart", button("Disable", async () => (await confirm("Disable the schedule?", text, "Disable", disable)) && close()));
}
