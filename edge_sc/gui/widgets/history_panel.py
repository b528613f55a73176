"""Search and export of the log's segments and detections, and review of the detections."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path

from PySide6.QtCore import QItemSelectionModel, QModelIndex, QTimer, Signal
from PySide6.QtWidgets import (
    QComboBox,
    QFileDialog,
    QHBoxLayout,
    QInputDialog,
    QLineEdit,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from edge_sc.formats.atomic_write import write_file_atomically
from edge_sc.formats.rows import ANNOTATION_FORMATS, Format, RowPrinter
from edge_sc.formats.urls import redact_source_name
from edge_sc.gui.sessions.base import HistoryRow, Session
from edge_sc.gui.tasks import TaskRunner
from edge_sc.gui.widgets.common import TextTableModel, create_table_view, create_text_label
from edge_sc.scenelog.detections import DetectionRow, to_detection_query
from edge_sc.scenelog.export import write_log_annotations
from edge_sc.scenelog.reader import LogQuery, LogRow
from edge_sc.scenelog.reviews import CONFIRMED, REJECTED, RELABELLED, REVIEW_STATES

LogReader = Callable[[LogQuery, int | None], Iterable[HistoryRow]]

_TASK_KEY = "history"
_MAX_ROWS = 2000
_SEARCH_DEBOUNCE_MS = 250
_PERIODS = {
    "Last 24 hours": timedelta(days=1),
    "Last hour": timedelta(hours=1),
    "Last 7 days": timedelta(days=7),
    "All": None,
}
_FORMATS_BY_FILTER = {
    "CSV (*.csv)": Format.csv,
    "JSON Lines (*.jsonl)": Format.jsonl,
    "Raven table (*.txt)": Format.raven,
    "Audacity labels (*.txt)": Format.audacity,
}
_FORMATS_BY_SUFFIX = {".csv": Format.csv, ".jsonl": Format.jsonl}
_SEGMENT_HEADER = ["Start", "Length", "Label", "Corrected to", "Confidence", "LAeq", "Source"]
_DETECTION_HEADER = ["Start", "Length", "Label", "Review", "Confidence", "LAFmax", "Clip", "Source"]


def _get_row_key(row: HistoryRow) -> object:
    return row.id if isinstance(row, DetectionRow) else (row.start, row.box, row.source)


def _apply_review(row: HistoryRow) -> HistoryRow:
    """For annotation formats, which have a single label column."""
    return replace(row, label=row.effective_label) if isinstance(row, DetectionRow) else row


def _format_row(row: HistoryRow, zone: tzinfo) -> list[str]:
    start = f"{row.start.astimezone(zone):%d %b %Y %H:%M:%S}"
    duration = str(timedelta(seconds=round(row.duration_s)))
    confidence = "" if row.confidence is None else f"{row.confidence:.0%}"
    level_db = row.laeq_db if isinstance(row, LogRow) else row.lafmax_db
    level = "" if level_db is None else f"{level_db:.1f} {row.level_unit}"
    source = Path(row.file).name if row.file else redact_source_name(row.source)
    if isinstance(row, LogRow):
        label = f"gap: {row.cause}" if row.cause else row.label
        return [start, duration, label, row.corrected_label or "", confidence, level, source]
    if row.duration_s < 60:
        duration = f"{row.duration_s:.1f} s"
    review = f"→ {row.corrected_label}" if row.corrected_label else row.review or ""
    clip = f"none: {row.clip_withheld}" if row.clip_withheld and not row.clip else row.clip_withheld or ""
    return [start, duration, row.label, review, confidence, level, clip or ("saved" if row.clip else ""), source]


class HistoryPanel(QWidget):
    row_activated = Signal(object, bool)  # a `HistoryRow`, and whether to play it
    review_requested = Signal(list, str, object)  # detection ids, the review state, and any corrected label

    def __init__(self, get_session: Callable[[], Session], zone: tzinfo, tasks: TaskRunner, is_local: bool) -> None:
        super().__init__()
        self._get_session = get_session
        self._is_local = is_local
        self._zone = zone
        self._tasks = tasks
        self._rows: list[HistoryRow] = []
        self.track_box = QComboBox()
        self.track_box.addItems(["Segments", "Detections"])
        self.search_box = QLineEdit(placeholderText="Search labels and sources", clearButtonEnabled=True)
        self.period_box = QComboBox()
        self.period_box.addItems(list(_PERIODS))
        self.summary = create_text_label()
        self.play_button = QPushButton("Play row")
        self.confirm_button = QPushButton("Confirm")
        self.reject_button = QPushButton("Reject")
        self.relabel_button = QPushButton("Relabel…")
        self._review_buttons = self.confirm_button, self.reject_button, self.relabel_button
        export_button = QPushButton("Export…")
        self.table = TextTableModel(_SEGMENT_HEADER)
        self.table_view = create_table_view(self.table)

        controls = QHBoxLayout()
        controls.addWidget(self.track_box)
        controls.addWidget(self.search_box, 2)
        controls.addWidget(self.period_box)
        controls.addWidget(self.summary, 2)
        for button in (self.play_button, *self._review_buttons, export_button):
            controls.addWidget(button)
        layout = QVBoxLayout(self)
        layout.addLayout(controls)
        layout.addWidget(self.table_view)

        debounce_timer = QTimer(self, singleShot=True, interval=_SEARCH_DEBOUNCE_MS)
        debounce_timer.timeout.connect(self.refresh_rows)
        self.search_box.textChanged.connect(lambda: debounce_timer.start())
        self.period_box.currentIndexChanged.connect(lambda: self.refresh_rows())
        self.track_box.currentIndexChanged.connect(lambda: self._switch_track())
        self.confirm_button.clicked.connect(lambda: self._request_review(CONFIRMED))
        self.reject_button.clicked.connect(lambda: self._request_review(REJECTED))
        self.relabel_button.clicked.connect(self._prompt_for_label)
        export_button.clicked.connect(self._prompt_for_export)
        self.table_view.activated.connect(lambda index: self._activate_row(index, play=False))
        self.play_button.clicked.connect(lambda: self._activate_row(self.table_view.currentIndex(), play=True))
        self.table_view.selectionModel().currentChanged.connect(self._update_buttons)
        self.table_view.selectionModel().selectionChanged.connect(self._update_buttons)
        self.play_button.setVisible(is_local)
        self._update_buttons()

    @property
    def shows_detections(self) -> bool:
        return self.track_box.currentText() == "Detections"

    def show_all_periods(self) -> None:
        self.period_box.setCurrentText("All")

    def _get_reader(self) -> LogReader:
        session = self._get_session()
        return session.read_detections if self.shows_detections else session.read_log

    def _get_selected_rows(self) -> list[HistoryRow]:
        return [self._rows[index.row()] for index in self.table_view.selectionModel().selectedRows()]

    def _update_buttons(self) -> None:
        self.play_button.setEnabled(self.table_view.currentIndex().isValid())
        can_review = self._is_local and self.shows_detections
        for button in self._review_buttons:
            button.setVisible(can_review)
            button.setEnabled(can_review and self.table_view.selectionModel().hasSelection())

    def _switch_track(self) -> None:
        self._rows = []
        self.table.set_rows([], _DETECTION_HEADER if self.shows_detections else _SEGMENT_HEADER)
        self._update_buttons()
        self.refresh_rows()

    def _request_review(self, state: str, label: str | None = None) -> None:
        ids = [row.id for row in self._get_selected_rows() if isinstance(row, DetectionRow)]
        self.review_requested.emit(ids, state, label)

    def _prompt_for_label(self) -> None:
        label, is_accepted = QInputDialog.getText(self, "Relabel", "The correct label of the selected detections:")
        if is_accepted:
            self._request_review(RELABELLED, label)

    def _activate_row(self, index: QModelIndex, play: bool) -> None:
        self.row_activated.emit(self._rows[index.row()], play)

    def _create_query(self) -> LogQuery:
        period = _PERIODS[self.period_box.currentText()]
        return LogQuery(datetime.now(timezone.utc) - period if period else None, text=self.search_box.text().strip())

    def showEvent(self, _: object) -> None:
        self.refresh_rows()

    def poll_rows(self) -> None:
        """Unlike `refresh_rows`, this lets a running query finish, so that a slow log is not starved."""
        if not self._tasks.is_running(_TASK_KEY):
            self.refresh_rows()

    def refresh_rows(self) -> None:
        if self.isVisible():
            query = self._create_query()
            if self.shows_detections:  # a rejection can be changed here, though exports leave those rows out
                query = to_detection_query(query, reviews=REVIEW_STATES)
            read_log = self._get_reader()
            self._tasks.start_task(_TASK_KEY, lambda: list(read_log(query, _MAX_ROWS))[::-1], self._show_rows)

    def _show_rows(self, rows: list[HistoryRow]) -> None:
        """Keeps the scroll position, the current row and the selected rows."""
        self.summary.setText(f"The latest {len(rows)}" if len(rows) == _MAX_ROWS else f"{len(rows)} found")
        if rows == self._rows:
            return
        current_index = self.table_view.currentIndex()
        current_key = _get_row_key(self._rows[current_index.row()]) if current_index.isValid() else None
        selected_keys = set(map(_get_row_key, self._get_selected_rows()))
        scroll_position = self.table_view.verticalScrollBar().value()
        self._rows = rows
        self.table.set_rows([_format_row(row, self._zone) for row in rows])
        selection_model = self.table_view.selectionModel()
        flags = QItemSelectionModel.SelectionFlag
        for index, key in enumerate(map(_get_row_key, rows)):
            if key == current_key:
                selection_model.setCurrentIndex(self.table.index(index, 0), flags.NoUpdate)
            if key in selected_keys:
                selection_model.select(self.table.index(index, 0), flags.Select | flags.Rows)
        self.table_view.verticalScrollBar().setValue(scroll_position)
        self._update_buttons()

    def _prompt_for_export(self) -> None:
        filters = ";;".join(_FORMATS_BY_FILTER)
        default_name = "detections.csv" if self.shows_detections else "scenes.csv"
        name, selected_filter = QFileDialog.getSaveFileName(self, "Export the search results", default_name, filters)
        if name:
            path = Path(name)
            self.export_rows(path, _FORMATS_BY_SUFFIX.get(path.suffix.lower(), _FORMATS_BY_FILTER[selected_filter]))

    def export_rows(self, path: Path, output_format: Format) -> None:
        query = self._create_query()
        read_log = self._get_reader()

        def write_file() -> None:
            with (
                write_file_atomically(path) as temporary_path,
                temporary_path.open("w", encoding="utf-8", newline="") as file,
            ):
                if output_format in ANNOTATION_FORMATS:
                    write_log_annotations(lambda: map(_apply_review, read_log(query, None)), output_format, None, file)
                    return
                printer = RowPrinter(output_format, {}, zone=self._zone, file=file)
                for row in read_log(query, None):
                    printer.print_row(vars(row))

        self._tasks.start_task(f"export {path}", write_file, lambda _: self.summary.setText(f"Wrote {path.name}"))
