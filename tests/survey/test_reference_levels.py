"""Logged levels against phonometry, an independent implementation of IEC 61672-1 and IEC 61260-1."""

from contextlib import closing

import numpy as np
import pytest
from phonometry import filters

from edge_sc.dsp.band_meter import NOMINAL_FREQUENCIES_HZ, BandMeter
from edge_sc.scenelog.database import open_for_writing
from edge_sc.scenelog.recorder import RunRecorder
from edge_sc.scenelog.writer import LogWriter
from edge_sc.stream.level_tracker import LevelOptions
from edge_sc.stream.pipeline import Pipeline, PipelineOptions
from tests.scenelog.support import TIME_BASE, create_run
from tests.support.helpers import split_into_chunks
from tests.support.signals import synthesize_noise, synthesize_tone
from tests.survey.support import read_intervals


def synthesize_calls(duration_s, rate_hz):
    """Short calls up to 35 dB over a noise, with a low hum that separates the weightings A and C."""
    rng = np.random.default_rng(0)
    noise = np.convolve(synthesize_noise(-55, duration_s, rate_hz), np.hanning(9) / 4, "same")
    # The hum fades in, since an abrupt start would ring in the reference's filters.
    samples = noise + synthesize_tone(63, duration_s, rate_hz, 0.01) * np.minimum(np.arange(len(noise)) / rate_hz, 1)
    for start_s in rng.uniform(2, duration_s - 3, duration_s // 2):
        call = synthesize_tone(rng.uniform(300, 3000), rng.uniform(0.03, 0.3), rate_hz, rng.uniform(0.005, 0.1))
        samples[int(start_s * rate_hz) :][: len(call)] += call * np.hanning(len(call))
    return samples


def log_audio(model, path, samples, rate_hz, block_sizes=(10**9,)):
    recorder = RunRecorder(float)
    pipeline = Pipeline(model, rate_hz, True, PipelineOptions(levels=LevelOptions(spectra=True)))
    for result in pipeline.process_blocks(split_into_chunks(samples, block_sizes)):
        recorder.add_result(result)
    batch = recorder.take_batch()
    with closing(open_for_writing(path)) as connection:
        LogWriter(connection).write_batches({create_run(): batch}, TIME_BASE)
    return batch


@pytest.mark.parametrize("rate_hz", [16_000, 44_100])
def test_interval_levels_match_the_reference(tmp_path, light_model, rate_hz):
    samples = synthesize_calls(40, rate_hz)
    log_audio(light_model, tmp_path / "log.db", samples, rate_hz)
    (row,) = read_intervals(tmp_path / "log.db", 900, spectra=True)

    a_samples = filters.weighting_filter(samples, rate_hz, "A")
    c_samples = filters.weighting_filter(samples, rate_hz, "C")
    fast_db = 10 * np.log10(filters.time_weighting(a_samples, rate_hz, "fast") + 1e-20)
    fast_samples_db = fast_db[np.arange(1, 8 * 40 + 1) * rate_hz // 8 - 1]
    percentiles_db = [row["laf10_db"], row["laf50_db"], row["laf90_db"]]
    assert percentiles_db == pytest.approx(np.percentile(fast_samples_db, [90, 50, 10], method="inverted_cdf"), abs=0.3)
    assert row["lafmax_db"] == pytest.approx(fast_db.max(), abs=0.1)
    assert row["laeq_db"] == pytest.approx(10 * np.log10(np.mean(a_samples**2)), abs=0.1)
    assert row["lceq_db"] == pytest.approx(10 * np.log10(np.mean(c_samples**2)), abs=0.1)
    assert row["lcpeak_db"] == pytest.approx(20 * np.log10(np.abs(c_samples).max()), abs=0.2)

    reference = filters.octave_filter(samples, rate_hz, 3, limits=[63, 3150])
    reference_db = np.array(reference.levels) + 20 * np.log10(2e-5)
    names = [f"{frequency:g}" for frequency in NOMINAL_FREQUENCIES_HZ if 63 <= frequency <= 3150]
    # The neighbours of the hum's band depend on each filter's skirt, which the standard leaves a wide range.
    is_compared = np.array(names) != "80"
    assert np.array([row["bands"][name] for name in names])[is_compared] == pytest.approx(
        reference_db[is_compared], abs=0.5
    )
    assert row["bands"]["20000"] is None


def test_series_do_not_depend_on_block_sizes_or_level_blocks(tmp_path, light_model):
    samples = synthesize_calls(305, 8000)[:-3000]
    whole = log_audio(light_model, tmp_path / "whole.db", samples, 8000)
    split = log_audio(light_model, tmp_path / "split.db", samples, 8000, (800, 37, 41_000, 1000))
    assert whole.blocks == split.blocks
    sizes = [{kind: len(data) for kind, data in block.series.items()} for block in whole.blocks.values()]
    assert sizes == [{"fast": 16 * count, "c": 4 * count, "bands": 62 * count} for count in (300, 5)]


@pytest.mark.parametrize("band_index", [0, 1, 9, 17, 22])
def test_band_response_is_within_the_class_1_limits(band_index):
    rate_hz = 48_000
    midband_hz = 1000 * 10 ** ((band_index - 17) / 10)
    breakpoints = np.array([1.02667, 1.05575, 1.08746, 1.1215, 1.1225, 1.29437, 1.88173, 3.05365, 5.39195])
    ratios = np.concatenate([[1], breakpoints, 1 / breakpoints])
    attenuations_db = []
    for ratio in ratios:
        meter = BandMeter(rate_hz)
        meter.add_samples(synthesize_tone(midband_hz * ratio, 2, rate_hz).astype(np.float32)[None])
        attenuations_db.append(-10 * np.log10(meter.measure_seconds(np.array([16]))[0, band_index] / 0.5))
    min_db, max_db = filters.class_limits(3, 1, ratios)
    assert np.all(attenuations_db >= min_db), attenuations_db
    assert np.all(attenuations_db <= max_db), attenuations_db


def test_partial_last_second_weighs_by_its_duration(tmp_path, light_model):
    samples = synthesize_tone(1000, 5.25, 8000, 0.01)
    samples[5 * 8000 :] *= 10
    log_audio(light_model, tmp_path / "log.db", samples, 8000)
    rows = read_intervals(tmp_path / "log.db", 1)
    assert [row["laeq_db"] for row in rows[:5]] == pytest.approx([-43] * 4 + [-43 + 10 * np.log10(26 / 1.25)], abs=0.1)
    assert rows[4]["lcpeak_db"] == pytest.approx(-20, abs=0.2)
