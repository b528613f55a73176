"""Checks a pipe's stated sample rate against the clock. Raw PCM has no header, so the user can state a wrong one."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from edge_sc.audio.messages import AudioBlock, MessageStream, Outage, SourceMessage
from edge_sc.daemon.block_buffer import BlockBuffer
from edge_sc.daemon.clock import Clock
from edge_sc.errors import SourceError

_STANDARD_RATES_HZ = (8000, 11_025, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 88_200, 96_000, 192_000)
_STANDARD_RATE_TOLERANCE = 0.04

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RateCheckOptions:
    window_s: float = 1.5
    tolerance: float = 0.06  # above FFmpeg's catch-up rate of 5%, below the 8% between 44.1 and 48 kHz
    mismatch_count: int = 4  # consecutive windows that prove a wrong rate
    verified_window_s: float = 10.0  # once the rate has matched, so that a transient never ends a source
    max_wait_s: float = 12.0  # for the first result; then the audio passes unverified
    max_buffer_s: float = 300.0  # of audio that waits for the first result
    max_burst_s: float = 10.0  # of audio ahead of the clock in a pipe that ends or stalls before the first result


class RateMonitor:
    """Compares the audio's duration with the time it takes to arrive.

    The lead is the position minus the arrival time. Latency only lowers it, and a backlog at the start only shifts
    it, so its maximum stays constant from one window to the next if and only if the rate is right.
    """

    def __init__(self, options: RateCheckOptions) -> None:
        self._options = options
        self._position_s = 0.0
        self.is_verified = False
        self.restart_measurement()

    def restart_measurement(self) -> None:
        """After a stall, which says nothing about the rate."""
        self._window_start: tuple[float, float] | None = None  # (position_s, arrival_s)
        self._max_lead_s = -math.inf
        self._previous_max_lead_s: float | None = None
        self._mismatches: list[tuple[float, float]] = []  # (audio_s, elapsed_s) of consecutive windows
        self._is_fast = False

    def record_arrival(self, duration_s: float, arrival_s: float) -> float | None:
        """Returns the ratio of the measured to the stated rate once it is proven wrong, else None."""
        self._position_s += duration_s
        self._max_lead_s = max(self._max_lead_s, self._position_s - arrival_s)
        if self._window_start is None:
            self._window_start = (self._position_s, arrival_s)
        start_position_s, start_arrival_s = self._window_start
        elapsed_s = arrival_s - start_arrival_s
        if elapsed_s < (self._options.verified_window_s if self.is_verified else self._options.window_s):
            return None
        if self._previous_max_lead_s is not None:
            rate_error = (self._max_lead_s - self._previous_max_lead_s) / elapsed_s
            self._record_window(rate_error, self._position_s - start_position_s, elapsed_s)
        self._previous_max_lead_s = self._max_lead_s
        self._max_lead_s = -math.inf
        self._window_start = (self._position_s, arrival_s)
        if len(self._mismatches) < self._options.mismatch_count:
            return None
        total_audio_s, total_elapsed_s = np.sum(self._mismatches[1:], axis=0)  # the first may span a rate change
        return float(total_audio_s / total_elapsed_s)

    def _record_window(self, rate_error: float, audio_s: float, elapsed_s: float) -> None:
        if abs(rate_error) <= self._options.tolerance:
            self.is_verified = True
            self._mismatches.clear()
            return
        if self._is_fast != (rate_error > 0):
            self._mismatches.clear()
        self._is_fast = rate_error > 0
        self._mismatches.append((audio_s, elapsed_s))


def _find_standard_rate_hz(rate_hz: float) -> int | None:
    matches = (standard for standard in _STANDARD_RATES_HZ if abs(rate_hz / standard - 1) <= _STANDARD_RATE_TOLERANCE)
    return next(matches, None)


def _format_mismatch(stated_rate_hz: float, ratio: float) -> str:
    measured_rate_hz = _find_standard_rate_hz(stated_rate_hz * ratio) or round(stated_rate_hz * ratio, -2)
    return (
        f"the measured sample rate is about {measured_rate_hz:.0f} Hz, but --rate is {stated_rate_hz:.0f} Hz; "
        "correct --rate, --channels or --sample-format"
    )


def _refuse_burst(buffer: BlockBuffer, max_burst_s: float) -> None:
    if buffer.duration_s - buffer.elapsed_s > max_burst_s:
        raise SourceError(
            f"{buffer.duration_s:.0f} s of audio arrived in {buffer.elapsed_s:.1f} s, far above the stated sample "
            "rate; correct --rate, or omit --live for a recording"
        )


def enforce_sample_rate(
    messages: Iterable[SourceMessage], clock: Clock, options: RateCheckOptions | None = None
) -> MessageStream:
    """For a live pipe. Sets arrival times, and raises SourceError with the measured rate if the rate is wrong."""
    options = options or RateCheckOptions()
    monitor = RateMonitor(options)
    buffer: BlockBuffer | None = BlockBuffer()  # until the rate is verified, so no row is logged at a wrong one
    for message in messages:
        if isinstance(message, Outage):
            monitor.restart_measurement()
            if buffer and buffer.duration_s:
                _refuse_burst(buffer, options.max_burst_s)
                yield buffer.take_joined_block()
                buffer = None
        if not isinstance(message, AudioBlock):
            yield message
            continue
        arrival_s = clock.get_time_s()
        ratio = monitor.record_arrival(message.duration_s, arrival_s)
        if ratio is not None:
            raise SourceError(_format_mismatch(message.rate_hz, ratio))
        block = replace(message, arrived_s=arrival_s)
        if buffer is None:
            yield block
            continue
        buffer.add_block(block)
        if buffer.duration_s > options.max_buffer_s:
            _refuse_burst(buffer, options.max_burst_s)
        if monitor.is_verified or buffer.elapsed_s > options.max_wait_s:
            yield buffer.take_joined_block()
            buffer = None
    if buffer and buffer.duration_s:
        _refuse_burst(buffer, options.max_burst_s)
        yield buffer.take_joined_block()


def warn_about_sample_rate(messages: Iterable[SourceMessage], clock: Clock, source_name: str) -> MessageStream:
    """For a pipe that is not live, which may run at any speed: warns once if it is paced at another standard rate."""
    monitor: RateMonitor | None = RateMonitor(RateCheckOptions())
    for message in messages:
        if monitor and isinstance(message, AudioBlock):
            ratio = monitor.record_arrival(message.duration_s, clock.get_time_s())
            if ratio is not None:
                monitor = None
                if _find_standard_rate_hz(message.rate_hz * ratio):
                    logger.warning(
                        "%s: if this is live audio, %s", source_name, _format_mismatch(message.rate_hz, ratio)
                    )
        yield message
