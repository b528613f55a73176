"""The Python API with the shipped models."""

import subprocess
import sys

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import sets
from benchmarks.accuracy import compute_mean_accuracy, predict_labels
from edge_sc import Classifier, UserError
from edge_sc.audio.demo import SCENE_S, SCENES
from edge_sc.audio.files import read_mono
from edge_sc.engine.model_directory import SHIPPED_DIRECTORY
from edge_sc.formats.tables import read_table
from tests.support.helpers import RATE, split_into_chunks
from tests.support.signals import synthesize_noise, synthesize_tone


def test_demo_segments_match_its_scenes(classifier, demo):
    segments = classifier.classify(demo, RATE)
    assert [segment.label for segment in segments] == list(SCENES)
    assert [segment.start_s for segment in segments] == pytest.approx(range(0, 40, SCENE_S), abs=1)
    assert segments[-1].end_s == 40


@pytest.mark.parametrize("rate", [16_000, 44_100])
@settings(max_examples=5)
@given(sizes=st.lists(st.integers(300, 200_000), min_size=1, max_size=4))
def test_blocks_of_any_size_give_exactly_the_same_segments(default, demo, rate, sizes):
    samples = soxr.resample(np.stack([demo, -demo], axis=1), RATE, rate)
    stream = default.stream(rate)
    streamed = [segment for block in split_into_chunks(samples, [1, 0, *sizes]) for segment in stream.feed(block)]
    assert streamed + stream.close() == default.classify(samples, rate)


def test_integers_are_scaled_by_their_type(light, demo):
    counts = np.round(demo * 2**15).astype(np.int16)
    assert light.classify(counts, RATE) == light.classify(counts / 2**15, RATE)


def test_caller_may_reuse_its_buffer(light, demo):
    stream = light.stream(RATE)
    buffer = np.empty(640, np.float32)
    streamed = []
    for block in demo.reshape(-1, 640):
        buffer[:] = block
        streamed += stream.feed(buffer)
    assert streamed + stream.close() == light.classify(demo, RATE)


def test_non_finite_samples_do_not_change_the_labels(classifier, demo):
    damaged = demo.copy()
    damaged[[0, 3 * RATE, 11 * RATE, 20 * RATE]] = np.nan, np.inf, -np.inf, 1e38
    assert [segment.label for segment in classifier.classify(damaged, RATE)] == list(SCENES)


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_clip_with_no_signal_is_quiet_and_has_scores(classifier, value):
    result = classifier.classify_clip(np.full(3 * RATE, value), RATE)
    assert result.label == "quiet"
    assert set(result.scores) == set(classifier.labels)
    assert sum(result.scores.values()) == pytest.approx(1)


def test_no_samples_give_no_segments(light):
    assert light.classify(np.empty(0), RATE) == []


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (np.zeros((2, RATE)), RATE, "16000 channels"),
        (np.zeros((2, 2, 2)), RATE, "shape"),
        (np.zeros(9, np.int64), RATE, "int64"),
        (np.zeros(9), 16, "16 Hz"),
        (np.zeros(9), float("nan"), "nan Hz"),
    ],
)
def test_invalid_arguments_raise_an_error_that_names_the_cause(light, samples, rate, cause):
    with pytest.raises(UserError, match=cause):
        light.classify(samples, rate)


def test_classification_imports_no_optional_dependency():
    code = "import sys, edge_sc.cli.main, edge_sc.daemon.service; edge_sc.Classifier(); print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "onnxruntime" in module_names
    assert not {"torch", "scipy", "onnx", "matplotlib", "sounddevice", "huggingface_hub"} & set(module_names)


def test_the_default_model_is_at_most_25_megabytes():
    assert sum(path.stat().st_size for path in (SHIPPED_DIRECTORY / "default").iterdir()) <= 25e6


def test_the_labels_are_the_vocabulary_and_crowd(shared, classifier):
    vocabulary = {row["label"] for _, row in read_table(shared / "data/labels.csv", ["label"])}
    assert set(classifier.labels) == vocabulary | {"crowd"}


@pytest.fixture(scope="module")
def held_out_clips(shared):
    return sets.read_clips(shared / "data")


@pytest.mark.parametrize(("model", "min_percent"), [("light", 78.5), ("default", 82)])
def test_accuracy_on_held_out_recordings(held_out_clips, model, min_percent):
    assert compute_mean_accuracy(predict_labels(Classifier(model), held_out_clips), held_out_clips) >= min_percent


def test_room_tone_is_quiet_but_low_level_birds_are_recognised(shared, classifier):
    room = np.concatenate([read_mono(shared / f"data/room_tone/conservatory-{n:02}.flac", RATE) for n in range(2, 12)])
    birds = sets.scale_to_level(read_mono(shared / "data/ambience/birds.opus", RATE)[: 20 * RATE], -55)
    assert [segment.label for segment in classifier.classify(room, RATE)] == ["quiet"]
    assert classifier.classify_clip(birds, RATE).label == "birds"


@pytest.mark.parametrize("frequency_hz", [50, 60])
@pytest.mark.parametrize("harmonic_count", [1, 11])
def test_faint_mains_hum_has_no_sound_label_and_no_detection(classifier, frequency_hz, harmonic_count):
    hum = sum(synthesize_tone(index * frequency_hz, 6, RATE, 1 / index) for index in range(1, harmonic_count + 1))
    samples = sets.scale_to_level(hum, -60) + synthesize_noise(-78, 6, RATE)
    assert [segment.label for segment in classifier.classify(samples, RATE)] == ["quiet"]
    assert classifier.detect(samples, RATE) == []


@pytest.mark.parametrize("start_s", [0, 20, 40])
def test_default_model_ranks_rain_first_for_held_out_rain_at_8_khz(shared, default, start_s):
    rain = read_mono(shared / "data/ambience/rain.opus", 8000)[start_s * 8000 : (start_s + 10) * 8000]
    scores = default.classify_clip(rain, 8000).scores
    assert max(scores, key=scores.get) == "rain"


def test_current_is_the_open_segment_until_the_stream_closes(light, demo):
    stream = light.stream(RATE)
    assert stream.current is None
    stream.feed(demo[: 5 * RATE])
    assert (stream.current.start_s, stream.current.label) == (0, next(iter(SCENES)))
    assert [segment.end_s for segment in stream.close()] == [5]
    assert stream.current is None
    assert stream.close() == []


def test_recording_with_no_signal_is_a_gap_but_low_level_noise_is_quiet(light):
    assert [segment.label for segment in light.classify(np.zeros(10 * RATE), RATE)] == ["gap"]
    assert [segment.label for segment in light.classify(synthesize_noise(-85, 10, RATE), RATE)] == ["quiet"]
