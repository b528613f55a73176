"""Operations on all the timed rows of one run: cut, shift, export, import and delete. The caller commits."""

import base64
import json
import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from edge_sc.scenelog.database import insert_row, update_row
from edge_sc.scenelog.records import create_uid
from edge_sc.scenelog.schema import TIMED_TABLES
from edge_sc.stream.level_statistics import SECOND, compute_percentile_levels, convert_to_decibels

Row = dict[str, Any]  # a row of `levels` also has "series": its `level_series` data by kind
RunRows = dict[str, list[Row]]  # by table

_OVERLAP_SQL = "run_id = :run_id AND start_us < :end_us AND end_us > :start_us"
_BLOB_KEY = "base64"


def _select_rows(connection: sqlite3.Connection, table: str, condition: str, values: Mapping[str, int]) -> list[Row]:
    query = f"SELECT * FROM {table} WHERE {condition} ORDER BY start_us"
    rows = [dict(row) for row in connection.execute(query, values)]
    if table == "levels":
        for row in rows:
            series = connection.execute("SELECT kind, data FROM level_series WHERE level_id = ?", (row["id"],))
            row["series"] = {item["kind"]: item["data"] for item in series}
    return rows


def _insert_timed_row(connection: sqlite3.Connection, table: str, row: Row) -> None:
    columns = dict(row)
    series = columns.pop("series", {})
    row_id = insert_row(connection, table, columns)
    for kind, data in series.items():
        insert_row(connection, "level_series", {"level_id": row_id, "kind": kind, "data": data})


def export_rows(connection: sqlite3.Connection, run_id: int) -> RunRows:
    return {table: _select_rows(connection, table, "run_id = :run_id", {"run_id": run_id}) for table in TIMED_TABLES}


def _delete_timed_rows(connection: sqlite3.Connection, run_id: int) -> None:
    for table in TIMED_TABLES:
        connection.execute(f"DELETE FROM {table} WHERE run_id = ?", (run_id,))


def replace_rows(connection: sqlite3.Connection, run_id: int, rows: RunRows) -> None:
    """The rows get new ids, since SQLite may have reused the old ones."""
    _delete_timed_rows(connection, run_id)
    for table, table_rows in rows.items():
        for row in table_rows:
            _insert_timed_row(connection, table, row | {"id": None, "run_id": run_id})


def serialize_rows(rows: RunRows) -> bytes:
    text = json.dumps(rows, default=lambda blob: {_BLOB_KEY: base64.b64encode(blob).decode()})
    return zlib.compress(text.encode())


def deserialize_rows(data: bytes) -> RunRows:
    def decode_blob(value: dict[str, Any]) -> object:
        return base64.b64decode(value[_BLOB_KEY]) if _BLOB_KEY in value else value

    return json.loads(zlib.decompress(data), object_hook=decode_blob)


def delete_run(connection: sqlite3.Connection, run_id: int) -> None:
    _delete_timed_rows(connection, run_id)
    for table in ("events", "recordings"):
        connection.execute(f"DELETE FROM {table} WHERE run_id = ?", (run_id,))
    connection.execute("DELETE FROM runs WHERE id = ?", (run_id,))


def shift_run(connection: sqlite3.Connection, run_id: int, shift_us: int) -> None:
    values = {"run_id": run_id, "shift_us": shift_us}
    for table in (*TIMED_TABLES, "recordings"):
        assignments = "start_us = start_us + :shift_us, end_us = end_us + :shift_us"
        connection.execute(f"UPDATE {table} SET {assignments} WHERE run_id = :run_id", values)
    connection.execute("UPDATE events SET time_us = time_us + :shift_us WHERE run_id = :run_id", values)
    connection.execute("UPDATE runs SET clock_offset_us = clock_offset_us + :shift_us WHERE id = :run_id", values)


def _compute_second_edges_us(level_row: Row) -> np.ndarray:
    second_count = len(level_row["seconds"]) // SECOND.itemsize
    duration_us = level_row["end_us"] - level_row["start_us"]
    return level_row["start_us"] + np.arange(second_count + 1) * duration_us // max(1, second_count)


def unpack_seconds(level_rows: Iterable[Row]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the midpoint and the SECOND record of each second in `level_rows`."""
    midpoints_us = [np.empty(0, np.int64)]
    data = bytearray()
    for row in level_rows:
        edges_us = _compute_second_edges_us(row)
        midpoints_us.append((edges_us[:-1] + edges_us[1:]) // 2)
        data += row["seconds"]
    return np.concatenate(midpoints_us), np.frombuffer(data, SECOND)


def _clip_level_row(row: Row, start_us: int, end_us: int) -> Row | None:
    """Retains the seconds whose midpoints are in the span."""
    midpoints_us, _ = unpack_seconds([row])
    first, end = np.searchsorted(midpoints_us, [start_us, end_us]).tolist()
    if first == end:
        return None

    def slice_blob(data: bytes) -> bytes:
        item_size = len(data) // len(midpoints_us)
        return data[first * item_size : end * item_size]

    edges_us = _compute_second_edges_us(row)
    return row | {
        "start_us": int(edges_us[first]),
        "end_us": int(edges_us[end]),
        "seconds": slice_blob(row["seconds"]),
        "series": {kind: slice_blob(data) for kind, data in row["series"].items()},
    }


def _compute_segment_levels(connection: sqlite3.Connection, run_id: int, start_us: int, end_us: int) -> Row:
    """Returns the level columns for a part of a segment, or nothing if that part has no one-second level."""
    values = {"run_id": run_id, "start_us": start_us, "end_us": end_us}
    midpoints_us, seconds = unpack_seconds(_select_rows(connection, "levels", _OVERLAP_SQL, values))
    seconds = seconds[(midpoints_us >= start_us) & (midpoints_us < end_us)]
    if not len(seconds):
        return {}
    laeq_db = seconds["laeq_cb"] / 100
    l10_db, l90_db = compute_percentile_levels(laeq_db, (10, 90))
    return {
        "laeq_dbfs": float(convert_to_decibels(np.mean(10 ** (laeq_db / 10)))),
        "lafmax_dbfs": int(seconds["lafmax_cb"].max()) / 100,
        "l10_dbfs": float(l10_db),
        "l90_dbfs": float(l90_db),
        "clipped": bool(seconds["clipped"].any()),
    }


def _clip_row(connection: sqlite3.Connection, table: str, row: Row, start_us: int, end_us: int) -> Row | None:
    """Returns the part of `row` between the two times, which are within it, or None if that is empty."""
    if start_us >= end_us:
        return None
    if table == "levels":
        return _clip_level_row(row, start_us, end_us)
    part = row | {"start_us": start_us, "end_us": end_us}
    if table == "segments":
        part["duration_s"] = row["duration_s"] * (end_us - start_us) / (row["end_us"] - row["start_us"])
        if row["laeq_dbfs"] is not None:
            part |= _compute_segment_levels(connection, row["run_id"], start_us, end_us)
    return part


def _split_row(connection: sqlite3.Connection, table: str, row: Row, start_us: int, end_us: int) -> None:
    """Replaces `row` by its parts outside the span. The later part retains the id, which a writer may be updating."""
    before = _clip_row(connection, table, row, row["start_us"], start_us)
    after = _clip_row(connection, table, row, end_us, row["end_us"])
    if after and table != "levels":
        update_row(connection, table, after, id=row["id"])
    else:
        connection.execute(f"DELETE FROM {table} WHERE id = ?", (row["id"],))
        if after:
            _insert_timed_row(connection, table, after)
    if before:
        before["id"] = None
        if "open" in before:
            before["open"] = False
        if "uid" in before and after:
            before["uid"] = create_uid()
        _insert_timed_row(connection, table, before)


def cut_span(connection: sqlite3.Connection, run_id: int, start_us: int, end_us: int) -> None:
    """Removes [start_us, end_us) from the run's timed rows. A row that crosses either bound is shortened or split."""
    values = {"run_id": run_id, "start_us": start_us, "end_us": end_us}
    contained = "start_us >= :start_us AND start_us < :end_us AND end_us <= :end_us"
    for table in TIMED_TABLES:
        connection.execute(f"DELETE FROM {table} WHERE run_id = :run_id AND {contained}", values)
        for row in _select_rows(connection, table, _OVERLAP_SQL, values):
            _split_row(connection, table, row, start_us, end_us)
