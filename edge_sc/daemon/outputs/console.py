"""Prints rows and log messages on background threads, so that a blocked terminal or pipe stalls nothing."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler, QueueListener
from typing import Any

from edge_sc.daemon.event_bus import DEFAULT_QUEUE_SIZE, EventBus
from edge_sc.daemon.events import DetectionEnded, SegmentClosed
from edge_sc.errors import StorageError

_REPEAT_INTERVAL_S = 600.0
_MAX_TRACKED_WARNINGS = 1000
_SHUTDOWN_TIMEOUT_S = 5.0

PrintRow = Callable[[Any], object]  # takes a `LogRow` or a `DetectionRow`

logger = logging.getLogger(__name__)


class RepeatFilter(logging.Filter):
    """Suppresses a warning that repeats within ten minutes, and appends the count when it passes again."""

    def __init__(self, get_time_s: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._get_time_s = get_time_s
        self._lock = threading.Lock()
        self._warnings: dict[str, tuple[float, int]] = {}  # (time passed, count suppressed since), least recent first

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        message = record.getMessage()
        time_s = self._get_time_s()
        with self._lock:
            passed_time_s, suppressed_count = self._warnings.pop(message, (time_s - _REPEAT_INTERVAL_S - 1, 0))
            is_suppressed = time_s - passed_time_s < _REPEAT_INTERVAL_S
            self._warnings[message] = (passed_time_s, suppressed_count + 1) if is_suppressed else (time_s, 0)
            if len(self._warnings) > _MAX_TRACKED_WARNINGS:
                del self._warnings[next(iter(self._warnings))]
        if suppressed_count and not is_suppressed:
            record.msg = f"{message} ({suppressed_count + 1} times)"
            record.args = ()
        return not is_suppressed


class _DroppingQueueHandler(QueueHandler):
    def enqueue(self, record: Any) -> None:
        with suppress(queue.Full):
            self.queue.put_nowait(record)


class _BlockingQueueListener(QueueListener):
    def enqueue_sentinel(self) -> None:
        """Waits for a free slot; the base class raises on a full queue."""
        self.queue.put(None)  # type: ignore[attr-defined]


class _RowListener(_BlockingQueueListener):
    def __init__(self, events: "queue.Queue[Any]", print_row: PrintRow, on_broken_pipe: Callable[[], None]) -> None:
        super().__init__(events)
        self._print_row = print_row
        self._on_broken_pipe = on_broken_pipe
        self.error: OSError | None = None

    def handle(self, event: Any) -> None:
        try:
            self._print_row(event.row)
        except BrokenPipeError:
            self._on_broken_pipe()
        except OSError as error:  # redirected to a full disk, which must not stop the daemon
            if self.error is None:
                logger.warning("Cannot write to standard output: %s", error.strerror)
            self.error = error


@contextmanager
def _run_listener(listener: QueueListener, shutdown_timeout_s: float | None) -> Iterator[None]:
    listener.start()
    try:
        yield
    finally:
        stopping_thread = threading.Thread(target=listener.stop, daemon=True)  # `stop` has no timeout
        stopping_thread.start()
        stopping_thread.join(shutdown_timeout_s)


@contextmanager
def queue_log_messages(root_logger: logging.Logger, repeat_filter: RepeatFilter | None = None) -> Iterator[None]:
    """Moves the logger's handlers to a background thread. Messages that overflow the queue are dropped."""
    records: queue.Queue[Any] = queue.Queue(DEFAULT_QUEUE_SIZE)
    queue_handler = _DroppingQueueHandler(records)
    queue_handler.addFilter(repeat_filter or RepeatFilter())
    handlers = root_logger.handlers
    with _run_listener(_BlockingQueueListener(records, *handlers, respect_handler_level=True), _SHUTDOWN_TIMEOUT_S):
        root_logger.handlers = [queue_handler]
        try:
            yield
        finally:
            root_logger.handlers = handlers


@contextmanager
def print_rows(
    event_bus: EventBus,
    event_type: type[SegmentClosed | DetectionEnded],
    print_row: PrintRow,
    on_broken_pipe: Callable[[], None],
    is_lossless: bool,
) -> Iterator[None]:
    """Raises StorageError on exit if a write failed. Unless `is_lossless`, a slow reader loses rows."""
    events: queue.Queue[Any] = queue.Queue(0 if is_lossless else DEFAULT_QUEUE_SIZE)
    listener = _RowListener(events, print_row, on_broken_pipe)
    with (
        _run_listener(listener, None if is_lossless else _SHUTDOWN_TIMEOUT_S),
        event_bus.subscribe(event_type, _DroppingQueueHandler(events).enqueue),
    ):
        yield
    if listener.error:
        raise StorageError("standard output is incomplete") from listener.error
