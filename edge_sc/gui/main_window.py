"""The main window: creates the controllers and widgets, and connects them."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QByteArray, Qt, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QFileDialog, QMainWindow, QPushButton

from edge_sc.audio.files import AUDIO_SUFFIXES
from edge_sc.daemon.outputs.view_messages import DetectionMessage, SegmentMessage, ViewUpdate
from edge_sc.gui.detection_buffer import ReviewedSpan, find_matching_span
from edge_sc.gui.history_navigator import HistoryNavigator
from edge_sc.gui.input_controllers import LocalInput, RemoteInput, select_initial_source
from edge_sc.gui.log_annotations import read_reviews, read_span_corrections
from edge_sc.gui.menus import Menus, connect_action
from edge_sc.gui.model_controller import ModelChange, ModelController
from edge_sc.gui.player import read_clip
from edge_sc.gui.session_controller import SessionConfig, SessionController
from edge_sc.gui.sessions.base import HistoryRow, Session, SessionError
from edge_sc.gui.sessions.remote import RemoteSession
from edge_sc.gui.tasks import TaskRunner
from edge_sc.gui.ui_state import UiState
from edge_sc.gui.widgets.history_panel import HistoryPanel
from edge_sc.gui.widgets.selection_bar import SelectionBar
from edge_sc.gui.widgets.status_display import StatusDisplay
from edge_sc.gui.widgets.teaching_panel import TeachingPanel
from edge_sc.gui.widgets.workspace import TABS_HEIGHT_PX, Workspace
from edge_sc.scenelog.detections import DetectionRow
from edge_sc.settings import Settings

_FRAME_INTERVAL_MS = 33
_HISTORY_REFRESH_DELAY_MS = 1500  # a closed segment is committed to the log within a second
_DEFAULT_SIZE_PX = (1180, 660)
_MIN_HEIGHT_WITH_HISTORY_PX = 560 + TABS_HEIGHT_PX


class MainWindow(QMainWindow):
    def __init__(
        self,
        settings: Settings,
        address: str | None = None,
        channel: int | None = None,
        model: str | None = None,
        remote: RemoteSession | None = None,
    ) -> None:
        super().__init__()
        self._ui_state = UiState.load()
        self._tasks = TaskRunner(self)
        self.models = ModelController(self._ui_state.base_model or settings.model)
        address, channel = select_initial_source(settings, self._ui_state, address, channel)
        model = self.models.select_initial_model(model, self._ui_state.use_taught)
        self.sessions = SessionController(settings, self._tasks, SessionConfig(address, channel, model))
        self._navigator = HistoryNavigator(self.sessions)
        self.input: LocalInput | RemoteInput = (
            RemoteInput(remote, self.sessions)
            if remote
            else LocalInput(settings, self.sessions, self.models, self._tasks)
        )

        is_local = remote is None
        self.status = StatusDisplay(self, shows_box=not is_local)
        self.history = HistoryPanel(lambda: self.session, settings.site.zone, self._tasks, is_local)
        self._log_path = settings.db
        self.teaching = TeachingPanel(self.models, self._tasks)
        self.selection_bar = SelectionBar(self.teaching.selection_controls if is_local else (), self._tasks)
        self.workspace = Workspace(self._ui_state, settings.site.zone, self.selection_bar, self.status)
        self.time_view = self.workspace.time_view
        self.menus = Menus(self, self.input.widgets, is_local)
        self._history_timer = QTimer(self, singleShot=True, interval=_HISTORY_REFRESH_DELAY_MS)
        self._frame_timer = QTimer(self, interval=_FRAME_INTERVAL_MS, timerType=Qt.TimerType.PreciseTimer)

        self._create_layout(is_local)
        self._connect_actions()
        self._connect_signals()
        self._restore_ui_state()
        self.workspace.show_new_session(self.session, is_same_input=False)
        self.input.start()
        self.input.update_pickers()
        self._frame_timer.start()

    @property
    def session(self) -> Session:
        return self.sessions.session

    def _create_layout(self, is_local: bool) -> None:
        self.setWindowTitle("edge-sc")
        self.setAcceptDrops(is_local)
        self.resize(*_DEFAULT_SIZE_PX)
        self.setCentralWidget(self.workspace)
        self.statusBar().addWidget(self.status.status_line, 1)
        self.workspace.tabs.addTab(self.history, "History")
        if is_local:
            self.workspace.tabs.addTab(self.teaching, "Examples")
        else:
            self.selection_bar.play_button.hide()

    def _connect_actions(self) -> None:
        menus = self.menus
        view = self.time_view
        connect_action(menus.open_file, self._prompt_for_file)
        connect_action(menus.open_model, self._prompt_for_model)
        connect_action(menus.quit, self.close)
        connect_action(menus.pause, lambda: view.set_following(not view.is_following))
        connect_action(menus.zoom_in, partial(view.zoom_by, 0.5))
        connect_action(menus.zoom_out, partial(view.zoom_by, 2))
        connect_action(menus.scroll_left, partial(view.scroll_by, -0.2))
        connect_action(menus.scroll_right, partial(view.scroll_by, 0.2))
        connect_action(menus.show_history, self._toggle_history)
        connect_action(menus.select_previous, partial(view.select_adjacent_segment, -1))
        connect_action(menus.select_next, partial(view.select_adjacent_segment, 1))
        connect_action(menus.select_previous_detection, partial(view.select_adjacent_detection, -1))
        connect_action(menus.select_next_detection, partial(view.select_adjacent_detection, 1))
        connect_action(
            menus.confirm, partial(self._review_detections, self.history.confirm_button, self.teaching.confirm_button)
        )
        connect_action(
            menus.reject, partial(self._review_detections, self.history.reject_button, self.teaching.reject_button)
        )
        connect_action(menus.clear_selection, self._clear_selection)
        connect_action(menus.play, self.selection_bar.play_button.click)
        connect_action(menus.edit_label, self.teaching.label_box.setFocus)
        connect_action(menus.relabel, self.teaching.relabel_button.click)
        connect_action(menus.undo, self.teaching.undo_button.click)

    def _connect_signals(self) -> None:
        self._frame_timer.timeout.connect(self._advance_frame)
        self._history_timer.timeout.connect(self.history.poll_rows)
        self._tasks.failed.connect(self._show_error)
        self.sessions.started.connect(self._handle_session_started)
        self.sessions.failed.connect(self.input.update_pickers)
        self.time_view.selection_changed.connect(self._show_selection)
        self.time_view.following_changed.connect(self._update_pause_action)
        self.history.row_activated.connect(self._navigator.open_row)
        self._navigator.span_found.connect(self._reveal_span)
        self._navigator.clip_found.connect(lambda path: self.selection_bar.player.play_audio(partial(read_clip, path)))
        self.history.review_requested.connect(partial(self.teaching.review_rows, self._log_path))
        self._navigator.failed.connect(self._show_error)
        self.teaching.examples_changed.connect(self._show_corrections)
        self.teaching.operation_finished.connect(self._apply_model_change)

    def _restore_ui_state(self) -> None:
        self.restoreGeometry(QByteArray.fromHex(self._ui_state.geometry_hex.encode()))
        self.teaching.keep_box.setChecked(self._ui_state.keep)
        self.menus.show_history.setChecked(self._ui_state.panels)
        self.workspace.set_tabs_visible(self._ui_state.panels)
        self.time_view.setFocus()

    def _save_ui_state(self) -> None:
        state = self._ui_state
        state.geometry_hex = bytes(self.saveGeometry().data()).hex()
        state.width_s = float(self.time_view.live_width_s)
        state.low_db, state.high_db = map(float, self.time_view.colour_bar.levels())
        state.keep = self.teaching.keep_box.isChecked()
        state.panels = self.menus.show_history.isChecked()
        if self.sessions.model:
            state.base_model = self.models.base_model
            state.use_taught = self.models.uses_taught_model
        state.save()

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._frame_timer.isActive():
            self._frame_timer.stop()
            self._save_ui_state()
            self.hide()
            self.selection_bar.player.stop()
            self._tasks.cancel_all()
            self.sessions.close()
        event.accept()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.open_path(Path(next(url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile())))

    def open_path(self, path: Path) -> None:
        """A recording, or a model directory."""
        if path.is_dir():
            self.sessions.change_config(model=str(path.absolute()))
        else:
            self.sessions.change_config(address=str(path.absolute()), channel=0)

    def _prompt_for_file(self) -> None:
        patterns = " ".join(f"*{suffix} *{suffix.upper()}" for suffix in sorted(AUDIO_SUFFIXES))
        name, _ = QFileDialog.getOpenFileName(self, "Open a recording", "", f"Audio ({patterns});;All files (*)")
        if name:
            self.open_path(Path(name))

    def _prompt_for_model(self) -> None:
        name = QFileDialog.getExistingDirectory(self, "Choose a model directory")
        if name:
            self.open_path(Path(name))

    def _toggle_history(self) -> None:
        is_visible = self.menus.show_history.isChecked()
        if is_visible and self.height() < _MIN_HEIGHT_WITH_HISTORY_PX and not self.isMaximized():
            self.resize(self.width(), min(_MIN_HEIGHT_WITH_HISTORY_PX, self.screen().availableGeometry().height()))
        self.workspace.set_tabs_visible(is_visible)
        (self.history.search_box if is_visible else self.time_view).setFocus()

    def _handle_session_started(self, is_same_input: bool) -> None:
        config = self.sessions.config
        if self.sessions.model:
            self.models.select_model(config.model)
            self.teaching.set_suggestions(self.sessions.model.config.outputs)
            if self.session.is_live:
                self._ui_state.set_source(config.address, config.channel)
        if not is_same_input:
            self.status.show_notice(None)
            if not self.session.is_live and self.session.get_log_span(0, 0):  # a logged file can be of any date
                self.history.show_all_periods()
        self.workspace.show_new_session(self.session, is_same_input)
        self._update_pause_action()
        self._show_source()
        self._show_selection()

    def _apply_model_change(self, change: ModelChange) -> None:
        if change.model:
            self.sessions.change_config(reload_model=True, model=change.model)
        if change.keeps_selection:
            self._load_reviews()
        else:
            self._clear_selection()
        self.history.refresh_rows()
        self.status.show_notice(change.message)

    def _show_error(self, text: str) -> None:
        # With no session running, the error is the only explanation of the empty window.
        self.status.show_notice(text, expires=self.session.state is not None)

    def _show_source(self) -> None:
        self.input.update_pickers()
        self._show_corrections()
        self._load_reviews()

    def _load_reviews(self) -> None:
        session = self.session

        def show_reviews(reviews: list[ReviewedSpan]) -> None:
            session.buffer.detections.set_reviews(reviews)
            self._show_selection()

        self._tasks.start_task("reviews", partial(read_reviews, session), show_reviews)

    def _review_detections(self, history_button: QPushButton, selection_button: QPushButton) -> None:
        (history_button if self.history.table_view.hasFocus() else selection_button).click()

    def _show_corrections(self) -> None:
        session = self.session
        ribbon = self.time_view.ribbon
        unlogged = self.models.list_unlogged_corrections(self.teaching.examples, session.source_name)

        def show_spans(logged: list[SegmentMessage]) -> None:
            ribbon.corrections = [*unlogged, *logged] if session.can_teach else []
            ribbon.update()

        self._tasks.start_task("corrections", partial(read_span_corrections, session), show_spans)

    def _show_selection(self) -> None:
        view = self.time_view
        self.selection_bar.show_selection(self.session, view.selection, view.time_scale, view.selected_detection)
        self.teaching.set_selection(self.session, view.selection, view.selected_detection)
        self.workspace.show_summary(self.session)

    def _clear_selection(self) -> None:
        self.time_view.select_span(None)
        self.time_view.set_following(True)
        self.time_view.setFocus()

    def _reveal_span(self, row: HistoryRow, start_s: float, end_s: float, play: bool) -> None:
        detection = None
        if isinstance(row, DetectionRow):
            detection = DetectionMessage(
                id=row.id, start_s=start_s, end_s=end_s, label=row.label, confidence=row.confidence
            )
            detection = find_matching_span(detection, self.session.buffer.detections.get_detections()) or detection
        self.time_view.select_span((start_s, end_s), detection)
        self.time_view.reveal_selection()
        if play:
            self.selection_bar.play_selection()

    def _update_pause_action(self) -> None:
        self.menus.pause.setEnabled(self.session.is_live)
        self.menus.pause.setChecked(self.session.is_live and not self.time_view.is_following)

    def _advance_frame(self) -> None:
        had_state = self.session.state is not None
        messages = self.session.process_messages()
        updates = [message for message in messages if isinstance(message, ViewUpdate)]
        has_error_change = any(isinstance(message, SessionError) for message in messages)
        if has_error_change or any(update.state or update.ended or update.open for update in updates):
            self.workspace.show_summary(self.session)
            self._navigator.process_request()
        has_new_rows = any(update.ended or not all(each.is_open for each in update.detections) for update in updates)
        if has_new_rows and not self._history_timer.isActive():
            self._history_timer.start()
        if self.session.state and not had_state:
            self._show_source()
        self.workspace.advance_frame(updates)
