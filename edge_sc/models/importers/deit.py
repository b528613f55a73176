"""Initialises a FRITO from a DeiT image model's weights, as `timm` stores them."""

import math
import re

import torch
from torch import Tensor
from torch.nn import functional

from edge_sc.errors import UserError
from edge_sc.models.frito import Frito


def extract_block_weights(weights: dict[str, Tensor], block_count: int) -> dict[str, Tensor]:
    """The first `block_count` blocks and the final norm, under `Frito`'s names. PaSST names them as `timm` does."""
    return {
        re.sub(r"\.(attn|mlp)\.", ".", name): tensor
        for name, tensor in weights.items()
        if name.startswith("norm.") or (name.startswith("blocks.") and int(name.split(".")[1]) < block_count)
    }


def load_deit(network: Frito, weights: dict[str, Tensor]) -> None:
    spec = network.spec
    if "pos_embed" not in weights or f"blocks.{spec.blocks - 1}.norm1.weight" not in weights:
        raise UserError(f"--init is neither a model directory nor a DeiT with at least {spec.blocks} blocks")
    positions = weights["pos_embed"][0]
    if positions.shape[1] != spec.width:
        raise UserError(f"--init has width {positions.shape[1]}, but this architecture has {spec.width}")
    tokens = torch.cat([weights[name][0] for name in ("cls_token", "dist_token") if name in weights])
    side = math.isqrt(len(positions) - len(tokens))
    grid = positions[len(tokens) :].T.reshape(1, spec.width, side, side)
    size = len(network.row_positions), network.column_positions.shape[1]
    grid = functional.interpolate(grid, size, mode="bicubic", align_corners=False)[0].permute(1, 2, 0)
    tokens = (tokens + positions[: len(tokens)])[torch.arange(spec.global_tokens) % len(tokens)]
    converted = {
        # Adding the network's random initial tokens breaks the symmetry between copies of one token.
        "global_tokens": tokens + network.global_tokens.detach(),
        "row_positions": grid.mean(dim=1, keepdim=True),
        "column_positions": grid.mean(dim=0, keepdim=True),
        "patches.weight": weights["patch_embed.proj.weight"].sum(dim=1, keepdim=True),
        "patches.bias": weights["patch_embed.proj.bias"],
    }
    network.load_state_dict(network.state_dict() | converted | extract_block_weights(weights, spec.blocks))
