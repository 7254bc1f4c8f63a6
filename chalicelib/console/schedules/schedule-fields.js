// The fields of the schedule dialog.

import { Problem } from "../core/api.js";
import { button } from "../components/buttons.js";
import { h } from "../core/dom.js";
import { adapted, folded, group, only } from "../components/field-groups.js";
import { addresses, amount, check, checks, createFieldError, duration, instant, select, text } from "../components/fields.js";
import { createZoneField } from "../components/pickers.js";
import { me } from "../core/session.js";

const PRESETS = {
  "Every 15 min": "*/15 * * * *",
  "Every hour": "0 * * * *",
  "Every night (03:00)": "0 3 * * *",
  "Every Monday (06:00)": "0 6 * * 1",
};
const MODES = [["cron", "Again and again"], ["first", "Once, at the first match"], ["once", "Once, at a set time"]];
const OVERLAPS = [["skip", "Skip the slot"], ["queue", "Queue one run"], ["replace", "Replace the running one"]];

function expression(value) {
  const hint = "Minute, hour, day of the month, month, weekday.";
  const node = text("Cron expression", { mono: true, placeholder: "30 6 * * 1-5", hint })(value);
  const input = node.querySelector("input");
  const preset = ([label, cron]) => button(label, () => {
    input.value = cron;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }, { tone: "small", local: true });
  input.classList.add("cron");
  node.append(h("div.actions.presets", Object.entries(PRESETS).map(preset)));
  return node;
}

export function scheduleFields(job, pickers) {
  const zone = createZoneField(job.timeZone, me.timeZone, { placeholder: `${me.timeZone} (the installation's)` });
  const node = createScheduleForm(job, pickers, zone);
  if (!job.runMissedJob && !job.runAt && !job.oneTimeLaunch) enableCatchUpWhenOneTime(node);
  return node;
}

/** A one-time schedule has no later slot, so it catches up after an outage unless the user has set that checkbox. */
function enableCatchUpWhenOneTime(node) {
  const [mode, catchUp] = ["[data-name=mode] select", "[data-name=runMissedJob] input"].map((selector) => node.querySelector(selector));
  let isSetByUser = false;
  catchUp.addEventListener("change", () => (isSetByUser = true));
  mode.addEventListener("input", () => {
    if (isSetByUser) return;
    catchUp.checked = mode.value !== "cron";
    catchUp.dispatchEvent(new Event("input", { bubbles: true }));
  });
}

const ZONE_HINT = "In the schedule's time zone.";

const createScheduleForm = (job, pickers, { zoneField, getZone }) => adapted(
  group(
    only((field) => field("mode") !== "once", { schedule: expression }),
    only((field) => field("mode") === "once", { runAt: instant("Date and time", { span: 6, getZone, required: true, hint: ZONE_HINT }) }),
    {
      mode: select("Runs", MODES),
      timeZone: zoneField,
    },
    job.kind === "flow" && { scheduledEngine: pickers.engine("Engine for scheduled runs", "The flow's own engine") },
    folded("Window, spread and calendars", {
      startNoEarlierTime: instant("Not before", { getZone, hint: ZONE_HINT }),
      startNoLaterTime: instant("Not after", { getZone }),
      jitter: duration("Jitter", { span: 6, hint: "Start up to this long after the slot, such as `5m`; the same delay each time." }),
      skipCalendars: checks("Skip the dates of", pickers.calendars, {
        hint: !pickers.calendars.length && "There are no calendars yet. Administrators make them, for holidays and freezes.",
      }),
    }),
    folded("Missed and overlapping runs",
      { runMissedJob: check("After an outage, run what was missed") },
      only((field) => field("runMissedJob"), {
        maxMissedRuns: amount("At most this many", { span: 3 }),
        timeRunMissedJob: duration("No older than", { span: 3, placeholder: "No limit" }),
      }),
      { onlyOneInstance: check("One run at a time") },
      only((field) => field("onlyOneInstance"), { onOverlap: select("If it is still running", OVERLAPS) }))),
  () => ({ ...job, mode: job.runAt ? "once" : job.oneTimeLaunch ? "first" : "cron" }),
  ({ mode, ...fields }) => {
    // The API takes an empty expression for "no schedule". Only a job without one may leave it empty, to save other fields.
    if ((job.schedule || job.runAt) && mode !== "once" && !fields.schedule?.trim()) {
      throw createFieldError("schedule", "An expression is required. To remove the schedule, use Disable.");
    }
    return { ...fields, oneTimeLaunch: mode === "first" };
  },
)();

export function alertFields(job, pickers) {
  const nobody = !me.hasMailSender && "The installation has no sender of its own, so choose a connection.";
  const fields = adapted(
    group(
      { wanted: check("Tell me if it fails") },
      only((field) => field("wanted"), {
        emails: addresses("Addresses", { span: 3, placeholder: "With commas between" }),
        connection: pickers.connection("Send through", "smtp", "The installation's sender", { hint: nobody }),
        afterFailures: amount("After this many failures", { span: 3 }),
        onRecovery: check("And when it recovers"),
      }),
      { lateAfter: duration("Late after", { span: 6, placeholder: "Never", hint: "Alert if a slot has not succeeded within this long, such as `2h`." }) }),
    (alert) => ({ ...alert, wanted: alert.emails.length > 0, emails: alert.emails.length ? alert.emails : me.email && [me.email] }),
    ({ wanted, emails = [], ...alert }) => {
      if (wanted && !emails.length) throw new Problem({ errors: [{ field: "alert.emails", message: "Say whom to tell." }] });
      return { ...alert, emails };
    });
  return group({ alert: fields })(job);
}
