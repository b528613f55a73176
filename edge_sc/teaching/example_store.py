"""The examples that were labelled in the window: FLAC files in a directory for each label."""

import re
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import platformdirs
import soundfile
from pydantic import BaseModel, ValidationError

from edge_sc.audio.files import find_audio_files
from edge_sc.errors import UserError
from edge_sc.formats.atomic_write import write_file_atomically
from edge_sc.formats.directories import PRIVATE_DIRECTORY_MODE, create_private_directory
from edge_sc.formats.urls import redact_source_name
from edge_sc.labels import GAP, normalize_label
from edge_sc.scenelog.corrections import add_correction, remove_correction
from edge_sc.scenelog.row_splitting import EXACT_UID_PREFIX
from edge_sc.teaching.label_files import Example

_PORTABLE_NAME = re.compile(
    r'(?!(con|prn|aux|nul|com\d|lpt\d)$)[^.\\/:*?"<>|][^\\/:*?"<>|]{0,59}(?<!\.)', re.IGNORECASE
)
_MIN_DURATION_S = 0.2
_RECORDING_GROUP_S = 3600  # examples from one source within the same hour count as one recording


def get_data_directory() -> Path:
    return platformdirs.user_data_path("edge-sc", appauthor=False)


def validate_label(text: str) -> str:
    """Returns the normalised label."""
    label = normalize_label(text)
    if label.casefold() == GAP:
        raise UserError(f"the label {GAP!r} is reserved for time without audio; choose another")
    if not _PORTABLE_NAME.fullmatch(label) or not label.isprintable():
        raise UserError('a label must be a valid directory name: up to 60 characters, without / \\ : * ? " < > |')
    return label


class ExampleMetadata(BaseModel):
    """Stored as JSON in the FLAC comment, so the field names are a file format."""

    source: str
    start_s: float
    end_s: float
    heard_as: str  # the label that the model predicted
    box: str = ""
    log: Path | None = None  # the scene log that has the example's correction


@dataclass(frozen=True)
class LogSpan:
    """A time span of one source in a scene log, in seconds since the Unix epoch."""

    log_path: Path
    box: str
    source: str
    start_s: float
    end_s: float

    def add_correction(self, uid: str, label: str) -> None:
        add_correction(self.log_path, EXACT_UID_PREFIX + uid, self.box, self.source, (self.start_s, self.end_s), label)


def remove_span_correction(log_path: Path, uid: str) -> None:
    """Reverts `LogSpan.add_correction`. The correction of an example from format 1 has no prefix."""
    for stored_uid in (EXACT_UID_PREFIX + uid, uid):
        remove_correction(log_path, stored_uid)


@dataclass(frozen=True)
class StoredExample:
    path: Path
    label: str
    metadata: ExampleMetadata | None  # None for a file that the user copied in

    def to_example(self) -> Example:
        source = str(self.path)
        if self.metadata:
            source = f"{self.metadata.source} {self.metadata.start_s // _RECORDING_GROUP_S}"
        return Example(self.path, self.label, source)


def _read_metadata(path: Path) -> ExampleMetadata | None:
    try:
        with soundfile.SoundFile(path) as file:
            metadata = ExampleMetadata.model_validate_json(file.comment)
    except (ValidationError, soundfile.LibsndfileError):
        return None
    return metadata.model_copy(update={"source": redact_source_name(metadata.source)})


class ExampleStore:
    def __init__(self, data_directory: Path | None = None) -> None:
        self.directory = (data_directory or get_data_directory()) / "examples"

    def _find_files(self) -> dict[Path, str]:
        """Maps each file to its label."""
        paths = find_audio_files(self.directory) if self.directory.is_dir() else []
        nested_paths = [path for path in paths if path.parent != self.directory]
        return {path: normalize_label(path.relative_to(self.directory).parts[0]) for path in nested_paths}

    def list_examples(self) -> list[StoredExample]:
        return [StoredExample(path, label, _read_metadata(path)) for path, label in self._find_files().items()]

    def restrict_permissions(self) -> None:
        """Makes an existing store private to its owner."""
        with suppress(OSError):  # absent, read-only, or on a file system without permissions
            self.directory.chmod(PRIVATE_DIRECTORY_MODE)

    def add_example(
        self, label: str, samples: np.ndarray, rate_hz: int, metadata: ExampleMetadata, log_span: LogSpan | None = None
    ) -> StoredExample:
        """Also corrects `log_span`, if given, to `label`."""
        label = validate_label(label)
        if len(samples) < _MIN_DURATION_S * rate_hz or not samples.any():
            raise UserError(f"the selection has less than {_MIN_DURATION_S} s of audio; select more of the spectrogram")
        label = next((known for known in self._find_files().values() if known.casefold() == label.casefold()), label)
        name = f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}.flac"
        path = create_private_directory(self.directory / label) / name
        self.restrict_permissions()
        metadata = metadata.model_copy(update={"log": log_span.log_path.absolute() if log_span else None})
        with write_file_atomically(path, private=True) as temporary_path:
            with soundfile.SoundFile(temporary_path, "w", rate_hz, 1, "PCM_24", format="FLAC") as file:
                file.comment = metadata.model_dump_json()
                file.write(samples / max(1, np.abs(samples).max()))
            if log_span:
                log_span.add_correction(path.stem, label)
        return StoredExample(path, label, metadata)

    def remove_example(self, example: StoredExample) -> None:
        """Also removes its correction from the log."""
        if example.metadata and example.metadata.log:
            remove_span_correction(example.metadata.log, example.path.stem)
        example.path.unlink(missing_ok=True)
        if example.path.parent.is_dir() and not any(example.path.parent.iterdir()):
            example.path.parent.rmdir()
