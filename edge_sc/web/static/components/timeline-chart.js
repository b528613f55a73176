// The timeline's chart: levels and the scene track of each source, then the detection track, on one time axis.

import { fetchJson } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { formatCount, formatLevel, joinFacts } from "../format.js";
import { formatRangeState, roundRange, zoomRange } from "../range.js";
import { formatRoute, updateRoute } from "../route.js";
import { createLabelTag, getSourceName, loadLabelStyles } from "../site.js";
import { formatMoment } from "../time.js";
import { createDetectionLane, createLevelPlot, createSceneRibbon } from "./plots.js";
import { createTimeAxis } from "./time-axis.js";

const MIN_DRAG_PX = 8;
const CLICK_RADIUS_PX = 6;
const TICK_SPACING_PX = 90;

export async function fetchTimeline(parameters, signal) {
  const timeline = await fetchJson("timeline", parameters, signal);
  await loadLabelStyles([
    ...timeline.sources.flatMap((source) => source.labels),
    ...timeline.detections.map(({ label }) => label),
  ]);
  return timeline;
}

export function sumCounts(counts) {
  return counts.reduce((sum, count) => sum + count, 0);
}

function createSourceRows(timeline, source, index, state) {
  const isAlone = timeline.sources.length === 1;
  const { plot, axis } = createLevelPlot(timeline, source, isAlone ? 6 : 2);
  const href = formatRoute("timeline", { ...state, box: source.box, source: source.source });
  const facts = joinFacts(
    source.total_laeq_db !== null && `LAeq ${formatLevel(source.total_laeq_db, source.level_unit)}`,
    source.omits_uncalibrated && "levels before the calibration are not shown",
  );
  const name = createElement(isAlone ? "strong" : "a", { href: isAlone ? null : href }, getSourceName(source));
  return createElement(
    "div",
    { class: `source-rows ${isAlone ? "" : "compact"}`, "data-source-index": index },
    createElement("p", { class: "row-name" }, name, createElement("span", { class: "muted" }, facts)),
    createElement("div", { class: "row-plot" }, axis, plot, createSceneRibbon(timeline, source)),
  );
}

function createLaneRow(timeline, lane, state) {
  const href = formatRoute("detections", { ...state, label: lane.label });
  const count = createElement("span", { class: "muted" }, formatCount(sumCounts(lane.by_hour)));
  return createElement(
    "div",
    { class: "lane-row", "data-lane-label": lane.label },
    createElement("a", { class: "row-name", href }, createLabelTag(lane.label), count),
    createElement("div", { class: "row-plot" }, createDetectionLane(timeline, lane)),
  );
}

function createReadout(timeline, binIndex, source) {
  const startMs = timeline.start_ms + binIndex * timeline.bin_ms;
  const createLine = (name, value) => createElement("p", {}, name, createElement("span", {}, value));
  const sceneLabel = source?.labels[source.label_indices[binIndex]];
  const hasLevel = source && source.laeq_db[binIndex] !== null;
  const lanes = timeline.detections.filter((lane) => lane.by_bin[binIndex]);
  return [
    createElement("strong", {}, formatMoment(startMs, timeline.bin_ms % 60_000 !== 0)),
    hasLevel && createLine("LAeq", formatLevel(source.laeq_db[binIndex], source.level_unit)),
    hasLevel && createLine("LAFmax", formatLevel(source.lafmax_db[binIndex], source.level_unit)),
    sceneLabel && createLine(createLabelTag(sceneLabel), "scene"),
    lanes.slice(0, 8).map((lane) => createLine(createLabelTag(lane.label), `× ${formatCount(lane.by_bin[binIndex])}`)),
  ];
}

/** Hovering shows a readout, dragging or Ctrl+wheel zooms, and a click on a lane's mark lists its detections. */
function attachPointerHandlers(chart, overlay, timeline, state) {
  const cursor = createElement("div", { class: "chart-cursor", hidden: true });
  const readout = createElement("div", { class: "readout", hidden: true });
  overlay.append(cursor, readout);
  const range = { startMs: timeline.start_ms, endMs: timeline.end_ms };
  const toTimeMs = (fraction) => range.startMs + fraction * (range.endMs - range.startMs);
  const toBinIndex = (fraction) =>
    Math.floor((Math.min(toTimeMs(fraction), range.endMs - 1) - range.startMs) / timeline.bin_ms);
  const toFraction = (clientX) => {
    const { left, width } = overlay.getBoundingClientRect();
    return Math.min(Math.max((clientX - left) / width, 0), 1);
  };
  let dragStartX = null;
  const isDragging = (event) => dragStartX !== null && Math.abs(event.clientX - dragStartX) >= MIN_DRAG_PX;
  const getDragFractions = (event) =>
    [toFraction(dragStartX), toFraction(event.clientX)].sort((first, second) => first - second);

  const hideCursor = () => {
    cursor.hidden = true;
    readout.hidden = true;
    dragStartX = null;
  };
  const showCursor = (event) => {
    if (dragStartX === null && !event.target.closest(".row-plot")) return hideCursor();
    const fraction = toFraction(event.clientX);
    const [left, right] = isDragging(event) ? getDragFractions(event) : [fraction, fraction];
    Object.assign(cursor.style, { left: `${100 * left}%`, width: `${100 * (right - left)}%` });
    const sourceIndex = event.target.closest("[data-source-index]")?.dataset.sourceIndex;
    const source = timeline.sources[sourceIndex ?? (timeline.sources.length === 1 ? 0 : -1)];
    setChildren(readout, createReadout(timeline, toBinIndex(fraction), source));
    readout.classList.toggle("left-of-cursor", fraction > 0.5);
    Object.assign(readout.style, {
      left: `${100 * fraction}%`,
      top: `${event.clientY - overlay.getBoundingClientRect().top}px`,
    });
    cursor.hidden = false;
    readout.hidden = false;
  };
  const openLaneMark = (event) => {
    const label = event.target.closest("[data-lane-label]")?.dataset.laneLabel;
    const firstIndex = toBinIndex(toFraction(event.clientX - CLICK_RADIUS_PX));
    const endIndex = toBinIndex(toFraction(event.clientX + CLICK_RADIUS_PX)) + 1;
    if (
      !timeline.detections
        .find((lane) => lane.label === label)
        ?.by_bin.slice(firstIndex, endIndex)
        .some(Boolean)
    )
      return;
    const markRange = {
      startMs: range.startMs + firstIndex * timeline.bin_ms,
      endMs: range.startMs + endIndex * timeline.bin_ms,
    };
    location.hash = formatRoute("detections", { ...state, ...formatRangeState(markRange), label });
  };

  chart.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !event.target.closest(".row-plot")) return;
    dragStartX = event.clientX;
    showCursor(event);
  });
  chart.addEventListener("pointermove", (event) => {
    if (isDragging(event)) chart.setPointerCapture(event.pointerId);
    showCursor(event);
  });
  chart.addEventListener("pointerup", (event) => {
    if (isDragging(event)) {
      const [startMs, endMs] = getDragFractions(event).map(toTimeMs);
      updateRoute(formatRangeState(roundRange({ startMs, endMs })));
    } else if (dragStartX !== null) {
      openLaneMark(event);
    }
    dragStartX = null;
  });
  chart.addEventListener("pointercancel", hideCursor);
  chart.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hideCursor());
  const zoomWithWheel = (event) => {
    if (!event.ctrlKey) return; // also set by a touchpad's pinch
    event.preventDefault();
    updateRoute(formatRangeState(zoomRange(range, event.deltaY > 0 ? 1.5 : 1 / 1.5, toFraction(event.clientX))));
  };
  chart.addEventListener("wheel", zoomWithWheel, { passive: false });
}

/** `state` is that of the chart's links, and `widthPx` the approximate width of its plots. */
export function createTimelineChart(timeline, state, widthPx) {
  const createAxisRow = () =>
    createElement(
      "div",
      { class: "axis-row" },
      createElement("div", { class: "row-plot" }, createTimeAxis(timeline, Math.max(4, widthPx / TICK_SPACING_PX))),
    );
  const overlay = createElement("div", { class: "chart-overlay" });
  const chart = createElement(
    "div",
    { class: "timeline-chart" },
    timeline.sources.length > 3 && createAxisRow(),
    timeline.sources.map((source, index) => createSourceRows(timeline, source, index, state)),
    createAxisRow(),
    timeline.detections.length > 0 && createElement("h3", { class: "track-name" }, "Detections"),
    timeline.detections.map((lane) => createLaneRow(timeline, lane, state)),
    overlay,
  );
  attachPointerHandlers(chart, overlay, timeline, state);
  return chart;
}
