// Webhooks: where the events of all jobs are sent.

import { path, post } from "../core/api.js";
import { button } from "../components/buttons.js";
import { reveal } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { group } from "../components/field-groups.js";
import { checks, text } from "../components/fields.js";
import { NAME_COLUMN, registry } from "../components/registry.js";
import { to } from "../core/router.js";
import { KEY_ADVICE, rotateWebhookKey } from "../jobs/signing-key.js";
import { toast } from "../components/toast.js";

const EVENTS = ["job.failed", "job.missed", "job.late", "job.recovered", "job.switched-off"];

async function test({ name }) {
  await post(path`webhooks/${name}/test`);
  toast(["A test event is on its way. ", h("a", { href: to(["alerts"], { webhook: name }) }, "See how it fares")]);
}

export default () => registry({
  noun: "webhook",
  about: "Each gets a signed POST when a job fails, is missed or late, recovers or switches off.",
  loss: "It gets no more events, and its key is lost.",
  columns: [NAME_COLUMN, ["URL", (each) => h("code", each.url), "minor wrap"], ["Events", (each) => each.events.join(", ") || "All", "minor wrap"]],
  tools: (each) => [button("Test", () => test(each), { tone: "small" }), button("Rotate key", () => rotateWebhookKey(each), { tone: "small" })],
  created: (made) => reveal("The signing key", `${KEY_ADVICE} It is shown only now.`, made.signingKey),
  fields: (stored) => group(
    !stored && { name: text("Name") },
    {
      url: text("URL", { mono: true, placeholder: "https://" }),
      description: text("Description"),
      events: checks("Events", EVENTS, { hint: "With none chosen, it gets them all." }),
    })(stored),
});
