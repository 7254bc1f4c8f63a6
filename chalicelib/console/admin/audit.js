// The audit log.

import { button } from "../components/buttons.js";
import { changeList } from "./changes.js";
import { inform } from "../components/dialog.js";
import { fill, h } from "../core/dom.js";
import { downloadPages } from "../core/download.js";
import { dateFilter, filters, textFilter } from "../components/filters.js";
import { empty, heading, jobLink, prose, runLink } from "../components/page.js";
import { here } from "../core/router.js";
import { pagedTable } from "../components/table.js";
import { exactly } from "../core/time.js";

export default function audit() {
  const results = h("div.panel");
  const draw = () => fill(results, auditTable(wanted()));
  const controls = [
    textFilter("job", "Job"),
    textFilter("actor", "Who"),
    textFilter("action", "Action, as http.update"),
    dateFilter("from", "From"),
    dateFilter("to", "To"),
  ];
  const save = () => downloadPages("audit/export", { ...wanted(), format: "csv", pageSize: 1000 }, "audit.csv");
  const actions = button("Export CSV", save, { symbol: "download", local: true });
  return h("div.stack", heading("Audit log", { actions }), filters(controls, draw), draw());
}

function wanted() {
  const { job, actor, action, from, to } = here().query;
  const instant = (date, time) => new Date(`${date}T${time}`).toJSON();
  return { job, actor, action, from: from && instant(from, "00:00"), to: to && instant(to, "23:59:59.999") };
}

export function auditTable(query) {
  const columns = [
    ["Time", (item) => exactly(item.time), "when"],
    ["Who", (item) => item.actor, "minor"],
    ["Action", (item) => [h("code", item.action), item.change && h("span.muted", ` ${item.change}`)], "loose"],
    ["On", subject, "wrap sentence"],
    ["Reason", (item) => item.reason && h("div.why", prose(item.reason.message)), "minor wrap"],
    ["Details", (item) => (item.before || item.after) && button("Details", () => show(item), { tone: "small", local: true }), "tools"],
  ];
  const none = empty("Nothing matches", "Every change is recorded here, with who made it. Filters match whole names.");
  return pagedTable("audit", query, columns, { none, noun: "item" });
}

function subject(item) {
  const run = item.subject?.startsWith(`${item.jobId}-`) && item.subject;
  return [item.job && jobLink(item.job, item.jobId), item.job && item.subject && " · ", run ? runLink(run, "the run") : item.subject];
}

function show(item) {
  inform(item.action, [h("p", `By ${item.actor}, `, exactly(item.time)), changeList(item)], { wide: true });
}
