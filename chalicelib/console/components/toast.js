// Brief word of what just happened.

import { h } from "../core/dom.js";
import { icon } from "./icons.js";
import { notice } from "./page.js";

export const toasts = h("div.toasts", { "aria-live": "polite" });

/** A failure stays until it is dismissed. */
export function toast(text, tone = "good") {
  const dismiss = () => node.remove();
  const node = notice(tone, null, text, h("button.bare", { "aria-label": "Dismiss", onclick: dismiss }, icon("close")));
  toasts.append(node);
  if (toasts.children.length > 3) toasts.firstChild.remove();
  if (tone === "good") setTimeout(dismiss, 6000);
}
