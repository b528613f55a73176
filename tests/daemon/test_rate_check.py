"""A pipe's stated sample rate against the clock."""

import numpy as np
import pytest

from edge_sc.audio.messages import AudioBlock, Outage
from edge_sc.daemon.rate_check import enforce_sample_rate, warn_about_sample_rate
from edge_sc.errors import SourceError
from tests.support.daemon_harness import FakeClock


def generate_pipe(clock, stated_hz, actual_hz, duration_s=30, backlog_s=0.0, block_s=0.125, seed=0):
    """Blocks arrive with jitter. Those captured in the `backlog_s` before the first read arrive at once."""
    rng = np.random.default_rng(seed)
    origin_s = clock.time_s - backlog_s
    block = AudioBlock(np.zeros((round(block_s * actual_hz), 1), np.float32), stated_hz)
    for block_count in range(1, round(duration_s / block_s) + 1):
        clock.time_s = max(clock.time_s, origin_s + block_count * block_s + rng.exponential(0.03))
        yield block


@pytest.mark.parametrize("backlog_s", [0, 2])
@pytest.mark.parametrize(
    ("stated_hz", "actual_hz"), [(16_000, 48_000), (48_000, 16_000), (16_000, 8000), (16_000, 96_000), (16_000, 22_050)]
)
def test_a_wrong_rate_is_refused_with_the_measured_rate_before_any_audio_passes(stated_hz, actual_hz, backlog_s):
    clock = FakeClock()
    messages = enforce_sample_rate(generate_pipe(clock, stated_hz, actual_hz, backlog_s=backlog_s), clock)
    with pytest.raises(SourceError, match=f"about {actual_hz} Hz, but --rate is {stated_hz} Hz"):
        next(messages)
    assert clock.time_s < 10


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("stated_hz", "actual_hz"), [(44_100, 48_000), (48_000, 44_100)])
def test_the_closest_standard_rates_are_distinguished(stated_hz, actual_hz, seed):
    clock = FakeClock()
    with pytest.raises(SourceError, match=f"about {actual_hz} Hz"):
        list(enforce_sample_rate(generate_pipe(clock, stated_hz, actual_hz, 90, seed=seed), clock))


@pytest.mark.parametrize("block_s", [0.01, 0.125, 0.5, 2])
@pytest.mark.parametrize("backlog_s", [0, 4, 20])
def test_the_right_rate_passes_whole_and_a_backlog_is_dated_to_its_capture(block_s, backlog_s):
    for seed in range(5):
        clock = FakeClock()
        blocks = list(enforce_sample_rate(generate_pipe(clock, 16_000, 16_000, 80, backlog_s, block_s, seed), clock))
        assert sum(len(block.samples) for block in blocks) == 80 * 16_000
        assert blocks[0].arrived_s - blocks[0].duration_s == pytest.approx(-backlog_s, abs=0.1)


def test_a_recording_piped_in_as_live_is_refused():
    blocks = [AudioBlock(np.zeros((16_000, 1), np.float32), 16_000)] * 60
    with pytest.raises(SourceError, match=r"60 s of audio arrived in 0\.0 s"):
        next(enforce_sample_rate(blocks, FakeClock()))


def test_stalls_are_not_taken_for_a_low_rate():
    clock = FakeClock()

    def generate_messages():
        for _ in range(30):
            yield from generate_pipe(clock, 16_000, 16_000, duration_s=1)
            clock.time_s += 5
            yield Outage("stalled", "")

    blocks = [message for message in enforce_sample_rate(generate_messages(), clock) if isinstance(message, AudioBlock)]
    assert sum(block.duration_s for block in blocks) == 30


def test_a_rate_that_changes_later_is_refused():
    clock = FakeClock()

    def generate_messages():
        yield from generate_pipe(clock, 16_000, 16_000)
        yield from generate_pipe(clock, 16_000, 48_000, duration_s=90)

    with pytest.raises(SourceError, match="about 48000 Hz"):
        list(enforce_sample_rate(generate_messages(), clock))


@pytest.mark.parametrize(("actual_hz", "warning_count"), [(48_000, 1), (16_000, 0), (70_000, 0)])
def test_a_pipe_that_is_not_live_gets_a_warning_if_paced_at_another_standard_rate(
    monkeypatch, actual_hz, warning_count
):
    warnings = []
    monkeypatch.setattr("edge_sc.daemon.rate_check.logger.warning", lambda *arguments: warnings.append(arguments))
    clock = FakeClock()
    assert len(list(warn_about_sample_rate(generate_pipe(clock, 16_000, actual_hz), clock, "stdin"))) == 240
    assert len(warnings) == warning_count
