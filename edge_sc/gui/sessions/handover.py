"""Keeps a live input open while one daemon replaces another."""

import inspect
import threading

from edge_sc.audio.messages import ConnectFunction, MessageStream


class ConnectionHandover:
    """Wraps a source's `connect`. Reopening a microphone or a stream would lose a second or more of audio."""

    def __init__(self, connect: ConnectFunction) -> None:
        self._connect = connect
        self._reader_lock = threading.Lock()
        self._suspended: MessageStream | None = None
        self._is_requested = False

    def request_handover(self) -> None:
        """When the current reader closes the connection, it is suspended for the next call of `connect` instead."""
        self._is_requested = True

    def connect(self) -> MessageStream:
        with self._reader_lock:
            messages = self._suspended or self._connect()
            self._suspended = None
            self._is_requested = False
            try:
                for message in messages:  # noqa: UP028 - `yield from` would close `messages` with this generator
                    yield message
            finally:
                if self._is_requested and inspect.getgeneratorstate(messages) == inspect.GEN_SUSPENDED:
                    self._suspended = messages
                else:
                    messages.close()

    def close(self) -> None:
        """Cancels a handover that no reader has taken up."""
        self._is_requested = False
        suspended = self._suspended
        self._suspended = None
        if suspended:
            suspended.close()
