// The installation's settings.

import { get, patch } from "../core/api.js";
import { h } from "../core/dom.js";
import { group, section } from "../components/field-groups.js";
import { amount, text, words } from "../components/fields.js";
import { form } from "../components/form.js";
import { mergePatch } from "../core/json.js";
import { heading } from "../components/page.js";
import { loadPickers, zoneName } from "../components/pickers.js";
import { toast } from "../components/toast.js";
import { guard, saveWithConflictReview } from "../core/unsaved.js";

export default async function settings() {
  const [stored, pickers] = await Promise.all([get("settings"), loadPickers()]);
  const fields = group(
    {
      timeZone: zoneName("Time zone", { required: true, hint: "Changing it moves every schedule that has no zone of its own." }),
      publicUrl: text("Public URL", { span: 3, placeholder: "Where it is served", hint: "For links in alerts, and for callbacks." }),
      workerCapacity: amount("Worker capacity", { span: 3, hint: "More starts than this make a minute crowded." }),
      historyDays: amount("Days of history", { span: 3, required: true, hint: "Of runs. The audit log is kept for ever." }),
    },
    section("Mail", {
      mailConnection: pickers.connection("Sender", "smtp", "None, or SES on AWS"),
      allowedMailDomains: words("Allowed mail domains", { span: 3, hint: "Where users may send mail, besides to each other." }),
    }),
    section("Network", {
      allowedNetworks: words("Allowed networks", { hint: "Private addresses that anyone's jobs may call, such as `10.1.0.0/16`." }),
    }))(stored);
  let [before, current] = [fields.read(), stored];
  const saved = guard(fields);
  async function save() {
    const after = fields.read();
    const changes = mergePatch(before, after);
    const updated = await saveWithConflictReview("settings", current, changes, ({ revision }) => patch("settings", changes, { revision }));
    if (!updated) return;
    [before, current] = [after, updated];
    saved();
    toast("Saved the settings.");
  }
  return [heading("Settings"), h("div.panel.narrow", form(fields, "Save", save))];
}
