// The filter controls. Each changes the URL, which renders the view again.

import { createElement, createField, createSelect } from "../dom.js";
import { formatRoute, readRoute, updateRoute } from "../route.js";
import { getLabelName, getSourceName, site } from "../site.js";
import { createRangeButton } from "./range-picker.js";

const CONFIDENCE_OPTIONS = [
  ["", "Any"],
  ...[50, 60, 70, 80, 90, 95].map((percent) => [`${percent / 100}`, `${percent}% or more`]),
];
const REVIEW_OPTIONS = [
  ["", "All but rejected"],
  ["unreviewed", "Unreviewed"],
  ["confirmed", "Confirmed"],
  ["relabelled", "Relabelled"],
  ["rejected", "Rejected"],
];
const ORDER_OPTIONS = [
  ["", "Newest first"],
  ["oldest", "Oldest first"],
  ["most_confident", "Most confident"],
  ["least_confident", "Least confident"],
];
const AUDIO_OPTIONS = [
  ["false", "With or without"],
  ["true", "With audio"],
];
const FILTER_NAMES = ["label", "source", "since", "min_confidence", "review", "has_audio"];
const isWideScreen = matchMedia("(min-width: 720px)");

/** Returns null if the logs have only one source. */
export function createSourceSelect(state) {
  if (site.sources.length < 2) return null;
  const options = site.sources.map((source, index) => [`${index}`, getSourceName(source)]);
  const selectedIndex = site.sources.findIndex(
    ({ box, source }) => source === state.source && box === (state.box ?? box),
  );
  const selectedValue = selectedIndex < 0 ? (state.source ?? state.box ?? "") : `${selectedIndex}`;
  const selectSource = (index) => updateRoute(site.sources[index] ?? { box: "", source: "" });
  const select = createSelect("source", [["", "All sources"], ...options], selectedValue, selectSource);
  select.ariaLabel = "Source";
  return select;
}

export function hasFilters(state) {
  return FILTER_NAMES.some((name) => state[name]);
}

/** Returns the parameters of `/api/detections` for the URL's state. */
export function selectDetectionParameters({
  since,
  until,
  box,
  source,
  label,
  min_confidence,
  review,
  has_audio,
  order,
}) {
  return { since, until, box, source, label, min_confidence, review, has_audio, order: order || "newest" };
}

/** `defaultHasAudio` is the value of the audio filter where the URL has none. */
export function createDetectionFilters(state, { hasReviewFilter = true, defaultHasAudio = "false" } = {}) {
  const values = { has_audio: defaultHasAudio, ...state };
  const createSelectField = (title, name, options) =>
    createField(
      title,
      createSelect(name, options, values[name] ?? "", (value) => updateRoute({ [name]: value })),
    );
  const labelOptions = site.detection_labels.map((label) => [label, getLabelName(label)]);
  labelOptions.sort(([, first], [, second]) => first.localeCompare(second));
  const sourceSelect = createSourceSelect(state);
  const activeCount = FILTER_NAMES.filter((name) => state[name]).length;
  const fields = [
    createSelectField("Label", "label", [["", "All labels"], ...labelOptions]),
    sourceSelect && createField("Source", sourceSelect),
    createElement(
      "div",
      { class: "field range-field" },
      createElement("span", {}, "Time"),
      createRangeButton(state, true),
    ),
    createSelectField("Confidence", "min_confidence", CONFIDENCE_OPTIONS),
    hasReviewFilter && createSelectField("Review state", "review", REVIEW_OPTIONS),
    createSelectField("Audio", "has_audio", AUDIO_OPTIONS),
    createSelectField("Order", "order", ORDER_OPTIONS),
    activeCount > 0 && createElement("a", { class: "clear-filters", href: formatRoute(readRoute().view) }, "Clear"),
  ];
  const isOpen = isWideScreen.matches || Boolean(document.querySelector(".filters")?.open);
  const summary = createElement("summary", {}, activeCount ? `Filters (${activeCount})` : "Filters");
  return createElement("details", { class: "filters", open: isOpen }, summary, createElement("div", {}, fields));
}
