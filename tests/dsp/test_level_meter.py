"""The level meter against IEC 61672-1."""

import numpy as np
import pytest

from edge_sc.dsp.level_meter import LevelMeter
from edge_sc.dsp.preprocessor import AudioPreprocessor
from tests.support.signals import synthesize_tone

# IEC 61672-1, table 3, by third-octave band number relative to 1 kHz: 31.5 Hz to 10 kHz.
A_WEIGHTS_DB = dict(
    enumerate(
        (
            -39.4,
            -34.6,
            -30.2,
            -26.2,
            -22.5,
            -19.1,
            -16.1,
            -13.4,
            -10.9,
            -8.6,
            -6.6,
            -4.8,
            -3.2,
            -1.9,
            -0.8,
            0.0,
            0.6,
            1.0,
            1.2,
            1.3,
            1.2,
            1.0,
            0.5,
            -0.1,
            -1.1,
            -2.5,
        ),
        -15,
    )
)


def measure_readings(samples, rate_hz=48_000):
    return LevelMeter(rate_hz).measure_audio(AudioPreprocessor(rate_hz, rate_hz).process_block(samples))


@pytest.mark.parametrize("rate_hz", [8000, 16_000, 44_100, 48_000, 192_000])
def test_a_weighting_matches_the_standard(rate_hz):
    for band, expected_db in A_WEIGHTS_DB.items():
        frequency_hz = 1000 * 10 ** (band / 10)
        if frequency_hz < 0.42 * rate_hz:
            readings = measure_readings(synthesize_tone(frequency_hz, 2.2, rate_hz), rate_hz)
            power = readings["mean_power"][1:].mean()
            assert 10 * np.log10(power / 0.5) == pytest.approx(expected_db, abs=0.2), frequency_hz


@pytest.mark.parametrize(
    ("burst_s", "expected_db"), [(0.5, -0.1), (0.2, -1.0), (0.05, -4.8), (0.01, -11.1), (0.002, -18.0)]
)
def test_tone_burst_response_matches_the_standard(burst_s, expected_db):
    steady_power = measure_readings(synthesize_tone(4000, 2))["peak_fast_power"].max()
    burst = np.pad(synthesize_tone(4000, burst_s), (11_111, 48_000))
    burst_power = measure_readings(burst)["peak_fast_power"].max()
    assert 10 * np.log10(burst_power / steady_power) == pytest.approx(expected_db, abs=0.4)


def test_channels_that_start_identical_are_metered_separately_once_they_differ():
    rate_hz = 16_000
    left = np.random.default_rng(0).normal(0, 0.01, 4 * rate_hz).astype(np.float32)
    right = left.copy()
    right[2 * rate_hz : 3 * rate_hz] *= 10

    def measure_fast_powers(samples):
        preprocessor = AudioPreprocessor(rate_hz, rate_hz)
        meter = LevelMeter(rate_hz)
        readings = [meter.measure_audio(preprocessor.process_block(block)) for block in np.split(samples, 4)]
        return np.concatenate(readings)["fast_power"]

    expected_powers = np.maximum(measure_fast_powers(left), measure_fast_powers(right))
    np.testing.assert_allclose(measure_fast_powers(np.stack([left, right], axis=1)), expected_powers, rtol=1e-4)
