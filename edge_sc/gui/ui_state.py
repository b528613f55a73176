"""The window's state between runs, stored in `window.ini`."""

from pathlib import Path

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from PySide6.QtCore import QSettings

from edge_sc.formats.urls import is_url


def get_ui_state_path() -> Path:
    return platformdirs.user_config_path("edge-sc", appauthor=False) / "window.ini"


def _open_store() -> QSettings:
    return QSettings(str(get_ui_state_path()), QSettings.Format.IniFormat)


class UiState(BaseModel):
    """The field names are the keys of `window.ini`. A value of None defers to the settings file."""

    model_config = ConfigDict(allow_inf_nan=False)

    geometry_hex: str = ""
    width_s: float = Field(default=30, gt=0)
    low_db: float = -115
    high_db: float = -40
    keep: bool = True
    panels: bool = False
    base_model: str | None = None
    use_taught: bool = False
    address: str | None = None
    channel: int = Field(default=0, ge=0)

    @classmethod
    def load(cls) -> "UiState":
        """Also deletes a stored URL, as any part of one may be a secret."""
        store = _open_store()
        if is_url(str(store.value("address", ""))):
            store.remove("address")
            store.remove("channel")
            store.sync()
        try:
            return cls.model_validate({key: store.value(key) for key in store.allKeys()})
        except ValidationError:  # a damaged file must not stop the window from opening
            return cls()

    def set_source(self, address: str, channel: int) -> None:
        """A URL is not stored, so the next run opens the first configured source."""
        may_be_secret = is_url(address)
        self.address = None if may_be_secret else address
        self.channel = 0 if may_be_secret else channel

    def save(self) -> None:
        store = _open_store()
        for key, value in self.model_dump().items():
            if value is None:
                store.remove(key)
            else:
                store.setValue(key, value)
