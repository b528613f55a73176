"""Interval statistics, and merging logs."""

import tracemalloc
from contextlib import closing
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edge_sc.errors import UserError
from edge_sc.scenelog.corrections import add_correction
from edge_sc.scenelog.database import open_for_writing, open_transaction
from edge_sc.scenelog.live_log import LiveLog
from edge_sc.scenelog.log_set import LogSet
from edge_sc.scenelog.reader import LogQuery
from edge_sc.scenelog.records import UNSYNCED, LevelBlock, TimeBase
from edge_sc.scenelog.writer import LogWriter
from edge_sc.survey.intervals import IntervalTable
from tests.scenelog.support import NOON_US, TIME_BASE, calibrate_source, create_batch, create_run
from tests.support.daemon_harness import NOON, write_run
from tests.support.helpers import run_failing_cli, run_jsonl

DAY_S = 86_400


def read_intervals(paths, zone=timezone.utc, query=None, **length):
    with LogSet(paths, query or LogQuery()) as logs:
        return list(IntervalTable(logs, timedelta(**length), zone))


def get_levels(row):
    return [row[key] for key in ("laeq_db", "lafmax_db", "l10_db", "l90_db")]


def test_interval_command_prints_levels_and_shares_of_the_time_listened(tmp_path):
    parts = [("rain", 720, -50), ("dog", 180, -30), ("stalled", 1200, None), ("rain", 600, -40)]
    write_run(tmp_path / "log.db", "box", NOON, parts)
    full, empty, partial = run_jsonl("log", "--db", tmp_path / "log.db", "--interval", "15m")
    assert (full["listened_s"], full["shares"], full["label"]) == (900, {"dog": 0.2, "rain": 0.8}, "rain")
    assert get_levels(full) == [-36.82, -27, -30, -50]
    assert (empty["listened_s"], empty["laeq_db"], empty["label"]) == (0, None, None)
    assert (partial["listened_s"], partial["laeq_db"], partial["shares"]["rain"]) == (600, -40, 1)


def test_day_at_the_end_of_daylight_saving_time_has_25_hours(tmp_path):
    path = tmp_path / "log.db"
    zone = ZoneInfo("Europe/Berlin")
    write_run(path, "box", datetime(2026, 10, 24, tzinfo=zone), [("rain", 73 * 3600, -50)])
    assert [row["listened_s"] / 3600 for row in read_intervals([path], zone, days=1)] == [24, 25, 24]
    query = LogQuery(datetime(2026, 10, 25, tzinfo=zone), datetime(2026, 10, 26, tzinfo=zone))
    assert [row["listened_s"] for row in read_intervals([path], zone, query, minutes=30)] == [1800] * 50


def test_intervals_are_contiguous_across_windows(tmp_path):
    write_run(tmp_path / "log.db", "box", NOON, [("rain", 9 * DAY_S, -50)])
    rows = read_intervals([tmp_path / "log.db"], hours=1)
    assert [row["start"] for row in rows] == [NOON + timedelta(hours=hour) for hour in range(9 * 24)]
    assert {(row["listened_s"], row["laeq_db"]) for row in rows} == {(3600, -50)}


@pytest.mark.parametrize("calibrated_from_s", [None, 500_000])
def test_interval_longer_than_a_window_equals_a_direct_computation(tmp_path, calibrated_from_s):
    path = tmp_path / "log.db"
    levels_db = np.random.default_rng(0).integers(-70, -20, 200)
    write_run(path, "box", NOON, [("rain", 5000, int(level_db)) for level_db in levels_db])
    if calibrated_from_s:
        calibrate_source(path, 100, from_s=calibrated_from_s)
        levels_db = levels_db[calibrated_from_s // 5000 :] + 100
    (row,) = read_intervals([path], days=30)
    laeq_db = 10 * np.log10(np.mean(10 ** (levels_db / 10)))
    percentiles_db = np.percentile(levels_db, [90, 10], method="inverted_cdf")
    assert get_levels(row) == pytest.approx([laeq_db, levels_db.max() + 3, *percentiles_db], abs=0.006)
    assert row["listened_s"] == 10**6


def test_corrections_relabel_exactly_their_span_and_no_gap(tmp_path):
    path = tmp_path / "log.db"
    write_run(path, "box", NOON, [("rain", 60, -50), ("stalled", 10, None), ("birds", 40, -50)])
    for label, start_s, end_s in [("dog", 20, 80), ("fox", 30, 35)]:
        add_correction(path, label, "box", "mic", (NOON.timestamp() + start_s, NOON.timestamp() + end_s), label)
    add_correction(path, "uid", "box", "other", (0, 2e9), "rain")
    (row,) = read_intervals([path], hours=1)
    assert row["shares"] == {"birds": 0.3, "dog": 0.45, "fox": 0.05, "rain": 0.2}
    assert (row["label"], row["listened_s"]) == ("dog", 100)


def create_batch_with_levels(*edges_s, open_until_s=None):
    batch = create_batch(*edges_s, open_until_s=open_until_s)
    end_s = open_until_s or edges_s[-1]
    batch.blocks[0] = LevelBlock(0, end_s, bytes(5 * end_s))
    return batch


def count_seconds(paths):
    """Returns the duration of the segments and the number of one-second levels."""
    with LogSet(paths, LogQuery()) as logs:
        window = logs.get_source("box", "mic").read_window(*logs.span_us)
    return (window.segments["end_us"] - window.segments["start_us"]).sum() / 1e6, len(window.seconds.time_us)


def test_run_split_by_moving_the_log_counts_each_second_once(tmp_path):
    paths = [tmp_path / "log.db", tmp_path / "moved.db"]
    run = create_run()
    with closing(LiveLog(paths[0])) as log:
        log.write_batches({run: create_batch_with_levels(0, 10, open_until_s=15)}, TIME_BASE)
        paths[0].rename(paths[1])
        log.write_batches({run: create_batch_with_levels(10, 30)}, TIME_BASE)
    assert count_seconds(paths) == (30, 30)
    assert count_seconds(paths[::-1] + paths) == (30, 30)


@pytest.mark.parametrize("first_offset_us", [NOON_US, NOON_US - 10**9], ids=["steady clock", "corrected clock"])
def test_backup_of_a_log_adds_nothing(tmp_path, first_offset_us):
    paths = [tmp_path / "backup.db", tmp_path / "log.db"]
    run = create_run()
    with closing(open_for_writing(paths[1])) as connection:
        writer = LogWriter(connection)
        batch = create_batch_with_levels(0, 10, open_until_s=15)
        writer.write_batches({run: batch}, TimeBase(first_offset_us, UNSYNCED, "boot"))
        connection.execute("VACUUM INTO ?", (str(paths[0]),))
        writer.write_batches({run: create_batch_with_levels(10, 30)}, TIME_BASE)
    assert count_seconds(paths) == (30, 30)


def test_memory_does_not_grow_with_the_span(tmp_path):
    def measure_peak_bytes(day_count):
        path = tmp_path / f"{day_count}.db"
        write_run(path, "box", NOON, [("rain", 1, -50)])
        blocks = [(NOON_US + day * DAY_S * 10**6, NOON_US + (day + 1) * DAY_S * 10**6) for day in range(day_count)]
        with open_transaction(path) as connection:
            connection.execute("UPDATE segments SET end_us = ?", (blocks[-1][1],))
            connection.executemany(f"INSERT INTO levels VALUES (NULL, 1, ?, ?, zeroblob({5 * DAY_S}))", blocks)
        tracemalloc.start()
        try:
            assert read_intervals([path], days=365)[0]["listened_s"] == day_count * DAY_S
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(60) < 1.2 * measure_peak_bytes(15)


@pytest.mark.parametrize("table", ["runs", "segments", "levels", "calibrations"])
def test_error_names_the_corrupt_log_among_several(tmp_path, table):
    paths = [tmp_path / name for name in ("first.db", "bad.db", "last.db")]
    for path in paths:
        write_run(path, path.stem, NOON, [("rain", 60, -50)])
    with open_transaction(paths[1]) as connection:
        page = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()["rootpage"]
    with paths[1].open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"x" * 4096)
    with pytest.raises(UserError, match=r"bad\.db: database disk image is malformed"):
        read_intervals(paths, hours=1)
    if table == "levels":
        assert "bad.db" in run_failing_cli("report", "--db", *paths, "--out", tmp_path / "report.html")
