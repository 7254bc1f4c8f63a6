// The first step of a new job.

import { h } from "../core/dom.js";
import { icon } from "../components/icons.js";
import { heading } from "../components/page.js";
import { to } from "../core/router.js";
import { KINDS } from "../core/words.js";

export default function jobKinds({ query }) {
  const card = ([name, kind]) =>
    h("a.panel", { href: to(["new", name], query) }, icon(kind.icon), h("strong", kind.label), h("span.muted", kind.does));
  return h("div.stack.narrow",
    heading("New job", { trail: [["Jobs", "#/jobs"]], about: "What should it do?" }),
    h("div.kinds", Object.entries(KINDS).map(card)));
}
