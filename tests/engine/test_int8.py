"""Which graphs and layers INT8 calibration writes. `tests/calibration` checks the ranges and the accuracy limit."""

import onnx
import pytest
import soundfile

from edge_sc.calibration.int8 import Int8Options, calibrate_int8
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.errors import UserError
from tests.support.helpers import RATE, ROOT


@pytest.fixture
def recordings(tmp_path, demo):
    soundfile.write(tmp_path / "a.wav", demo, RATE)
    return [tmp_path / "a.wav"]


def test_a_network_with_few_quantizable_weights_gets_no_int8_graph(tmp_path, recordings):
    directory = open_model(ROOT / "tests/stored/model-1/model")
    assert (directory.path / "mclnn.int8.onnx").exists()
    calibrate_int8(directory, recordings, tmp_path / "model")
    assert [path.name for path in (tmp_path / "model").glob("*.int8.onnx")] == ["frito.int8.onnx"]
    assert Model(open_model(tmp_path / "model")).precision == "int8"


@pytest.mark.parametrize("quantize_detection_output", [False, True])
def test_output_layers_stay_in_float_unless_requested(tmp_path, recordings, quantize_detection_output):
    options = Int8Options(quantize_detection_output=quantize_detection_output)
    calibrate_int8(open_model(ROOT / "tests/stored/model-2/model"), recordings, tmp_path / "model", options)
    graph = onnx.load(tmp_path / "model/frito.int8.onnx").graph
    producers = {name: node for node in graph.node for name in node.output}
    is_quantized = []
    for head_logits in producers["logits"].input:
        product = producers[producers[head_logits].input[0]]
        assert product.op_type == "MatMul"
        is_quantized.append(product.input[1] in producers)
    assert is_quantized == [False, quantize_detection_output]


def test_a_detection_error_above_the_limit_writes_nothing(tmp_path, recordings):
    directory = open_model(ROOT / "tests/stored/model-2/model")
    with pytest.raises(UserError, match="detection scores"):
        calibrate_int8(directory, recordings, tmp_path / "model", Int8Options(max_detection_error=1e-9))
    assert list(tmp_path.iterdir()) == recordings
