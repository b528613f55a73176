"""Starts and replaces the window's session as its source, channel or model changes."""

from dataclasses import dataclass, field, replace
from typing import Any

from PySide6.QtCore import QObject, Signal

from edge_sc.engine.backends import load_model
from edge_sc.engine.model import Model
from edge_sc.gui.sessions.base import Session
from edge_sc.gui.sessions.local import IdleSession, create_local_session
from edge_sc.gui.tasks import TaskRunner
from edge_sc.settings import Settings

_CLOSE_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class SessionConfig:
    address: str = field(repr=False)  # empty for the system's default microphone
    channel: int  # 0 for a mix of all channels
    model: str


class SessionController(QObject):
    started = Signal(bool)  # whether the input is the same as the previous session's
    failed = Signal()

    def __init__(self, settings: Settings, tasks: TaskRunner, config: SessionConfig) -> None:
        super().__init__(tasks)
        self._settings = settings
        self._tasks = tasks
        self._requested_config = config
        self.config = config
        self.session: Session = IdleSession(settings)
        self.model: Model | None = None

    def change_config(self, reload_model: bool = False, **changes: Any) -> None:
        """The current session continues until the new one is ready, and also if preparing that fails."""
        config = replace(self._requested_config, **changes)
        self._requested_config = config
        settings = self._settings
        loaded_model = self.model if config.model == self.config.model and not reload_model else None

        def prepare_session() -> tuple[Model, Session]:
            model = loaded_model or load_model(config.model, settings.backend, settings.precision)
            return model, create_local_session(settings, model, config.address or None, config.channel or None)

        def handle_success(prepared: tuple[Model, Session]) -> None:
            is_same_input = self.model is not None and replace(config, model=self.config.model) == self.config
            self.model, session = prepared
            self.config = config
            self.start_session(session, is_same_input)

        def handle_failure() -> None:
            self._requested_config = self.config if self.model else config
            self.failed.emit()

        self._tasks.start_task("session", prepare_session, handle_success, handle_failure)

    def start_session(self, session: Session, is_same_input: bool = False) -> None:
        previous = self.session
        if is_same_input:
            session.continue_from(previous)
        self.session = session
        session.start(previous)
        self.started.emit(is_same_input)

    def close(self) -> None:
        self.session.stop(_CLOSE_TIMEOUT_S)
