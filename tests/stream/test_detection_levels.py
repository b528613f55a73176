"""The levels and impulse counts of detections."""

import numpy as np
import pytest

from edge_sc.dsp.preprocessor import AudioPreprocessor
from edge_sc.stream.detection import Detection, DetectionUpdate
from edge_sc.stream.level_tracker import LevelOptions, LevelTracker
from tests.support.helpers import split_into_chunks
from tests.support.signals import synthesize_noise, synthesize_tone

RATE_HZ = 8000
LAG_S = 2


def track_detection(samples, start_s, end_s, block_sizes=(800,)):
    """Reports the detection LAG_S late, as the detector does. Returns its final snapshot."""
    detection = Detection(start_s, end_s, "dog", 0.9, 1)
    preprocessor = AudioPreprocessor(RATE_HZ, RATE_HZ)
    tracker = LevelTracker(RATE_HZ, preprocessor.chunk_size, LAG_S + 1, LevelOptions())
    is_started = False
    for block in split_into_chunks(samples, block_sizes):
        audio = preprocessor.process_block(block)
        decided_s = preprocessor.frame_count / RATE_HZ - LAG_S
        started = [detection] if decided_s >= start_s and not is_started else []
        is_started |= bool(started)
        if decided_s >= end_s:
            return tracker.measure_levels(audio, [], DetectionUpdate(started, [detection], []), False).detections[1]
        open_detections = [Detection(start_s, decided_s, "dog", 0.9, 1)] if is_started else []
        tracker.measure_levels(audio, [], DetectionUpdate(started, [], open_detections), False)
    raise AssertionError("the samples end before the detection is closed")


def synthesize_bout(duration_s, starts_s, amplitude=0.1):
    samples = synthesize_noise(-60, duration_s, RATE_HZ)
    bark = synthesize_tone(1000, 0.15, RATE_HZ, amplitude) * np.exp(-np.arange(1200) / 400)
    for start_s in starts_s:
        samples[round(start_s * RATE_HZ) :][: len(bark)] += bark
    return samples


def test_steady_sound_has_its_levels_and_the_residual_before_it():
    samples = synthesize_tone(1000, 40, RATE_HZ, 0.001)
    samples[20 * RATE_HZ : 30 * RATE_HZ] *= 100
    samples[15 * RATE_HZ : 16 * RATE_HZ] *= 100
    levels = track_detection(samples, 20, 30).compute_levels()
    assert levels[:4] == pytest.approx((-23, -23, -13, -63), abs=0.1)
    assert (levels.impulse_count, levels.clipped) == (1, False)


@pytest.mark.parametrize("period_s", [0.25, 0.4, 1.3])
def test_each_bark_of_a_bout_is_counted(period_s):
    starts_s = 12.03 + period_s * np.arange(9)
    assert track_detection(synthesize_bout(30, starts_s), 12, starts_s[-1] + 0.2).compute_levels().impulse_count == 9


def test_noise_has_no_impulses():
    assert track_detection(synthesize_bout(30, []), 12, 25).compute_levels().impulse_count == 0


def test_long_detection_is_bounded_in_memory_and_independent_of_block_sizes():
    samples = synthesize_bout(130, np.arange(15, 120, 0.7))
    live = track_detection(samples, 14.9, 120.1)
    assert len(live.recent_readings) < 10 * 8
    assert live.compute_levels().impulse_count == 150
    for block_sizes in [(10**9,), (31, 100_000, 7000)]:
        assert track_detection(samples, 14.9, 120.1, block_sizes).compute_levels() == live.compute_levels()
