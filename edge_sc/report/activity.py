"""When each label was dominant or detected, in the bins of the charts. Excluded periods are included."""

from collections import defaultdict

import numpy as np

from edge_sc.report.calendar import HOURS_PER_DAY
from edge_sc.scenelog.time_series import SourceTimeSeries


def _sum_durations_s(starts_us: np.ndarray, ends_us: np.ndarray, edges_us: np.ndarray) -> np.ndarray:
    """Returns the duration of the union of the spans in each bin. `starts_us` must be sorted."""
    ends_us = np.maximum.accumulate(ends_us)
    starts_us = np.maximum(starts_us, np.concatenate([starts_us[:1], ends_us[:-1]]))
    totals_us = np.concatenate([[0], np.cumsum(ends_us - starts_us)])
    times_us = np.column_stack([starts_us, ends_us]).ravel()
    return np.diff(np.interp(edges_us, times_us, np.repeat(totals_us, 2)[1:-1])) / 1e6


class LabelActivity:
    """The seconds of each label in the bins between `edges_us`, for both tracks."""

    def __init__(self, edges_us: np.ndarray) -> None:
        self.edges_us = edges_us
        self.scene_s: dict[str, np.ndarray] = defaultdict(self._create_bins)
        self.detected_s: dict[str, np.ndarray] = defaultdict(self._create_bins)

    def _create_bins(self) -> np.ndarray:
        return np.zeros(len(self.edges_us) - 1)

    def add_window(self, series: SourceTimeSeries, start_us: int, end_us: int) -> None:
        """A bin may extend over several windows."""
        first_index = max(0, int(np.searchsorted(self.edges_us, start_us, "right")) - 1)
        edges_us = self.edges_us[first_index : np.searchsorted(self.edges_us, end_us) + 1].clip(start_us, end_us)
        bins = slice(first_index, first_index + len(edges_us) - 1)
        for label, durations_s in series.compute_label_durations_s(edges_us).items():
            self.scene_s[label][bins] += durations_s
        detections = series.detections
        for label_index in np.flatnonzero(np.bincount(detections["label"])):
            has_label = detections["label"] == label_index
            durations_s = _sum_durations_s(detections["start_us"][has_label], detections["end_us"][has_label], edges_us)
            self.detected_s[series.detection_labels[label_index]][bins] += durations_s

    def compute_listened_s(self) -> np.ndarray:
        """Returns one value per bin."""
        return np.minimum(sum(self.scene_s.values(), self._create_bins()), np.diff(self.edges_us) / 1e6)

    def compute_scene_totals_s(self) -> dict[str, float]:
        """Longest first."""
        totals_s = {label: float(durations_s.sum()) for label, durations_s in sorted(self.scene_s.items())}
        return {label: totals_s[label] for label in sorted(totals_s, key=lambda key: -totals_s[key]) if totals_s[label]}

    def find_dominant_bins(self) -> dict[str, np.ndarray]:
        """Returns a mask of the bins in which each scene label is the longest, for the labels that have any."""
        labels = list(self.compute_scene_totals_s())
        indices = np.argmax([self._create_bins(), *(self.scene_s[label] for label in labels)], axis=0)
        return {labels[index - 1]: indices == index for index in np.unique(indices) if index}


def sum_by_hour_of_day(values: np.ndarray) -> np.ndarray:
    """`values` has one element for each bin of a `Calendar`."""
    return values.reshape(-1, HOURS_PER_DAY).sum(axis=0)
