// A run's log, followed until it is complete.

import { get, path } from "../core/api.js";
import { button } from "../components/buttons.js";
import { fill, h } from "../core/dom.js";
import { saveFile } from "../core/download.js";
import { watch } from "../core/live.js";
import { panel } from "../components/page.js";

const COLOURS = /\u001b\[[0-9;]*m/g;

export function runLog(run) {
  const text = h("pre.log", { tabindex: 0, role: "log", "aria-label": "Log", "aria-live": "off" });
  const status = h("span.sub", { role: "status" });
  const save = () => saveFile(new Blob([text.textContent]), `${run.id}.log`);
  const node = panel("Log", text, [status, button("Download", save, { symbol: "download", tone: "small", local: true })]);
  let offset = 0;
  async function follow() {
    try {
      const part = await get(path`runs/${run.id}/log`, { offset });
      const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 24;
      if (part.text) text.append(part.text.replace(COLOURS, ""));
      if (atEnd) text.scrollTop = text.scrollHeight;
      offset = part.nextOffset;
      fill(status, !part.complete && "Following…");
      text.dataset.empty = part.complete ? "This run wrote nothing." : "Nothing yet.";
      return part.complete;
    } catch (problem) {
      fill(status, problem.message);
    }
  }
  follow().then((complete) => {
    if (complete) return;
    const stop = watch(node, async () => (await follow()) && stop(), 1);
  });
  return node;
}
