"""Infers a recorder's schedule from the regularity of its pauses. Recorders do not store it in their files."""

from dataclasses import dataclass
from datetime import timedelta, tzinfo

import numpy as np

from edge_sc.scenelog.database import from_us
from edge_sc.scenelog.schema import HOUR_US

_DAY_US = 24 * HOUR_US


@dataclass(frozen=True)
class ScheduleOptions:
    min_cycle_count: int = 3  # equal pauses that make a duty cycle
    cycle_tolerance_s: float = 2.0  # file names have whole seconds, and a recorder needs time to open a file
    cycle_tolerance_fraction: float = 0.02
    recurrence_days: tuple[int, ...] = (1, 7)
    recurrence_tolerance_s: float = 600.0  # a schedule that follows sunrise moves by minutes a day
    recurrence_tolerance_fraction: float = 0.1  # of the pause, where that is less
    min_regular_fraction: float = 0.5  # of all pauses; below it, matches are coincidences


@dataclass(frozen=True)
class Schedule:
    is_scheduled: np.ndarray  # [pauses]
    recording_s: float  # the median duration of a recording
    cycle_s: float | None  # the period of a duty cycle
    has_daily_pauses: bool  # pauses other than the duty cycle's recur daily or weekly


def _match_median(durations_us: np.ndarray, options: ScheduleOptions) -> np.ndarray:
    median_us = np.quantile(durations_us, 0.5, method="lower")
    tolerance_us = max(1e6 * options.cycle_tolerance_s, options.cycle_tolerance_fraction * median_us)
    return np.abs(durations_us - median_us) <= tolerance_us


def _find_duty_cycle_pauses(pauses_us: np.ndarray, options: ScheduleOptions) -> np.ndarray:
    is_typical = _match_median(pauses_us[:, 1] - pauses_us[:, 0], options)
    has_equal_recordings = _match_median(pauses_us[1:, 0] - pauses_us[:-1, 1], options).mean() > 0.5
    return is_typical & (has_equal_recordings and is_typical.sum() >= options.min_cycle_count)


def _find_recurring_pauses(pauses_us: np.ndarray, options: ScheduleOptions) -> np.ndarray:
    """Marks the pauses that start and end at about the same time as another one, a day or a week away."""
    tolerances_us = np.clip(
        options.recurrence_tolerance_fraction * (pauses_us[:, 1] - pauses_us[:, 0]),
        1e6 * options.cycle_tolerance_s,
        1e6 * options.recurrence_tolerance_s,
    )
    is_recurring = np.zeros(len(pauses_us), bool)
    for day_count in options.recurrence_days:
        shifted_us = pauses_us + day_count * _DAY_US
        indices = np.searchsorted(pauses_us[:, 1], shifted_us.sum(axis=1) // 2).clip(max=len(pauses_us) - 1)
        is_match = np.abs(pauses_us[indices] - shifted_us).max(axis=1) <= tolerances_us
        is_recurring |= is_match
        is_recurring[indices[is_match]] = True
    return is_recurring


def _convert_to_wall_clock_us(times_us: np.ndarray, zone: tzinfo) -> np.ndarray:
    hours, indices = np.unique(times_us.ravel() // HOUR_US, return_inverse=True)
    offsets = [from_us(hour * HOUR_US).astimezone(zone).utcoffset() or timedelta() for hour in hours.tolist()]
    offsets_us = np.array([offset // timedelta(microseconds=1) for offset in offsets])
    return times_us + offsets_us[indices].reshape(times_us.shape)


def infer_schedule(pauses_us: np.ndarray, zone: tzinfo, options: ScheduleOptions | None = None) -> Schedule | None:
    """`pauses_us` is [pauses, 2]: the start and end of each, in order. Returns None if they are irregular."""
    options = options or ScheduleOptions()
    if len(pauses_us) < 2:
        return None
    is_cyclic = _find_duty_cycle_pauses(pauses_us, options)
    # Some recorders follow daylight saving time, and others do not.
    is_recurring = _find_recurring_pauses(pauses_us, options)
    is_recurring |= _find_recurring_pauses(_convert_to_wall_clock_us(pauses_us, zone), options)
    is_scheduled = is_cyclic | is_recurring
    if is_scheduled.mean() < options.min_regular_fraction:
        return None
    recording_s = float(np.median(pauses_us[1:, 0] - pauses_us[:-1, 1])) / 1e6
    cycle_s = recording_s + float(np.median(np.diff(pauses_us[is_cyclic]))) / 1e6 if is_cyclic.any() else None
    return Schedule(is_scheduled, recording_s, cycle_s, bool((is_recurring & ~is_cyclic).any()))
