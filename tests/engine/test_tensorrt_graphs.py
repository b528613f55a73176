"""The graphs that are passed to TensorRT, checked by NVIDIA's own parser and builder."""

import ast
import io
import json
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec

import onnx
import pytest
import soundfile

from edge_sc.calibration.int8 import calibrate_int8
from edge_sc.cli.main import app
from edge_sc.engine.model_directory import open_model
from tests.support.gpu_models import create_taught_model
from tests.support.helpers import RATE, ROOT, require_dependency, run_cli, run_failing_cli

# TensorRT supported all of these before version 10. Check a new one in onnx-tensorrt's docs/operators.md.
OPERATORS_OF_10_3 = {
    "Add",
    "AveragePool",
    "Cast",
    "Concat",
    "Constant",
    "Conv",
    "DequantizeLinear",
    "Div",
    "Erf",
    "Expand",
    "Gather",
    "Gemm",
    "Identity",
    "LayerNormalization",
    "Log",
    "MatMul",
    "Max",
    "MaxPool",
    "Mul",
    "QuantizeLinear",
    "ReduceMax",
    "ReduceMean",
    "Relu",
    "Reshape",
    "Shape",
    "Slice",
    "Softmax",
    "Split",
    "Sqrt",
    "Squeeze",
    "Sub",
    "Transpose",
    "Unsqueeze",
}


@pytest.fixture(scope="module")
def models(small_model, demo, tmp_path_factory):
    directory = tmp_path_factory.mktemp("int8")
    soundfile.write(directory / "a.wav", demo, RATE)
    calibrate_int8(open_model(small_model), [directory / "a.wav"], directory / "small")
    return {"default": "default", "small": directory / "small", "taught": create_taught_model(directory)}


def write_graphs(directory, models, *options):
    with redirect_stdout(io.StringIO()) as stdout:
        for name, model in models.items():
            app(["compile", f"--model={model}", f"--onnx={directory / name}.onnx", *options], standalone_mode=False)
    return stdout.getvalue().split()


def run_rtx_checks(*arguments):
    require_dependency(find_spec("tensorrt_rtx"), "needs tensorrt-rtx, on x86-64 Linux")
    process = subprocess.run(
        [sys.executable, "-m", "tests.engine.rtx_checks", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines() if not line.startswith("WARNING")]


def assert_no_cast_inside_quantized_layers(graph):
    """TensorRT fuses a quantised layer only if no Cast separates its nodes."""
    producers = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node:
        if node.op_type == "DequantizeLinear":
            assert producers.get(node.input[0]) in (None, "QuantizeLinear")
        elif "DequantizeLinear" in map(producers.get, node.input):
            assert node.op_type != "Cast"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_plugin_free_graphs_build(tmp_path, models, precision):
    paths = write_graphs(tmp_path, models, "--precision", precision, "--no-plugins")
    names = [f"{name}.{kind}" for name in models for kind in ("mclnn", "frito")]
    assert paths == [str(tmp_path / f"{name}.onnx") for name in names]
    quantized_count = 0
    for model in map(onnx.load, paths):
        onnx.checker.check_model(model, full_check=True)
        operators = {node.op_type for node in model.graph.node}
        assert operators <= OPERATORS_OF_10_3
        assert [opset.version for opset in model.opset_import] == [18]
        has_float16_weights = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)
        assert has_float16_weights == (precision != "fp32")
        assert_no_cast_inside_quantized_layers(model.graph)
        quantized_count += "QuantizeLinear" in operators
        for value in model.graph.input:
            batch_size, *item_shape = (axis.dim_value for axis in value.type.tensor_type.shape.dim)
            assert not batch_size
            assert all(item_shape)
    assert quantized_count >= len(models) if precision == "int8" else quantized_count == 0
    assert min(run_rtx_checks("build-rtx", precision, *paths)) > 1000


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_parser_finds_the_plugins_with_their_fields(tmp_path, models, precision):
    paths = write_graphs(tmp_path, {name: models[name] for name in ("default", "small")}, "--precision", precision)
    graphs = [onnx.load(path).graph for path in paths]
    mclnn, frito = open_model("default").config.networks
    plugin_counts = [sum(bool(node.domain) for node in graph.node) for graph in graphs]
    assert plugin_counts == [len(mclnn.layers), frito.blocks - 1, 1, 1]
    assert {node.op_type for graph in graphs for node in graph.node if not node.domain} <= OPERATORS_OF_10_3
    attention = {"plugin": "FritoAttention", "rows": 6, "globals_": 2}
    assert run_rtx_checks("parse", precision, *paths) == [
        {"plugin": "MaskedConditional", "hidden": mclnn.layers[0].hidden, "taps": 5, "stride": 2},
        attention | {"heads": 3, "columns": 16, "r": 3, "v": 1},
        {"plugin": "MaskedConditional", "hidden": 24, "taps": 3, "stride": 1},
        attention | {"heads": 1, "columns": 4, "r": 1, "v": 2},
    ]


def test_an_imported_tagger_builds(shared, tmp_path):
    peers = shared / "data/peers"
    run_cli("import", peers / "mn04_as.onnx", "--labels", peers / "mn04_527_labels.csv", "--out", tmp_path / "mn04")
    paths = []
    for precision in ("fp32", "fp16"):
        paths += write_graphs(tmp_path, {precision: tmp_path / "mn04"}, "--precision", precision)
    assert min(run_rtx_checks("build", "fp16", *paths)) > 1000


def test_the_light_model_builds_with_a_timing_cache(tmp_path):
    paths = write_graphs(tmp_path, {"light": "light"}, "--no-plugins")
    assert min(run_rtx_checks("build", "fp16", *paths)) > 1000
    assert (tmp_path / "timings").exists()


def test_a_taught_head_stays_in_float32_in_an_fp16_graph(tmp_path, models):
    for path in write_graphs(tmp_path, {"taught": models["taught"]}, "--no-plugins"):
        graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
        types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
        (square_root,) = (node for node in graph.node if node.op_type == "Sqrt")
        assert types[square_root.input[0]] == onnx.TensorProto.FLOAT


def test_the_rtx_stand_in_has_only_attributes_of_the_real_library():
    require_dependency(find_spec("tensorrt_rtx"), "needs tensorrt-rtx, on x86-64 Linux")
    tree = ast.parse((ROOT / "tests/standins/tensorrt_rtx.py").read_text())
    attributes = [
        f"{node.name}.{member.name if isinstance(member, ast.FunctionDef) else member.targets[0].id}"
        for node in tree.body
        if isinstance(node, ast.ClassDef)
        for member in node.body
    ]
    attributes.append("DynamicShapesKernelSpecializationStrategy.NONE")
    code = "import sys, operator, tensorrt_rtx; operator.attrgetter(*sys.argv[1:])(tensorrt_rtx)"
    subprocess.run([sys.executable, "-c", code, *attributes], check=True)


def test_the_onnx_option_does_not_overwrite_the_model(tmp_path):
    model = shutil.copytree(open_model("light").path, tmp_path / "model")
    assert "part of the model" in run_failing_cli("compile", "--model", model, "--onnx", model / "mclnn.onnx")


def test_int8_without_ranges_names_the_calibration_command(small_model, tmp_path):
    assert "calibrate int8" in run_failing_cli("compile", "--model", small_model, "--precision", "int8")
