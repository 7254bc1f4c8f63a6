// Who holds which right on what.

import { path, post, remove } from "../core/api.js";
import { button } from "../components/buttons.js";
import { ask, confirm } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { group, only } from "../components/field-groups.js";
import { check, select } from "../components/fields.js";
import { empty, heading } from "../components/page.js";
import { folderName, loadPickers, userName } from "../components/pickers.js";
import { may, maySomewhere, me } from "../core/session.js";
import { pagedTable } from "../components/table.js";

const ON_FOLDERS = [
  ["VIEW", "VIEW: read jobs, runs and datasources"],
  ["RUN", "RUN: also run, schedule and pause"],
  ["EDIT", "EDIT: also create, change and delete"],
  ["MANAGE", "MANAGE: also grant rights"],
];
const ON_OTHERS = [["CONNECT", "CONNECT: use a connection"], ["USE", "USE: run in an environment"]];

export default () => [
  heading("Grants", { about: "A right on a folder holds for all below it.", actions: grantButton(null, "primary") }),
  h("div.panel", grantTable(null)),
];

export function grantButton(user, tone) {
  async function grant() {
    const pickers = await loadPickers();
    const fields = group(
      { user: userName("User"), right: select("Right", [...ON_FOLDERS, ...(me.admin ? ON_OTHERS : [])], { span: 6 }) },
      only((field) => ON_FOLDERS.some(([right]) => right === field("right")),
        only((field) => !field("everywhere"), { folder: folderName("Folder", "MANAGE", { span: 6 }) }),
        { everywhere: check("On every folder") }),
      only((field) => field("right") === "CONNECT", { connection: pickers.connection("Connection", null, null, { span: 6 }) }),
      only((field) => field("right") === "USE", { environment: pickers.environment("Environment", { span: 6 }) }),
    )({ user: user?.name });
    const withRoot = ({ everywhere, ...body }) => (everywhere ? { ...body, folder: "" } : body);
    await ask("Grant a right", fields, "Grant", () => post("grants", withRoot(fields.read())));
  }
  return maySomewhere("MANAGE") && button("Grant a right", grant, { symbol: "plus", tone });
}

function scope({ folder, connection, environment }) {
  if (folder !== null) return folder ? `The folder ${folder}` : "Every folder";
  return connection ? `The connection ${connection}` : `The environment ${environment}`;
}

export function grantTable(user) {
  const revoke = (grant) => confirm(`Revoke ${grant.right} from ${grant.user}?`, "Their schedules that need it will switch off or fail.",
    "Revoke", () => remove(path`grants/${grant.id}`));
  const revocable = (grant) => me.admin || (grant.folder !== null && may("MANAGE", grant.folder));
  const columns = [
    ...(user ? [] : [["User", (grant) => h("strong", grant.user), "wrap"]]),
    ["Right", (grant) => h("code", grant.right)],
    ["On", scope, "wrap"],
    ["Actions", (grant) => revocable(grant) && button("Revoke", () => revoke(grant), { tone: "small" }), "tools"],
  ];
  const none = empty("No grants", "Administrators hold every right. Everyone else holds only what is granted.");
  return pagedTable("grants", { user: user?.name }, columns, { none, noun: "grant" });
}
