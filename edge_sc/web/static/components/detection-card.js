// One detection: its player, its facts and its review buttons.

import { createButton, createElement, createIcon, setChildren } from "../dom.js";
import { formatDuration, formatLevel, formatPercent } from "../format.js";
import { formatRangeState, roundRange } from "../range.js";
import { formatRoute } from "../route.js";
import { createLabelTag, getLabelName, getSourceName, site } from "../site.js";
import { MINUTE_MS, formatMoment } from "../time.js";
import { Player } from "./player.js";

const REVIEW_ACTIONS = [
  { state: "confirmed", icon: "confirm", name: "Confirm", key: "C" },
  { state: "rejected", icon: "reject", name: "Reject", key: "R" },
  { state: "relabelled", icon: "relabel", name: "Relabel", key: "L" },
];
const CONTEXT_MS = 2 * MINUTE_MS;

/** `onReview` gets the state that a button stands for. */
export function createReviewButtons(onReview) {
  return REVIEW_ACTIONS.map(({ state, icon, name, key }) =>
    createButton(
      [createIcon(icon), createElement("span", {}, name), createElement("kbd", { "aria-hidden": "true" }, key)],
      () => onReview(state),
      {
        class: "review-button",
        "data-state": state,
        "aria-label": name,
        title: site.read_only_reason ?? `${name} (${key})`,
        disabled: Boolean(site.read_only_reason),
      },
    ),
  );
}

function createTimelineLink({ box, source, start, end }) {
  const range = roundRange({ startMs: Date.parse(start) - CONTEXT_MS, endMs: Date.parse(end) + CONTEXT_MS });
  const href = formatRoute("timeline", { ...formatRangeState(range), box, source });
  return createElement("a", { href, title: "Show in the timeline" }, formatMoment(Date.parse(start)));
}

function createReviewBadge({ review, label }) {
  if (review === "relabelled")
    return createElement("span", { class: "badge relabelled" }, `was ${getLabelName(label)}`);
  return review && createElement("span", { class: `badge ${review === "confirmed" ? "good" : "bad"}` }, review);
}

export class DetectionCard {
  #summary = createElement("div", { class: "card-summary" });
  #buttons;

  /** `onReview` gets a review state, and `onSelect` the checkbox's click event. Without `onSelect` there is no checkbox. */
  constructor(detection, { hasPlayer, onReview, onSelect, signal }) {
    this.player = hasPlayer ? new Player(detection, signal) : null;
    this.checkbox = onSelect && createElement("input", { type: "checkbox", "aria-label": "Select", onclick: onSelect });
    const toggleReview = (state) =>
      onReview(state === this.detection.review && state !== "relabelled" ? "unreviewed" : state);
    this.#buttons = createReviewButtons(toggleReview);
    this.element = createElement(
      "article",
      { class: "card", tabindex: "-1", "data-id": detection.id },
      this.player?.element,
      createElement(
        "div",
        { class: "card-body" },
        this.checkbox && createElement("label", { class: "card-checkbox" }, this.checkbox),
        this.#summary,
        createElement("div", { class: "card-actions" }, this.#buttons),
      ),
    );
    this.setDetection(detection);
  }

  setDetection(detection) {
    this.detection = detection;
    const label = detection.corrected_label ?? detection.label;
    const facts = [
      detection.open && site.is_live ? "ongoing" : formatDuration(detection.duration_s),
      detection.lafmax_db !== null && `max ${formatLevel(detection.lafmax_db, detection.level_unit)}`,
      site.sources.length > 1 && getSourceName(detection),
    ];
    const confidence = createElement(
      "span",
      { class: "muted", title: "Confidence" },
      formatPercent(detection.confidence),
    );
    setChildren(
      this.#summary,
      createElement("h3", {}, createLabelTag(label), confidence, createReviewBadge(detection)),
      createElement(
        "p",
        { class: "muted" },
        createTimelineLink(detection),
        facts.map((fact) => fact && createElement("span", {}, fact)),
      ),
    );
    this.element.ariaLabel = `${getLabelName(label)} at ${formatMoment(Date.parse(detection.start))}`;
    this.element.dataset.review = detection.review ?? "unreviewed";
    for (const button of this.#buttons) button.ariaPressed = String(button.dataset.state === detection.review);
  }
}
