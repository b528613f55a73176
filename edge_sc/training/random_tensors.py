"""Random columns, [count, 1], that broadcast over a batch of waveforms or spectra."""

import torch
from torch import Tensor


def sample_uniform(bounds: tuple[float, float], count: int, device: torch.device) -> Tensor:
    return torch.empty(count, 1, device=device).uniform_(*bounds)


def sample_gains(bounds_db: tuple[float, float], count: int, device: torch.device) -> Tensor:
    """Amplitude factors, uniform in decibels."""
    return 10 ** (sample_uniform(bounds_db, count, device) / 20)


def sample_flags(probability: float, count: int, device: torch.device) -> Tensor:
    return torch.rand(count, 1, device=device) < probability


def sample_rows(table: Tensor, count: int) -> Tensor:
    return table[torch.randint(len(table), (count,), device=table.device)]
