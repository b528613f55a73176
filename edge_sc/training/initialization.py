"""Starting weights: random, those of a model directory, or those of a DeiT."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from edge_sc.engine.hub import resolve_path
from edge_sc.engine.model_directory import SHIPPED_NAMES, open_model
from edge_sc.errors import UserError
from edge_sc.models.factory import TorchNetwork, build_network, load_network
from edge_sc.models.frito import Frito
from edge_sc.models.importers.deit import load_deit
from edge_sc.models.presets import Preset
from edge_sc.training.label_space import LabelSpace

_DETECTION_BIAS = -5.0  # most sounds are absent most of the time


def _copy_rows(target: Tensor, target_labels: tuple[str, ...], source: Tensor, source_labels: tuple[str, ...]) -> None:
    rows = dict(zip(source_labels, source, strict=True))
    for index, label in enumerate(target_labels):
        if label in rows and rows[label].shape == target[index].shape:
            target[index] = rows[label]


@torch.no_grad()
def load_model_weights(network: TorchNetwork, space: LabelSpace, model: str | Path) -> None:
    """The output rows are kept for the labels that both have. A detection head that `model` lacks stays random."""
    directory = open_model(model)
    specs = [spec for spec in directory.config.networks if spec.kind == network.spec.kind]
    if not specs:
        raise UserError(f"--init {model} has no {network.spec.kind} weights")
    source_weights = load_network(directory, specs[0]).state_dict()
    output_labels = {
        "output": (space.scene_outputs, directory.config.outputs),
        "detection_output": (space.detection_outputs, directory.config.detection_outputs),
    }
    weights = network.state_dict()
    for name in weights.keys() | source_weights.keys():
        module_name = name.partition(".")[0]
        is_shared = name in weights and name in source_weights
        if is_shared and module_name in output_labels:
            target_labels, source_labels = output_labels[module_name]
            _copy_rows(weights[name], target_labels, source_weights[name], source_labels)
        elif is_shared and weights[name].shape == source_weights[name].shape:
            weights[name].copy_(source_weights[name])
        elif not module_name.startswith("detection_"):
            raise UserError(f"--init {model} has another architecture than --arch: they differ in {name}")


def initialize_network(preset: Preset, space: LabelSpace, has_detection_head: bool) -> TorchNetwork:
    detection_count = len(space.detection_outputs) if has_detection_head else 0
    network = build_network(preset.network, preset.front_end.bands, len(space.scene_outputs), detection_count)
    if network.detection_output is not None:
        nn.init.normal_(network.detection_output.weight, std=0.01)
        nn.init.constant_(network.detection_output.bias, _DETECTION_BIAS)
    if not preset.init:
        return network
    if preset.init in SHIPPED_NAMES:
        load_model_weights(network, space, preset.init)
        return network
    path = resolve_path(preset.init, ["config.json", "*.safetensors"])
    if isinstance(network, Frito) and (path / "model.safetensors").is_file():
        load_deit(network, load_file(path / "model.safetensors"))
    else:
        load_model_weights(network, space, path)
    return network
