"""Wraps a third-party ONNX tagger as a model directory. Does not import torch."""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, compose, helper, numpy_helper

from edge_sc.engine.config import ModelConfig
from edge_sc.engine.cpu import CpuRunner
from edge_sc.engine.model_directory import create_model
from edge_sc.engine.self_test import create_reference_window, write_reference
from edge_sc.errors import DamagedInputError, UserError
from edge_sc.models.scene_groups import add_scene_outputs

_PREFIX = "tagger/"
_EMBEDDING_NAMES = ("feature", "embed", "hidden")
_ACTIVATION_OPERATORS = ("Sigmoid", "Softmax")


def _get_shape(value: onnx.ValueInfoProto) -> list[int]:
    """A dynamic axis is 0."""
    return [max(0, axis.dim_value) for axis in value.type.tensor_type.shape.dim]


class OnnxTagger:
    """A graph from log-mel frames, [batch, (1,) bands, frames] or the transpose, to a score for each class."""

    def __init__(self, path: Path, bands: int) -> None:
        try:
            self._model = onnx.load(path)
        except (DecodeError, onnx.checker.ValidationError) as error:
            raise DamagedInputError(f"{path} is not a readable ONNX file: {error}") from error
        graph = self._model.graph
        constants = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in constants]
        shape = _get_shape(inputs[0]) if len(inputs) == 1 else []
        if len(shape) not in (3, 4) or bands not in shape[-2:]:
            raise UserError(
                f"{path} must take one log-mel input of {bands} bands, but takes "
                f"{[_get_shape(value) for value in inputs]}; describe its front end with --front-end"
            )
        self._input_name = inputs[0].name
        self._rank = len(shape)
        self._bands_first = shape[-2] == bands
        self._batch: int | str = shape[0] or "batch"
        self.fixed_frames = shape[-1 if self._bands_first else -2]

        outputs = [value for value in graph.output if len(_get_shape(value)) == 2]
        embeddings = [value for value in outputs if any(name in value.name.lower() for name in _EMBEDDING_NAMES)]
        scores = [value for value in outputs if value not in embeddings]
        if not scores or not _get_shape(scores[0])[1]:
            raise UserError(f"{path} has no output of shape [batch, classes]")
        self.class_count = _get_shape(scores[0])[1]
        self._logits_name = scores[0].name
        self.scores: str | None = None  # the activation, if the graph applies one
        for node in reversed(graph.node):
            if self._logits_name in node.output and node.op_type in ("Identity", *_ACTIVATION_OPERATORS):
                self._logits_name = node.input[0]
                self.scores = self.scores if node.op_type == "Identity" else node.op_type.lower()
        self._embedding_name = embeddings[0].name if embeddings else self._logits_name

    def _wrap_graph(self, window_frames: int, bands: int) -> onnx.ModelProto:
        """The graph with the inputs and outputs of a network in a model directory."""
        model = compose.add_prefix(self._model, _PREFIX)
        graph = model.graph
        plane = [bands, window_frames] if self._bands_first else [window_frames, bands]
        shapes = {"input_shape": [0, *[1] * (self._rank - 3), *plane], "output_shape": [0, 1, -1]}
        graph.initializer.extend(
            numpy_helper.from_array(np.array(shape, np.int64), name) for name, shape in shapes.items()
        )
        nodes = [
            helper.make_node("Transpose", ["frames"], ["plane"], perm=[0, 2, 1] if self._bands_first else [0, 1, 2]),
            helper.make_node("Reshape", ["plane", "input_shape"], [_PREFIX + self._input_name]),
            *graph.node,
            helper.make_node("Reshape", [_PREFIX + self._logits_name, "output_shape"], ["logits"]),
            helper.make_node("Reshape", [_PREFIX + self._embedding_name, "output_shape"], ["embedding"]),
        ]
        interface_shapes: dict[str, list[str | int | None]] = {
            "frames": [self._batch, window_frames, bands],
            "logits": [self._batch, 1, self.class_count],
            "embedding": [self._batch, 1, None],
        }
        frames, *outputs = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in interface_shapes.items()
        )
        graph.CopyFrom(helper.make_graph(nodes, "tagger", [frames], outputs, graph.initializer))
        model.ir_version = max(model.ir_version, 4)  # before 4, constants had to be inputs too
        return model

    def save_model(self, output_directory: Path, config: ModelConfig) -> None:
        (spec,) = config.networks
        with create_model(output_directory, config) as directory:
            model = self._wrap_graph(spec.window_frames, config.front_end.bands)
            add_scene_outputs(model, config)
            onnx.save(model, directory.get_graph_path(spec))
            window = create_reference_window(config.front_end, spec.window_frames)
            runner = CpuRunner(directory.get_graph_path(spec))
            try:
                logits = runner.run_all([[window[None]]])[0][0][0, 0]
            except Exception as error:  # ONNX Runtime's errors share no base class
                raise UserError(f"the tagger does not run on {spec.window_frames} frames: {error}") from error
            write_reference(directory, spec, window, fp32=logits)
