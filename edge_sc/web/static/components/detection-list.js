// A paged list of detections, with a cursor, a selection and the review shortcuts.

import { fetchJson } from "../api.js";
import { createButton, createElement, setChildren } from "../dom.js";
import { formatCount, formatPlural } from "../format.js";
import { reviewEvents, storeReviews } from "../reviews.js";
import { bindShortcuts } from "../shortcuts.js";
import { loadLabelStyles, site } from "../site.js";
import { DetectionCard, createReviewButtons } from "./detection-card.js";
import { openLabelDialog } from "./label-dialog.js";
import { hasAudio } from "./player.js";
import { showToast } from "./toast.js";

const PAGE_SIZE = 24;
const MAX_ROW_COUNT = 10_000; // of one request
const MAX_IDS_PER_REQUEST = 100;
const REVIEW_STATES = ["unreviewed", "confirmed", "rejected", "relabelled"];

export async function fetchDetections(parameters, signal) {
  const detections = await fetchJson("detections", parameters, signal);
  await loadLabelStyles(detections.flatMap((detection) => [detection.label, detection.corrected_label]));
  return detections;
}

function reportError(error) {
  if (error.name !== "AbortError") showToast(error.message, { isError: true });
}

/** Dispatches "cursor" when the current card changes, and "change" when cards are added or updated. */
export class DetectionList extends EventTarget {
  cards = [];
  cursorIndex = -1;
  total = { count: 0, is_truncated: false };
  #parameters;
  #isCompact;
  #signal;
  #selectedIds = new Set();
  #anchorIndex = 0; // of a range selection with Shift
  #grid = createElement("div");
  #toolbar = createElement("div", { class: "list-toolbar" });
  #moreButton = createButton("Show more", () => this.loadNextPage().catch(reportError), {
    class: "more-button",
    hidden: true,
  });

  /** `parameters` are those of `/api/detections`. A compact list has no players, and does not scroll to its cursor. */
  constructor(parameters, { isCompact = false, signal }) {
    super();
    this.#parameters = parameters;
    this.#isCompact = isCompact;
    this.#signal = signal;
    this.#grid.className = isCompact ? "card-rows" : "card-grid";
    this.element = createElement("div", { class: "detection-list" }, this.#toolbar, this.#grid, this.#moreButton);
    reviewEvents.addEventListener("stored", (event) => this.#refreshCards(event.detail).catch(reportError), { signal });
  }

  get currentCard() {
    return this.cards[this.cursorIndex];
  }

  /** Reviews remove rows from the filter and a daemon adds some, so offsets would skip or repeat rows. */
  async loadNextPage() {
    const limit = Math.min(this.cards.length + PAGE_SIZE, MAX_ROW_COUNT);
    const [detections] = await Promise.all([
      fetchDetections({ ...this.#parameters, limit: Math.min(limit + 1, MAX_ROW_COUNT) }, this.#signal),
      this.#loadTotal(),
    ]);
    const shownIds = new Set(this.cards.map((card) => card.detection.id));
    const newDetections = detections.filter(({ id }) => !shownIds.has(id));
    for (const detection of newDetections.slice(0, PAGE_SIZE)) this.#appendCard(detection);
    this.#moreButton.hidden = newDetections.length <= PAGE_SIZE;
    this.#showSelection();
    this.dispatchEvent(new Event("change"));
  }

  async #loadTotal() {
    this.total = await fetchJson("detections/count", this.#parameters, this.#signal);
  }

  #appendCard(detection) {
    const index = this.cards.length;
    const card = new DetectionCard(detection, {
      hasPlayer: !this.#isCompact && (hasAudio(detection) || Boolean(detection.clip_withheld)),
      onReview: (state) => this.#reviewIds([detection.id], state),
      onSelect: (event) => this.#toggleSelection(index, event.shiftKey),
      signal: this.#signal,
    });
    card.element.addEventListener("focusin", () => this.#setCursor(index));
    this.cards.push(card);
    this.#grid.append(card.element);
  }

  async #refreshCards({ ids, isUndo }) {
    const changedIds = new Set(ids);
    const cardsById = new Map(this.cards.map((card) => [card.detection.id, card]));
    const shownIds = [...cardsById.keys()].filter((id) => changedIds.has(id));
    if (isUndo && shownIds.length) this.moveCursor(this.cards.indexOf(cardsById.get(shownIds[0])));
    while (shownIds.length) {
      const parameters = { id: shownIds.splice(0, MAX_IDS_PER_REQUEST), review: REVIEW_STATES };
      for (const detection of await fetchDetections(parameters, this.#signal))
        cardsById.get(detection.id).setDetection(detection);
    }
    await this.#loadTotal();
    if (!isUndo) ids.forEach((id) => this.#selectedIds.delete(id));
    this.#showSelection();
    this.dispatchEvent(new Event("change"));
  }

  #setCursor(index) {
    if (index === this.cursorIndex) return;
    this.currentCard?.element.classList.remove("current");
    this.cursorIndex = index;
    this.currentCard?.element.classList.add("current");
    this.dispatchEvent(new Event("cursor"));
  }

  /** Loads the next page if `index` is past the last card. */
  async moveCursor(index) {
    if (index >= this.cards.length && !this.#moreButton.hidden) await this.loadNextPage().catch(reportError);
    this.#setCursor(Math.min(Math.max(index, 0), this.cards.length - 1));
    this.currentCard?.element.focus({ preventScroll: true });
    if (!this.#isCompact) this.currentCard?.element.scrollIntoView({ block: "nearest" });
  }

  #reviewIds(ids, state, onSubmit = () => {}) {
    const submitReviews = (label) => {
      storeReviews(ids, state, label);
      if (!site.read_only_reason) onSubmit();
    };
    if (state === "relabelled" && !site.read_only_reason) {
      openLabelDialog(`Relabel ${formatPlural(ids.length, "detection")}`, submitReviews);
    } else {
      submitReviews(null);
    }
  }

  /** Reviews the current card, and moves on without waiting for the server. */
  reviewCurrentCard(state) {
    if (!this.currentCard) return;
    const nextIndex = this.cursorIndex + (state === "unreviewed" ? 0 : 1);
    this.#reviewIds([this.currentCard.detection.id], state, () => this.moveCursor(nextIndex));
  }

  #reviewSelectionOrCurrentCard(state) {
    if (this.#selectedIds.size) {
      this.#reviewIds([...this.#selectedIds], state, () => this.#setSelection([]));
    } else {
      this.reviewCurrentCard(state);
    }
  }

  #toggleSelection(index, extendsRange = false) {
    if (index < 0) return;
    const isSelected = !this.#selectedIds.has(this.cards[index].detection.id);
    const bounds = extendsRange ? [this.#anchorIndex, index] : [index];
    for (const { detection } of this.cards.slice(Math.min(...bounds), Math.max(...bounds) + 1)) {
      this.#selectedIds[isSelected ? "add" : "delete"](detection.id);
    }
    this.#anchorIndex = index;
    this.#showSelection();
  }

  #setSelection(ids) {
    this.#selectedIds = new Set(ids);
    this.#showSelection();
  }

  #selectShownCards() {
    this.#setSelection(this.cards.map((card) => card.detection.id));
  }

  async #selectAllMatches() {
    const detections = await fetchJson("detections", { ...this.#parameters, limit: MAX_ROW_COUNT }, this.#signal);
    this.#setSelection(detections.map(({ id }) => id));
  }

  #createToolbarContent() {
    const { count, is_truncated: isTruncated } = this.total;
    const selectedCount = this.#selectedIds.size;
    if (!selectedCount) {
      const noun = this.#parameters.review === "unreviewed" ? "unreviewed detection" : "detection";
      return [
        createElement("strong", {}, `${isTruncated ? "Over " : ""}${formatPlural(count, noun)}`),
        this.cards.length > 1 &&
          createButton(`Select ${formatCount(this.cards.length)} shown`, () => this.#selectShownCards(), {
            class: "link",
          }),
      ];
    }
    const selectAllText = `Select ${isTruncated ? "the first" : "all"} ${formatCount(count)}`;
    return [
      createElement("strong", {}, `${formatCount(selectedCount)} selected`),
      count > selectedCount &&
        createButton(selectAllText, () => this.#selectAllMatches().catch(reportError), { class: "link" }),
      createButton("Clear selection", () => this.#setSelection([]), { class: "link" }),
      createElement(
        "div",
        { class: "bulk-actions" },
        createReviewButtons((state) => this.#reviewSelectionOrCurrentCard(state)),
      ),
    ];
  }

  #showSelection() {
    for (const card of this.cards) card.checkbox.checked = this.#selectedIds.has(card.detection.id);
    const hadFocus = this.#toolbar.contains(document.activeElement);
    this.#toolbar.classList.toggle("has-selection", this.#selectedIds.size > 0);
    setChildren(this.#toolbar, this.#createToolbarContent());
    if (hadFocus) this.#toolbar.querySelector("button")?.focus({ preventScroll: true });
  }

  bindShortcuts(togglePlayback = () => this.currentCard?.player?.togglePlayback()) {
    const createReviewHandler = (state) => (event) => event.repeat || this.#reviewSelectionOrCurrentCard(state);
    const handlers = {
      j: () => this.moveCursor(this.cursorIndex + 1),
      k: () => this.moveCursor(this.cursorIndex - 1),
      " ": togglePlayback,
      c: createReviewHandler("confirmed"),
      r: createReviewHandler("rejected"),
      l: createReviewHandler("relabelled"),
      x: () => this.#toggleSelection(this.cursorIndex),
      a: () => this.#selectShownCards(),
      escape: () => this.#setSelection([]),
    };
    bindShortcuts(handlers, this.#signal);
  }
}
