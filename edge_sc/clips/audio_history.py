"""The recent audio of one stream."""

from collections import deque

import numpy as np


class AudioHistory:
    """Times are seconds from the first sample ever appended."""

    def __init__(self, rate_hz: float) -> None:
        self._rate_hz = rate_hz
        self._blocks: deque[np.ndarray] = deque()
        self._start_index = 0
        self._end_index = 0

    @property
    def start_s(self) -> float:
        return self._start_index / self._rate_hz

    @property
    def end_s(self) -> float:
        return self._end_index / self._rate_hz

    def append_block(self, samples: np.ndarray) -> None:
        if len(samples):
            self._blocks.append(samples)
            self._end_index += len(samples)

    def discard_blocks(self, before_s: float) -> None:
        while self._blocks and self._start_index + len(self._blocks[0]) < before_s * self._rate_hz:
            self._start_index += len(self._blocks.popleft())

    def read_span(self, start_s: float, end_s: float) -> np.ndarray:
        start_offset = round(start_s * self._rate_hz) - self._start_index
        end_offset = round(end_s * self._rate_hz) - self._start_index
        chunks = [np.empty(0, np.float32)]
        for block in self._blocks:
            if end_offset > 0 and start_offset < len(block):
                chunks.append(block[max(0, start_offset) : end_offset])
            start_offset -= len(block)
            end_offset -= len(block)
        return np.concatenate(chunks)
