"""FRITO: a spectrogram transformer whose patches attend only to nearby frequencies.

After Mu, Xia and Che, "Improving Domain Generalization for Sound Classification with Sparse
Frequency-Regularized Transformer", on the PaSST backbone of Koutini, Schlüter, Eghbal-zadeh and Widmer.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_sc.engine.architectures import FritoSpec
from edge_sc.models.attention import (
    TokenGrid,
    attend,
    masked_attention,
    merge_heads,
    sparse_attention,
    split_heads,
)
from edge_sc.models.detection_head import TwoHeadNetwork

Attention = Callable[[Tensor, int, TokenGrid], Tensor]

_GAIN_INVARIANT_RANGE = 3.0  # in log-mel units: 52 dB below the loudest frame with the 16 kHz front end


def _gelu(x: Tensor) -> Tensor:
    if torch.onnx.is_in_onnx_export():  # the only operator order that ONNX Runtime fuses
        return x * (torch.erf(x / 2**0.5) + 1) * 0.5
    return functional.gelu(x)


class Block(nn.Module):
    def __init__(self, spec: FritoSpec) -> None:
        super().__init__()
        self.heads = spec.heads
        self.norm1 = nn.LayerNorm(spec.width, spec.norm_eps)
        self.qkv = nn.Linear(spec.width, 3 * spec.width)
        self.proj = nn.Linear(spec.width, spec.width)
        self.norm2 = nn.LayerNorm(spec.width, spec.norm_eps)
        self.fc1 = nn.Linear(spec.width, 4 * spec.width)
        self.fc2 = nn.Linear(4 * spec.width, spec.width)

    def _compute_global_attention(self, normed: Tensor, globals_: int) -> Tensor:
        width = normed.shape[2]
        query = functional.linear(normed[:, :globals_], self.qkv.weight[:width], self.qkv.bias[:width])
        key_value = functional.linear(normed, self.qkv.weight[width:], self.qkv.bias[width:])
        return merge_heads(attend(*split_heads(query, 1, self.heads), *split_heads(key_value, 2, self.heads)))

    def forward(self, x: Tensor, grid: TokenGrid, attention: Attention, globals_only: bool) -> Tensor:
        normed = self.norm1(x)
        if globals_only:
            x = x[:, : grid.globals_] + self.proj(self._compute_global_attention(normed, grid.globals_))
        else:
            x = x + self.proj(attention(self.qkv(normed), self.heads, grid))
        return x + self.fc2(_gelu(self.fc1(self.norm2(x))))


def _pool_patches(patches: Tensor) -> Tensor:
    """[batch, 1, 3 * width]: the maximum, and the means of the lower and of the upper frequencies."""
    half = (patches.shape[1] + 1) // 2
    parts = patches.amax(dim=1), patches[:, :half].mean(dim=1), patches[:, -half:].mean(dim=1)
    stacked = torch.stack(parts, dim=1)
    ones = torch.ones(stacked.shape[2], device=stacked.device)
    return functional.layer_norm(stacked, ones.shape, ones).flatten(1)[:, None]


def _sample_retained_indices(count: int, dropped_count: int) -> list[int]:
    return sorted(torch.randperm(count)[: max(1, count - dropped_count)].tolist())


class Frito(TwoHeadNetwork):
    """Scores one window, [batch, frames, bands], of at most `spec.window_frames` frames."""

    def __init__(self, spec: FritoSpec, bands: int, class_count: int, detection_count: int = 0) -> None:
        super().__init__()
        self.spec = spec
        self.embedding_size = spec.width
        rows, columns = spec.compute_grid_shape(bands)
        self.patches = nn.Conv2d(1, spec.width, spec.patch_size, (spec.band_stride, spec.frame_stride))
        self.global_tokens = nn.Parameter(torch.randn(spec.global_tokens, spec.width) * 0.02)
        self.row_positions = nn.Parameter(torch.randn(rows, 1, spec.width) * 0.02)
        position_rows = rows if spec.joint_positions else 1
        self.column_positions = nn.Parameter(torch.randn(position_rows, columns, spec.width) * 0.02)
        self.blocks = nn.ModuleList(Block(spec) for _ in range(spec.blocks))
        self.norm = nn.LayerNorm(spec.width, spec.norm_eps)
        self.head_norm = nn.LayerNorm(spec.width, spec.head_norm_eps)
        self.create_heads(spec.width, class_count, detection_count, spec.detection_hidden_size)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def _embed_patches(self, frames: Tensor) -> Tensor:
        """[batch, rows, columns, width], with positions added."""
        spec = self.spec
        if frames.shape[1] > spec.window_frames:
            raise ValueError(f"the frame count ({frames.shape[1]}) exceeds window_frames ({spec.window_frames})")
        if spec.gain_blind:
            max_level = frames.mean(dim=2, keepdim=True).amax(dim=1, keepdim=True)
            # Not `clamp`: TensorRT would give it an upper bound that FP16 cannot hold.
            frames = torch.maximum(frames - max_level, frames.new_tensor(-_GAIN_INVARIANT_RANGE))
        x = self.patches(frames.transpose(1, 2)[:, None]).permute(0, 2, 3, 1)
        unused_column_count = self.column_positions.shape[1] - x.shape[2]
        offset = int(torch.randint(unused_column_count + 1, ())) if self.training else 0
        return x + (self.row_positions + self.column_positions[:, offset : offset + x.shape[2]])

    def forward(self, frames: Tensor, attention: Attention | None = None) -> tuple[Tensor, Tensor]:
        """Logits [batch, 1, class_count + detection_count] and embeddings [batch, 1, size].

        In training the size is `embedding_size`. At inference the pooled patches are appended.
        """
        spec = self.spec
        x = self._embed_patches(frames)
        rows = list(range(x.shape[1]))
        if self.training:
            rows = _sample_retained_indices(x.shape[1], spec.dropped_rows)
            x = x[:, rows][:, :, _sample_retained_indices(x.shape[2], spec.dropped_columns)]
        grid = TokenGrid(rows, x.shape[2], spec.global_tokens, spec.r, spec.v)
        # The backward pass through the sparse form's slices costs more than the skipped scores save.
        attention = attention or (masked_attention if self.training else sparse_attention)
        x = torch.cat([self.global_tokens.expand(x.shape[0], -1, -1), x.flatten(1, 2)], dim=1)
        for block in self.blocks:
            block_input = x
            x = block(x, grid, attention, globals_only=block is self.blocks[-1])
        embedding = self.head_norm(self.norm(x).mean(dim=1, keepdim=True))
        logits = self.compute_logits(embedding)
        if not self.training:  # `teach` needs the features that the patches retain and the global tokens discard
            embedding = torch.cat([embedding, _pool_patches(block_input[:, spec.global_tokens :])], dim=2)
        return logits, embedding
