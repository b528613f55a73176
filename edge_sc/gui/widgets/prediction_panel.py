"""The headline label, the detected labels, bars for the five highest scores, and the input level meter."""

import math
import time
from collections.abc import Sequence
from datetime import timedelta

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPalette
from PySide6.QtWidgets import QVBoxLayout, QWidget

from edge_sc.daemon.outputs.view_messages import InputLevel
from edge_sc.gui.span_summary import SpanSummary
from edge_sc.gui.widgets.colours import WARNING_COLOUR, get_bar_colour, mix_grey
from edge_sc.gui.widgets.common import create_text_label
from edge_sc.labels import GAP

_BAR_COUNT = 5
_BAR_HEIGHT_PX = 8
_DETECTION_ROW_RANGE = (3, 8)
_SWATCH_PX = 11
_METER_FLOOR_DBFS = -80.0
_CLIPPING_HOLD_S = 3.0
_ALIGN_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class _BarRows(QWidget):
    """Each row has a name, a value and a bar."""

    def __init__(self, row_count: int) -> None:
        super().__init__()
        self._row_height_px = self.fontMetrics().height() + 2 * _BAR_HEIGHT_PX
        self.setMinimumHeight(self._row_height_px)
        self.setMaximumHeight(row_count * self._row_height_px)

    def _draw_row(self, painter: QPainter, row: int, name: str, value: str, *bars: tuple[float, QColor]) -> None:
        metrics = self.fontMetrics()
        text_area = QRectF(0, row * self._row_height_px, self.width(), metrics.height())
        name_width = self.width() - metrics.horizontalAdvance(value) - _BAR_HEIGHT_PX
        painter.drawText(text_area, _ALIGN_LEFT, metrics.elidedText(name, Qt.TextElideMode.ElideRight, name_width))
        painter.drawText(text_area, _ALIGN_RIGHT, value)
        for fraction, colour in ((1.0, mix_grey(self.palette(), 0.1)), *bars):
            width = self.width() * min(max(fraction, 0), 1)
            painter.fillRect(QRectF(0, text_area.bottom() + 2, width, _BAR_HEIGHT_PX), colour)


class ScoreBars(_BarRows):
    def __init__(self) -> None:
        super().__init__(_BAR_COUNT)
        self.scores: Sequence[tuple[str, float]] = ()

    def show_scores(self, scores: Sequence[tuple[str, float]]) -> None:
        if scores[:_BAR_COUNT] != self.scores:
            self.scores = scores[:_BAR_COUNT]
            self.setAccessibleName(", ".join(f"{label} {score:.0%}" for label, score in self.scores))
            self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        with QPainter(self) as painter:
            for row, (label, score) in enumerate(self.scores[: self.height() // self._row_height_px]):
                self._draw_row(painter, row, label, f"{score:.0%}", (score, get_bar_colour(label, self.palette())))


class DetectionList(QWidget):
    """Each row has a label, its count and its highest confidence."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[tuple[str, int, float]] = ()
        self._row_height_px = self.fontMetrics().height() + 2
        self.setMinimumHeight(_DETECTION_ROW_RANGE[0] * self._row_height_px)
        self.setMaximumHeight(_DETECTION_ROW_RANGE[1] * self._row_height_px)

    def show_rows(self, rows: Sequence[tuple[str, int, float]]) -> None:
        if rows != self.rows:
            self.rows = rows
            self.setAccessibleName(f"Detected: {', '.join(label for label, _, _ in rows) or 'nothing'}")
            self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        metrics = self.fontMetrics()
        with QPainter(self) as painter:
            capacity = self.height() // self._row_height_px
            rows = self.rows if len(self.rows) <= capacity else self.rows[: capacity - 1]
            if not rows or len(rows) < len(self.rows):
                area = QRectF(0, len(rows) * self._row_height_px, self.width(), self._row_height_px)
                painter.drawText(area, _ALIGN_LEFT, f"+{len(self.rows) - len(rows)} more" if rows else "nothing")
            for index, (label, count, confidence) in enumerate(rows):
                area = QRectF(0, index * self._row_height_px, self.width(), self._row_height_px)
                swatch = QRectF(0, round(area.center().y() - _SWATCH_PX / 2), _SWATCH_PX, _SWATCH_PX)
                painter.fillRect(swatch, get_bar_colour(label, self.palette()))
                value = f"{count} times" if count > 1 else f"{confidence:.0%}"
                area.setLeft(_SWATCH_PX + 6)
                name_width = int(area.width()) - metrics.horizontalAdvance(value) - _BAR_HEIGHT_PX
                painter.drawText(area, _ALIGN_LEFT, metrics.elidedText(label, Qt.TextElideMode.ElideRight, name_width))
                painter.drawText(area, _ALIGN_RIGHT, value)


class InputLevelMeter(_BarRows):
    def __init__(self) -> None:
        super().__init__(1)
        self._level: InputLevel | None = None
        self._clipped_at_s = -math.inf

    @property
    def shows_clipping(self) -> bool:
        return self._level is not None and time.monotonic() - self._clipped_at_s < _CLIPPING_HOLD_S

    def show_level(self, level: InputLevel | None) -> None:
        if level and level.clipped:
            self._clipped_at_s = time.monotonic()
        self._level = level
        self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        with QPainter(self) as painter:
            if not self._level:
                self._draw_row(painter, 0, "Level", "")
                return
            name = "Level"
            peak_colour = mix_grey(self.palette(), 0.3)
            rms_colour = self.palette().highlight().color()
            if self.shows_clipping:
                name = "Clipping"
                peak_colour = rms_colour = WARNING_COLOUR
                painter.setPen(WARNING_COLOUR)
            peak_bar = 1 - self._level.peak_dbfs / _METER_FLOOR_DBFS, peak_colour
            rms_bar = 1 - self._level.rms_dbfs / _METER_FLOOR_DBFS, rms_colour
            self._draw_row(painter, 0, name, f"{self._level.rms_dbfs:.0f} dBFS", peak_bar, rms_bar)


def _format_details(summary: SpanSummary) -> str:
    duration = f"{summary.duration_s:.0f} s" if summary.duration_s < 60 else timedelta(seconds=int(summary.duration_s))
    extent = f"{summary.time_fraction:.0%} of the time" if summary.time_fraction < 0.995 else f"For {duration}"
    return f"{extent}, confidence {summary.confidence or 0:.0%}"


class PredictionPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.heading = create_text_label()
        self.headline = create_text_label(2.2, bold=True)
        self.details = create_text_label()
        self._bars_caption = create_text_label()
        self.bars = ScoreBars()
        self._detections_caption = create_text_label()
        self.detections = DetectionList()
        self.meter = InputLevelMeter()
        for label in (self.heading, self._bars_caption, self._detections_caption):
            label.setForegroundRole(QPalette.ColorRole.PlaceholderText)
        for label in (self.headline, self.details):
            label.setWordWrap(True)
        self.setMinimumWidth(10 * self.fontMetrics().height())
        self.setMaximumWidth(17 * self.fontMetrics().height())

        layout = QVBoxLayout(self)
        layout.setSpacing(2)
        for label in (self.heading, self.headline, self.details):
            layout.addWidget(label)
        layout.addSpacing(8)
        layout.addWidget(self._bars_caption)
        layout.addWidget(self.bars, 2)
        layout.addSpacing(8)
        layout.addWidget(self._detections_caption)
        layout.addWidget(self.detections, 1)
        layout.addStretch()
        layout.addWidget(self.meter)

    def show_detections(self, caption: str, rows: Sequence[tuple[str, int, float]]) -> None:
        self._detections_caption.setText(caption)
        self.detections.show_rows(rows)

    def show_summary(self, heading: str, summary: SpanSummary | None) -> None:
        self.heading.setText(heading)
        if summary is None:
            self.headline.setText("…")
            self.details.clear()
        elif summary.label == GAP:
            self.headline.setText("no audio")
            self.details.setText(summary.gap_cause or "")
        else:
            self.headline.setText(summary.label)
            self.details.setText(_format_details(summary))
        self.bars.show_scores(summary.scores if summary else ())
        self._bars_caption.setText("Mean scores" if self.bars.scores else "")
