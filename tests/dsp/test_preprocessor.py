"""Resampling, the mono mix and DC removal."""

import numpy as np
import pytest

from edge_sc.dsp.preprocessor import AudioPreprocessor
from tests.support.helpers import RATE
from tests.support.signals import synthesize_noise, synthesize_tone


def preprocess_clip(samples, rate_hz=RATE):
    return AudioPreprocessor(rate_hz, RATE).process_block(samples, is_final=True)


def measure_tone_db(samples, frequency_hz):
    spectrum = np.abs(np.fft.rfft(samples[4000:12_000] * np.hanning(8000))) / 2000
    return 20 * np.log10(spectrum[frequency_hz // 2])


@pytest.mark.parametrize("rate_hz", [44_100, 48_000, 384_000])
def test_resampling_preserves_a_tone_and_rejects_an_alias(rate_hz):
    tones = synthesize_tone(1000, 1, rate_hz, 0.5) + synthesize_tone(10_000, 1, rate_hz, 0.5)
    audio = preprocess_clip(tones, rate_hz)
    assert len(audio.model_samples) == RATE
    assert measure_tone_db(audio.model_samples, 1000) == pytest.approx(-6.02, abs=0.1)
    assert measure_tone_db(audio.model_samples, 6000) < -66
    assert audio.powers[0] == pytest.approx(0.25, rel=0.01)  # at the source's rate, so with both tones


def test_mix_contains_both_channels_in_their_original_ratio():
    stereo = np.stack([synthesize_tone(500, 1, RATE), synthesize_tone(2000, 1, RATE, 0.5)], axis=1)
    mono = preprocess_clip(stereo).model_samples
    assert measure_tone_db(mono, 500) - measure_tone_db(mono, 2000) == pytest.approx(6.02, abs=0.1)


def test_only_chunks_that_reach_full_scale_are_marked_clipped():
    samples = synthesize_tone(1000, 0.5, RATE, 0.9)
    samples[2500] = -0.995
    assert preprocess_clip(samples).clipped == [False, True, False, False]


@pytest.mark.parametrize("spike", [1.0, 1e9])
@pytest.mark.parametrize("spike_index", [0, 1000, RATE])
def test_spike_does_not_affect_later_samples(spike, spike_index):
    expected = synthesize_noise(-60, 4, RATE)
    samples = expected.copy()
    samples[spike_index] = spike
    np.testing.assert_allclose(preprocess_clip(samples).model_samples[2 * RATE :], expected[2 * RATE :], atol=5e-5)


@pytest.mark.parametrize("offset", [0.3, -0.01])
def test_step_in_dc_offset_is_removed_without_a_second_click(offset):
    expected = synthesize_noise(-70, 5, RATE)
    samples = expected.copy()
    samples[2 * RATE :] += offset
    error = preprocess_clip(samples).model_samples - expected
    assert np.abs(error[round(3.25 * RATE) :]).max() < 2e-5
    assert np.abs(np.diff(error[2 * RATE :])).max() < abs(offset) / 1000


def test_decaying_power_on_offset_is_tracked():
    time_s = np.arange(12 * RATE) / RATE
    samples = synthesize_noise(-60, 12, RATE) + 0.5 * np.exp(-time_s)
    assert abs(preprocess_clip(samples).model_samples[-RATE:].mean()) < 1e-4


@pytest.mark.parametrize("frequency_hz", [5, 10, 20, 31.5, 50])
def test_dc_removal_preserves_low_frequencies(frequency_hz):
    expected = synthesize_tone(frequency_hz, 6, RATE, 0.5)
    error = preprocess_clip(expected + 0.2).model_samples - expected
    gain_error = error[2 * RATE :] @ expected[2 * RATE :] / np.sum(expected[2 * RATE :] ** 2)
    assert abs(gain_error) < 1e-3  # 0.01 dB
    # Near a multiple of the chunk rate, as at 31.5 Hz, the chunk means alias to a slow drift that the estimate follows.
    assert error[2 * RATE :].std() < 0.01 * expected.std()


def test_mix_gain_is_continuous_in_the_other_channels_level():
    tone = synthesize_tone(1000, 1, RATE, 0.1)
    levels_db = []
    for noise_dbfs in range(-80, -22):
        stereo = np.stack([tone, synthesize_noise(noise_dbfs, 1, RATE)], axis=1)
        levels_db.append(measure_tone_db(preprocess_clip(stereo).model_samples, 1000))
    assert levels_db[0] == pytest.approx(-20, abs=0.05)
    assert np.abs(np.diff(levels_db)).max() < 0.6


@pytest.mark.parametrize("gains", [(1, 1), (1, 0), (0, 1), (1, 0.3), (1, -1), (0, 1, -0.5, 1)])
def test_mix_of_coherent_channels_equals_the_loudest(gains):
    samples = synthesize_noise(-30, 1.01, RATE)
    preprocessor = AudioPreprocessor(RATE, RATE)
    audio = preprocessor.process_block(np.outer(samples, gains), is_final=True)
    np.testing.assert_allclose(audio.model_samples, preprocess_clip(samples).model_samples, atol=1e-5)
    assert preprocessor.has_opposite_phase == (min(gains) < 0)


def test_change_of_mix_gain_is_crossfaded():
    left = np.cos(2 * np.pi * 96 * np.arange(RATE) / RATE)  # at its peak at every chunk boundary
    right = synthesize_tone(200, 1, RATE) * (np.arange(RATE) >= RATE // 2)
    assert np.abs(np.diff(preprocess_clip(np.stack([left, right], axis=1)).model_samples)).max() < 0.15


def test_power_is_accurate_while_a_step_in_dc_offset_is_not_yet_removed():
    samples = np.concatenate([np.full(2 * RATE, 0.3), synthesize_noise(-85, 2, RATE)])
    assert 10 * np.log10(preprocess_clip(samples).powers[16:]) == pytest.approx([-85] * 16, abs=0.5)
