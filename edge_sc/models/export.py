"""Writes PyTorch networks as a model directory: weights, ONNX graphs and self-test references."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn

from edge_sc.engine.config import ModelConfig
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory, create_model
from edge_sc.engine.onnx_utils import compress_weights
from edge_sc.engine.self_test import create_reference_window, write_reference
from edge_sc.models.factory import TorchNetwork
from edge_sc.models.mclnn import Mclnn
from edge_sc.models.plugin_markers import convert_markers_to_identity
from edge_sc.models.scene_groups import add_scene_logits, add_scene_outputs
from edge_sc.models.streaming import StreamingMclnn
from edge_sc.models.weights import write_weights

OPSET = 18  # the newest that JetPack 6's TensorRT is known to parse


def export_module(
    module: nn.Module,
    example_inputs: tuple[Any, ...],
    dynamic_shapes: Any,
    input_names: list[str],
    output_names: list[str],
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module.eval(),
            example_inputs,
            input_names=input_names,
            output_names=output_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    convert_markers_to_identity(model)
    # The exporter's metadata has stack traces, which include local paths.
    graph = model.graph
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del element.metadata_props[:]
    return model


def export_graph(network: TorchNetwork, bands: int, hop_frames: int) -> onnx.ModelProto:
    """The batch axis is dynamic, and so is the frame axis of an MCLNN."""
    dynamic = torch.export.Dim.DYNAMIC
    if not isinstance(network, Mclnn):
        frames = torch.zeros(2, network.spec.window_frames, bands)
        return export_module(network, (frames,), ({0: dynamic},), ["frames"], ["logits", "embedding"])
    streaming_network = StreamingMclnn(network.eval(), bands, hop_frames)
    states = [torch.zeros(2, *shape) for shape in streaming_network.state_shapes]
    state_names = [f"state{index}" for index in range(len(states))]
    return export_module(
        streaming_network,
        example_inputs=(torch.zeros(2, 8 * hop_frames, bands), states),
        dynamic_shapes=({0: dynamic, 1: dynamic}, [{0: dynamic}] * len(states)),
        input_names=["frames", *state_names],
        output_names=["logits", "embedding", *(f"next_{name}" for name in state_names)],
    )


def _write_network(directory: ModelDirectory, network: TorchNetwork) -> None:
    config = directory.config
    spec = network.spec
    write_weights(directory.get_weights_path(spec), network.eval())

    model = export_graph(network, config.front_end.bands, config.hop_frames)
    add_scene_outputs(model, config)
    compress_weights(model.graph)
    onnx.save(model, directory.get_graph_path(spec))

    window = create_reference_window(config.front_end, spec.window_frames)
    with torch.no_grad():
        logits, _ = network(torch.from_numpy(window)[None])
    write_reference(directory, spec, window, fp32=add_scene_logits(logits[0, 0].numpy(), config))


def save_model(output_directory: Path, config: ModelConfig, networks: Sequence[TorchNetwork]) -> None:
    """A tensor takes half the space if float16 represents it exactly, so round the weights first where size matters."""
    with create_model(output_directory, config) as directory:
        for network in networks:
            _write_network(directory, network)
        Model(directory)  # the self-test compares the graphs with PyTorch's logits
