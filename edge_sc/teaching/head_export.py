"""Appends the taught heads to a network's ONNX graphs, so that a taught model runs unchanged on every back end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import load_file, save

from edge_sc.engine.architectures import FritoSpec, MclnnSpec, NetworkSpec, TaggerSpec
from edge_sc.engine.config import ModelConfig
from edge_sc.engine.cpu import CpuRunner
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.engine.onnx_utils import get_opset_version, rename_tensor
from edge_sc.engine.runner import Network
from edge_sc.engine.self_test import read_reference, write_reference
from edge_sc.labels import UNKNOWN
from edge_sc.teaching.detection_head import DetectionHead
from edge_sc.teaching.detectors import DetectorLayout
from edge_sc.teaching.head import Head

_UNKNOWN_LOGIT_MARGIN = 0.1  # below the highest base logit, so that `quiet` still wins where it was the highest
_AXES_INPUT_MIN_OPSET = 18
_LOGIT_AXIS = 2
_MIN_PROBABILITY = 1e-3  # large enough that float16 rounding near a probability of 1 passes the self-test


class NetworkHeads(NamedTuple):
    scene: Head
    detection: DetectionHead


class _GraphBuilder:
    """Appends nodes to a graph. Arrays among a node's inputs become initializers."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = model.graph
        self._prefix = f"taught{len(self._graph.node)}"  # unique, as a taught model can be taught again
        self._opset = get_opset_version(model)

    def rename_tensor(self, name: str) -> str:
        """Frees `name` for a new node's output, and returns the tensor's new name."""
        new_name = f"{self._prefix}/{name}"
        rename_tensor(self._graph, name, new_name)
        return new_name

    def _add_input(self, value: str | np.ndarray) -> str:
        if isinstance(value, str):
            return value
        name = f"{self._prefix}/constant{len(self._graph.initializer)}"
        array = value.astype(np.int64 if value.dtype.kind == "i" else np.float32)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add_node(self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: object) -> str:
        name = f"{self._prefix}/{operator}{len(self._graph.node)}"
        input_names = [self._add_input(value) for value in inputs]
        node = helper.make_node(operator, input_names, [output or name], name, None, None, None, **attributes)
        self._graph.node.append(node)
        return output or name

    def add_reduction(self, operator: str, tensor: str) -> str:
        if self._opset >= _AXES_INPUT_MIN_OPSET:
            return self.add_node(operator, tensor, np.array([_LOGIT_AXIS]))
        return self.add_node(operator, tensor, axes=[_LOGIT_AXIS])

    def select_columns(self, tensor: str, indices: np.ndarray) -> str:
        return self.add_node("Gather", tensor, indices, axis=_LOGIT_AXIS)


def _add_features(builder: _GraphBuilder, head: Head) -> str:
    centred = builder.add_node("Sub", "embedding", head.transform.centre)
    whitened = builder.add_node("MatMul", centred, head.transform.matrix)
    mean_square = builder.add_reduction("ReduceMean", builder.add_node("Mul", whitened, whitened))
    rms = builder.add_node("Sqrt", builder.add_node("Add", mean_square, np.array(1e-4)))
    return builder.add_node("Div", whitened, rms)


def _add_gate(builder: _GraphBuilder, head: Head, features: str, base_logits: str) -> str:
    gates = builder.add_node("Add", builder.add_node("MatMul", features, head.gate_weights), head.gate_biases)
    if head.penalty_thresholds is not None:
        probabilities = builder.add_node("Softmax", base_logits, axis=_LOGIT_AXIS)
        max_probability = builder.add_reduction("ReduceMax", probabilities)
        excess = builder.add_node("Relu", builder.add_node("Sub", max_probability, head.penalty_thresholds))
        gates = builder.add_node("Sub", gates, builder.add_node("Mul", excess, np.array(head.confidence_penalty)))
    return builder.add_reduction("ReduceMax", gates)


def _add_log_odds(builder: _GraphBuilder, logits: str) -> str:
    probabilities = builder.add_node("Softmax", logits, axis=_LOGIT_AXIS)
    numerators = builder.add_node("Add", probabilities, np.array(_MIN_PROBABILITY))
    complements = builder.add_node("Sub", np.array(1.0), probabilities)
    denominators = builder.add_node("Add", complements, np.array(_MIN_PROBABILITY))
    return builder.add_node("Sub", builder.add_node("Log", numerators), builder.add_node("Log", denominators))


def _add_scene_logits(
    builder: _GraphBuilder, head: Head, features: str, base_logits: str, column_indices: np.ndarray
) -> str:
    """The highest taught logit exceeds the highest base logit by the gate's value."""
    max_base_logit = builder.add_reduction("ReduceMax", base_logits)
    max_taught_logit = builder.add_node("Add", _add_gate(builder, head, features, base_logits), max_base_logit)
    products = builder.add_node("MatMul", features, head.classifier_weights)
    class_logits = builder.add_node("Add", products, head.classifier_biases)
    relative_logits = builder.add_node("Sub", class_logits, builder.add_reduction("ReduceMax", class_logits))
    taught_logits = builder.add_node("Add", relative_logits, max_taught_logit)
    unknown_logit = builder.add_node("Sub", max_base_logit, np.array(_UNKNOWN_LOGIT_MARGIN))
    candidates = builder.add_node("Concat", base_logits, taught_logits, unknown_logit, axis=_LOGIT_AXIS)
    return builder.add_node("Max", *(builder.select_columns(candidates, indices) for indices in column_indices))


def _append_heads_to_graph(
    model: onnx.ModelProto,
    base_config: ModelConfig,
    heads: NetworkHeads,
    layout: DetectorLayout,
    column_indices: np.ndarray,
) -> None:
    """The base model's detection logits pass through unchanged."""
    builder = _GraphBuilder(model)
    all_logits = builder.rename_tensor("logits")
    base_columns = np.arange(base_config.logit_count)
    base_logits = builder.select_columns(all_logits, base_columns[base_config.scene_slice])
    features = _add_features(builder, heads.scene)

    parts = [_add_scene_logits(builder, heads.scene, features, base_logits, column_indices)]
    if base_config.detection_outputs:
        parts.append(builder.select_columns(all_logits, base_columns[base_config.detection_slice]))
    if layout.copied_labels:
        log_odds = _add_log_odds(builder, base_logits) if base_config.scores == "softmax" else base_logits
        parts.append(
            builder.select_columns(log_odds, np.flatnonzero(np.isin(base_config.outputs, layout.copied_labels)))
        )
    if layout.detector_by_index:
        weights, biases = layout.rescale_head(heads.detection)
        parts.append(builder.add_node("Add", builder.add_node("MatMul", features, weights), biases))
    builder.add_node("Concat", *parts, output="logits", axis=_LOGIT_AXIS)
    output_shape = model.graph.output[0].type.tensor_type.shape
    output_shape.dim[_LOGIT_AXIS].dim_value = column_indices.shape[1] + len(layout.detection_outputs)


def _get_column_indices(
    base: ModelDirectory, outputs: tuple[str, ...], taught_labels: list[str], keep: bool
) -> np.ndarray:
    """[2, outputs]: each output is the maximum of two columns of (base logits, taught logits, `unknown` logit)."""
    inherited = {label: index for index, label in enumerate(base.config.outputs)}
    taught = {label: len(inherited) + index for index, label in enumerate(taught_labels)}
    if not keep:
        unknown_index = len(inherited) + len(taught)
        inherited = {label: index for label, index in inherited.items() if label not in base.config.labels}
        inherited[UNKNOWN] = unknown_index
    return np.array([[indices[label] for label in outputs] for indices in (taught | inherited, inherited | taught)])


def _select_rows(weights: dict[str, np.ndarray], layer: str, old_names: Sequence[str], names: Sequence[str]) -> None:
    """A name that is not in `old_names` gets a row of zeros."""
    index_by_name = {name: index for index, name in enumerate(old_names)}
    indices = [index_by_name.get(name, -1) for name in names]
    for key in (f"{layer}.weight", f"{layer}.bias"):
        zeros = np.zeros((1, *weights[key].shape[1:]), weights[key].dtype)
        weights[key] = np.concatenate([weights[key], zeros])[indices]


def _create_empty_detection_head(weights: dict[str, np.ndarray], hidden_size: int | None) -> None:
    input_size = weights["output.weight"].shape[1]
    if hidden_size:
        hidden_weight = np.random.default_rng(0).normal(0, input_size**-0.5, (hidden_size, input_size))
        weights["detection_hidden.weight"] = hidden_weight.astype(np.float16)
        weights["detection_hidden.bias"] = np.zeros(hidden_size, np.float16)
    weights["detection_output.weight"] = np.zeros((0, hidden_size or input_size), np.float16)
    weights["detection_output.bias"] = np.zeros(0, np.float16)


def _resize_output_layers(base: ModelDirectory, target: ModelDirectory, spec: MclnnSpec | FritoSpec) -> None:
    """Keeps the stored weights consistent with the config, for `train --init`."""
    weights = load_file(base.get_weights_path(spec))
    detection_layer = "output"  # with scene groups, the weights have no rows for scene labels
    if not base.config.scene_groups:
        detection_layer = "detection_output"
        _select_rows(weights, "output", base.config.outputs, target.config.outputs)
        if not base.config.detection_outputs:
            _create_empty_detection_head(weights, spec.detection_hidden_size)
    _select_rows(weights, detection_layer, base.config.detection_outputs, target.config.detection_outputs)
    target.get_weights_path(spec).write_bytes(save(weights))


def append_heads(
    base: ModelDirectory,
    target: ModelDirectory,
    spec: NetworkSpec,
    heads: NetworkHeads,
    layout: DetectorLayout,
    taught_labels: list[str],
    keep: bool,
) -> None:
    """`target` has the files of `base` and the new config. A label that is in both gets the higher of its logits."""
    column_indices = _get_column_indices(base, target.config.outputs, taught_labels, keep)
    reference = read_reference(base, spec)
    for precision in {"fp32", base.get_stored_precision(spec, "int8")}:
        graph_path = target.get_graph_path(spec, precision)
        model = onnx.load(graph_path)
        _append_heads_to_graph(model, base.config, heads, layout, column_indices)
        onnx.save(model, graph_path)
        network = Network(spec, target.config.hop_frames, CpuRunner(graph_path))
        reference[precision] = network.score_windows([reference["frames"]])[0][0]
    write_reference(target, spec, **reference)
    if not isinstance(spec, TaggerSpec) and base.get_weights_path(spec).exists():
        _resize_output_layers(base, target, spec)
