// SVG plots of a `/api/timeline` response. Their x coordinate is the bin index, so they stretch to any width.

import { createElement, createSvgElement } from "../dom.js";
import { getLabelColour } from "../site.js";

const MIN_LEVEL_RANGE_DB = 20;
const MIN_MARK_HEIGHT = 0.3;

function createPlot(timeline, className, ...children) {
  const width = (timeline.end_ms - timeline.start_ms) / timeline.bin_ms;
  const attributes = {
    class: className,
    viewBox: `0 0 ${width} 1`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  return createSvgElement("svg", attributes, children);
}

/** Returns `{ value, startIndex, endIndex }` for each sequence of equal values. */
function findRuns(values) {
  const runs = [];
  values.forEach((value, index) => {
    if (runs.at(-1)?.value !== value) runs.push({ value, startIndex: index });
    runs.at(-1).endIndex = index + 1;
  });
  return runs;
}

/** Returns a range in whole tens of decibels that contains all levels in `unit`, so that sources can be compared. */
function computeLevelScale(timeline, unit) {
  const sources = timeline.sources.filter((source) => source.level_unit === unit && source.total_laeq_db !== null);
  if (!sources.length) return null;
  const removeNulls = (levelsDb) => levelsDb.filter((levelDb) => levelDb !== null);
  const highestDb = Math.max(
    ...sources.map((source) => Math.max(...removeNulls([...source.laeq_db, ...source.lafmax_db]))),
  );
  const lowestDb = Math.min(...sources.map((source) => Math.min(...removeNulls(source.laeq_db))));
  const maxDb = 10 * Math.ceil(highestDb / 10);
  return { maxDb, minDb: Math.min(10 * Math.floor(lowestDb / 10 - 0.1), maxDb - MIN_LEVEL_RANGE_DB) };
}

/** Returns the path data of a line and of the area below it. Both are interrupted where a level is null. */
function formatLevelPaths(levelsDb, toY) {
  const runs = findRuns(levelsDb.map((levelDb) => levelDb !== null)).filter((run) => run.value);
  const paths = { line: "", area: "" };
  for (const { startIndex, endIndex } of runs) {
    const points = levelsDb
      .slice(startIndex, endIndex)
      .map((levelDb, offset) => `${startIndex + offset + 0.5},${toY(levelDb)}`);
    const line = `M${startIndex},${toY(levelsDb[startIndex])}L${points.join(" ")}H${endIndex}`;
    paths.line += line;
    paths.area += `${line}V1H${startIndex}Z`;
  }
  return paths;
}

/** Returns the plot of LAeq and LAFmax, and its axis. */
export function createLevelPlot(timeline, source, maxTickCount) {
  const scale = computeLevelScale(timeline, source.level_unit);
  const axis = createElement("div", { class: "level-axis", "aria-hidden": "true" });
  if (!scale) return { plot: createPlot(timeline, "level-plot"), axis };
  const { minDb, maxDb } = scale;
  const toY = (levelDb) => ((maxDb - levelDb) / (maxDb - minDb)).toFixed(4);
  const stepDb = 10 * Math.ceil((maxDb - minDb) / maxTickCount / 10);
  let gridPath = "";
  for (let tickDb = maxDb; tickDb > minDb; tickDb -= stepDb) {
    gridPath += `M0,${toY(tickDb)}H${source.laeq_db.length}`;
    axis.append(createElement("span", { style: { top: `${100 * toY(tickDb)}%` } }, `${tickDb}`.replace("-", "−")));
  }
  const laeqPaths = formatLevelPaths(source.laeq_db, toY);
  const plot = createPlot(
    timeline,
    "level-plot",
    createSvgElement("path", { class: "grid-lines", d: gridPath }),
    createSvgElement("path", { class: "lafmax-area", d: formatLevelPaths(source.lafmax_db, toY).area }),
    createSvgElement("path", { class: "laeq-area", d: laeqPaths.area }),
    createSvgElement("path", { class: "laeq-line", d: laeqPaths.line }),
  );
  return { plot, axis };
}

/** The scene track: each bin has the colour of its dominant label. */
export function createSceneRibbon(timeline, source) {
  const paths = source.labels.map(() => "");
  for (const { value, startIndex, endIndex } of findRuns(source.label_indices)) {
    if (value >= 0) paths[value] += `M${startIndex},0H${endIndex}V1H${startIndex}Z`;
  }
  const createPath = (label, index) =>
    createSvgElement("path", { d: paths[index], fill: getLabelColour(label), "data-label": label });
  return createPlot(timeline, "scene-ribbon", source.labels.map(createPath));
}

/** One label of the detection track. A mark's height grows with the count. */
export function createDetectionLane(timeline, { label, by_bin: counts }) {
  const maxCount = Math.max(...counts);
  const marks = findRuns(counts)
    .filter((run) => run.value)
    .map(({ value, startIndex, endIndex }) => {
      const top = ((1 - MIN_MARK_HEIGHT) * (1 - value / maxCount)).toFixed(3);
      return `M${startIndex},${top}H${endIndex}V1H${startIndex}Z`;
    });
  return createPlot(
    timeline,
    "detection-lane",
    createSvgElement("path", { d: marks.join(""), fill: getLabelColour(label) }),
  );
}
