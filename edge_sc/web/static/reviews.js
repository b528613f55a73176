// Stores reviews one request at a time, and keeps the undo stack.

import { postJson } from "./api.js";
import { showToast } from "./components/toast.js";
import { formatPlural } from "./format.js";
import { getLabelName, loadLabelStyles, site } from "./site.js";

const undoStack = [];
let lastRequest = Promise.resolve();

/** Dispatches "stored" with `{ ids, isUndo }` as its detail. */
export const reviewEvents = new EventTarget();

function enqueueRequest(task) {
  lastRequest = lastRequest.then(task).catch((error) => showToast(`Not saved: ${error.message}`, { isError: true }));
  return lastRequest;
}

function dispatchStoredEvent(reviews, isUndo) {
  reviewEvents.dispatchEvent(new CustomEvent("stored", { detail: { ids: reviews.map(({ id }) => id), isUndo } }));
}

export function undoReview() {
  return enqueueRequest(async () => {
    const reviews = undoStack.at(-1);
    if (!reviews) return showToast("There is nothing to undo");
    await postJson("reviews", { reviews });
    undoStack.pop();
    showToast(`Undid the review of ${formatPlural(reviews.length, "detection")}`, {
      onUndo: undoStack.length ? undoReview : null,
    });
    dispatchStoredEvent(reviews, true);
  });
}

const VERBS = { confirmed: "Confirmed", rejected: "Rejected", relabelled: "Relabelled", unreviewed: "Reset" };

export function storeReviews(ids, state, correctedLabel = null) {
  if (site.read_only_reason) return showToast(site.read_only_reason, { isError: true });
  return enqueueRequest(async () => {
    const reviews = ids.map((id) => ({ id, state, corrected_label: correctedLabel }));
    undoStack.push((await postJson("reviews", { reviews })).undo);
    dispatchStoredEvent(reviews, false);
    await loadLabelStyles([correctedLabel]).catch(console.warn);
    const suffix = correctedLabel ? ` as ${getLabelName(correctedLabel)}` : "";
    showToast(`${VERBS[state]} ${formatPlural(ids.length, "detection")}${suffix}`, { onUndo: undoReview });
  });
}
