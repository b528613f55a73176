"""Deletes a scene log's rows by source and time."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from edge_sc.errors import UserError
from edge_sc.scenelog.database import (
    escape_surrogates,
    from_us,
    open_for_writing,
    open_read_only,
    to_us,
    translate_sqlite_errors,
)
from edge_sc.scenelog.recordings import begin_transaction
from edge_sc.scenelog.rollups import try_update_rollups
from edge_sc.scenelog.run_rows import cut_span, delete_run

_UNBOUNDED_US = 2**62
_ACTIVE_RUN_AGE_US = 30 * 10**6  # a running daemon rewrites its last row of levels more often than this


@dataclass(frozen=True)
class DeletionQuery:
    """Selects [since, until) of some sources. An empty field selects everything."""

    boxes: Sequence[str] = ()
    sources: Sequence[str] = ()
    since: datetime | None = None
    until: datetime | None = None

    @property
    def bounds_us(self) -> dict[str, int]:
        return {
            "start_us": to_us(self.since) if self.since else -_UNBOUNDED_US,
            "end_us": to_us(self.until) if self.until else _UNBOUNDED_US,
        }


@dataclass
class DeletionSummary:
    """The selected rows of one source."""

    box: str
    source: str
    start: datetime
    end: datetime
    duration_s: float = 0.0
    segment_count: int = 0
    detection_count: int = 0
    clip_count: int = 0  # the files are not deleted


def _filter_runs(runs: list[sqlite3.Row], column: str, names: Sequence[str]) -> list[sqlite3.Row]:
    """Names match exactly, so that a near miss deletes nothing."""
    names = [escape_surrogates(name) for name in names]
    known_names = sorted({run[column] for run in runs})
    for name in names:
        if name not in known_names:
            raise UserError(f"the log has no {column} {name!r}; choose from: {', '.join(known_names) or 'none'}")
    return [run for run in runs if not names or run[column] in names]


def _select_runs(connection: sqlite3.Connection, query: DeletionQuery) -> list[sqlite3.Row]:
    runs = connection.execute("SELECT id, box, source, live FROM runs ORDER BY box, source").fetchall()
    return _filter_runs(_filter_runs(runs, "box", query.boxes), "source", query.sources)


def _summarize_runs(
    connection: sqlite3.Connection, runs: list[sqlite3.Row], query: DeletionQuery
) -> list[DeletionSummary]:
    overlap = "run_id = :run_id AND start_us < :end_us AND end_us > :start_us"
    statement = f"""
        SELECT count(*) AS segment_count, (SELECT count(*) FROM detections WHERE {overlap}) AS detection_count,
            (SELECT count(clip) FROM detections WHERE {overlap}) AS clip_count,
            max(min(start_us), :start_us) AS first_us, min(max(end_us), :end_us) AS last_us,
            total(min(end_us, :end_us) - max(start_us, :start_us)) / 1e6 AS duration_s
        FROM segments WHERE {overlap}"""
    summaries: dict[tuple[str, str], DeletionSummary] = {}
    for run in runs:
        row = connection.execute(statement, query.bounds_us | {"run_id": run["id"]}).fetchone()
        if not row["segment_count"]:
            continue
        key = (run["box"], run["source"])
        start = from_us(row["first_us"])
        end = from_us(row["last_us"])
        summary = summaries.setdefault(key, DeletionSummary(*key, start, end))
        summary.start = min(summary.start, start)
        summary.end = max(summary.end, end)
        summary.duration_s += row["duration_s"]
        summary.segment_count += row["segment_count"]
        summary.detection_count += row["detection_count"]
        summary.clip_count += row["clip_count"]
    return list(summaries.values())


def preview_deletion(path: Path, query: DeletionQuery) -> list[DeletionSummary]:
    """Returns what `delete_rows` would delete. The log is not modified."""
    with open_read_only(path) as connection:
        return _summarize_runs(connection, _select_runs(connection, query), query)


def _check_run_is_idle(connection: sqlite3.Connection, run: sqlite3.Row, query: DeletionQuery) -> None:
    """A running daemon would write its last row of levels again."""
    statement = "SELECT start_us, end_us FROM levels WHERE run_id = ? ORDER BY start_us DESC LIMIT 1"
    last = connection.execute(statement, (run["id"],)).fetchone()
    if not last or abs(time.time_ns() // 1000 - last["end_us"]) > _ACTIVE_RUN_AGE_US:
        return
    if query.bounds_us["end_us"] > last["start_us"] and query.bounds_us["start_us"] < last["end_us"]:
        raise UserError(
            f"a daemon is writing to the source {run['source']!r}; stop it and wait {_ACTIVE_RUN_AGE_US // 10**6} s, "
            "or give an --until at least 5 minutes ago"
        )


def _delete_from_run(connection: sqlite3.Connection, run: sqlite3.Row, query: DeletionQuery) -> None:
    values = query.bounds_us | {"run_id": run["id"]}
    cut_span(connection, **values)
    connection.execute(
        "DELETE FROM events WHERE run_id = :run_id AND time_us >= :start_us AND time_us < :end_us", values
    )
    is_cut_recording = connection.execute(
        """UPDATE recordings SET is_complete = 0, original_rows = NULL
           WHERE run_id = :run_id AND start_us < :end_us AND end_us > :start_us""",
        values,
    ).rowcount
    # A recording that an overlap hides has no segments either, but is retained unless it is in the span.
    statement = """
        SELECT EXISTS (SELECT 1 FROM segments WHERE run_id = :run_id) AS has_segments,
            EXISTS (SELECT 1 FROM recordings WHERE run_id = :run_id) AS is_recording"""
    state = connection.execute(statement, values).fetchone()
    if not state["has_segments"] and not run["live"] and (is_cut_recording or not state["is_recording"]):
        delete_run(connection, run["id"])


def delete_rows(path: Path, query: DeletionQuery) -> list[DeletionSummary]:
    """Deletes the selected segments, detections, levels and diagnostic records atomically, and overwrites them."""
    if not preview_deletion(path, query):
        return []
    with translate_sqlite_errors(path), closing(open_for_writing(path)) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        with begin_transaction(connection):
            runs = _select_runs(connection, query)
            summaries = _summarize_runs(connection, runs, query)
            for run in runs:
                if run["live"]:
                    _check_run_is_idle(connection, run, query)
                _delete_from_run(connection, run, query)
        try_update_rollups(connection, path)
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return summaries
