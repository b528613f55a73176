"""Numbers, times and lists as a report shows them."""

import math
from collections.abc import Sequence
from datetime import date, datetime
from itertools import pairwise

from edge_sc.formats.palette import format_label_name, get_label_colour
from edge_sc.survey.results import BACKGROUND, UNIDENTIFIED

MISSING = "\N{EN DASH}"
_SPACE = "\N{NO-BREAK SPACE}"
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_REMAINDER_NAMES = {BACKGROUND: "Steady background", UNIDENTIFIED: "Unidentified sounds"}
_REMAINDER_COLOURS = {BACKGROUND: "#c3cad1", UNIDENTIFIED: "#6b7580"}


def format_source_name(label: str) -> str:
    return _REMAINDER_NAMES.get(label) or format_label_name(label)


def get_source_colour(label: str) -> str:
    return _REMAINDER_COLOURS.get(label) or get_label_colour(label)


def format_duration(duration_s: float) -> str:
    """Rounds to the two largest units: `45 s`, `2 min 30 s`, `6 d 23 h`."""
    if 0 < duration_s < 9.95:
        return f"{max(0.1, round(duration_s, 1)):g}{_SPACE}s"
    for (unit, unit_s), (subunit, subunit_s) in pairwise(_UNITS):
        count, subcount = divmod(round(duration_s / subunit_s), unit_s // subunit_s)
        if count and duration_s >= unit_s - 0.5:
            return f"{count}{_SPACE}{unit} {subcount}{_SPACE}{subunit}" if subcount else f"{count}{_SPACE}{unit}"
    return f"{duration_s:.0f}{_SPACE}s"


def format_level(level_db: float | None) -> str:
    return f"{level_db:.1f}" if level_db is not None and math.isfinite(level_db) else MISSING


def format_percent(fraction: float) -> str:
    """Never rounds a part to none or to all."""
    if 0 < fraction < 0.005:
        return "<1%"
    if 0.995 <= fraction < 0.9995:
        return f"{fraction:.1%}"
    return f"{fraction:.0%}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,}{_SPACE}{noun}{'' if count == 1 else 's'}"


def format_date(day: date) -> str:
    return f"{day:%a} {day.day} {day:%b %Y}"


def format_time(time: datetime) -> str:
    return f"{format_date(time)}, {time:%H:%M}"


def format_time_span(start: datetime, end: datetime) -> str:
    end_text = f"{end:%H:%M}" if start.date() == end.date() else format_time(end)
    return f"{format_time(start)} to {end_text}"


def join_words(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)
