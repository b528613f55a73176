"""The SQL of archives: one run per recording, with overlaps resolved so that each second is logged once.

Where recordings of one source overlap, the one with the higher priority keeps the time. The other's complete rows
are stored in `recordings.original_rows`, so the result does not depend on the order in which recordings are added,
moved or replaced. The functions that write expect an open transaction.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from edge_sc.scenelog import run_rows
from edge_sc.scenelog.calibrations import insert_calibration, read_calibrations
from edge_sc.scenelog.database import (
    escape_surrogates,
    insert_row,
    open_for_writing,
    translate_sqlite_errors,
    update_row,
)
from edge_sc.scenelog.records import FILE_HEADER, FILE_NAME, FILE_TIME, Run, TimeBase, WriteBatch, create_uid
from edge_sc.scenelog.rollups import try_update_rollups
from edge_sc.scenelog.run_rows import Row, RunRows
from edge_sc.scenelog.run_writer import insert_run
from edge_sc.stream.level_statistics import SECOND

Connection = sqlite3.Connection  # for annotations outside scenelog, which may not import sqlite3

SOURCE = "recordings"
_BUSY_TIMEOUT_MS = 60_000
_MAX_NAMESAKE_COUNT = 200  # bounds the comparisons per file when thousands of files have one name
_REVIEW_COLUMNS = ("review", "corrected_label", "reviewed_us")
_ANNOTATION_TABLES = ("corrections", "exclusions")


@dataclass(frozen=True)
class Placement:
    """Where a recording's rows are in the log."""

    box: str
    source: str
    start_us: int
    time_source: str


@dataclass(frozen=True)
class Recording:
    run_id: int
    file: str
    box: str
    source: str
    time_source: str
    directory: str  # absolute, unless log format 1 stored a relative path
    stem: str
    recorder: str | None
    timezone: str | None  # the --timezone that it was logged with
    start_us: int
    end_us: int
    is_complete: bool | None  # None: logged in format 1, which may have marked a partly read file as done
    analysis_key: str

    @property
    def placement(self) -> Placement:
        return Placement(self.box, self.source, self.start_us, self.time_source)

    @property
    def duration_us(self) -> int:
        return self.end_us - self.start_us


def _select_recordings(connection: sqlite3.Connection, clauses: str, **values: object) -> list[Recording]:
    """CROSS JOIN makes SQLite search `recordings` first; its indexes are more selective than `runs_by_source`."""
    columns = ", ".join(field.name for field in fields(Recording))
    query = f"SELECT {columns} FROM recordings CROSS JOIN runs ON runs.id = run_id WHERE {clauses}"
    values = {key: escape_surrogates(value) if isinstance(value, str) else value for key, value in values.items()}
    return [Recording(**row) for row in connection.execute(query, values)]


def get_recording(connection: sqlite3.Connection, run_id: int) -> Recording:
    return _select_recordings(connection, "run_id = :run_id", run_id=run_id)[0]


def find_recording(connection: sqlite3.Connection, uid: str) -> Recording | None:
    found = _select_recordings(connection, "run_id = (SELECT id FROM runs WHERE uid = :uid)", uid=uid)
    return found[0] if found else None


def find_placement(connection: sqlite3.Connection, uid: str) -> Placement | None:
    """Unlike `find_recording`, this also works on a log in format 1."""
    query = "SELECT box, source, clock_offset_us AS start_us, time_source FROM runs WHERE uid = ?"
    row = connection.execute(query, (uid,)).fetchone()
    return row and Placement(**row)


def find_namesakes(connection: sqlite3.Connection, recording: Recording) -> list[Recording]:
    """Returns other recordings with the same file name, whatever their suffix."""
    clauses = "stem = :stem AND run_id != :run_id ORDER BY run_id DESC LIMIT :limit"
    return _select_recordings(
        connection, clauses, stem=recording.stem, run_id=recording.run_id, limit=_MAX_NAMESAKE_COUNT
    )


def find_overlapping(connection: sqlite3.Connection, recording: Recording) -> list[Recording]:
    """Returns the recordings of the same source that overlap the span of `recording`, itself included."""
    clauses = """
        start_us >= :start_us - (SELECT max(end_us - start_us) FROM recordings) AND start_us < :end_us
        AND end_us > :start_us AND box = :box AND source = :source"""
    return _select_recordings(connection, clauses, **vars(recording))


def read_box_directories(connection: sqlite3.Connection) -> dict[str, set[str]]:
    """Returns the directories that each box's recordings came from."""
    directories: dict[str, set[str]] = {}
    for row in connection.execute("SELECT DISTINCT box, directory FROM recordings JOIN runs ON runs.id = run_id"):
        directories.setdefault(row["box"], set()).add(row["directory"])
    return directories


def update_recording(connection: sqlite3.Connection, run_id: int, **columns: object) -> None:
    update_row(connection, "recordings", columns, run_id=run_id)


def insert_recording(
    connection: sqlite3.Connection, run: Run, batch: WriteBatch, placement: Placement, **columns: object
) -> Recording:
    """`columns` are those of `recordings`, except the run and the times. Call `resolve_overlaps` afterwards."""
    time_base = TimeBase(placement.start_us, placement.time_source)
    run_id = insert_run(connection, run, batch, time_base)
    times = {"start_us": placement.start_us, "end_us": time_base.to_utc_us(batch.ended[-1].end_s)}
    insert_row(connection, "recordings", {"run_id": run_id} | times | columns)
    return get_recording(connection, run_id)


def _read_original_rows(connection: sqlite3.Connection, run_id: int) -> RunRows | None:
    data = connection.execute("SELECT original_rows FROM recordings WHERE run_id = ?", (run_id,)).fetchone()
    return data["original_rows"] and run_rows.deserialize_rows(data["original_rows"])


def read_second_levels(connection: sqlite3.Connection, recording: Recording) -> tuple[np.ndarray, np.ndarray]:
    """Returns `unpack_seconds` for the whole recording, including any part that an overlap has removed."""
    rows = _read_original_rows(connection, recording.run_id) or run_rows.export_rows(connection, recording.run_id)
    for row in rows["levels"]:  # a file's seconds are exact; a final partial second must not compress them
        row["end_us"] = row["start_us"] + len(row["seconds"]) // SECOND.itemsize * 10**6
    return run_rows.unpack_seconds(rows["levels"])


def read_reviews(connection: sqlite3.Connection, run_id: int) -> list[Row]:
    """Returns the detections that a user has reviewed."""
    query = "SELECT * FROM detections INDEXED BY detections_by_run WHERE run_id = ? AND review IS NOT NULL"
    return [dict(row) for row in connection.execute(query, (run_id,))]


def _apply_review(connection: sqlite3.Connection, review: Row, recordings: Sequence[Recording]) -> None:
    """Copies a review to the detection with the same label that overlaps it most, or else reinserts its row."""
    run_ids = ", ".join(str(recording.run_id) for recording in recordings)
    match = connection.execute(
        f"""SELECT id FROM detections
            WHERE run_id IN ({run_ids}) AND label = :label AND start_us < :end_us AND end_us > :start_us
            ORDER BY review IS NOT NULL AND reviewed_us IS NOT :reviewed_us,
                min(end_us, :end_us) - max(start_us, :start_us) DESC LIMIT 1""",
        review,
    ).fetchone()
    if match:
        update_row(connection, "detections", {name: review[name] for name in _REVIEW_COLUMNS}, id=match["id"])
        return
    owner = next((item for item in recordings if item.start_us <= review["start_us"] < item.end_us), recordings[0])
    insert_row(connection, "detections", review | {"id": None, "uid": create_uid(), "run_id": owner.run_id})


def _restore_original_rows(connection: sqlite3.Connection, run_id: int) -> None:
    rows = _read_original_rows(connection, run_id)
    if rows:
        run_rows.replace_rows(connection, run_id, rows)
        update_recording(connection, run_id, original_rows=None)


def _store_original_rows(connection: sqlite3.Connection, run_id: int) -> None:
    """Reviews are left out, since a user can change them later."""
    rows = run_rows.export_rows(connection, run_id)
    rows["detections"] = [row | dict.fromkeys(_REVIEW_COLUMNS) for row in rows["detections"]]
    update_recording(connection, run_id, original_rows=run_rows.serialize_rows(rows))


def _read_occupied_spans(
    connection: sqlite3.Connection, recording: Recording, others: Iterable[Recording]
) -> list[list[int]]:
    """Returns the merged [start_us, end_us] spans of the segments of `others` that overlap `recording`."""
    run_ids = ", ".join(str(other.run_id) for other in others)
    query = f"""
        SELECT start_us, end_us FROM segments INDEXED BY segments_by_run
        WHERE run_id IN ({run_ids or "-1"}) AND start_us < ? AND end_us > ? ORDER BY start_us"""
    spans: list[list[int]] = []
    for row in connection.execute(query, (recording.end_us, recording.start_us)):
        if spans and row["start_us"] <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], row["end_us"])
        else:
            spans.append([row["start_us"], row["end_us"]])
    return spans


def resolve_overlaps(connection: sqlite3.Connection, changed: Recording, reviews: Sequence[Row] = ()) -> None:
    """Reassigns the time of all recordings that overlap `changed`, which has been added to or removed from its span.

    The priority is: the latest analysis settings, a complete file, the longer, the earlier, then the file name.
    `reviews` are those of a run that has been replaced.
    """
    affected = find_overlapping(connection, changed)
    if not affected:
        return
    latest_key = max(affected, key=lambda item: item.run_id).analysis_key
    affected.sort(
        key=lambda item: (
            item.analysis_key != latest_key,
            item.is_complete == 0,
            -item.duration_us,
            item.start_us,
            Path(item.file).name,
            item.directory,
        )
    )
    reviews = [*reviews, *(review for item in affected for review in read_reviews(connection, item.run_id))]
    pending_ids = {item.run_id for item in affected}
    for item in affected:
        _restore_original_rows(connection, item.run_id)
        resolved = (other for other in find_overlapping(connection, item) if other.run_id not in pending_ids)
        spans = _read_occupied_spans(connection, item, resolved)
        if spans:
            _store_original_rows(connection, item.run_id)
        for start_us, end_us in spans:
            run_rows.cut_span(connection, item.run_id, start_us, end_us)
        pending_ids.remove(item.run_id)
    for review in reviews:
        _apply_review(connection, review, affected)


def _move_annotations(connection: sqlite3.Connection, moves: Mapping[Recording, Placement]) -> None:
    """Each correction or exclusion follows the first moved recording that it overlaps."""
    for table in _ANNOTATION_TABLES:
        query = f"""
            SELECT uid, from_us, to_us FROM {table}
            WHERE box = :box AND source = :source AND to_us > :start_us AND from_us < :end_us"""
        updates: dict[str, Row] = {}
        for recording, target in moves.items():
            shift_us = target.start_us - recording.start_us
            for row in connection.execute(query, vars(recording)):
                times = {"from_us": row["from_us"] + shift_us, "to_us": row["to_us"] + shift_us}
                updates.setdefault(row["uid"], {"box": target.box, "source": target.source} | times)
        for uid, columns in updates.items():
            update_row(connection, table, columns, uid=uid)


def _copy_calibrations(connection: sqlite3.Connection, moves: Mapping[Recording, Placement]) -> None:
    """A renamed source retains its calibrations, unless the new name has its own."""
    calibrations = read_calibrations(connection)
    calibrated = {(item.box, item.source) for item in calibrations}
    renames = {(target.box, target.source): (item.box, item.source) for item, target in moves.items()}
    for (box, source), old_key in renames.items():
        for calibration in calibrations:
            if (calibration.box, calibration.source) == old_key and (box, source) not in calibrated:
                insert_calibration(connection, replace(calibration, box=box, source=source))


def move_recordings(connection: sqlite3.Connection, moves: Mapping[Recording, Placement]) -> list[Recording]:
    """Changes the box, source or start of recordings, along with their corrections. Returns the moved recordings."""
    _move_annotations(connection, moves)
    _copy_calibrations(connection, moves)
    moved_reviews = []
    for recording, target in moves.items():
        shift_us = target.start_us - recording.start_us
        reviews = read_reviews(connection, recording.run_id)
        _restore_original_rows(connection, recording.run_id)
        for review in reviews:
            review["start_us"] += shift_us
            review["end_us"] += shift_us
        moved_reviews.append(reviews)
        run_rows.shift_run(connection, recording.run_id, shift_us)
        columns = {"box": target.box, "source": target.source, "time_source": target.time_source}
        update_row(connection, "runs", columns, id=recording.run_id)
    moved = [get_recording(connection, recording.run_id) for recording in moves]
    for recording, reviews in zip(moved, moved_reviews, strict=True):
        resolve_overlaps(connection, recording, reviews)
    for recording in moves:
        resolve_overlaps(connection, recording)
    return moved


def _adopt_format_1_runs(connection: sqlite3.Connection) -> None:
    """Adds the `recordings` rows of the files that were logged in format 1."""
    query = """
        SELECT id, file, model, clock_offset_us, (SELECT max(end_us) FROM segments WHERE run_id = runs.id) AS end_us
        FROM runs WHERE file IS NOT NULL AND NOT live AND source = ? AND time_source IN (?, ?, ?)
            AND id NOT IN (SELECT run_id FROM recordings)"""
    rows = connection.execute(query, (SOURCE, FILE_NAME, FILE_HEADER, FILE_TIME)).fetchall()
    for row in rows:
        path = Path(row["file"])
        columns = {
            "run_id": row["id"],
            "directory": str(path.parent),
            "stem": path.stem,
            "start_us": row["clock_offset_us"],
            "end_us": row["end_us"] or row["clock_offset_us"],
            "analysis_key": row["model"],
        }
        insert_row(connection, "recordings", columns)


@contextmanager
def begin_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def open_archive_log(path: Path) -> Iterator[sqlite3.Connection]:
    with translate_sqlite_errors(path), closing(open_for_writing(path)) as connection:
        connection.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MS}")
        connection.execute("PRAGMA synchronous = NORMAL")  # a file that a power cut rolls back is classified again
        with begin_transaction(connection):
            _adopt_format_1_runs(connection)
        yield connection
        try_update_rollups(connection, path)
