// Modal dialogs. Each resolves to its result, or to undefined if it was dismissed.

import { button } from "./buttons.js";
import { h, newId } from "../core/dom.js";
import { form } from "./form.js";
import { code } from "./page.js";

/** `draw` is given the function that closes it. */
export function dialog(title, draw, { wide } = {}) {
  return new Promise((resolve) => {
    const id = newId();
    const close = (result) => {
      node.close();
      node.remove();
      resolve(result);
    };
    async function requestClose(event) {
      event?.preventDefault();
      if (!node.matches(".edited") || (await confirmDiscard())) close();
    }
    const oninput = () => node.classList.add("edited");
    const node = h(wide ? "dialog.wide" : "dialog", { "aria-labelledby": id, oninput, oncancel: requestClose, onclose: () => close() });
    const dismiss = button("Close", requestClose, { symbol: "close", bare: true, local: true });
    node.append(h("header", h("h2", { id }, title), dismiss), draw(close));
    document.body.append(node);
    node.showModal();
    node.querySelector("input:not([readonly]), textarea, select, footer button:last-child")?.focus();
  });
}

export const confirmDiscard = () => dialog("Leave without saving?", (close) => h("div.form",
  h("p.body", "Your changes will be lost."),
  h("footer",
    button("Discard the changes", () => close(true), { tone: "danger", local: true }),
    button("Keep editing", () => close(), { local: true }))));

export const cancel = (close) => button("Cancel", () => close(), { local: true });

/** Stays open, with the server's reasons, until `save` succeeds with anything but false. */
export function ask(title, body, verb, save, { tone, wide } = {}) {
  const submit = (close) => async () => {
    const result = await save();
    if (result !== false) close(result ?? true);
  };
  return dialog(title, (close) => form(body, verb, submit(close), { tone, others: cancel(close) }), { wide });
}

export const confirm = (title, text, verb, action) => ask(title, h("p", text), verb, action, { tone: "danger" });

export function inform(title, body, options) {
  const done = (close) => button("Done", () => close(), { tone: "primary", local: true });
  return dialog(title, (close) => h("div.form", h("div.body.stack", { tabindex: 0 }, body), h("footer", done(close))), options);
}

export function secretText(secret) {
  const text = code(secret);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(text);
    // Browsers offer no clipboard on plain HTTP, except on loopback.
    copy.textContent = await (navigator.clipboard?.writeText(secret) ?? Promise.reject()).then(() => "Copied", () => "Selected");
  }, { local: true });
  return h("div.secret", text, copy);
}

export const reveal = (title, advice, secret) => inform(title, [h("p", advice), secretText(secret)]);
