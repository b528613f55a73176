"""The capture thread: its queue, timestamps and reconnects."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from edge_sc import UserError
from edge_sc.audio.messages import AudioBlock, Outage
from edge_sc.daemon.capture import CaptureOptions, LiveCapture
from tests.support.daemon_harness import FakeClock, get_spans
from tests.support.helpers import RATE, wait_until

QUIET_SECOND = AudioBlock(np.random.default_rng(0).normal(0, 3e-5, (RATE, 1)).astype(np.float32), RATE)


def generate_seconds(clock, count):
    for _ in range(count):
        clock.time_s += 1
        yield QUIET_SECOND


def capture_all(connect, clock, **arguments):
    messages = LiveCapture(connect, clock, threading.Event(), **arguments).read_messages()
    return [message for message in messages if message]


def test_slow_inference_never_blocks_capture_and_dropped_audio_is_a_gap(harness):
    burst_read_event = threading.Event()
    caught_up_event = threading.Event()

    def connect():
        yield from generate_seconds(harness.clock, 60)
        burst_read_event.set()
        caught_up_event.wait()
        yield from generate_seconds(harness.clock, 5)

    def read_slowly(capture):
        for message in capture.read_messages():
            wait_until(burst_read_event.is_set)
            assert capture.queued_s <= CaptureOptions().max_queue_s + 1
            yield message
            if isinstance(message, Outage):
                caught_up_event.set()

    capture = LiveCapture(connect, harness.clock, threading.Event())
    before, gap, after = get_spans(harness.run_source(read_slowly(capture)))
    assert before[1] in (11, 12)
    assert gap == (before[1], 60, "overload")
    assert after[:2] == (60, 65)


def test_a_device_overflow_is_a_gap_where_the_samples_were_lost(harness):
    def connect():
        yield from generate_seconds(harness.clock, 4)
        harness.clock.time_s = 10  # seconds 4 to 7 are lost, and 7 to 10 wait in the device's queue
        yield Outage("overload", "input overflow")
        for latency_s in (2, 1, 0):
            yield replace(QUIET_SECOND, latency_s=latency_s)

    spans = get_spans(harness.run_source(capture_all(connect, harness.clock)))
    assert spans == [(0, 4, "quiet"), (4, 7, "overload"), (7, 10, "quiet")]


def test_a_segmented_streams_burst_is_no_overload():
    burst_read_event = threading.Event()

    def connect():
        yield from [replace(QUIET_SECOND, max_burst_s=20)] * 25
        burst_read_event.set()

    messages = []
    for message in LiveCapture(connect, FakeClock(), threading.Event()).read_messages():
        burst_read_event.wait()
        messages.append(message)
    assert [type(message) for message in messages if message] == [AudioBlock] * 25


def test_the_reconnect_delay_is_capped_and_resets_after_healthy_audio():
    clock = FakeClock()
    durations_s = iter([0] * 8 + [6] * 3 + [1] * 2)

    def connect():
        duration_s = next(durations_s, None)
        if duration_s is not None:
            yield from generate_seconds(clock, duration_s)
            raise Outage("stalled", "")

    capture_all(connect, clock, options=CaptureOptions(max_queue_s=100))
    assert clock.waits_s == [0.5, 1, 2, 4, 8, 10, 10, 10, 0.5, 0.5, 0.5, 1, 2]


def test_a_user_error_is_retried_unless_it_is_fatal():
    def connect():
        if next(failures):
            raise UserError("there is no channel 2")
        yield QUIET_SECOND

    failures = iter([True, True, False])
    assert [type(message) for message in capture_all(connect, FakeClock())] == [Outage, Outage, AudioBlock]
    failures = iter([True, False])
    with pytest.raises(UserError, match="no channel 2"):
        capture_all(connect, FakeClock(), is_fatal=lambda _: True)


def test_blocks_are_joined_up_to_the_requested_duration_but_never_across_an_outage():
    def connect():
        for index in range(8):
            yield AudioBlock(np.full((RATE // 4, 1), index, np.float32), RATE, arrived_s=index)
            if index == 2:
                yield Outage("overload", "input overflow")

    capture = LiveCapture(connect, FakeClock(), threading.Event())
    messages = [message for message in capture.read_messages(lambda: 0.5) if message]
    summaries = [
        message.cause if isinstance(message, Outage) else (np.unique(message.samples).tolist(), message.arrived_s)
        for message in messages
    ]
    assert summaries == [([0, 1], 1), ([2], 2), "overload", ([3, 4], 4), ([5, 6], 6), ([7], 7)]
