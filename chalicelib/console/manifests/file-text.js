// A field for a file's text, which is pasted or picked.

import { button } from "../components/buttons.js";
import { h } from "../core/dom.js";
import { area } from "../components/fields.js";
import { toast } from "../components/toast.js";

const BYTE_ORDER_MARKS = { "255,254": "utf-16le", "254,255": "utf-16be" };

export const fileText = (label, options) => (value) => {
  const node = area(label, { rows: 12, required: true, ...options })(value);
  const input = Object.assign(node.querySelector("textarea"), { wrap: "off" });
  const picker = h("input", { type: "file", hidden: true, onchange: pick });
  async function pick() {
    const [file] = picker.files;
    try {
      const bytes = new Uint8Array(await file.arrayBuffer());
      const encoding = BYTE_ORDER_MARKS[bytes.subarray(0, 2)] ?? "utf-8";
      // Read leniently, a file in another encoding would have its letters replaced without a word.
      input.value = new TextDecoder(encoding, { fatal: true }).decode(bytes);
      input.dispatchEvent(new Event("input", { bubbles: true }));
    } catch {
      toast(`${file.name} cannot be read as UTF-8; save it so, and choose it again.`, "bad");
    }
    picker.value = "";
  }
  const choose = button("Choose a file", () => picker.click(), { symbol: "folder", tone: "small", local: true });
  node.prepend(h("div.line", node.querySelector("label"), choose, picker));
  return node;
};

/** A button that selects that line of the file's text in `fields`. */
export const lineButton = (fields, line) => button(`Line ${line}`, () => {
  const input = fields.querySelector("textarea");
  const lines = input.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
  input.focus();
  input.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  input.scrollTop = ((line - 3) * input.scrollHeight) / lines.length;
}, { tone: "small", local: true });
