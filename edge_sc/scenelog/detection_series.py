"""One source's detections in one time window as an array, with reviews and corrections applied."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from edge_sc.labels import BACKGROUND_LABELS
from edge_sc.scenelog.corrections import Correction

# `label` and `model_label` are indices into a list of labels. `label` is REJECTED_LABEL for a rejected detection.
DETECTION = np.dtype(
    [
        ("start_us", "i8"),
        ("end_us", "i8"),
        ("label", "i4"),
        ("model_label", "i4"),
        ("confidence", "f4"),
        ("impulse_count", "i4"),
        ("is_reviewed", "?"),
    ],
    align=True,
)
REJECTED_LABEL = -1


def get_label_index(labels: list[str], label: str) -> int:
    """Appends `label` if it is new."""
    if label not in labels:
        labels.append(label)
    return labels.index(label)


def correct_detections(
    detections: np.ndarray, labels: list[str], correction: Correction, replaced_labels: Sequence[str]
) -> np.ndarray:
    """Applies a correction that gave a new label to segments with `replaced_labels`.

    Unreviewed detections of those labels that lie mostly inside it take the new label. If no detection in it has that
    label then, the correction itself becomes one.
    """
    is_sound = correction.correct_label not in BACKGROUND_LABELS
    label_index = get_label_index(labels, correction.correct_label) if is_sound else REJECTED_LABEL
    replaced_indices = [index for index, label in enumerate(labels) if label in replaced_labels]
    starts_us = detections["start_us"]
    ends_us = detections["end_us"]
    overlaps_us = np.minimum(ends_us, correction.to_us) - np.maximum(starts_us, correction.from_us)
    is_replaced = (2 * overlaps_us > ends_us - starts_us) & np.isin(detections["label"], replaced_indices)
    detections["label"][is_replaced & ~detections["is_reviewed"]] = label_index
    if not is_sound or np.any((overlaps_us > 0) & (detections["label"] == label_index)):
        return detections
    added = np.array([(correction.from_us, correction.to_us, label_index, label_index, 1, 0, False)], DETECTION)
    return np.concatenate([detections, added])


def merge_detections(detections: np.ndarray) -> np.ndarray:
    """Joins overlapping detections of one label, which relabelling can produce. The result is ordered by onset."""
    if not len(detections):
        return detections
    detections = detections.take(np.lexsort((detections["start_us"], detections["label"])))
    is_first = np.ones(len(detections), bool)
    label_edges = [0, *(np.flatnonzero(np.diff(detections["label"])) + 1), len(detections)]
    for start, end in pairwise(label_edges):
        covered_until_us = np.maximum.accumulate(detections["end_us"][start : end - 1])
        is_first[start + 1 : end] = detections["start_us"][start + 1 : end] >= covered_until_us
    first_indices = np.flatnonzero(is_first)
    merged = detections.take(first_indices)
    for column in ("end_us", "confidence", "impulse_count"):
        merged[column] = np.maximum.reduceat(detections[column], first_indices)
    return merged.take(np.argsort(merged["start_us"], kind="stable"))
