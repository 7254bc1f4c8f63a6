// Administration. Others get the pages that show what they may use.

import { Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { to } from "../core/router.js";
import { me } from "../core/session.js";
import { capital } from "../core/words.js";

const PAGES = ["users", "grants", "connections", "environments", "calendars", "webhooks", "settings"];
const FOR_ADMINISTRATORS = ["users", "webhooks", "settings"];

export default async function admin({ name }) {
  const pages = PAGES.filter((page) => me.admin || !FOR_ADMINISTRATORS.includes(page));
  const current = name ?? pages[0];
  if (!pages.includes(current)) throw new Problem({ status: 404, detail: "There is no such page that you may view." });
  const link = (page) => h("li", h("a", { href: to(["admin", page]), "aria-current": page === current && "page" }, capital(page)));
  const { default: draw } = await import(`./${current}.js`);
  return h("div.with-side", h("nav.side", { "aria-label": "Administration" }, h("ul", pages.map(link))), h("div.stack", await draw()));
}
