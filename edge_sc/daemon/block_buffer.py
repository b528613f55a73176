"""Holds a live source's blocks while their timing is in doubt."""

import math
from dataclasses import replace

import numpy as np

from edge_sc.audio.messages import AudioBlock


class BlockBuffer:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._blocks: list[AudioBlock] = []
        self._first_arrival_s = 0.0
        self._origin_s = math.inf  # the estimated capture time of the first sample
        self.duration_s = 0.0
        self.elapsed_s = 0.0  # from the first arrival to the last

    def add_block(self, block: AudioBlock) -> None:
        assert block.arrived_s is not None
        if not self._blocks:
            self._first_arrival_s = block.arrived_s
        self._blocks.append(block)
        self.duration_s += block.duration_s
        self.elapsed_s = block.arrived_s - self._first_arrival_s
        self._origin_s = min(self._origin_s, block.arrived_s - self.duration_s)

    def take_joined_block(self) -> AudioBlock:
        """Empties the buffer. The result is dated by the block that had the least latency."""
        samples = np.concatenate([block.samples for block in self._blocks])
        joined_block = replace(self._blocks[0], samples=samples, arrived_s=self._origin_s + self.duration_s)
        self._reset()
        return joined_block
