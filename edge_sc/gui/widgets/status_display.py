"""The banner for errors and notices, and the status line."""

from PySide6.QtCore import QObject, QTimer

from edge_sc.gui.sessions.base import Session
from edge_sc.gui.widgets.common import create_text_label

_NOTICE_DURATION_MS = 15_000
_BANNER_STYLE = "background: #ffe3a3; color: black; padding: 7px 10px;"


class StatusDisplay(QObject):
    def __init__(self, parent: QObject, shows_box: bool) -> None:
        super().__init__(parent)
        self._shows_box = shows_box
        self._problem: str | None = None
        self._notice: str | None = None
        self.banner = create_text_label()
        self.banner.setStyleSheet(_BANNER_STYLE)
        self.banner.setWordWrap(True)
        self.banner.hide()
        self.status_line = create_text_label()
        self.status_line.setIndent(8)
        self._notice_timer = QTimer(self, singleShot=True, interval=_NOTICE_DURATION_MS)
        self._notice_timer.timeout.connect(lambda: self.show_notice(None))

    def show_notice(self, text: str | None, expires: bool = True) -> None:
        self._notice = text
        self._notice_timer.stop()
        if text and expires:
            self._notice_timer.start()
        self._update_banner()

    def _update_banner(self) -> None:
        text = "\n".join(line[0].upper() + line[1:] for line in (self._problem, self._notice) if line)
        self.banner.setText(text)
        self.banner.setVisible(bool(text))

    def show_session(self, session: Session, recording_start: str | None) -> None:
        self._problem = session.problem
        self._update_banner()
        state = session.state
        fields = []
        if state:
            fields += [f"{state.box}: {state.device}" if self._shows_box else state.device, state.model, state.backend]
        if state and session.is_live:
            if state.latency_s is not None:
                fields.append(f"latency {state.latency_s:.1f} s")
            fields.append(f"dropped {state.dropped_s:.1f} s")
        if recording_start:
            fields.append(f"recorded {recording_start}")
        self.status_line.setText("   ·   ".join(fields))
