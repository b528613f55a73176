// The Review view: one unreviewed detection at a time, the queue, and what the reviews suggest.

import { fetchJson } from "../api.js";
import { DetectionCard } from "../components/detection-card.js";
import { DetectionList } from "../components/detection-list.js";
import { createDetectionFilters, selectDetectionParameters } from "../components/filters.js";
import { stopPlayback } from "../components/player.js";
import { createTeachingPanel, loadThresholdPanel } from "../components/review-summary.js";
import { createButton, createElement, createEmptyState, createIconButton, setChildren } from "../dom.js";
import { reviewEvents, undoReview } from "../reviews.js";
import { site } from "../site.js";
import { createNoDetectionsState, createReadOnlyNotice } from "./detections.js";

const AUTOPLAY_KEY = "edge-sc.autoplay";

function createAutoplayCheckbox() {
  const storeChoice = (event) => localStorage.setItem(AUTOPLAY_KEY, event.target.checked);
  return createElement("input", {
    type: "checkbox",
    checked: localStorage.getItem(AUTOPLAY_KEY) === "true",
    onchange: storeChoice,
  });
}

/** Returns the large card, which follows the cursor of `list`. */
function createCurrentDetectionPanel(list, signal) {
  const cardSlot = createElement("div", { class: "current-card" });
  const completionNote = createElement("span", { class: "muted" });
  const autoplayCheckbox = createAutoplayCheckbox();
  let card = null;
  const showCurrentDetection = () => {
    const { detection } = list.currentCard;
    completionNote.textContent = list.total.count ? "" : "All reviewed";
    if (card?.detection.id === detection.id) return card.setDetection(detection);
    const isFirstCard = card === null;
    stopPlayback();
    card = new DetectionCard(detection, {
      hasPlayer: true,
      onReview: (state) => list.reviewCurrentCard(state),
      signal,
    });
    setChildren(cardSlot, card.element);
    if (autoplayCheckbox.checked && !isFirstCard) card.player.play();
  };
  list.addEventListener("cursor", showCurrentDetection);
  list.addEventListener("change", showCurrentDetection);
  list.bindShortcuts(() => card.player.togglePlayback());
  list.moveCursor(0);
  const toolbar = createElement(
    "div",
    { class: "toolbar" },
    createIconButton("previous", "Previous (K)", () => list.moveCursor(list.cursorIndex - 1)),
    createIconButton("next", "Next (J)", () => list.moveCursor(list.cursorIndex + 1)),
    completionNote,
    createElement("label", { class: "autoplay" }, autoplayCheckbox, "Autoplay"),
    createButton("Undo", undoReview, { title: "Undo the last review (U)", disabled: Boolean(site.read_only_reason) }),
  );
  const panel = createElement(
    "section",
    { class: "current-detection", "aria-label": "Current detection" },
    cardSlot,
    toolbar,
  );
  list.element.addEventListener("click", (event) => {
    if (event.target.closest(".card-summary")) panel.scrollIntoView({ block: "nearest" });
  });
  return panel;
}

export async function renderReview(state, signal) {
  const parameters = { ...selectDetectionParameters(state), review: "unreviewed" };
  const audibleDetections = await fetchJson("detections", { ...parameters, has_audio: "true", limit: 1 }, signal);
  const defaultHasAudio = String(audibleDetections.length > 0); // those that can be heard come first
  parameters.has_audio ??= defaultHasAudio;
  const list = new DetectionList(parameters, { isCompact: true, signal });
  const thresholdSlot = createElement("div");
  const refreshThresholds = async () => setChildren(thresholdSlot, await loadThresholdPanel(signal));
  await Promise.all([list.loadNextPage(), refreshThresholds()]);
  reviewEvents.addEventListener("stored", () => refreshThresholds().catch(console.warn), { signal });
  const emptyState = site.detection_labels.length
    ? createEmptyState("Nothing to review", "No unreviewed detection matches the filters.")
    : createNoDetectionsState({});
  const queue = list.cards.length ? [createCurrentDetectionPanel(list, signal), list.element] : emptyState;
  return [
    createDetectionFilters(state, { hasReviewFilter: false, defaultHasAudio }),
    createReadOnlyNotice(),
    createElement(
      "div",
      { class: "review-layout" },
      createElement("div", { class: "stack" }, queue),
      createElement("aside", { class: "stack" }, thresholdSlot, createTeachingPanel()),
    ),
  ];
}
