// The list of jobs.

import { selection } from "./bulk.js";
import { linkButton } from "../components/buttons.js";
import { fill, h } from "../core/dom.js";
import { choiceFilter, filters, textFilter } from "../components/filters.js";
import { folderTree } from "./folder-tree.js";
import { JOB_COLUMNS } from "./job-columns.js";
import { empty, heading, tabs } from "../components/page.js";
import { here, to, withQuery } from "../core/router.js";
import { maySomewhere } from "../core/session.js";
import { pagedTable } from "../components/table.js";
import { KINDS } from "../core/words.js";

const STATES = [["", "Any state"], ["failing", "Failing"], ["ENABLED", "Enabled"], ["PAUSED", "Paused or switched off"], ["DONE", "Done"]];

export default function jobs({ query }) {
  const [tree, kinds, results] = [h("div"), h("div"), h("div.panel")];
  function draw() {
    const { q, state, kind, folder, author, label } = here().query;
    const wanted = { q, kind, folder, author, label, ...(state === "failing" ? { failing: true } : { state }) };
    const kindTabs = [["", "All"], ...Object.entries(KINDS).map(([name, each]) => [name, each.tab])];
    const chosen = selection();
    const none = Object.values(wanted).some(Boolean) ? noMatch() : noJobs();
    fill(tree, folderTree(folder));
    fill(kinds, tabs("Kinds", kindTabs.map(([name, text]) => [text, withQuery({ kind: name }), name === (kind ?? "")])));
    const options = { none, noun: "job", seconds: 10, onItems: chosen.update };
    fill(results, pagedTable("jobs", wanted, [chosen.column, ...JOB_COLUMNS], options), chosen.bar);
  }
  draw();
  const controls = [
    textFilter("q", "Search jobs", "long"),
    choiceFilter("state", "State", STATES),
    textFilter("author", "Author"),
    textFilter("label", "Label, key=value"),
  ];
  return h("div.with-side", tree,
    h("div.stack", heading(query.folder || "Jobs", { actions: newJob("New job") }), kinds, filters(controls, draw), results));
}

function newJob(label) {
  const { folder, kind } = here().query;
  const refusal = !maySomewhere("EDIT") && "Creating a job needs EDIT on a folder.";
  return linkButton(label, to(kind ? ["new", kind] : ["new"], { folder }), { symbol: "plus", tone: "primary", refusal });
}

const noMatch = () => empty("No job matches", "Try other words, or another folder or kind.", linkButton("Clear the filters", "#/jobs"));

function noJobs() {
  if (!maySomewhere("VIEW")) return empty("No jobs to show", "You hold no right on any folder yet. Ask an administrator for one.");
  const advice = "A job calls a URL, runs a script or SQL, or moves data, on a schedule or on request.";
  return empty("No jobs yet", advice, newJob("Create the first job"));
}
