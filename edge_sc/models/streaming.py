"""The exported form of an MCLNN, which processes each frame once and skips masked weights.

Tensors are [batch, channels, 1, frames], because ONNX Runtime's fast convolution is the 2-D one.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_sc.engine.architectures import DELTA_TAPS
from edge_sc.engine.plugin_schema import CONDITIONAL
from edge_sc.models.grouping import group_units
from edge_sc.models.mclnn import MaskedConditional, Mclnn, rectify
from edge_sc.models.plugin_markers import add_plugin_marker


class GroupedLayer(nn.Module):
    """A trained masked layer as one grouped convolution over gathered features."""

    features: Tensor
    output_indices: Tensor
    kernel: Tensor
    scale: Tensor
    bias: Tensor
    slope: Tensor | None

    @torch.no_grad()
    def __init__(self, layer: MaskedConditional) -> None:
        super().__init__()
        self.stride = layer.spec.stride
        grouping = group_units(layer.mask[:, :, 0].T.bool().numpy(), layer.spec.taps)
        self.groups = len(grouping.units)
        features = grouping.features.reshape(-1).clip(min=0)
        self.needs_gather = not np.array_equal(features, np.arange(layer.mask.shape[1]))
        self.is_permuted = grouping.is_permuted
        kernel = layer.compute_kernel().numpy()
        scale, bias = (tensor.detach().numpy() for tensor in layer.fold_batch_norm())
        constants = {
            "features": features,
            "output_indices": grouping.output_indices,
            "kernel": grouping.pack_kernel(kernel)[:, :, None],
            "scale": grouping.pack_vector(scale)[:, None, None, None],
            "bias": grouping.pack_vector(bias),
        }
        for name, array in constants.items():
            self.register_buffer(name, torch.tensor(array))
        self.register_buffer("slope", None if layer.slope is None else layer.slope.detach()[..., None])
        self.plugin_fields = {"hidden": layer.spec.hidden, "taps": layer.spec.taps, "stride": self.stride}
        slope = np.zeros_like(bias) if layer.slope is None else layer.slope.detach().numpy()[:, 0]
        self.plugin_tables = {"bias": bias, "slope": slope, "features": grouping.features, "units": grouping.units}
        self._serializable_tables = {name: table.tolist() for name, table in self.plugin_tables.items()}

    def plugin_constants(self) -> list[np.ndarray]:
        """The GPU kernel's inputs after x."""
        return [(self.kernel * self.scale).numpy(), *self.plugin_tables.values()]

    def forward(self, x: Tensor) -> Tensor:
        gathered = x.index_select(1, self.features) if self.needs_gather else x
        # The runtime folds this product when loading, so the file can store the kernel losslessly as float16.
        kernel = self.kernel * self.scale
        z = functional.conv2d(gathered, kernel, self.bias, (1, self.stride), groups=self.groups)
        y = rectify(z.index_select(1, self.output_indices) if self.is_permuted else z, self.slope)
        return add_plugin_marker(
            y, [x, kernel], plugin=CONDITIONAL, fields=self.plugin_fields, tables=self._serializable_tables
        )


class StreamingMclnn(nn.Module):
    """Takes a whole number of hops and the states of the previous call, and scores the window that ends each hop.

    Pooling has two levels: frames are pooled once into chunks, and each window pools its chunks. Nothing is
    subtracted from a running sum, so rounding errors and NaNs do not propagate beyond their window.
    """

    def __init__(self, network: Mclnn, bands: int, hop_frames: int) -> None:
        super().__init__()
        self.network = network
        self.grouped = nn.ModuleList(GroupedLayer(layer) for layer in network.masked_layers)
        spec = network.spec
        hop = hop_frames // spec.stride
        self._chunk_frames = math.gcd(spec.pooled_frames, hop)
        self._window_chunks = spec.pooled_frames // self._chunk_frames
        self._hop_chunks = hop // self._chunk_frames

        state_sizes = [(bands, DELTA_TAPS - 1)] if network.deltas is not None else []
        state_sizes += [(layer.mask.shape[1], layer.spec.taps - layer.spec.stride) for layer in network.masked_layers]
        state_sizes += [(spec.layers[-1].hidden, self._window_chunks - self._hop_chunks)] * (
            2 if network.compact else 1
        )
        if min(frames for _, frames in state_sizes) < 1:
            raise ValueError(
                f"a streaming MCLNN needs stride < taps in each layer, and hop_frames / stride ({hop}) "
                f"< pooled_frames ({spec.pooled_frames})"
            )
        self.state_shapes = [(channels, 1, frames) for channels, frames in state_sizes]

    def forward(self, frames: Tensor, states: list[Tensor]) -> tuple[Tensor, ...]:
        next_states: list[Tensor] = []

        def prepend_state(x: Tensor) -> Tensor:
            state = states[len(next_states)]
            joined = torch.cat([state, x], dim=3)
            next_states.append(joined[..., -state.shape[3] :])
            return joined

        x = frames.transpose(1, 2).unsqueeze(2)
        if self.network.deltas is not None:
            x = self.network.deltas(prepend_state(x).squeeze(2)).unsqueeze(2)
        for layer, grouped in zip(self.network.masked_layers, self.grouped, strict=True):
            joined = prepend_state(x)
            x = grouped(joined)
            if layer.residual:
                x = x + layer.select_residual_input(joined)
        pooled = [
            pool(prepend_state(pool(x, (1, self._chunk_frames))), (1, self._window_chunks), (1, self._hop_chunks))
            for pool in (functional.avg_pool2d, functional.max_pool2d)[: 2 if self.network.compact else 1]
        ]
        return *self.network.apply_heads(torch.cat(pooled, dim=1).squeeze(2).transpose(1, 2)), *next_states
