"""The choice of model, and the teach, relabel, review and undo operations. Independent of Qt."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from edge_sc.daemon.outputs.view_messages import SegmentMessage, TimedAudio
from edge_sc.engine.model_directory import SHIPPED_NAMES
from edge_sc.scenelog.reviews import Review, apply_reviews, review_detections
from edge_sc.teaching.example_store import (
    ExampleMetadata,
    ExampleStore,
    LogSpan,
    StoredExample,
    remove_span_correction,
    validate_label,
)
from edge_sc.teaching.taught_model import TAUGHT_NAME, TaughtModel, TaughtModelMarker


@dataclass(frozen=True)
class ModelChange:
    """The result of an operation."""

    model: str | None  # to load next; None if the running model stays
    message: str = ""
    keeps_selection: bool = False


@dataclass(frozen=True)
class _TeachOperation:
    example: StoredExample
    previous_model: str
    previous_base_model: str
    previous_marker: TaughtModelMarker | None


@dataclass(frozen=True)
class _RelabelOperation:
    uid: str
    log_path: Path


@dataclass(frozen=True)
class _ReviewOperation:
    log_path: Path
    previous_reviews: list[Review]


class ModelController:
    """The operations are slow, so call them from a worker thread, one at a time."""

    def __init__(self, base_model: str, data_directory: Path | None = None) -> None:
        self.store = ExampleStore(data_directory)
        self.taught_model = TaughtModel(data_directory)
        self.base_model = base_model  # the model that examples are taught to
        self.current_model = base_model
        # Only this run's operations, so that a stray Ctrl+Z cannot delete older examples.
        self._undo_stack: list[_TeachOperation | _RelabelOperation | _ReviewOperation] = []
        self.store.restrict_permissions()

    @property
    def taught_path(self) -> str:
        return str(self.taught_model.path)

    @property
    def uses_taught_model(self) -> bool:
        return self.taught_model.is_same_model(self.current_model)

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_stack)

    def select_initial_model(self, requested_model: str | None, use_taught: bool) -> str:
        """`use_taught`: the last run ended on the model that it had taught from `base_model`."""
        resumes_taught = use_taught and self.taught_model.exists()
        if requested_model and not (resumes_taught and self.taught_model.is_same_model(requested_model)):
            self.base_model = requested_model
        self.select_model(requested_model or (self.taught_path if resumes_taught else self.base_model))
        return self.current_model

    def select_model(self, model: str) -> None:
        """The taught model is always rebuilt from its own base, so that a removed example leaves no trace."""
        self.current_model = model
        if not self.uses_taught_model:
            self.base_model = model
            return
        marker = self.taught_model.read_marker()
        if marker:
            self.base_model = marker.base_model
        elif not self.store.list_examples():  # the user's own model, stored at that path
            self.base_model = model

    def list_models(self) -> dict[str, str]:
        """Maps each model on offer to its title."""
        names = (*SHIPPED_NAMES, self.base_model, self.current_model)
        titles = {name: Path(name).name for name in names if not self.taught_model.is_same_model(name)}
        if self.taught_model.exists():
            titles[self.current_model if self.uses_taught_model else self.taught_path] = TAUGHT_NAME
        return titles

    def list_unlogged_corrections(self, examples: list[StoredExample], source: str) -> list[SegmentMessage]:
        """The spans of `source` that `examples` have labelled without a correction in a log."""
        return [
            SegmentMessage(start_s=example.metadata.start_s, end_s=example.metadata.end_s, label=example.label)
            for example in examples
            if example.metadata and example.metadata.source == source and not example.metadata.log
        ]

    def rebuild_model(self, keep: bool) -> ModelChange:
        examples = [example.to_example() for example in self.store.list_examples()]
        if not examples:
            marker = self.taught_model.read_marker()
            self.taught_model.discard(restore_displaced=False)
            is_base_restored = marker and marker.base_model == self.base_model and self.taught_model.exists()
            return ModelChange(self.taught_path if is_base_restored else self.base_model)
        warnings = self.taught_model.rebuild(self.base_model, examples, keep)
        return ModelChange(self.taught_path, ". ".join(["Taught", *warnings[:3]]) if warnings else "")

    def teach_example(
        self, label: str, audio: TimedAudio, metadata: ExampleMetadata, log_span: LogSpan | None, keep: bool
    ) -> ModelChange:
        """If teaching fails, the example and its correction are removed again."""
        previous_marker = self.taught_model.read_marker()
        example = self.store.add_example(label, audio.samples, audio.rate_hz, metadata, log_span)
        try:
            change = self.rebuild_model(keep)
        except Exception:
            self.store.remove_example(example)
            raise
        self._undo_stack.append(_TeachOperation(example, self.current_model, self.base_model, previous_marker))
        return change

    def relabel_span(self, label: str, log_span: LogSpan) -> ModelChange:
        """Corrects the log. Stores no audio and leaves the model unchanged."""
        label = validate_label(label)
        uid = uuid.uuid4().hex
        log_span.add_correction(uid, label)
        self._undo_stack.append(_RelabelOperation(uid, log_span.log_path))
        return ModelChange(None)

    def review_detections(self, log_path: Path, ids: list[str], state: str, label: str | None = None) -> ModelChange:
        previous_reviews = review_detections(log_path, ids, state, label)
        self._undo_stack.append(_ReviewOperation(log_path, previous_reviews))
        return ModelChange(None, keeps_selection=True)

    def undo_operation(self) -> ModelChange:
        """Restores the examples, the log, the taught model and the choice of model."""
        operation = self._undo_stack[-1]
        if isinstance(operation, _ReviewOperation):
            self._undo_stack.pop()  # first, so that a deleted detection does not block earlier operations
            apply_reviews(operation.log_path, operation.previous_reviews)
            return ModelChange(None, keeps_selection=True)
        if isinstance(operation, _RelabelOperation):
            remove_span_correction(operation.log_path, operation.uid)
            self._undo_stack.pop()
            return ModelChange(None)

        self.store.remove_example(operation.example)
        examples = [example.to_example() for example in self.store.list_examples()]
        if operation.previous_marker and examples:
            self.taught_model.rebuild(operation.previous_marker.base_model, examples, operation.previous_marker.keep)
        else:
            self.taught_model.discard(restore_displaced=True)
        self._undo_stack.pop()
        self.base_model = operation.previous_base_model
        is_missing = self.taught_model.is_same_model(operation.previous_model) and not self.taught_model.exists()
        return ModelChange(self.base_model if is_missing else operation.previous_model)

    def remove_examples(self, examples: list[StoredExample], keep: bool) -> ModelChange:
        # The earlier models included these examples, so they can no longer be restored.
        self._undo_stack = [item for item in self._undo_stack if not isinstance(item, _TeachOperation)]
        for example in examples:
            self.store.remove_example(example)
        return self.rebuild_model(keep)
