// Environments: where scripts run.

import { h } from "../core/dom.js";
import { folded, group, map } from "../components/field-groups.js";
import { amount, MASK, secret, text } from "../components/fields.js";
import { NAME_COLUMN, registry } from "../components/registry.js";

const fields = (stored) => group(
  !stored && { name: text("Name") },
  {
    description: text("Description"),
    osUser: text("Account on this machine", { placeholder: "The server's own", hint: "Only one with another account can be granted to users." }),
    secrets: map("Secrets", "Add a secret", { value: secret("Value", { span: 4, required: true }), hint: "Scripts get them as variables. They are never shown again." }),
  },
  folded("On AWS", {
    image: text("Image", { mono: true, placeholder: "python:3.15" }),
    cpu: amount("CPU units", { span: 3, hint: "1024 is one vCPU." }),
    memory: amount("Memory, MiB", { span: 3 }),
    roleArn: text("Task role", { mono: true }),
  }),
)(stored && { ...stored, secrets: Object.fromEntries(stored.secretNames.map((name) => [name, MASK])) });

/** A stored secret's row keeps its name: under another, the stand-in would be saved as the secret. */
function withFixedNames(stored) {
  const node = fields(stored);
  for (const input of node.querySelectorAll("[data-name=key] input")) input.readOnly = true;
  return node;
}

const place = (each) => (each.image ? [h("code", each.image), ` · ${each.cpu / 1024} vCPU, ${each.memory} MiB`] : `This machine, as ${each.osUser ?? "the server's account"}`);

export default () => registry({
  noun: "environment",
  about: "Where scripts run: a process on this machine, or a container on AWS.",
  loss: "Its secrets and the grants on it are deleted too.",
  columns: [NAME_COLUMN, ["Runs on", place, "wrap"], ["Secrets", (each) => each.secretNames.join(", ") || h("span.muted", "None"), "minor wrap"]],
  fields: withFixedNames,
});
