"""Imports an Audio Spectrogram Transformer from a directory in the layout of `transformers`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from edge_sc.dsp.frontend import FrontEnd
from edge_sc.engine.architectures import FritoSpec
from edge_sc.engine.model_directory import format_validation_error
from edge_sc.errors import UserError
from edge_sc.formats.tables import read_text
from edge_sc.models.importers.checkpoint import Checkpoint, StateDict, build_frito, read_state_dict, rename_modules

_WEIGHTS_FILE_NAMES = ("model.safetensors", "pytorch_model.bin")
# Published checkpoints use the names on the left. A `transformers` 5 state dict uses those on the right.
_NEW_KEY_PARTS = {
    "encoder.layer.": "layers.",
    "attention.attention.query": "attention.q_proj",
    "attention.attention.key": "attention.k_proj",
    "attention.attention.value": "attention.v_proj",
    "attention.output.dense": "attention.o_proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
}
_MODULE_NAMES = {
    "embeddings.patch_embeddings.projection": "patches",
    "layernorm": "norm",
    "classifier.layernorm": "head_norm",
    "classifier.dense": "output",
}
_BLOCK_MODULE_NAMES = {
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "attention.o_proj": "proj",
    "mlp.fc1": "fc1",
    "mlp.fc2": "fc2",
}
_SCORES_BY_PROBLEM_TYPE = {"multi_label_classification": "sigmoid", "single_label_classification": "softmax"}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object: {error}") from error


def _read_front_end(directory: Path, bands: int) -> FrontEnd:
    """Kaldi's filterbank as `ASTFeatureExtractor` computes it, with that class's defaults."""
    path = directory / "preprocessor_config.json"
    settings = _read_json(path) if path.exists() else {}
    rate_hz = settings.get("sampling_rate", 16_000)
    mean = 0.0
    divisor = 1.0
    if settings.get("do_normalize", True):
        mean = settings.get("mean", -4.2677393)
        divisor = 2 * settings.get("std", 4.5689974)
    window_size = rate_hz * 25 // 1000
    return FrontEnd(
        rate_hz=rate_hz,
        fft_size=1 << (window_size - 1).bit_length(),
        window_size=window_size,
        hop_size=rate_hz // 100,
        periodic_window=False,
        framing="kaldi",
        preemphasis=0.97,
        mel_scale="kaldi",
        bands=bands,
        low_hz=20,
        high_hz=rate_hz / 2,
        floor=float(np.finfo(np.float32).eps),
        floor_mode="max",
        scale=1 / divisor,
        offset=-mean / divisor,
        padding=-mean / divisor,
    )


def _normalize_key(key: str) -> str:
    key = key.removeprefix("audio_spectrogram_transformer.")
    for old_part, new_part in _NEW_KEY_PARTS.items():
        key = key.replace(old_part, new_part)
    return key


def _read_weights(directory: Path) -> StateDict:
    for name in _WEIGHTS_FILE_NAMES:
        if (directory / name).is_file():
            return {_normalize_key(key): tensor for key, tensor in read_state_dict(directory / name).items()}
    raise UserError(f"{directory} has neither {' nor '.join(_WEIGHTS_FILE_NAMES)}")


def _build_spec(config: dict[str, Any]) -> FritoSpec:
    return FritoSpec(
        window_frames=config["max_length"],
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        blocks=config["num_hidden_layers"],
        patch_size=config["patch_size"],
        band_stride=config["frequency_stride"],
        frame_stride=config["time_stride"],
        r=None,
        norm_eps=config["layer_norm_eps"],
        head_norm_eps=config["layer_norm_eps"],
        joint_positions=True,
    )


def _convert_weights(weights: StateDict, spec: FritoSpec, bands: int) -> StateDict:
    converted = rename_modules(weights, _MODULE_NAMES)
    for index in range(spec.blocks):
        names = {f"layers.{index}.{old}": f"blocks.{index}.{new}" for old, new in _BLOCK_MODULE_NAMES.items()}
        converted |= rename_modules(weights, names)
        projections = [f"layers.{index}.attention.{name}" for name in ("q_proj", "k_proj", "v_proj")]
        biases = [weights.get(f"{name}.bias", torch.zeros(spec.width)) for name in projections]
        converted[f"blocks.{index}.qkv.weight"] = torch.cat([weights[f"{name}.weight"] for name in projections])
        converted[f"blocks.{index}.qkv.bias"] = torch.cat(biases)
    positions = weights["embeddings.position_embeddings"][0]
    tokens = torch.cat([weights["embeddings.cls_token"][0], weights["embeddings.distillation_token"][0]])
    row_count, _ = spec.compute_grid_shape(bands)
    converted["global_tokens"] = tokens + positions[:2]
    converted["row_positions"] = torch.zeros(row_count, 1, spec.width)
    converted["column_positions"] = positions[2:].reshape(row_count, -1, spec.width)
    return converted


def load_ast(directory: Path, front_end: FrontEnd | None) -> Checkpoint:
    config = _read_json(directory / "config.json")
    if config.get("model_type") != "audio-spectrogram-transformer" or config.get("hidden_act") != "gelu":
        raise UserError(f"{directory} is not an Audio Spectrogram Transformer with GELU activations")
    weights = _read_weights(directory)
    try:
        front_end = front_end or _read_front_end(directory, config["num_mel_bins"])
        spec = _build_spec(config)
        converted = _convert_weights(weights, spec, front_end.bands)
    except KeyError as error:
        raise UserError(f"{directory} lacks {error}; it must be an ASTForAudioClassification") from error
    except ValidationError as error:
        raise UserError(f"cannot import {directory}: {format_validation_error(error)}") from error
    except RuntimeError as error:  # from reshaping the position embeddings
        raise UserError(f"{directory} does not fit the front end: {error}") from error
    network = build_frito(directory, spec, front_end.bands, converted)
    names = config.get("id2label", {})
    labels = [names.get(str(index), f"LABEL_{index}") for index in range(network.output.out_features)]
    return Checkpoint(network, front_end, labels, _SCORES_BY_PROBLEM_TYPE.get(config.get("problem_type", "")))
