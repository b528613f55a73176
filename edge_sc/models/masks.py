"""The connectivity masks of MCLNN and FRITO. Does not import torch."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np


def mclnn_mask(features: int, hidden: int, bandwidth: int, overlap: int) -> np.ndarray:
    """[features, hidden]: in column-major order, a run of `bandwidth` ones starts every period."""
    if not 1 <= bandwidth <= features or overlap > bandwidth:
        raise ValueError(f"bandwidth ({bandwidth}) must be in [1, {features}] and at least overlap ({overlap})")
    position = np.arange(features)[:, None] + np.arange(hidden) * features
    return position % (features + bandwidth - overlap) < bandwidth


def sort_units_by_frequency(mask: np.ndarray) -> np.ndarray:
    """The units of a [features, hidden] mask, in the order of their bands' starts. Empty units come last."""
    starts = mask & ~np.roll(mask, 1, axis=0)  # a band that wraps around starts near the top
    return np.argsort(np.where(mask.any(axis=0), starts.argmax(axis=0), len(mask)), kind="stable")


def _assign_row_clusters(rows: Sequence[int], r: int, v: int) -> np.ndarray:
    if r < 1 or v < 1:
        raise ValueError(f"r and v must be at least 1, not {r} and {v}")
    # After patchout the remaining clusters are renumbered.
    return np.unique(np.asarray(rows) // r, return_inverse=True)[1]


def frito_mask(
    rows: int, columns: int, globals_: int, r: int, v: int, kept_rows: Sequence[int] | None = None
) -> np.ndarray:
    """[queries, keys]: the global tokens first, then the patches row by row from the lowest frequency."""
    clusters = np.repeat(_assign_row_clusters(range(rows) if kept_rows is None else kept_rows, r, v), columns)
    local = np.abs(clusters[:, None] - clusters) < v
    return np.pad(local, (globals_, 0), constant_values=True)


class RowBlock(NamedTuple):
    """Rows of queries that share one range of rows of keys."""

    queries: range
    keys: range


def compute_frito_blocks(kept_rows: Sequence[int], r: int, v: int) -> list[RowBlock]:
    """The same rule as `frito_mask`, as ranges of indices into `kept_rows`."""
    clusters = _assign_row_clusters(kept_rows, r, v)
    lows = np.searchsorted(clusters, clusters - v, side="right").tolist()
    highs = np.searchsorted(clusters, clusters + v, side="left").tolist()
    blocks = []
    start = 0
    for (low, high), members in groupby(zip(lows, highs, strict=True)):
        end = start + len(list(members))
        blocks.append(RowBlock(range(start, end), range(low, high)))
        start = end
    return blocks
