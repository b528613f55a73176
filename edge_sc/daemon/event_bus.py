"""Best-effort, in-memory delivery of events. A slow subscriber loses events and never blocks the publisher."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

DEFAULT_QUEUE_SIZE = 1000

EventT = TypeVar("EventT")


class EventQueue(Generic[EventT]):
    """Passes events to another thread. When full, it drops the oldest."""

    def __init__(self, max_size: int = DEFAULT_QUEUE_SIZE) -> None:
        self._events: deque[EventT] = deque(maxlen=max_size)

    def put(self, event: EventT) -> None:
        self._events.append(event)

    def drain(self) -> list[EventT]:
        """Removes and returns the queued events. For one consumer; does not block."""
        return [self._events.popleft() for _ in range(len(self._events))]


class EventBus:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Replaced, never mutated, so `publish` needs no lock.
        self._subscriptions: tuple[tuple[type, Callable[[Any], object]], ...] = ()

    def publish(self, event: object) -> None:
        for event_type, handler in self._subscriptions:
            if isinstance(event, event_type):
                handler(event)

    @contextmanager
    def subscribe(self, event_type: type[EventT], handler: Callable[[EventT], object]) -> Iterator[None]:
        """`handler` runs on the publisher's thread, so it must only enqueue the event."""
        subscription = (event_type, handler)
        with self._lock:
            self._subscriptions += (subscription,)
        try:
            yield
        finally:
            with self._lock:
                self._subscriptions = tuple(other for other in self._subscriptions if other is not subscription)

    @contextmanager
    def open_queue(self, event_type: type[EventT], max_size: int = DEFAULT_QUEUE_SIZE) -> Iterator[EventQueue[EventT]]:
        queue = EventQueue[EventT](max_size)
        with self.subscribe(event_type, queue.put):
            yield queue
