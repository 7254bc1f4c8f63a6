// The alerts that were sent, and how they fared.

import { path, post } from "../core/api.js";
import { stateBadge } from "../components/badges.js";
import { button } from "../components/buttons.js";
import { fill, h } from "../core/dom.js";
import { choiceFilter, filters, textFilter } from "../components/filters.js";
import { refusal } from "../jobs/job-actions.js";
import { empty, heading, jobLink, prose, runLink } from "../components/page.js";
import { here } from "../core/router.js";
import { pagedTable } from "../components/table.js";
import { exactly, relative } from "../core/time.js";
import { toast } from "../components/toast.js";
import { count } from "../core/words.js";

const STATES = [["", "Any state"], ["PENDING", "Pending"], ["DELIVERED", "Delivered"], ["FAILED", "Failed"], ["WITHHELD", "Withheld"]];

export default function deliveries() {
  const results = h("div.panel");
  function draw() {
    const { state, job, webhook } = here().query;
    return fill(results, deliveryTable({ state, job, webhook }));
  }
  const controls = [choiceFilter("state", "State", STATES), textFilter("job", "Job"), textFilter("webhook", "Webhook")];
  return h("div.stack", heading("Alerts", { about: "Each mail and webhook event, and whether it arrived." }), filters(controls, draw), draw());
}

export function deliveryTable(query) {
  const columns = [
    ["Time", ({ event }) => exactly(event.timestamp), "when"],
    ["Event", ({ event }) => (event.runId ? runLink(event.runId, event.type) : event.type)],
    ["Job", ({ event }) => event.job && jobLink(event.job, event.jobId), "minor wrap"],
    ["To", ({ webhook, to }) => (webhook ? `The webhook ${webhook}` : to.join(", ")), "minor wrap"],
    ["State", (delivery) => stateBadge(delivery.state)],
    ["Notes", notes, "minor wrap"],
  ];
  const none = empty("No alerts", "One is sent when a scheduled job fails, is late, recovers or switches off. Set who hears of it in the job's schedule.");
  return pagedTable("deliveries", query, columns, { none, noun: "alert", seconds: 3 });
}

function notes({ attempts, nextAttemptTime, digestId, withheld }) {
  return h("div.why",
    digestId && "In a digest. ",
    withheld.length > 0 && `Not sent to ${withheld.join(", ")}: the user is deactivated or deleted. `,
    attempts.length > 1 && `${count(attempts.length, "attempt")}. `,
    prose(attempts.at(-1)?.reason?.message ?? ""),
    attempts.length > 0 && nextAttemptTime && [" Next try ", relative(nextAttemptTime), "."]);
}

export const testAlertButton = (job) => button("Send a test alert", async () => {
  const { to } = await post(path`jobs/${job.id}/test-alert`);
  toast(`A test is on its way to ${to.join(", ")}.`);
}, { refusal: refusal(job, "schedule") });
