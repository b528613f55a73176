"""The bins and ticks of a chart's time axis, in the site's local time."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo

import numpy as np

from edge_sc.scenelog.database import from_us
from edge_sc.scenelog.intervals import get_local_time_us, iter_interval_edges_us, list_local_days

MAX_BIN_COUNT = 1000
MAX_TICK_COUNT = 10
_DAY_S = 86_400
# Each divides a day. Bins of several hours would turn the daily cycle into a zigzag.
_BIN_DURATIONS_S = (1, 2, 5, 10, 30, 60, 120, 300, 900, 1800, 3600, _DAY_S)
_TICK_STEPS_S = (1, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600)
_TICK_STEPS_DAYS = (1, 2, 7, 14)
_TICK_STEPS_MONTHS = (1, 2, 3, 6, 12, 24, 60)


@dataclass(frozen=True)
class Tick:
    percent: float  # of the axis length
    text: str


class TimeAxis:
    """Splits `span_us` into at most about `MAX_BIN_COUNT` bins, or into days if it is longer than that many."""

    def __init__(self, span_us: tuple[int, int], zone: tzinfo) -> None:
        self.start_us = span_us[0]
        self.end_us = max(span_us[1], span_us[0] + 1)
        self.zone = zone
        self.duration_s = (self.end_us - self.start_us) / 1e6
        min_bin_s = self.duration_s / MAX_BIN_COUNT
        self.bin_s = next((bin_s for bin_s in _BIN_DURATIONS_S if bin_s >= min_bin_s), _DAY_S)
        parts = list(iter_interval_edges_us(self.start_us, self.end_us, timedelta(seconds=self.bin_s), zone))
        self.edges_us = np.unique(np.concatenate(parts).clip(self.start_us, self.end_us))

    @property
    def has_daily_bins(self) -> bool:
        return self.bin_s == _DAY_S

    def to_percent(self, time_us: np.ndarray | int) -> np.ndarray:
        return np.clip(100 * ((time_us - self.start_us) / (self.end_us - self.start_us)), 0, 100)

    def list_ticks(self) -> list[Tick]:
        ticks = self._list_time_ticks() if self.duration_s < 2.5 * _DAY_S else self._list_date_ticks()
        return [
            Tick(float(self.to_percent(time_us)), text)
            for time_us, text in ticks.items()
            if self.start_us <= time_us < self.end_us
        ]

    def _list_time_ticks(self) -> dict[int, str]:
        step_s = next(step_s for step_s in _TICK_STEPS_S if self.duration_s / step_s <= MAX_TICK_COUNT)
        if step_s >= 3600:  # on the local clock, also after a daylight saving transition
            days = list_local_days(self.start_us, self.end_us, self.zone)
            hours = range(0, 24, step_s // 3600)
            times_us = [get_local_time_us(day, hour, self.zone) for day in days for hour in hours]
        else:
            parts = iter_interval_edges_us(self.start_us, self.end_us, timedelta(seconds=step_s), self.zone)
            times_us = np.concatenate(list(parts)).tolist()
        return {time_us: _format_time_tick(from_us(time_us).astimezone(self.zone), step_s) for time_us in times_us}

    def _list_date_ticks(self) -> dict[int, str]:
        days = list_local_days(self.start_us, self.end_us, self.zone)
        return {get_local_time_us(day, 0, self.zone): text for day, text in select_date_ticks(days[:-1]).items()}


def _format_time_tick(time: datetime, step_s: int) -> str:
    if step_s < 60:
        return f"{time:%H:%M:%S}"
    return f"{time:%H:%M}" if time.hour or time.minute else f"{time.day} {time:%b}"


def select_date_ticks(days: list[date]) -> dict[date, str]:
    """Returns the text of at most `MAX_TICK_COUNT` of the consecutive `days`."""
    for step in _TICK_STEPS_DAYS:
        if len(days) <= step * MAX_TICK_COUNT:
            return {day: f"{day:%a} {day.day}" if step == 1 else f"{day.day} {day:%b}" for day in days[::step]}
    months = [day for day in days if day.day == 1]
    step = next(step for step in _TICK_STEPS_MONTHS if len(months) <= step * MAX_TICK_COUNT)
    return {day: f"{day:%b %Y}" for day in months if (12 * day.year + day.month - 1) % step == 0}
