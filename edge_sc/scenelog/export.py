"""Writes segments and detections as Raven selection tables, Audacity label tracks and DCASE event lists."""

import os
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Protocol, TextIO

from edge_sc.formats.rows import Format, escape_control_characters

_DEFAULT_HIGH_HZ = 8000.0  # of a Raven selection, where the model's frequency range is unknown
_RAVEN_COLUMNS = (
    "Selection",
    "View",
    "Channel",
    "Begin Time (s)",
    "End Time (s)",
    "Low Freq (Hz)",
    "High Freq (Hz)",
    "Begin Path",
    "File Offset (s)",
    "Annotation",
    "Confidence",
)


class AnnotationRow(Protocol):
    """A segment or a detection from the log."""

    @property
    def box(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def start(self) -> datetime: ...
    @property
    def end(self) -> datetime: ...
    @property
    def label(self) -> str: ...
    @property
    def confidence(self) -> float | None: ...


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.6f}" if isinstance(value, float) else escape_control_characters(str(value))


class AnnotationPrinter:
    def __init__(
        self, output_format: Format, high_hz: float, files_in_sequence: bool, file: TextIO | None = None
    ) -> None:
        """With `files_in_sequence`, names are paths, and Raven's time axis continues from one file to the next."""
        self._format = output_format
        self._high_hz = high_hz
        self._files_in_sequence = files_in_sequence
        self._file = file
        self._selection_count = 0
        self._file_start_s = 0.0
        if output_format is Format.raven:
            self._print_cells(*_RAVEN_COLUMNS)

    def _print_cells(self, *cells: object) -> None:
        print(*map(_format_cell, cells), sep="\t", file=self._file)

    def end_file(self, duration_s: float) -> None:
        """Moves Raven's time axis to the start of the next file in the sequence."""
        self._file_start_s += duration_s

    def print_annotation(self, name: str, start_s: float, end_s: float, label: str, confidence: float | None) -> None:
        if self._format is Format.raven:
            self._print_selection(name, start_s, end_s, label, confidence)
        elif self._format is Format.dcase:
            self._print_cells(name, start_s, end_s, label)
        else:
            self._print_cells(start_s, end_s, label)

    def _print_selection(self, name: str, start_s: float, end_s: float, label: str, confidence: float | None) -> None:
        self._selection_count += 1
        bounds = (self._file_start_s + start_s, self._file_start_s + end_s, 0.0, self._high_hz)
        path = os.path.realpath(name) if self._files_in_sequence else name
        self._print_cells(self._selection_count, "Spectrogram 1", 1, *bounds, path, start_s, label, confidence)


def write_log_annotations(
    read_rows: Callable[[], Iterable[AnnotationRow]],
    output_format: Format,
    origin: datetime | None,
    file: TextIO | None = None,
) -> datetime | None:
    """Times count from `origin`, or else from the first row's start. Returns the origin that was used."""
    printer = AnnotationPrinter(output_format, _DEFAULT_HIGH_HZ, files_in_sequence=False, file=file)
    prefixes_labels = output_format is Format.audacity and len({(row.box, row.source) for row in read_rows()}) > 1
    for row in read_rows():
        origin = origin or row.start
        start_s = max(0.0, (row.start - origin).total_seconds())
        end_s = max(0.0, (row.end - origin).total_seconds())
        name = f"{row.box}/{row.source}"
        label = f"{name}: {row.label}" if prefixes_labels else row.label
        printer.print_annotation(name, start_s, end_s, label, row.confidence)
    return origin
