// Time ranges, `{ startMs, endMs }`: panning, zooming and their form in the URL.

import { DAY_MS, HOUR_MS, MINUTE_MS, formatIso, getMidnightMs, isMidnight, parseIso } from "./time.js";

const MIN_SPAN_MS = MINUTE_MS;
const MAX_END_MS = Date.UTC(2100, 0);

/** Returns null unless `state` has two ISO 8601 times in order. */
export function parseRange(state) {
  const range = { startMs: parseIso(state.since), endMs: parseIso(state.until) };
  return range.startMs < range.endMs ? range : null;
}

export function formatRangeState({ startMs, endMs }) {
  return { since: formatIso(Math.max(startMs, 0)), until: formatIso(Math.min(endMs, MAX_END_MS)) };
}

/** The `dayCount` local days that end with the day of `timeMs`. */
export function getDayRange(timeMs, dayCount = 1) {
  return { startMs: getMidnightMs(timeMs, 1 - dayCount), endMs: getMidnightMs(timeMs, 1) };
}

/** Rounds the bounds to a unit that suits the span, and widens a span below the minimum. */
export function roundRange({ startMs, endMs }) {
  const paddingMs = Math.max(0, MIN_SPAN_MS - (endMs - startMs)) / 2;
  const spanMs = endMs - startMs;
  if (spanMs > 20 * DAY_MS)
    return { startMs: getMidnightMs(startMs + DAY_MS / 2), endMs: getMidnightMs(endMs + DAY_MS / 2) };
  const unitMs = [15 * MINUTE_MS, 5 * MINUTE_MS, MINUTE_MS].find((candidateMs) => spanMs > 40 * candidateMs) ?? 5000;
  const roundTime = (timeMs) => Math.round(timeMs / unitMs) * unitMs;
  return { startMs: roundTime(startMs - paddingMs), endMs: roundTime(endMs + paddingMs) };
}

/** Multiplies the span by `factor`, and keeps the time at `anchorFraction` of it in position. */
export function zoomRange({ startMs, endMs }, factor, anchorFraction = 0.5) {
  const anchorMs = startMs + (endMs - startMs) * anchorFraction;
  return roundRange({
    startMs: anchorMs - (anchorMs - startMs) * factor,
    endMs: anchorMs + (endMs - anchorMs) * factor,
  });
}

/** Moves by one span; `direction` is 1 or -1. Whole days stay whole across a daylight saving transition. */
export function panRange({ startMs, endMs }, direction) {
  if (isMidnight(startMs) && isMidnight(endMs)) {
    const dayCount = direction * Math.round((endMs - startMs) / DAY_MS);
    return { startMs: getMidnightMs(startMs, dayCount), endMs: getMidnightMs(endMs, dayCount) };
  }
  const stepMs = direction * (endMs - startMs);
  return { startMs: startMs + stepMs, endMs: endMs + stepMs };
}

/** The hour that ends with the minute of `timeMs`. */
export function getHourRange(timeMs) {
  const endMs = Math.ceil(timeMs / MINUTE_MS) * MINUTE_MS;
  return { startMs: endMs - HOUR_MS, endMs };
}
