"""Runs slow work off the GUI thread."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from PySide6.QtCore import QObject, Signal, Slot

from edge_sc.errors import format_error

Result = TypeVar("Result")


class TaskRunner(QObject):
    failed = Signal(str)
    _finished = Signal(str, object, object)  # the task's key, its token and a callback

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._tokens: dict[str, object] = {}  # of the latest task with each key
        self._finished.connect(self._handle_finished)

    def is_running(self, key: str) -> bool:
        return key in self._tokens

    def cancel_task(self, key: str) -> None:
        """The thread continues, but its result is discarded."""
        self._tokens.pop(key, None)

    def cancel_all(self) -> None:
        self._tokens.clear()

    def start_task(
        self,
        key: str,
        work: Callable[[], Result],
        on_success: Callable[[Result], object] = lambda _: None,
        on_failure: Callable[[], object] = lambda: None,
    ) -> None:
        """Calls back on the GUI thread, unless a later task with the same `key` has started."""
        token = object()
        self._tokens[key] = token

        def run_work() -> None:
            callback: Callable[[], object]
            try:
                callback = partial(on_success, work())
            except Exception as error:  # no failure may close the window
                callback = partial(self._report_failure, on_failure, format_error(error))
            with suppress(RuntimeError):  # the window has been destroyed
                self._finished.emit(key, token, callback)

        threading.Thread(target=run_work, name=key, daemon=True).start()

    def _report_failure(self, on_failure: Callable[[], object], message: str) -> None:
        on_failure()
        self.failed.emit(message)

    @Slot(str, object, object)
    def _handle_finished(self, key: str, token: object, callback: Callable[[], object]) -> None:
        if self._tokens.get(key) is token:
            del self._tokens[key]
            callback()
