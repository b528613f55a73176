"""The unweighted level of each hop, from the powers of the preprocessor's chunks."""

import math
from collections.abc import Sequence

NO_SIGNAL_DBFS = -200.0  # the level of a hop whose chunks are all dead
_POWER_FLOOR = 10 ** (NO_SIGNAL_DBFS / 10)


class HopLevels:
    """A sliding buffer, indexed by hop from the start of the stream."""

    def __init__(self, chunks_per_hop: float) -> None:
        self._chunks_per_hop = chunks_per_hop
        self._powers: list[float] = []
        self._first_chunk_index = 0
        self._levels_dbfs: list[float] = []
        self._first_hop_index = 0

    @property
    def hop_count(self) -> int:
        """The number of hops measured so far."""
        return self._first_hop_index + len(self._levels_dbfs)

    def add_powers(self, powers: Sequence[float], is_final: bool) -> None:
        self._powers += powers
        hop_index = self.hop_count
        while True:
            start = int(hop_index * self._chunks_per_hop) - self._first_chunk_index
            end = math.ceil((hop_index + 1) * self._chunks_per_hop) - self._first_chunk_index
            is_incomplete = end > len(self._powers)
            if start >= len(self._powers) or (is_incomplete and not is_final):
                break
            hop_powers = self._powers[start:end]
            self._levels_dbfs.append(10 * math.log10(sum(hop_powers) / len(hop_powers) + _POWER_FLOOR))
            hop_index += 1
        del self._powers[:start]
        self._first_chunk_index += start

    def get_levels(self, hop_index: int, radius: int) -> tuple[float, float, float]:
        """Returns the hop's level, the next hop's level, and the maximum within `radius` hops."""
        levels = self._levels_dbfs
        offset = hop_index - self._first_hop_index
        has_next = radius > 0 and offset + 1 < len(levels)
        next_level = levels[offset + 1] if has_next else NO_SIGNAL_DBFS
        max_level = max(levels[max(0, offset - radius) : offset + radius + 1])
        return levels[offset], next_level, max_level

    def discard_hops_before(self, hop_index: int) -> None:
        if hop_index > self._first_hop_index:
            del self._levels_dbfs[: hop_index - self._first_hop_index]
            self._first_hop_index = hop_index
