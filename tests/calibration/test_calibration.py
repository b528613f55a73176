from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from onnx import numpy_helper
from scipy.special import expit

from edge_sc import Classifier, ClipResult, UserError
from edge_sc.audio.demo import SCENES
from edge_sc.calibration import int8
from edge_sc.calibration.confidence import compute_calibration_error, compute_confidences, fit_confidence
from edge_sc.engine.model_directory import SHIPPED_DIRECTORY, open_model
from edge_sc.engine.onnx_utils import decompress_weights
from edge_sc.evaluation.datasets import Clip
from edge_sc.evaluation.metrics import ClipPrediction
from recipes.splits import split_public_clips
from tests.support.helpers import RATE, run_cli


def generate_overconfident_predictions(count, seed):
    """The true logit is half the stated one minus 0.5. Then follow `count // 10` out-of-vocabulary clips."""
    rng = np.random.default_rng(seed)
    predictions = []
    for stated_logit in rng.normal(3, 3, count):
        true_label, wrong_label = rng.permutation(["a", "b"]).tolist()
        predicted_label = true_label if rng.random() < expit(stated_logit / 2 - 0.5) else wrong_label
        scores = {"a": 0.1, "b": 0.1} | {predicted_label: 0.9}
        result = ClipResult(predicted_label, 0, scores, expit(stated_logit))
        predictions.append(ClipPrediction(Clip(Path(), true_label), true_label, result))
    for stated_logit in rng.normal(-2, 2, count // 10):
        result = ClipResult("a", 0, {"a": 0.9, "b": 0.1}, expit(stated_logit))
        predictions.append(ClipPrediction(Clip(Path(), "c"), "unknown", result))
    return predictions


def test_fitted_calibration_generalises_to_held_out_clips():
    count = 3000
    calibration = fit_confidence(generate_overconfident_predictions(count, 0), open_model("light").config).calibration
    assert (calibration.confidence_slope, calibration.confidence_bias) == pytest.approx((0.5, -0.5), abs=0.12)

    held_out = generate_overconfident_predictions(count, 1)
    confidences = compute_confidences(calibration, [prediction.result.best_score for prediction in held_out])
    is_correct = np.array([prediction.predicted_label == prediction.true_label for prediction in held_out])
    assert compute_calibration_error(confidences[:count], is_correct[:count]) < 0.04
    is_rejected = confidences < calibration.unknown_below
    assert is_rejected[:count].mean() < 0.15
    assert is_rejected[count:].mean() > 0.6


def test_calibration_error_matches_worked_example():
    assert compute_calibration_error(np.array([0.95, 0.95, 0.25, 0.25]), np.array([1, 0, 0, 0])) == pytest.approx(0.35)


def test_too_few_clips_are_rejected():
    with pytest.raises(UserError, match="at least 20"):
        fit_confidence(generate_overconfident_predictions(5, 0), open_model("light").config)


def test_command_reproduces_shipped_calibration(shared, tmp_path):
    rows = [f"{clip.path},{clip.label},{clip.split}" for clip in split_public_clips(shared / "data")]
    (tmp_path / "clips.csv").write_text("\n".join(["file,label,split", *rows]))
    assert (
        "own label left out"
        in run_cli("calibrate", "confidence", "clips.csv", "--model", "light", "--out", "m", cwd=tmp_path).stdout
    )
    fitted, shipped = (open_model(model).config.calibration.model_dump() for model in (tmp_path / "m", "light"))
    assert fitted == pytest.approx(shipped, abs=0.02)


@pytest.fixture
def recording(tmp_path, demo):
    soundfile.write(tmp_path / "a.wav", np.concatenate([demo * gain for gain in (0.1, 1, 3)]), RATE)
    return tmp_path / "a.wav"


def test_int8_ranges_are_static_symmetric_and_preserve_labels(tmp_path, recording, demo):
    assert "agrees with FP32" in run_cli("calibrate", "int8", recording, "--out", tmp_path / "model").stdout
    assert [segment.label for segment in Classifier(tmp_path / "model").classify(demo, RATE)] == list(SCENES)
    for path in (tmp_path / "model/frito.int8.onnx", SHIPPED_DIRECTORY / "default/frito.int8.onnx"):
        graph = onnx.load(path).graph
        decompress_weights(graph)
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        quantisation_nodes = [node for node in graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")]
        assert len(quantisation_nodes) > 30
        for _, scale, zero_point in (node.input for node in quantisation_nodes):
            assert (constants[scale] > 0).all()
            assert constants[zero_point].dtype == np.int8
            assert not constants[zero_point].any()


def test_excessive_int8_accuracy_loss_is_rejected(tmp_path, recording, monkeypatch):
    def quantise_coarsely(source, target, *arguments, **options):
        quantise(source, target, *arguments, **options)
        model = onnx.load(target)
        for tensor in model.graph.initializer:
            if tensor.name.endswith("_scale") and not tensor.dims:
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(500), tensor.name))
        onnx.save(model, target)

    quantise = int8.quantize_static
    monkeypatch.setattr(int8, "quantize_static", quantise_coarsely)
    with pytest.raises(UserError, match="the limit is 1"):
        int8.calibrate_int8(open_model("light"), [recording], tmp_path / "model")
    assert list(tmp_path.iterdir()) == [recording]


def test_silent_calibration_audio_is_rejected(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(100 * RATE), RATE)
    with pytest.raises(UserError, match="not silent"):
        int8.calibrate_int8(open_model("light"), [tmp_path / "a.wav"], tmp_path / "model")
