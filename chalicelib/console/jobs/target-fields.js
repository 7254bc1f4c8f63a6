// The form of each kind of target.

import { h } from "../core/dom.js";
import { adapted, group, list, map, only, preserveOtherMembers, remark } from "../components/field-groups.js";
import { addresses, amount, area, check, json, select, text } from "../components/fields.js";
import { datasourceName, folderName, jobName } from "../components/pickers.js";

const METHODS = ["POST", "GET", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
const PLACEHOLDERS = "`{{slotwise.scheduledTime - 1d | date}}`, `{{slotwise.previousSlot}}`, `{{slotwise.lastSuccess}}` or `{{slotwise.runId}}`";

const placeholders = (where) => remark(`${where} can hold placeholders such as ${PLACEHOLDERS}.`);
const is = (name, ...values) => (field) => values.includes(field(name));

const http = (pickers) => adapted(
  group(
    { method: select("Method", METHODS, { span: 1 }), url: text("URL", { span: 5, mono: true, placeholder: "https://" }) },
    { connection: pickers.connection("Connection", "http", "None", { hint: "Adds its secret to the call." }) },
    { format: select("Body", [["none", "None"], ["json", "JSON"], ["text", "Text"]]) },
    only(is("format", "json"), { body: json("JSON body", { rows: 6 }) }),
    only(is("format", "text"), { body: area("Text body", { rows: 6, show: (body) => (typeof body === "string" ? body : "") }) }),
    { headers: map("Headers", "Add a header") },
    placeholders("The path, query, headers and body")),
  (target) => ({ ...target, format: target?.body == null ? "none" : typeof target.body === "string" ? "text" : "json" }),
  ({ format, ...target }) => target);

const LANGUAGES = [["python", "Python"], ["shell", "Shell"], ["r", "R"]];
const WAYS = [...LANGUAGES, ["line", "A command line"], ["program", "A program with arguments"]];

const script = (pickers) => adapted(
  group(
    { environment: pickers.environment("Environment"), language: select("Language", WAYS) },
    only(is("language", ...LANGUAGES.map(([name]) => name)), { code: area("Code", { rows: 10 }) }),
    only(is("language", "line"), { command: area("Command", { rows: 2 }) }),
    only(is("language", "program"), (target) => group({
      command: list("Program and arguments", text("Argument", { mono: true }), { "Add an argument": undefined }, { look: "pairs" }),
    })({ command: [target.command ?? ""].flat() })),
    { env: map("Variables", "Add a variable") },
    placeholders("Variables"),
    {
      useAccountHome: check("Run in the account's home directory", { span: 3, hint: "Otherwise `HOME` and the working directory are temporary." }),
      waitForBackground: check("Wait for background processes", { span: 3, hint: "Otherwise they are terminated when the script exits." }),
    }),
  (target) => ({ ...target, language: target?.command ? (Array.isArray(target.command) ? "program" : "line") : target?.language }),
  (target) => ("command" in target ? { ...target, language: undefined } : target));

const database = (pickers) => ({ connection: pickers.connection("Connection", "sql"), engine: pickers.engine("Engine") });

const publish = group({
  name: text("Datasource name", { span: 3 }),
  folder: folderName("Datasource folder", "EDIT", { placeholder: "The job's folder" }),
});

const TRANSACTION_HINT =
  "Turn it off for `VACUUM`, `CREATE INDEX CONCURRENTLY` or a procedure that commits. Each statement is then committed separately, and the script is not retried once one has been.";

const sqlScript = (pickers) => adapted(
  group(
    database(pickers),
    { sql: area("SQL", { rows: 10 }) },
    placeholders("SQL"),
    { transaction: check("Run in one transaction", { hint: TRANSACTION_HINT }) },
    { publishes: check("Publish the last result as a datasource") },
    only((field) => field("publishes"), { publish })),
  (target) => ({ transaction: true, ...target, publishes: Boolean(target?.publish) }),
  ({ publishes, ...target }) => target);

const datasources = (label, adder) => list(label, datasourceName("Datasource"), { [adder]: undefined }, { look: "pairs" });

const email = (pickers) => group({
  to: addresses("To", { span: 3, placeholder: "Addresses, with commas between" }),
  cc: addresses("Cc", { span: 3 }),
  subject: text("Subject"),
  text: area("Text", { rows: 5, mono: false }),
  attach: datasources("Attached as CSV", "Attach a datasource"),
  connection: pickers.connection("Send through", "smtp", "The installation's sender"),
}, placeholders("The subject and text"));

const aws = (pickers) => group({
  connection: pickers.connection("Connection", "aws"),
  region: text("Region", { span: 3, placeholder: "The installation's" }),
  service: text("Service", { span: 3, placeholder: "sqs" }),
  action: text("Action", { span: 3, placeholder: "SendMessage" }),
  parameters: json("Parameters", { hint: "JSON, as in the AWS API reference." }),
});

/** The form of the first of `shapes` whose field the value has. */
const oneOf = (shapes) => (value) => group(...shapes[Object.keys(shapes).find((name) => value[name] != null)])(value);

const caption = (words) => () => h("strong", words);

const node = oneOf({
  sql: [{ name: text("Table name", { span: 3 }), sql: area("SQL", { rows: 5 }) }],
  output: [{ output: text("Publish the table", { span: 3 }), publish }],
  refresh: [{ refresh: jobName("Refresh the import", { kinds: ["datasource"] }) }],
  runFlow: [{ runFlow: jobName("Run the flow", { kinds: ["flow"] }) }],
  runScript: [{ runScript: jobName("Run the script", { kinds: ["script", "sql_script"] }) }],
});

const NEW_NODES = {
  "Add SQL": { sql: "" },
  "Add an output": { output: "" },
  "Refresh an import": { refresh: "" },
  "Run a flow": { runFlow: "" },
  "Run a script": { runScript: "" },
};

const flow = (pickers) => group({
  sources: datasources("Sources", "Add a source"),
  nodes: list("Nodes", node, NEW_NODES, { ordered: true, hint: "They run in order. SQL reads the sources and earlier tables by name." }),
  engine: pickers.engine("Engine"),
  sampleRows: amount("Rows in a sample run", { span: 3, placeholder: "Default" }),
});

function flowGroup(pickers) {
  const cell = oneOf({
    job: [{ job: jobName("Job") }],
    scriptTarget: [caption("Script"), { scriptTarget: preserveOtherMembers(script(pickers)) }],
    emailTarget: [caption("Email"), { emailTarget: preserveOtherMembers(email(pickers)) }],
  });
  const cells = { "Add a job": { job: "" }, "Add a script": { scriptTarget: {} }, "Add an email": { emailTarget: {} } };
  const step = list(null, cell, cells, { look: "cells" });
  const hint = "Steps run in order, and the cells of a step side by side. If a cell fails, later steps are skipped.";
  const steps = list(null, step, { "Add a step": [{ job: "" }] }, { ordered: true, look: "steps", hint });
  return (target) => group({ steps })(target ?? { steps: [[{ job: "" }]] });
}

export const TARGET_FIELDS = {
  http,
  script,
  sql_script: sqlScript,
  datasource: (pickers) => group(database(pickers), { query: area("Query", { rows: 10 }) }, placeholders("The query")),
  flow,
  email,
  aws,
  flow_group: flowGroup,
};
