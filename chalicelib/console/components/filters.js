// Filters that live in the address.

import { debounced, h } from "../core/dom.js";
import { here, remember } from "../core/router.js";

export function filters(controls, changed) {
  const apply = () => {
    remember(Object.fromEntries([...node.elements].map((input) => [input.name, input.value.trim()])));
    changed();
  };
  const later = debounced(() => node.isConnected && apply());
  const node = h("form.filters", { role: "search", oninput: later, onsubmit: (event) => event.preventDefault() }, controls);
  for (const input of node.elements) input.value = here().query[input.name] ?? "";
  return node;
}

export const textFilter = (name, label, look = "short") =>
  h(`input.${look}`, { name, type: "search", placeholder: label, "aria-label": label, autocomplete: "off" });

export const choiceFilter = (name, label, choices) =>
  h("select", { name, "aria-label": label }, choices.map(([value, text]) => h("option", { value }, text)));

export const dateFilter = (name, label) => h("label", label, h("input", { name, type: "date", max: "9999-12-31" }));
