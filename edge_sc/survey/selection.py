"""Selects the seconds of a window: by label, by marked period, and by recognising a calibrator's tone."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edge_sc.engine.label_hierarchy import find_ancestors
from edge_sc.scenelog.exclusions import CALIBRATOR_MARGIN_US, CALIBRATOR_REASON, Exclusion
from edge_sc.scenelog.log_set import LogSet, SourceLog
from edge_sc.scenelog.second_series import SecondSeries, create_span_mask
from edge_sc.scenelog.time_series import SourceTimeSeries
from edge_sc.settings import format_suggestion
from edge_sc.stream.detector_selection import fold_label
from edge_sc.stream.level_series import C_WEIGHTED
from edge_sc.survey.options import SurveyOptions
from edge_sc.survey.results import ExcludedTime

HALF_SECOND_US = 500_000
DETECTION_MARGIN_US = 250_000  # for the error of an onset, and the decay after an offset
_MIN_OVERLAP_US = 1000  # a second that overlaps a span by less is outside it, so that rounding has no effect

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CalibratorOptions:
    """What identifies a calibrator's tone in calibrated levels: a steady 1 kHz sine at a standard level."""

    levels_db: tuple[float, ...] = (94, 104, 114)
    level_tolerance_db: float = 1.5  # a drift of this size must not hide the check at the end of a survey
    shape_tolerance_db: float = 0.3  # of LCeq and LAFmax from LAeq, and of the crest factor from 3 dB
    min_duration_s: int = 4
    max_duration_s: int = 600


_CALIBRATOR = CalibratorOptions()
_SINE_CREST_FACTOR_DB = 3.01


def find_second_ranges(
    times_us: np.ndarray, starts_us: np.ndarray, ends_us: np.ndarray, margin_us: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the index range of the seconds that overlap each span. `times_us` are the seconds' midpoints."""
    reach_us = HALF_SECOND_US + margin_us - _MIN_OVERLAP_US
    return np.searchsorted(times_us, starts_us - reach_us), np.searchsorted(times_us, ends_us + reach_us)


def _mask_spans(times_us: np.ndarray, starts_us: np.ndarray, ends_us: np.ndarray, margin_us: int = 0) -> np.ndarray:
    return create_span_mask(len(times_us), *find_second_ranges(times_us, starts_us, ends_us, margin_us))


def find_runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the start and end indices of the runs of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def match_label_indices(labels: Sequence[str], names: Sequence[str]) -> list[int]:
    """Returns the indices of the `labels` that equal any of `names`, however they are spelled."""
    folded_names = {fold_label(name) for name in names}
    return [index for index, label in enumerate(labels) if fold_label(label) in folded_names]


def mask_labels(series: SourceTimeSeries, times_us: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Returns the seconds with a detection or a segment of any of `labels`.

    A segment does not count where a user rejected or relabelled the detection of the same sound.
    """
    label_indices = match_label_indices(series.detection_labels, labels)
    detections = series.detections.compress(np.isin(series.detections["label"], label_indices))
    name_indices = match_label_indices([label for label, _ in series.names], labels)
    segments = series.segments.compress(np.isin(series.segments["name"], name_indices))
    in_segments = _mask_spans(times_us, segments["start_us"], segments["end_us"])
    overruled = series.overruled_detections[np.isin(series.overruled_detections["model_label"], label_indices)]
    if len(overruled):
        is_overruled = _mask_spans(times_us, overruled["start_us"], overruled["end_us"], DETECTION_MARGIN_US)
        in_detections = _mask_spans(times_us, detections["start_us"], detections["end_us"])
        starts, ends = find_runs(in_segments)
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            if is_overruled[start:end].any() and not in_detections[start:end].any():
                in_segments[start:end] = False
        in_segments &= ~is_overruled
    return in_segments | _mask_spans(times_us, detections["start_us"], detections["end_us"], DETECTION_MARGIN_US)


def _mask_calibrator_tones(seconds: SecondSeries, span_s: float) -> np.ndarray | None:
    """A tone that fills over half of `span_s` is what the user selected, and so is not masked."""
    min_level_db = min(_CALIBRATOR.levels_db) - _CALIBRATOR.level_tolerance_db
    indices = np.flatnonzero((seconds.laeq_db >= min_level_db) & seconds.calibrated)
    if C_WEIGHTED not in seconds.series_cb or not len(indices):
        return None
    laeq_db = seconds.laeq_db[indices]
    lceq_db, lcpeak_db = seconds.series_cb[C_WEIGHTED][indices].T / 100
    deviations_db = [
        lceq_db - laeq_db,
        seconds.lafmax_db[indices] - laeq_db,
        lcpeak_db - lceq_db - _SINE_CREST_FACTOR_DB,
    ]
    is_sine = np.abs(deviations_db).max(axis=0) <= _CALIBRATOR.shape_tolerance_db
    level_errors_db = np.abs(laeq_db[:, None] - _CALIBRATOR.levels_db).min(axis=1)
    is_tone = np.zeros(len(seconds.time_us), bool)
    is_tone[indices] = is_sine & (level_errors_db <= _CALIBRATOR.level_tolerance_db)
    starts, ends = find_runs(is_tone)
    max_duration_s = min(_CALIBRATOR.max_duration_s, span_s / 2)
    is_valid = (ends - starts >= _CALIBRATOR.min_duration_s) & (ends - starts <= max_duration_s)
    starts_us = seconds.time_us[starts[is_valid]] - HALF_SECOND_US
    ends_us = seconds.time_us[ends[is_valid] - 1] + HALF_SECOND_US
    return _mask_spans(seconds.time_us, starts_us, ends_us, CALIBRATOR_MARGIN_US)


def _expand_label(name: str, labels: Sequence[str]) -> list[str]:
    """Returns `name` and those of `labels` that are special cases of it, as `gunshot` is of `bang`."""
    ancestors_by_label = find_ancestors((), labels)
    return [name, *(label for label, ancestors in ancestors_by_label.items() if match_label_indices(ancestors, [name]))]


def _is_selected_tone(exclusion: Exclusion, span_us: tuple[int, int]) -> bool:
    """Whether `exclusion` marks a calibrator's tone that fills over half of `span_us`."""
    start_us = max(span_us[0], exclusion.from_us + CALIBRATOR_MARGIN_US)
    end_us = min(span_us[1], exclusion.to_us - CALIBRATOR_MARGIN_US)
    return exclusion.reason == CALIBRATOR_REASON and 2 * (end_us - start_us) > span_us[1] - span_us[0]


class SecondSelector:
    """Applies the exclusions to the windows of one source, and sums what they left out."""

    def __init__(self, source: SourceLog, excluded_labels: Sequence[str]) -> None:
        self._source = source
        self._excluded_labels = excluded_labels
        self._excluded_s = {(label, False): 0 for label in excluded_labels}
        self.marked_periods = [each for each in source.exclusions if not _is_selected_tone(each, source.span_us)]

    def _iter_masks(self, series: SourceTimeSeries) -> Iterator[tuple[tuple[str, bool], np.ndarray]]:
        """Yields ((reason, is_marked), mask)."""
        times_us = series.seconds.time_us
        if not len(times_us):
            return
        spans_by_reason = defaultdict(list)
        for exclusion in self.marked_periods:
            if exclusion.from_us < times_us[-1] + HALF_SECOND_US and exclusion.to_us > times_us[0] - HALF_SECOND_US:
                spans_by_reason[exclusion.reason].append((exclusion.from_us, exclusion.to_us))
        for reason, spans_us in spans_by_reason.items():
            yield (reason, True), _mask_spans(times_us, *np.transpose(spans_us))
        is_tone = _mask_calibrator_tones(series.seconds, (self._source.span_us[1] - self._source.span_us[0]) / 1e6)
        if is_tone is not None:
            yield (CALIBRATOR_REASON, True), is_tone
        for label in self._excluded_labels:
            yield (label, False), mask_labels(series, times_us, _expand_label(label, series.detection_labels))

    def mask_excluded_seconds(self, series: SourceTimeSeries) -> np.ndarray:
        is_excluded = np.zeros(len(series.seconds.time_us), bool)
        for key, mask in self._iter_masks(series):
            second_count = int(np.count_nonzero(mask & ~is_excluded))
            if second_count:
                self._excluded_s[key] = self._excluded_s.get(key, 0) + second_count
                is_excluded |= mask
        return is_excluded

    def list_excluded_times(self) -> list[ExcludedTime]:
        return [ExcludedTime(*key, float(duration_s)) for key, duration_s in self._excluded_s.items()]


def check_excluded_labels(logs: LogSet, options: SurveyOptions) -> None:
    """Warns of each excluded label that the logs do not contain, since it is probably misspelled."""
    known_labels = logs.read_detection_labels()
    known_labels += [label for ancestors in find_ancestors((), known_labels).values() for label in ancestors]
    missing_labels = [label for label in options.excluded_labels if not match_label_indices(known_labels, [label])]
    if missing_labels:
        known_labels += logs.read_labels()
    for label in missing_labels:
        if not match_label_indices(known_labels, [label]):
            logger.warning("--exclude %s: the log has no such label%s", label, format_suggestion(label, known_labels))
