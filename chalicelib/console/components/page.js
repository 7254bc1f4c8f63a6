// The pieces that screens are laid out with.

import { h } from "../core/dom.js";
import { icon } from "./icons.js";
import { to } from "../core/router.js";

export function heading(title, { trail = [], beside, about, actions } = {}) {
  const crumbs = trail.map(([text, href]) => [h("a", { href }, text), icon("right")]);
  return h("header.heading",
    h("div",
      crumbs.length > 0 && h("nav.trail", { "aria-label": "Breadcrumb" }, crumbs),
      h("div.title", h("h1", title), beside),
      about && h("p.muted", about)),
    actions && h("div.actions", actions));
}

export const panel = (title, body, actions) =>
  h("section.panel", h("header", h("h2", title), actions && h("div.actions", actions)), body);

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value === 0 || (value && value.length !== 0));
  return h("dl.facts", known.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

export const empty = (title, advice, action) => h("div.empty", h("strong", title), advice && h("p", advice), action);

export const loading = () => h("div.loading", { role: "status" }, icon("spin"), "Loading…");

/** The server's messages put names of fields and commands in backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h("code", part) : part));

export function notice(tone, title, text, action) {
  const symbol = { bad: "cross", warn: "warning", good: "check" }[tone] ?? "info";
  return h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" },
    icon(symbol),
    h("div", title && h("strong", title, " "), typeof text === "string" ? prose(text) : text),
    action);
}

export function tabs(label, entries) {
  const tab = ([text, href, current]) => h("a", { href, "aria-current": current && "page" }, text);
  return h("nav.tabs", { "aria-label": label }, entries.map(tab));
}

export const code = (text) => text && h("pre", { tabindex: 0 }, text);

export const twoLines = (first, second) => [h("div", first), second && h("div.sub", second)];

export const commas = (items) => items.map((item, place) => [place > 0 && ", ", item]);

export const jobLink = (name, id = name) => h("a", { href: to(["jobs", id]) }, name);
export const runLink = (id, text) => h("a", { href: to(["runs", id]) }, text);
export const datasourceLink = (name) => h("a", { href: to(["datasources", name]) }, name);
