// One datasource and its rows.

import { get, path, remove } from "../core/api.js";
import { button } from "../components/buttons.js";
import { confirm } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { download } from "../core/download.js";
import { asText } from "../core/json.js";
import { live } from "../core/live.js";
import { empty, heading, jobLink, runLink, twoLines } from "../components/page.js";
import { go } from "../core/router.js";
import { may } from "../core/session.js";
import { pagedTable } from "../components/table.js";
import { relative } from "../core/time.js";
import { bytes, count } from "../core/words.js";

const NUMERIC = /^(u?(tiny|small|big|huge)?int(eger)?|decimal.*|double|float|real)$/i;

export default async function datasourceScreen({ name }) {
  const route = path`datasources/${name}`;
  return live(await get(route), () => get(route), (source) => [
    heading(source.name, { trail: [["Datasources", "#/datasources"]], about: summary(source), actions: controls(route, source) }),
    h("div.panel.data", source.refreshTime ? rows(route, source) : empty("No data yet", "Run the job that publishes it.")),
  ], 10);
}

function summary({ folder, refreshTime, rows: total, size, runId, job }) {
  const parts = [
    folder,
    refreshTime && `${count(total, "row")}, ${bytes(size)}`,
    refreshTime && ["refreshed ", runId ? runLink(runId, relative(refreshTime)) : relative(refreshTime)],
    job && ["published by ", jobLink(job)],
  ];
  return parts.filter(Boolean).map((part, place) => [place > 0 && " · ", part]);
}

function controls(route, source) {
  const save = (label, format) => button(label, () => download(`${route}/download`, { format }, `${source.name}.${format}`), {
    symbol: "download", local: true, refusal: !source.refreshTime && "It has no data yet.",
  });
  const discard = () => confirm(`Delete ${source.name}?`, "Its rows are lost.", "Delete", () => remove(route).then(() => go("#/datasources")));
  return [save("CSV", "csv"), save("Parquet", "parquet"), !source.job && may("EDIT", source.folder) && button("Delete", discard)];
}

function rows(route, source) {
  const value = (cell) => (cell === null ? h("i.muted", "null") : h("span", { title: asText(cell) }, asText(cell)));
  const column = ({ name, type }) => [twoLines(name, type), (row) => value(row[name]), NUMERIC.test(type) ? "figure" : null];
  const none = empty("No rows", `Its columns are ${source.columns.map((each) => each.name).join(", ")}.`);
  return pagedTable(`${route}/rows`, {}, source.columns.map(column), { none, noun: "row" });
}
