"""The log writer thread with a log that is locked, full, damaged or moved."""

import resource
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from edge_sc.daemon.log_writer_thread import LogWriterOptions
from edge_sc.errors import StorageError
from edge_sc.scenelog import database, live_log
from edge_sc.scenelog.calibrations import Calibration, add_calibration
from edge_sc.scenelog.database import to_us
from edge_sc.scenelog.reader import read_log
from tests.support.daemon_harness import NOON, DaemonHarness, FakeClock, get_spans, is_contiguous, write_run
from tests.support.helpers import RATE


@pytest.fixture
def expected_spans(tmp_path, light_model, demo):
    harness = DaemonHarness(tmp_path / "reference.db", light_model)
    return get_spans(harness.run_source(harness.generate_blocks(demo)))


@pytest.fixture(autouse=True)
def _disable_busy_timeout_and_warnings(monkeypatch, caplog):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0)
    caplog.set_level("ERROR", "edge_sc")  # pytest's capture file cannot grow on the simulated full disk


def generate_blocks_with_fault(harness, demo, inject_fault):
    yield from harness.generate_blocks(demo[: 6 * RATE])
    with inject_fault():
        yield from harness.generate_blocks(demo[6 * RATE : 36 * RATE])
    yield from harness.generate_blocks(demo[36 * RATE :])


@contextmanager
def simulate_full_disk():
    """No file can grow, and SQLite gets the operating system's own error."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("statement", ["BEGIN; SELECT * FROM segments", "BEGIN IMMEDIATE"])
def test_rows_are_written_once_after_another_program_unlocks_the_log(harness, demo, expected_spans, statement):
    @contextmanager
    def lock_log():
        with closing(sqlite3.connect(harness.path)) as connection:
            connection.executescript(statement)
            yield
            assert bool(harness.status.log_error) == ("IMMEDIATE" in statement)

    assert get_spans(harness.run_source(generate_blocks_with_fault(harness, demo, lock_log))) == expected_spans


def test_a_full_disk_triggers_cleanup_and_the_log_resumes(tmp_path, light_model, demo, expected_spans):
    cleanup_calls = []
    harness = DaemonHarness(tmp_path / "log.db", light_model, free_disk_space=lambda: cleanup_calls.append(True))
    rows = harness.run_source(generate_blocks_with_fault(harness, demo, simulate_full_disk))
    assert get_spans(rows) == expected_spans
    assert len(cleanup_calls) == 10
    assert harness.status.log_error is None
    assert not list(tmp_path.glob("*.edge-sc-*"))


def test_the_buffer_is_bounded_and_the_excess_is_a_gap(tmp_path, light_model, demo):
    harness = DaemonHarness(tmp_path / "log.db", light_model, options=LogWriterOptions(max_buffered_segment_count=1))
    rows = harness.run_source(generate_blocks_with_fault(harness, demo, simulate_full_disk))
    assert is_contiguous(rows)
    assert [row.cause or row.label for row in rows] == ["birds", "log unwritable", "alarm"]


def fail_writes(monkeypatch, is_disk_full):
    write_batches = live_log.LiveLog.write_batches

    def write_unless_full(log, batches, *arguments):
        if is_disk_full(batches):
            raise sqlite3.OperationalError("database or disk is full")
        return write_batches(log, batches, *arguments)

    monkeypatch.setattr(live_log.LiveLog, "write_batches", write_unless_full)


def test_a_stop_on_a_full_disk_writes_the_rows_into_the_reserved_space(harness, demo, expected_spans, monkeypatch):
    (reserve_path,) = harness.path.parent.glob("*-reserve")
    assert reserve_path.stat().st_blocks > 0
    fail_writes(monkeypatch, lambda _: reserve_path.exists())
    assert get_spans(harness.run_source(harness.generate_blocks(demo))) == expected_spans


def test_a_stop_with_too_little_space_keeps_the_oldest_rows_and_a_gap(harness, demo, expected_spans, monkeypatch):
    fail_writes(monkeypatch, lambda batches: len(batches[harness.run].ended) > 3)
    with pytest.raises(StorageError, match="the last segments are lost"):
        harness.run_source(harness.generate_blocks(demo, blocks_per_flush=0))
    expected_gap = (expected_spans[2][0], 40, "log unwritable")
    assert get_spans(read_log(harness.path)) == [*expected_spans[:2], expected_gap]


def test_the_next_run_records_the_true_cause_of_rows_lost_to_a_full_disk(harness, light_model, demo):
    harness.process_messages(harness.generate_blocks(demo[: 6 * RATE]))
    harness.log_writer.flush_buffer()
    with simulate_full_disk(), pytest.raises(StorageError, match="the last segments are lost"):
        harness.run_source(harness.generate_blocks(demo[6 * RATE :]))
    for start_s in (50, 100):
        harness.clock.time_s = start_s
        next_run = DaemonHarness(harness.path, light_model, harness.clock)
        rows = next_run.run_source(next_run.generate_blocks(demo[: 6 * RATE]))
    gaps = get_spans([row for row in rows if row.label == "gap"])
    assert gaps == [(6, 50, "log unwritable"), (56, 100, "daemon not running")]


class LockstepClock(FakeClock):
    """The flush loop's waits run in simulated time, and only while the test thread is inside `run_waiter`."""

    def __init__(self):
        super().__init__()
        self._waiter_turn = threading.Semaphore(0)
        self._test_turn = threading.Semaphore(0)
        self.is_released = False

    def wait_for_event(self, event, timeout_s):
        deadline_s = self.time_s + timeout_s
        while not event.is_set() and self.time_s < deadline_s and not self.is_released:
            self._test_turn.release()
            self._waiter_turn.acquire()
        return event.is_set()

    def wait_until_blocked(self):
        assert self._test_turn.acquire(timeout=60)

    def run_waiter(self):
        self._waiter_turn.release()
        self.wait_until_blocked()

    def release_waiter(self):
        self.is_released = True
        self._waiter_turn.release()


def test_the_flush_loop_keeps_the_log_within_five_seconds_without_writing_every_batch(tmp_path, light_model, demo):
    clock = LockstepClock()
    harness = DaemonHarness(tmp_path / "log.db", light_model, clock)
    flush_times_s = []
    lags_s = []

    def generate_messages():
        for block in harness.generate_blocks(demo, block_s=0.25, blocks_per_flush=0):
            yield block
            spans = get_spans(read_log(harness.path))
            lags_s.append(clock.time_s - (spans[-1][1] if spans else 0))
            clock.run_waiter()

    def record_flush():
        flush_times_s.append(clock.time_s)

    thread = threading.Thread(target=harness.log_writer.run_flush_loop, args=[record_flush], daemon=True)
    thread.start()
    clock.wait_until_blocked()
    harness.process_messages(generate_messages())
    harness.log_writer.stop_flush_loop()
    clock.release_waiter()
    thread.join()
    harness.log_writer.close()
    assert max(lags_s) < 5
    assert len(flush_times_s) < 20


DAMAGE_FUNCTIONS = {
    "page": lambda data: data[: len(data) // 2] + b"\x55" * 9000 + data[len(data) // 2 + 9000 :],
    "header": lambda data: bytes(4096) + data[4096:],
    "end": lambda data: data[: len(data) // 2],
}


@pytest.mark.parametrize("part", DAMAGE_FUNCTIONS)
def test_a_damaged_log_is_renamed_unchanged(tmp_path, light_model, demo, expected_spans, part):
    path = tmp_path / "log.db"
    write_run(path, "box", NOON, [("rain", 1, -30)] * 3000)
    add_calibration(path, Calibration("box", "mic", to_us(NOON), to_us(NOON), 94, 120))
    damaged_bytes = DAMAGE_FUNCTIONS[part](path.read_bytes())
    path.write_bytes(damaged_bytes)
    (tmp_path / "log.damaged-1.db").write_bytes(b"an earlier one")
    harness = DaemonHarness(path, light_model)
    rows = harness.run_source(harness.generate_blocks(demo))
    assert get_spans(rows) == expected_spans
    assert (tmp_path / "log.damaged-1.db").read_bytes() == b"an earlier one"
    assert (tmp_path / "log.damaged-2.db").read_bytes() == damaged_bytes
    if part == "page":
        assert rows[0].level_unit == "dB SPL"


def test_a_large_log_is_written_while_its_integrity_check_runs(tmp_path, light_model, demo, monkeypatch):
    path = tmp_path / "log.db"
    write_run(path, "other", NOON, [("rain", 1, -30)] * 40_000, source="other")
    assert path.stat().st_size > live_log.LiveLogOptions().max_blocking_check_bytes
    check_finished_event = threading.Event()
    monkeypatch.setattr(live_log, "is_corrupt", lambda _: not check_finished_event.wait(60))
    harness = DaemonHarness(path, light_model)
    harness.process_messages(harness.generate_blocks(demo[: 6 * RATE]))
    assert harness.log_writer.flush_buffer()
    check_finished_event.set()
    harness.log_writer.close()
    assert sum(row.duration_s for row in read_log(path) if row.source == "mic") == 6
    assert not list(tmp_path.glob("*damaged*"))


def move_file(directory):
    return (directory / "data/log.db").rename(directory / "backup.db")


def move_directory(directory):
    return (directory / "data").rename(directory / "backup") / "log.db"


def move_across_file_systems(directory):
    backup_path = shutil.copyfile(directory / "data/log.db", directory / "backup.db")
    (directory / "data/log.db").unlink()
    return backup_path


@pytest.mark.parametrize("move_log", [move_file, move_directory, move_across_file_systems])
def test_moving_a_live_log_loses_no_row(tmp_path, light_model, demo, expected_spans, move_log):
    harness = DaemonHarness(tmp_path / "data/log.db", light_model)
    backup_paths = []

    def generate_messages():
        yield from harness.generate_blocks(demo[: 15 * RATE])
        backup_paths.append(move_log(tmp_path))
        yield from harness.generate_blocks(demo[15 * RATE :])

    new_spans = get_spans(harness.run_source(generate_messages()))
    backup_spans = get_spans(read_log(backup_paths[0]))
    assert set(expected_spans) <= {*backup_spans, *new_spans}
    assert new_spans[-1] == expected_spans[-1]
