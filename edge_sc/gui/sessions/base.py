"""A session: a thread that produces view updates for one source, and what the window can do with that source."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from edge_sc.daemon.outputs.view_messages import SourceState, TimedAudio, ViewUpdate
from edge_sc.errors import UserError, format_error
from edge_sc.gui.stream_buffer import StreamBuffer
from edge_sc.scenelog.detections import DetectionRow
from edge_sc.scenelog.reader import LogQuery, LogRow
from edge_sc.teaching.example_store import LogSpan

_MAX_QUEUED_MESSAGES = 2000
_BACK_PRESSURE_THRESHOLD = 200
_BACK_PRESSURE_POLL_S = 0.02


@dataclass(frozen=True)
class SessionError:
    text: str | None  # None clears the previous error
    is_disconnected: bool = True  # no updates arrive while it lasts


Message = ViewUpdate | TimedAudio | SessionError
HistoryRow = LogRow | DetectionRow


class Session(ABC):
    """Times are seconds since the Unix epoch if `is_live`, else since the start of the file."""

    is_live = True
    can_teach = False  # whether `read_audio` is available
    opens_files = False  # whether the recordings that its log names are on this machine
    title: str | None = None  # for the source picker, where the address is not suitable
    channel_count: int | None = None  # if known
    recording_start: datetime | None = None  # of a file, if known

    def __init__(self) -> None:
        self.buffer = StreamBuffer()
        self.state: SourceState | None = None
        self.error: SessionError | None = None
        self._stop_event = threading.Event()
        self._messages: queue.Queue[Message] = queue.Queue(_MAX_QUEUED_MESSAGES)
        self._thread: threading.Thread | None = None

    @abstractmethod
    def _produce_messages(self) -> None:
        """Runs on the session's thread until `_stop_event` is set or the input ends."""

    @abstractmethod
    def read_log(self, query: LogQuery, latest_count: int | None) -> Iterable[LogRow]: ...

    @abstractmethod
    def read_detections(self, query: LogQuery, latest_count: int | None) -> Iterable[DetectionRow]: ...

    def find_clip(self, row: DetectionRow) -> Path | None:
        return None

    def read_audio(self, start_s: float, end_s: float) -> TimedAudio:
        """May be slow, so call it from a worker thread."""
        raise UserError("this source provides no audio")

    def get_log_span(self, start_s: float, end_s: float) -> LogSpan | None:
        """Where a correction of this span belongs. None if the source is in no log that can be written."""
        return None

    def locate_row(self, row: HistoryRow) -> tuple[float, float] | None:
        """The span of a log row on this session's time axis, if the row is of this source and still buffered."""
        if not self.state or (row.box, row.source) != (self.state.box, self.state.source):
            return None
        return (row.start.timestamp(), row.end.timestamp()) if row.end.timestamp() > self.buffer.start_s else None

    @property
    def source_name(self) -> str:
        return self.state.source if self.state else ""

    @property
    def is_disconnected(self) -> bool:
        return self.error is not None and self.error.is_disconnected

    @property
    def problem(self) -> str | None:
        if self.state and self.state.problem and not self.is_disconnected:
            return self.state.problem
        return self.error.text if self.error else None

    def continue_from(self, previous: "Session") -> None:
        """Called before `start` when only the model has changed."""
        self.state = previous.state

    def start(self, previous: "Session | None" = None) -> None:
        """Begins once `previous` has released its device and the log."""

        def run_session() -> None:
            if previous:
                previous.stop()
            try:
                if not self._stop_event.is_set():
                    self._produce_messages()
            except Exception as error:  # no failure may close the window
                self._post_message(SessionError(format_error(error)))

        self._thread = threading.Thread(target=run_session, name="session", daemon=True)
        self._thread.start()

    def stop(self, timeout_s: float | None = None) -> None:
        self._stop_event.set()
        if self._thread:
            self._thread.join(timeout_s)

    def _post_message(self, message: Message) -> None:
        """Drops the message if the queue is full, so that a slow window never blocks capture."""
        with suppress(queue.Full):
            self._messages.put_nowait(message)

    def wait_for_capacity(self) -> bool:
        """Back-pressure for input that is faster than real time. Returns False once the session is stopped."""
        while self._messages.qsize() > _BACK_PRESSURE_THRESHOLD and not self._stop_event.is_set():
            self._stop_event.wait(_BACK_PRESSURE_POLL_S)
        return not self._stop_event.is_set()

    def process_messages(self) -> list[Message]:
        """Applies the queued messages to `buffer`, `state` and `error`, and returns them. For the GUI thread."""
        messages = [self._messages.get_nowait() for _ in range(self._messages.qsize())]
        for message in messages:
            if isinstance(message, TimedAudio):
                self.buffer.add_audio(message)
            elif isinstance(message, SessionError):
                self.error = message if message.text else None
                if self.is_disconnected:
                    self.buffer.detections.close_detections()
            else:
                self.buffer.add_update(message)
                self.state = message.state or self.state
        return messages
