"""Every second of a live source is a label or a gap with a cause."""

import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sc.audio.messages import AudioBlock, Outage
from edge_sc.daemon.events import Event, SegmentClosed, SourceConnected, SourceLost
from edge_sc.scenelog.records import DiagnosticRecord, WriteBatch
from edge_sc.stream.pipeline import Pipeline
from tests.support.daemon_harness import NOON, DaemonHarness, get_spans, is_contiguous
from tests.support.helpers import RATE


def test_a_missing_device_is_a_gap_and_a_health_problem_until_it_appears(harness, demo):
    def generate_messages():
        for time_s in range(1, 21):
            harness.clock.time_s = time_s
            yield Outage("device missing", "no such device")
            assert harness.status.get_problems() == ["mic: device missing (no such device)"]
        yield from harness.generate_blocks(demo[: 6 * RATE])
        assert harness.status.get_problems() == []

    assert get_spans(harness.run_source(generate_messages())) == [(0, 20, "device missing"), (20, 26, "birds")]


def test_reconnecting_leaves_no_pipeline_for_the_garbage_collector(harness, demo):
    def generate_messages():
        for _ in range(5):
            yield from harness.generate_blocks(demo[: 2 * RATE])
            yield Outage("stalled", "no audio")

    def count_pipelines():
        return sum(type(instance) is Pipeline for instance in gc.get_objects())

    gc.disable()
    try:
        initial_count = count_pipelines()
        harness.run_source(generate_messages())
        assert count_pipelines() == initial_count
    finally:
        gc.enable()


def test_an_outage_is_one_gap_and_one_event_and_no_vote_spans_it(harness, demo, light):
    siren = demo[9 * RATE : 15 * RATE]

    def generate_messages():
        yield from harness.generate_blocks(demo[: 6 * RATE])
        for time_s in (8, 12, 21):
            harness.clock.time_s = time_s
            yield Outage("stalled", "no audio")
        yield from harness.generate_blocks(siren)

    with harness.event_bus.open_queue(Event) as queue:
        rows = harness.run_source(generate_messages())
    assert get_spans(rows) == [(0, 6, "birds"), (6, 21, "stalled"), (21, 27, "siren")]
    assert rows[2].confidence == light.classify(siren, RATE)[0].confidence

    events = queue.drain()
    assert len({event.uid for event in events}) == len(events)
    assert [event.row for event in events if isinstance(event, SegmentClosed)] == rows
    transitions = [(type(event), event.time) for event in events if isinstance(event, SourceLost | SourceConnected)]
    assert transitions == [(SourceConnected, NOON), (SourceLost, rows[1].start), (SourceConnected, rows[1].end)]


@pytest.mark.parametrize("fault", ["zeros", "offset", "last bit"])
def test_a_dead_signal_is_a_gap_from_its_start_but_faint_noise_is_quiet(harness, demo, fault):
    rng = np.random.default_rng(0)
    values = {"zeros": 0, "offset": 0.3, "last bit": rng.integers(-1, 2, 60 * RATE) / 2**15}
    dead_signal = values[fault] * np.ones(60 * RATE)
    faint_noise = np.round(rng.normal(0, 3, 60 * RATE)) / 2**15
    if fault == "offset":
        faint_noise += values[fault]  # a step back to zero would be a click
    samples = np.concatenate([demo[8 * RATE : 16 * RATE], dead_signal, faint_noise])
    rows = harness.run_source(harness.generate_blocks(samples))
    assert get_spans(rows) == [(0, 8, "siren"), (8, 68, "dead signal"), (68, 128, "quiet")]
    assert rows[1].label == "gap"
    assert rows[1].laeq_db is None


@pytest.mark.parametrize("loss_time_s", [24, 32, 39])
def test_samples_lost_without_a_report_are_a_gap_at_the_time_of_the_loss(harness, demo, loss_time_s):
    siren = np.tile(demo[8 * RATE : 16 * RATE], 5)

    def generate_messages():
        yield from harness.generate_blocks(siren[: loss_time_s * RATE])
        harness.clock.time_s += 1.5
        yield from harness.generate_blocks(siren[: 32 * RATE])

    rows = harness.run_source(generate_messages())
    ((gap_start_s, gap_end_s, _),) = (span for span in get_spans(rows) if span[2] == "stalled")
    assert gap_start_s == loss_time_s
    assert gap_end_s == loss_time_s + 1.5
    assert is_contiguous(rows)
    assert (rows[-1].end - NOON).total_seconds() == loss_time_s + 33.5


def test_delayed_blocks_that_catch_up_are_no_gap(harness, demo):
    blocks = np.tile(demo[8 * RATE : 16 * RATE], 3).reshape(-1, RATE, 1)
    arrival_times_s = [13 if 10 <= time_s < 13 else time_s for time_s in range(1, 25)]
    messages = [
        AudioBlock(block, RATE, arrived_s=time_s) for block, time_s in zip(blocks, arrival_times_s, strict=True)
    ]
    assert get_spans(harness.run_source(messages)) == [(0, 24, "siren")]


def test_a_buffered_streams_past_is_not_logged_over_the_previous_run(harness, demo):
    blocks = demo[: 16 * RATE].reshape(-1, RATE, 1)
    messages = [AudioBlock(block, RATE, arrived_s=index - 7, latency_s=1) for index, block in enumerate(blocks)]
    assert get_spans(harness.run_source(messages)) == [(0, 8, "siren")]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 9), st.floats(0, 30), st.floats(0.5, 3)), min_size=1, max_size=6))
def test_any_sequence_of_outages_gives_contiguous_rows(tmp_path_factory, light_model, demo, connections):
    harness = DaemonHarness(tmp_path_factory.mktemp("log") / "log.db", light_model)

    def generate_messages():
        for audio_s, outage_s, speed in connections:
            yield from harness.generate_blocks(demo[5 * RATE :][: audio_s * RATE], speed, block_s=0.25)
            harness.clock.time_s += outage_s
            yield Outage("stalled", "")

    rows = harness.run_source(generate_messages())
    assert is_contiguous(rows)
    assert all(row.start <= row.end for row in rows)
    expected_s = sum(audio_s for audio_s, _, _ in connections)
    assert sum(row.duration_s for row in rows if row.label != "gap") == pytest.approx(expected_s)


def test_the_time_between_two_runs_is_a_gap(tmp_path, light_model, demo):
    for start_s, audio_s in ((0, 6), (50, 0), (100, 6)):  # the second run ends before it has a segment
        harness = DaemonHarness(tmp_path / "log.db", light_model)
        harness.clock.time_s = start_s
        harness.submit_batch(WriteBatch(events=[DiagnosticRecord(start_s, "opened")]))
        harness.log_writer.flush_buffer()
        rows = harness.run_source(harness.generate_blocks(demo[: audio_s * RATE]))
    assert get_spans(rows) == [(0, 6, "birds"), (6, 100, "daemon not running"), (100, 106, "birds")]
