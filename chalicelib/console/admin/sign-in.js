// Signing in with a one-time link or a token.

import { credentials, get, post } from "../core/api.js";
import { ask } from "../components/dialog.js";
import { h } from "../core/dom.js";
import { secret } from "../components/fields.js";
import { form } from "../components/form.js";
import { code, notice } from "../components/page.js";
import { me } from "../core/session.js";
import { brand } from "../components/shell.js";
import { toast } from "../components/toast.js";

/** Returns the problem, if there is one. */
export async function redeem(linkCode = "", returnUrl = "#/jobs") {
  history.replaceState(null, "", returnUrl);
  try {
    const { token, id } = await post("sign-in", undefined, { token: linkCode });
    credentials.write({ token, id });
  } catch (problem) {
    if (credentials.read()) toast(problem.message, "warn");
    return problem;
  }
}

const findSignInDialog = () => document.querySelector("dialog:has(.sign-in-again)");

/** Asks for new credentials in a dialog, so that the unsaved changes behind it stay on the page. */
export function signInAgain() {
  if (findSignInDialog()) return;
  const field = secret("Sign-in link or token", { required: true })();
  const advice = `Your sign-in has ended, and your changes are still on this page. Sign in as ${me.name}, here or in another tab, then save again.`;
  ask("Sign in again", [h("p.sign-in-again", advice), field], "Sign in", async () => {
    const [text, linkCode] = field.read().trim().split("#/sign-in/");
    const { token, id } = linkCode ? await post("sign-in", undefined, { token: linkCode }) : { token: text };
    const user = await get("me", {}, { token });
    if (user.id !== me.id) throw new Error(`That signs in ${user.name}; use a link or token of ${me.name}.`);
    credentials.write({ token, id });
  });
}

/** Handles credentials that changed while there are unsaved changes. The page is reloaded only for another user. */
export async function resumeSession() {
  const user = credentials.read() && (await get("me").catch(() => null));
  if (!user) signInAgain();
  else if (user.id === me.id) findSignInDialog()?.close();
  else location.reload();
}

export function signInScreen(problem, done) {
  const field = secret("Or paste a token", { placeholder: "sw_…" })();
  async function submit() {
    const token = field.read()?.trim() ?? "";
    await get("me", {}, { token });
    credentials.write({ token });
    await done();
  }
  const body = [
    brand(),
    h("h1", "Sign in"),
    problem && notice("warn", null, problem.message),
    h("p", "Open a one-time link from an administrator. Where Slotwise runs, this prints one:"),
    code("slotwise users link"),
    field,
  ];
  return h("main.sign-in", h("div.panel", form(body, "Sign in", submit)));
}
