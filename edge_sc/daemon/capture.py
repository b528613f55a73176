"""Keeps a live source open, on a thread that only reads, timestamps, queues and reconnects."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from edge_sc.audio.messages import AudioBlock, ConnectFunction, MessageStream, Outage, SourceMessage
from edge_sc.daemon.clock import Clock
from edge_sc.errors import UserError
from edge_sc.formats.backoff import ExponentialBackoff
from edge_sc.labels import GapCause

_IDLE_TIMEOUT_S = 0.5
_TOLERANCE_S = 1e-6  # for the rounding in sums of durations


@dataclass(frozen=True)
class CaptureOptions:
    max_queue_s: float = 10.0  # of audio that waits for the worker; the excess is an `overload` gap
    max_queue_size: int = 200
    min_block_s: float = 0.2  # shorter blocks are joined, as each has the same fixed cost
    max_join_s: float = 0.75  # upper limit of the duration that the consumer can wait for
    min_healthy_s: float = 5.0  # of audio in one connection; resets the back-off
    reconnect_backoff: ExponentialBackoff = field(default=ExponentialBackoff(initial_delay_s=0.5, max_delay_s=10.0))


def _join_blocks(blocks: list[AudioBlock]) -> AudioBlock:
    """The result has the timestamps of the last block."""
    if len(blocks) == 1:
        return blocks[0]
    return replace(blocks[-1], samples=np.concatenate([block.samples for block in blocks]))


class LiveCapture:
    def __init__(
        self,
        connect: ConnectFunction,
        clock: Clock,
        stop_event: threading.Event,
        is_fatal: Callable[[UserError], bool] = lambda _: False,
        options: CaptureOptions | None = None,
    ) -> None:
        """A UserError from `connect` ends the capture if `is_fatal` says so; any other failure is an outage."""
        self._connect = connect
        self._clock = clock
        self._stop_event = stop_event
        self._is_fatal = is_fatal
        self._options = options or CaptureOptions()
        self._condition = threading.Condition()
        self._queue: deque[AudioBlock | Outage] = deque()
        self.queued_s = 0.0
        self._min_duration_s = 0.0  # of queued audio that wakes the consumer
        self._max_burst_s = 0.0
        self._is_dropping = False
        self._has_ended = False
        self._error: BaseException | None = None
        self._partial_blocks: list[AudioBlock] = []
        self._connection_audio_s = 0.0

    def read_messages(self, get_min_duration_s: Callable[[], float] = lambda: 0.0) -> MessageStream:
        """Yields None while idle. After the stop event, it still yields what is already queued.

        `get_min_duration_s` returns how much audio the consumer needs next. It is not woken for less, because most of
        a block's cost is that of refilling the CPU's caches.
        """
        thread = threading.Thread(target=self._run_capture_loop, name="capture", daemon=True)
        thread.start()
        while True:
            with self._condition:
                self._min_duration_s = min(get_min_duration_s(), self._options.max_join_s) - _TOLERANCE_S
                self._condition.wait_for(self._is_ready, _IDLE_TIMEOUT_S + self._min_duration_s)
                message = self._take_message()
                if message is None and self._is_done():
                    break
            yield message
        thread.join(_IDLE_TIMEOUT_S)
        if self._error:
            raise self._error

    def _is_ready(self) -> bool:
        if self._queue and self.queued_s >= self._min_duration_s:
            return True
        return self._is_done() or any(isinstance(message, Outage) for message in self._queue)

    def _take_message(self) -> SourceMessage:
        """Joins consecutive blocks until they last `_min_duration_s`."""
        blocks = []
        duration_s = 0.0
        while self._queue and isinstance(self._queue[0], AudioBlock):
            blocks.append(self._queue[0])
            duration_s += self._queue[0].duration_s
            self._queue.popleft()
            if duration_s >= self._min_duration_s:
                break
        self.queued_s -= duration_s
        if blocks:
            return _join_blocks(blocks)
        return self._queue.popleft() if self._queue else None

    def _is_done(self) -> bool:
        return self._has_ended or self._stop_event.is_set()

    def _is_queue_full(self) -> bool:
        max_queue_s = self._options.max_queue_s + self._max_burst_s
        max_queue_size = self._options.max_queue_size + self._max_burst_s / self._options.min_block_s
        return self.queued_s > max_queue_s or len(self._queue) > max_queue_size

    def _enqueue_message(self, message: AudioBlock | Outage) -> None:
        """After an overflow it drops until the queue is empty: one long gap is more useful than many short ones."""
        with self._condition:
            if self._is_dropping and self._queue:
                return
            self._is_dropping = self._is_queue_full()
            if self._is_dropping:
                message = Outage(GapCause.OVERLOAD, "inference is slower than real time; try --model light")
            self._queue.append(message)
            if isinstance(message, AudioBlock):
                self.queued_s += message.duration_s
            if self._is_ready():
                self._condition.notify()

    def _add_block(self, block: AudioBlock) -> None:
        if block.arrived_s is None:
            block = replace(block, arrived_s=self._clock.get_time_s() - block.latency_s)
        self._max_burst_s = block.max_burst_s
        self._partial_blocks.append(block)
        if sum(len(part.samples) for part in self._partial_blocks) >= self._options.min_block_s * block.rate_hz:
            self._flush_blocks()

    def _flush_blocks(self) -> None:
        if not self._partial_blocks:
            return
        block = _join_blocks(self._partial_blocks)
        self._partial_blocks = []
        self._connection_audio_s += block.duration_s
        self._enqueue_message(block)

    def _read_connection(self) -> None:
        try:
            with closing(self._connect()) as messages:
                for message in messages:
                    if isinstance(message, Outage):
                        self._flush_blocks()
                        self._enqueue_message(message)
                    elif message and len(message.samples):
                        self._add_block(message)
                    if self._stop_event.is_set():
                        return
        finally:
            self._flush_blocks()

    def _read_until_outage(self) -> Outage | None:
        """Returns None if the source has ended."""
        try:
            self._read_connection()
        except Outage as outage:
            return Outage(outage.cause, str(outage))  # a copy, because the traceback references audio
        except UserError as error:
            if self._is_fatal(error):
                raise
            return Outage(GapCause.DEVICE_MISSING, str(error))
        except Exception as error:  # must not end the other sources; its message may contain a password
            return Outage(GapCause.DEVICE_MISSING, f"reading the source failed with {type(error).__name__}")
        return None

    def _run_capture_loop(self) -> None:
        failure_count = 0
        try:
            while not self._stop_event.is_set():
                self._connection_audio_s = 0.0
                outage = self._read_until_outage()
                if outage is None:
                    break
                self._enqueue_message(outage)
                failure_count = 1 if self._connection_audio_s >= self._options.min_healthy_s else failure_count + 1
                delay_s = self._options.reconnect_backoff.compute_delay_s(failure_count)
                self._clock.wait_for_event(self._stop_event, delay_s)
        except BaseException as error:
            self._error = error
        with self._condition:
            self._has_ended = True
            self._condition.notify()
