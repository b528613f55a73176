"""The rows of `log --interval`: levels and label shares for fixed intervals of the site's local days."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, tzinfo

import numpy as np

from edge_sc.dsp.band_meter import NOMINAL_FREQUENCIES_HZ
from edge_sc.errors import UserError
from edge_sc.scenelog.calibrations import CALIBRATED, RELATIVE
from edge_sc.scenelog.database import from_us
from edge_sc.scenelog.intervals import iter_interval_edges_us
from edge_sc.scenelog.log_set import LogSet, SourceLog
from edge_sc.scenelog.time_series import SourceTimeSeries
from edge_sc.survey.analysis import iter_windows
from edge_sc.survey.attribution import attribute_energy
from edge_sc.survey.levels import LevelSums, WindowLevels, compute_level_db, compute_statistics, merge_sums
from edge_sc.survey.results import ExcludedTime
from edge_sc.survey.rows import Row, format_level_columns
from edge_sc.survey.selection import HALF_SECOND_US, SecondSelector, mask_labels, match_label_indices

MAX_INTERVALS = 50_000_000
_MAX_SECOND_STEP_US = 1_100_000  # consecutive seconds are no further apart


@dataclass(frozen=True)
class IntervalOptions:
    labels: Sequence[str] = ()  # levels are those of the seconds with any of these; empty selects all seconds
    excluded_labels: Sequence[str] = ()
    spectra: bool = False


@dataclass(frozen=True)
class _IntervalSummary:
    start_us: int
    end_us: int
    durations_s: np.ndarray  # [labels], of the segments
    levels: LevelSums | None
    counts: np.ndarray  # excluded seconds; then, for the selected labels, detections, impulses, energy and its seconds

    def merge(self, later: "_IntervalSummary") -> "_IntervalSummary":
        levels = merge_sums(self.levels, later.levels)
        counts = self.counts + later.counts
        if self.levels and later.levels and self.levels.is_calibrated != later.levels.is_calibrated:
            counts[-2:] = later.counts[-2:]
        return _IntervalSummary(self.start_us, self.end_us, self.durations_s + later.durations_s, levels, counts)


def _remove_seconds(times_us: np.ndarray, removed_times_us: np.ndarray) -> np.ndarray:
    """Maps `times_us` to a time axis from which the seconds with these midpoints are cut out."""
    is_run_start = (
        np.diff(removed_times_us, prepend=removed_times_us[0] - 2 * _MAX_SECOND_STEP_US) > _MAX_SECOND_STEP_US
    )
    starts_us = removed_times_us[is_run_start] - HALF_SECOND_US
    lengths_us = removed_times_us[np.roll(is_run_start, -1)] + HALF_SECOND_US - starts_us
    run_indices = (np.searchsorted(starts_us, times_us) - 1).clip(min=0)
    earlier_us = (np.cumsum(lengths_us) - lengths_us)[run_indices]
    return times_us - earlier_us - np.clip(times_us - starts_us[run_indices], 0, lengths_us[run_indices])


def _compute_durations_s(
    series: SourceTimeSeries, edges_us: np.ndarray, excluded_times_us: np.ndarray, labels: list[str]
) -> np.ndarray:
    """Returns [intervals, labels]."""
    if len(excluded_times_us):
        segments = series.segments.copy()
        for column in ("start_us", "end_us"):
            segments[column] = _remove_seconds(segments[column], excluded_times_us)
        series = replace(series, segments=segments)
        edges_us = _remove_seconds(edges_us, excluded_times_us)
    label_durations_s = series.compute_label_durations_s(edges_us)
    durations_s = np.zeros((len(edges_us) - 1, len(labels)))
    for label_index, label in enumerate(labels):
        durations_s[:, label_index] = label_durations_s.get(label, 0)
    return durations_s


def _sum_label_contributions(
    series: SourceTimeSeries, levels: WindowLevels, edges_us: np.ndarray, labels: Sequence[str]
) -> np.ndarray:
    """Returns [4, intervals]: the onsets, impulses and energy of `labels`, and the seconds that the energy is over."""
    sums = np.zeros((4, len(edges_us) - 1))
    seconds = levels.seconds
    # The parts before and after the first calibration have different units.
    for is_calibrated in (False, True):
        part = seconds.select_seconds(seconds.calibrated == is_calibrated)
        if not len(part.time_us):
            continue
        attribution = attribute_energy(WindowLevels(part), series.detections, series.detection_labels, edges_us)
        label_indices = match_label_indices(attribution.labels, labels)
        detections = attribution.detections[np.isin(attribution.detections["label"], label_indices)]
        if is_calibrated and not seconds.calibrated[0]:
            detections = detections[detections["start_us"] >= part.time_us[0] - HALF_SECOND_US]
        for row, weights in enumerate([np.ones(len(detections)), detections["impulse_count"]]):
            sums[row] += _sum_by_interval(detections["start_us"], weights, edges_us)
        is_selected = np.isin(attribution.part_labels, label_indices)
        energies = _sum_by_interval(attribution.part_times_us, attribution.part_energies * is_selected, edges_us)
        second_counts = np.diff(np.searchsorted(part.time_us, edges_us))
        sums[2:, second_counts > 0] = np.stack([energies, second_counts])[:, second_counts > 0]
    return sums


def _sum_by_interval(times_us: np.ndarray, weights: np.ndarray, edges_us: np.ndarray) -> np.ndarray:
    return np.bincount(np.searchsorted(edges_us, times_us, "right"), weights, len(edges_us) + 1)[1:-1]


class IntervalTable:
    """Iterates over the rows, source by source. Afterwards `excluded` says what was left out of each source."""

    def __init__(self, logs: LogSet, length: timedelta, zone: tzinfo, options: IntervalOptions | None = None) -> None:
        self._sources = [logs.get_source(*key) for key in logs.sources]
        length_us = length // timedelta(microseconds=1)
        if any((source.span_us[1] - source.span_us[0]) // length_us > MAX_INTERVALS for source in self._sources):
            raise UserError(f"that makes over {MAX_INTERVALS:,} intervals; choose longer ones, or use --since")
        self._length = length
        self._zone = zone
        self._options = options or IntervalOptions()
        self._labels = logs.read_labels()
        self.excluded: dict[tuple[str, str], list[ExcludedTime]] = {}

    def __iter__(self) -> Iterator[Row]:
        for source in self._sources:
            selector = SecondSelector(source, self._options.excluded_labels)
            pending = None  # the latest interval, which the next window may continue
            for summary in self._summarize_source(source, selector):
                if pending and pending.start_us == summary.start_us:
                    summary = pending.merge(summary)
                elif pending:
                    yield self._format_row(source, pending)
                pending = summary
            if pending:
                yield self._format_row(source, pending)
            self.excluded[source.box, source.source] = selector.list_excluded_times()

    def _summarize_source(self, source: SourceLog, selector: SecondSelector) -> Iterator[_IntervalSummary]:
        for edges_us in iter_interval_edges_us(*source.span_us, self._length, self._zone):
            for series, start_us, end_us in iter_windows(source, edges_us):
                first_index = np.searchsorted(edges_us, start_us, "right") - 1
                outer_edges_us = edges_us[first_index : np.searchsorted(edges_us, end_us) + 1]
                yield from self._summarize_window(series, selector, outer_edges_us, (start_us, end_us))

    def _summarize_window(
        self, series: SourceTimeSeries, selector: SecondSelector, outer_edges_us: np.ndarray, span_us: tuple[int, int]
    ) -> Iterator[_IntervalSummary]:
        edges_us = outer_edges_us.clip(*span_us)
        is_excluded = selector.mask_excluded_seconds(series)
        excluded_times_us = series.seconds.time_us[is_excluded]
        durations_s = _compute_durations_s(series, edges_us, excluded_times_us, self._labels)
        levels = WindowLevels(series.seconds.select_seconds(~is_excluded))
        counts = np.zeros((len(edges_us) - 1, 5))
        counts[:, 0] = np.diff(np.searchsorted(excluded_times_us, edges_us))
        if self._options.labels:
            counts[:, 1:] = _sum_label_contributions(series, levels, edges_us, self._options.labels).T
            has_label = mask_labels(series, levels.seconds.time_us, self._options.labels)
            levels = WindowLevels(levels.seconds.select_seconds(has_label))
        bounds_us = outer_edges_us.tolist()
        for index, sums in enumerate(levels.sum_intervals(edges_us)):
            yield _IntervalSummary(bounds_us[index], bounds_us[index + 1], durations_s[index], sums, counts[index])

    def _format_row(self, source: SourceLog, summary: _IntervalSummary) -> Row:
        listened_s = float(summary.durations_s.sum())
        shares = summary.durations_s / (listened_s or 1)
        levels = compute_statistics(summary.levels)
        excluded_s, detection_count, impulse_count, energy, second_count = summary.counts.tolist()
        row = {
            "box": source.box,
            "source": source.source,
            "start": from_us(summary.start_us),
            "end": from_us(summary.end_us),
            "listened_s": listened_s,
            "label": self._labels[summary.durations_s.argmax()] if listened_s else None,
            **format_level_columns(levels, CALIBRATED if summary.levels and summary.levels.is_calibrated else RELATIVE),
            "excluded_s": excluded_s,
        }
        if self._options.labels:
            row["count"] = round(detection_count)
            row["impulse_count"] = round(impulse_count)
            row["duration_s"] = levels.measured_s
            row["label_laeq_db"] = compute_level_db(energy, second_count)
        if self._options.spectra:
            spectrum_db = levels.spectrum_db or {}
            row["bands"] = {f"{frequency:g}": spectrum_db.get(frequency) for frequency in NOMINAL_FREQUENCIES_HZ}
        row["shares"] = dict(zip(self._labels, shares.tolist(), strict=True))
        return row
