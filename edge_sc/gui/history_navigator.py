"""Jumps from a row of the log to its audio."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal

from edge_sc.clips.outcomes import describe_withheld_reason
from edge_sc.gui.session_controller import SessionController
from edge_sc.gui.sessions.base import HistoryRow
from edge_sc.scenelog.detections import DetectionRow

_NO_AUDIO_MESSAGE = "this row has no audio: the window buffers only the last ten minutes of its own source"
_TOLERANCE_S = 0.5  # by which a logged row may end after the last spectrogram column


class HistoryNavigator(QObject):
    """Opens the row's recording if necessary, and waits until the pipeline has reached the row."""

    span_found = Signal(object, float, float, bool)  # the row, its start and end, and whether to play
    clip_found = Signal(object)  # the path of a clip to play
    failed = Signal(str)

    def __init__(self, sessions: SessionController) -> None:
        super().__init__(sessions)
        self._sessions = sessions
        self._request: tuple[HistoryRow, bool] | None = None
        self._is_opening = False
        sessions.started.connect(self._handle_session_started)
        sessions.failed.connect(self._cancel_request)

    def _cancel_request(self) -> None:
        self._request = None
        self._is_opening = False

    def _handle_session_started(self) -> None:
        if not self._is_opening:
            self._request = None
        self._is_opening = False

    def open_row(self, row: HistoryRow, play: bool) -> None:
        self._request = row, play
        self._is_opening = False
        session = self._sessions.session
        clip_path = session.find_clip(row) if isinstance(row, DetectionRow) else None
        has_recording = session.opens_files and row.file and Path(row.file).is_file()
        if session.locate_row(row):
            self.process_request()
        elif clip_path and (play or not has_recording):
            self._cancel_request()
            self.clip_found.emit(clip_path)
        elif row.file and has_recording:
            self._is_opening = True
            self._sessions.change_config(address=str(Path(row.file).absolute()), channel=0)
        else:
            self._report_missing_audio(row)

    def _report_missing_audio(self, row: HistoryRow) -> None:
        self._cancel_request()
        is_local = self._sessions.session.opens_files
        if row.file and is_local:
            self.failed.emit(f"this row's recording is no longer at {row.file}")
        elif isinstance(row, DetectionRow) and row.clip_withheld:
            self.failed.emit(describe_withheld_reason(row.clip_withheld))
        elif isinstance(row, DetectionRow) and row.clip and is_local:
            self.failed.emit(f"this row's clip ({row.clip}) has been moved or deleted")
        else:
            self.failed.emit(_NO_AUDIO_MESSAGE)

    def process_request(self) -> None:
        """Call after each update of the session's buffer."""
        if not self._request or self._is_opening:
            return
        row, play = self._request
        session = self._sessions.session
        span_s = session.locate_row(row)
        if not span_s:
            self._cancel_request()
            self.failed.emit(_NO_AUDIO_MESSAGE)
            return
        required_end_s = min(span_s[1], session.buffer.capacity_s) - _TOLERANCE_S
        if session.is_live or (session.buffer.end_s or 0) >= required_end_s:
            self._cancel_request()
            self.span_found.emit(row, *span_s, play)
