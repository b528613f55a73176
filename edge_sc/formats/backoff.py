"""Retry delays."""

from dataclasses import dataclass

_MAX_EXPONENT = 64  # keeps the power finite after months of failures


@dataclass(frozen=True)
class ExponentialBackoff:
    """The delay doubles with each consecutive failure. The caller counts the failures, so the count can be stored."""

    initial_delay_s: float
    max_delay_s: float

    def compute_delay_s(self, failure_count: int) -> float:
        """The delay after `failure_count` consecutive failures; `initial_delay_s` after the first."""
        exponent = min(max(failure_count - 1, 0), _MAX_EXPONENT)
        return min(self.initial_delay_s * 2.0**exponent, self.max_delay_s)
