"""Cross-validation folds for taught labels, and the report on each label."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from edge_sc.teaching.examples import Chunk
from edge_sc.teaching.head import NO_FOLD

MIN_RECOMMENDED_EXAMPLES = 5
_FOLD_COUNT = 8
_MIN_CONFUSION_RATE = 0.25
_MIN_RECOGNISED_RATE = 0.5


@dataclass(frozen=True)
class LabelReport:
    label: str
    example_count: int
    recording_count: int
    # Cross-validated; None where the label has a single chunk.
    accuracy: float | None = None  # among the taught labels
    recognised_rate: float | None = None  # correct, and also accepted by the gate
    confused_with: str | None = None
    detected_rate: float | None = None  # of the windows of its mixtures over backgrounds

    def list_warnings(self) -> list[str]:
        warnings = []
        if self.confused_with:
            warnings.append(f"is confused with {self.confused_with!r}; add examples of both, or merge them")
        elif self.example_count < MIN_RECOMMENDED_EXAMPLES:
            warnings.append(f"has too few examples ({self.example_count}); give {MIN_RECOMMENDED_EXAMPLES} or more")
        elif self.recognised_rate is not None and self.recognised_rate < _MIN_RECOGNISED_RATE:
            warnings.append("is often missed, as its examples vary or resemble one of the model's labels")
        if self.recording_count == 1 and self.accuracy is not None:
            warnings.append(
                "was taught and scored on one recording, so it may be missed in others; add more recordings"
            )
        return [f"{self.label!r} {warning}" for warning in warnings]


def assign_folds(chunks: list[Chunk], label_indices: np.ndarray, has_signal: np.ndarray) -> np.ndarray:
    """Splits each label by source recording where it has several, else by example, else by chunk."""
    folds = np.full(len(chunks), NO_FOLD)
    first_fold = 0
    for label in np.unique(label_indices):
        indices = np.flatnonzero((label_indices == label) & has_signal).tolist()
        examples = [chunks[index].example for index in indices]
        groupings: list[Sequence[Hashable]] = [[example.source for example in examples], examples, indices]
        for keys in groupings:
            groups = {key: index for index, key in enumerate(dict.fromkeys(keys))}
            if len(groups) > 1:
                fold_count = min(_FOLD_COUNT, len(groups))
                folds[indices] = [(first_fold + groups[key] * fold_count // len(groups)) % _FOLD_COUNT for key in keys]
                first_fold += len(groups)
                break
    return folds


def create_label_report(
    label: str, example_count: int, recording_count: int, predicted_labels: np.ndarray, is_accepted: np.ndarray
) -> LabelReport:
    """`predicted_labels` and `is_accepted` have one element for each of the label's held-out chunks."""
    if not len(predicted_labels):
        return LabelReport(label, example_count, recording_count)
    is_correct = predicted_labels == label
    confused_with = None
    for other_label, count in Counter(predicted_labels[~is_correct].tolist()).most_common(1):
        if count >= _MIN_CONFUSION_RATE * len(predicted_labels):
            confused_with = other_label
    accuracy = float(is_correct.mean())
    recognised_rate = float((is_correct & is_accepted).mean())
    return LabelReport(label, example_count, recording_count, accuracy, recognised_rate, confused_with)
