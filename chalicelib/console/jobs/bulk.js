// Selecting jobs, and acting on them together.

import { isSwitchedOff } from "../components/badges.js";
import { button } from "../components/buttons.js";
import { ask, inform } from "../components/dialog.js";
import { fill, h, keepingFocus } from "../core/dom.js";
import { ACTIONS, refusal } from "./job-actions.js";
import { jobLink, prose } from "../components/page.js";
import { table } from "../components/table.js";
import { toast } from "../components/toast.js";
import { capital, count } from "../core/words.js";

const VERBS = {
  run: { symbol: "play", done: "Started", asks: "Each runs now, with your rights." },
  pause: { symbol: "pause", done: "Paused" },
  resume: { symbol: "resume", done: "Resumed" },
  delete: { symbol: "trash", done: "Deleted", asks: "They never run again, and this cannot be undone.", tone: "danger" },
};

export function selection() {
  const chosen = new Set();
  const boxes = new Map();
  const bar = h("div.bulk", { hidden: true, role: "group", "aria-label": "Selected jobs" });
  const everything = h("input", { type: "checkbox", "aria-label": "Select all shown", onchange: () => choose(jobs, everything.checked) });
  let jobs = [];

  function choose(some, wanted) {
    for (const { id } of some) chosen[wanted ? "add" : "delete"](id);
    update(jobs);
  }

  function update(shown) {
    jobs = shown;
    const picked = jobs.filter((job) => chosen.has(job.id));
    for (const { id } of jobs) boxes.get(id).checked = chosen.has(id);
    everything.checked = picked.length === jobs.length;
    everything.indeterminate = picked.length > 0 && !everything.checked;
    bar.hidden = !picked.length;
    const offer = ([verb, { symbol }]) => button(capital(verb), () => carryOut(verb, picked), {
      symbol, refusal: picked.every((job) => refusal(job, verb)) && "It applies to none of these jobs.",
    });
    keepingFocus(bar, () => fill(bar,
      h("strong", `${picked.length} selected`),
      Object.entries(VERBS).map(offer),
      button("Clear the selection", () => choose(jobs, false), { symbol: "close", bare: true, local: true })));
  }

  function box(job) {
    const onchange = (event) => choose([job], event.target.checked);
    return boxes.set(job.id, h("input", { type: "checkbox", "aria-label": `Select ${job.name}`, onchange })).get(job.id);
  }

  return { column: [everything, box, "pick"], bar, update };
}

async function carryOut(verb, jobs) {
  const { done, asks, tone } = VERBS[verb];
  const names = h("ul.names", { tabindex: 0 }, jobs.map((job) => h("li", job.name)));
  const title = `${capital(verb)} ${count(jobs.length, "job")}?`;
  if (asks && !(await ask(title, [h("p", asks), names], capital(verb), () => true, { tone }))) return;
  const left = [];
  for (const job of jobs) {
    const unseen = verb === "resume" && isSwitchedOff(job) && "It switched itself off; resume it alone, to see why.";
    const why = refusal(job, verb) || unseen || (await ACTIONS[verb].send(job).then(() => null, (problem) => problem.message));
    if (why) left.push({ job, why });
  }
  reportBulkResult(`${done} ${count(jobs.length - left.length, "job")}`, left);
}

/** `left` has a `{ job, why }` for each job that the action did not change. */
export function reportBulkResult(summary, left) {
  if (!left.length) return toast(`${summary}.`);
  inform(`${summary}, and left ${left.length}`,
    table([["Job", ({ job }) => jobLink(job.name, job.id), "wrap"], ["Why", ({ why }) => prose(why), "wrap"]], left));
}
