"""Groups the units of a masked layer so that each group reads few features and most masked weights are skipped."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from edge_sc.models.masks import sort_units_by_frequency

# ONNX Runtime convolves directly, with no unfolded copy of the input, only in whole blocks of channels.
CHANNEL_BLOCK = 16
_GROUP_SIZES = (16, 32, 48, 64, 128)
_COPY_COST = 100  # gathering a channel costs about as much as this many multiply-adds


@dataclass(frozen=True)
class Grouping:
    """Group g computes the units `units[g]` from the features `features[g]`. -1 marks a padding slot."""

    units: np.ndarray  # [groups, units in a group]
    features: np.ndarray  # [groups, features of a group]

    def pack_vector(self, per_unit: np.ndarray) -> np.ndarray:
        """A [hidden] vector in the groups' order."""
        return np.where(self.units >= 0, per_unit[self.units], 0).reshape(-1)

    def pack_kernel(self, kernel: np.ndarray) -> np.ndarray:
        """[hidden, features, taps] to the weight of one grouped convolution."""
        is_used = (self.units >= 0)[:, :, None] & (self.features >= 0)[:, None]
        packed = kernel[self.units[:, :, None], self.features[:, None]] * is_used[..., None]
        return packed.reshape(self.units.size, self.features.shape[1], -1)

    @property
    def output_indices(self) -> np.ndarray:
        """For each unit, its channel index in the grouped convolution's output."""
        return np.argsort(self.units.reshape(-1))[np.sum(self.units < 0) :]

    @property
    def is_permuted(self) -> bool:
        return not np.array_equal(self.output_indices, np.arange(self.units.size))


def _fill_groups(mask: np.ndarray, order: np.ndarray, size: int, width: int) -> Grouping:
    """Takes the units in order, and starts a new group at `size` units or `width` features."""
    groups: list[list[int]] = [[]]
    feature_masks = [np.zeros(len(mask), bool)]
    for unit in order:
        if not mask[:, unit].any():  # a unit with no inputs fits any free slot
            open_group = next((group for group in groups if len(group) < size), None)
            if open_group is not None:
                open_group.append(unit)
                continue
        if len(groups[-1]) == size or np.sum(feature_masks[-1] | mask[:, unit]) > width:
            groups.append([])
            feature_masks.append(np.zeros(len(mask), bool))
        groups[-1].append(unit)
        feature_masks[-1] |= mask[:, unit]

    def pad_rows(rows: Iterable[Any], length: int) -> np.ndarray:
        return np.array([[*row, *[-1] * (length - len(row))] for row in rows])

    return Grouping(pad_rows(groups, size), pad_rows(map(np.flatnonzero, feature_masks), width))


def _estimate_cost(grouping: Grouping, taps: int) -> float:
    size = grouping.units.shape[1]
    # The kernel is memory-bound unless each loaded input is reused for several blocks of units.
    products = grouping.features.size * (size + CHANNEL_BLOCK / 2) * taps
    return products + _COPY_COST * (grouping.features.size + grouping.units.size * grouping.is_permuted)


def group_units(mask: np.ndarray, taps: int) -> Grouping:
    """The lowest-cost grouping of a [features, hidden] mask."""
    features, hidden = mask.shape
    min_width = -(-max(1, mask.sum(axis=0).max()) // CHANNEL_BLOCK) * CHANNEL_BLOCK
    widths = range(min_width, min(features + CHANNEL_BLOCK, min_width + max(_GROUP_SIZES) + 1), CHANNEL_BLOCK)
    orders = np.arange(hidden), sort_units_by_frequency(mask)
    candidates = (_fill_groups(mask, *arguments) for arguments in product(orders, _GROUP_SIZES, widths))
    return min(candidates, key=lambda grouping: _estimate_cost(grouping, taps))
