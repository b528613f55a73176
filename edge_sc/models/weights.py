"""Reads and writes `NETWORK.safetensors`.

A masked layer is stored as `layers.N.live_weight`, [unmasked connections, taps], in the row-major order of its
[hidden, features] mask. Format 1 stored the dense matrix as `layers.N.weight`, which still loads.
"""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from edge_sc.errors import DamagedInputError, UserError
from edge_sc.models.mclnn import MaskedConditional


def _find_masked_layers(network: nn.Module) -> dict[str, MaskedConditional]:
    return {name: module for name, module in network.named_modules() if isinstance(module, MaskedConditional)}


def _compress_tensor(tensor: Tensor) -> Tensor:
    """As float16 if that is lossless."""
    is_exact = tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor)
    return (tensor.half() if is_exact else tensor).contiguous()


def write_weights(path: Path, network: nn.Module) -> None:
    tensors = dict(network.state_dict())
    for name, layer in _find_masked_layers(network).items():
        dense_weight = tensors.pop(f"{name}.weight").view(layer.spec.hidden, -1, layer.spec.taps)
        tensors[f"{name}.live_weight"] = dense_weight[layer.mask[:, :, 0].bool()]
    path.write_bytes(save({name: _compress_tensor(tensor) for name, tensor in tensors.items()}))


def read_weights(path: Path, network: nn.Module) -> dict[str, Tensor]:
    """A state dict whose masked layers are dense, with the masks of `network`. The other tensors are not checked."""
    try:
        tensors = load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise DamagedInputError(f"cannot read {path}: {error}") from error
    for name, layer in _find_masked_layers(network).items():
        live_weight = tensors.pop(f"{name}.live_weight", None)
        if live_weight is None:
            continue
        is_live = layer.mask[:, :, 0].bool().cpu()
        if live_weight.shape != (int(is_live.sum()), layer.spec.taps):
            raise UserError(f"{path} has another architecture: {name} does not fit its mask")
        dense_weight = live_weight.new_zeros(*is_live.shape, layer.spec.taps)
        dense_weight[is_live] = live_weight
        tensors[f"{name}.weight"] = dense_weight.flatten(1)
    return tensors
