"""System clocks that are unset or that step, and sample clocks that drift."""

from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from edge_sc.daemon.sample_clock import SampleClock
from edge_sc.scenelog.database import open_read_only, to_us
from edge_sc.scenelog.reader import LogQuery, read_events, read_log
from tests.support.daemon_harness import NOON, DaemonHarness, FakeClock, get_spans, is_contiguous
from tests.support.helpers import RATE

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
DAY_S = 86_400


def read_event_values(path, kind):
    return [event["value"] for event in read_events(path, LogQuery()) if event["kind"] == kind]


def test_rows_from_before_the_clock_was_set_are_corrected(tmp_path, light_model, demo):
    harness = DaemonHarness(tmp_path / "log.db", light_model, FakeClock(EPOCH, synced=False))

    def generate_messages():
        yield from harness.generate_blocks(demo[: 15 * RATE])
        assert {(row.start.year, row.time_source) for row in read_log(harness.path)} == {(1970, "unsynced clock")}
        harness.clock.offset_us = to_us(NOON) + 30 * 10**6
        yield from harness.generate_blocks(demo[15 * RATE : 30 * RATE])
        harness.clock.offset_us = to_us(NOON)
        yield from harness.generate_blocks(demo[30 * RATE :])

    rows = harness.run_source(generate_messages())
    reference = DaemonHarness(tmp_path / "reference.db", light_model)
    assert get_spans(rows) == get_spans(reference.run_source(reference.generate_blocks(demo)))
    assert {row.time_source for row in rows} == {"corrected clock"}
    assert read_event_values(harness.path, "clock step") == [NOON.timestamp() + 30, -30]
    with open_read_only(harness.path) as connection:
        level_spans = [tuple(row) for row in connection.execute("SELECT start_us, end_us FROM levels")]
    assert level_spans == [(to_us(NOON), to_us(NOON) + 40 * 10**6)]


def test_a_later_run_corrects_only_the_rows_of_its_own_boot(tmp_path, light_model, demo):
    clocks = [FakeClock(NOON - timedelta(days=1), False, "earlier"), FakeClock(EPOCH, synced=False), FakeClock(NOON)]
    clocks[2].time_s = 50
    for clock in clocks:
        harness = DaemonHarness(tmp_path / "log.db", light_model, clock)
        rows = harness.run_source(harness.generate_blocks(demo[: 6 * RATE]))
    assert [span[:2] for span in get_spans(rows)] == [(-86400, -86394), (-86394, 0), (0, 6), (6, 50), (50, 56)]


@pytest.mark.parametrize("step_s", [3600, -30, -NOON.timestamp()])
def test_rows_written_under_a_synchronised_clock_keep_their_times(tmp_path, light_model, demo, step_s):
    harness = DaemonHarness(tmp_path / "log.db", light_model)

    def generate_messages():
        yield from harness.generate_blocks(demo[: 15 * RATE])
        harness.clock.offset_us += round(step_s * 10**6)
        yield from harness.generate_blocks(demo[15 * RATE :])

    rows = harness.run_source(generate_messages())
    assert next(row for row in rows if row.label == "birds").start == NOON
    assert sum(row.duration_s for row in rows) == 40
    loses_date = step_s < -3600
    assert read_event_values(harness.path, "clock step") == ([] if loses_date else [step_s])
    assert is_contiguous(rows) == (step_s != -30)
    assert [row.cause for row in rows if row.label == "gap"] == (["clock step"] if step_s > 0 else [])


@pytest.mark.parametrize("step_s", [90, -90])
def test_a_small_correction_after_months_offline_moves_no_closed_row(tmp_path, light_model, demo, step_s):
    clock = FakeClock(synced=False)
    first_run = DaemonHarness(tmp_path / "log.db", light_model, clock)
    early_spans = get_spans(first_run.run_source(first_run.generate_blocks(demo[: 16 * RATE])))
    clock.time_s = 90 * DAY_S
    harness = DaemonHarness(tmp_path / "log.db", light_model, clock)

    def generate_messages():
        yield from harness.generate_blocks(demo[: 15 * RATE])
        clock.offset_us += step_s * 10**6
        clock.synced = True
        yield from harness.generate_blocks(demo[15 * RATE :])

    spans = get_spans(harness.run_source(generate_messages()))
    assert spans[: len(early_spans)] == early_spans
    assert [start_s for start_s, _, label in spans if label == "birds"] == [0, 90 * DAY_S]
    assert [end_s for _, end_s, label in spans if label == "alarm"] == [90 * DAY_S + 40 + step_s]


@pytest.mark.parametrize("drift_ppm", [-100, 100])
def test_the_sample_clock_follows_drift_through_jitter_without_changing_past_times(drift_ppm):
    rng = np.random.default_rng(0)
    sample_clock = SampleClock(0)
    speed = 1 + drift_ppm / 1e6
    for position_s in range(1, DAY_S):
        clock_s = sample_clock.to_clock_s(position_s)
        sample_clock.record_arrival(position_s, position_s / speed + rng.exponential(0.03))
        assert sample_clock.to_clock_s(position_s) == clock_s
    assert sample_clock.to_clock_s(DAY_S) == pytest.approx(DAY_S / speed, abs=0.03)
    assert sample_clock.take_drift_ppm() == pytest.approx(drift_ppm, abs=5)


def test_drift_is_recorded_and_durations_count_samples(tmp_path, light_model, demo):
    harness = DaemonHarness(tmp_path / "log.db", light_model)
    blocks = (block for _ in range(92) for block in harness.generate_blocks(demo, speed=1.001, block_s=10))
    rows = harness.run_source(blocks)
    assert sum(row.duration_s for row in rows) == pytest.approx(3680)
    assert is_contiguous(rows)
    assert (rows[-1].end - NOON).total_seconds() == pytest.approx(3680 / 1.001, abs=0.05)
    assert read_event_values(harness.path, "drift") == [pytest.approx(999, abs=1)]
