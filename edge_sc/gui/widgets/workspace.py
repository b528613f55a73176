"""The window's central widget: the layout of the views, and how they display a session."""

import math
from datetime import tzinfo

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHBoxLayout, QSplitter, QTabWidget, QVBoxLayout, QWidget

from edge_sc.daemon.outputs.view_messages import ViewUpdate
from edge_sc.gui.sessions.base import Session
from edge_sc.gui.span_summary import SpanSummary, summarise_span
from edge_sc.gui.ui_state import UiState
from edge_sc.gui.widgets.legend import Legend
from edge_sc.gui.widgets.plot_items import TimeScale
from edge_sc.gui.widgets.prediction_panel import PredictionPanel
from edge_sc.gui.widgets.selection_bar import SelectionBar
from edge_sc.gui.widgets.status_display import StatusDisplay
from edge_sc.gui.widgets.time_view import LEFT_MARGIN_PX, TimeView
from edge_sc.labels import GAP

TABS_HEIGHT_PX = 300  # about eight rows
_RECENT_DETECTION_S = 4.0  # for which a detection that has ended still counts as "now"


class Workspace(QSplitter):
    def __init__(self, ui_state: UiState, zone: tzinfo, selection_bar: SelectionBar, status: StatusDisplay) -> None:
        super().__init__(Qt.Orientation.Vertical)
        self._zone = zone
        self._selection_bar = selection_bar
        self._status = status
        self.time_view = TimeView(ui_state.width_s, (ui_state.low_db, ui_state.high_db))
        self.time_view.setAcceptDrops(False)
        self.legend = Legend(LEFT_MARGIN_PX + 10)
        self.prediction = PredictionPanel()
        self.tabs = QTabWidget()

        plot_column = QVBoxLayout()
        plot_column.setSpacing(0)
        plot_column.addWidget(self.time_view, 1)
        plot_column.addWidget(self.legend)
        main_row = QHBoxLayout()
        main_row.addLayout(plot_column, 4)
        main_row.addWidget(self.prediction, 1)
        upper_pane = QWidget()
        upper_layout = QVBoxLayout(upper_pane)
        upper_layout.setContentsMargins(0, 0, 0, 0)
        upper_layout.addWidget(status.banner)
        upper_layout.addLayout(main_row, 1)
        upper_layout.addWidget(selection_bar)
        self.addWidget(upper_pane)
        self.addWidget(self.tabs)
        self.setChildrenCollapsible(False)
        self.setStretchFactor(0, 1)
        self.tabs.hide()

    def set_tabs_visible(self, is_visible: bool) -> None:
        self.tabs.setVisible(is_visible)
        if is_visible:
            self.setSizes([max(self.height() - TABS_HEIGHT_PX, 1), TABS_HEIGHT_PX])

    def show_new_session(self, session: Session, is_same_input: bool) -> None:
        self.prediction.meter.setVisible(session.is_live)
        if is_same_input:
            self.time_view.buffer = session.buffer
            return
        time_scale = TimeScale(self._zone) if session.is_live else TimeScale()
        if session.recording_start:
            time_scale = TimeScale(self._zone, session.recording_start.timestamp())
        self._selection_bar.player.stop()
        self.prediction.meter.show_level(None)
        self.time_view.show_buffer(session.buffer, session.is_live, time_scale)

    def show_summary(self, session: Session) -> None:
        buffer = session.buffer
        if self.time_view.selection:
            heading = "Scene during the detection" if self.time_view.selected_detection else "Selection"
            self.prediction.show_summary(heading, summarise_span(buffer, *self.time_view.selection))
        elif not session.is_live:
            self.prediction.show_summary("Most of this file", summarise_span(buffer, 0, buffer.capacity_s))
        elif session.is_disconnected:
            self.prediction.show_summary("Now", SpanSummary(GAP))
            self.prediction.meter.show_level(None)
        elif buffer.open_segment and buffer.open_segment.label == GAP:
            self.prediction.show_summary("Now", SpanSummary(GAP, gap_cause=buffer.open_segment.cause))
            self.prediction.meter.show_level(None)
        else:
            segment = buffer.open_segment
            summary = summarise_span(buffer, segment.start_s, segment.end_s) if segment else None
            self.prediction.show_summary("Now", summary)
        self._show_detections(session)
        start = session.recording_start
        self._status.show_session(session, f"{start.astimezone(self._zone):%Y-%m-%d %H:%M:%S %Z}" if start else None)

    def _show_detections(self, session: Session) -> None:
        span_s = self.time_view.selection or (0, math.inf)
        is_now = session.is_live and not self.time_view.selection
        if is_now:
            span_s = ((session.buffer.end_s or 0) - _RECENT_DETECTION_S, math.inf)
        rows = [] if is_now and session.is_disconnected else session.buffer.detections.summarise_detections(*span_s)
        self.prediction.show_detections("Detected now" if is_now else "Detected", rows)

    def advance_frame(self, updates: list[ViewUpdate]) -> None:
        for update in updates:
            if update.level:
                self.prediction.meter.show_level(update.level)
        self.time_view.advance_frame(any(update.columns or update.open or update.ended for update in updates))
        self.time_view.show_playhead(self._selection_bar.player.position_s)
        self.legend.show_labels(self.time_view.list_visible_labels())
        self._selection_bar.update_play_button()
