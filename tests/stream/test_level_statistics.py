"""Levels by segment and by second."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.dsp.level_meter import READING
from edge_sc.stream.level_statistics import (
    SegmentLevels,
    compute_percentile_levels,
    measure_clip_levels,
    measure_second_levels,
)
from tests.support.helpers import RATE, split_into_chunks
from tests.support.signals import synthesize_noise, synthesize_tone


def test_long_segment_is_summed_exactly_in_bounded_memory():
    seconds_db = np.random.default_rng(0).uniform(-70, -20, 5000)
    segment_levels = SegmentLevels(1 / 8)
    for block_db in seconds_db.reshape(-1, 50):
        readings = np.zeros(400, READING)
        readings["duration_s"] = 1 / 8
        readings["mean_power"] = np.repeat(10 ** (block_db / 10), 8)
        segment_levels.add_readings(readings)
    assert len(segment_levels.get_open_segment().recent_readings) <= 8 * 350

    levels = segment_levels.close_segment(4900)
    expected_db = seconds_db[:4900]
    assert levels.laeq_db == pytest.approx(10 * np.log10(np.mean(10 ** (expected_db / 10))))
    assert (levels.l10_db, levels.l90_db) == pytest.approx(np.percentile(expected_db, [90, 10]), abs=0.1)


@given(st.lists(st.integers(-90, -20), min_size=1, max_size=200), st.sampled_from([10, 50, 90]))
def test_percentile_level_is_the_lowest_that_the_percentage_exceeds(values, percent):
    levels_db = np.array(values, float)
    expected = min(level for level in values if 100 * np.sum(levels_db > level) <= percent * len(values))
    bin_levels_db, counts = np.unique(levels_db, return_counts=True)
    assert compute_percentile_levels(levels_db, [percent]) == [expected]
    assert compute_percentile_levels(bin_levels_db, [percent], counts) == [expected]


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float32, np.float64])
def test_every_sample_format_reads_the_same_level(dtype):
    full_scale = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    samples = (synthesize_tone(1000, 3.06, amplitude=0.1) * full_scale).astype(dtype)
    levels = measure_clip_levels(samples, 48_000)
    assert [levels.laeq_db, levels.lafmax_db, levels.l10_db, levels.l90_db] == pytest.approx([-23] * 4, abs=0.1)
    assert not levels.clipped


def test_full_scale_sine_reads_minus_3_dbfs_and_is_clipped():
    levels = measure_clip_levels(synthesize_tone(1000, 3), 48_000)
    assert levels.laeq_db == pytest.approx(-3.0, abs=0.05)
    assert levels.clipped


def test_second_levels_cover_whole_seconds_only():
    samples = np.concatenate([synthesize_tone(1000, 2, RATE, 0.01), synthesize_tone(1000, 1.5, RATE, 0.1)])
    seconds = np.concatenate(list(measure_second_levels(RATE, split_into_chunks(samples, [700]))))
    assert seconds["laeq_cb"] / 100 == pytest.approx([-43, -43, -23], abs=0.1)


@pytest.mark.parametrize("channel_count", [2, 6])
@pytest.mark.parametrize("noise_dbfs", [-200, -70, -54, -52, -40, -26])
def test_level_is_independent_of_noise_in_quieter_channels(channel_count, noise_dbfs):
    channels = [synthesize_noise(noise_dbfs, 2, RATE, seed) for seed in range(channel_count - 1)]
    levels = measure_clip_levels(np.stack([*channels, synthesize_tone(1000, 2, RATE, 0.1)], axis=1), RATE)
    assert (levels.laeq_db, levels.lafmax_db) == pytest.approx((-23, -23), abs=0.05)


def test_loudest_channel_is_chosen_after_a_weighting():
    stereo = np.stack([synthesize_tone(50, 2, RATE, 0.8), synthesize_tone(1000, 2, RATE, 0.1)], axis=1)
    assert measure_clip_levels(stereo, RATE).laeq_db == pytest.approx(-23, abs=0.05)


@pytest.mark.parametrize("right", ["identical", "inverted", "delayed", "independent"])
def test_level_is_independent_of_the_correlation_between_channels(right):
    left = synthesize_noise(-30, 4, RATE)
    right_channels = {"identical": left, "inverted": -left, "delayed": np.roll(left, 3), "independent": left[::-1]}
    levels = measure_clip_levels(np.stack([left, right_channels[right]], axis=1), RATE)
    assert levels.laeq_db == pytest.approx(measure_clip_levels(left, RATE).laeq_db, abs=0.15)
