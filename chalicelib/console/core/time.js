// Times in the browser's zone, on the 24-hour clock that schedules are written in.

import { h } from "./dom.js";

export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const DAY = { weekday: "short", day: "numeric", month: "short" };
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY_MS = 86_400_000;
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

const formats = new Map();

function format(time, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.DateTimeFormat(undefined, options));
  return formats.get(key).format(new Date(time));
}

export const day = (time) => format(time, DAY);
export const clock = (time, options) => format(time, { ...CLOCK, ...options });

export function dayAndTime(time, options) {
  const otherYear = new Date(time).getFullYear() !== new Date().getFullYear();
  return format(time, { ...DAY, ...CLOCK, ...(otherYear && { year: "numeric" }), ...options });
}

const inFull = (time) => format(time, { dateStyle: "full", timeStyle: "long", hourCycle: "h23" });

function fromNow(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  if (Math.abs(seconds) < 5) return seconds > 1 ? "in a moment" : "just now";
  const [unit, size] = UNITS.find(([, each]) => Math.abs(seconds) >= each);
  const amount = `${Math.round(Math.abs(seconds) / size)} ${unit}`;
  return seconds > 0 ? `in ${amount}` : `${amount} ago`;
}

export function lasted({ startTime, endTime }) {
  if (!startTime || !endTime) return null;
  const ms = new Date(endTime) - new Date(startTime);
  if (ms < 60_000) return ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`;
  const place = UNITS.findIndex(([, size]) => ms / 1000 >= size);
  const [[large, size], [small, part]] = UNITS.slice(place);
  return `${Math.floor(ms / 1000 / size)} ${large} ${Math.floor(((ms / 1000) % size) / part)} ${small}`;
}

const stamped = (selector, time, text) => h(selector, { datetime: time, title: inFull(time) }, text);

export const at = (time) => time && stamped("time", time, dayAndTime(time));
export const exactly = (time) => time && stamped("time", time, dayAndTime(time, { second: "2-digit" }));
export const relative = (time) => time && stamped("time.relative", time, fromNow(time));

setInterval(() => {
  for (const node of document.querySelectorAll("time.relative")) node.textContent = fromNow(node.dateTime);
}, 5000);

/** As a `datetime-local` input wants it. */
export function wallTime(time, timeZone) {
  const epochMs = new Date(time).getTime();
  return new Date(epochMs + getOffsetMs(epochMs, timeZone)).toISOString().slice(0, 19);
}

/** Returns the first instant at which clocks in `timeZone` show `text`, or undefined if they skip that time. */
export function parseWallTime(text, timeZone) {
  const wallMs = Date.parse(`${text}Z`);
  const candidates = [-DAY_MS, DAY_MS].map((shift) => wallMs - getOffsetMs(wallMs + shift, timeZone));
  const epochMs = candidates.find((candidate) => candidate + getOffsetMs(candidate, timeZone) === wallMs);
  return epochMs === undefined ? undefined : new Date(epochMs).toISOString();
}

/** Throws a RangeError if the browser does not know `timeZone`. */
function getOffsetMs(epochMs, timeZone) {
  const text = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" }).format(epochMs);
  const [, sign, hours = 0, minutes = 0, seconds = 0] = text.match(/GMT(?:([+-])(\d+):(\d+)(?::(\d+))?)?/);
  return (sign === "-" ? -1000 : 1000) * (hours * 3600 + minutes * 60 + Number(seconds));
}
