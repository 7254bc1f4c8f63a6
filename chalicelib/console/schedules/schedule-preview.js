// A schedule in words and its next times, as the server works them out.

import { post } from "../core/api.js";
import { debounced, fill, h } from "../core/dom.js";
import { clearFaults, showFaults } from "../components/form.js";
import { notice } from "../components/page.js";
import { at, dayAndTime, relative, ZONE } from "../core/time.js";

const ASKED = ["schedule", "oneTimeLaunch", "runAt", "timeZone", "startNoEarlierTime", "startNoLaterTime", "jitter", "skipCalendars"];

/** `onVerdict` hears whether the schedule as it now stands is refused. */
export function schedulePreview(job, fields, onVerdict) {
  const node = h("div.preview.stack", { "aria-live": "polite" });
  let latest = 0;
  async function update() {
    const mine = ++latest;
    const answer = await fetchPreview(job, fields).catch((problem) => problem);
    if (mine !== latest) return;
    clearFaults(fields);
    onVerdict(answer?.status === 400);
    if (!answer) fill(node, h("p.muted", "Type an expression or choose a preset, to see when it would run."));
    else if (answer instanceof Error) fill(node, refused(showFaults(fields, answer)));
    else fill(node, times(answer, fields.read()));
  }
  const later = debounced(update, 120);
  fields.addEventListener("input", () => {
    latest++;
    later();
  });
  queueMicrotask(update);  // By then the caller has a form to disable.
  return node;
}

async function fetchPreview(job, fields) {
  const values = fields.read();
  const body = { name: job.name, ...Object.fromEntries(ASKED.map((name) => [name, values[name]])) };
  return values.schedule || values.runAt ? post("preview", body) : null;
}

const refused = (messages) =>
  (messages.length ? messages.map((text) => notice("bad", null, text)) : h("p.muted", "No times to show until the schedule is valid."));

function times({ description, timeZone, next, delay, skipped }, { runAt }) {
  const foreign = (time) => dayAndTime(time, { timeZone }) !== dayAndTime(time);
  const there = (time) => dayAndTime(time, { timeZone, day: undefined, month: undefined, year: undefined });
  const item = (time) => h("li", at(time), h("span.sub", foreign(time) ? `${there(time)} there` : relative(time)));
  return [
    h("div", h("strong", runAt ? "Once" : description), h("div.sub", `Read in ${timeZone}`)),
    next.length
      ? h("div", h("div.sub", `Next, in your zone (${ZONE})`), h("ol.next", { "aria-label": "Next runs" }, next.map(item)))
      : notice("warn", null, "It has no time in the future."),
    delay && delay !== "0s" && h("p.sub", `Jitter delays each start by ${delay}.`),
    skipped.length > 0 &&
      h("div", h("div.sub", "Skipped"), h("ul.skipped", skipped.map(({ time, why }) => h("li", h("s", at(time)), h("div.sub", why))))),
  ];
}
