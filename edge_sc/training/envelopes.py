"""Levels over time of a batch of crops, and their means over each network window."""

from collections.abc import Sequence

import torch
from torch import Tensor

BLOCK_COUNT = 64  # in one crop
_LOUD_BLOCK_COUNT = 4

Span = tuple[float, float]  # a window's start and end, as fractions of the crop


def compute_block_power(samples: Tensor) -> Tensor:
    """[batch, BLOCK_COUNT]: the mean square of each block."""
    block_size = samples.shape[1] // BLOCK_COUNT
    blocks = samples[:, : block_size * BLOCK_COUNT].unflatten(1, (BLOCK_COUNT, block_size))
    return torch.linalg.vector_norm(blocks, dim=2).square() / block_size


def compute_loud_rms(samples: Tensor) -> Tensor:
    """[batch, 1]: the RMS of the loudest sixteenth of each crop, 250 ms of 4 s."""
    loudest = compute_block_power(samples).topk(_LOUD_BLOCK_COUNT, dim=1).values
    return loudest.mean(dim=1, keepdim=True).sqrt() + 1e-7


def build_window_weights(spans: Sequence[Span], cell_count: int) -> Tensor:
    """[cell_count, windows]: each column is a mean over the cells of one window.

    A window shorter than the crop is tapered, so that a sound counts most for the window that is centred on it.
    """
    oversampling = 16
    times = (torch.arange(cell_count * oversampling)[:, None] + 0.5) / (cell_count * oversampling)
    starts, ends = torch.tensor(spans).T
    taper = torch.sin(torch.pi * ((times - starts) / (ends - starts)).clamp(0, 1)).clamp(min=0)
    weights = torch.where(ends - starts < 1, taper, 1.0).unflatten(0, (cell_count, oversampling)).sum(dim=1)
    return weights / weights.sum(dim=0)
