import numpy as np
import pytest

from edge_sc.evaluation.mixtures import LabelledAudio, generate_mixtures
from tests.support.helpers import RATE


def create_tone(frequency_hz, duration_s, amplitude):
    return (amplitude * np.sin(2 * np.pi * frequency_hz * np.arange(int(duration_s * RATE)) / RATE)).astype(np.float32)


def measure_tone_db(samples, start_s, frequency_hz):
    excerpt = samples[round(start_s * RATE) :][: RATE // 10]
    return 20 * np.log10(np.abs(np.fft.rfft(excerpt))[frequency_hz // 10] + 1e-9)


def test_mixtures_have_the_stated_times_and_levels():
    event = LabelledAudio(np.pad(create_tone(3000, 0.5, 0.01), RATE), ("beep",))
    background = LabelledAudio(create_tone(200, 20, 0.9), ("hum",))
    mixtures = list(generate_mixtures([event], [background, event], 6, RATE))
    assert [mixture.event_level_db for mixture in mixtures] == [-6, 0, 10] * 2
    for mixture in mixtures:
        assert mixture.background_labels == ("hum",)
        assert mixture.offset_s - mixture.onset_s == pytest.approx(0.5, abs=0.03)
        event_db = measure_tone_db(mixture.samples, mixture.onset_s + 0.02, 3000)
        background_db = measure_tone_db(mixture.samples, mixture.onset_s + 0.02, 200)
        assert event_db - background_db == pytest.approx(mixture.event_level_db, abs=0.1)
        assert measure_tone_db(mixture.samples, mixture.onset_s - 0.12, 3000) < event_db - 40
