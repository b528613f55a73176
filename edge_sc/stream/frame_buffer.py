"""The recent log-mel frames of a stream."""

from collections import deque

import numpy as np


class FrameBuffer:
    """Keeps references to blocks of frames, so appending copies nothing. Indices count from the stream's start."""

    def __init__(self, bands: int, padding_value: float) -> None:
        self._bands = bands
        self._padding_value = padding_value
        self._blocks: deque[tuple[int, np.ndarray]] = deque()  # the index of each block's first frame, and the block
        self.frame_count = 0

    def append_frames(self, frames: np.ndarray) -> None:
        if len(frames):
            self._blocks.append((self.frame_count, frames))
            self.frame_count += len(frames)

    def discard_frames_before(self, frame_index: int) -> None:
        while len(self._blocks) > 1 and self._blocks[1][0] <= frame_index:
            self._blocks.popleft()

    def copy_frames(self, start: int, end: int) -> np.ndarray:
        """Returns [end - start, bands], padded beyond both ends of the stream."""
        frames = np.full((end - start, self._bands), self._padding_value, np.float32)
        for block_start, block in self._blocks:
            first = max(start, block_start)
            last = min(end, block_start + len(block))
            if first < last:
                frames[first - start : last - start] = block[first - block_start : last - block_start]
        return frames
