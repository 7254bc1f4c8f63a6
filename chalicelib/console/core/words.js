// What the API's names are called on the screen.

export const KINDS = {
  http: { label: "HTTP call", tab: "HTTP", icon: "globe", field: "httpTarget", does: "Call a URL, signed." },
  script: { label: "Script", tab: "Scripts", icon: "code", field: "scriptTarget", does: "Run Python, R or a command." },
  sql_script: {
    label: "SQL script", tab: "SQL", icon: "database", field: "sqlScriptTarget", does: "Run SQL statements on a database.",
  },
  datasource: {
    label: "Import", tab: "Imports", icon: "table", field: "datasourceTarget", does: "Keep a query's rows as a datasource.",
  },
  flow: { label: "Flow", tab: "Flows", icon: "flow", field: "flowTarget", does: "Turn datasources into new ones with SQL." },
  email: { label: "Email", tab: "Emails", icon: "mail", field: "emailTarget", does: "Send mail, with data attached." },
  aws: { label: "AWS call", tab: "AWS", icon: "cloud", field: "awsTarget", does: "Make one AWS call under a role." },
  flow_group: {
    label: "Group", tab: "Groups", icon: "grid", field: "flowGroupTarget", does: "Run jobs in steps, side by side.",
  },
};

export const number = (value) => value.toLocaleString();

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const capital = (text) => text[0].toUpperCase() + text.slice(1).toLowerCase();

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 4);
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
