"""FRITO's frequency-local attention, in its masked and its exact sparse form."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from edge_sc.engine.plugin_schema import ATTENTION
from edge_sc.models.masks import compute_frito_blocks, frito_mask
from edge_sc.models.plugin_markers import add_plugin_marker


@dataclass(frozen=True)
class TokenGrid:
    """The token layout of one forward pass: the global ones, then `columns` patches for each of the original `rows`."""

    rows: Sequence[int]
    columns: int
    globals_: int
    r: int | None
    v: int

    def get_token_slice(self, rows: range) -> slice:
        return slice(self.globals_ + rows.start * self.columns, self.globals_ + rows.stop * self.columns)


def split_heads(x: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """[batch, tokens, parts * width] to `parts` views of [batch, heads, tokens, head size]."""
    return tuple(part.unflatten(2, (heads, -1)).transpose(1, 2) for part in x.chunk(parts, dim=2))


def merge_heads(*parts: Tensor) -> Tensor:
    """Token ranges, each [batch, heads, tokens, head size], to [batch, all tokens, width]."""
    return torch.cat([part.transpose(1, 2) for part in parts], dim=1).flatten(2)


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    # The fused call exports as twice as many nodes, and on a CPU its backward pass is four times as slow.
    if not torch.onnx.is_in_onnx_export() and not (query.requires_grad and query.is_cpu):
        return functional.scaled_dot_product_attention(query, key, value, mask)
    scores = query @ key.transpose(2, 3) * query.shape[3] ** -0.5
    if mask is not None:
        scores = scores + torch.where(mask, 0.0, -torch.inf).to(scores.dtype)
    return torch.softmax(scores, dim=3) @ value


def dense_attention(qkv: Tensor, heads: int, grid: TokenGrid) -> Tensor:
    """No mask: [batch, tokens, 3 * width] to [batch, tokens, width]."""
    return merge_heads(attend(*split_heads(qkv, 3, heads)))


def masked_attention(qkv: Tensor, heads: int, grid: TokenGrid) -> Tensor:
    """Computes all scores, then applies the mask."""
    if grid.r is None:
        return dense_attention(qkv, heads, grid)
    mask = torch.from_numpy(frito_mask(len(grid.rows), grid.columns, grid.globals_, grid.r, grid.v, grid.rows))
    query, key, value = split_heads(qkv, 3, heads)
    return merge_heads(attend(query, key, value, mask.to(qkv.device)))


def sparse_attention(qkv: Tensor, heads: int, grid: TokenGrid) -> Tensor:
    """Equal to `masked_attention`, but computes only the unmasked scores."""
    rows = len(grid.rows)
    fields = {"heads": heads, "rows": rows, "columns": grid.columns, "globals_": grid.globals_}
    fields |= {"r": grid.r or rows, "v": grid.v}
    result = _attend_by_blocks(qkv, heads, grid, grid.r or max(grid.rows) + 1)
    return add_plugin_marker(
        result, [qkv], plugin=ATTENTION, fields=fields, tables={}, head_size=qkv.shape[2] // 3 // heads
    )


def _attend_by_blocks(qkv: Tensor, heads: int, grid: TokenGrid, r: int) -> Tensor:
    blocks = compute_frito_blocks(grid.rows, r, grid.v)
    if len(blocks) == 1:
        return dense_attention(qkv, heads, grid)
    query, key, value = split_heads(qkv, 3, heads)
    globals_ = slice(0, grid.globals_)

    def select_keys(x: Tensor, rows: range) -> Tensor:
        if rows.start == 0:
            return x[:, :, : grid.get_token_slice(rows).stop]
        return torch.cat([x[:, :, globals_], x[:, :, grid.get_token_slice(rows)]], dim=2)

    parts = [attend(query[:, :, globals_], key, value)]
    for block in blocks:
        queries = query[:, :, grid.get_token_slice(block.queries)]
        parts.append(attend(queries, select_keys(key, block.keys), select_keys(value, block.keys)))
    return merge_heads(*parts)
