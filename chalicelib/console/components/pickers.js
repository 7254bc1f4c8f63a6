// Fields that choose among the things in the installation.

import { all, take } from "../core/api.js";
import { select, text } from "./fields.js";
import { folders, may } from "../core/session.js";

const names = (items) => items.map((item) => item.name);

/** The pickers that need their choices before they are drawn. */
export async function loadPickers() {
  const [connections, environments, calendars] = await Promise.all(
    ["connections", "environments", "calendars"].map((route) => all(route)));
  const offer = (found, none) => (none ? [["", none], ...found] : found.length ? found : [["", "None that you may use"]]);
  return {
    calendars: names(calendars),
    connection: (label, kind, none, options) =>
      select(label, offer(names(connections.filter((each) => !kind || each.kind === kind)), none), options),
    environment: (label, { none, ...options } = {}) => select(label, offer(names(environments), none), options),
    engine: (label, none, options) => select(label, offer(["worker", ...names(environments)], none), options),
  };
}

export const jobName = (label, { kinds = [undefined], ...options } = {}) => {
  const matching = (q) => Promise.all(kinds.map((kind) => take("jobs", { q, kind }, 20)));
  return text(label, { suggest: async (q) => (await matching(q)).flatMap((page) => names(page.items)), ...options });
};

function nameFrom(route) {
  return (label, options) => {
    let found;
    return text(label, { suggest: () => (found ??= all(route).then(names)), ...options });
  };
}

export const datasourceName = nameFrom("datasources");
export const userName = nameFrom("users");

export const folderName = (label, right, options) =>
  text(label, { suggest: () => [...folders.keys()].filter((folder) => may(right, folder)), span: 3, ...options });

export const zoneName = (label, options) =>
  text(label, { suggest: () => ["UTC", ...Intl.supportedValuesOf("timeZone")], span: 3, ...options });

/** Returns a form's time zone field, and the `getZone` by which its date fields follow that field. */
export function createZoneField(storedZone, defaultZone, options) {
  const node = zoneName("Time zone", options)(storedZone ?? undefined);
  return { zoneField: () => node, getZone: () => node.read()?.trim() || defaultZone };
}
