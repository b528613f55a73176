"""Computes the survey of one source in one pass over its log, a few days at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from edge_sc.scenelog.calibrations import CALIBRATED, RELATIVE
from edge_sc.scenelog.log_set import MAX_WINDOW_US, SourceLog
from edge_sc.scenelog.time_series import SourceTimeSeries
from edge_sc.settings import SiteSettings
from edge_sc.survey.attribution import attribute_energy
from edge_sc.survey.levels import LevelSums, WindowLevels, compute_level_db, compute_statistics, merge_sums
from edge_sc.survey.limits import ExceedanceFinder
from edge_sc.survey.options import SurveyOptions
from edge_sc.survey.periods import PeriodAccumulator, PeriodCalendar, compute_lden_db
from edge_sc.survey.results import LevelHistory, Survey
from edge_sc.survey.selection import SecondSelector
from edge_sc.survey.shares import ShareAccumulator

WindowHandler = Callable[[SourceTimeSeries, int, int], None]  # called with the series, `start_us` and `end_us`
_DEFAULT_OPTIONS = SurveyOptions()


def iter_windows(source: SourceLog, edges_us: np.ndarray) -> Iterator[tuple[SourceTimeSeries, int, int]]:
    """Yields (series, start_us, end_us). A window ends at one of `edges_us`, except within a longer interval."""
    long_indices = np.flatnonzero(np.diff(edges_us) > MAX_WINDOW_US)
    inner_edges_us = [
        np.arange(edges_us[index], min(edges_us[index + 1], source.span_us[1]), MAX_WINDOW_US) for index in long_indices
    ]
    window_edges_us = np.unique(np.concatenate([edges_us, *inner_edges_us]))
    for first_index, last_index, series in source.iter_windows(window_edges_us):
        yield series, int(window_edges_us[first_index]), int(window_edges_us[last_index])


class _HistoryAccumulator:
    def __init__(self, edges_us: np.ndarray) -> None:
        bin_count = len(edges_us) - 1
        self.history = LevelHistory(edges_us, *np.zeros((2, bin_count)), *np.full((3, bin_count), np.nan))
        self._current_index = -1
        self._current_sums: LevelSums | None = None

    def add_sums(self, index: int, sums: LevelSums) -> None:
        """The bin indices must not decrease."""
        sums = merge_sums(self._current_sums if index == self._current_index else None, sums) or sums
        self._current_index = index
        self._current_sums = sums
        self.history.measured_s[index] = sums.second_count
        self.history.laeq_db[index] = compute_level_db(sums.energy, sums.second_count)
        self.history.lafmax_db[index] = sums.lafmax_db
        self.history.laf90_db[index] = (
            sums.fast_histogram.compute_percentiles_db([90])[0] if sums.fast_histogram else None
        )


class _SurveyAccumulator:
    """Takes seconds of one unit."""

    def __init__(
        self, calendar: PeriodCalendar, site: SiteSettings, options: SurveyOptions, edges_us: np.ndarray, unit: str
    ) -> None:
        self.unit = unit
        self.periods = PeriodAccumulator(calendar, options.limits_db)
        self.bins = _HistoryAccumulator(edges_us)
        self.shares = ShareAccumulator(options.loudest_event_count)
        self.limits = None
        if options.limits_db and unit == CALIBRATED:
            self.limits = ExceedanceFinder(calendar, site.zone, options)
        self._calendar = calendar
        self._edges_us = np.union1d(edges_us, calendar.edges_us)

    def add_window(self, series: SourceTimeSeries, levels: WindowLevels, start_us: int, end_us: int) -> None:
        inner_edges_us = self._edges_us[slice(*np.searchsorted(self._edges_us, [start_us + 1, end_us]))]
        edges_us = np.concatenate([[start_us], inner_edges_us, [end_us]])
        occurrence_indices = self._calendar.find_occurrences(edges_us[:-1]).tolist()
        bin_indices = (np.searchsorted(self.bins.history.edges_us, edges_us[:-1], "right") - 1).tolist()
        for index, sums in enumerate(levels.sum_intervals(edges_us)):
            if sums:
                self.periods.add_sums(occurrence_indices[index], sums)
                self.bins.add_sums(bin_indices[index], sums)

        limit_edges_us = edges_us[:0]
        if self.limits:
            times_us = levels.seconds.time_us
            limit_edges_us = self.limits.compute_edges_us(int(times_us[0]), int(times_us[-1]) + 1)
        attribution = attribute_energy(levels, series.detections, series.detection_labels, limit_edges_us)
        self.shares.add_window(attribution, end_us)
        if self.limits:
            self.limits.add_window(levels, attribution, limit_edges_us)


def analyse_source(
    source: SourceLog,
    site: SiteSettings,
    options: SurveyOptions = _DEFAULT_OPTIONS,
    history_edges_us: np.ndarray | None = None,
    handle_window: WindowHandler | None = None,
) -> Survey:
    """Covers the time between the first and the last of `history_edges_us`, by default the source's span.

    `handle_window` gets each window as it was read, before exclusions.
    """
    edges_us = np.array(source.span_us if history_edges_us is None else history_edges_us, np.int64)
    calendar = PeriodCalendar((int(edges_us[0]), int(edges_us[-1])), site)
    selector = SecondSelector(source, options.excluded_labels)
    accumulator = _SurveyAccumulator(calendar, site, options, edges_us, RELATIVE)
    excluded_s = np.zeros(len(edges_us) - 1)
    has_uncalibrated_seconds = False
    calibrated_from_us = None
    for series, start_us, end_us in iter_windows(source, edges_us):
        if handle_window:
            handle_window(series, start_us, end_us)
        is_excluded = selector.mask_excluded_seconds(series)
        excluded_s += np.diff(np.searchsorted(series.seconds.time_us[is_excluded], edges_us))
        seconds = series.seconds.select_seconds(~is_excluded)
        has_uncalibrated_seconds |= not seconds.calibrated.all()
        if accumulator.unit == RELATIVE and seconds.calibrated.any():
            # dBFS and dB SPL cannot be combined, so the first calibrated second discards all earlier ones.
            accumulator = _SurveyAccumulator(calendar, site, options, edges_us, CALIBRATED)
            seconds = seconds.select_seconds(seconds.calibrated)
            calibrated_from_us = source.calibration.start_us if has_uncalibrated_seconds else None
        if len(seconds.time_us):
            accumulator.add_window(series, WindowLevels(seconds), start_us, end_us)

    sums, periods, daily_periods = accumulator.periods.close()
    levels = compute_statistics(sums)
    accumulator.bins.history.excluded_s[:] = excluded_s
    return Survey(
        box=source.box,
        source=source.source,
        unit=accumulator.unit,
        calibrated_from_us=calibrated_from_us,
        levels=levels,
        periods=periods,
        daily_periods=daily_periods,
        lden_db=compute_lden_db(periods, calendar.period_hours),
        history=accumulator.bins.history,
        shares=accumulator.shares.list_shares(levels.measured_s),
        exceedances=accumulator.limits.list_exceedances() if accumulator.limits else [],
        loudest_events=accumulator.shares.loudest_events,
        excluded=selector.list_excluded_times(),
        marked_periods=selector.marked_periods,
    )
