"""Derives the scene outputs of a tagger from its detection outputs. Does not import torch."""

import numpy as np
import onnx

from edge_sc.engine.config import ModelConfig
from edge_sc.engine.onnx_utils import prepend_group_maxima
from edge_sc.errors import UserError


def _resolve_groups(config: ModelConfig) -> list[list[int]]:
    """For each of `config.outputs`, the indices of its detection outputs."""
    index_by_name = {name: index for index, name in enumerate(config.detection_outputs)}
    groups = {group.label: [index_by_name[name] for name in group.outputs] for group in config.scene_groups}
    for label in config.outputs:
        if label not in groups:
            raise UserError(f"scene_groups has no entry for the output {label!r}")
    return [groups[label] for label in config.outputs]


def add_scene_outputs(model: onnx.ModelProto, config: ModelConfig) -> None:
    """Does nothing if `config` has no scene groups."""
    if config.scene_groups:
        prepend_group_maxima(model, _resolve_groups(config))


def add_scene_logits(logits: np.ndarray, config: ModelConfig) -> np.ndarray:
    """The NumPy equivalent of `add_scene_outputs`, for one vector of logits."""
    if not config.scene_groups:
        return logits
    return np.concatenate([[logits[group].max() for group in _resolve_groups(config)], logits])
