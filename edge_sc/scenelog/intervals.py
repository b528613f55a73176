"""The edges of fixed intervals of the site's local days."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import pairwise

import numpy as np

from edge_sc.errors import UserError
from edge_sc.scenelog.database import from_us, to_us

_DAYS_PER_EDGE_ARRAY = 4


def get_local_time_us(day: date, hour: int, zone: tzinfo) -> int:
    return to_us(datetime.combine(day, time(hour), zone))


def list_local_days(start_us: int, end_us: int, zone: tzinfo) -> list[date]:
    """Returns the days that overlap [start_us, end_us), and the following one."""
    first_day = from_us(start_us).astimezone(zone).date()
    last_day = from_us(max(start_us, end_us - 1)).astimezone(zone).date()
    return [first_day + timedelta(days=index) for index in range((last_day - first_day).days + 2)]


def iter_interval_edges_us(start_us: int, end_us: int, length: timedelta, zone: tzinfo) -> Iterator[np.ndarray]:
    """Yields the edges of the intervals that overlap [start_us, end_us). Consecutive arrays share an edge.

    Intervals count from local midnight, so a day has 23 or 25 hours at a daylight saving transition.
    """
    length_us = length // timedelta(microseconds=1)
    days = list_local_days(start_us, end_us, zone)
    if length.days:
        interval_count = -(-(len(days) - 1) // length.days)
        try:
            yield np.array(
                [get_local_time_us(days[0] + index * length, 0, zone) for index in range(interval_count + 1)]
            )
        except OverflowError:
            raise UserError(f"an interval of {length.days} days ends after the year 9999") from None
        return
    for day_index in range(0, len(days) - 1, _DAYS_PER_EDGE_ARRAY):
        group = days[day_index : day_index + _DAYS_PER_EDGE_ARRAY + 1]
        midnights_us = [get_local_time_us(day, 0, zone) for day in group]
        daily_edges_us = [np.arange(*bounds_us, length_us) for bounds_us in pairwise(midnights_us)]
        edges_us = np.concatenate([*daily_edges_us, midnights_us[-1:]])
        first_index = max(0, int(np.searchsorted(edges_us, start_us, "right")) - 1)
        yield edges_us[first_index : np.searchsorted(edges_us, end_us) + 1]
