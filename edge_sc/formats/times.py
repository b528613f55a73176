"""Parses the times and durations of command-line options and query parameters."""

import re
from datetime import datetime, timedelta, timezone, tzinfo

from edge_sc.errors import UserError

_UNIT_SPELLINGS = {
    "seconds": ("s", "sec", "secs", "second", "seconds"),
    "minutes": ("m", "min", "mins", "minute", "minutes"),
    "hours": ("h", "hr", "hrs", "hour", "hours"),
    "days": ("d", "day", "days"),
    "weeks": ("w", "week", "weeks"),
}
_UNIT_BY_SPELLING = {spelling: unit for unit, spellings in _UNIT_SPELLINGS.items() for spelling in spellings}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def _parse_duration(text: str) -> timedelta | None:
    match = re.fullmatch(r"(?P<count>\d{1,6}(\.\d+)?) ?(?P<unit>[a-z]+)", text)
    if not match or match["unit"] not in _UNIT_BY_SPELLING:
        return None
    return timedelta(**{_UNIT_BY_SPELLING[match["unit"]]: float(match["count"])})


def parse_interval(text: str) -> timedelta:
    interval = _parse_duration(text.strip().lower())
    if not interval or interval.microseconds or (interval.days and interval.seconds):
        raise UserError(f"cannot use the interval {text!r}; give whole seconds or whole days, like 1s, 15m, 1h or 1d")
    return interval


def _parse_iso_time(text: str) -> datetime:
    # In a URL the offset's "+" becomes a space. Python 3.10 reads neither "Z" nor "+0100", and only 3 or 6 decimals.
    text = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:\d\d)$", r"\1+\2", text.upper())
    text = re.sub(r"Z$", "+00:00", text)
    text = re.sub(r"(:\d\d(?:\.\d+)?) ?([+-]\d\d):?(\d\d)$", r"\1\2:\3", text)
    text = re.sub(r"(?<=:\d\d:\d\d\.)\d+", lambda match: match[0][:6].ljust(6, "0"), text)
    return datetime.fromisoformat(text)


def parse_time(text: str, now: datetime, zone: tzinfo | None = None) -> datetime:
    """ISO 8601 (in `zone` or local time unless it has an offset), `today`, `yesterday`, or an age such as `90m`."""
    normalised = text.strip().lower()
    try:
        age = _parse_duration(normalised)
        if age is not None:
            return (now.astimezone(timezone.utc) - age).astimezone(zone)
        if normalised in _DAYS_AGO:
            normalised = str(now.astimezone(zone).date() - timedelta(days=_DAYS_AGO[normalised]))
        moment = _parse_iso_time(normalised)
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=zone)
        return moment.astimezone(zone)
    except (ValueError, OverflowError) as error:
        raise UserError(
            f"cannot read the time {text!r}; write it like 2027-01-31, '2027-01-31 18:30', today or 2h"
        ) from error
