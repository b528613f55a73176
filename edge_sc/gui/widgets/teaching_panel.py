"""The list of stored examples, and the controls that teach, relabel, review and undo."""

from collections.abc import Callable, Iterable
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QHBoxLayout,
    QLineEdit,
    QMessageBox,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from edge_sc.daemon.outputs.view_messages import DetectionMessage
from edge_sc.gui.log_annotations import find_logged_id
from edge_sc.gui.model_controller import ModelChange, ModelController
from edge_sc.gui.sessions.base import Session
from edge_sc.gui.span_summary import summarise_span
from edge_sc.gui.tasks import TaskRunner
from edge_sc.gui.widgets.common import TextTableModel, create_table_view, create_text_label
from edge_sc.scenelog.reviews import CONFIRMED, REJECTED, RELABELLED
from edge_sc.teaching.example_store import ExampleMetadata, StoredExample

_TASK_KEY = "teaching"


def _format_example(example: StoredExample) -> list[str]:
    metadata = example.metadata
    if not metadata:
        return [example.label, "", "", example.path.name]
    return [example.label, metadata.heard_as, f"{metadata.end_s - metadata.start_s:.1f} s", metadata.source]


def _describe_span(session: Session, start_s: float, end_s: float) -> ExampleMetadata:
    summary = summarise_span(session.buffer, start_s, end_s)
    return ExampleMetadata(
        source=session.source_name,
        start_s=start_s,
        end_s=end_s,
        heard_as=summary.label if summary else "",
        box=session.state.box if session.state else "",
    )


class TeachingPanel(QWidget):
    """The widget itself lists the examples. The window places `selection_controls` under the spectrogram."""

    examples_changed = Signal()
    operation_finished = Signal(object)  # a `ModelChange`

    def __init__(self, models: ModelController, tasks: TaskRunner) -> None:
        super().__init__()
        self._models = models
        self._tasks = tasks
        self._selection: tuple[Session, float, float] | None = None
        self._detection: DetectionMessage | None = None
        self.examples: list[StoredExample] = []

        self.label_box = QComboBox(editable=True)
        self.label_box.setLineEdit(QLineEdit(placeholderText="Label"))
        self.label_box.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.label_box.setMinimumContentsLength(14)
        self.label_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.teach_button = QPushButton("Teach")
        self.teach_button.setToolTip("Stores the selected audio as an example, and teaches the model all examples")
        self.relabel_button = QPushButton("Relabel")
        self.relabel_button.setToolTip(
            "Corrects the selected span or detection in the scene log. Stores no audio and teaches nothing"
        )
        self.undo_button = QPushButton("Undo")
        self.undo_button.setToolTip("Reverts the latest Teach, Relabel, Confirm or Reject")
        self.confirm_button = QPushButton("Confirm")
        self.reject_button = QPushButton("Reject")
        self.selection_controls = (
            self.confirm_button,
            self.reject_button,
            self.label_box,
            self.teach_button,
            self.relabel_button,
            self.undo_button,
        )
        self.keep_box = QCheckBox("Keep the model's own labels")
        self.remove_button = QPushButton("Remove…")
        self.table = TextTableModel(["Label", "Predicted label", "Length", "Source"])
        self.table_view = create_table_view(self.table)
        self._create_layout()
        self._connect_signals()
        self._refresh_examples()

    def _create_layout(self) -> None:
        location = create_text_label()
        location.setText(f"Stored in {self._models.store.directory}")
        controls = QHBoxLayout()
        controls.addWidget(location, 1)
        controls.addWidget(self.keep_box)
        controls.addWidget(self.remove_button)
        layout = QVBoxLayout(self)
        layout.addLayout(controls)
        layout.addWidget(self.table_view)

    def _connect_signals(self) -> None:
        line_edit = self.label_box.lineEdit()
        assert line_edit
        line_edit.returnPressed.connect(self.teach_button.click)
        self.label_box.editTextChanged.connect(self._update_controls)
        self.teach_button.clicked.connect(self._teach_selection)
        self.relabel_button.clicked.connect(self._relabel_selection)
        self.confirm_button.clicked.connect(lambda: self._review_selection(CONFIRMED))
        self.reject_button.clicked.connect(lambda: self._review_selection(REJECTED))
        self.undo_button.clicked.connect(lambda: self._start_operation(self._models.undo_operation))
        self.remove_button.clicked.connect(self._confirm_removal)
        self.keep_box.clicked.connect(self._apply_keep)
        self.table_view.selectionModel().selectionChanged.connect(self._update_controls)

    def set_suggestions(self, labels: Iterable[str]) -> None:
        typed_text = self.label_box.currentText()
        self.label_box.clear()
        self.label_box.addItems(sorted({*labels, *(example.label for example in self.examples)}, key=str.casefold))
        self.label_box.setCurrentIndex(-1)
        self.label_box.setEditText(typed_text)

    def set_selection(
        self, session: Session, span_s: tuple[float, float] | None, detection: DetectionMessage | None
    ) -> None:
        self._detection = detection
        self._selection = (session, *span_s) if span_s and session.can_teach else None
        self._update_controls()

    def _update_controls(self) -> None:
        is_idle = not self._tasks.is_running(_TASK_KEY)
        is_logged = False
        if self._selection:
            session, start_s, end_s = self._selection
            is_logged = session.get_log_span(start_s, end_s) is not None
        can_label = is_idle and self._selection is not None and bool(self.label_box.currentText().strip())
        self.label_box.setEnabled(self._selection is not None)
        self.teach_button.setText("Teach" if is_idle else "Working…")
        self.teach_button.setEnabled(can_label)
        self.relabel_button.setEnabled(can_label and is_logged)
        for button in (self.confirm_button, self.reject_button):
            button.setVisible(is_logged and self._detection is not None)
            button.setEnabled(is_idle and is_logged and self._detection is not None)
        self.undo_button.setEnabled(is_idle and self._models.can_undo)
        self.keep_box.setEnabled(is_idle)
        self.remove_button.setEnabled(is_idle and self.table_view.selectionModel().hasSelection())

    def _refresh_examples(self) -> None:
        self._update_controls()
        self._tasks.start_task("examples", self._models.store.list_examples, self._show_examples)

    def _show_examples(self, examples: list[StoredExample]) -> None:
        self.examples = examples
        self.table.set_rows([_format_example(example) for example in examples])
        self._update_controls()
        self.examples_changed.emit()

    def _start_operation(self, operation: Callable[[], ModelChange]) -> None:
        self._tasks.start_task(_TASK_KEY, operation, self._finish_operation, self._refresh_examples)
        self._update_controls()

    def _finish_operation(self, change: ModelChange) -> None:
        self.label_box.setEditText("")
        self._refresh_examples()
        self.operation_finished.emit(change)

    def _teach_selection(self) -> None:
        assert self._selection
        session, start_s, end_s = self._selection
        label = self.label_box.currentText()
        keep = self.keep_box.isChecked()
        metadata = _describe_span(session, start_s, end_s)
        log_span = session.get_log_span(start_s, end_s)
        self._start_operation(
            lambda: self._models.teach_example(label, session.read_audio(start_s, end_s), metadata, log_span, keep)
        )

    def review_rows(self, log_path: Path, ids: list[str], state: str, label: str | None) -> None:
        if not self._tasks.is_running(_TASK_KEY):
            self._start_operation(lambda: self._models.review_detections(log_path, ids, state, label))

    def _review_selection(self, state: str, label: str | None = None) -> None:
        assert self._selection
        session, start_s, end_s = self._selection
        detection = self._detection
        log_span = session.get_log_span(start_s, end_s)
        if detection and log_span:
            log_path = log_span.log_path
            self._start_operation(
                lambda: self._models.review_detections(log_path, [find_logged_id(session, detection)], state, label)
            )

    def _relabel_selection(self) -> None:
        assert self._selection
        session, start_s, end_s = self._selection
        label = self.label_box.currentText()
        if self._detection:
            self._review_selection(RELABELLED, label)
            return
        log_span = session.get_log_span(start_s, end_s)
        if log_span:
            self._start_operation(lambda: self._models.relabel_span(label, log_span))

    def _apply_keep(self, keep: bool) -> None:
        if self.examples:
            self._start_operation(lambda: self._models.rebuild_model(keep))

    def _confirm_removal(self) -> None:
        examples = [self.examples[index.row()] for index in self.table_view.selectionModel().selectedRows()]
        keep = self.keep_box.isChecked()
        question = f"Delete the audio and the corrections of the selected examples ({len(examples)})?"
        if QMessageBox.question(self, "Remove examples", question) == QMessageBox.StandardButton.Yes:
            self._start_operation(lambda: self._models.remove_examples(examples, keep))
