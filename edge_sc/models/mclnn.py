"""MCLNN: masked conditional layers, pooling over time and a small dense head.

After Medhat, Chesmore and Robinson, "Recognition of Acoustic Events Using Masked Conditional Neural
Networks" (2017). PReLU slopes are shared over time, so that the network can run on a stream.
"""

import math
from itertools import pairwise, zip_longest

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_sc.engine.architectures import DELTA_TAPS, MaskedLayerSpec, MclnnSpec
from edge_sc.models.detection_head import TwoHeadNetwork
from edge_sc.models.masks import mclnn_mask, sort_units_by_frequency

_LEVEL_SENSITIVE_UNIT_INTERVAL = 4  # in the first compact layer, all other units are gain-invariant


def rectify(z: Tensor, slope: Tensor | None) -> Tensor:
    """PReLU, or ReLU without slopes. ONNX Runtime's own PRelu branches, and takes longer than the layer."""
    return z.relu() if slope is None else z * slope.to(z.dtype) + z.relu() * (1 - slope).to(z.dtype)


class MaskedConditional(nn.Module):
    """[batch, features, frames] to [batch, hidden, (frames - taps) // stride + 1]."""

    mask: Tensor
    gain_blind: Tensor

    def __init__(self, features: int, spec: MaskedLayerSpec, compact: bool = False, first: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.residual = compact and features == spec.hidden
        mask = np.ones((features, spec.hidden), bool)
        if spec.bandwidth is not None:
            mask = mclnn_mask(features, spec.hidden, spec.bandwidth, spec.overlap)
        if compact:
            # Sorting makes the next layer's bands local in frequency too. The shift centres each band on its unit.
            shift = (spec.bandwidth or 0) // 2 * spec.hidden // features
            mask = np.roll(mask[:, sort_units_by_frequency(mask)], shift, axis=1)
        self.register_buffer("mask", torch.tensor(mask.T.copy())[:, :, None].float(), persistent=False)
        is_invariant = (torch.arange(spec.hidden) % _LEVEL_SENSITIVE_UNIT_INTERVAL > 0) & (compact and first)
        self.register_buffer("gain_blind", is_invariant[:, None, None].float(), persistent=False)

        # Two axes, because the Muon optimiser takes only matrices.
        deviation = math.sqrt(2 / math.sqrt(spec.taps * features * spec.hidden))
        self.weight = nn.Parameter(torch.randn(spec.hidden, features * spec.taps) * deviation)
        self.bias = nn.Parameter(torch.zeros(spec.hidden))
        self.norm = nn.BatchNorm1d(spec.hidden) if compact else None
        self.slope = None if compact else nn.Parameter(torch.zeros(spec.hidden, 1))

    def compute_kernel(self) -> Tensor:
        """[hidden, features, taps]. Weights that sum to zero are invariant to the gain of log-mel input."""
        kernel = self.weight.view(self.spec.hidden, -1, self.spec.taps) * self.mask
        live_count = self.mask.sum((1, 2), keepdim=True).clamp(min=1) * self.spec.taps
        return kernel - self.mask * (kernel.sum((1, 2), keepdim=True) * self.gain_blind / live_count)

    def fold_batch_norm(self) -> tuple[Tensor, Tensor]:
        """The per-unit scale and bias that equal the bias and the batch norm at inference."""
        norm = self.norm
        if norm is None or norm.running_var is None or norm.running_mean is None:
            return torch.ones_like(self.bias), self.bias
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return scale, (self.bias - norm.running_mean) * scale + norm.bias

    def select_residual_input(self, x: Tensor) -> Tensor:
        """The input frame at the centre of each output's taps."""
        return x[..., self.spec.order : -self.spec.order : self.spec.stride]

    def forward(self, x: Tensor) -> Tensor:
        dropped = functional.dropout(x, self.spec.dropout, self.training)
        z = functional.conv1d(dropped, self.compute_kernel(), self.bias, self.spec.stride)
        if self.norm is not None:
            z = self.norm(z)
        y = rectify(z, self.slope)
        return y + self.select_residual_input(x) if self.residual else y


class Deltas(nn.Module):
    """The paper's features from log-mel frames: each band and its slope over nine frames, standardised."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(2 * bands, 1))
        self.register_buffer("deviation", torch.ones(2 * bands, 1))

    def _append_deltas(self, x: Tensor) -> Tensor:
        half = DELTA_TAPS // 2
        bands = len(self.mean) // 2
        lags = torch.arange(-half, half + 1, dtype=x.dtype, device=x.device)
        with torch.autocast(x.device.type, enabled=False):
            slopes = functional.conv1d(x, (lags / 60).expand(bands, 1, -1), groups=bands)
        return torch.cat([x[..., half:-half], slopes], dim=1)

    def fit(self, frames: Tensor) -> None:
        """Estimates the mean and standard deviation from [batch, frames, bands] of training audio."""
        deviation, mean = torch.std_mean(self._append_deltas(frames.transpose(1, 2)), dim=(0, 2))
        self.mean = mean[:, None]
        self.deviation = deviation[:, None].clamp(min=1e-2)

    def forward(self, x: Tensor) -> Tensor:
        return (self._append_deltas(x) - self.mean) / self.deviation


class Mclnn(TwoHeadNetwork):
    """Scores every window in [batch, frames, bands]; windows start `spec.stride` frames apart."""

    def __init__(self, spec: MclnnSpec, bands: int, class_count: int, detection_count: int = 0) -> None:
        super().__init__()
        self.spec = spec
        self.compact = spec.form == "compact"
        self.deltas = None if self.compact else Deltas(bands)
        widths = [bands if self.compact else 2 * bands, *(layer.hidden for layer in spec.layers)]
        self.layers = nn.ModuleList(
            MaskedConditional(widths[index], layer, self.compact, first=index == 0)
            for index, layer in enumerate(spec.layers)
        )
        widths = [widths[-1] * (2 if self.compact else 1), *spec.dense]
        self.embedding_size = widths[-1]
        self.dense = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.slopes = nn.ParameterList(torch.zeros(width) for width in spec.dense if not self.compact)
        self.create_heads(self.embedding_size, class_count, detection_count, spec.detection_hidden_size)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)

    @property
    def masked_layers(self) -> list[MaskedConditional]:
        return list(self.layers)  # type: ignore[arg-type]

    def apply_heads(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and embedding from [batch, windows, pooled features]."""
        x = pooled
        for dense, slope in zip_longest(self.dense, self.slopes):
            x = rectify(dense(functional.dropout(x, self.spec.dense_dropout, self.training)), slope)
        return self.compute_logits(functional.dropout(x, self.spec.output_dropout, self.training)), x

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [batch, windows, class_count + detection_count] and embeddings [batch, windows, embedding_size]."""
        x = frames.transpose(1, 2)
        if self.deltas is not None:
            x = self.deltas(x)
        for layer in self.layers:
            x = layer(x)
        size = self.spec.pooled_frames
        # A product with a band of ones trains several times as fast as avg_pool1d on a CPU.
        band = torch.ones(x.shape[2] - size + 1, x.shape[2], device=x.device).triu().tril(size - 1)
        pooled = (x @ band.T) / size
        if self.compact:
            pooled = torch.cat([pooled, x.unfold(2, size, 1).max(dim=3).values], dim=1)
        return self.apply_heads(pooled.transpose(1, 2))
