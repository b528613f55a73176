// The Timeline view: any range, with levels, both tracks, and counts by label and hour.

import { createCountTable } from "../components/count-table.js";
import { createSourceSelect } from "../components/filters.js";
import { createRangeButton, getLatestMs, getWholeLogRange, listRangePresets } from "../components/range-picker.js";
import { createTimelineChart, fetchTimeline, sumCounts } from "../components/timeline-chart.js";
import { createButton, createElement, createEmptyState, createIconButton, createPanel, setChildren } from "../dom.js";
import { formatDuration, formatPercent } from "../format.js";
import { startPolling } from "../live.js";
import { formatRangeState, getDayRange, getHourRange, panRange, parseRange, zoomRange } from "../range.js";
import { formatRoute, selectSharedState, updateRoute } from "../route.js";
import { bindShortcuts } from "../shortcuts.js";
import { createLabelTag, getNowMs, site } from "../site.js";
import { HOUR_MS, formatRange } from "../time.js";

const REFRESH_INTERVAL_MS = 15_000;
const MAX_PLOT_WIDTH_PX = 1100;
const MIN_BIN_WIDTH_PX = 1.4;

/** The latest day, unless the log would cover only a small part of it. */
export function getDefaultRange() {
  const logDurationMs = site.start_ms === null ? Infinity : getLatestMs() - site.start_ms;
  if (site.is_live && logDurationMs < 0.75 * HOUR_MS) return getHourRange(getLatestMs() + 0.25 * HOUR_MS);
  const dayRange = getDayRange(getLatestMs());
  if (site.is_live || site.start_ms === null) return dayRange;
  if (logDurationMs < 12 * HOUR_MS) return getWholeLogRange();
  if (getLatestMs() - dayRange.startMs > 12 * HOUR_MS) return dayRange;
  const endMs = dayRange.startMs + Math.ceil((site.end_ms - dayRange.startMs) / HOUR_MS) * HOUR_MS;
  return { startMs: endMs - 24 * HOUR_MS, endMs };
}

function showRange(range) {
  updateRoute(formatRangeState(range));
}

function createRangeToolbar(state, range) {
  const presets = [
    ...listRangePresets(Math.min(range.endMs - 1, Math.max(getLatestMs(), range.startMs))),
    ["All", getWholeLogRange()],
  ];
  const createPresetButton = ([name, preset]) => {
    const isShown = preset.startMs === range.startMs && preset.endMs === range.endMs;
    return createButton(name, () => showRange(preset), { id: `preset-${name}`, "aria-pressed": String(isShown) });
  };
  return createElement(
    "div",
    { class: "toolbar range-toolbar" },
    createElement(
      "div",
      { class: "button-group range-navigation" },
      createIconButton("previous", "Earlier", () => showRange(panRange(range, -1)), { id: "earlier" }),
      createRangeButton(state, false, range),
      createIconButton("next", "Later", () => showRange(panRange(range, 1)), { id: "later" }),
    ),
    createElement("div", { class: "button-group presets" }, presets.map(createPresetButton)),
    createElement(
      "div",
      { class: "button-group" },
      createIconButton("minus", "Zoom out", () => showRange(zoomRange(range, 2)), { id: "zoom-out" }),
      createIconButton("plus", "Zoom in", () => showRange(zoomRange(range, 0.5)), { id: "zoom-in" }),
    ),
    createSourceSelect(state),
  );
}

/** The legend of the scene track, with each label's share of the time. */
function createSceneLegend(timeline) {
  const durationsS = new Map();
  for (const source of timeline.sources) {
    source.labels.forEach((label, index) =>
      durationsS.set(label, (durationsS.get(label) ?? 0) + source.durations_s[index]),
    );
  }
  const totalS = sumCounts([...durationsS.values()]);
  const createItem = ([label, durationS]) => {
    const share = durationS / totalS < 0.005 ? "<1%" : formatPercent(durationS / totalS);
    return createElement(
      "li",
      { title: formatDuration(durationS) },
      createLabelTag(label),
      createElement("span", { class: "muted" }, share),
    );
  };
  const items = [...durationsS].sort(([, first], [, second]) => second - first).map(createItem);
  return createElement(
    "div",
    { class: "scene-legend" },
    createElement("h3", { class: "track-name" }, "Scenes"),
    createElement("ul", {}, items),
  );
}

function createNoDataState() {
  if (site.start_ms === null)
    return createEmptyState("The log is empty", "Levels and sounds appear here once something is logged.");
  const logRange = getWholeLogRange();
  const href = formatRoute("timeline", formatRangeState(logRange));
  return createEmptyState(
    "Nothing was logged in this range",
    "The log covers ",
    createElement("a", { href }, formatRange(logRange)),
    ".",
  );
}

function createTimelinePanels(timeline, state, widthPx) {
  if (!timeline.sources.length) return createNoDataState();
  const linkState = {
    ...selectSharedState(state),
    ...formatRangeState({ startMs: timeline.start_ms, endMs: timeline.end_ms }),
  };
  const levelLegend = createElement(
    "p",
    { class: "level-legend muted" },
    createElement("span", { class: "laeq-key" }, "LAeq"),
    createElement("span", { class: "lafmax-key" }, "LAFmax"),
    createElement("span", {}, "Drag to zoom"),
  );
  const listLink = createElement("a", { href: formatRoute("detections", linkState) }, "List them");
  const hasDetections = timeline.detections.length > 0;
  const counts = hasDetections
    ? createCountTable(timeline, linkState)
    : createElement("p", { class: "muted" }, "No detections in this range.");
  return [
    createPanel(
      "Level and sounds",
      [createTimelineChart(timeline, linkState, widthPx), createSceneLegend(timeline)],
      levelLegend,
    ),
    createPanel("Detections by hour", counts, hasDetections && listLink),
  ];
}

export async function renderTimeline(state, signal) {
  const defaultState = state.since
    ? { until: formatRangeState(getDayRange(getNowMs())).until }
    : formatRangeState(getDefaultRange());
  const { since, until, box, source } = { ...defaultState, ...state };
  let range = parseRange({ since, until });
  bindShortcuts(
    {
      arrowleft: () => range && showRange(panRange(range, -1)),
      arrowright: () => range && showRange(panRange(range, 1)),
      "+": () => range && showRange(zoomRange(range, 0.5)),
      "=": () => range && showRange(zoomRange(range, 0.5)),
      "-": () => range && showRange(zoomRange(range, 2)),
    },
    signal,
  );
  const widthPx = Math.min(innerWidth - 80, MAX_PLOT_WIDTH_PX);
  const panels = createElement("div", { class: "stack" });
  const loadPanels = async () => {
    const timeline = await fetchTimeline(
      { since, until, box, source, bins: Math.max(300, Math.round(widthPx / MIN_BIN_WIDTH_PX)) },
      signal,
    );
    range ??= { startMs: timeline.start_ms, endMs: timeline.end_ms };
    setChildren(panels, createTimelinePanels(timeline, state, widthPx));
  };
  await loadPanels();
  if (site.is_live && range.endMs > getNowMs()) {
    const isInUse = () => panels.querySelector(".readout:not([hidden]), :focus");
    startPolling(async () => isInUse() || loadPanels(), REFRESH_INTERVAL_MS, signal);
  }
  return [createRangeToolbar(state, range), panels];
}
