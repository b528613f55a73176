"""Detects threads that hang, so that systemd's watchdog restarts the daemon."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

HANG_TIMEOUT_S = 60.0

Heartbeat = Callable[[], None]


class Watchdog:
    def __init__(self, timeout_s: float = HANG_TIMEOUT_S) -> None:
        self._timeout_s = timeout_s
        self._heartbeat_times_s: dict[str, float] = {}

    @contextmanager
    def monitor_thread(self, name: str) -> Iterator[Heartbeat]:
        """Yields the function that the thread must call at least once in each `timeout_s`."""

        def send_heartbeat() -> None:
            self._heartbeat_times_s[name] = time.monotonic()

        send_heartbeat()
        try:
            yield send_heartbeat
        finally:
            del self._heartbeat_times_s[name]

    def find_hung_threads(self) -> list[str]:
        deadline_s = time.monotonic() - self._timeout_s
        return [name for name, time_s in self._heartbeat_times_s.copy().items() if time_s < deadline_s]
