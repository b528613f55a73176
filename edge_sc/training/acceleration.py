"""What the training device does fast."""

from collections.abc import Callable
from typing import Any

import torch


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def compile_function(function: Callable[..., Any], is_enabled: bool) -> Callable[..., Any]:
    """Compilation takes minutes, so it pays only in long runs on a GPU."""
    return torch.compile(function, dynamic=False) if is_enabled else function
