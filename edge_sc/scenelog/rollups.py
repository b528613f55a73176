"""Day rollups: five-minute levels and label durations, so that a view of months does not read every second.

Writers store the rollups of finished days, and triggers delete a day's when any of its inputs changes. Readers
compute the missing days, so a missing rollup costs time but never changes a result.
"""

import json
import sqlite3
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from edge_sc.errors import StorageError
from edge_sc.scenelog.database import get_sidecar_path, insert_row
from edge_sc.scenelog.reader import format_overlap_condition
from edge_sc.scenelog.run_copies import OpenLog
from edge_sc.scenelog.schema import DAY_US
from edge_sc.scenelog.slot_series import SLOT_DURATION, SLOT_LEVEL, SlotSeries, compute_slot_series

ROLLUP_SLOT_US = 300 * 10**6
_MAX_TIME_US = 2**62
_MAX_CACHE_BYTES = 128 * 2**20


def _find_next_day_us(log: OpenLog, day_us: int) -> int | None:
    """Returns the first day from `day_us` on that a segment overlaps."""
    condition = format_overlap_condition(day_us, _MAX_TIME_US)
    for row in log.select_rows(f"SELECT start_us FROM segments WHERE {condition} ORDER BY start_us LIMIT 1"):
        return max(day_us, row["start_us"] // DAY_US * DAY_US)
    return None


def _iter_missing_days_us(log: OpenLog, stored_days_us: set[int], start_us: int, end_us: int) -> Iterator[int]:
    """Yields the days that overlap the span and have segments, except `stored_days_us`."""
    day_us: int | None = start_us // DAY_US * DAY_US
    while day_us is not None and day_us < end_us:
        if day_us not in stored_days_us:
            next_day_us = _find_next_day_us(log, day_us)
            if next_day_us != day_us:
                day_us = next_day_us
                continue
            yield day_us
        day_us += DAY_US


def _compute_day(log: OpenLog, day_us: int) -> list[SlotSeries]:
    return compute_slot_series(log, day_us, ROLLUP_SLOT_US, DAY_US // ROLLUP_SLOT_US)


def update_rollups(connection: sqlite3.Connection, path: Path, max_day_count: int | None = None) -> int:
    """Stores missing rollups of the days before the log's last, one transaction a day. Returns the number of days.

    Call it outside a transaction. A day takes about 10 ms for each source.
    """
    log = OpenLog(path, connection)
    (last,) = log.select_rows("SELECT max(start_us) AS start_us FROM segments")
    if last["start_us"] is None:
        return 0
    stored_days_us = {row["day_us"] for row in log.select_rows("SELECT DISTINCT day_us FROM day_rollups")}
    day_count = 0
    for day_us in _iter_missing_days_us(log, stored_days_us, -_MAX_TIME_US, last["start_us"] // DAY_US * DAY_US):
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for series in _compute_day(log, day_us):
                columns = {
                    "day_us": day_us,
                    "box": series.key[0],
                    "source": series.key[1],
                    "labels": json.dumps(series.labels),
                    "levels": series.levels.tobytes(),
                    "durations": series.durations.tobytes(),
                }
                insert_row(connection, "day_rollups", columns, "ON CONFLICT DO NOTHING")
        day_count += 1
        if day_count == max_day_count:
            break
    return day_count


def try_update_rollups(connection: sqlite3.Connection, path: Path, max_day_count: int | None = None) -> int:
    """`update_rollups` for a writer whose own rows are committed: on a full or busy disk it returns 0."""
    with suppress(sqlite3.Error, StorageError):
        return update_rollups(connection, path, max_day_count)
    return 0


def read_file_version(path: Path) -> Hashable:
    """Returns a value that changes with every commit to the log. Call it before opening the log."""
    versions = []
    for file in (path, get_sidecar_path(path, "-wal")):
        with suppress(OSError):
            status = file.stat()
            if status.st_size:
                versions.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(versions)


class RollupReader:
    """Reads stored rollups, and keeps the computed ones in memory while their log is unchanged. Thread-safe."""

    def __init__(self) -> None:
        self._cache: OrderedDict[tuple[Path, int], tuple[Hashable, list[SlotSeries]]] = OrderedDict()
        self._cache_bytes = 0
        self._lock = threading.Lock()

    @staticmethod
    def _count_bytes(all_series: list[SlotSeries]) -> int:
        return sum(series.levels.nbytes + series.durations.nbytes for series in all_series)

    def _get_computed_day(self, log: OpenLog, day_us: int, version: Hashable) -> list[SlotSeries]:
        key = (log.path, day_us)
        with self._lock:
            cached_version, all_series = self._cache.pop(key, (None, []))
            self._cache_bytes -= self._count_bytes(all_series)
            if cached_version != version:
                all_series = _compute_day(log, day_us)
            self._cache[key] = (version, all_series)
            self._cache_bytes += self._count_bytes(all_series)
            while self._cache_bytes > _MAX_CACHE_BYTES:
                _, (_, evicted_series) = self._cache.popitem(last=False)
                self._cache_bytes -= self._count_bytes(evicted_series)
        return all_series

    def iter_series(self, log: OpenLog, file_version: Hashable, start_us: int, end_us: int) -> Iterator[SlotSeries]:
        """Yields a series for each source and each day that overlaps the span."""
        rows_by_day = defaultdict(list)
        statement = f"SELECT * FROM day_rollups WHERE day_us > {start_us - DAY_US:d} AND day_us < {end_us:d}"
        for row in log.select_rows(statement):
            rows_by_day[row["day_us"]].append(row)
        for first_us, last_us in log.read_limited_spans_us():  # stored rollups include what another log supplies
            for day_us in [day_us for day_us in rows_by_day if first_us - DAY_US < day_us < last_us]:
                del rows_by_day[day_us]
        for day_us, rows in rows_by_day.items():
            for row in rows:
                levels = np.frombuffer(row["levels"], SLOT_LEVEL)
                durations = np.frombuffer(row["durations"], SLOT_DURATION)
                key = (row["box"], row["source"])
                yield SlotSeries(key, day_us, ROLLUP_SLOT_US, json.loads(row["labels"]), levels, durations)
        version = (file_version, frozenset(log.run_limits_us.items()))
        for day_us in _iter_missing_days_us(log, set(rows_by_day), start_us, end_us):
            yield from self._get_computed_day(log, day_us, version)
