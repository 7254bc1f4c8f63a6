// Submits a form, and shows each of the server's errors at the field that it names.

import { fill, h, newId } from "../core/dom.js";
import { notice, prose } from "./page.js";

export function form(body, verb, submit, { tone = "primary", others } = {}) {
  const trouble = h("div.trouble");
  const save = h(`button.${tone}`, { type: "submit" }, verb);
  async function onsubmit(event) {
    event.preventDefault();
    if (save.ariaBusy) return;
    save.ariaBusy = "true";
    clearFaults(node);
    fill(trouble);
    try {
      await submit();
    } catch (problem) {
      fill(trouble, showFaults(node, problem).map((message) => notice("bad", null, message)));
      trouble.scrollIntoView({ block: "nearest" });
      node.querySelector("[aria-invalid]")?.focus();
    }
    save.ariaBusy = null;
  }
  const node = h("form.form", { onsubmit, novalidate: true }, h("div.body.stack", body), trouble, h("footer", others, save));
  return node;
}

export function pathOf(node) {
  const names = [];
  for (let at = node; at; at = at.parentElement) if (at.dataset.name) names.unshift(at.dataset.name);
  return names.join(".");
}

export function clearFaults(root) {
  for (const fault of root.querySelectorAll(".fault")) fault.remove();
  for (const input of root.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
}

/** Returns the messages that belong to no field on show. */
export function showFaults(root, problem) {
  if (!problem.errors?.length) return [problem.message];
  const places = [...root.querySelectorAll("[data-name]")].filter((node) => !node.closest("[hidden]"));
  return problem.errors.flatMap(({ field, message }) => {
    const place = places.findLast((node) => `${field}.`.startsWith(`${pathOf(node)}.`));
    if (!place) return [`\`${field}\`: ${message}`];
    const exact = pathOf(place) === field && place.matches(".field");
    const fault = h("p.fault", { id: newId(), role: "alert" }, prose(exact ? message : `\`${field}\`: ${message}`));
    place.append(fault);
    place.closest("details")?.setAttribute("open", "");
    const input = place.querySelector("input, select, textarea");
    input?.setAttribute("aria-invalid", "true");
    input?.setAttribute("aria-errormessage", fault.id);
    return [];
  });
}
