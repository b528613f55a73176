"""Delivers the outbox to one sink, at least once, on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from edge_sc.daemon.clock import UtcConverter
from edge_sc.daemon.event_bus import EventBus
from edge_sc.daemon.events import MessagesCommitted
from edge_sc.daemon.watchdog import Watchdog
from edge_sc.daemon.write_buffer import WriteBuffer
from edge_sc.errors import UserError
from edge_sc.formats.backoff import ExponentialBackoff
from edge_sc.scenelog.database import open_read_only
from edge_sc.scenelog.outbox import DeliveryResult, PendingMessage, has_messages, read_due_messages

_DRAIN_POLL_INTERVAL_S = 0.05
_JOIN_MARGIN_S = 1.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeliveryOptions:
    """Expiry is a property of each message: see `OutboxMessage.expires_s`."""

    batch_size: int = 500
    timeout_s: float = 10.0  # for one batch
    backoff: ExponentialBackoff = field(default=ExponentialBackoff(initial_delay_s=1.0, max_delay_s=300.0))
    is_round_robin: bool = False  # see `read_due_messages`
    poll_interval_s: float = 1.0  # for retries; a new message wakes the thread
    idle_interval_s: float = 10.0  # replaces `poll_interval_s` while the sink has no message
    shutdown_timeout_s: float = 5.0  # what is undelivered by then waits for the next run


class Sink(Protocol):
    @property
    def name(self) -> str:
        """Stored in the outbox, so it contains no secret."""

    def is_ready(self) -> bool:
        """While False, no delivery is attempted and the back-off does not grow."""

    def send_messages(self, messages: Sequence[PendingMessage], timeout_s: float) -> Collection[str]:
        """Returns within `timeout_s`, with the `event_uid` of each message that needs no further attempt."""


class DeliveryThread:
    """Reads the log, but leaves writing the results to the log writer thread."""

    def __init__(
        self,
        sink: Sink,
        log_path: Path,
        buffer: WriteBuffer,
        utc: UtcConverter,
        options: DeliveryOptions | None = None,
        request_flush: Callable[[], object] = lambda: None,
    ) -> None:
        """`request_flush` is called when `buffer` has new results. A kill before their commit repeats the messages."""
        self._request_flush = request_flush
        self._sink = sink
        self._log_path = log_path
        self._buffer = buffer
        self._utc = utc
        self._options = options or DeliveryOptions()
        self._wake_event = threading.Event()
        self._shutdown_deadline_s: float | None = None
        self._thread: threading.Thread | None = None
        self._is_idle = False

    def deliver_batch(self, timeout_s: float) -> int:
        """Attempts the oldest due messages, and returns how many there were."""
        messages = self._read_messages()
        if not messages:
            return 0
        finished_uids = {message.event_uid for message in messages if message.payload is None}
        try:
            finished_uids.update(self._sink.send_messages([item for item in messages if item.payload], timeout_s))
        except Exception as error:  # must not end the thread; its message may contain a secret URL
            logger.warning("Delivery to %s failed with %s; retrying", self._sink.name, type(error).__name__)
        self._buffer.add_delivery_results(
            [self._create_result(message, message.event_uid in finished_uids) for message in messages]
        )
        if finished_uids:
            self._request_flush()
        return len(messages)

    def start(self, watchdog: Watchdog) -> None:
        self._thread = threading.Thread(target=self._run_delivery_loop, args=[watchdog], name="delivery", daemon=True)
        self._thread.start()

    def handle_commit(self, event: MessagesCommitted) -> None:
        if self._sink.name in event.sinks:
            self._is_idle = False
            self._wake_event.set()

    def request_stop(self) -> None:
        self._shutdown_deadline_s = time.monotonic() + self._options.shutdown_timeout_s
        self._wake_event.set()

    def join(self) -> None:
        """Abandons an attempt that outlasts the shutdown timeout; its message stays in the outbox."""
        if self._thread and self._shutdown_deadline_s:
            self._thread.join(max(0.0, self._shutdown_deadline_s + _JOIN_MARGIN_S - time.monotonic()))

    def _read_messages(self) -> list[PendingMessage]:
        # Read before the log: a result leaves the buffer only after its commit.
        results = self._buffer.get_delivery_results()
        options = self._options
        self._is_idle = False
        with suppress(UserError), open_read_only(self._log_path) as connection:  # the writer reports log errors
            self._is_idle = not has_messages(connection, self._sink.name)
            now_us = self._utc.get_time_us()
            return read_due_messages(
                connection, self._sink.name, now_us, options.batch_size, results, options.is_round_robin
            )
        return []

    def _create_result(self, message: PendingMessage, is_acknowledged: bool) -> DeliveryResult:
        if is_acknowledged:
            return DeliveryResult(message.sink, message.event_uid)
        delay_s = self._options.backoff.compute_delay_s(message.attempt_count + 1)
        return DeliveryResult(message.sink, message.event_uid, self._utc.get_time_us() + round(delay_s * 1e6))

    def _run_delivery_loop(self, watchdog: Watchdog) -> None:
        options = self._options
        with watchdog.monitor_thread(f"delivery to {self._sink.name} from {self._log_path}") as send_heartbeat:
            while self._shutdown_deadline_s is None:
                send_heartbeat()
                if not self._sink.is_ready() or not self.deliver_batch(options.timeout_s):
                    self._wake_event.wait(options.idle_interval_s if self._is_idle else options.poll_interval_s)
                    self._wake_event.clear()
            self._drain_outbox(self._shutdown_deadline_s)

    def _drain_outbox(self, deadline_s: float) -> None:
        while time.monotonic() < deadline_s and self._read_messages():
            if self._sink.is_ready():
                self.deliver_batch(min(self._options.timeout_s, deadline_s - time.monotonic()))
            else:
                time.sleep(_DRAIN_POLL_INTERVAL_S)


@contextmanager
def run_deliveries(deliveries: Sequence[DeliveryThread], event_bus: EventBus, watchdog: Watchdog) -> Iterator[None]:
    """On exit all drain the outbox in parallel. The caller then flushes the last results to the log."""
    with ExitStack() as stack:
        for delivery in deliveries:
            stack.enter_context(event_bus.subscribe(MessagesCommitted, delivery.handle_commit))
            stack.callback(delivery.join)
            delivery.start(watchdog)
        for delivery in deliveries:
            stack.callback(delivery.request_stop)
        yield
