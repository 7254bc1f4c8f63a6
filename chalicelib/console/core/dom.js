// Builds elements. Strings become text nodes and nothing parses markup, so users' text stays text.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** h("a.quiet", { href }, "Text"). The attributes may be left out, and so may children that are false or null. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice("on".length), value);
    else if (value === false || value == null) continue;
    else node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...present(children));
  return node;
}

/** Keeps the keyboard's place while `redraw` replaces what is inside `node`. */
export function keepingFocus(node, redraw) {
  const stops = () => [...node.querySelectorAll("a, button, input, summary, [tabindex]")];
  const place = stops().indexOf(document.activeElement);
  redraw();
  if (place >= 0 && !node.contains(document.activeElement)) stops()[place]?.focus({ preventScroll: true });
}

let ids = 0;
export const newId = () => `id-${++ids}`;

export function debounced(action, ms = 200) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, ms);
  };
}
