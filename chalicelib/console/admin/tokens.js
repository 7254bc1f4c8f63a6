// A user's tokens and sign-in links.

import { credentials, path, post, remove, ROOT } from "../core/api.js";
import { button } from "../components/buttons.js";
import { ask, confirm, reveal } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { group } from "../components/field-groups.js";
import { duration, text } from "../components/fields.js";
import { empty, panel, twoLines } from "../components/page.js";
import { to } from "../core/router.js";
import { pagedTable } from "../components/table.js";
import { clock, relative } from "../core/time.js";

export const linkButtonFor = (user, tone) => button("Sign-in link", async () => {
  const { code, expireTime, url, usesPublicUrl } = await post(path`users/${user.name}/sign-in-link`);
  const advice = `Whoever opens it is signed in as ${user.name}. It works once, until ${clock(expireTime)}.`;
  // Without `publicUrl`, `url` has the address that the server listens on, which a proxy or tunnel may hide.
  await reveal(`Sign-in link for ${user.name}`, advice, usesPublicUrl ? url : ROOT + to(["sign-in", code]));
}, { tone, refusal: !user.active && "The user is deactivated." });

export function tokenPanel(user) {
  const route = path`users/${user.name}/tokens`;
  async function create() {
    const fields = group({
      description: text("Where it is used", { span: 4 }),
      expiresIn: duration("Expires in", { placeholder: "Never" }),
    })({ expiresIn: "90d" });
    const made = await ask("New token", fields, "Create", () => post(route, fields.read()));
    if (made) await reveal("The new token", "Copy it now; it is not shown again.", made.token);
  }
  const revoke = (token) => confirm("Revoke this token?", "Whatever uses it is shut out at once.", "Revoke", () => remove(`${route}/${token.id}`));
  const columns = [
    ["Token", (token) => twoLines(token.description || h("code", token.id), token.id === credentials.read().id && "This browser"), "wrap"],
    ["Created", (token) => relative(token.createTime), "minor"],
    ["Expires", (token) => relative(token.expireTime) ?? "Never"],
    ["Actions", (token) => button("Revoke", () => revoke(token), { tone: "small" }), "tools"],
  ];
  const none = empty("No tokens", "Programs and the command line sign in with a token.");
  return panel("Tokens", pagedTable(route, {}, columns, { none, noun: "token" }), button("New token", create, { symbol: "plus", tone: "small" }));
}
