"""Imports a PaSST or FRITO checkpoint."""

import re
from pathlib import Path

import torch

from edge_sc.dsp.frontend import PASST_FRONT_END, FrontEnd
from edge_sc.engine.architectures import FritoSpec
from edge_sc.errors import UserError
from edge_sc.models.importers.checkpoint import Checkpoint, StateDict, build_frito, read_state_dict, rename_modules
from edge_sc.models.importers.deit import extract_block_weights
from edge_sc.models.importers.options import ImportOptions

_DEFAULT_HEAD_SIZE = 64
_KEY_PREFIXES = ("net.", "", "net_swa.", "module.")
_MODULE_NAMES = {"patch_embed.proj": "patches", "head.0": "head_norm", "head.1": "output"}


def _read_weights(path: Path) -> StateDict:
    stored = read_state_dict(path)
    for prefix in _KEY_PREFIXES:
        if f"{prefix}time_new_pos_embed" in stored:
            return {name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)}
    raise UserError(f"{path} is not a PaSST or FRITO checkpoint; for an AST, pass its directory")


def _infer_spec(path: Path, weights: StateDict, front_end: FrontEnd, options: ImportOptions) -> FritoSpec:
    width, _, patch_size, _ = weights["patch_embed.proj.weight"].shape
    stride = options.patch_stride
    max_frames = patch_size + (weights["time_new_pos_embed"].shape[-1] - 1) * stride
    window_frames = round(options.window_s * front_end.frames_per_s) if options.window_s else max_frames
    if not patch_size <= window_frames < max_frames + stride:
        min_s = patch_size / front_end.frames_per_s
        max_s = max_frames / front_end.frames_per_s
        raise UserError(f"--window-s ({options.window_s:g}) must be from {min_s:.2f} to {max_s:.1f} s for {path}")
    return FritoSpec(
        window_frames=window_frames,
        width=width,
        heads=options.heads or max(1, width // _DEFAULT_HEAD_SIZE),
        blocks=sum(bool(re.fullmatch(r"blocks\.\d+\.norm1\.bias", name)) for name in weights),
        patch_size=patch_size,
        band_stride=stride,
        frame_stride=stride,
        r=options.r,
        v=options.v,
    )


def _convert_weights(weights: StateDict, spec: FritoSpec, bands: int) -> StateDict:
    converted = extract_block_weights(weights, spec.blocks) | rename_modules(weights, _MODULE_NAMES)
    tokens = torch.cat([weights["cls_token"], weights["dist_token"]], dim=1)
    _, column_count = spec.compute_grid_shape(bands)
    converted["global_tokens"] = (tokens + weights["new_pos_embed"])[0]
    converted["row_positions"] = weights["freq_new_pos_embed"][0].permute(1, 2, 0)
    converted["column_positions"] = weights["time_new_pos_embed"][0].permute(1, 2, 0)[:, :column_count]
    return converted


def load_passt(path: Path, options: ImportOptions) -> Checkpoint:
    front_end = options.front_end or PASST_FRONT_END
    weights = _read_weights(path)
    try:
        spec = _infer_spec(path, weights, front_end, options)
        converted = _convert_weights(weights, spec, front_end.bands)
    except KeyError as error:
        raise UserError(f"{path} lacks the tensor {error}") from error
    return Checkpoint(build_frito(path, spec, front_end.bands, converted), front_end)
