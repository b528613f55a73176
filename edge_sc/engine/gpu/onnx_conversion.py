"""Converts a stored graph for TensorRT: static shapes except for the batch, explicit precision, optional plugins."""

import json
import warnings
from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from edge_sc.engine import plugin_schema
from edge_sc.engine.architectures import MclnnSpec, NetworkSpec
from edge_sc.engine.gpu.launch_config import HEAD_SIZES
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.engine.onnxruntime_check import check_onnxruntime_import
from edge_sc.engine.options import Precision
from edge_sc.errors import UserError
from edge_sc.formats.atomic_write import write_bytes_atomically

# Reductions over many terms, where FP16 overflows or loses too much precision.
_FLOAT32_OPERATORS = ["LayerNormalization", "Softmax", "ReduceMean", "ReduceSum", "AveragePool", "GlobalAveragePool"]
# A taught head whitens the embedding and squares the result, which can overflow FP16.
_TAUGHT_NODE_PREFIX = "taught"
_FOLDED_OPERATORS = ("Cast", "Mul", "Slice", "Transpose", "Reshape", "Unsqueeze", "Expand")


def _fold_constants(model: onnx.ModelProto) -> None:
    """TensorRT requires a convolution's weights as one constant."""
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    for node in list(graph.node):
        if node.op_type in _FOLDED_OPERATORS and all(name in constants for name in node.input):
            feeds = {name: constants[name] for name in node.input}
            (constants[node.output[0]],) = ReferenceEvaluator(node, opsets=opsets).run(None, feeds)
            graph.initializer.append(numpy_helper.from_array(constants[node.output[0]], node.output[0]))
            graph.node.remove(node)


def _fix_shapes(model: onnx.ModelProto, spec: NetworkSpec, hop_frames: int) -> None:
    graph = model.graph
    if isinstance(spec, MclnnSpec):  # one hop per call
        graph.input[0].type.tensor_type.shape.dim[1].dim_value = hop_frames
        for value in graph.output[:2]:
            value.type.tensor_type.shape.dim[1].dim_value = 1
    # A Squeeze with no axes, as some imported taggers have, has an output rank that depends on the batch size.
    supports_batching = not any(
        node.op_type == "Squeeze" and len(node.input) == 1 and not node.attribute for node in graph.node
    )
    for value in (*graph.input, *graph.output):
        batch = value.type.tensor_type.shape.dim[0]
        if supports_batching and not batch.dim_value:
            batch.dim_param = "batch"
        else:
            batch.dim_value = 1
    del graph.value_info[:]


def _pack_states(graph: onnx.GraphProto) -> None:
    """Replaces the layers' states by one `state` [batch, size] and one `next_state`, so one copy moves a stream's."""
    inputs = list(graph.input[1:])
    outputs = list(graph.output[2:])
    shapes = [[axis.dim_value for axis in value.type.tensor_type.shape.dim[1:]] for value in inputs]
    sizes = [prod(shape) for shape in shapes]

    def add_constant(name: str, values: list[int]) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def create_reshape(source: str, target: str, shape: list[int]) -> onnx.NodeProto:
        """A 0 in a Reshape's shape keeps that axis."""
        shape_name = add_constant(f"{target}.shape", [0, *shape])
        return helper.make_node("Reshape", [source, shape_name], [target], f"{target}.reshape")

    flat_inputs = [f"{value.name}.flat" for value in inputs]
    flat_outputs = [f"{value.name}.flat" for value in outputs]
    for value, flat_name, shape in zip(inputs, flat_inputs, shapes, strict=True):
        graph.node.insert(0, create_reshape(flat_name, value.name, shape))
    sizes_name = add_constant("state.sizes", sizes)
    graph.node.insert(0, helper.make_node("Split", ["state", sizes_name], flat_inputs, "state.split", axis=1))
    for value, flat_name, size in zip(outputs, flat_outputs, sizes, strict=True):
        graph.node.append(create_reshape(value.name, flat_name, [size]))
    graph.node.append(helper.make_node("Concat", flat_outputs, ["next_state"], "state.concat", axis=1))

    del graph.input[1:]
    del graph.output[2:]
    graph.input.append(helper.make_tensor_value_info("state", onnx.TensorProto.FLOAT, ["batch", sum(sizes)]))
    graph.output.append(helper.make_tensor_value_info("next_state", onnx.TensorProto.FLOAT, ["batch", sum(sizes)]))


def _insert_plugins(model: onnx.ModelProto, dtype: type) -> None:
    graph = model.graph
    for node in graph.node:
        if not node.doc_string.startswith(plugin_schema.MARKER_PREFIX):
            continue
        marker = json.loads(node.doc_string.removeprefix(plugin_schema.MARKER_PREFIX))
        if marker.get("head_size", HEAD_SIZES[0]) not in HEAD_SIZES:
            continue
        inputs = marker["inputs"]
        for name, values in marker["tables"].items():
            table = np.array(values)
            inputs.append(f"{node.name}.{name}")
            graph.initializer.append(
                numpy_helper.from_array(table.astype(np.int32 if table.dtype.kind == "i" else dtype), inputs[-1])
            )
        # The parser of 10.3 ignores the domain, and reads these two attributes.
        lookup = {"plugin_version": plugin_schema.VERSION, "plugin_namespace": plugin_schema.NAMESPACE}
        plugin = helper.make_node(
            marker["plugin"],
            inputs,
            node.output,
            node.name,
            domain=plugin_schema.NAMESPACE,
            **marker["fields"],
            **lookup,
        )
        node.CopyFrom(plugin)
    if has_plugins(model):
        model.opset_import.append(helper.make_opsetid(plugin_schema.NAMESPACE, 1))


def _remove_unused_nodes(graph: onnx.GraphProto) -> None:
    used_names = {value.name for value in graph.output}
    used_nodes = []
    for node in reversed(graph.node):
        if used_names.intersection(node.output):
            used_names.update(node.input)
            node.doc_string = ""
            used_nodes.append(node)
    constants = [tensor for tensor in graph.initializer if tensor.name in used_names]
    graph.CopyFrom(helper.make_graph(used_nodes[::-1], graph.name, graph.input, graph.output, constants))


def has_plugins(model: onnx.ModelProto) -> bool:
    return any(node.domain == plugin_schema.NAMESPACE for node in model.graph.node)


def _find_quantized_nodes(graph: onnx.GraphProto) -> list[str]:
    """The Q/DQ nodes and the products that they feed. In opset 18 these take only float32."""
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    return [
        node.name
        for node in graph.node
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") or dequantized.intersection(node.input)
    ]


def _bypass_cast_pairs(graph: onnx.GraphProto, node_names: set[str]) -> None:
    """The converter casts to float16 and back between two float32 nodes, which rounds and stops Q/DQ fusion."""
    producers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        if node.name not in node_names:
            continue
        for index, name in enumerate(node.input):
            upcast = producers.get(name)
            if upcast is None or upcast.op_type != "Cast":
                continue
            downcast = producers.get(upcast.input[0])
            if downcast is None or downcast.op_type != "Cast":
                continue
            source = producers.get(downcast.input[0])
            if source is not None and source.name in node_names:
                node.input[index] = downcast.input[0]


def _convert_to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    check_onnxruntime_import()
    from onnxruntime.quantization.onnx_model import ONNXModel
    from onnxruntime.transformers.float16 import convert_float_to_float16

    float32_nodes = _find_quantized_nodes(model.graph)
    float32_nodes += [node.name for node in model.graph.node if node.name.startswith(_TAUGHT_NODE_PREFIX)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it warns about each weight that underflows
        model = convert_float_to_float16(
            model, keep_io_types=True, op_block_list=_FLOAT32_OPERATORS, node_block_list=float32_nodes
        )
    _bypass_cast_pairs(model.graph, set(float32_nodes))
    ONNXModel(model).topological_sort()
    return model


def build_tensorrt_graph(
    directory: ModelDirectory, spec: NetworkSpec, precision: str, use_plugins: bool
) -> onnx.ModelProto:
    """Inputs and outputs are float32 in every precision. With `int8`, the unquantised layers are float16."""
    model = onnx.load(directory.get_graph_path(spec, directory.get_stored_precision(spec, precision)))
    _fold_constants(model)
    _fix_shapes(model, spec, directory.config.hop_frames)
    if isinstance(spec, MclnnSpec):
        _pack_states(model.graph)
    if precision != Precision.FP32:
        model = _convert_to_float16(model)
    if use_plugins:
        _insert_plugins(model, np.float32 if precision == Precision.FP32 else np.float16)
    _remove_unused_nodes(model.graph)
    # The quantiser imports every domain that it supports, including unused ones.
    domains = {node.domain for node in model.graph.node}
    for opset in [opset for opset in model.opset_import if opset.domain not in domains]:
        model.opset_import.remove(opset)
    return model


def write_tensorrt_graphs(directory: ModelDirectory, precision: str, use_plugins: bool, path: Path) -> list[Path]:
    """Writes one file per network. If there are several, each name has the network's kind before its suffix."""
    specs = directory.config.networks
    paths = [path if len(specs) == 1 else path.with_stem(f"{path.stem}.{spec.kind}") for spec in specs]
    stored_paths = {directory.get_graph_path(spec, stored).resolve() for spec in specs for stored in Precision}
    for output_path in paths:
        if output_path.resolve() in stored_paths:
            raise UserError(f"{output_path} is part of the model and would be overwritten; choose another --onnx")
    for spec, output_path in zip(specs, paths, strict=True):
        graph = build_tensorrt_graph(directory, spec, precision, use_plugins)
        write_bytes_atomically(output_path, graph.SerializeToString())
    return paths
