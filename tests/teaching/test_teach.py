from dataclasses import replace

import numpy as np
import onnx
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from benchmarks import sets, teaching
from benchmarks.accuracy import compute_mean_accuracy
from edge_sc import Classifier
from edge_sc.audio.files import read_mono, read_spans
from edge_sc.clips.speech_guard import SpeechGuard
from edge_sc.engine.config import DetectorSpec
from edge_sc.engine.detectors import DetectorScorer, list_detectors
from edge_sc.engine.gpu.onnx_conversion import build_tensorrt_graph
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import copy_model, open_model
from edge_sc.engine.self_test import read_reference
from edge_sc.evaluation.mixtures import scale_loudest
from edge_sc.models.factory import load_network
from edge_sc.models.importers.importer import import_model
from edge_sc.models.importers.options import ImportOptions, read_labels
from edge_sc.stream.pipeline import Pipeline
from edge_sc.teaching.detection_head import DetectionHead
from edge_sc.teaching.detectors import plan_detectors
from edge_sc.teaching.examples import find_examples, split_into_chunks
from edge_sc.teaching.label_files import Example
from edge_sc.teaching.teach import teach_model
from edge_sc.teaching.validation import assign_folds
from tests.support.helpers import RATE, run_cli, run_failing_cli, run_jsonl, synthesize_sound, write_toy_dataset

TOY_LABELS = ("hum", "whistle", "hiss")


@pytest.fixture(scope="module")
def toy_dataset(tmp_path_factory):
    return write_toy_dataset(tmp_path_factory.mktemp("toys") / "toys")


@pytest.fixture
def siren(demo):
    return demo[8 * RATE : 16 * RATE]


@pytest.fixture
def speech(shared):
    return read_mono(min((shared / "data" / "speech").rglob("*.opus")), RATE)


def test_command_teaches_only_the_given_labels_without_torch(toy_dataset, tmp_path, siren, monkeypatch):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    rows = run_jsonl("teach", toy_dataset, "--out", tmp_path / "model")
    summary = [(row["label"], row["examples"], row["recordings"], row["accuracy_percent"]) for row in rows]
    assert summary == [(label, 6, 6, 100) for label in sorted(TOY_LABELS)]
    classifier = Classifier(tmp_path / "model", "cpu")
    assert classifier.labels == tuple(sorted(TOY_LABELS))
    samples = np.concatenate([*(synthesize_sound(label, 99, 10) for label in TOY_LABELS), siren])
    assert [segment.label for segment in classifier.classify(samples, RATE)] == [*TOY_LABELS, "unknown"]
    assert "not empty" in run_failing_cli("teach", toy_dataset, "--out", tmp_path / "model")


def test_keep_adds_labels_corrects_existing_ones_and_is_repeatable(toy_dataset, tmp_path, siren, default):
    examples = find_examples(toy_dataset)
    hums = [example for example in examples if example.label == "hum"]
    frogs = [replace(example, label="Frogs") for example in examples if example.label == "whistle"]
    teach_model(open_model("default"), hums, tmp_path / "first", keep=True)
    teach_model(open_model(tmp_path / "first"), frogs, tmp_path / "second", keep=True)
    classifier = Classifier(tmp_path / "second", "cpu")
    assert classifier.labels == (*default.labels, "hum")
    assert classifier.classify_clip(synthesize_sound("hum", 99), RATE).label == "hum"
    assert classifier.classify_clip(synthesize_sound("whistle", 99), RATE).label == "frogs"
    assert classifier.classify_clip(siren, RATE).label == "siren"
    directory = open_model(tmp_path / "second")
    for spec in directory.config.networks:
        onnx.checker.check_model(build_tensorrt_graph(directory, spec, "fp16", use_plugins=False), full_check=True)


@pytest.mark.parametrize("keep", [False, True])
def test_base_detectors_keep_their_confidences(toy_dataset, tmp_path, small_model, keep):
    """The base model's last logit is redeclared as a detection output."""
    detectors = DetectorSpec(label="a"), DetectorSpec(label="c", threshold=0.7, refines="a")
    changes = {"outputs": ("a", "b"), "detection_outputs": ("c",), "detectors": detectors}
    with copy_model(open_model(small_model), tmp_path / "base", **changes) as copy:
        for spec in copy.config.networks:
            copy.get_weights_path(spec).unlink()  # they do not fit this config
    base = open_model(tmp_path / "base")
    teach_model(base, find_examples(toy_dataset), tmp_path / "taught", keep)
    taught = open_model(tmp_path / "taught")
    assert taught.config.detection_outputs == ("c", "a", "b", *sorted(TOY_LABELS))
    assert taught.config.detectors[:2] == detectors
    base_scorer = DetectorScorer(base.config, list_detectors(base.config))
    scorer = DetectorScorer(taught.config, list_detectors(base.config))
    for base_network, network in zip(Model(base).networks, Model(taught).networks, strict=True):
        windows = [read_reference(base, network.spec)["frames"] + offset for offset in (0, 0.5)]
        expected = base_scorer.compute_confidences(base_network.score_windows(windows)[0])
        logits = network.score_windows(windows)[0]
        assert logits.shape[1] == taught.config.logit_count
        np.testing.assert_allclose(scorer.compute_confidences(logits), expected, atol=2e-3)


@pytest.mark.parametrize("keep", [False, True])
def test_taught_label_is_detected_over_equally_loud_speech(toy_dataset, tmp_path, speech, keep):
    examples = [example for example in find_examples(toy_dataset) if example.label == "whistle"]
    (report,) = teach_model(open_model("light"), examples, tmp_path / "model", keep)
    assert report.detected_rate > 0.3
    classifier = Classifier(tmp_path / "model", "cpu")
    background = scale_loudest(np.resize(speech, 12 * RATE), RATE, -24)
    labels = {detection.label for detection in classifier.detect(background, RATE)}
    assert "speech" in labels
    assert "whistle" not in labels
    background[5 * RATE : 8 * RATE] += scale_loudest(synthesize_sound("whistle", 99, 3), RATE, -24)
    detections = classifier.detect(background, RATE, ["whistle"])
    assert detections
    assert all(5 < (detection.start_s + detection.end_s) / 2 < 8 for detection in detections)


def test_taught_label_extends_the_base_detector_of_the_same_name(toy_dataset, tmp_path, siren):
    examples = [replace(example, label="siren") for example in find_examples(toy_dataset) if example.label == "hum"]
    teach_model(open_model("light"), examples, tmp_path / "model", keep=True)
    classifier = Classifier(tmp_path / "model", "cpu")
    for samples in (siren, synthesize_sound("hum", 99, 5)):
        assert classifier.detect(samples, RATE, ["siren"])
    directory = open_model(tmp_path / "model")
    network = load_network(directory, directory.config.networks[0])
    assert network.detection_output.out_features == len(directory.config.detection_outputs)


@given(st.floats(0.2, 5), st.floats(-5, 5), st.floats(0.05, 0.95))
def test_taught_logit_of_zero_is_the_threshold_of_an_extended_detector(slope, bias, threshold):
    detector = DetectorSpec(label="dog", slope=slope, bias=bias, threshold=threshold)
    config = open_model("light").config.model_copy(update={"detectors": (detector,)})
    layout = plan_detectors(config, ["dog", "dog (taught)", "unknown"])
    assert layout.detection_outputs[-2:] == ("dog (taught 2)", "dog (taught)")
    _, biases = layout.rescale_head(DetectionHead(np.zeros((4, 3)), np.zeros(3), np.zeros(3)))
    assert expit(slope * biases[0] + bias) == pytest.approx(threshold)


def test_labels_with_few_examples_or_confusions_get_warnings(tmp_path):
    write_toy_dataset(tmp_path / "data", range(6), ["hum"])
    for label, sound, seeds in (("drone", "hum", range(6, 12)), ("rare", "hiss", [0])):
        (tmp_path / "data" / label).mkdir()
        for seed in seeds:
            soundfile.write(tmp_path / "data" / label / f"{seed}.wav", synthesize_sound(sound, seed), RATE)
    stderr = run_cli("teach", tmp_path / "data", "--out", tmp_path / "model", "--model", "light").stderr
    assert "'rare' has too few examples (1)" in stderr
    assert "'hum' is confused with 'drone'" in stderr or "'drone' is confused with 'hum'" in stderr
    assert "one recording" not in stderr


def test_score_from_one_recording_gets_a_warning(toy_dataset, tmp_path):
    examples = [
        replace(example, source="one tape") if example.label == "hum" else example
        for example in find_examples(toy_dataset)
    ]
    reports = teach_model(open_model("light"), examples, tmp_path / "model")
    (warning,) = [warning for report in reports for warning in report.list_warnings()]
    assert warning.startswith("'hum' was taught and scored on one recording")


@given(st.lists(st.integers(0, 11), min_size=2, max_size=30).filter(lambda sources: len(set(sources)) > 1))
def test_examples_of_one_recording_share_a_fold(toy_dataset, sources):
    path = toy_dataset / "hum" / "hum0.wav"
    chunks = split_into_chunks([Example(path, "hum", str(source), index / 20) for index, source in enumerate(sources)])
    folds = assign_folds(chunks, np.zeros(len(chunks), int), np.ones(len(chunks), bool))
    assert len(set(zip(sources, folds, strict=True))) == len(set(sources))
    assert len(set(folds)) == min(8, len(set(sources)))


@pytest.mark.parametrize("keep", [False, True])
def test_imported_tagger_can_be_taught(toy_dataset, tmp_path, shared, speech, keep):
    peers = shared / "data" / "peers"
    options = ImportOptions(labels=read_labels(peers / "mn04_527_labels.csv"))
    import_model(str(peers / "mn04_as.onnx"), tmp_path / "mn04", options=options)
    teach_model(open_model(tmp_path / "mn04"), find_examples(toy_dataset), tmp_path / "model", keep)
    classifier = Classifier(tmp_path / "model", "cpu")
    assert classifier.classify_clip(synthesize_sound("whistle", 99), RATE).label.lower() == "whistle"
    assert classifier.classify_clip(speech, RATE).label.lower() == ("speech" if keep else "unknown")


def test_eight_examples_teach_real_sounds_without_degrading_existing_labels(shared, default):
    examples, test_clips = teaching.draw_split(teaching.load_tasks(shared / "data")[teaching.ESC_TASK], seed=0)
    results, _ = teaching.teach_and_classify("default", examples, test_clips)
    assert compute_mean_accuracy(teaching.get_top_labels(results), test_clips) >= 91

    known_clips = sets.read_clips(shared / "data")[::3]
    base_labels = teaching.get_top_labels(default.classify_clip(samples, RATE) for samples, _ in known_clips)
    results, _ = teaching.teach_and_classify("default", examples, known_clips, keep=True)
    # Averaged over clips, not classes: in this subset, a class with one clip would weigh 2.6 points.
    true_labels = np.array([label for _, label in known_clips])
    base_percent = 100 * np.mean(true_labels == base_labels)
    taught_percent = 100 * np.mean(true_labels == teaching.get_top_labels(results))
    assert taught_percent >= base_percent - 2


def test_taught_room_tones_are_not_labelled_quiet(shared):
    examples, test_clips = teaching.draw_split(teaching.load_tasks(shared / "data")["Room tones"], seed=0)
    results, _ = teaching.teach_and_classify("default", examples, test_clips)
    assert compute_mean_accuracy([result.label for result in results], test_clips) >= 95


def test_taught_label_does_not_hide_speech_from_the_speech_guard(tmp_path, speech):
    samples = speech[RATE : 4 * RATE]
    soundfile.write(tmp_path / "words.wav", samples, RATE)
    teach_model(open_model("light"), [Example(tmp_path / "words.wav", "office", "")], tmp_path / "model", keep=True)
    model = Model(open_model(tmp_path / "model"))
    guard = SpeechGuard(model.config)
    labels = []
    for result in Pipeline(model, RATE).process_blocks([samples]):
        guard.handle_decisions(result.decisions)
        labels += [segment.label for segment in result.closed_segments]
    assert labels == ["office"]
    assert guard.has_speech(0, 3)


@pytest.fixture(scope="module")
def long_recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "a.wav"
    soundfile.write(path, synthesize_sound("hiss", 0, 80), RATE)
    return path, read_mono(path, RATE)


@given(st.lists(st.tuples(st.integers(0, 90), st.integers(1, 50)), max_size=5))
def test_spans_equal_slices_of_the_whole_file(long_recording, spans):
    path, all_samples = long_recording
    spans_s = sorted((start_s, start_s + duration_s) for start_s, duration_s in spans)
    for (start_s, end_s), samples in zip(spans_s, read_spans(path, RATE, spans_s), strict=True):
        assert np.array_equal(samples, all_samples[start_s * RATE : end_s * RATE])
