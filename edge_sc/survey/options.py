"""What a survey leaves out, and the limits that it applies."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from edge_sc.errors import UserError
from edge_sc.formats.times import parse_interval
from edge_sc.labels import normalize_label

PERIODS = ("day", "evening", "night")
_MAX_LIMIT_DB = 194  # a sound pressure of one atmosphere
_DEFAULT_LIMIT_INTERVAL = timedelta(minutes=15)


@dataclass(frozen=True)
class SurveyOptions:
    excluded_labels: Sequence[str] = ()
    limits_db: Mapping[str, float] = field(default_factory=dict)  # LAeq in dB SPL, by period
    limit_interval: timedelta = _DEFAULT_LIMIT_INTERVAL  # the averaging time of the LAeq that a limit applies to
    loudest_event_count: int = 10


def _parse_limit(text: str) -> tuple[str | None, float]:
    match = re.fullmatch(r"(?:([a-z]+) *[=:] *)?(\d+(?:[.,]\d)?\d*?) *(?:db *(?:a|\(a\))?)?", text.strip().lower())
    is_list = re.search(r",\d\d", text)
    limit_db = float(match[2].replace(",", ".")) if match and not is_list else math.nan
    if not match or match[1] not in (None, *PERIODS) or not 0 < limit_db <= _MAX_LIMIT_DB:
        raise UserError(
            f"cannot use the limit {text!r}; give a level from 0 to {_MAX_LIMIT_DB} dB SPL, "
            "like 55, or one for day, evening or night, like night=45"
        )
    return match[1], limit_db


def parse_limits(texts: Sequence[str]) -> dict[str, float]:
    """A limit without a period applies to the periods that have none of their own."""
    limits_db: dict[str | None, float] = {}
    for period, limit_db in map(_parse_limit, texts):
        if limits_db.setdefault(period, limit_db) != limit_db:
            raise UserError(
                f"--limit gives both {limits_db[period]:g} and {limit_db:g} for {period or 'all periods'}; "
                "name the period of each, like day=55 and night=45"
            )
    resolved = {period: limits_db.get(period, limits_db.get(None)) for period in PERIODS}
    return {period: limit_db for period, limit_db in resolved.items() if limit_db is not None}


def parse_survey_options(
    exclude: Sequence[str] | None, limit: Sequence[str] | None, limit_interval: str | None = None
) -> SurveyOptions:
    """Builds the options from the values of `--exclude`, `--limit` and `--limit-interval`."""
    interval = parse_interval(limit_interval) if limit_interval else _DEFAULT_LIMIT_INTERVAL
    if interval > timedelta(days=1):
        raise UserError(f"the interval for --limit ({limit_interval}) exceeds 1d, which assesses each whole period")
    labels = {normalize_label(label).casefold(): normalize_label(label) for label in exclude or ()}
    return SurveyOptions(tuple(labels.values()), parse_limits(limit or ()), interval)
