// Connections: where jobs connect to, and with which secret.

import { path, post } from "../core/api.js";
import { button } from "../components/buttons.js";
import { h } from "../core/dom.js";
import { adapted, group, only } from "../components/field-groups.js";
import { amount, check, secret, select, text } from "../components/fields.js";
import { NAME_COLUMN, registry } from "../components/registry.js";
import { toast } from "../components/toast.js";

const KINDS = { sql: "Database", http: "HTTP", smtp: "Mail server", aws: "AWS role" };

function fields(stored) {
  const is = (...kinds) => (field) => kinds.includes(field("kind"));
  const url = (placeholder) => text("URL", { mono: true, placeholder, hint: "Without the password." });
  const form = group(
    !stored && { name: text("Name", { span: 3 }) },
    { kind: select("Kind", stored ? [[stored.kind, KINDS[stored.kind]]] : Object.entries(KINDS)), description: text("Description") },
    only(is("sql"), { url: url("postgresql://user@host/database") }),
    only(is("http"), { url: url("https://api.example.com"), header: text("Header for the secret", { placeholder: "Authorization" }) }),
    only(is("smtp"), { url: url("smtps://user@mail.example.com"), from: text("Sender's address") }),
    only(is("aws"), { roleArn: text("Role", { mono: true, placeholder: "arn:aws:iam::123456789012:role/name" }) }),
    only(is("sql", "http", "smtp"),
      { secret: secret("Password or secret", { placeholder: stored?.hasSecret && "Unchanged", hint: "It is never shown again." }) },
      stored?.hasSecret && { forget: check("Remove the stored secret") }),
    { maxConcurrency: amount("Most runs at once", { span: 6, placeholder: "No limit", hint: "Further runs wait for their turn." }) });
  // `true` stands for the stored secret, so that its absence differs from it and is sent as null.
  const kept = ({ forget, ...body }) => ({ ...body, secret: body.secret ?? ((stored?.hasSecret && !forget) || undefined) });
  return adapted(form, (value) => value, kept)(stored);
}

async function trial({ name }) {
  const { ok, message } = await post(path`connections/${name}/test`);
  toast(`${name}: ${message}`, ok ? "good" : "bad");
}

export default () => registry({
  noun: "connection",
  about: "Databases, APIs, mail servers and AWS roles that jobs can use without seeing their secrets.",
  loss: "Its secret and the grants on it are deleted too.",
  columns: [
    NAME_COLUMN,
    ["Kind", (each) => KINDS[each.kind]],
    ["Address", (each) => h("code", each.url ?? each.roleArn), "minor wrap"],
    ["Secret", (each) => (each.hasSecret ? "Stored" : h("span.muted", "None")), "minor"],
    ["At once", (each) => each.maxConcurrency ?? h("span.muted", "No limit"), "minor"],
  ],
  tools: (each) => button("Test", () => trial(each), { tone: "small" }),
  fields,
});
