"""The spectrogram, the segment ribbon and the time axis, as items of a pyqtgraph view whose x axis is in seconds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QImage, QPainter, QPalette, QPixmap

from edge_sc.daemon.outputs.view_messages import SegmentMessage
from edge_sc.gui.stream_buffer import SpectrogramRingBuffer, StreamBuffer
from edge_sc.gui.widgets.colours import get_segment_colour, get_text_colour, mix_grey
from edge_sc.labels import BACKGROUND_LABELS, GAP

COLOUR_MAP = pg.colormap.get("magma")
_NO_AUDIO_ARGB = 0xFF303030
_CACHE_MARGIN = 0.1  # of the view's width, rendered beyond each edge
_COLUMNS_PER_PIXEL = 1.5
_TEXT_PADDING_PX = 5
_TICK_STEPS_S = (0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400)
_MIN_TICK_SPACING_PX = 90
_CORRECTION_HEIGHT_FRACTION = 0.45
_MAX_OPEN_SEGMENT_LAG_S = 2.0


@dataclass(frozen=True)
class TimeScale:
    """How times are shown: as the clock time of `origin_s` + time in `zone`, or with no zone as file positions."""

    zone: tzinfo | None = None
    origin_s: float = 0.0

    def format_time(self, time_s: float, with_tenths: bool = False) -> str:
        whole_s, tenths = divmod(round((self.origin_s + time_s) * 10), 10)
        if self.zone:
            text = f"{datetime.fromtimestamp(whole_s, self.zone):%H:%M:%S}"
        else:
            text = str(timedelta(seconds=max(0, whole_s))).removeprefix("0:")
        return f"{text}.{tenths}" if with_tenths else text


@dataclass(frozen=True)
class Viewport:
    area: QRectF  # in pixels
    start_s: float
    end_s: float

    @property
    def pixels_per_s(self) -> float:
        return self.area.width() / (self.end_s - self.start_s)

    def map_time(self, time_s: float) -> float:
        return self.area.left() + (time_s - self.start_s) * self.pixels_per_s


class PixelItem(pg.GraphicsObject):
    """Fills its view, and paints in pixel coordinates."""

    def __init__(self, get_buffer: Callable[[], StreamBuffer], get_palette: Callable[[], QPalette]) -> None:
        super().__init__()
        self._get_buffer = get_buffer
        self._get_palette = get_palette
        self._bounds = QRectF()

    def viewRangeChanged(self) -> None:
        self.prepareGeometryChange()
        self._bounds = self.getViewBox().viewRect()

    def boundingRect(self) -> QRectF:
        return self._bounds

    def paint(self, painter: QPainter, *_: object) -> None:
        area = painter.transform().mapRect(self._bounds)
        if area.width() >= 1 and area.height() >= 1:
            painter.resetTransform()
            self._paint_viewport(painter, Viewport(area, self._bounds.left(), self._bounds.right()))

    def _paint_viewport(self, painter: QPainter, viewport: Viewport) -> None:
        raise NotImplementedError


class SpectrogramItem(PixelItem):
    """Scaling dominates the cost, so the scaled pixmap is cached, and most frames only translate it."""

    def __init__(self, get_buffer: Callable[[], StreamBuffer], get_palette: Callable[[], QPalette]) -> None:
        super().__init__(get_buffer, get_palette)
        self._cache_key: object = None
        self._cached_span_s = (0.0, 0.0)
        self._pixmap = QPixmap()
        self._pixmap_start_s = 0.0
        self._colour_table: list[int] = []
        self.set_levels(1, 255)

    def set_levels(self, low: float, high: float) -> None:
        """The cell values that map to the first and the last colour."""
        positions = ((np.arange(256) - low) / max(high - low, 1)).clip(0, 1)
        red, green, blue = COLOUR_MAP.map(positions, "byte").astype(np.uint32).T[:3]
        self._colour_table = (0xFF000000 | red << 16 | green << 8 | blue).tolist()
        self._colour_table[0] = _NO_AUDIO_ARGB
        self._cache_key = None
        self.update()

    def _compute_cache_key(self, spectrogram: SpectrogramRingBuffer, viewport: Viewport, pixel_ratio: float) -> object:
        data_end_s = min(spectrogram.end_s, self._cached_span_s[1])
        return id(spectrogram), data_end_s, f"{viewport.pixels_per_s:.5g}", round(viewport.area.height()), pixel_ratio

    def _render_pixmap(self, spectrogram: SpectrogramRingBuffer, viewport: Viewport, pixel_ratio: float) -> None:
        margin_s = _CACHE_MARGIN * (viewport.end_s - viewport.start_s)
        self._cached_span_s = viewport.start_s - margin_s, viewport.end_s + margin_s
        self._cache_key = self._compute_cache_key(spectrogram, viewport, pixel_ratio)
        max_columns = round(_COLUMNS_PER_PIXEL * viewport.area.width() * pixel_ratio)
        start_s, end_s, columns = spectrogram.read_pooled(*self._cached_span_s, max_columns)
        self._pixmap_start_s = start_s
        if not len(columns):
            self._pixmap = QPixmap()
            return
        rows = np.ascontiguousarray(columns.T[::-1])
        image = QImage(rows.data, len(columns), spectrogram.bands, len(columns), QImage.Format.Format_Indexed8)
        image.setColorTable(self._colour_table)
        scaled_image = image.scaled(
            max(1, round((end_s - start_s) * viewport.pixels_per_s * pixel_ratio)),
            round(viewport.area.height() * pixel_ratio),
            Qt.AspectRatioMode.IgnoreAspectRatio,
            Qt.TransformationMode.SmoothTransformation,
        )
        self._pixmap = QPixmap.fromImage(scaled_image)
        self._pixmap.setDevicePixelRatio(pixel_ratio)

    def _paint_viewport(self, painter: QPainter, viewport: Viewport) -> None:
        spectrogram = self._get_buffer().spectrogram
        if not spectrogram:
            return
        pixel_ratio = painter.device().devicePixelRatioF()
        is_covered = self._cached_span_s[0] <= viewport.start_s and viewport.end_s <= self._cached_span_s[1]
        if not is_covered or self._cache_key != self._compute_cache_key(spectrogram, viewport, pixel_ratio):
            self._render_pixmap(spectrogram, viewport, pixel_ratio)
        left = round(viewport.map_time(self._pixmap_start_s) * pixel_ratio) / pixel_ratio
        top = round(viewport.area.top() * pixel_ratio) / pixel_ratio
        painter.drawPixmap(QPointF(left, top), self._pixmap)


class RibbonItem(PixelItem):
    """The segments, with the user's corrections below. A label that does not fit its segment is drawn above it."""

    def __init__(self, get_buffer: Callable[[], StreamBuffer], get_palette: Callable[[], QPalette]) -> None:
        super().__init__(get_buffer, get_palette)
        self.corrections: list[SegmentMessage] = []
        self.callout_labels: list[str] = []  # as last painted

    def _paint_block(self, painter: QPainter, area: QRectF, label: str, text: str, may_elide: bool) -> bool:
        """Returns whether the text was drawn."""
        palette = self._get_palette()
        colour = get_segment_colour(label, palette)
        painter.fillRect(area, QBrush(mix_grey(palette, 0.3), Qt.BrushStyle.BDiagPattern) if label == GAP else colour)
        text_area = area.adjusted(_TEXT_PADDING_PX, 0, -2, 0)
        if text_area.width() < 3 * _TEXT_PADDING_PX:
            return False
        elided_text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(text_area.width()))
        if elided_text != text and not may_elide:
            return False
        painter.setPen(palette.windowText().color() if label == GAP else get_text_colour(colour))
        painter.drawText(text_area, Qt.AlignmentFlag.AlignVCenter, elided_text)
        return True

    def _paint_callouts(self, painter: QPainter, row: QRectF, blocks: list[tuple[QRectF, str]]) -> None:
        """Skips a callout that would overlap the previous one. The legend names those."""
        self.callout_labels = []
        previous_right = row.left()
        painter.setPen(self._get_palette().windowText().color())
        for area, label in blocks:
            width = painter.fontMetrics().horizontalAdvance(label) + _TEXT_PADDING_PX
            left = min(area.left(), row.right() - width)
            if left >= previous_right:
                marker = QRectF(area.left(), row.bottom() - 3, min(area.width(), 2), 3)
                painter.fillRect(marker, get_segment_colour(label, self._get_palette()))
                painter.drawText(QRectF(left, row.top(), width, row.height()), Qt.AlignmentFlag.AlignTop, label)
                self.callout_labels.append(label)
                previous_right = left + width

    def _paint_viewport(self, painter: QPainter, viewport: Viewport) -> None:
        def map_span(start_s: float, end_s: float, row: QRectF) -> QRectF:
            left = max(viewport.map_time(start_s), row.left())
            right = min(viewport.map_time(end_s), row.right())
            return QRectF(left, row.top(), max(1, right - left - 1), row.height())

        buffer = self._get_buffer()
        corrections = [
            span for span in self.corrections if span.end_s > viewport.start_s and span.start_s < viewport.end_s
        ]
        callout_row = QRectF(viewport.area)
        callout_row.setHeight(painter.fontMetrics().height() + 3)
        segment_row = viewport.area.adjusted(0, callout_row.height(), 0, 0)
        correction_row = segment_row.adjusted(0, segment_row.height() * (1 - _CORRECTION_HEIGHT_FRACTION), 0, 0)
        if corrections:
            segment_row.setBottom(correction_row.top() - 1)

        callouts = []
        for segment in buffer.get_segments(viewport.start_s - _MAX_OPEN_SEGMENT_LAG_S, viewport.end_s):
            # The open segment is updated only once a second, so it is extended to the latest audio.
            end_s = max(segment.end_s, buffer.end_s or 0) if segment is buffer.open_segment else segment.end_s
            if end_s <= viewport.start_s:
                continue
            area = map_span(segment.start_s, end_s, segment_row)
            text = f"gap: {segment.cause}" if segment.cause else segment.label
            has_text = self._paint_block(painter, area, segment.label, text, may_elide=segment.label == GAP)
            if not has_text and segment.label not in (GAP, *BACKGROUND_LABELS):
                callouts.append((area, segment.label))
        self._paint_callouts(painter, callout_row, callouts)
        for span in corrections:
            area = map_span(span.start_s, span.end_s, correction_row)
            self._paint_block(painter, area, span.label, f"you: {span.label}", may_elide=True)


class TimeAxisItem(PixelItem):
    """pyqtgraph's `AxisItem` lays itself out on every frame, which would double the cost of drawing."""

    time_scale = TimeScale()

    def _paint_viewport(self, painter: QPainter, viewport: Viewport) -> None:
        min_step_s = _MIN_TICK_SPACING_PX / viewport.pixels_per_s
        step_s = next((step for step in _TICK_STEPS_S if step >= min_step_s), min_step_s)
        origin_s = self.time_scale.origin_s
        first_index = math.ceil((origin_s + viewport.start_s) / step_s)
        baseline = round(viewport.area.bottom()) - 4
        painter.setPen(mix_grey(self._get_palette(), 0.8))
        for index in range(first_index, math.ceil((origin_s + viewport.end_s) / step_s)):
            time_s = index * step_s - origin_s
            x = round(viewport.map_time(time_s))
            painter.drawLine(x, round(viewport.area.top()), x, baseline)
            painter.drawText(x + 4, baseline, self.time_scale.format_time(time_s, with_tenths=step_s < 1))
