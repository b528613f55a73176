import numpy as np
import pytest
from scipy.special import expit, softmax

from edge_sc.engine.config import ModelConfig
from edge_sc.engine.detectors import DetectorScorer, list_detectors
from edge_sc.engine.model_directory import open_model
from tests.support.helpers import ROOT


def read_config(format_version, **changes):
    config = open_model(ROOT / f"tests/stored/model-{format_version}/model").config
    return ModelConfig.model_validate(config.model_dump() | changes)


def compute_confidences_by_label(config, logits):
    detectors = list_detectors(config)
    confidences = DetectorScorer(config, detectors).compute_confidences(logits)
    return dict(zip((detector.label for detector in detectors), confidences.T, strict=True))


def create_logits(config):
    return 3 * np.random.default_rng(0).standard_normal((7, config.logit_count), np.float32)


def test_outputs_without_a_detector_get_the_defaults_and_only_scene_labels_are_enabled():
    detectors = list_detectors(read_config(2))
    assert [(detector.label, detector.enabled, detector.measured, detector.threshold) for detector in detectors] == [
        ("alarm", True, True, 0.4),
        ("smoke_alarm", False, False, 0.5),
        ("a", True, False, 0.6),
        ("b", True, False, 0.6),
        ("c", True, False, 0.6),
        ("Beep, bleep", False, False, 0.6),
        ("Smoke detector, smoke alarm", False, False, 0.6),
    ]


def test_a_confidence_is_the_platt_scaled_maximum_of_its_detection_outputs():
    config = read_config(2)
    logits = create_logits(config)
    detection_logits = logits[:, config.detection_slice]
    confidences = compute_confidences_by_label(config, logits)
    assert confidences["alarm"] == pytest.approx(expit(1.5 * detection_logits[:, 3] + 0.25), abs=1e-6)
    assert confidences["smoke_alarm"] == pytest.approx(expit(detection_logits[:, 4:6].max(axis=1)), abs=1e-6)
    assert confidences["a"] == pytest.approx(expit(detection_logits[:, 0] - 0.5), abs=1e-6)


@pytest.mark.parametrize("scores", ["softmax", "sigmoid"])
def test_a_model_without_a_detection_head_detects_with_its_scene_scores(scores):
    config = read_config(1, scores=scores)
    logits = create_logits(config)
    expected = softmax(logits, axis=1) if scores == "softmax" else expit(logits)
    confidences = compute_confidences_by_label(config, logits)
    np.testing.assert_allclose(np.transpose([confidences[label] for label in "abc"]), expected, atol=1e-6)


def test_a_taught_label_is_detected_from_its_scene_score_and_does_not_shift_the_other_detectors():
    base_config = read_config(2)
    base_logits = create_logits(base_config)
    config = read_config(2, outputs=("a", "b", "c", "crow"), taught=("crow",))
    logits = np.insert(base_logits, 3, 2.0, axis=1)
    original_logits = logits.copy()
    confidences = compute_confidences_by_label(config, logits)
    probability = softmax(logits[:, :4].astype(float), axis=1)[:, 3]
    assert confidences.pop("crow") == pytest.approx(expit(np.log(probability / (1 - probability)) - 0.5), abs=1e-6)
    for label, expected in compute_confidences_by_label(base_config, base_logits).items():
        assert confidences[label] == pytest.approx(expected, abs=1e-6)
    np.testing.assert_array_equal(logits, original_logits)


def test_no_detectors_give_no_columns():
    config = read_config(2)
    assert DetectorScorer(config, []).compute_confidences(create_logits(config)).shape == (7, 0)
