// Applies a YAML or JSON file, asking for the secrets that it names.

import { post } from "../core/api.js";
import { h } from "../core/dom.js";
import { group } from "../components/field-groups.js";
import { check, secret } from "../components/fields.js";
import { planView, planner, problemList } from "./file-plan.js";
import { fileText, lineButton } from "./file-text.js";
import { notice } from "../components/page.js";

const EXAMPLE = `id: shop
jobs:
  - name: warm the cache
    schedule: "*/15 * * * *"
    httpTarget: {url: "https://shop.example/warm"}`;

export function applyFile() {
  const secrets = new Map();
  const asked = h("div.fields");
  const section = h("section.section", { hidden: true }, h("h2", "Secrets"), asked);
  const fields = group({
    text: fileText("YAML or JSON", { placeholder: EXAMPLE }),
    prune: check("Prune", { span: 3, hint: "Delete what this file created and no longer lists. The file needs an `id`." }),
    takeOver: check("Take over", { span: 3, hint: "Become the author of others' schedules that would switch off." }),
  }, () => section)();

  function askFor(names) {
    for (const name of names.filter((each) => !secrets.has(each))) {
      secrets.set(name, asked.appendChild(secret(name, { span: 3 })()));
    }
    section.hidden = !secrets.size;
    secrets.get(names[0])?.querySelector("input").focus();
  }

  return planner(fields, async (applied) => {
    const { text, prune, takeOver } = fields.read();
    const variables = Object.fromEntries([...secrets].map(([name, field]) => [name, field.read()]));
    const plan = await post("files/plan", { text, prune, takeOver, variables });
    askFor(plan.missingVariables);
    if (!plan.problems.length) return planView(plan, { takeOver, variables }, applied);
    const others = plan.problems.filter((problem) => !problem.variable);
    return [
      plan.missingVariables.length > 0 &&
        notice("warn", "The file needs secrets.", `Type ${plan.missingVariables.join(", ")} above, and show the plan again.`),
      others.length > 0 && problemList(others, (line) => lineButton(fields, line)),
    ];
  });
}
