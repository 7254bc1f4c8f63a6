// Signs in, then shows the screen that the address names.

import { credentials } from "./core/api.js";
import { button, linkButton } from "./components/buttons.js";
import { fill, h } from "./core/dom.js";
import { empty, loading, prose } from "./components/page.js";
import { here } from "./core/router.js";
import { loadSession } from "./core/session.js";
import { markSection, shell } from "./components/shell.js";
import { redeem, resumeSession, signInAgain, signInScreen } from "./admin/sign-in.js";
import { mayLeave, unsaved } from "./core/unsaved.js";

/** The module for each section: without a name after it, and with one. */
const SCREENS = new Map(Object.entries({
  jobs: ["jobs/jobs", "jobs/job"],
  new: ["jobs/job-kinds", "jobs/job-editor"],
  edit: [null, "jobs/job-editor"],
  runs: ["runs/runs", "runs/run"],
  load: ["schedules/load"],
  datasources: ["data/datasources", "data/datasource"],
  files: ["manifests/files", "manifests/files"],
  alerts: ["admin/deliveries"],
  audit: ["admin/audit"],
  admin: ["admin/admin", "admin/admin"],
  users: [null, "admin/user"],
}));

const main = h("main", { tabindex: -1 });
let latest = 0;

async function show() {
  const mine = ++latest;
  for (const open of document.querySelectorAll("dialog")) open.close();
  if (here().parts[0] === "sign-in") {
    const problem = await redeem(here().parts[1]);
    if (problem && !credentials.read()) return signIn(problem);
    main.remove();
  }
  if (!credentials.read()) return signIn();
  // The old screen stays until the new one has loaded, and its buttons must not repeat the action that left it.
  main.inert = true;
  const slow = setTimeout(() => mine === latest && fill(main, loading()), 200);
  const screen = await draw(here()).catch(failure);
  clearTimeout(slow);
  if (mine !== latest) return;
  main.inert = false;
  if (!main.isConnected) fill(document.body, shell(main));
  markSection(here().parts[0]);
  fill(main, screen);
  document.title = [main.querySelector("h1")?.textContent, "Slotwise"].filter(Boolean).join(" · ");
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function draw({ parts: [section = "jobs", name], query }) {
  const file = SCREENS.get(section)?.[name === undefined ? 0 : 1];
  const [module] = await Promise.all([file && import(`./${file}.js`), loadSession()]);
  return module ? module.default({ section, name, query }) : failure({ status: 404, message: "There is no such page." });
}

function failure(problem) {
  const missing = problem.status === 404;
  const way = missing ? linkButton("Go to the jobs", "#/jobs") : button("Try again", () => location.reload());
  return h("div.panel", empty(h("h1", missing ? "Not found" : "This page could not be shown"), prose(problem.message), way));
}

function signIn(problem) {
  latest++;
  document.title = "Sign in · Slotwise";
  fill(document.body, signInScreen(problem, show));
  document.querySelector("input").focus();
}

addEventListener("hashchange", async ({ oldURL }) => {
  const [section, linkCode] = here().parts;
  if (section === "sign-in" && unsaved()) return redeem(linkCode, oldURL).then(resumeSession);
  if (await mayLeave(oldURL)) show();
});
addEventListener("signed-out", ({ detail: { problem, method } }) => {
  const wasSignedIn = Boolean(credentials.read());
  credentials.forget();
  // Polling goes on failing, and must not reopen a dialog that the user closed in order to copy their text.
  if (unsaved()) return (wasSignedIn || method !== "GET") && signInAgain();
  if (wasSignedIn || main.isConnected) signIn(problem);
});
credentials.watch(() => (unsaved() ? resumeSession() : location.reload()));
show();
