// Detections by label and local hour, as a heat map.

import { createElement } from "../dom.js";
import { formatCount, formatPlural } from "../format.js";
import { formatRangeState } from "../range.js";
import { formatRoute } from "../route.js";
import { createLabelTag, getLabelColour, getLabelName } from "../site.js";
import { DAY_MS, HOUR_MS, fromWallMs, getMidnightMs, toWallMs } from "../time.js";
import { sumCounts } from "./timeline-chart.js";

const HOURS = Array.from({ length: 24 }, (_, hour) => `${hour}`.padStart(2, "0"));
const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 0 });

/** Returns the range of `hour` within the timeline, or null if that spans several days. */
function findHourRange(timeline, hour) {
  if (getMidnightMs(timeline.start_ms, 1) < timeline.end_ms) return null;
  const wallMs = Math.floor(toWallMs(timeline.start_ms) / DAY_MS) * DAY_MS + hour * HOUR_MS;
  return {
    startMs: Math.max(fromWallMs(wallMs), timeline.start_ms),
    endMs: Math.min(fromWallMs(wallMs + HOUR_MS), timeline.end_ms),
  };
}

function createCountRow(timeline, { label, by_hour: counts }, state) {
  const maxCount = Math.max(...counts);
  const createCell = (count, hour) => {
    if (!count) return createElement("td");
    const range = findHourRange(timeline, hour);
    const href = range && formatRoute("detections", { ...state, ...formatRangeState(range), label });
    const title = `${getLabelName(label)}, ${HOURS[hour]}:00: ${formatPlural(count, "detection")}`;
    const content = createElement(href ? "a" : "span", { href, tabindex: href && "-1" }, compactFormat.format(count));
    return createElement("td", { class: "has-count", title, style: { "--intensity": count / maxCount } }, content);
  };
  const link = createElement("a", { href: formatRoute("detections", { ...state, label }) }, createLabelTag(label));
  return createElement(
    "tr",
    { style: { "--label-colour": getLabelColour(label) } },
    createElement("th", { scope: "row" }, link),
    createElement("td", { class: "total" }, formatCount(sumCounts(counts))),
    counts.map(createCell),
  );
}

export function createCountTable(timeline, state) {
  const headings = [
    createElement("th", { scope: "col" }, "Label"),
    createElement("th", { scope: "col", class: "total" }, "Total"),
    HOURS.map((hour) => createElement("th", { scope: "col", class: "hour" }, createElement("span", {}, hour))),
  ];
  const lanes = timeline.detections.filter((lane) => lane.by_hour.some(Boolean));
  return createElement(
    "table",
    { class: "count-table" },
    createElement("thead", {}, createElement("tr", {}, headings)),
    createElement(
      "tbody",
      {},
      lanes.map((lane) => createCountRow(timeline, lane, state)),
    ),
  );
}
