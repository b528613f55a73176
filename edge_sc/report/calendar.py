"""The grid of days and hours on the site's clock."""

import numpy as np

from edge_sc.scenelog.intervals import get_local_time_us, list_local_days
from edge_sc.settings import SiteSettings
from edge_sc.survey.options import PERIODS

HOURS_PER_DAY = 24


def get_period_hours(site: SiteSettings) -> dict[str, tuple[int, int]]:
    """Returns the hours at which each period starts and ends, without an evening of no duration."""
    starts = site.day_starts, site.evening_starts, site.night_starts
    bounds = zip(PERIODS, starts, (*starts[1:], site.day_starts), strict=True)
    return {period: (start, end) for period, start, end in bounds if (end - start) % HOURS_PER_DAY or period == "day"}


class Calendar:
    """A span as 24 bins per local day. A daylight saving change makes one bin empty or two hours long."""

    def __init__(self, span_us: tuple[int, int], site: SiteSettings) -> None:
        self.periods = list(get_period_hours(site))
        zone = site.zone
        *self.days, next_day = list_local_days(*span_us, zone)
        edges_us = [get_local_time_us(day, hour, zone) for day in self.days for hour in range(HOURS_PER_DAY)]
        edges_us.append(get_local_time_us(next_day, 0, zone))
        self.edges_us = np.maximum.accumulate(edges_us).clip(*span_us)
        self.bin_durations_s = np.diff(self.edges_us) / 1e6

        hours = np.arange(len(self.bin_durations_s)) % HOURS_PER_DAY
        is_night = (hours < site.day_starts) | (hours >= (site.night_starts or HOURS_PER_DAY))
        self.bin_periods = np.select([is_night, hours < site.evening_starts], ["night", "day"], "evening")
