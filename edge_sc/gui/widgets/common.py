"""Widgets that several panels share."""

from typing import Any

from PySide6.QtCore import QAbstractTableModel, Qt
from PySide6.QtGui import QFont
from PySide6.QtWidgets import QHeaderView, QLabel, QSizePolicy, QTableView


def create_text_label(scale: float = 1.0, bold: bool = False) -> QLabel:
    """A label that never renders its text as HTML, and that long text does not widen."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    font = label.font()
    font.setPointSizeF(font.pointSizeF() * scale)
    font.setWeight(QFont.Weight.DemiBold if bold else QFont.Weight.Normal)
    label.setFont(font)
    return label


class TextTableModel(QAbstractTableModel):
    def __init__(self, header: list[str]) -> None:
        super().__init__()
        self._header = header
        self.rows: list[list[str]] = []

    def set_rows(self, rows: list[list[str]], header: list[str] | None = None) -> None:
        self.beginResetModel()
        self._header = header or self._header
        self.rows = rows
        self.endResetModel()

    def rowCount(self, _: Any = None) -> int:
        return len(self.rows)

    def columnCount(self, _: Any = None) -> int:
        return len(self._header)

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        return self.rows[index.row()][index.column()] if role == Qt.ItemDataRole.DisplayRole else None

    def headerData(self, section: int, _: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        return self._header[section] if role == Qt.ItemDataRole.DisplayRole and section < len(self._header) else None


def create_table_view(model: TextTableModel) -> QTableView:
    view = QTableView()
    view.setModel(model)
    view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
    view.setShowGrid(False)
    view.setWordWrap(False)
    view.setAlternatingRowColors(True)
    view.setTabKeyNavigation(False)
    view.verticalHeader().hide()
    view.verticalHeader().setDefaultSectionSize(view.fontMetrics().height() + 8)
    view.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    view.horizontalHeader().setResizeContentsPrecision(0)  # measures only the visible rows
    view.horizontalHeader().setMinimumSectionSize(7 * view.fontMetrics().height())
    view.horizontalHeader().setStretchLastSection(True)
    view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    view.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
    return view
