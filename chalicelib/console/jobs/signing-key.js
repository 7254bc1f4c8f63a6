// The keys that sign a job's calls and a webhook's events.

import { get, path, post } from "../core/api.js";
import { button } from "../components/buttons.js";
import { ask, inform, reveal, secretText } from "../components/dialog.js";
import { fill, h } from "../core/dom.js";
import { group } from "../components/field-groups.js";
import { duration } from "../components/fields.js";

export const KEY_ADVICE = "The receiver checks signatures with this key and any Standard Webhooks library.";

export async function signingKeyDialog(job) {
  const route = path`jobs/${job.id}/signing-key`;
  const shown = h("div", secretText((await get(route)).key));
  const rotate = button("Rotate the key", async () => {
    const made = await rotation(route);
    if (made) fill(shown, secretText(made.key));
  });
  return inform("Signing key", [h("p", KEY_ADVICE), shown, h("div", rotate)]);
}

export async function rotateWebhookKey(webhook) {
  const made = await rotation(path`webhooks/${webhook.name}/signing-key`);
  if (made) await reveal("The new signing key", `${KEY_ADVICE} It is shown only now.`, made.key);
}

function rotation(route) {
  const hint = "Until then both keys sign, so that the receiver can change over.";
  const fields = group({ keepOldFor: duration("Keep the old key for", { span: 6, hint }) })({ keepOldFor: "1d" });
  return ask("Rotate the key?", fields, "Rotate", () => post(route, fields.read()));
}
