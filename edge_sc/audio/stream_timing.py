"""Timing for HTTP streams, which start with a backlog of past audio and may deliver the rest in bursts.

The backlog (Icecast's burst on connect, or HLS's newest segment) predates the connection. Passing it on would date
audio in the future, and would repeat audio after a reconnect.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from edge_sc.audio.messages import AudioBlock

_MIN_PAUSE_S = 0.25  # a read that blocks for this long has reached the live edge
_MAX_BACKLOG_READ_S = 1.0  # for continuous streams, whose reads never block for long
_MAX_SEGMENT_READ_S = 10.0
_MIN_BURST_LIMIT_S = 6.0
_MAX_CLOCK_DRIFT = 2e-4  # of the sender's sample clock

TimeFunction = Callable[[], float]


def _discard_backlog(
    blocks: Iterator[AudioBlock], max_read_s: float, get_time_s: TimeFunction
) -> tuple[AudioBlock | None, float, float]:
    """Returns the first live block, the duration of the backlog, and the time at which the backlog ended."""
    start_s = get_time_s()
    end_s = start_s
    backlog_s = 0.0
    for block in blocks:
        now_s = get_time_s()
        if backlog_s and (now_s - end_s >= _MIN_PAUSE_S or now_s - start_s >= max_read_s):
            return block, backlog_s, end_s
        end_s = now_s
        backlog_s += block.duration_s
    return None, backlog_s, end_s


def skip_backlog(blocks: Iterator[AudioBlock], get_time_s: TimeFunction = time.monotonic) -> Iterator[AudioBlock]:
    first_block, _, _ = _discard_backlog(blocks, _MAX_BACKLOG_READ_S, get_time_s)
    if first_block:
        yield first_block
        yield from blocks


def track_segment_latency(
    blocks: Iterator[AudioBlock], get_time_s: TimeFunction = time.monotonic
) -> Iterator[AudioBlock]:
    """Skips the backlog of a segmented stream, and sets `latency_s` so that a burst's blocks are dated consecutively.

    Audio cannot arrive before it was recorded, so the minimum of arrival time minus position maps positions to times.
    """
    block, max_segment_s, block_end_s = _discard_backlog(blocks, _MAX_SEGMENT_READ_S, get_time_s)
    previous_arrival_s = block_end_s
    while block:
        now_s = get_time_s()
        max_segment_s = max(max_segment_s, now_s - previous_arrival_s)
        previous_arrival_s = now_s
        block_end_s = min(now_s, block_end_s + block.duration_s * (1 + _MAX_CLOCK_DRIFT))
        yield replace(block, latency_s=now_s - block_end_s, max_burst_s=max(_MIN_BURST_LIMIT_S, 2 * max_segment_s))
        block = next(blocks, None)
