// What surrounds every screen: the sections, the account, and the banner of a stopped scheduler.

import { get, ROOT } from "../core/api.js";
import { button, linkButton, menu } from "./buttons.js";
import { fill, h } from "../core/dom.js";
import { icon } from "./icons.js";
import { watch } from "../core/live.js";
import { notice } from "./page.js";
import { to } from "../core/router.js";
import { me, signOut } from "../core/session.js";
import { dayAndTime, ZONE } from "../core/time.js";
import { toasts } from "./toast.js";

const SECTIONS = {
  jobs: "Jobs", runs: "Runs", load: "Load", datasources: "Datasources", files: "Files", alerts: "Alerts", audit: "Audit",
};
const PARENTS = { new: "jobs", edit: "jobs", users: "admin" };
/** The tick comes every minute, so this is two that failed to. */
const SILENCE_SECONDS = 150;

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("slotwise theme") ?? "";

export const brand = () => h("span.brand", h("img", { src: new URL("console/icon.svg", ROOT), alt: "" }), h("span", "Slotwise"));

export function shell(main) {
  const sections = Object.entries({ ...SECTIONS, admin: me.admin ? "Administration" : "Access" });
  return [
    h("button.skip", { onclick: () => main.focus() }, "Skip to the content"),
    h("header.top",
      h("a", { href: "#/jobs", "aria-label": "Slotwise" }, brand()),
      h("nav", { "aria-label": "Sections" }, sections.map(([name, text]) => h("a", { href: to([name]) }, text))),
      h("span.zone", { title: "Times are shown in your browser's zone" }, icon("clock"), ZONE),
      menu([icon("user"), h("span.who", me.name ?? "Account")], [
        me.name && linkButton("Tokens and rights", to(["users", me.name])),
        button("Light or dark", switchTheme, { local: true }),
        button("Sign out", signOut, { local: true }),
      ])),
    banner(),
    main,
    toasts,
  ];
}

export function markSection(section = "jobs") {
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.hash === to([PARENTS[section] ?? section]) ? "page" : null;
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("slotwise theme", (root.dataset.theme = next === system ? "" : next));
}

function banner() {
  const node = h("aside.banner", { "aria-label": "Scheduler" });
  const update = async () => fill(node, await get("health").then(silence, (problem) => notice("bad", null, problem.message)));
  update();
  watch(node, update, 15);
  return node;
}

function silence({ lastTickAgeSeconds: age }) {
  if (age !== null && age < SILENCE_SECONDS) return null;
  const when = age === null ? "yet" : `since ${dayAndTime(Date.now() - age * 1000)}`;
  const advice = "Schedules do not fire until it does. Check that `slotwise serve` or the stack's tick is running.";
  return notice("warn", `The scheduler has not ticked ${when}.`, advice);
}
