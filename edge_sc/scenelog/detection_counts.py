"""Counts of detections by label: against time, and by hour of the day. Rejected detections are left out."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo

import numpy as np

from edge_sc.scenelog.database import from_us
from edge_sc.scenelog.detections import EFFECTIVE_LABEL_SQL, DetectionQuery, build_detection_filter, match_run_ids
from edge_sc.scenelog.run_copies import OpenLog
from edge_sc.scenelog.schema import HOUR_US
from edge_sc.scenelog.timeline import QUARTER_HOUR_US, TimeBins


@dataclass
class LabelCounts:
    by_bin: np.ndarray  # [bins]: onsets or, in bins shorter than a quarter of an hour, overlapping detections
    by_hour: np.ndarray  # [24]: onsets by local hour


@dataclass(frozen=True)
class _CountColumns:
    """Each row is a detection, or the onsets of one label in a quarter of an hour."""

    labels: list[str]
    label_indices: np.ndarray
    starts_us: np.ndarray
    ends_us: np.ndarray
    counts: np.ndarray


def _index_labels(json_labels: str) -> tuple[list[str], np.ndarray]:
    labels = json.loads(json_labels)
    indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return list(indices), np.fromiter(map(indices.__getitem__, labels), np.int64)


def _parse_integers(text: str | None) -> np.ndarray:
    return np.fromstring(text or "", np.int64, sep=",")


def _read_detection_columns(log: OpenLog, query: DetectionQuery, condition: str = "1") -> _CountColumns:
    query_condition, parameters = build_detection_filter(log, query)
    (row,) = log.select_rows(
        f"""SELECT json_group_array({EFFECTIVE_LABEL_SQL}) AS labels, group_concat(start_us) AS starts_us,
                group_concat(end_us) AS ends_us
            FROM detections WHERE {query_condition} AND {condition}""",
        parameters,
    )
    starts_us = _parse_integers(row["starts_us"])
    ends_us = _parse_integers(row["ends_us"])
    return _CountColumns(*_index_labels(row["labels"]), starts_us, ends_us, np.ones(len(starts_us), np.int64))


def _read_quarter_columns(log: OpenLog, query: DetectionQuery) -> _CountColumns:
    """Reads `detection_counts`, without the runs that another log supplies in whole or in part."""
    since_us, until_us = query.bounds_us
    conditions = [f"hour_us > {since_us - HOUR_US:d}", f"hour_us < {until_us:d}"]
    if log.run_limits_us:
        conditions.append(f"+run_id NOT IN ({', '.join(map(str, log.run_limits_us))})")
    if query.boxes or query.sources:
        conditions.append(f"+run_id IN ({', '.join(map(str, match_run_ids(log, query.boxes, query.sources)))})")
    # Four 15-bit counts travel in one integer. The detector's merge gap keeps a count far below that range.
    (row,) = log.select_rows(
        f"""SELECT json_group_array(label) AS labels, group_concat(hour_us / {HOUR_US}) AS hours,
                group_concat(count_0 + (count_15 << 15) + (count_30 << 30) + (count_45 << 45)) AS counts
            FROM detection_counts WHERE {" AND ".join(conditions)}"""
    )
    labels, label_indices = _index_labels(row["labels"])
    counts = (_parse_integers(row["counts"])[:, None] >> (15 * np.arange(4))) & (2**15 - 1)  # [rows, quarters]
    row_indices, quarters = np.nonzero(counts)
    starts_us = _parse_integers(row["hours"])[row_indices] * HOUR_US + quarters * QUARTER_HOUR_US
    return _CountColumns(labels, label_indices[row_indices], starts_us, starts_us, counts[row_indices, quarters])


def _iter_columns(logs: Sequence[OpenLog], query: DetectionQuery, bins: TimeBins) -> Iterator[_CountColumns]:
    for log in logs:
        if bins.bin_us < QUARTER_HOUR_US:
            yield _read_detection_columns(log, query)
            continue
        yield _read_quarter_columns(log, query)
        partial_run_ids = ", ".join(str(run_id) for run_id, _ in log.get_partial_runs())
        if partial_run_ids:
            columns = _read_detection_columns(log, query, f"run_id IN ({partial_run_ids})")
            yield replace(columns, ends_us=columns.starts_us)


def _convert_to_local_hours(times_us: np.ndarray, zone: tzinfo) -> np.ndarray:
    quarters, indices = np.unique(times_us // QUARTER_HOUR_US, return_inverse=True)
    hours = [datetime.fromtimestamp(time_s, zone).hour for time_s in (quarters * (QUARTER_HOUR_US // 10**6)).tolist()]
    return np.array(hours, np.int64)[indices]


def _count_by_bin(columns: _CountColumns, bins: TimeBins) -> np.ndarray:
    """Returns [labels, bins]. A row counts in every bin that it overlaps."""
    last_times_us = np.maximum(columns.starts_us, columns.ends_us - 1)
    is_inside = (last_times_us >= bins.start_us) & (columns.starts_us < bins.end_us)
    row_offsets = columns.label_indices * (bins.count + 1)
    first_indices = np.clip((columns.starts_us - bins.start_us) // bins.bin_us, 0, bins.count)
    end_indices = np.clip((last_times_us - bins.start_us) // bins.bin_us + 1, 0, bins.count)
    counts = columns.counts * is_inside
    cell_count = len(columns.labels) * (bins.count + 1)
    steps = np.bincount(row_offsets + first_indices, counts, cell_count)
    steps -= np.bincount(row_offsets + end_indices, counts, cell_count)
    return steps.reshape(-1, bins.count + 1).cumsum(axis=1)[:, :-1].astype(np.int64)


def _count_by_hour(columns: _CountColumns, bins: TimeBins, zone: tzinfo) -> np.ndarray:
    """Returns [labels, 24]."""
    is_inside, _ = bins.find_indices(columns.starts_us)
    cell_indices = columns.label_indices[is_inside] * 24 + _convert_to_local_hours(columns.starts_us[is_inside], zone)
    counts = np.bincount(cell_indices, columns.counts[is_inside], len(columns.labels) * 24)
    return counts.reshape(-1, 24).astype(np.int64)


def count_detections_by_label(
    logs: Sequence[OpenLog], boxes: Sequence[str], sources: Sequence[str], bins: TimeBins, zone: tzinfo
) -> dict[str, LabelCounts]:
    """Returns the labels with a detection in `bins`, the most frequent first."""
    query = DetectionQuery(from_us(bins.start_us), from_us(bins.end_us), boxes=boxes, sources=sources)
    totals: dict[str, LabelCounts] = {}
    for columns in _iter_columns(logs, query, bins):
        bin_counts = _count_by_bin(columns, bins)
        hour_counts = _count_by_hour(columns, bins, zone)
        for index in np.flatnonzero(bin_counts.any(axis=1)):
            empty_counts = LabelCounts(np.zeros(bins.count, np.int64), np.zeros(24, np.int64))
            total = totals.setdefault(columns.labels[index], empty_counts)
            total.by_bin += bin_counts[index]
            total.by_hour += hour_counts[index]
    return dict(sorted(totals.items(), key=lambda item: (-item[1].by_hour.sum(), item[0])))


def count_detections(logs: Sequence[OpenLog], query: DetectionQuery, max_count: int) -> int:
    """Stops counting at `max_count`, which bounds the time taken."""
    count = 0
    for log in logs:
        condition, parameters = build_detection_filter(log, query)
        statement = (
            f"SELECT count(*) AS count FROM (SELECT 1 FROM detections WHERE {condition} LIMIT {max_count - count:d})"
        )
        (row,) = log.select_rows(statement, parameters)
        count += row["count"]
    return count
