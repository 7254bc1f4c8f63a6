// Job files: applying and exporting them, and moving in from other schedulers.

import { get, Problem } from "../core/api.js";
import { button } from "../components/buttons.js";
import { ask } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { saveFile } from "../core/download.js";
import { group } from "../components/field-groups.js";
import { select } from "../components/fields.js";
import { applyFile } from "./file-apply.js";
import { importCrontab, importEventBridge } from "./file-imports.js";
import { requireRawJson } from "../core/json.js";
import { heading, tabs } from "../components/page.js";
import { folderName } from "../components/pickers.js";
import { to } from "../core/router.js";

const PAGES = new Map(Object.entries({
  apply: ["Apply a file", applyFile],
  crontab: ["From cron", importCrontab],
  eventbridge: ["From EventBridge", importEventBridge],
}));

export default async function files({ name = "apply" }) {
  if (!PAGES.has(name)) throw new Problem({ status: 404, detail: "There is no such page." });
  requireRawJson();
  const actions = button("Export", exportDialog, { symbol: "download", local: true });
  return h("div.stack.narrow",
    heading("Job files", { about: "Keep jobs as code, or move them in. Nothing changes until you have seen the plan.", actions }),
    tabs("Source", [...PAGES].map(([page, [title]]) => [title, to(["files", page]), page === name])),
    await PAGES.get(name)[1]());
}

function exportDialog() {
  const fields = group({
    folder: folderName("Folder", "VIEW", { placeholder: "Everything" }),
    format: select("Format", [["yaml", "YAML"], ["json", "JSON"]]),
  })();
  const about = h("p", "The file holds what you may view, and no secret. With a folder, it holds only the jobs there.");
  return ask("Export", [about, fields], "Download", () => exportFile(fields.read()));
}

async function exportFile({ folder, format }) {
  const pages = [];
  do pages.push(await get("files/export", { folder, pageSize: 1000, pageToken: pages.at(-1)?.nextPageToken }));
  while (pages.at(-1).nextPageToken);
  const content = { ...pages[0].content, jobs: pages.flatMap((page) => page.content.jobs) };
  saveFile(new Blob(format === "json" ? [JSON.stringify(content, null, 2)] : pages.map((page) => page.text)), `jobs.${format}`);
}
