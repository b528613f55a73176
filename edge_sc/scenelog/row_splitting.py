"""Splits a stored segment at the bounds of the corrections that overlap it."""

import sqlite3
from collections.abc import Mapping
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from edge_sc.labels import GAP
from edge_sc.scenelog.schema import HOUR_US
from edge_sc.scenelog.second_series import SecondSeries, StoredBlock, decode_level_blocks
from edge_sc.stream.level_statistics import compute_percentile_levels

# Stored: a correction whose uid has this prefix splits rows. Any other, such as one of format 1, keeps the meaning that
# it was stored with, and applies to the whole of each segment whose midpoint it covers.
EXACT_UID_PREFIX = "exact-"

# For queries over `segments` joined with `runs`.
IS_CORRECTED_SQL = f"""(label != '{GAP}' AND EXISTS (
    SELECT 1 FROM corrections WHERE (corrections.box, corrections.source) = (runs.box, runs.source)
        AND from_us < end_us AND to_us > start_us))"""

_EDGE_TOLERANCE_US = 50_000  # a correction's bound this close to the segment's does not split it
_LEVEL_COLUMNS = ("laeq_dbfs", "lafmax_dbfs", "l10_dbfs", "l90_dbfs", "clipped")


def _find_corrected_spans(connection: sqlite3.Connection, segment: sqlite3.Row) -> list[tuple[int, int, str | None]]:
    """Returns consecutive (start_us, end_us, corrected label) that tile the segment. The latest correction applies."""
    statement = """
        SELECT uid, from_us, to_us, correct_label FROM corrections
        WHERE box = :box AND source = :source AND from_us < :end_us AND to_us > :start_us ORDER BY rowid DESC"""
    corrections = connection.execute(statement, dict(segment)).fetchall()
    inner_edges_us = {
        edge_us
        for correction in corrections
        if correction["uid"].startswith(EXACT_UID_PREFIX)
        for edge_us in (correction["from_us"], correction["to_us"])
        if segment["start_us"] + _EDGE_TOLERANCE_US < edge_us < segment["end_us"] - _EDGE_TOLERANCE_US
    }

    def find_label(span_us: tuple[int, int]) -> str | None:
        for correction in corrections:
            is_exact = correction["uid"].startswith(EXACT_UID_PREFIX)
            start_us, end_us = span_us if is_exact else (segment["start_us"], segment["end_us"])
            if correction["from_us"] <= (start_us + end_us) // 2 < correction["to_us"]:
                return correction["correct_label"]
        return None

    spans = []
    for label, group in groupby(
        pairwise([segment["start_us"], *sorted(inner_edges_us), segment["end_us"]]), find_label
    ):
        spans_us = list(group)
        spans.append((spans_us[0][0], spans_us[-1][1], label))
    return spans


def _read_seconds(connection: sqlite3.Connection, segment: sqlite3.Row) -> SecondSeries:
    statement = f"""
        SELECT start_us, end_us, seconds FROM levels
        WHERE run_id = :run_id AND start_us >= :start_us - {HOUR_US} AND start_us < :end_us AND end_us > :start_us"""
    rows = connection.execute(statement, dict(segment))
    blocks = [StoredBlock(row["start_us"], row["end_us"], row["seconds"], {}, segment["end_us"]) for row in rows]
    return decode_level_blocks(blocks, segment["start_us"], segment["end_us"])


def _compute_levels(seconds: SecondSeries, start_us: int, end_us: int) -> Mapping[str, object]:
    """From the seconds whose midpoints are in the span. All None if there are none."""
    seconds = seconds.select_seconds(slice(*np.searchsorted(seconds.time_us, [start_us, end_us])))
    if not len(seconds.time_us):
        return dict.fromkeys(_LEVEL_COLUMNS)
    levels_db = seconds.laeq_db.astype(np.float64)
    laeq_db = float(10 * np.log10(np.mean(10 ** (levels_db / 10))))
    values = (
        laeq_db,
        float(seconds.lafmax_db.max()),
        *compute_percentile_levels(levels_db, (10, 90)),
        seconds.clipped.any(),
    )
    return dict(zip(_LEVEL_COLUMNS, values, strict=True))


def split_segment(connection: sqlite3.Connection, segment: sqlite3.Row) -> list[dict[str, Any]]:
    """Returns the parts in order, each with the columns of `segment` and its own `corrected_label`."""
    spans = _find_corrected_spans(connection, segment)
    if len(spans) == 1:
        return [dict(segment) | {"corrected_label": spans[0][2]}]
    seconds = _read_seconds(connection, segment)
    duration_s_per_us = segment["duration_s"] / (segment["end_us"] - segment["start_us"])
    return [
        {
            **dict(segment),
            **_compute_levels(seconds, start_us, end_us),
            "start_us": start_us,
            "end_us": end_us,
            "duration_s": round(duration_s_per_us * (end_us - start_us), 6),
            "corrected_label": label,
        }
        for start_us, end_us, label in spans
    ]
