// Tick labels at round local times.

import { createElement } from "../dom.js";
import { DAY_MS, HOUR_MS, MINUTE_MS, formatClock, formatDate, fromWallMs, isMidnight, toWallMs } from "../time.js";

const STEPS_MS = [
  ...[10, 15, 30].map((count) => count * 1000),
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE_MS),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR_MS),
  ...[1, 2, 7, 14, 28, 91, 182].map((count) => count * DAY_MS),
];
const YEAR_MS = 365 * DAY_MS;
const FIRST_MONDAY_MS = 4 * DAY_MS;

function formatTick(timeMs, stepMs) {
  if (stepMs > 28 * DAY_MS) return formatDate(timeMs, { day: "numeric", month: "short", year: "2-digit" });
  return isMidnight(timeMs)
    ? formatDate(timeMs, { day: "numeric", month: "short" })
    : formatClock(timeMs, stepMs < MINUTE_MS);
}

export function createTimeAxis({ start_ms: startMs, end_ms: endMs }, maxTickCount) {
  const minStepMs = (endMs - startMs) / maxTickCount;
  const stepMs = STEPS_MS.find((candidateMs) => candidateMs >= minStepMs) ?? Math.ceil(minStepMs / YEAR_MS) * YEAR_MS;
  const axis = createElement("div", { class: "time-axis", "aria-hidden": "true" });
  const firstWallMs = Math.floor((toWallMs(startMs) - FIRST_MONDAY_MS) / stepMs) * stepMs + FIRST_MONDAY_MS;
  const offsetMs = toWallMs(startMs) - startMs;
  for (let wallMs = firstWallMs; wallMs - offsetMs < endMs + HOUR_MS; wallMs += stepMs) {
    const timeMs = stepMs > HOUR_MS ? fromWallMs(wallMs) : wallMs - offsetMs; // short steps also cover a repeated hour
    const fraction = (timeMs - startMs) / (endMs - startMs);
    if (fraction < 0 || fraction > 1 - 0.6 / maxTickCount) continue;
    axis.append(createElement("span", { style: { left: `${100 * fraction}%` } }, formatTick(timeMs, stepMs)));
  }
  return axis;
}
