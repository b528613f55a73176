"""Starts Qt and the window."""

import os
import signal
import sys
from collections.abc import Iterable

from edge_sc.errors import UserError
from edge_sc.gui.sessions.remote import RemoteSession
from edge_sc.settings import Settings

_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
_APT_PACKAGES = (
    "libegl1 libgl1 libdbus-1-3 libfontconfig1 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 "
    "libxcb-randr0 libxcb-shape0"
)


def run_window(
    settings: Settings,
    address: str | None,
    channel: int | None,
    model: str | None,
    remote: RemoteSession | None,
    stop_signals: Iterable[int],
) -> None:
    try:
        from PySide6.QtWidgets import QApplication
    except ModuleNotFoundError:
        raise
    except ImportError as error:
        raise UserError(f"Qt cannot start ({error}); try: sudo apt install {_APT_PACKAGES}") from error
    if sys.platform == "linux" and not any(map(os.environ.get, _DISPLAY_VARIABLES)):  # Qt would abort
        raise UserError("there is no display; run `edge-sc daemon --listen` here and `edge-sc gui --connect` elsewhere")
    from edge_sc.gui.main_window import MainWindow

    app = QApplication(["edge-sc"])
    app.setStyle("Fusion")  # follows the system's light or dark theme on every platform
    window = MainWindow(settings, address, channel, model, remote)
    for signal_number in stop_signals:
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal_number, lambda *_: app.exit())
    window.show()
    app.exec()
    window.close()
