"""Queries that return segments, with calibrated levels, and diagnostic records."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone, tzinfo
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

from edge_sc.errors import UserError
from edge_sc.formats.times import parse_time
from edge_sc.formats.urls import redact_source_name
from edge_sc.scenelog.calibrations import CALIBRATED, RELATIVE, CalibrationLookup, read_calibrations
from edge_sc.scenelog.database import escape_surrogates, from_us, open_read_only, to_us
from edge_sc.scenelog.row_splitting import IS_CORRECTED_SQL, split_segment
from edge_sc.scenelog.schema import LONG_ROW_US

_UNBOUNDED_US = 2**62
_SELECT_SEGMENTS = f"""
    SELECT segments.id AS id, box, source, start_us, end_us, label, confidence, cause, duration_s,
        laeq_dbfs, lafmax_dbfs, l10_dbfs, l90_dbfs, clipped, model, backend, time_source, file,
        run_id, NULL AS corrected_label, {IS_CORRECTED_SQL} AS is_corrected
    FROM segments CROSS JOIN runs ON runs.id = run_id"""


@dataclass(frozen=True)
class LogRow:
    """A segment as `edge-sc log` prints it. The field names are public."""

    box: str
    source: str
    start: datetime
    end: datetime
    label: str
    confidence: float | None
    laeq_db: float | None
    cause: str | None
    duration_s: float
    lafmax_db: float | None
    l10_db: float | None
    l90_db: float | None
    level_unit: str | None
    clipped: bool | None
    model: str
    backend: str
    time_source: str
    file: str | None
    corrected_label: str | None


@dataclass(frozen=True)
class LogQuery:
    """Selects the rows that overlap [since, until). Empty fields select everything; names ignore ASCII case."""

    since: datetime | None = None
    until: datetime | None = None
    labels: Sequence[str] = ()  # compared with the label and the corrected label
    sources: Sequence[str] = ()
    text: str = ""  # a substring of the label, the corrected label, the cause or the source

    @property
    def bounds_us(self) -> tuple[int, int]:
        since_us = to_us(self.since) if self.since else -_UNBOUNDED_US
        until_us = to_us(self.until) if self.until else _UNBOUNDED_US
        return since_us, until_us


def parse_log_query(
    zone: tzinfo,
    since: str | None,
    until: str | None,
    sources: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    text: str = "",
) -> LogQuery:
    """Builds a query from what a user typed. Times without an offset are in `zone`."""
    now = datetime.now(timezone.utc)
    start = None if since is None else parse_time(since, now, zone)
    end = None if until is None else parse_time(until, now, zone)
    if start and end and start.timestamp() >= end.timestamp():
        raise UserError(f"since ({since}) is not before until ({until})")
    # A stream's format 1 name selects the source under its current name.
    return LogQuery(start, end, labels or (), [redact_source_name(source) for source in sources or ()], text)


def format_overlap_condition(since_us: int, until_us: int, table: str = "segments") -> str:
    """SQL for the rows of `segments` or `detections` that overlap [since_us, until_us).

    It also has a lower bound on `start_us`, so that the query's duration does not grow with the log.
    """
    return f"""end_us > {since_us:d} AND start_us < {until_us:d} AND start_us >= (
        SELECT min({since_us - LONG_ROW_US:d}, ifnull(min(start_us), {since_us:d}))
        FROM {table} INDEXED BY long_{table} WHERE end_us - start_us > {LONG_ROW_US} AND end_us > {since_us:d})"""


def _format_name_condition(expression: str, parameter: str) -> str:
    return f"{expression} COLLATE NOCASE IN (SELECT value FROM json_each(:{parameter}))"


def _encode_names(names: Sequence[str]) -> str:
    return json.dumps([escape_surrogates(name) for name in names])


def _build_segment_filter(query: LogQuery) -> tuple[str, dict[str, object]]:
    """Returns a condition on `label`, `corrected_label`, `cause` and `source`, and its parameters."""
    conditions = ["1"]
    if query.labels:
        matches = [_format_name_condition(column, "labels") for column in ("label", "corrected_label")]
        conditions.append(f"({' OR '.join(matches)})")
    if query.sources:
        conditions.append(_format_name_condition("source", "sources"))
    if query.text:
        conditions.append("instr(lower(printf('%s|%s|%s|%s', label, cause, source, corrected_label)), lower(:text))")
    parameters: dict[str, object] = {
        "labels": _encode_names(query.labels),
        "sources": _encode_names(query.sources),
        "text": escape_surrogates(query.text),
    }
    return " AND ".join(conditions), parameters


def _create_log_row(row: sqlite3.Row | dict[str, Any], calibrations: CalibrationLookup) -> LogRow:
    has_levels = row["laeq_dbfs"] is not None
    offset_db = calibrations[row["box"], row["source"]].get_offset_db(row["start_us"])
    level_unit = RELATIVE if offset_db is None else CALIBRATED

    def calibrate_level(column: str) -> float | None:
        return round(row[column] + (offset_db or 0), 2) if has_levels else None

    return LogRow(
        box=row["box"],
        source=row["source"],
        start=from_us(row["start_us"]),
        end=from_us(row["end_us"]),
        label=row["label"],
        confidence=row["confidence"],
        laeq_db=calibrate_level("laeq_dbfs"),
        cause=row["cause"],
        duration_s=row["duration_s"],
        lafmax_db=calibrate_level("lafmax_dbfs"),
        l10_db=calibrate_level("l10_dbfs"),
        l90_db=calibrate_level("l90_dbfs"),
        level_unit=level_unit if has_levels else None,
        clipped=bool(row["clipped"]) if has_levels else None,
        model=row["model"],
        backend=row["backend"],
        time_source=row["time_source"],
        file=row["file"],
        corrected_label=row["corrected_label"],
    )


def _select_segments(connection: sqlite3.Connection, query: LogQuery, is_descending: bool) -> Iterator[LogRow]:
    calibrations = CalibrationLookup(read_calibrations(connection))
    condition, parameters = _build_segment_filter(query)
    since_us, until_us = query.bounds_us
    direction = "DESC" if is_descending else "ASC"
    statement = f"""{_SELECT_SEGMENTS} WHERE {format_overlap_condition(since_us, until_us)}
        AND (({condition}) OR is_corrected) ORDER BY start_us {direction}, run_id {direction}"""
    part_statement = f"""SELECT {condition} FROM (
        SELECT :label AS label, :corrected_label AS corrected_label, :cause AS cause, :source AS source)"""

    def is_selected(part: dict[str, Any]) -> bool:
        overlaps = part["end_us"] > since_us and part["start_us"] < until_us
        return bool(overlaps and connection.execute(part_statement, parameters | part).fetchone()[0])

    # The later parts of a split row are held back, as rows of other sources may start between them.
    pending: list[dict[str, Any]] = []

    def get_sort_key(row: sqlite3.Row | dict[str, Any]) -> int:
        return -row["start_us"] if is_descending else row["start_us"]

    for row in connection.execute(statement, parameters):
        if row["is_corrected"]:
            pending = sorted([*pending, *filter(is_selected, split_segment(connection, row))], key=get_sort_key)
        while pending and get_sort_key(pending[0]) <= get_sort_key(row):
            yield _create_log_row(pending.pop(0), calibrations)
        if not row["is_corrected"]:
            yield _create_log_row(row, calibrations)
    for part in pending:
        yield _create_log_row(part, calibrations)


def read_segments_by_id(connection: sqlite3.Connection, segment_ids: Sequence[int]) -> dict[int, LogRow]:
    """Returns the segments that exist, whole and ordered by start time. Only a correction of all of one counts."""
    if not segment_ids:
        return {}
    calibrations = CalibrationLookup(read_calibrations(connection))
    statement = f"{_SELECT_SEGMENTS} WHERE segments.id IN (SELECT value FROM json_each(?)) ORDER BY start_us, run_id"
    rows = {}
    for row in connection.execute(statement, (json.dumps(segment_ids),)):
        parts = split_segment(connection, row) if row["is_corrected"] else []
        rows[row["id"]] = _create_log_row(parts[0] if len(parts) == 1 else row, calibrations)
    return rows


def read_log(path: Path, query: LogQuery | None = None, latest: int | None = None) -> Iterator[LogRow]:
    """Yields segments ordered by start time, split where a correction covers a part of one.

    With `latest`, only that many from the end.
    """
    with open_read_only(path) as connection:
        rows = _select_segments(connection, query or LogQuery(), is_descending=latest is not None)
        yield from rows if latest is None else sorted(islice(rows, latest), key=attrgetter("start"), reverse=True)[::-1]


def read_events(path: Path, query: LogQuery) -> Iterator[dict[str, object]]:
    """Yields the rows of `log --events`: diagnostic records, calibrations, corrections and exclusions."""
    source_condition = _format_name_condition("source", "sources") if query.sources else "1"
    statement = f"""
        SELECT time_us, box, source, kind, value, detail FROM (
            SELECT time_us, box, source, kind, value, detail FROM events JOIN runs ON runs.id = run_id
            UNION ALL
            SELECT from_us, box, source, 'calibration', offset_db,
                printf('%.1f dB measured on %s', reference_db, date(measured_us / 1000000, 'unixepoch'))
            FROM calibrations
            UNION ALL
            SELECT from_us, box, source, 'correction', (to_us - from_us) / 1e6, correct_label FROM corrections
            UNION ALL
            SELECT from_us, box, source, 'exclusion', (to_us - from_us) / 1e6, reason FROM exclusions
        ) WHERE time_us >= :since_us AND time_us < :until_us AND {source_condition} ORDER BY time_us"""
    since_us, until_us = query.bounds_us
    parameters = {"since_us": since_us, "until_us": until_us, "sources": _encode_names(query.sources)}
    with open_read_only(path) as connection:
        for row in connection.execute(statement, parameters):
            event = dict(row)
            yield {"time": from_us(event.pop("time_us")), **event}


def read_source_names(path: Path) -> list[tuple[str, str]]:
    """Returns each (box, source) that has a run in the log."""
    with open_read_only(path) as connection:
        rows = connection.execute("SELECT DISTINCT box, source FROM runs ORDER BY box, source")
        return [(row["box"], row["source"]) for row in rows]
