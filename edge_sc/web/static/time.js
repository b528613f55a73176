// Times in the site's zone, whatever the browser's is. A wall time is a time plus its UTC offset, in milliseconds.

import { getNowMs, site } from "./site.js";

export const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;
export const DAY_MS = 24 * HOUR_MS;

function getUtcOffsetMs(timeMs) {
  const [, offsetMs] = site.utc_offsets.findLast(([fromMs]) => fromMs <= timeMs) ?? site.utc_offsets[0];
  return offsetMs;
}

export function toWallMs(timeMs) {
  return timeMs + getUtcOffsetMs(timeMs);
}

/** A repeated wall time gives its first occurrence, and a skipped one a time after the transition. */
export function fromWallMs(wallMs) {
  const candidatesMs = [wallMs - getUtcOffsetMs(wallMs - DAY_MS), wallMs - getUtcOffsetMs(wallMs + DAY_MS)];
  return candidatesMs.find((timeMs) => toWallMs(timeMs) === wallMs) ?? candidatesMs[0];
}

/** Returns the local midnight `dayCount` days after the start of the day that contains `timeMs`. */
export function getMidnightMs(timeMs, dayCount = 0) {
  return fromWallMs((Math.floor(toWallMs(timeMs) / DAY_MS) + dayCount) * DAY_MS);
}

export function isMidnight(timeMs) {
  return getMidnightMs(timeMs) === timeMs;
}

export function formatWallIso(timeMs) {
  return new Date(toWallMs(timeMs)).toISOString().slice(0, 19);
}

/** The shortest ISO 8601 text that `parseIso` and the server read as `timeMs`, to the second. */
export function formatIso(timeMs) {
  const secondMs = Math.round(timeMs / 1000) * 1000;
  if (fromWallMs(toWallMs(secondMs)) !== secondMs) return new Date(secondMs).toISOString().replace(".000", "");
  return formatWallIso(secondMs).replace(/T00:00:00$|:00$/, "");
}

/** Returns NaN for other text. A time without an offset is in the site's zone. */
export function parseIso(text = "") {
  if (!/^\d{4}-\d\d-\d\d/.test(text)) return NaN;
  if (/T.*(Z|[+-]\d\d:\d\d)$/.test(text)) return Date.parse(text);
  return fromWallMs(Date.parse(text.includes("T") ? `${text}Z` : text));
}

export function formatClock(timeMs, hasSeconds = false) {
  return formatWallIso(timeMs).slice(11, hasSeconds ? 19 : 16);
}

const dateFormats = new Map();

export function formatDate(timeMs, options = { weekday: "short", day: "numeric", month: "short", year: "numeric" }) {
  const key = JSON.stringify(options);
  if (!dateFormats.has(key)) dateFormats.set(key, new Intl.DateTimeFormat("en-GB", { ...options, timeZone: "UTC" }));
  return dateFormats.get(key).format(toWallMs(timeMs)).replace(",", "");
}

/** Leaves out today's date and this year. */
export function formatMoment(timeMs, hasSeconds = true) {
  const nowMs = getNowMs();
  if (getMidnightMs(timeMs) === getMidnightMs(nowMs)) return formatClock(timeMs, hasSeconds);
  const isThisYear = formatWallIso(timeMs).slice(0, 4) === formatWallIso(nowMs).slice(0, 4);
  const date = formatDate(timeMs, { day: "numeric", month: "short", year: isThisYear ? undefined : "numeric" });
  return `${date}, ${formatClock(timeMs, hasSeconds)}`;
}

export function formatRange({ startMs, endMs }) {
  const isOneDay = getMidnightMs(startMs, 1) >= endMs;
  const dateOptions = { day: "numeric", month: "short", year: "numeric" };
  if (isMidnight(startMs) && isMidnight(endMs)) {
    if (isOneDay) return formatDate(startMs);
    return `${formatDate(startMs, dateOptions)} – ${formatDate(endMs - 1, dateOptions)}`;
  }
  const hasSeconds = startMs % MINUTE_MS !== 0 || endMs % MINUTE_MS !== 0;
  const end = isOneDay ? formatClock(endMs, hasSeconds) : formatMoment(endMs, hasSeconds);
  return `${formatDate(startMs, dateOptions)}, ${formatClock(startMs, hasSeconds)} – ${end}`;
}
