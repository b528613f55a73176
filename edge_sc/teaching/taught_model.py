"""The `taught` directory: the model that the window rebuilds from the stored examples."""

import tempfile
from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from edge_sc.engine.model_directory import CONFIG_NAME, SHIPPED_NAMES, open_model
from edge_sc.formats.atomic_write import write_directory_atomically, write_text_atomically
from edge_sc.teaching.example_store import get_data_directory
from edge_sc.teaching.label_files import Example

TAUGHT_NAME = "taught"
_MARKER_NAME = "taught-by-window.json"


class TaughtModelMarker(BaseModel):
    """Marks the directory as one that we may replace or delete, and records how it was built."""

    base_model: str
    keep: bool
    displaced_name: str | None = None  # the sibling directory to which an unmarked `taught` was renamed


class TaughtModel:
    """An unmarked directory at `path` is the user's. It is renamed while we need the path, and never deleted."""

    def __init__(self, data_directory: Path | None = None) -> None:
        self.path = (data_directory or get_data_directory()) / TAUGHT_NAME

    def exists(self) -> bool:
        return (self.path / CONFIG_NAME).exists()

    def is_same_model(self, model: str) -> bool:
        """Whether `model` is this directory, by any path."""
        return model not in SHIPPED_NAMES and Path(model).expanduser().resolve() == self.path.resolve()

    def read_marker(self) -> TaughtModelMarker | None:
        if self.path.is_symlink():
            return None
        try:
            return TaughtModelMarker.model_validate_json((self.path / _MARKER_NAME).read_bytes())
        except (OSError, ValidationError):
            return None

    def _find_unused_path(self) -> Path:
        candidates = (self.path.with_name(f"{TAUGHT_NAME}-previous-{index}") for index in count(1))
        return next(path for path in candidates if not path.exists() and not path.is_symlink())

    def rebuild(self, base_model: str, examples: list[Example], keep: bool) -> list[str]:
        """Teaches `base_model` and returns warnings. On an error the directory is unchanged."""
        from edge_sc.teaching.teach import teach_model

        marker = self.read_marker()
        if marker and self.is_same_model(base_model):
            base_model = marker.base_model
        base = open_model(base_model)
        if base_model not in SHIPPED_NAMES and Path(base_model).expanduser().exists():
            base_model = str(base.path.absolute())

        displaced_path = None
        displaced_name = marker.displaced_name if marker else None
        if not marker and (self.path.exists() or self.path.is_symlink()):
            displaced_path = self._find_unused_path()
            displaced_name = displaced_path.name
            if self.is_same_model(base_model):
                base_model = str(displaced_path)
        new_marker = TaughtModelMarker(base_model=base_model, keep=keep, displaced_name=displaced_name)

        with tempfile.TemporaryDirectory(prefix=".", dir=self.path.parent) as temporary_directory:
            built_path = Path(temporary_directory, TAUGHT_NAME)
            reports = teach_model(base, examples, built_path, keep)
            write_text_atomically(built_path / _MARKER_NAME, new_marker.model_dump_json(indent=2))
            if displaced_path:
                self.path.rename(displaced_path)
            with write_directory_atomically(self.path, replace=True) as directory:
                built_path.replace(directory)
        return [warning for report in reports for warning in report.list_warnings()]

    def discard(self, restore_displaced: bool) -> None:
        """Deletes the directory if it is marked. A displaced model that was its base is always moved back."""
        marker = self.read_marker()
        if not marker:
            return
        with tempfile.TemporaryDirectory(prefix=".", dir=self.path.parent) as temporary_directory:
            self.path.rename(Path(temporary_directory, TAUGHT_NAME))
        if marker.displaced_name:
            displaced_path = self.path.with_name(marker.displaced_name)
            if displaced_path.exists() and (restore_displaced or marker.base_model == str(displaced_path)):
                displaced_path.rename(self.path)
