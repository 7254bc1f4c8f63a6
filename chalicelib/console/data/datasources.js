// The list of datasources.

import { h } from "../core/dom.js";
import { datasourceLink, empty, heading, jobLink, twoLines } from "../components/page.js";
import { pagedTable } from "../components/table.js";
import { at, relative } from "../core/time.js";
import { bytes, number } from "../core/words.js";

const COLUMNS = [
  ["Datasource", (each) => twoLines(datasourceLink(each.name), each.folder), "lead"],
  ["Refreshed", ({ refreshTime: time }) => (time ? twoLines(relative(time), at(time)) : h("span.muted", "No data yet"))],
  ["Rows", (each) => each.rows !== null && number(each.rows), "figure"],
  ["Columns", (each) => each.columns.length || null, "figure minor"],
  ["Size", (each) => each.size !== null && bytes(each.size), "figure minor"],
  ["Published by", (each) => each.job && jobLink(each.job), "minor wrap"],
];

export default function datasources() {
  const none = empty("No datasources yet", "Imports, flows and SQL scripts publish them. Flows read them, and emails attach them.");
  return h("div.stack",
    heading("Datasources"),
    h("div.panel", pagedTable("datasources", {}, COLUMNS, { none, noun: "datasource", seconds: 10 })));
}
