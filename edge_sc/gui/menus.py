"""The window's menus, keyboard shortcuts and toolbar."""

from collections.abc import Callable, Iterable

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMainWindow, QMenu, QWidget


def _add_action(menu: QMenu, text: str, *shortcuts: str) -> QAction:
    action = menu.addAction(text)
    action.setShortcuts([QKeySequence(shortcut) for shortcut in shortcuts])
    return action


def connect_action(action: QAction, handler: Callable[[], object]) -> None:
    """Calls `handler` without the signal's `checked` argument."""
    action.triggered.connect(lambda: handler())


class Menus:
    """Creates the actions. The window connects them."""

    def __init__(self, window: QMainWindow, pickers: Iterable[QWidget], is_local: bool) -> None:
        file_menu = window.menuBar().addMenu("&File")
        self.open_file = _add_action(file_menu, "&Open…", "Ctrl+O")
        self.open_model = _add_action(file_menu, "Choose a &model directory…", "Ctrl+M")
        self.quit = _add_action(file_menu, "&Quit", "Ctrl+Q")

        view_menu = window.menuBar().addMenu("&View")
        self.pause = _add_action(view_menu, "&Pause", "Space")
        self.zoom_in = _add_action(view_menu, "Zoom &in", "+", "=", "Ctrl++")
        self.zoom_out = _add_action(view_menu, "Zoom &out", "-", "Ctrl+-")
        self.scroll_left = _add_action(view_menu, "&Earlier", "Left")
        self.scroll_right = _add_action(view_menu, "&Later", "Right")
        self.show_history = _add_action(view_menu, "&History", "Ctrl+F")
        self.pause.setCheckable(True)
        self.show_history.setCheckable(True)

        selection_menu = window.menuBar().addMenu("&Selection")
        self.select_previous = _add_action(selection_menu, "P&revious segment", "[")
        self.select_next = _add_action(selection_menu, "&Next segment", "]")
        self.select_previous_detection = _add_action(selection_menu, "Pre&vious detection", ",")
        self.select_next_detection = _add_action(selection_menu, "Next &detection", ".")
        self.clear_selection = _add_action(selection_menu, "&Clear", "Esc")
        self.play = _add_action(selection_menu, "&Play", "P")
        self.edit_label = _add_action(selection_menu, "L&abel", "N", "F2")
        self.relabel = _add_action(selection_menu, "Re&label without teaching", "Ctrl+R")
        self.confirm = _add_action(selection_menu, "Con&firm detection", "C")
        self.reject = _add_action(selection_menu, "Re&ject detection", "X")
        self.undo = _add_action(selection_menu, "&Undo", "Ctrl+Z")
        editing_actions = self.edit_label, self.relabel, self.confirm, self.reject, self.undo
        for action in (self.open_file, self.open_model, self.play, *editing_actions):
            action.setVisible(is_local)

        toolbar = window.addToolBar("Controls")
        toolbar.setMovable(False)
        toolbar.toggleViewAction().setVisible(False)
        toolbar.setContentsMargins(8, 4, 8, 4)
        toolbar_layout = toolbar.layout()
        assert toolbar_layout
        toolbar_layout.setSpacing(6)
        for picker in pickers:
            toolbar.addWidget(picker)
        toolbar.addActions([self.open_file, self.pause, self.show_history])
