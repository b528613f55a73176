"""The chart of level against time, with a lane for each source below it."""

from dataclasses import dataclass

import numpy as np

from edge_sc.report.formatting import format_source_name, get_source_colour
from edge_sc.report.section import Section
from edge_sc.report.svg import Layer, LevelScale, draw_bands, draw_line, draw_steps, find_runs

MAX_LANE_COUNT = 8
_EXCEEDANCE_COLOUR = "#c62828"
_MIN_LAF90_BIN_S = 60  # a percentile of fewer Fast samples says little
_MIN_MARK_WIDTH = 0.2
_MIN_MARKER_DISTANCE = 5.0  # of x, between numbered events
# (minimum fraction of the time listened, opacity)
_ACTIVITY_STEPS = ((0.0, 0.55), (0.05, 0.8), (0.3, 1.0))


@dataclass(frozen=True)
class Lane:
    title: str
    layers: list[Layer]


@dataclass(frozen=True)
class EventMarker:
    rank: int
    x: float
    y: float


@dataclass(frozen=True)
class HistoryChart:
    scale: LevelScale
    lafmax_area: str
    laeq_area: str
    laeq_line: str
    laf90_line: str
    limit_line: str
    night_bands: str
    excluded_bands: str
    interruption_bands: str
    markers: list[EventMarker]
    lanes: list[Lane]


def _draw_bins(mask: np.ndarray, edges_x: np.ndarray, min_width: float = 0.0) -> str:
    return draw_bands(edges_x[find_runs(mask)], min_width)


def select_lane_labels(section: Section) -> list[str]:
    """The excluded labels, and the detected labels with the largest shares."""
    detected_s = section.axis_activity.detected_s
    excluded_names = {label.casefold() for label in section.options.excluded_labels}
    excluded = [label for label in detected_s if label.casefold() in excluded_names]
    sources = [share.label for share in section.survey.shares if share.label in detected_s]
    return list(dict.fromkeys(sources[:MAX_LANE_COUNT] + excluded))


def _draw_source_lane(label: str, section: Section, edges_x: np.ndarray, listened_s: np.ndarray) -> Lane:
    fractions = section.axis_activity.detected_s[label] / np.maximum(listened_s, 1e-3)
    step_indices = np.searchsorted([minimum for minimum, _ in _ACTIVITY_STEPS], fractions.round(9)) - 1
    name = format_source_name(label)
    layers = [
        Layer(name, get_source_colour(label), _draw_bins(step_indices == index, edges_x, _MIN_MARK_WIDTH), opacity)
        for index, (_, opacity) in enumerate(_ACTIVITY_STEPS)
    ]
    return Lane(name, layers)


def _draw_lanes(section: Section, edges_x: np.ndarray) -> list[Lane]:
    lanes = []
    if section.survey.exceedances:
        spans_us = np.array([(each.start_us, each.end_us) for each in section.survey.exceedances])
        path = draw_bands(section.axis.to_percent(spans_us), _MIN_MARK_WIDTH / 4)
        lanes.append(Lane("Over the limit", [Layer("Over the limit", _EXCEEDANCE_COLOUR, path)]))
    listened_s = section.axis_activity.compute_listened_s()
    lanes += [_draw_source_lane(label, section, edges_x, listened_s) for label in select_lane_labels(section)]
    return lanes


def draw_scene_ribbon(section: Section) -> list[Layer]:
    """The longest scene label of each bin."""
    edges_x = section.axis.to_percent(section.axis.edges_us)
    return [
        Layer(format_source_name(label), get_source_colour(label), _draw_bins(mask, edges_x))
        for label, mask in section.axis_activity.find_dominant_bins().items()
    ]


def _draw_limit(section: Section, scale: LevelScale) -> str:
    limits_db = section.assessed_limits_db
    calendar = section.calendar
    hourly_db = np.array([limits_db.get(period, np.nan) for period in calendar.bin_periods])
    hourly_db[calendar.bin_durations_s == 0] = np.nan
    return draw_steps(section.axis.to_percent(calendar.edges_us), scale.to_y(hourly_db))


def _draw_nights(section: Section) -> str:
    calendar = section.calendar
    is_night = (calendar.bin_periods == "night") & (calendar.bin_durations_s > 0)
    return _draw_bins(is_night, section.axis.to_percent(calendar.edges_us))


def _place_markers(section: Section, scale: LevelScale) -> list[EventMarker]:
    """Numbers the loudest events, except those that would cover a louder one's number."""
    history = section.survey.history
    markers: list[EventMarker] = []
    for rank, event in enumerate(section.survey.loudest_events, 1):
        span_us = event.start_us, event.start_us + round(1e6 * event.duration_s)
        first_index, last_index = np.searchsorted(history.edges_us[1:-1], span_us, "right")
        errors_db = np.abs(history.lafmax_db[first_index : last_index + 1] - event.lafmax_db)
        peak_index = first_index + np.nan_to_num(errors_db, nan=np.inf).argmin()
        x = float(section.axis.to_percent(history.edges_us[peak_index : peak_index + 2]).mean())
        if all(abs(x - marker.x) >= _MIN_MARKER_DISTANCE for marker in markers):
            markers.append(EventMarker(rank, x, float(scale.to_y(event.lafmax_db))))
    return markers


def draw_history(section: Section) -> HistoryChart | None:
    """Returns None if no level was measured."""
    history = section.survey.history
    if not np.isfinite(history.laeq_db).any():
        return None
    has_laf90 = section.axis.bin_s >= _MIN_LAF90_BIN_S
    laf90_db = history.laf90_db if has_laf90 else np.full_like(history.laeq_db, np.nan)
    limits_db = list(section.assessed_limits_db.values())
    scale = LevelScale.from_levels(np.concatenate([history.laeq_db, history.lafmax_db, laf90_db, limits_db]))
    edges_x = section.axis.to_percent(history.edges_us)
    centres_x = (edges_x[1:] + edges_x[:-1]) / 2
    is_interrupted = section.gaps.interrupted_bin_s > np.diff(history.edges_us) / 2e6
    # A line passes over a recorder's scheduled pauses, if they are short, and breaks at any other bin with no level.
    schedule = section.gaps.schedule
    is_duty_cycled = bool(schedule and schedule.cycle_s and not schedule.has_daily_pauses)
    is_drawn = np.isfinite(history.laeq_db) | is_interrupted | (history.excluded_s > 0) | (not is_duty_cycled)
    return HistoryChart(
        scale=scale,
        lafmax_area=draw_steps(edges_x, scale.to_y(history.lafmax_db), is_filled=True),
        laeq_area=draw_steps(edges_x, scale.to_y(history.laeq_db), is_filled=True),
        laeq_line=draw_line(centres_x[is_drawn], scale.to_y(history.laeq_db[is_drawn])),
        laf90_line=draw_line(centres_x[is_drawn], scale.to_y(laf90_db[is_drawn])),
        limit_line="" if section.axis.has_daily_bins else _draw_limit(section, scale),
        night_bands="" if section.axis.has_daily_bins else _draw_nights(section),
        excluded_bands=_draw_bins(history.excluded_s > history.measured_s, edges_x),
        interruption_bands=_draw_bins(is_interrupted, edges_x),
        markers=_place_markers(section, scale),
        lanes=_draw_lanes(section, edges_x),
    )
