"""The Muon optimizer (Jordan and others, 2024): Nesterov momentum whose update is made nearly orthogonal.

PyTorch's own always works in bfloat16, which makes a step several times as slow on a processor that emulates it, and
takes one matrix at a time, which leaves a GPU waiting for kernel launches.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from edge_sc.training.acceleration import has_bfloat16

_MOMENTUM = 0.95
_QUINTIC_COEFFICIENTS = 3.4445, -4.775, 2.0315
_ITERATION_COUNT = 5
_ADAMW_RMS = 0.2  # so that one learning rate serves both optimizers


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations on [count, rows, columns]."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    x = matrices.bfloat16() if has_bfloat16(matrices.device) else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    linear, cubic, quintic = _QUINTIC_COEFFICIENTS
    for _ in range(_ITERATION_COUNT):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, polynomial, x, beta=linear)
    return x


class Muon(torch.optim.Optimizer):
    """Has one parameter group for each matrix shape."""

    def __init__(self, matrices: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        matrices_by_shape = defaultdict(list)
        for matrix in matrices:
            matrices_by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in matrices_by_shape.values()]
        super().__init__(groups, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(gradients)
            momentum = state["momentum_buffer"].lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalize_matrices(gradients.lerp(momentum, _MOMENTUM)).float().contiguous()
            scale = _ADAMW_RMS * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, updates.unbind(), alpha=-group["lr"] * scale)
