"""Reads third-party transformer checkpoints and loads their weights into a `Frito`."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from edge_sc.dsp.frontend import FrontEnd
from edge_sc.engine.architectures import FritoSpec
from edge_sc.errors import DamagedInputError, UserError
from edge_sc.models.frito import Frito

StateDict = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    network: Frito
    front_end: FrontEnd
    labels: list[str] | None = None
    scores: str | None = None


def read_state_dict(path: Path) -> StateDict:
    try:
        stored = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is refused: it contains objects other than tensors, and loading it could run code. "
            "Ask its author for the state dict alone, preferably as safetensors"
        ) from error
    except (SafetensorError, RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise DamagedInputError(f"{path} is not a readable checkpoint: {reason}") from error
    state_dict = stored.get("state_dict", stored) if isinstance(stored, dict) else None
    if not isinstance(state_dict, dict):
        raise UserError(f"{path} contains no state dict")
    return {name: tensor.float() for name, tensor in state_dict.items() if isinstance(tensor, Tensor)}


def rename_modules(weights: StateDict, target_names: dict[str, str]) -> StateDict:
    """The weight and bias of each module that is a key of `target_names`, under its new name."""
    return {
        f"{target_name}.{parameter}": weights[f"{source_name}.{parameter}"]
        for source_name, target_name in target_names.items()
        for parameter in ("weight", "bias")
    }


def build_frito(path: Path, spec: FritoSpec, bands: int, weights: StateDict) -> Frito:
    if spec.width % spec.heads:
        raise UserError(f"{path}: width ({spec.width}) is not divisible by heads ({spec.heads})")
    network = Frito(spec, bands, len(weights["output.bias"]))
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise UserError(f"{path} does not fit the front end and patch stride: {detail}") from error
    return network.eval()
