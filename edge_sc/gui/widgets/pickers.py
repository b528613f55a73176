"""The pickers for the source, the channel and the model."""

import json
import subprocess
import sys

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QComboBox

from edge_sc.formats.urls import is_url, redact_url
from edge_sc.gui.session_controller import SessionConfig
from edge_sc.gui.sessions.base import Session
from edge_sc.gui.sessions.local import DEMO_ADDRESS
from edge_sc.gui.tasks import TaskRunner

_DEVICE_LIST_TIMEOUT_S = 30
_DEFAULT_CHANNEL_COUNT = 2
_MAX_CHANNEL_COUNT = 32


class Picker(QComboBox):
    """Only titles are given to Qt, as a value may be a URL with a secret."""

    picked = Signal(str)
    opened = Signal()

    def __init__(self, name: str, min_characters: int) -> None:
        super().__init__()
        self._values: list[str] = []
        self.setAccessibleName(name)
        self.setToolTip(name)
        self.setMinimumContentsLength(min_characters)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.activated.connect(lambda index: self.picked.emit(self._values[index]))

    def set_options(self, titles_by_value: dict[str, str], current_value: str) -> None:
        default_title = redact_url(current_value) if is_url(current_value) else current_value
        titles_by_value = titles_by_value | {current_value: titles_by_value.get(current_value, default_title)}
        self._values = list(titles_by_value)
        self.clear()
        self.addItems(list(titles_by_value.values()))
        self.setCurrentIndex(self._values.index(current_value))

    def showPopup(self) -> None:
        self.opened.emit()
        super().showPopup()


def _list_devices() -> dict[str, int]:
    """Maps names to channel counts. Runs a subprocess, as PortAudio enumerates devices once per process."""
    command = [sys.executable, "-m", "edge_sc", "devices", "--format", "jsonl"]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DEVICE_LIST_TIMEOUT_S)
    return {device["name"]: device["channels"] for device in map(json.loads, process.stdout.splitlines())}


class InputPickers(QObject):
    devices_changed = Signal()

    def __init__(self, configured_names: list[str], tasks: TaskRunner) -> None:
        super().__init__(tasks)
        self._configured_names = configured_names
        self._tasks = tasks
        self._channel_counts: dict[str, int] = {}
        self.source = Picker("Source", 18)
        self.channel = Picker("Channel", 9)
        self.model = Picker("Model", 8)

    def refresh_devices(self) -> None:
        self._tasks.start_task("devices", _list_devices, self._set_devices)

    def _set_devices(self, channel_counts: dict[str, int]) -> None:
        if channel_counts != self._channel_counts:
            self._channel_counts = channel_counts
            self.devices_changed.emit()

    def show_config(self, config: SessionConfig, session: Session, model_titles: dict[str, str]) -> None:
        sources = {"": "System microphone"}
        sources |= {name: name for name in (*self._configured_names, *self._channel_counts)}
        sources[DEMO_ADDRESS] = "Demo"
        if session.title:
            sources[config.address] = session.title
        self.source.set_options(sources, config.address)

        channel_count = session.channel_count or self._channel_counts.get(config.address, _DEFAULT_CHANNEL_COUNT)
        channels = {"0": "Default channels" if config.address in self._configured_names else "All channels"}
        for channel in range(1, max(min(channel_count, _MAX_CHANNEL_COUNT), config.channel) + 1):
            channels[str(channel)] = f"Channel {channel}"
        self.channel.set_options(channels, str(config.channel))
        self.channel.setEnabled(config.address != DEMO_ADDRESS)
        self.model.set_options(model_titles, config.model)
