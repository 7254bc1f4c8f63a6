// The list of users.

import { badge } from "../components/badges.js";
import { h } from "../core/dom.js";
import { group } from "../components/field-groups.js";
import { check, text } from "../components/fields.js";
import { twoLines } from "../components/page.js";
import { registry } from "../components/registry.js";
import { to } from "../core/router.js";
import { linkButtonFor } from "./tokens.js";

export const roleOf = (user) => [user.admin && "Administrator", user.serviceAccount && "Service account"].filter(Boolean).join(", ") || "Person";

export const userBadge = (user) => (user.active ? badge("good", "check", "Active") : badge("plain", "stop", "Deactivated"));

export default () => registry({
  noun: "user",
  about: "People and programs. A new user holds no rights until they are granted some.",
  loss: "Their tokens stop working, and their schedules switch off at the next slot. To keep those running, take them over first, on the user's page.",
  columns: [
    ["Name", (user) => twoLines(h("a", { href: to(["users", user.name]) }, user.name), user.email), "lead"],
    ["Role", roleOf, "minor"],
    ["State", userBadge],
  ],
  tools: (user) => linkButtonFor(user, "small"),
  fields: (user) => group(
    !user && { name: text("Name") },
    {
      email: text("Email", { hint: "Where the alerts of their schedules go." }),
      admin: check("Administrator", { hint: "Holds every right." }),
      serviceAccount: check("Service account", { hint: "A program rather than a person." }),
      active: check("Active", { hint: "If not, their tokens and schedules stop working." }),
    })(user ?? { active: true }),
});
