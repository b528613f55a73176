// The Now view: what each source hears, its level and health, and the latest detections.

import { DetectionCard } from "../components/detection-card.js";
import { fetchDetections } from "../components/detection-list.js";
import { openLabelDialog } from "../components/label-dialog.js";
import { hasAudio } from "../components/player.js";
import { createLevelPlot, createSceneRibbon } from "../components/plots.js";
import { getLatestMs } from "../components/range-picker.js";
import { fetchTimeline } from "../components/timeline-chart.js";
import { createElement, createEmptyState, setChildren } from "../dom.js";
import { formatLevel, formatPercent, joinFacts } from "../format.js";
import { liveEvents, liveState, startPolling } from "../live.js";
import { formatRangeState, getHourRange } from "../range.js";
import { reviewEvents, storeReviews } from "../reviews.js";
import { formatRoute } from "../route.js";
import { createLabelTag, getSourceName, loadLabelStyles, site } from "../site.js";
import { formatMoment, formatRange } from "../time.js";
import { createNoDetectionsState } from "./detections.js";
import { getDefaultRange } from "./timeline.js";

const LATEST_DETECTION_COUNT = 6;
const REFRESH_INTERVAL_MS = 5000;
const HISTORY_BIN_COUNT = 180;
const METER_RANGES_DB = { dBFS: [-90, 0], "dB SPL": [20, 110] };

function createSourceHeading(name, badge) {
  return createElement("div", { class: "panel-heading" }, createElement("h2", {}, name), badge);
}

function createHeadline(label, level) {
  return createElement("p", { class: "headline" }, label, createElement("span", { class: "level" }, level));
}

function createLiveContent(source) {
  const [minDb, maxDb] = METER_RANGES_DB[source.level_unit];
  const levelDb = source.listening ? source.laeq_db : null;
  const meterFraction = levelDb === null ? 0 : Math.min(Math.max((levelDb - minDb) / (maxDb - minDb), 0), 1);
  const isHearing = source.listening && source.label;
  const problem = source.cause ?? (source.listening ? "starting" : "no audio");
  const facts = joinFacts(
    isHearing && source.confidence !== null && `${formatPercent(source.confidence)} confident`,
    source.since && `since ${formatMoment(Date.parse(source.since))}`,
    source.detail,
  );
  const createChip = ({ label, confidence }) =>
    createElement("li", {}, createLabelTag(label), formatPercent(confidence));
  const badge = createElement(
    "span",
    { class: `badge ${source.listening ? "good" : "bad"}` },
    source.listening ? "Live" : "Not listening",
  );
  return [
    createSourceHeading(source.source, badge),
    createHeadline(
      isHearing ? createLabelTag(source.label) : createElement("span", { class: "problem" }, problem),
      formatLevel(levelDb, source.level_unit),
    ),
    createElement("div", { class: "meter" }, createElement("span", { style: { width: `${100 * meterFraction}%` } })),
    createElement("p", { class: "muted" }, facts),
    createElement(
      "ul",
      { class: "open-detections", "aria-label": "Heard now" },
      source.listening && source.detections.map(createChip),
    ),
  ];
}

function createHistoryLink(timeline, source, caption) {
  const range = formatRangeState({ startMs: timeline.start_ms, endMs: timeline.end_ms });
  const href = formatRoute("timeline", { ...range, box: source.box, source: source.source });
  const plots = [createLevelPlot(timeline, source, 1).plot, createSceneRibbon(timeline, source)];
  return createElement("a", { class: "history", href }, plots, createElement("span", { class: "muted" }, caption));
}

function createStoredSourcePanel(timeline, key) {
  const source = timeline.sources.find((each) => each.box === key.box && each.source === key.source);
  const mainLabel = source?.labels[source.durations_s.indexOf(Math.max(...source.durations_s))];
  const content = source
    ? [
        createHeadline(createLabelTag(mainLabel), formatLevel(source.total_laeq_db, source.level_unit)),
        createHistoryLink(timeline, source, "Longest scene and LAeq"),
      ]
    : createElement("p", { class: "muted" }, "Nothing was logged in this range.");
  return createElement("section", { class: "panel source-panel" }, createSourceHeading(getSourceName(key)), content);
}

async function renderStoredSources(signal) {
  if (site.start_ms === null)
    return createEmptyState("The log is empty", "Run edge-sc daemon, or edge-sc classify with --db, to fill it.");
  const range = getDefaultRange();
  const timeline = await fetchTimeline({ ...formatRangeState(range), bins: 300 }, signal);
  return [
    createElement(
      "div",
      { class: "panel-heading" },
      createElement("h2", {}, "Latest in the log"),
      createElement("span", { class: "muted" }, formatRange(range)),
    ),
    createElement(
      "div",
      { class: "source-grid" },
      site.sources.map((key) => createStoredSourcePanel(timeline, key)),
    ),
  ];
}

function renderLiveSources(signal) {
  const problems = createElement("div", { class: "stack problems" });
  const grid = createElement("div", { class: "source-grid" });
  const model = createElement("p", { class: "muted" });
  const panels = new Map(); // by source name; the history is a separate element, so that its link keeps the focus
  const loadHistory = async () => {
    if (!liveState.current) return;
    const parameters = {
      ...formatRangeState(getHourRange(getLatestMs())),
      box: liveState.current.box,
      bins: HISTORY_BIN_COUNT,
    };
    const timeline = await fetchTimeline(parameters, signal);
    for (const source of timeline.sources) {
      const history = panels.get(source.source)?.history;
      if (history && !history.contains(document.activeElement))
        setChildren(history, createHistoryLink(timeline, source, "Last hour"));
    }
  };
  const showState = async () => {
    const sources = liveState.current?.sources ?? [];
    await loadLabelStyles(sources.flatMap((source) => [source.label, ...source.detections.map(({ label }) => label)]));
    const messages = liveState.isDisconnected
      ? ["The daemon cannot be reached. Trying again…"]
      : (liveState.current?.problems ?? []);
    setChildren(
      problems,
      messages.map((message) => createElement("p", { class: "notice bad" }, message)),
    );
    grid.hidden = !liveState.current;
    if (!liveState.current) return;
    const isFirstState = !panels.size;
    for (const source of sources) {
      if (!panels.has(source.source)) {
        const panel = { status: createElement("div"), history: createElement("div") };
        panels.set(source.source, panel);
        grid.append(createElement("section", { class: "panel source-panel" }, panel.status, panel.history));
      }
      setChildren(panels.get(source.source).status, createLiveContent(source));
    }
    model.textContent = `Model ${liveState.current.model} on ${liveState.current.backend} in ${liveState.current.precision}`;
    if (isFirstState) await loadHistory();
  };
  liveEvents.addEventListener("state", () => showState().catch(console.warn), { signal });
  showState().catch(console.warn);
  startPolling(loadHistory, REFRESH_INTERVAL_MS, signal);
  return [problems, grid, model];
}

function createLatestCard(detection, signal) {
  const onReview = (state) => {
    if (state !== "relabelled") return storeReviews([detection.id], state);
    openLabelDialog("Relabel 1 detection", (label) => storeReviews([detection.id], state, label));
  };
  return new DetectionCard(detection, {
    hasPlayer: hasAudio(detection) || Boolean(detection.clip_withheld),
    onReview,
    signal,
  });
}

async function renderLatestDetections(signal) {
  const grid = createElement("div", { class: "card-grid" });
  let cards = new Map(); // by id and clip state, so that a refresh does not interrupt a player
  const loadCards = async () => {
    const detections = await fetchDetections({ order: "newest", limit: LATEST_DETECTION_COUNT }, signal);
    const previousCards = cards;
    cards = new Map();
    for (const detection of detections) {
      const key = JSON.stringify([detection.id, detection.clip, detection.clip_withheld]);
      const card = previousCards.get(key) ?? createLatestCard(detection, signal);
      if (JSON.stringify(card.detection) !== JSON.stringify(detection)) card.setDetection(detection);
      cards.set(key, card);
    }
    if (cards.size && `${[...cards.keys()]}` === `${[...previousCards.keys()]}`) return;
    setChildren(grid, cards.size ? [...cards.values()].map((card) => card.element) : createNoDetectionsState({}));
  };
  await loadCards();
  const refreshCards = () => loadCards().catch(console.warn);
  reviewEvents.addEventListener("stored", refreshCards, { signal });
  liveEvents.addEventListener("detection", refreshCards, { signal });
  if (site.is_live) startPolling(loadCards, REFRESH_INTERVAL_MS, signal);
  const allLink = createElement("a", { href: formatRoute("detections") }, "Show all");
  return [
    createElement("div", { class: "panel-heading" }, createElement("h2", {}, "Latest detections"), allLink),
    grid,
  ];
}

export function renderNow(_state, signal) {
  return Promise.all([
    site.is_live ? renderLiveSources(signal) : renderStoredSources(signal),
    renderLatestDetections(signal),
  ]);
}
