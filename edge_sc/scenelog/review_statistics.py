"""Suggests a detection threshold for each label from its reviews."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_sc.scenelog.reviews import CONFIRMED
from edge_sc.scenelog.run_copies import OpenLog

MIN_REVIEW_COUNT = 10  # for a suggestion


@dataclass(frozen=True)
class LabelReviews:
    """The reviews of one label of one model, since confidences of different models are not comparable."""

    label: str
    model: str
    correct_count: int  # confirmed
    wrong_count: int  # rejected or relabelled
    threshold: float | None  # None with too few reviews, or if no higher threshold makes fewer errors
    correct_kept_count: int | None
    wrong_kept_count: int | None


def suggest_threshold(correct: np.ndarray, wrong: np.ndarray) -> float | None:
    """Returns the two-decimal threshold with the fewest errors on these confidences; of several, the middle one.

    Detections below the current threshold were never logged, so the result is never a lower threshold.
    """
    if len(correct) + len(wrong) < MIN_REVIEW_COUNT or not len(correct):
        return None
    thresholds = np.arange(1, 100) / 100
    missed_counts = np.searchsorted(np.sort(correct), thresholds)
    error_counts = missed_counts + len(wrong) - np.searchsorted(np.sort(wrong), thresholds)
    is_best = (error_counts == error_counts.min()) & (missed_counts < len(correct))
    if error_counts.min() >= len(wrong) or not is_best.any():
        return None
    best_thresholds = thresholds[is_best]
    return float(best_thresholds[len(best_thresholds) // 2])


def _summarize_label(label: str, model: str, correct: np.ndarray, wrong: np.ndarray) -> LabelReviews:
    threshold = suggest_threshold(correct, wrong)
    return LabelReviews(
        label,
        model,
        correct_count=len(correct),
        wrong_count=len(wrong),
        threshold=threshold,
        correct_kept_count=None if threshold is None else int((correct >= threshold).sum()),
        wrong_kept_count=None if threshold is None else int((wrong >= threshold).sum()),
    )


def summarize_reviews(logs: Sequence[OpenLog]) -> list[LabelReviews]:
    """Returns a summary for each of the models' labels that has a review, sorted by label."""
    confidences: dict[tuple[str, str], dict[bool, list[float]]] = defaultdict(lambda: {True: [], False: []})
    for log in logs:
        statement = f"""
            SELECT label, model, review = '{CONFIRMED}' AS is_correct, json_group_array(confidence) AS confidences
            FROM detections INDEXED BY reviewed_detections CROSS JOIN runs ON runs.id = run_id
            WHERE review IS NOT NULL AND {log.format_run_condition()} GROUP BY label, model, is_correct"""
        for row in log.select_rows(statement):
            confidences[row["label"], row["model"]][bool(row["is_correct"])] += json.loads(row["confidences"])
    return [
        _summarize_label(label, model, np.array(values[True]), np.array(values[False]))
        for (label, model), values in sorted(confidences.items())
    ]
