// One run: its course, its cells and its log.

import { get, path, post } from "../core/api.js";
import { isOpen, stateBadge, toneOf } from "../components/badges.js";
import { button, linkButton } from "../components/buttons.js";
import { confirm } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { refusal } from "../jobs/job-actions.js";
import { live } from "../core/live.js";
import { code, facts, heading, jobLink, notice, panel, prose, runLink } from "../components/page.js";
import { go, to } from "../core/router.js";
import { runLog } from "./run-log.js";
import { TRIGGERS } from "./runs.js";
import { may } from "../core/session.js";
import { stepGrid } from "../jobs/step-grid.js";
import { at, dayAndTime, exactly, lasted, relative } from "../core/time.js";
import { toast } from "../components/toast.js";
import { capital, count } from "../core/words.js";

export default async function runScreen({ name }) {
  const load = () => get(path`runs/${name}`);
  const first = await load();
  const job = await get(path`jobs/${first.jobId}`).catch((problem) => {
    if (problem.status !== 404) throw problem;
    // The runs of an erased job stay in the history until they expire.
    return { id: first.jobId, state: "DELETED", folder: "", kind: first.steps ? "flow_group" : null };
  });
  const draw = (run) => [
    heading(`Run of ${dayAndTime(run.scheduledTime)}`, {
      trail: [["Runs", "#/runs"], [run.job, to(["jobs", job.id])]], beside: stateBadge(run.state), actions: controls(run, job),
    }),
    run.reason && notice(run.state === "SUCCEEDED" ? "warn" : toneOf(run.state), null, [prose(run.reason.message), " ", h("code.sub", run.reason.code)]),
    h("div.columns",
      h("div.stack",
        run.steps && panel("Steps", h("div.inside", stepGrid(run.steps, cell))),
        panel("Timeline", h("ol.timeline.inside", timeline(run)))),
      panel("Details", h("div.inside", details(run, job)))),
  ];
  return h("div.stack",
    live(first, (shown) => (isOpen(shown) ? load() : shown), draw, 1),
    (job.kind !== "flow_group" || isInlineCell(first)) && runLog(first));
}

/** A script or mail that is written into a group runs as the group's job. */
const isInlineCell = (run) => run.id.endsWith("-cell");

function controls(run, job) {
  const denied = !may("RUN", job.folder) && "This needs RUN on the job's folder.";
  if (isOpen(run)) {
    const text = "It stops as soon as it can. What it has already done is not undone.";
    const cancel = () => confirm("Cancel this run?", text, "Cancel the run", () => post(path`runs/${run.id}/cancel`));
    return button("Cancel the run", cancel, { symbol: "stop", refusal: denied });
  }
  if (isInlineCell(run)) return linkButton("Go to the group's run", to(["runs", run.parent]));
  const again = (label, body) => button(label, async () => {
    const rerun = await post(path`runs/${run.id}/rerun`, body, { revision: job.revision }).catch(async (problem) => {
      // The run may have been resumed since this page was loaded.
      const resumedBy = body.fromFailedStep && (await get(path`runs/${run.id}`)).resumedBy;
      if (!resumedBy) throw problem;
      toast("That run was already resumed. This is the resumed run.", "warn");
      return { id: resumedBy };
    });
    go(to(["runs", rerun.id]));
  }, { symbol: "again", refusal: refusal(job, "schedule") });
  const resumable = job.kind === "flow_group" && (run.steps || run.rerunOf) && run.state !== "SUCCEEDED";
  const resume = run.resumedBy
    ? linkButton("Go to the resumed run", to(["runs", run.resumedBy]))
    : resumable && again("Run from the failed step", { fromFailedStep: true });
  return [resume, again("Run again", {})];
}

function cell({ label, runId, state }) {
  const name = runId ? runLink(runId, label) : h("span", label);
  return h(`div.cell.${toneOf(state)}`, name, state ? stateBadge(state) : h("span.sub", "Not begun"));
}

function timeline(run) {
  const event = (tone, title, time, ...more) => h(`li.${tone}`, h("div.line", h("strong", title), h("span.muted", exactly(time))), more);
  const attempt = (each, place) => {
    const told = [capital(each.outcome ?? "running"), each.status && `HTTP ${each.status}`, each.exitCode !== null && `exit code ${each.exitCode}`, lasted(each)];
    return event(toneOf(each.outcome ?? "running"), `Attempt ${place + 1}`, each.startTime,
      h("div.muted", told.filter(Boolean).join(" · ")),
      each.reason && h("div", prose(each.reason.message)),
      place < run.attempts.length - 1 && code(each.output));
  };
  return [
    event("plain", run.trigger === "manual" && !run.rerunOf ? "Requested" : "Scheduled", run.scheduledTime),
    run.attempts.map(attempt),
    run.nextAttemptTime && event("plain", `Attempt ${run.attempts.length + 1} is due`, run.nextAttemptTime),
    !isOpen(run) && event(toneOf(run.state), capital(run.state), run.endTime),
  ];
}

function details(run, job) {
  return facts({
    Job: [jobLink(run.job, job.id), h("span.muted", ` revision ${run.jobRevision}`)],
    "Started by": run.parent ? runLink(run.parent, "Its parent run") : TRIGGERS[run.trigger],
    Repeats: run.rerunOf && runLink(run.rerunOf, "An earlier run"),
    "Ran as": run.runAs,
    Took: lasted(run),
    Data: run.development && "A sample; nothing is published",
    [run.state === "MISSED" ? "Missed" : "Slots"]: run.missed && [`${count(run.missed.count, "slot")}, `, at(run.missed.first), " to ", at(run.missed.last)],
    "Next run": job.nextRunTime && [at(job.nextRunTime), " (", relative(job.nextRunTime), ")"],
    Id: h("code", run.id),
  });
}
