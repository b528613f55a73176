"""Matches Audacity label files and Raven selection tables to their recordings."""

import logging
import math
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from edge_sc.errors import UserError
from edge_sc.formats.annotations import Annotation, is_raven_table, read_audacity_labels, read_raven_table
from edge_sc.labels import GAP

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    path: Path
    label: str
    source: str  # the source recording; examples that share one are correlated, so they share a fold
    start_s: float = 0.0
    end_s: float = math.inf


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class _RecordingIndex:
    def __init__(self, recordings: list[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_prefix: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        for path in recordings:
            self._by_name[_normalize_name(path.name)].append(path)
            for prefix in (path.stem, path.name):
                self._by_prefix[path.parent, _normalize_name(prefix)].append(path)

    def find_sibling(self, label_file: Path) -> Path | None:
        """The recording `a.wav` beside `a.txt`, `a labels.txt` or `a.Table.1.selections.txt`."""
        name = _normalize_name(label_file.name)
        for separator in reversed(list(re.finditer(r"[ ._-]", name))):
            matches = self._by_prefix.get((label_file.parent, name[: separator.start()]), [])
            if len(matches) > 1:
                raise UserError(
                    f"{label_file} matches both {matches[0].name} and {matches[1].name}; "
                    f"include the extension in its name, as in {matches[0].name}.txt"
                )
            if matches:
                return matches[0]
        return None

    def find_by_path(self, written_path: str) -> Path | None:
        """Matches the file name, then the parent directory, as the path may come from another machine."""
        parts = [_normalize_name(part) for part in PureWindowsPath(written_path).parts]
        matches = self._by_name.get(parts[-1], []) if parts else []
        if len(matches) > 1:
            matches = [match for match in matches if [_normalize_name(match.parent.name)] == parts[-2:-1]]
        return matches[0] if len(matches) == 1 else None


def _resolve_recording(annotation: Annotation, label_file: Path, sibling: Path | None, index: _RecordingIndex) -> Path:
    recording = index.find_by_path(annotation.audio_path) if annotation.audio_path else None
    recording = recording or sibling
    if recording:
        return recording
    if annotation.audio_path:
        location = f"{label_file}, line {annotation.line_number}"
        raise UserError(f"{location}: {annotation.audio_path} does not match exactly one recording")
    raise UserError(f"{label_file} names no recording; start its file name with the recording's")


def read_annotations(label_files: list[Path], recordings: list[Path]) -> list[Example]:
    """Skips unnamed selections, and text files that are neither Raven tables nor named like a recording."""
    index = _RecordingIndex(recordings)
    examples = []
    unmatched_files = []
    unnamed_locations: dict[Example, str] = {}
    for label_file in label_files:
        sibling = index.find_sibling(label_file)
        if is_raven_table(label_file):
            annotations = read_raven_table(label_file)
        elif sibling:
            annotations = read_audacity_labels(label_file)
        else:
            unmatched_files.append(label_file)
            continue
        for annotation in annotations:
            path = _resolve_recording(annotation, label_file, sibling, index)
            example = Example(path, annotation.label, str(path), annotation.start_s, annotation.end_s)
            if example.label:
                examples.append(example)
            else:
                unnamed_locations.setdefault(example, f"{label_file}, line {annotation.line_number}")

    if unnamed_locations:
        first_location = next(iter(unnamed_locations.values()))
        if not examples:
            raise UserError(f"{first_location}: the label is missing, as in every other selection")
        logger.warning("Skipped selections with no label: %d (the first is %s)", len(unnamed_locations), first_location)
    if examples:
        for label_file in unmatched_files:
            logger.warning("Skipped %s: no recording in its directory has a matching name", label_file)
    # Raven lists a selection once for each view.
    return [example for example in dict.fromkeys(examples) if example.label != GAP]
