// Buttons that wait for their work and report its failure.

import { h } from "../core/dom.js";
import { icon } from "./icons.js";
import { refresh } from "../core/live.js";
import { toast } from "./toast.js";

/** `refusal` disables it and says why. `bare` shows only the icon. `local` work changes nothing on the server. */
export function button(label, action, { symbol, tone, refusal, bare, local } = {}) {
  async function onclick() {
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    try {
      await action();
    } catch (problem) {
      toast(problem.message, "bad");
    }
    node.ariaBusy = null;
    if (!local) refresh();
  }
  const node = h(["button", tone, bare && "bare"].filter(Boolean).join("."),
    { type: "button", onclick, disabled: Boolean(refusal), title: refusal || (bare && label), "aria-label": bare && label },
    symbol && icon(symbol),
    !bare && label);
  return node;
}

export function linkButton(label, href, { symbol, tone, refusal } = {}) {
  if (refusal) return button(label, null, { symbol, tone, refusal });
  return h(tone ? `a.button.${tone}` : "a.button", { href }, symbol && icon(symbol), label);
}

export function menu(label, entries) {
  const list = h("div.entries", { onclick: () => close() }, entries);
  const summary = h("summary.button", label, icon("down"));
  const node = h("details.menu", { onkeydown: (event) => event.key === "Escape" && close() }, summary, list);
  function close() {
    if (!document.querySelector("dialog")) summary.focus();
    node.open = false;
  }
  return node;
}

// By the second click of a double click, the first may have completed and put another button under the pointer, such as
// Resume for Pause. A held Enter key repeats in the same way, so both are dropped for the whole page.
function dropRepeatedActivation(event) {
  const isRepeat = event.type === "click" ? event.detail > 1 : event.repeat && event.key === "Enter";
  if (!isRepeat || !event.target.closest(event.type === "click" ? "button, a" : "button, a, input")) return;
  event.preventDefault();
  event.stopPropagation();
}

for (const type of ["click", "keydown"]) addEventListener(type, dropRepeatedActivation, { capture: true });

addEventListener("click", (event) => {
  for (const open of document.querySelectorAll("details.menu[open]")) open.open = open.contains(event.target);
});
