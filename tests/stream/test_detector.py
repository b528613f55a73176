"""The detection track: scripted confidences on real frames, and the shipped models on unmistakable sounds."""

import pickle

import numpy as np
import pytest

from edge_sc import UserError
from edge_sc.dsp.frontend import LogMel
from edge_sc.engine.config import DetectorSpec
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.scenelog.recorder import RunRecorder
from edge_sc.stream.confirmer import Confirmer, ConfirmerOptions
from edge_sc.stream.detection import sort_detections
from edge_sc.stream.detector import Detector, DetectorOptions
from edge_sc.stream.detector_selection import DetectorSelection, expand_labels, resolve_label, select_detectors
from edge_sc.stream.frame_buffer import FrameBuffer
from edge_sc.stream.pipeline import Pipeline
from tests.support.helpers import RATE, split_into_chunks
from tests.support.signals import synthesize_noise, synthesize_tone


@pytest.fixture(scope="module")
def config():
    detection_outputs = ("dog", "alarm", "smoke_alarm", "Dog", "Helicopter", "Chicken, rooster")
    fields = {"detection_outputs": detection_outputs, "detectors": (), "outputs": ("dog", "alarm", "aircraft")}
    return open_model("light").config.model_copy(update=fields)


def create_frame_buffer(config, samples):
    log_mel = LogMel(config.front_end)
    frames = FrameBuffer(config.front_end.bands, log_mel.padding_value)
    frames.append_frames(log_mel(samples.astype(np.float32)))
    return frames


def detect_span(config, samples, start_s, end_s, level_dbfs=-20):
    """Scripts a confidence of 0.9 for every hop whose window overlaps [start_s, end_s] by 0.3 s or more."""
    duration_s = len(samples) / RATE
    centers_s = np.arange(round(duration_s / config.hop_s))[:, None] * config.hop_s + config.hop_s / 2
    reach_s = config.networks[0].window_frames / config.front_end.frames_per_s / 2 - 0.3
    confidences = 0.9 * ((centers_s > start_s - reach_s) & (centers_s < end_s + reach_s))
    detector = Detector(config, [DetectorSpec(label="dog")], create_frame_buffer(config, samples), DetectorOptions())
    return detector.process_confidences(confidences, [level_dbfs] * len(confidences), duration_s, is_final=True).closed


def add_sound(background, sound, start_s):
    start = round(start_s * RATE)
    background[start : start + len(sound)] += sound
    return background


def synthesize_hum(frequency_hz, amplitude, duration_s=10):
    harmonics = [synthesize_tone(index * frequency_hz, duration_s, RATE, amplitude / index) for index in range(1, 12)]
    return sum(harmonics) + synthesize_noise(-78, duration_s, RATE)


@pytest.mark.parametrize(("start_s", "duration_s"), [(4.13, 0.15), (4.41, 3), (0.37, 0.5), (9.2, 0.4)])
def test_boundaries_of_a_tone_below_broadband_noise_are_within_100_ms(config, start_s, duration_s):
    samples = add_sound(synthesize_noise(-25, 10, RATE), synthesize_tone(900, duration_s, RATE, 0.07), start_s)
    (detection,) = detect_span(config, samples, start_s, start_s + duration_s)
    assert (detection.start_s, detection.end_s) == pytest.approx((start_s, start_s + duration_s), abs=0.1)


def test_continuous_sound_spans_the_whole_stream(config):
    (detection,) = detect_span(config, synthesize_noise(-25, 10, RATE), 0, 10)
    assert (detection.start_s, detection.end_s) == pytest.approx((0, 10), abs=0.1)


@pytest.mark.parametrize("frequency_hz", [50, 60])
def test_faint_hum_is_vetoed_unless_there_is_another_sound(config, frequency_hz):
    samples = synthesize_hum(frequency_hz, 0.003)
    assert detect_span(config, samples, 0, 10, level_dbfs=-52) == []
    samples = add_sound(samples, synthesize_tone(3000, 0.2, RATE, 0.001), 5)
    assert len(detect_span(config, samples, 5, 5.2, level_dbfs=-52)) == 1


def test_clicks_are_vetoed_only_if_they_are_faint(config):
    samples = synthesize_noise(-75, 10, RATE)
    samples[:: RATE // 2] += 0.03
    assert detect_span(config, samples, 0, 10, level_dbfs=-68) == []
    assert len(detect_span(config, 100 * samples, 0, 10, level_dbfs=-28)) == 1


def test_faint_steady_noise_is_not_vetoed(config):
    assert len(detect_span(config, synthesize_noise(-60, 10, RATE), 0, 10, level_dbfs=-60)) == 1


@pytest.mark.parametrize("samples", [np.zeros(6 * RATE), np.full(6 * RATE, 0.3), synthesize_noise(-90, 6, RATE)])
def test_silence_has_no_detections_at_any_threshold(light, samples):
    assert light.detect(samples, RATE, thresholds=dict.fromkeys(light.labels, 1e-5)) == []


def test_siren_and_alarm_are_detected_with_their_onsets(classifier, demo):
    thresholds = {"siren": 0.8, "alarm": 0.8}  # explicit, because the fitted thresholds change with the weights
    detections = classifier.detect(demo, RATE, ["siren", "alarm"], thresholds=thresholds)
    assert [item.label for item in detections] == ["siren", "alarm"]
    assert [item.start_s for item in detections] == pytest.approx([8, 32], abs=0.3)


@pytest.mark.parametrize("sizes", [[1600], [777, 41_000], [130_000]])
def test_stream_gives_the_detections_of_the_whole_recording(light, demo, sizes):
    thresholds = dict.fromkeys(light.labels, 0.05)
    stream = light.stream_detections(22_050, thresholds=thresholds)
    actual = [item for block in split_into_chunks(demo, sizes) for item in stream.feed(block)] + stream.close()
    assert len(actual) > 3
    assert sort_detections(actual) == light.detect(demo, 22_050, thresholds=thresholds)
    assert stream.current == []


def test_detection_starts_promptly_and_keeps_its_identity(light_model, demo):
    pipeline = Pipeline(light_model, RATE, measure_levels=True, detections=DetectorSelection(["siren"]))
    recorder = RunRecorder(lambda position_s: 1000 + position_s)
    start_times_s = []
    versions = []
    records = []
    for result in pipeline.process_blocks(split_into_chunks(demo[: 22 * RATE], [2000])):
        start_times_s += [result.duration_s for _ in result.started_detections]
        versions += result.started_detections + result.open_detections + result.closed_detections
        recorder.add_result(result)
        records += recorder.take_batch().detections.values()
    assert len(start_times_s) == 1
    assert 8 < start_times_s[0] < 10.7
    assert len({(item.id, item.start_s, item.label) for item in versions}) == 1
    assert {(record.uid, record.start_s) for record in records} == {(records[0].uid, 1000 + versions[0].start_s)}
    assert [record.is_open for record in records] == [True] * (len(records) - 1) + [False]
    assert records[-1].end_s == pytest.approx(1016, abs=0.7)


def test_state_is_bounded_during_a_long_detection(light_model, demo):
    pipeline = Pipeline(light_model, RATE, detections=DetectorSelection(["siren"]))

    def measure_state_size(block_count):
        for _ in range(block_count):
            result = pipeline.process_block(demo[8 * RATE : 16 * RATE])
        assert [item.id for item in result.open_detections] == [1]
        return len(pickle.dumps(pipeline._detector))

    assert measure_state_size(5) == pytest.approx(measure_state_size(40), abs=100)


def test_scores_are_the_confidences_of_the_pipeline(light, light_model, demo):
    scores = light.compute_scores(demo, RATE)
    pipeline = Pipeline(light_model, RATE, detections=DetectorSelection(["siren"]))
    decisions = [decision for result in pipeline.process_blocks([demo]) for decision in result.decisions]
    assert scores.scores.shape == (len(decisions), len(scores.labels))
    assert len(scores.embeddings) == len(decisions)
    np.testing.assert_allclose(scores.times_s, [(item.start_s + item.end_s) / 2 for item in decisions])
    expected = [decision.confidences[0] for decision in decisions[:40]]
    np.testing.assert_allclose(scores.scores[:40, scores.labels.index("siren")], expected, atol=1e-5)


def test_confirmer_fuses_the_second_stage_within_its_token_budget(demo):
    model = Model(open_model("default"))
    detectors = [DetectorSpec(label="siren"), DetectorSpec(label="dog")]
    confirmer = Confirmer(model, detectors, create_frame_buffer(model.config, demo), ConfirmerOptions())
    assert confirmer.rescore_peak(26, 0, 0.5) > 0.5 > confirmer.rescore_peak(26, 1, 0.5)
    assert confirmer.rescore_peak(27, 0, 0.5) is None
    assert confirmer.run_count == 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Dog", "Dog"),
        ("DOG", "dog"),
        (" Smoke  Alarm", "smoke_alarm"),
        ("helicopter", "Helicopter"),
        ("rooster", "Chicken, rooster"),
    ],
)
def test_label_names_are_resolved_as_typed(config, name, expected):
    assert resolve_label(config, name) == expected


def test_unknown_label_gets_a_suggestion(config):
    with pytest.raises(UserError, match="cannot detect 'helicoptr'; did you mean 'Helicopter'"):
        resolve_label(config, "helicoptr")


def test_selection_applies_ignore_then_required_labels_and_thresholds(config):
    selection = DetectorSelection(None, ["alarm", "dog"], {"helicopter": 0.2}, required_labels=["Helicopter", "dog"])
    actual = [(item.label, item.threshold) for item in select_detectors(config, selection)]
    default_threshold = config.detector_defaults.threshold
    assert actual == [("aircraft", default_threshold), ("Helicopter", 0.2), ("dog", default_threshold)]


def test_expansion_adds_refinements(config):
    assert expand_labels(config, ["alarm", "aircraft"]) == {"alarm", "smoke_alarm", "aircraft", "Helicopter"}


@pytest.mark.parametrize("threshold", [0, 1, 70, float("nan")])
def test_threshold_outside_the_unit_interval_is_rejected(light, threshold):
    with pytest.raises(UserError, match="threshold of 'dog'"):
        light.detect(np.zeros(RATE), RATE, thresholds={"dog": threshold})
