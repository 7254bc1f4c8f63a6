// Calendars: the dates and times that schedules can skip.

import { group, list } from "../components/field-groups.js";
import { checks, instant, text, words } from "../components/fields.js";
import { createZoneField } from "../components/pickers.js";
import { NAME_COLUMN, registry } from "../components/registry.js";
import { ZONE } from "../core/time.js";
import { count } from "../core/words.js";

const DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

const weekly = group({
  days: checks("Days", DAYS),
  from: text("From", { span: 3, placeholder: "00:00" }),
  to: text("Until", { span: 3, placeholder: "24:00" }),
});

function fields(stored) {
  const { zoneField, getZone } = createZoneField(stored?.timeZone, ZONE, { placeholder: "That of each job" });
  const hint = `In the calendar's time zone; without one, in ${ZONE}.`;
  const period = group({ from: instant("From", { getZone, hint }), to: instant("Until", { getZone }) });
  return group(
    !stored && { name: text("Name") },
    {
      description: text("Description"),
      holidays: words("Public holidays of", { span: 3, hint: "Countries or their parts, such as `DE, US-CA`." }),
      timeZone: zoneField,
      dates: words("Dates", { hint: "Such as `2030-12-24`, or `12-24` for every year." }),
      windows: list("Every week", weekly, { "Add a window": { days: ["sat", "sun"] } }),
      periods: list("Once", period, { "Add a period": {} }),
    })(stored);
}

const contents = ({ holidays, dates, windows, periods }) => [
  holidays.length && `Holidays of ${holidays.join(", ")}`,
  dates.length && count(dates.length, "date"),
  windows.length && count(windows.length, "weekly window"),
  periods.length && count(periods.length, "period"),
].filter(Boolean).join(" · ") || "Nothing";

export default () => registry({
  noun: "calendar",
  about: "Holidays and freezes. A schedule that names a calendar skips the slots that fall in it.",
  loss: "This cannot be undone.",
  columns: [NAME_COLUMN, ["Skips", contents, "wrap"], ["Time zone", (each) => each.timeZone ?? "That of each job", "minor"]],
  fields,
});
