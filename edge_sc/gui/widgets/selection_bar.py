"""The row under the spectrogram: the selection's time and level, and playback."""

from collections.abc import Iterable

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QHBoxLayout, QPushButton, QWidget

from edge_sc.daemon.outputs.view_messages import DetectionMessage
from edge_sc.gui.player import Player
from edge_sc.gui.sessions.base import Session
from edge_sc.gui.tasks import TaskRunner
from edge_sc.gui.widgets.common import create_text_label
from edge_sc.gui.widgets.plot_items import TimeScale
from edge_sc.scenelog.calibrations import CALIBRATED, RELATIVE, read_offset_db
from edge_sc.stream.level_statistics import measure_clip_levels

_LEVEL_TASK_KEY = "selection level"
_LEVEL_DEBOUNCE_MS = 150
_HINT = "Drag, or click a segment or a detection, to play or label it"
_NO_AUDIO_HINT = "No audio is available, so nothing can be played or taught"


def _measure_selection(session: Session, start_s: float, end_s: float) -> str:
    """LAeq and LAFmax, with the calibration that the log has for the source."""
    audio = session.read_audio(start_s, end_s)
    levels = measure_clip_levels(audio.samples, audio.rate_hz) if audio.samples.any() else None
    if not levels:
        return ""
    offset_db = None
    span = session.get_log_span(start_s, end_s)
    if span and span.log_path.exists():
        offset_db = read_offset_db(span.log_path, span.box, span.source, round(span.start_s * 1e6))
    unit = RELATIVE if offset_db is None else CALIBRATED
    laeq_db = levels.laeq_db + (offset_db or 0)
    lafmax_db = levels.lafmax_db + (offset_db or 0)
    return f"   ·   LAeq {laeq_db:.1f}, LAFmax {lafmax_db:.1f} {unit}"


def _describe_detection(session: Session, detection: DetectionMessage) -> str:
    detections = session.buffer.detections
    state = detections.get_review_state(detection) or f"{detection.confidence:.0%}"
    return f"{detections.get_label(detection)} ({state})   ·   "


class SelectionBar(QWidget):
    def __init__(self, teaching_controls: Iterable[QWidget], tasks: TaskRunner) -> None:
        super().__init__()
        self._tasks = tasks
        self._selection: tuple[Session, float, float] | None = None
        self.player = Player(tasks)
        self.description = create_text_label()
        self.description.setWordWrap(True)
        self.play_button = QPushButton("Play")
        self._level_timer = QTimer(self, singleShot=True, interval=_LEVEL_DEBOUNCE_MS)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(10, 0, 10, 4)
        layout.addWidget(self.description, 1)
        for widget in (self.play_button, *teaching_controls):
            layout.addWidget(widget)
        self._level_timer.timeout.connect(self._start_level_task)
        self.play_button.clicked.connect(self._toggle_playback)

    def show_selection(
        self,
        session: Session,
        span_s: tuple[float, float] | None,
        time_scale: TimeScale,
        detection: DetectionMessage | None,
    ) -> None:
        self._tasks.cancel_task(_LEVEL_TASK_KEY)
        self._selection = (session, *span_s) if span_s and session.can_teach else None
        if span_s:
            start = time_scale.format_time(span_s[0], with_tenths=True)
            prefix = _describe_detection(session, detection) if detection else ""
            self.description.setText(f"{prefix}{span_s[1] - span_s[0]:.1f} s from {start}")
            self._level_timer.start()
        else:
            self.description.setText(_HINT if session.can_teach else _NO_AUDIO_HINT)

    def _start_level_task(self) -> None:
        selection = self._selection
        if selection:
            self._tasks.start_task(
                _LEVEL_TASK_KEY,
                lambda: _measure_selection(*selection),
                lambda levels: self.description.setText(self.description.text() + levels),
            )

    def play_selection(self) -> None:
        if self._selection:
            session, start_s, end_s = self._selection
            self.player.play_audio(lambda: session.read_audio(start_s, end_s))

    def _toggle_playback(self) -> None:
        if self.player.is_playing:
            self.player.stop()
        else:
            self.play_selection()

    def update_play_button(self) -> None:
        self.play_button.setText("Stop" if self.player.is_playing else "Play")
        self.play_button.setEnabled(self.player.is_playing or self._selection is not None)
