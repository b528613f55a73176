"""Parses query parameters. An invalid one raises `UserError`."""

import re
from collections.abc import Collection
from datetime import tzinfo

from starlette.datastructures import QueryParams

from edge_sc.errors import UserError
from edge_sc.scenelog.detections import DetectionQuery, to_detection_query
from edge_sc.scenelog.reader import LogQuery, parse_log_query
from edge_sc.scenelog.reviews import REVIEW_STATES

MAX_ROW_COUNT = 10_000
_DEFAULT_ROW_COUNT = 100


def parse_integer(parameters: QueryParams, name: str, default: int, minimum: int, maximum: int) -> int:
    text = parameters.get(name, str(default))
    if not re.fullmatch(r"[0-9]{1,8}", text) or not minimum <= int(text) <= maximum:
        raise UserError(f"{name} must be from {minimum} to {maximum}")
    return int(text)


def parse_limit(parameters: QueryParams) -> int:
    return parse_integer(parameters, "limit", _DEFAULT_ROW_COUNT, 1, MAX_ROW_COUNT)


def parse_choices(parameters: QueryParams, name: str, choices: Collection[str]) -> list[str]:
    values = parameters.getlist(name)
    for value in values:
        if value not in choices:
            raise UserError(f"{name} ({value!r}) must be one of {', '.join(choices)}")
    return list(dict.fromkeys(values))


def _parse_confidence(parameters: QueryParams, name: str) -> float | None:
    if name not in parameters:
        return None
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{0,20})?|\.[0-9]{1,20}", parameters[name]) or float(parameters[name]) > 1:
        raise UserError(f"{name} ({parameters[name]!r}) must be from 0 to 1")
    return float(parameters[name])


def parse_segment_query(parameters: QueryParams, zone: tzinfo) -> LogQuery:
    return parse_log_query(
        zone,
        since=parameters.get("since"),
        until=parameters.get("until"),
        sources=parameters.getlist("source"),
        labels=parameters.getlist("label"),
        text=parameters.get("text", ""),
    )


def parse_detection_query(parameters: QueryParams, zone: tzinfo) -> DetectionQuery:
    return to_detection_query(
        parse_segment_query(parameters, zone),
        boxes=parameters.getlist("box"),
        ids=parameters.getlist("id"),
        min_confidence=_parse_confidence(parameters, "min_confidence"),
        max_confidence=_parse_confidence(parameters, "max_confidence"),
        reviews=parse_choices(parameters, "review", REVIEW_STATES) or DetectionQuery().reviews,
        has_audio="true" in parse_choices(parameters, "has_audio", ("true", "false")),
    )
