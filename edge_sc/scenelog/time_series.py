"""One source's segments, detections and one-second levels in one time window, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edge_sc.labels import GAP
from edge_sc.scenelog.corrections import Correction
from edge_sc.scenelog.detection_series import DETECTION
from edge_sc.scenelog.second_series import SecondSeries, decode_level_blocks

# `name` is an index into `SourceTimeSeries.names`. `laeq_dbfs` is -inf in a gap, and `offset_db` NaN if uncalibrated.
SEGMENT = np.dtype([("start_us", "i8"), ("end_us", "i8"), ("name", "i4"), ("laeq_dbfs", "f8"), ("offset_db", "f8")])

SegmentName = tuple[str, str | None]  # the label, and the cause of a gap


@dataclass(frozen=True)
class SourceTimeSeries:
    names: list[SegmentName]
    segments: np.ndarray  # of SEGMENT, with corrections applied and times clipped to the window
    seconds: SecondSeries = field(default_factory=lambda: decode_level_blocks([], 0, 0))
    detection_labels: list[str] = field(default_factory=list)
    # Of DETECTION, by onset, with reviews and corrections applied. Times are not clipped.
    detections: np.ndarray = field(default_factory=lambda: np.empty(0, DETECTION))
    # Those that a user rejected or gave another label.
    overruled_detections: np.ndarray = field(default_factory=lambda: np.empty(0, DETECTION))

    def compute_durations_s(self, edges_us: np.ndarray) -> dict[SegmentName, np.ndarray]:
        """Returns the duration of each label or gap cause in each interval between `edges_us`."""
        origin_us = edges_us[0]
        edges_us = edges_us - origin_us
        durations_s = {}
        for name_index in np.flatnonzero(np.bincount(self.segments["name"])):
            has_name = self.segments["name"] == name_index
            since_starts_us = _sum_elapsed_times(self.segments["start_us"][has_name] - origin_us, edges_us)
            since_ends_us = _sum_elapsed_times(self.segments["end_us"][has_name] - origin_us, edges_us)
            durations_s[self.names[name_index]] = np.round(np.diff(since_starts_us - since_ends_us) / 1e6, 3)
        return durations_s

    def compute_label_durations_s(self, edges_us: np.ndarray) -> dict[str, np.ndarray]:
        """`compute_durations_s` without the gaps, keyed by label."""
        durations_s = self.compute_durations_s(edges_us)
        return {label: label_durations_s for (label, _), label_durations_s in durations_s.items() if label != GAP}


def _sum_elapsed_times(times_us: np.ndarray, edges_us: np.ndarray) -> np.ndarray:
    """Returns, for each edge, the sum of `edge - time` over the earlier times. Overflow cancels in differences."""
    times_us = np.sort(times_us)
    counts = np.searchsorted(times_us, edges_us)
    return counts * edges_us - np.concatenate([[0], np.cumsum(times_us)])[counts]


def apply_corrections(segments: np.ndarray, names: list[SegmentName], corrections: Sequence[Correction]) -> np.ndarray:
    """Relabels exactly the corrected spans, splitting segments at their bounds. Appends new labels to `names`."""
    gap_indices = [index for index, (label, _) in enumerate(names) if label == GAP]
    for correction in corrections:
        is_affected = (segments["start_us"] < correction.to_us) & (segments["end_us"] > correction.from_us)
        is_affected &= ~np.isin(segments["name"], gap_indices)
        name = (correction.correct_label, None)
        if name not in names:
            names.append(name)
        before, inside, after = (segments[is_affected] for _ in range(3))
        inside["name"] = names.index(name)
        inside["start_us"] = np.maximum(inside["start_us"], correction.from_us)
        inside["end_us"] = np.minimum(inside["end_us"], correction.to_us)
        before["end_us"] = inside["start_us"]
        after["start_us"] = inside["end_us"]
        parts = np.concatenate([before, inside, after])
        segments = np.concatenate([segments[~is_affected], parts[parts["start_us"] < parts["end_us"]]])
    return segments[np.argsort(segments["start_us"], kind="stable")] if corrections else segments
