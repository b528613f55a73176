"""Connects the pickers to sessions: `LocalInput` for this machine, `RemoteInput` for another machine's daemon."""

from PySide6.QtWidgets import QWidget

from edge_sc.formats.urls import is_url
from edge_sc.gui.model_controller import ModelController
from edge_sc.gui.session_controller import SessionController
from edge_sc.gui.sessions.remote import RemoteSession
from edge_sc.gui.tasks import TaskRunner
from edge_sc.gui.ui_state import UiState
from edge_sc.gui.widgets.pickers import InputPickers, Picker
from edge_sc.settings import Settings


def _list_configured_names(settings: Settings) -> list[str]:
    return [source.name for source in settings.source if source.name and source.input != "-"]


def select_initial_source(
    settings: Settings, ui_state: UiState, address: str | None, channel: int | None
) -> tuple[str, int]:
    """The address and channel from the command line, else from the last run, else from the settings."""
    if address is None and ui_state.address is not None:
        address = ui_state.address
        channel = channel or ui_state.channel
    elif address is None:
        first_source = settings.source[0]
        address = "" if first_source.input == "-" else first_source.name or first_source.input or ""
        channel = channel or first_source.channel
    if is_url(address):  # a configured name can be shown and stored, which a URL cannot
        matches = [source for source in settings.source if source.input == address]
        if len(matches) == 1 and matches[0].name:
            address = matches[0].name
    return address, channel or 0


class LocalInput:
    def __init__(
        self, settings: Settings, sessions: SessionController, models: ModelController, tasks: TaskRunner
    ) -> None:
        self._sessions = sessions
        self._models = models
        self.pickers = InputPickers(_list_configured_names(settings), tasks)
        self.widgets: tuple[QWidget, ...] = self.pickers.source, self.pickers.channel, self.pickers.model
        self.pickers.source.opened.connect(self.pickers.refresh_devices)
        self.pickers.source.picked.connect(lambda address: sessions.change_config(address=address, channel=0))
        self.pickers.channel.picked.connect(lambda channel: sessions.change_config(channel=int(channel)))
        self.pickers.model.picked.connect(lambda model: sessions.change_config(model=model))
        self.pickers.devices_changed.connect(self.update_pickers)

    def start(self) -> None:
        self._sessions.change_config()
        self.pickers.refresh_devices()

    def update_pickers(self) -> None:
        self.pickers.show_config(self._sessions.config, self._sessions.session, self._models.list_models())


class RemoteInput:
    def __init__(self, session: RemoteSession, sessions: SessionController) -> None:
        self._session = session
        self._sessions = sessions
        self._source_picker = Picker("Source", 18)
        self.widgets: tuple[QWidget, ...] = (self._source_picker,)
        self._source_picker.picked.connect(self._switch_source)

    def start(self) -> None:
        self._sessions.start_session(self._session)

    def _switch_source(self, name: str) -> None:
        self._session = self._session.copy_for_source(name)
        self.start()

    def update_pickers(self) -> None:
        self._source_picker.set_options({name: name for name in self._session.source_names}, self._session.source or "")
