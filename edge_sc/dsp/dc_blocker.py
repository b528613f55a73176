"""Removes each channel's DC offset without filtering the signal.

The estimate is held for as long as it lies within the range of the last second's chunk means, and otherwise moves
to the nearest end of that range. Audio makes the means straddle the true offset, so the estimate rarely moves, and
low frequencies keep their level. A spike only widens the range. A step or a drift is followed within a second.
"""

from collections import deque
from functools import lru_cache
from typing import NamedTuple

import numpy as np

_WINDOW_CHUNKS = 8


class OffsetChange(NamedTuple):
    channel_index: int
    chunk_index: int
    delta: float


@lru_cache(maxsize=16)
def create_fade_out(size: int) -> np.ndarray:
    """A raised cosine from 1 to 0."""
    return (0.5 + 0.5 * np.cos(np.pi * np.arange(size) / size)).astype(np.float32)


class DcBlocker:
    def __init__(self, first_chunk: np.ndarray) -> None:
        """`first_chunk` is [channels, size]. Its mean, limited to the interquartile range, is the first estimate."""
        size = first_chunk.shape[1]
        quartile_ranks = [size // 4, 3 * size // 4]
        lower, upper = np.partition(first_chunk, quartile_ranks)[:, quartile_ranks].T
        means = first_chunk.mean(axis=1, dtype=np.float64).astype(np.float32)
        self._offsets: list[float] = means.clip(lower, upper).tolist()
        self._recent_means: list[deque[float]] = [deque(maxlen=_WINDOW_CHUNKS) for _ in self._offsets]

    def subtract_offsets(self, chunks: np.ndarray) -> tuple[np.ndarray, list[OffsetChange]]:
        """Subtracts one offset from each of [channels, chunks, size], in place.

        Returns the remaining means [channels, chunks], and the changes of offset for `smooth_offset_changes`.
        """
        means = np.einsum("cni->cn", chunks) / chunks.shape[2]
        changes: list[OffsetChange] = []
        offsets = np.array(
            [self._track_offset(index, channel_means, changes) for index, channel_means in enumerate(means.tolist())],
            np.float32,
        )
        chunks -= offsets[..., None]
        return means - offsets, changes

    def _track_offset(self, channel_index: int, means: list[float], changes: list[OffsetChange]) -> list[float]:
        recent_means = self._recent_means[channel_index]
        offset = self._offsets[channel_index]
        offsets = []
        for chunk_index, mean in enumerate(means):
            recent_means.append(mean)
            if len(recent_means) == _WINDOW_CHUNKS:
                new_offset = max(offset, min(recent_means)) if mean > offset else min(offset, max(recent_means))
                if new_offset != offset:
                    changes.append(OffsetChange(channel_index, chunk_index, new_offset - offset))
                    offset = new_offset
            offsets.append(offset)
        self._offsets[channel_index] = offset
        return offsets


def smooth_offset_changes(chunks: np.ndarray, changes: list[OffsetChange]) -> None:
    """Spreads each change over its chunk, in place, since a step would be an audible click."""
    for change in changes:
        chunks[change.channel_index, change.chunk_index] += change.delta * create_fade_out(chunks.shape[2])
