"""The charts by date and by hour of day, for a survey of several days."""

from dataclasses import dataclass

import numpy as np

from edge_sc.report.activity import sum_by_hour_of_day
from edge_sc.report.calendar import HOURS_PER_DAY
from edge_sc.report.formatting import format_percent, format_source_name, get_source_colour
from edge_sc.report.history_chart import Lane, select_lane_labels
from edge_sc.report.section import Section
from edge_sc.report.svg import Layer, LevelScale, draw_bars, draw_line, find_runs
from edge_sc.report.time_axis import Tick, select_date_ticks
from edge_sc.survey.options import PERIODS

HOUR_TICKS = [Tick(100 * hour / HOURS_PER_DAY, f"{hour:02}:00") for hour in range(0, HOURS_PER_DAY, 3)]


@dataclass(frozen=True)
class DailyLevelChart:
    scale: LevelScale
    lines: dict[str, str]  # by period


def list_date_ticks(section: Section) -> list[Tick]:
    """For a chart in which every date has the same width."""
    days = section.calendar.days
    return [Tick(100 * (day - days[0]).days / len(days), text) for day, text in select_date_ticks(days).items()]


def draw_timeline(section: Section) -> list[Layer]:
    """Each hour's longest scene label, in a view box of days (x) by hours (y)."""
    layers = []
    for label, mask in section.hourly_activity.find_dominant_bins().items():
        # An unused 25th hour ends every run at midnight.
        runs = find_runs(np.pad(mask.reshape(-1, HOURS_PER_DAY), ((0, 0), (0, 1))).ravel())
        days, hours = np.divmod(runs[:, 0], HOURS_PER_DAY + 1)
        rectangles = zip(days, hours, runs[:, 1] - runs[:, 0], strict=True)
        path = "".join(f"M{day} {hour}h1v{hour_count}h-1z" for day, hour, hour_count in rectangles)
        layers.append(Layer(format_source_name(label), get_source_colour(label), path))
    return layers


def draw_hourly_scene_shares(section: Section) -> list[Layer]:
    """Stacked shares of the time listened in each hour of the day."""
    activity = section.hourly_activity
    labels = list(activity.compute_scene_totals_s())
    durations_s = [sum_by_hour_of_day(activity.scene_s[label]) for label in labels]
    stacked = np.cumsum([np.zeros(HOURS_PER_DAY), *durations_s], axis=0)
    stacked *= 100 / np.maximum(stacked[-1], 1e-9)
    return [
        Layer(format_source_name(label), get_source_colour(label), draw_bars(stacked[index], stacked[index + 1], 0.9))
        for index, label in enumerate(labels)
    ]


def draw_hourly_detections(section: Section) -> list[Lane]:
    """For each source, bars of the fraction of each hour of the day in which it was detected, scaled to the highest."""
    activity = section.hourly_activity
    listened_s = np.maximum(sum_by_hour_of_day(activity.compute_listened_s()), 1e-3)
    lanes = []
    for label in select_lane_labels(section):
        fractions = np.minimum(sum_by_hour_of_day(activity.detected_s[label]) / listened_s, 1)
        path = draw_bars(np.zeros(HOURS_PER_DAY), 100 * fractions / max(fractions.max(), 1e-9), 0.9)
        title = f"{format_source_name(label)} ({format_percent(fractions.max())})"
        lanes.append(Lane(title, [Layer(title, get_source_colour(label), path)]))
    return lanes


def draw_daily_coverage(section: Section) -> str:
    listened_s = section.hourly_activity.compute_listened_s().reshape(-1, HOURS_PER_DAY).sum(axis=1)
    durations_s = section.calendar.bin_durations_s.reshape(-1, HOURS_PER_DAY).sum(axis=1)
    return draw_bars(np.zeros(len(listened_s)), 100 * listened_s / np.maximum(durations_s, 1e-9), 0.94)


def draw_daily_levels(section: Section) -> DailyLevelChart | None:
    days = section.calendar.days
    daily_db = np.full((len(PERIODS), len(days)), np.nan)
    for occurrence in section.survey.daily_periods:
        if occurrence.date and days[0] <= occurrence.date <= days[-1]:
            daily_db[PERIODS.index(occurrence.period), (occurrence.date - days[0]).days] = occurrence.levels.laeq_db
    if not np.isfinite(daily_db).any():
        return None
    scale = LevelScale.from_levels(daily_db)
    centres_x = 100 * (np.arange(len(days)) + 0.5) / len(days)
    lines = {period: draw_line(centres_x, scale.to_y(row)) for period, row in zip(PERIODS, daily_db, strict=True)}
    return DailyLevelChart(scale, lines)
