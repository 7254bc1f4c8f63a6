// One job.

import { get, path } from "../core/api.js";
import { auditTable } from "../admin/audit.js";
import { backfillButton, backfillTable } from "../schedules/backfills.js";
import { isSwitchedOff, jobBadge } from "../components/badges.js";
import { button, linkButton, menu } from "../components/buttons.js";
import { deliveryTable, testAlertButton } from "../admin/deliveries.js";
import { h } from "../core/dom.js";
import * as actions from "./job-actions.js";
import { overview } from "./job-overview.js";
import { live } from "../core/live.js";
import { heading, notice, panel, prose, runLink, tabs } from "../components/page.js";
import { remember, to } from "../core/router.js";
import { jobRuns } from "../runs/runs.js";
import { signingKeyDialog } from "./signing-key.js";
import { relative } from "../core/time.js";

const TABS = {
  overview: ["Overview", overview],
  runs: ["Runs", jobRuns],
  backfills: ["Backfills", (job) => panel("Backfills", backfillTable(job), backfillButton(job, "New backfill"))],
  alerts: ["Alerts", (job) => panel("Alerts sent", deliveryTable({ job: job.id }), testAlertButton(job))],
  audit: ["Audit", (job) => h("div.panel", auditTable({ job: job.id }))],
};

export default async function jobScreen({ name, query }) {
  const first = await get(path`jobs/${name}`);
  const load = () => get(path`jobs/${first.id}`);
  const current = Object.hasOwn(TABS, query.tab) ? query.tab : "overview";
  const entries = Object.entries(TABS).map(([tab, [text]]) => [text, to(["jobs", first.id], { tab }), tab === current]);
  const bar = tabs("Job", entries);
  if (query.then === "schedule") {
    remember({ then: null });
    actions.scheduleButton(first).click();
  }
  if (current === "overview") return live(first, load, (job) => [top(job), bar, overview(job)], 5);
  return h("div.stack", live(first, load, top, 5), bar, TABS[current][1](first));
}

function top(job) {
  const parts = job.folder.split("/").filter(Boolean);
  const trail = parts.map((part, place) => [part, to(["jobs"], { folder: parts.slice(0, place + 1).join("/") })]);
  const cannotEdit = actions.refusal(job, "edit");
  const buttons = [
    actions.runButton(job, { tone: "primary" }),
    actions.pauseOrResume(job),
    actions.scheduleButton(job),
    linkButton("Edit", to(["edit", job.id]), { symbol: "edit", refusal: cannotEdit }),
    job.state === "DELETED" && actions.eraseButton(job),
    menu("More", [
      job.kind === "flow" && actions.developmentButton(job),
      backfillButton(job, "Backfill"),
      linkButton("Duplicate", to(["new", job.kind], { copy: job.id }), { refusal: actions.refusal(job, "delete") }),
      job.kind === "http" && button("Signing key", () => signingKeyDialog(job), { refusal: cannotEdit }),
      actions.deleteButton(job),
    ]),
  ];
  return [
    heading(job.name, { trail: [["Jobs", "#/jobs"], ...trail], beside: jobBadge(job), about: job.description, actions: buttons }),
    job.pauseReason && pauseNotice(job),
    job.failing && failureNotice(job),
  ];
}

function pauseNotice(job) {
  const text = [prose(job.pauseReason.message), " (", relative(job.pauseReason.time), ")"];
  return isSwitchedOff(job) ? notice("warn", "This schedule switched itself off.", text) : notice("plain", "Paused.", text);
}

function failureNotice({ lastAttempt: last }) {
  const cause = last?.reason ? [prose(last.reason.message), " ", runLink(last.runId, "See the run")] : "";
  return notice("bad", "This job is failing.", cause);
}
