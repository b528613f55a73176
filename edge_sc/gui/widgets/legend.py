"""The colours of the labels in view."""

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from edge_sc.gui.widgets.colours import get_segment_colour

_SWATCH_PX = 11
_SPACING_PX = 5
_ENTRY_SPACING_PX = 14


class Legend(QWidget):
    def __init__(self, indent_px: int) -> None:
        super().__init__()
        self._indent_px = indent_px
        self.labels: list[str] = []
        self.setFixedHeight(self.fontMetrics().height() + 4)

    def show_labels(self, labels: list[str]) -> None:
        if labels != self.labels:
            self.labels = labels
            self.setAccessibleName(f"Legend: {', '.join(labels)}")
            self.update()

    def paintEvent(self, _: QPaintEvent) -> None:
        metrics = self.fontMetrics()
        overflow_width = metrics.horizontalAdvance("+000 more")
        left = self._indent_px
        with QPainter(self) as painter:
            for index, label in enumerate(self.labels):
                width = _SWATCH_PX + _SPACING_PX + metrics.horizontalAdvance(label) + _ENTRY_SPACING_PX
                area = QRect(left, 0, self.width() - left, self.height())
                if left + width + overflow_width > self.width():
                    painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, f"+{len(self.labels) - index} more")
                    break
                swatch = QRect(left, (self.height() - _SWATCH_PX) // 2, _SWATCH_PX, _SWATCH_PX)
                painter.fillRect(swatch, get_segment_colour(label, self.palette()))
                painter.drawText(area.adjusted(_SWATCH_PX + _SPACING_PX, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, label)
                left += width
