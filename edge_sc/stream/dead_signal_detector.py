"""Distinguishes a muted or broken input from the digital silence in edited recordings."""

from dataclasses import dataclass

from edge_sc.stream.hop_levels import NO_SIGNAL_DBFS


@dataclass(frozen=True)
class DeadSignalOptions:
    """A stream with no signal at all is dead whatever its length. These cover streams that have some."""

    min_duration_s: float = 30.0  # edited recordings contain digital silence too, but for less than this
    # A dead recorder may click as it starts each file. Signal in the first `max_startup_s` is taken for such a click
    # if the rest of the stream has none and lasts longer than `min_after_startup_s`, unlike a zero-padded clip.
    max_startup_s: float = 1.0
    min_after_startup_s: float = 5.0


class DeadSignalDetector:
    """Counts consecutive hops with no signal: zeros, a constant, or only toggling least significant bits."""

    def __init__(self, hop_s: float, options: DeadSignalOptions) -> None:
        self._hop_s = hop_s
        self._options = options
        self._total_hop_count = 0
        self.dead_hop_count = 0  # in the current run
        self.is_dead = False

    def add_level(self, level_dbfs: float) -> None:
        self._total_hop_count += 1
        self.dead_hop_count = self.dead_hop_count + 1 if level_dbfs <= NO_SIGNAL_DBFS else 0
        self.is_dead = self.dead_hop_count * self._hop_s > self._options.min_duration_s

    def close(self) -> None:
        """Applies the rules that need the whole stream."""
        if self.is_dead or not self.dead_hop_count:
            return
        signal_end_s = (self._total_hop_count - self.dead_hop_count) * self._hop_s
        is_startup_click = (
            signal_end_s <= self._options.max_startup_s
            and self.dead_hop_count * self._hop_s > self._options.min_after_startup_s
        )
        self.is_dead = signal_end_s == 0 or is_startup_click
