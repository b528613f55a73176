"""Maps positions in a live source's audio to the daemon's clock.

A sound card's sample rate is off by up to about 100 ppm, which is 13 minutes in three months. Blocks arrive with
varying latency but never early, so the minimum latency in a window estimates the true capture time.
"""

import math
from collections import deque

_WINDOW_S = 10.0
_MAX_WINDOW_COUNT = 64  # longer than the segmenter ever backdates a boundary
MAX_LATENESS_S = 1.0  # more is not drift, but a backlog or lost samples
_MAX_CORRECTION_S = 0.9 * _WINDOW_S  # in one window; keeps the mapping strictly increasing
_DRIFT_INTERVAL_S = 3600.0


class SampleClock:
    """A piecewise linear function from position to clock time."""

    def __init__(self, origin_s: float) -> None:
        self._knots = deque([(0.0, origin_s)], maxlen=2 * _MAX_WINDOW_COUNT)  # (position_s, clock_s)
        self._window_end_s = _WINDOW_S
        self._min_offset_s = math.inf
        self._drift_reference: tuple[float, float] | None = None  # (position_s, offset_s)
        self._drift_ppm: float | None = None

    def to_clock_s(self, position_s: float) -> float:
        end_position_s, end_clock_s = self._knots[-1]
        if position_s >= end_position_s:
            return end_clock_s + position_s - end_position_s
        for start_position_s, start_clock_s in reversed(self._knots):  # nearly always ends at the second knot
            if position_s >= start_position_s:
                slope = (end_clock_s - start_clock_s) / (end_position_s - start_position_s)
                return start_clock_s + slope * (position_s - start_position_s)
            end_position_s, end_clock_s = start_position_s, start_clock_s
        return end_clock_s

    def take_drift_ppm(self) -> float | None:
        """A new measurement about once an hour, else None. Positive if the source runs fast."""
        drift_ppm = self._drift_ppm
        self._drift_ppm = None
        return drift_ppm

    def record_arrival(self, position_s: float, arrival_s: float) -> None:
        """Changes the mapping only after `position_s`, so times already returned stay valid."""
        self._min_offset_s = min(self._min_offset_s, arrival_s - position_s)
        if position_s < self._window_end_s:
            return
        offset_s = self._min_offset_s
        self._min_offset_s = math.inf
        self._window_end_s = position_s + _WINDOW_S
        clock_s = self.to_clock_s(position_s)
        lateness_s = position_s + offset_s - clock_s
        if lateness_s > MAX_LATENESS_S:
            return
        self._knots.append((position_s, clock_s))
        self._knots.append((self._window_end_s, clock_s + _WINDOW_S + max(lateness_s, -_MAX_CORRECTION_S)))
        self._measure_drift(position_s, offset_s)

    def _measure_drift(self, position_s: float, offset_s: float) -> None:
        if self._drift_reference is None:
            self._drift_reference = (position_s, offset_s)
        reference_position_s, reference_offset_s = self._drift_reference
        interval_s = position_s - reference_position_s
        if interval_s >= _DRIFT_INTERVAL_S:
            self._drift_ppm = 1e6 * (reference_offset_s - offset_s) / interval_s
            self._drift_reference = (position_s, offset_s)
