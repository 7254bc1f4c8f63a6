// Moves jobs in from a crontab or from EventBridge. The server converts, and the result is applied like a file.

import { post, Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { group } from "../components/field-groups.js";
import { check } from "../components/fields.js";
import { planView, planner, problemList } from "./file-plan.js";
import { fileText, lineButton } from "./file-text.js";
import { isObject, parse } from "../core/json.js";
import { notice, panel, prose, twoLines } from "../components/page.js";
import { folderName, loadPickers, zoneName } from "../components/pickers.js";
import { longTable } from "../components/table.js";
import { count } from "../core/words.js";

const folder = folderName("Folder", "EDIT", { placeholder: "The root" });
const paused = check("Create them paused", { span: 3, hint: "So that nothing runs in both places." });

export async function importCrontab() {
  const pickers = await loadPickers();
  const fields = group({
    text: fileText("Crontab", { rows: 8, placeholder: "30 2 * * * /usr/local/bin/backup", hint: "As `crontab -l` prints it." }),
    folder,
    environment: pickers.environment("Environment", { none: "Automatic", hint: "`local`, or that of the user whom a line names." }),
    timeZone: zoneName("Time zone", { placeholder: "The installation's", hint: "The machine's, for lines with no `CRON_TZ`." }),
    alertConnection: pickers.connection("Send alerts through", "smtp", "The installation's sender"),
    paused,
    system: check("Lines name a user", { span: 3, hint: "As in `/etc/crontab`." }),
    alerts: check("Alert those in MAILTO"),
  })({ paused: true, alerts: true });
  return planner(fields, async (applied) => arrival(await post("import/crontab", fields.read()), fields, applied));
}

export async function importEventBridge() {
  const pickers = await loadPickers();
  const hint = "One, or a list: schedules as `aws scheduler get-schedule` prints them, and rules from `aws events list-rules` with their `Targets` added.";
  const fields = group({
    text: fileText("Schedules and rules, as JSON", { hint }),
    folder,
    connection: pickers.connection("Connection", "aws", null, { hint: "Its role makes the calls." }),
    paused,
  })({ paused: true });
  return planner(fields, async (applied) => {
    const { text, ...options } = fields.read();
    return arrival(await post("import/eventbridge", { ...options, ...schedulesAndRules(text) }), fields, applied);
  });
}

function schedulesAndRules(text) {
  try {
    const pasted = parse(text);
    const entries = [pasted?.Rules ?? pasted].flat();
    if (!entries.every(isObject)) throw new Error("each must be an object");
    return Object.groupBy(entries, (each) => ("Target" in each ? "schedules" : "rules"));
  } catch (error) {
    throw new Problem({ errors: [{ field: "text", message: `These are not schedules or rules in JSON: ${error.message}` }] });
  }
}

async function arrival({ jobs, differences, skipped, sources }, fields, applied) {
  const terms = { createOnly: true };
  const plan = await post("files/plan", { ...terms, text: JSON.stringify({ jobs }) });
  const converted = [
    ["Job", (job) => twoLines(job.name, [h("code", job.schedule || job.runAt), sources[job.name] && ` · ${sources[job.name]}`]), "lead"],
    ["What will differ", (job) => h("ul.differences", differences[job.name].map((each) => h("li", prose(each)))), "wrap"],
  ];
  const left = [
    ["Where", ({ line, name }) => name ?? lineButton(fields, line), "when"],
    ["Why", ({ reason }) => prose(reason), "wrap"],
  ];
  return [
    jobs.length ? panel(`${count(jobs.length, "job")} converted`, longTable(converted, jobs)) : notice("warn", null, "No job was found to import."),
    skipped.length > 0 && panel(`${skipped.length} skipped`, longTable(left, skipped)),
    jobs.length > 0 && (plan.problems.length ? problemList(plan.problems) : planView(plan, terms, applied)),
  ];
}
