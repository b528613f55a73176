"""Delivers one endless message stream to several threads. It has no thread: an idle subscriber reads for all."""

import threading
from collections import deque
from collections.abc import Callable

from edge_sc.audio.messages import MessageStream, SourceMessage


class Subscription:
    def __init__(self, fan_out: "FanOut") -> None:
        self._fan_out = fan_out
        self.queue: deque[SourceMessage] = deque()

    def read_message(self) -> SourceMessage:
        """Raises the stream's error after the messages that preceded it."""
        self._fan_out.wait_for_message(self)
        return self.queue.popleft()

    def close(self) -> None:
        self._fan_out.unsubscribe(self)


class FanOut:
    def __init__(self, messages: MessageStream, release_source: Callable[[], None]) -> None:
        """`release_source` is called once: when `messages` raises, or when the last subscription is closed."""
        self._messages = messages
        self._release_source = release_source
        self._condition = threading.Condition()
        self._subscriptions: list[Subscription] = []
        self._is_reading = False
        self._is_closed = False
        self._error: BaseException | None = None

    def subscribe(self) -> Subscription | None:
        """None if the source has been released."""
        with self._condition:
            if self._is_closed:
                return None
            subscription = Subscription(self)
            self._subscriptions.append(subscription)
            return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        with self._condition:
            self._subscriptions.remove(subscription)
            if not self._subscriptions:
                self._close()

    def _close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._release_source()

    def wait_for_message(self, subscription: Subscription) -> None:
        with self._condition:
            self._condition.wait_for(lambda: subscription.queue or not self._is_reading)
            if subscription.queue:
                return
            if self._error:
                raise self._error
            self._is_reading = True
        self._read_next_message()

    def _read_next_message(self) -> None:
        try:
            message = next(self._messages)
            with self._condition:
                for subscription in self._subscriptions:
                    subscription.queue.append(message)
        except BaseException as error:
            with self._condition:
                self._error = error
                self._close()
            raise
        finally:
            with self._condition:
                self._is_reading = False
                self._condition.notify_all()
