"""The days, evenings and nights of a survey. A night runs through midnight, and belongs to the date of its evening."""

from collections.abc import Mapping
from datetime import timedelta
from functools import reduce

import numpy as np

from edge_sc.scenelog.intervals import get_local_time_us, list_local_days
from edge_sc.settings import SiteSettings
from edge_sc.survey.levels import LevelSums, compute_level_db, compute_statistics, merge_sums
from edge_sc.survey.options import PERIODS
from edge_sc.survey.results import PeriodLevels

_HOURS_PER_DAY = 24
_LDEN_PENALTIES_DB = (0, 5, 10)


class PeriodCalendar:
    """Occurrence `index` is `PERIODS[index % 3]` of `dates[index // 3]`, between `edges_us[index : index + 2]`."""

    def __init__(self, span_us: tuple[int, int], site: SiteSettings) -> None:
        zone = site.zone
        days = list_local_days(*span_us, zone)
        self.span_us = span_us
        self.dates = [days[0] - timedelta(days=1), *days]
        start_hours = (site.day_starts, site.evening_starts, site.night_starts or _HOURS_PER_DAY)
        self.period_hours = np.diff([*start_hours, site.day_starts + _HOURS_PER_DAY]).tolist()
        edges_us = [
            get_local_time_us(day + timedelta(days=hour // _HOURS_PER_DAY), hour % _HOURS_PER_DAY, zone)
            for day in self.dates
            for hour in start_hours
        ]
        self.edges_us = np.maximum.accumulate(edges_us)

    def find_occurrences(self, times_us: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges_us, times_us, "right") - 1

    def list_occurrences(self) -> list[int]:
        """Returns those that overlap the span."""
        first_index, last_index = self.find_occurrences(np.array([self.span_us[0], self.span_us[1] - 1]))
        return [index for index in range(first_index, last_index + 1) if self.get_duration_s(index)]

    def get_duration_s(self, index: int) -> float:
        return int(self.edges_us[index + 1] - self.edges_us[index]) / 1e6


class PeriodAccumulator:
    """Takes sums in chronological order. Only the current occurrence keeps its histograms."""

    def __init__(self, calendar: PeriodCalendar, limits_db: Mapping[str, float]) -> None:
        self._calendar = calendar
        self._limits_db = limits_db
        self._period_sums: list[LevelSums | None] = [None] * len(PERIODS)
        self._levels_by_occurrence: dict[int, PeriodLevels] = {}
        self._current_index = 0
        self._current_sums: LevelSums | None = None

    def add_sums(self, occurrence_index: int, sums: LevelSums) -> None:
        if occurrence_index != self._current_index:
            self._close_occurrence()
            self._current_index = occurrence_index
        self._current_sums = merge_sums(self._current_sums, sums)

    def _close_occurrence(self) -> None:
        if self._current_sums:
            index = self._current_index
            self._levels_by_occurrence[index] = self._create_occurrence(index, self._current_sums)
            period_index = index % len(PERIODS)
            self._period_sums[period_index] = merge_sums(self._period_sums[period_index], self._current_sums)
            self._current_sums = None

    def _create_occurrence(self, index: int, sums: LevelSums | None) -> PeriodLevels:
        date_index, period_index = divmod(index, len(PERIODS))
        period = PERIODS[period_index]
        return PeriodLevels(
            period=period,
            date=self._calendar.dates[date_index],
            duration_s=self._calendar.get_duration_s(index),
            levels=compute_statistics(sums),
            limit_db=self._limits_db.get(period),
        )

    def close(self) -> tuple[LevelSums | None, list[PeriodLevels], list[PeriodLevels]]:
        """Returns the overall sums, the levels of the three periods, and those of each occurrence."""
        self._close_occurrence()
        occurrences = [
            self._levels_by_occurrence.get(index) or self._create_occurrence(index, None)
            for index in self._calendar.list_occurrences()
        ]
        periods = []
        for period, sums in zip(PERIODS, self._period_sums, strict=True):
            duration_s = sum((occurrence.duration_s for occurrence in occurrences if occurrence.period == period), 0.0)
            periods.append(
                PeriodLevels(period, None, duration_s, compute_statistics(sums), self._limits_db.get(period))
            )
        return reduce(merge_sums, self._period_sums), periods, occurrences


def compute_lden_db(periods: list[PeriodLevels], period_hours: list[int]) -> float | None:
    """Returns None unless every period of non-zero length has a level."""
    energy = 0.0
    for period, hours, penalty_db in zip(periods, period_hours, _LDEN_PENALTIES_DB, strict=True):
        if not hours:
            continue
        if period.levels.laeq_db is None:
            return None
        energy += hours * 10 ** ((period.levels.laeq_db + penalty_db) / 10)
    return compute_level_db(energy, _HOURS_PER_DAY)
