// Shows a file's plan, and carries it out a part at a time.

import { post } from "../core/api.js";
import { badge } from "../components/badges.js";
import { button } from "../components/buttons.js";
import { confirm } from "../components/dialog.js";
import { fill, h } from "../core/dom.js";
import { form } from "../components/form.js";
import { notice, panel, prose, twoLines } from "../components/page.js";
import { longTable, table } from "../components/table.js";
import { guard } from "../core/unsaved.js";
import { capital, count, number } from "../core/words.js";

const STEPS_AT_ONCE = 250;
/** Characters, of up to three bytes each, where a request holds 5 MiB. */
const SIZE_AT_ONCE = 1024 * 1024;
const LOOKS = { create: ["good", "plus"], change: ["busy", "edit"], delete: ["bad", "trash"] };

/** A form, and below it what `plan` draws. That goes at any edit, so what is applied is what the form says. */
export function planner(fields, plan) {
  const result = h("div.stack");
  const applied = guard(fields);
  let edits = 0;
  fields.addEventListener("input", () => (edits++, fill(result)));
  async function show() {
    const mine = edits;
    fill(result);
    const view = await plan(applied);
    if (mine === edits) fill(result, view).firstChild.scrollIntoView({ block: "nearest" });
  }
  return h("div.stack", h("div.panel", form(fields, "Show the plan", show)), result);
}

/** Without `place`, the lines are of no file that the user has. */
export function problemList(problems, place) {
  const what = ({ entry, field, message }) => twoLines(prose(message), [entry, field].filter(Boolean).join(" · "));
  const columns = [place && ["Where", ({ line }) => line && place(line), "when"], ["Problem", what, "wrap"]];
  return panel(`${count(problems.length, "problem")} to mend`, table(columns.filter(Boolean), problems));
}

export function planView(plan, terms, applied) {
  const { steps, unchanged, notes, fileId } = plan;
  const status = h("div.stack.tight.inside", notes.map((note) => notice("plain", null, note)));
  const blocked = !terms.takeOver && steps.some((step) => step.switchesOff.length);
  const deletions = steps.filter((step) => step.action === "delete").length;

  async function apply() {
    const warning = `This deletes ${count(deletions, "item")} that the file no longer lists, and cannot be undone.`;
    if (deletions && !(await confirm("Apply and prune?", warning, "Apply", () => true))) return;
    start.remove();
    if (await carryOut(steps, { ...terms, fileId }, status)) applied();
  }

  const refusal = blocked && "Others' schedules would switch off.";
  const start = button("Apply", apply, { tone: "primary", refusal });
  const actions = terms.createOnly ? ["create"] : Object.keys(LOOKS);
  const tally = actions.map((action) => `${number(steps.filter((step) => step.action === action).length)} to ${action}`);
  status.prepend(h("p", `${tally.join(", ")}, ${number(unchanged)} ${terms.createOnly ? "left alone as a job has the name" : "unchanged"}.`));
  if (blocked) status.append(notice("warn", refusal, "Choose Take over to make them yours, and show the plan again."));
  const columns = [
    ["Action", ({ action }) => badge(...LOOKS[action], capital(action)), "when"],
    ["Name", (step) => twoLines(step.name, capital(step.kind)), "wrap"],
    ["Details", details, "wrap"],
  ];
  // Of thousands, those that cost something must not be the ones out of sight.
  const weight = (step) => Number(step.action === "delete" || remarks(step).length > 0);
  const listed = steps.length > 0 && longTable(columns, steps.toSorted((one, other) => weight(other) - weight(one)));
  return panel("Plan", [status, listed], listed && start);
}

function remarks({ switchesOff, takesOver, notes }) {
  const whose = ({ job, author }) => (job ? `${author}'s schedule of ${job}` : "a schedule that you may not view");
  return [...switchesOff.map((each) => `Switches off ${whose(each)}.`), ...takesOver.map((each) => `Takes over ${whose(each)}.`), ...notes];
}

const details = (step) => [h("code", step.fields.join(", ")), remarks(step).map((remark) => h("p.remark", prose(remark)))];

async function carryOut(steps, terms, status) {
  let done = 0;
  const soFar = () => `Applied ${number(done)} of ${count(steps.length, "change")}.`;
  const stop = (reasons) => void fill(status,
    notice("bad", soFar(), "Show the plan again to do the rest."), reasons.map((reason) => h("p", prose(reason))));
  for (const part of parts(steps)) {
    fill(status, h("p", { role: "status" }, soFar()), h("progress", { max: steps.length, value: done, "aria-label": "Applied" }));
    const answer = await post("files/apply", { ...terms, steps: part }).catch((problem) => ({ steps: [], problems: [problem] }));
    done += answer.steps.length;
    if (answer.problems.length) {
      return stop(answer.problems.map(({ entry, field, message }) => [entry, field, message].filter(Boolean).join(": ")));
    }
  }
  fill(status, notice("good", soFar(), terms.createOnly && "Stop each job in its old place; those that arrived paused can then be resumed."));
  return true;
}

function* parts(steps) {
  let [part, size] = [[], 0];
  for (const { kind, name, action, line, body, revision, fingerprint } of steps) {
    if (part.length === STEPS_AT_ONCE || size > SIZE_AT_ONCE) {
      yield part;
      [part, size] = [[], 0];
    }
    part.push({ kind, name, action, line, body, revision, fingerprint });
    size += JSON.stringify(body).length;
  }
  yield part;
}
