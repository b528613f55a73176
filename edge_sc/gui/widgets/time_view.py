"""The ribbon, the detection lanes and the spectrogram on one time axis, with auto-scroll, zoom and a selection."""

import math
import time
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtWidgets import QGraphicsItem

from edge_sc.daemon.outputs.view_messages import DetectionMessage
from edge_sc.dsp.filterbank import convert_to_slaney_mel
from edge_sc.dsp.spectrogram import CEILING_DB, FLOOR_DB
from edge_sc.gui.stream_buffer import StreamBuffer
from edge_sc.gui.widgets.colours import mix_grey
from edge_sc.gui.widgets.detection_lanes import LaneNamesItem, LanesItem
from edge_sc.gui.widgets.plot_items import COLOUR_MAP, RibbonItem, SpectrogramItem, TimeAxisItem, TimeScale
from edge_sc.labels import GAP

LEFT_MARGIN_PX = 96  # for the frequency axis and the names of the lanes
_MIN_WIDTH_S = 1.0
_DISPLAY_DELAY_S = 0.6  # audio arrives in blocks, and the right edge must stay behind them
_CLOCK_GAIN = 0.02  # fraction of the clock error that each update corrects
_MAX_CLOCK_ERROR_S = 2.0  # a larger error is corrected at once
_FREQUENCY_TICKS_HZ = (250, 500, 1000, 2000, 4000, 8000, 16000)
_EPSILON_S = 0.01


class _Pane(pg.ViewBox):
    """Forwards mouse events to the view."""

    def __init__(self, view: "TimeView") -> None:
        super().__init__(enableMenu=False, defaultPadding=0)
        self._view = view
        self.setRange(xRange=(0, 1), yRange=(0, 1))

    def wheelEvent(self, event: Any, axis: int | None = None) -> None:
        if event.orientation() == Qt.Orientation.Horizontal or event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self._view.scroll_by(-event.delta() / 1200)
        else:
            self._view.zoom_by(0.998 ** event.delta(), self.mapSceneToView(event.scenePos()).x())
        event.accept()

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        event.accept()
        if event.button() == Qt.MouseButton.LeftButton:
            start_s, end_s = sorted(self.mapToView(position).x() for position in (event.buttonDownPos(), event.pos()))
            self._view.select_span((start_s, end_s))
        else:
            self._view.scroll_by((event.lastPos().x() - event.pos().x()) / self.width())

    def mouseClickEvent(self, event: Any) -> None:
        event.accept()
        self._view.select_segment(self.mapToView(event.pos()).x())


class _LanesPane(_Pane):
    def mouseClickEvent(self, event: Any) -> None:
        event.accept()
        position = self.mapToView(event.pos())
        pixel_s = self._view.width_s / self.width()
        self._view.select_detection(self._view.lanes.find_detection(position.x(), position.y(), pixel_s))


class TimeView(pg.GraphicsLayoutWidget):
    selection_changed = Signal()
    following_changed = Signal(bool)

    def __init__(self, width_s: float, levels_db: tuple[float, float]) -> None:
        self._axes: list[pg.AxisItem] = []  # the base constructor already sends a palette event
        super().__init__()
        self.buffer = StreamBuffer()
        self.is_live = True
        self.is_following = True
        self.width_s = width_s
        self.selection: tuple[float, float] | None = None
        self.selected_detection: DetectionMessage | None = None  # whose span `selection` is
        self._saved_live_width_s = width_s
        self._end_s = 0.0
        self._clock_offset_s = 0.0
        self._top_hz = 0.0

        self._ribbon_pane = _Pane(self)
        self.lanes_pane = _LanesPane(self)
        self._lane_names_pane = pg.ViewBox(enableMenu=False, enableMouse=False, defaultPadding=0)
        self.spectrogram_pane = _Pane(self)
        self._axis_pane = _Pane(self)
        self.ribbon = RibbonItem(lambda: self.buffer, self.palette)
        self.lanes = LanesItem(lambda: self.buffer, self.palette)
        self.lane_names = LaneNamesItem(self.lanes, lambda: self.buffer, self.palette)
        self._spectrogram = SpectrogramItem(lambda: self.buffer, self.palette)
        self._time_axis = TimeAxisItem(lambda: self.buffer, self.palette)
        self._frequency_axis = pg.AxisItem("left")
        self.colour_bar = pg.ColorBarItem(levels_db, 12, COLOUR_MAP, "dBFS per Hz", limits=(FLOOR_DB, CEILING_DB))
        self._region = pg.LinearRegionItem(swapMode="sort")
        self._playhead = pg.InfiniteLine(pen=pg.mkPen("w", width=2))
        self.colour_bar.sigLevelsChanged.connect(self._apply_levels)
        self._region.sigRegionChangeFinished.connect(self._select_region)
        self._create_layout()
        self._axes = [self._frequency_axis, self.colour_bar.axis, self.colour_bar.getAxis("left")]
        self._apply_levels()
        self._apply_palette()
        self.setAccessibleName("Spectrogram, segments and detections")

    def _create_layout(self) -> None:
        self.setMinimumSize(360, 260)
        self.ci.setSpacing(0)
        self.ci.layout.setRowFixedHeight(0, round(3.8 * self.fontMetrics().height()))
        self.ci.layout.setRowFixedHeight(3, self.fontMetrics().height() + 4)
        self.ci.layout.setRowSpacing(0, 6)
        self.ci.layout.setRowSpacing(1, 8)
        self.ci.layout.setColumnFixedWidth(0, LEFT_MARGIN_PX)
        self.ci.layout.setColumnSpacing(1, 8)
        self.ci.addItem(self._ribbon_pane, row=0, col=1)
        self.ci.addItem(self._lane_names_pane, row=1, col=0)
        self.ci.addItem(self.lanes_pane, row=1, col=1)
        self.ci.addItem(self._frequency_axis, row=2, col=0)
        self.ci.addItem(self.spectrogram_pane, row=2, col=1)
        self.ci.addItem(self.colour_bar, row=2, col=2)
        self.ci.addItem(self._axis_pane, row=3, col=1)
        self._axis_pane.addItem(self._time_axis, ignoreBounds=True)
        self._ribbon_pane.addItem(self.ribbon, ignoreBounds=True)
        self.lanes_pane.addItem(self.lanes, ignoreBounds=True)
        self._lane_names_pane.addItem(self.lane_names, ignoreBounds=True)
        self._lane_names_pane.setRange(xRange=(0, 2), yRange=(0, 1))
        for item in (self._spectrogram, self._region, self._playhead):
            self.spectrogram_pane.addItem(item, ignoreBounds=True)
        self._frequency_axis.setWidth(LEFT_MARGIN_PX)
        self._frequency_axis.linkToView(self.spectrogram_pane)
        self._frequency_axis.setTicks([[]])
        for axis in (self._frequency_axis, self.colour_bar.axis):
            axis.setCacheMode(QGraphicsItem.CacheMode.DeviceCoordinateCache)
        for line in self._region.lines:
            line.setPen(pg.mkPen("w", width=2))
        self._region.setBrush(pg.mkBrush(255, 255, 255, 45))
        self._region.setHoverBrush(pg.mkBrush(255, 255, 255, 60))
        self._region.hide()
        self._playhead.hide()

    def _apply_palette(self) -> None:
        palette = self.palette()
        self.setBackground(palette.window().color())
        for axis in self._axes:
            axis.setPen(mix_grey(palette, 0.4))
            axis.setTextPen(mix_grey(palette, 0.8))

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange and self._axes:
            self._apply_palette()
        super().changeEvent(event)

    def _apply_levels(self) -> None:
        low, high = (1 + 254 * (level_db - FLOOR_DB) / (CEILING_DB - FLOOR_DB) for level_db in self.colour_bar.levels())
        self._spectrogram.set_levels(low, high)

    @property
    def time_scale(self) -> TimeScale:
        return self._time_axis.time_scale

    @property
    def range_s(self) -> tuple[float, float]:
        return self._end_s - self.width_s, self._end_s

    @property
    def live_width_s(self) -> float:
        return self.width_s if self.is_live else self._saved_live_width_s

    def list_visible_labels(self) -> list[str]:
        start_s, end_s = self.range_s
        labels = {segment.label for segment in self.buffer.get_segments(start_s, end_s)}
        labels |= {span.label for span in self.ribbon.corrections if span.end_s > start_s and span.start_s < end_s}
        labels.update(self.lanes.lane_by_label)
        return sorted(labels - {GAP}, key=str.casefold)

    def show_buffer(self, buffer: StreamBuffer, is_live: bool, time_scale: TimeScale) -> None:
        """Resets the view: a live source is followed, and a file is shown whole."""
        self._saved_live_width_s = self.live_width_s
        self.buffer = buffer
        self.is_live = is_live
        self._time_axis.time_scale = time_scale
        self.lanes.reset_lanes()
        if is_live:
            self.width_s = self._saved_live_width_s
        else:
            self.width_s = max(buffer.capacity_s, _MIN_WIDTH_S)
            self._end_s = self.width_s
        self.select_span(None)
        self.set_following(is_live)
        self._apply_range()
        self._time_axis.update()

    def set_following(self, is_following: bool) -> None:
        is_following = is_following and self.is_live
        if is_following != self.is_following:
            self.is_following = is_following
            self.following_changed.emit(is_following)

    def _update_frequency_ticks(self) -> None:
        spectrogram = self.buffer.spectrogram
        if not spectrogram or spectrogram.top_hz == self._top_hz:
            return
        self._top_hz = spectrogram.top_hz
        ticks = []
        for frequency_hz in _FREQUENCY_TICKS_HZ:
            if frequency_hz <= self._top_hz:
                text = f"{frequency_hz / 1000:g} kHz" if frequency_hz >= 1000 else f"{frequency_hz} Hz"
                ticks.append((convert_to_slaney_mel(frequency_hz) / convert_to_slaney_mel(self._top_hz), text))
        self._frequency_axis.setTicks([ticks])

    def advance_frame(self, has_new_data: bool) -> None:
        """The view scrolls with the monotonic clock, whose offset converges to the source's time."""
        self._update_frequency_ticks()
        if has_new_data and self.buffer.end_s is not None:
            error_s = self.buffer.end_s - _DISPLAY_DELAY_S - time.monotonic() - self._clock_offset_s
            self._clock_offset_s += error_s * (1 if abs(error_s) > _MAX_CLOCK_ERROR_S else _CLOCK_GAIN)
        if self.is_following:
            self._end_s = self._get_live_edge_s()
            self._apply_range()
        elif has_new_data:
            self._spectrogram.update()
            self.ribbon.update()
            self.lanes.update()
        self._update_lanes()

    def _update_lanes(self) -> None:
        if self.lanes.update_layout(*self.range_s):
            self.ci.layout.setRowFixedHeight(1, self.lanes.lane_count * (self.fontMetrics().height() + 3))
            self.lane_names.update()

    def _get_live_edge_s(self) -> float:
        return time.time() if self.buffer.end_s is None else time.monotonic() + self._clock_offset_s

    def _apply_range(self) -> None:
        for pane in (self._ribbon_pane, self.lanes_pane, self.spectrogram_pane, self._axis_pane):
            pane.setXRange(*self.range_s, padding=0)
            pane.updateMatrix()  # if deferred to the paint event, it would trigger a second one

    def _scroll_to(self, end_s: float) -> None:
        latest_s = self._get_live_edge_s() if self.is_live else self.buffer.capacity_s
        min_end_s = latest_s - self.buffer.capacity_s + self.width_s
        self._end_s = min(max(end_s, min_end_s), max(latest_s, self.width_s))
        self._apply_range()

    def zoom_by(self, factor: float, anchor_s: float | None = None) -> None:
        if self.is_following:
            anchor_s = self._end_s
        elif anchor_s is None:
            anchor_s = self._end_s - self.width_s / 2
        width_s = max(min(self.width_s * factor, self.buffer.capacity_s), _MIN_WIDTH_S)
        end_s = anchor_s + (self._end_s - anchor_s) * width_s / self.width_s
        self.width_s = width_s
        self._scroll_to(end_s)

    def scroll_by(self, width_fraction: float) -> None:
        if width_fraction < 0:
            self.set_following(False)
        self._scroll_to(self._end_s + width_fraction * self.width_s)

    def select_span(self, span_s: tuple[float, float] | None, detection: DetectionMessage | None = None) -> None:
        """Clamps the span to the buffer, and stops following. Capture continues."""
        if span_s:
            span_s = max(span_s[0], self.buffer.start_s), min(span_s[1], self.buffer.end_s or 0)
        self.selection = span_s if span_s and span_s[0] < span_s[1] else None
        self.selected_detection = detection if self.selection else None
        self.lanes.selected_id = self.selected_detection.id if self.selected_detection else None
        self.lanes.update()
        self._region.setVisible(self.selection is not None)
        if self.selection:
            self.set_following(False)
            self._region.blockSignals(True)
            self._region.setRegion(self.selection)
            self._region.blockSignals(False)
        self.selection_changed.emit()

    def _select_region(self) -> None:
        self.select_span(self._region.getRegion())

    def reveal_selection(self) -> None:
        if self.selection and not (self.selection[1] > self.range_s[0] and self.selection[0] < self.range_s[1]):
            self._scroll_to((self.selection[0] + self.selection[1] + self.width_s) / 2)

    def select_segment(self, time_s: float) -> None:
        segments = self.buffer.get_segments(time_s, time_s + _EPSILON_S)
        self.select_span((segments[0].start_s, segments[0].end_s) if segments else None)

    def select_adjacent_segment(self, direction: int) -> None:
        """The next segment for a positive `direction`, else the previous one."""
        start_s, end_s = self.selection or (self._end_s, self.range_s[0])
        if direction > 0:
            segments = self.buffer.get_segments(end_s + _EPSILON_S, math.inf)[:1]
        else:
            segments = self.buffer.get_segments(-math.inf, start_s - _EPSILON_S)[-1:]
        for segment in segments:
            self.select_span((segment.start_s, segment.end_s))
            self.reveal_selection()

    def select_detection(self, detection: DetectionMessage | None) -> None:
        self.select_span((detection.start_s, self.lanes.get_end_s(detection)) if detection else None, detection)

    def select_adjacent_detection(self, direction: int) -> None:
        """By onset: the next one for a positive `direction`, else the previous one."""
        position = (self.range_s[0] if direction > 0 else self._end_s, "")
        if self.selection:
            position = (self.selection[0], "")
        if self.selected_detection:
            position = (self.selected_detection.start_s, self.selected_detection.id)
        by_position = {(each.start_s, each.id): each for each in self.buffer.detections.get_detections()}
        if direction > 0:
            adjacent = min((key for key in by_position if key > position), default=None)
        else:
            adjacent = max((key for key in by_position if key < position), default=None)
        if adjacent:
            self.select_detection(by_position[adjacent])
            self.reveal_selection()

    def show_playhead(self, time_s: float | None) -> None:
        self._playhead.setVisible(time_s is not None)
        if time_s is not None:
            self._playhead.setPos(time_s)
