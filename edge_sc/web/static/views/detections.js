// The Detections view: filters, and a card with a player for each detection.

import { DetectionList } from "../components/detection-list.js";
import { createDetectionFilters, hasFilters, selectDetectionParameters } from "../components/filters.js";
import { createElement, createEmptyState } from "../dom.js";
import { site } from "../site.js";

export function createReadOnlyNotice() {
  return site.read_only_reason && createElement("p", { class: "notice" }, site.read_only_reason);
}

export function createNoDetectionsState(state) {
  if (hasFilters(state)) return createEmptyState("No detections match", "Widen the time range, or clear the filters.");
  const explanation =
    site.is_live || site.start_ms === null
      ? "Sounds appear here as they are logged."
      : "These logs have only scenes and levels, which the timeline shows.";
  return createEmptyState("No detections yet", explanation);
}

export async function renderDetections(state, signal) {
  const list = new DetectionList(selectDetectionParameters(state), { signal });
  await list.loadNextPage();
  list.bindShortcuts();
  return [
    createDetectionFilters(state),
    list.cards.length ? [createReadOnlyNotice(), list.element] : createNoDetectionsState(state),
  ];
}
