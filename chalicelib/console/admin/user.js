// One user: their rights, their tokens and the schedules that they answer for.

import { get, patch, path, post } from "../core/api.js";
import { button } from "../components/buttons.js";
import { ask, inform } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { group } from "../components/field-groups.js";
import { text as textField } from "../components/fields.js";
import { grantButton, grantTable } from "./grants.js";
import { JOB_COLUMNS } from "../jobs/job-columns.js";
import { empty, heading, jobLink, panel, prose } from "../components/page.js";
import { me } from "../core/session.js";
import { pagedTable, table } from "../components/table.js";
import { toast } from "../components/toast.js";
import { linkButtonFor, tokenPanel } from "./tokens.js";
import { roleOf, userBadge } from "./users.js";
import { count } from "../core/words.js";

export default async function userScreen({ name }) {
  const user = await get(path`users/${name}`);
  const none = empty("No schedules", "Whoever sets a schedule becomes its author, and it runs with their rights.");
  const schedules = pagedTable(path`users/${name}/schedules`, {}, JOB_COLUMNS, { none, noun: "schedule", size: 20 });
  const about = [roleOf(user), user.email].filter(Boolean).join(" · ");
  return h("div.stack",
    heading(user.name, { trail: me.admin ? [["Users", "#/admin/users"]] : [], beside: userBadge(user), about, actions: linkButtonFor(user) }),
    h("div.columns.even", panel("Rights", grantTable(user), grantButton(user, "small")), tokenPanel(user)),
    panel("Schedules", schedules, me.admin && user.id !== me.id && button("Take over", () => takeOver(user), { tone: "small" })));
}

async function takeOver(user) {
  const text = `You become the author of all of ${user.name}'s schedules, and they run with your rights from now on.`;
  let taken = 0;
  const hint = "You have no address yet. The failure alerts of these schedules go to their author.";
  const fields = group(!me.email && { email: textField("Your email address", { hint }) })();
  const last = await ask("Take over the schedules?", [h("p", text), !me.email && fields], "Take over", async () => {
    const { email } = fields.read();
    if (email) me.email = (await patch(path`users/${me.name}`, { email })).email;
    for (;;) {
      const result = await post(path`users/${user.name}/take-over`);
      taken += result.taken.length;
      if (result.complete || !result.taken.length) return result;
    }
  });
  if (!last) return;
  const summary = `Took over ${count(taken, "schedule")}`;
  if (!last.complete) toast(`${summary}. Time ran out before the rest; try again.`, "warn");
  else if (!last.left.length) toast(`${summary}.`);
  if (!last.left.length) return;
  inform(summary, table([["Left alone", (each) => jobLink(each.job), "wrap"], ["Why", (each) => prose(each.why), "wrap"]], last.left));
}
