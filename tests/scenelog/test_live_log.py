"""A log that is moved, deleted or corrupted while it is written."""

import subprocess
import threading
from contextlib import closing

import pytest

from edge_sc.errors import UserError
from edge_sc.scenelog import live_log
from edge_sc.scenelog.live_log import LiveLog, LiveLogOptions
from tests.scenelog.support import NOON_US, TIME_BASE, calibrate_source, create_batch, create_run, read_spans_s
from tests.support.daemon_harness import NOON, write_run
from tests.support.helpers import wait_until

RUN = create_run()


def write_corrupt_log(path):
    write_run(path, "box", NOON, [("rain", 1, -30)] * 6000, source="earlier")
    calibrate_source(path, 120)
    data = bytearray(path.read_bytes())
    offset = len(data) // 2 // 4096 * 4096
    data[offset : offset + 4096] = b"\x55" * 4096
    path.write_bytes(data)
    return data


@pytest.mark.parametrize("is_last_write", [False, True])
def test_renamed_log_receives_the_rows_of_its_wal(tmp_path, is_last_write):
    path = tmp_path / "log.db"
    calibrate_source(path, 120)
    with closing(LiveLog(path)) as log:
        log.write_batches({RUN: create_batch(0, 5, open_until_s=6)}, TIME_BASE)
        path.rename(tmp_path / "backup.db")
        if not is_last_write:
            log.write_batches({RUN: create_batch(5, 9)}, TIME_BASE)
            assert read_spans_s(path) == [(5, 9, "rain")]
            assert log.get_offset_db("box", "mic", NOON_US) == 120
    assert read_spans_s(tmp_path / "backup.db") == [(0, 5, "rain"), (5, 6, "rain")]


@pytest.mark.parametrize("is_last_write", [False, True])
def test_move_to_another_file_system_loses_no_row(tmp_path, is_last_write):
    path = tmp_path / "log.db"
    with closing(LiveLog(path, options=LiveLogOptions(writes_per_checkpoint=3))) as log:
        for start_s in range(5):
            log.write_batches({RUN: create_batch(start_s, start_s + 1)}, TIME_BASE)
        # Another process copies the file: closing it in this one would release SQLite's locks.
        subprocess.run(["cp", path, tmp_path / "backup.db"], check=True)
        path.unlink()
        if not is_last_write:
            log.write_batches({}, TIME_BASE)
    spans = read_spans_s(tmp_path / "backup.db") + read_spans_s(path)
    assert spans == [(start_s, start_s + 1, "rain") for start_s in range(5)]


def test_small_corrupt_log_is_quarantined_unmodified(tmp_path):
    path = tmp_path / "log.db"
    corrupt_data = write_corrupt_log(path)
    (tmp_path / "log.damaged-1.db").write_bytes(b"earlier")
    with closing(LiveLog(path)) as log:
        log.write_batches({RUN: create_batch(0, 5)}, TIME_BASE)
        assert log.get_offset_db("box", "mic", NOON_US) == 120
    assert read_spans_s(path) == [(0, 5, "rain")]
    assert (tmp_path / "log.damaged-1.db").read_bytes() == b"earlier"
    assert (tmp_path / "log.damaged-2.db").read_bytes() == corrupt_data


def test_large_log_is_written_before_its_integrity_check_ends(tmp_path, monkeypatch):
    path = tmp_path / "log.db"
    write_corrupt_log(path)
    has_written = threading.Event()
    is_corrupt = live_log.is_corrupt
    monkeypatch.setattr(live_log, "is_corrupt", lambda connection: has_written.wait(30) and is_corrupt(connection))
    with closing(LiveLog(path, options=LiveLogOptions(max_blocking_check_bytes=0))) as log:
        log.write_batches({RUN: create_batch(7000, 7005)}, TIME_BASE)
        assert not (tmp_path / "log.damaged-1.db").exists()
        has_written.set()
        wait_until(lambda: log.write_batches({}, TIME_BASE) or (tmp_path / "log.damaged-1.db").exists())
    assert read_spans_s(path) == [(7000, 7005, "rain")]


def test_file_that_is_no_database_is_not_quarantined(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("field notes\n" * 99)
    with pytest.raises(UserError, match="not a scene log"):
        LiveLog(path).open()
    assert path.read_text() == "field notes\n" * 99
