// What a job does, for reading.

import { h } from "../core/dom.js";
import { asText } from "../core/json.js";
import { code, commas, datasourceLink, facts, jobLink } from "../components/page.js";
import { stepGrid } from "./step-grid.js";
import { count, KINDS } from "../core/words.js";

const lines = (entries, between) => Object.entries(entries).map((pair) => h("div", h("code", pair.join(between))));
const datasources = (names) => commas(names.map(datasourceLink));

const VIEWS = {
  http: ({ method, url, connection, headers, body }) => [
    facts({ Request: h("code", `${method} ${url}`), Connection: connection, Headers: lines(headers, ": ") }),
    body !== null && code(asText(body, 2)),
  ],
  script: (script) => [
    facts({
      Environment: script.environment,
      Language: script.language,
      Variables: lines(script.env, "="),
      Directory: script.useAccountHome && "The account's home",
      Background: script.waitForBackground && "Waits for background processes",
    }),
    code(script.code ?? (script.command && asText(script.command))),
  ],
  sql_script: ({ connection, engine, publish, sql, transaction }) => [
    facts({
      Connection: connection,
      Engine: engine,
      Commits: !transaction && "Each statement separately",
      Publishes: publish && datasourceLink(publish.name),
    }),
    code(sql),
  ],
  datasource: ({ connection, engine, query }, job) => [
    facts({ Connection: connection, Engine: engine, Publishes: datasourceLink(job.name) }),
    code(query),
  ],
  flow: ({ sources, engine, sampleRows, nodes }) => [
    facts({ Sources: datasources(sources), Engine: engine, Sample: count(sampleRows, "row") }),
    h("ol.nodes", nodes.map((node) => h("li", flowNode(node)))),
  ],
  email: ({ to, cc, subject, attach, connection, text }) => [
    facts({ To: to.join(", "), Cc: cc.join(", "), Subject: subject, Attached: datasources(attach), Connection: connection }),
    code(text),
  ],
  aws: ({ service, action, connection, region, parameters }) => [
    facts({ Call: h("code", `${service} ${action}`), Connection: connection, Region: region }),
    code(asText(parameters, 2)),
  ],
  flow_group: ({ steps }) => (steps.length ? stepGrid(steps, groupCell) : h("p.muted", "No steps yet.")),
};

export const targetView = (job) => VIEWS[job.kind](job[KINDS[job.kind].field], job);

function flowNode(node) {
  if (node.sql) return [h("strong", node.name), code(node.sql)];
  if (node.output) return ["Publish ", h("strong", node.output), " as ", datasourceLink(node.publish.name)];
  return [node.refresh ? "Refresh " : "Run ", jobLink(node.refresh ?? node.runFlow ?? node.runScript)];
}

function groupCell({ job, scriptTarget, emailTarget }) {
  if (job) return h("div.cell", jobLink(job));
  const [label, view] = scriptTarget ? ["Script", VIEWS.script(scriptTarget)] : [`Email: ${emailTarget.subject}`, VIEWS.email(emailTarget)];
  return h("details.cell", h("summary", label), h("div.stack", view));
}
