// What the reviews so far are good for: threshold suggestions, and examples for `teach`.

import { fetchJson, fetchResponse } from "../api.js";
import { createButton, createElement, createPanel } from "../dom.js";
import { formatCount } from "../format.js";
import { createLabelTag, loadLabelStyles } from "../site.js";
import { showToast } from "./toast.js";

function describeSuggestion(summary, minReviewCount) {
  const { threshold, correct_count: correctCount, wrong_count: wrongCount } = summary;
  if (threshold !== null) {
    const removedCount = wrongCount - summary.wrong_kept_count;
    return `Threshold ${threshold.toFixed(2)} keeps ${summary.correct_kept_count} correct and removes ${removedCount} wrong`;
  }
  if (correctCount + wrongCount < minReviewCount)
    return `Review ${minReviewCount - correctCount - wrongCount} more for a suggestion`;
  if (!wrongCount) return "All were correct: keep the threshold";
  return correctCount ? "A higher threshold would not help" : "None was correct: consider detections.ignore";
}

/** Returns null without a suggestion. Of several models' suggestions for a label, the best supported one is used. */
function createSettingsSnippet(summaries) {
  const countReviews = (summary) => summary.correct_count + summary.wrong_count;
  const suggestions = summaries
    .filter(({ threshold }) => threshold !== null)
    .sort((first, second) => countReviews(first) - countReviews(second));
  const thresholds = new Map(suggestions.map(({ label, threshold }) => [label, threshold]));
  if (!thresholds.size) return null;
  const formatKey = (label) => (/^[\w-]+$/.test(label) ? label : JSON.stringify(label));
  const lines = [...thresholds].map(([label, threshold]) => `${formatKey(label)} = ${threshold.toFixed(2)}`);
  return [
    createElement("p", { class: "muted" }, "To apply them, add this to the settings file:"),
    createElement("pre", {}, ["[detections.thresholds]", ...lines].join("\n")),
  ];
}

function createThresholdPanel({ labels: summaries, min_review_count: minReviewCount }) {
  const hasSeveralModels = new Set(summaries.map(({ model }) => model)).size > 1;
  const createItem = (summary) =>
    createElement(
      "li",
      {},
      createLabelTag(summary.label),
      createElement(
        "span",
        {},
        `${formatCount(summary.correct_count)} correct, ${formatCount(summary.wrong_count)} wrong`,
      ),
      createElement(
        "p",
        { class: "muted" },
        hasSeveralModels && `${summary.model}: `,
        describeSuggestion(summary, minReviewCount),
      ),
    );
  const content = summaries.length
    ? [createElement("ul", { class: "threshold-list" }, summaries.map(createItem)), createSettingsSnippet(summaries)]
    : createElement(
        "p",
        { class: "muted" },
        `Review ${minReviewCount} detections of a label to get a threshold for it.`,
      );
  return createPanel("Suggested thresholds", content);
}

async function downloadExamples(event) {
  const button = event.currentTarget;
  button.disabled = true;
  try {
    const href = URL.createObjectURL(await (await fetchResponse("reviews/examples")).blob());
    createElement("a", { href, download: "reviewed-sounds.zip" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    showToast(error.message, { isError: true });
  } finally {
    button.disabled = false;
  }
}

export function createTeachingPanel() {
  return createPanel("Teach a model", [
    createElement(
      "p",
      { class: "muted" },
      "Download the audio of confirmed and relabelled detections, unzip it, and run:",
    ),
    createElement("pre", {}, "edge-sc teach reviewed-sounds \\\n  --keep --out my-model"),
    createButton("Download examples", downloadExamples),
  ]);
}

export async function loadThresholdPanel(signal) {
  const summary = await fetchJson("reviews/summary", {}, signal);
  await loadLabelStyles(summary.labels.map(({ label }) => label));
  return createThresholdPanel(summary);
}
