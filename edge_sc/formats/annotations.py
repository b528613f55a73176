"""Parsers for Audacity label files and Raven selection tables."""

import re
from dataclasses import dataclass
from pathlib import Path

from edge_sc.errors import UserError
from edge_sc.formats.tables import read_table, read_text
from edge_sc.labels import normalize_label

_BEGIN_COLUMN = "begin_time_(s)"
_END_COLUMN = "end_time_(s)"
_OFFSET_COLUMN = "file_offset_(s)"
_LABEL_COLUMNS = ("annotation", "label", "common_name", "species", "class", "species_code")
_POINT_LABEL_DURATION_S = 1.0
_RAVEN_HEADER_SEARCH_BYTES = 4096
_SECONDS_PATTERN = re.compile(r"([0-9]{1,9}([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?")


@dataclass(frozen=True)
class Annotation:
    label: str  # empty for an unnamed selection
    start_s: float
    end_s: float
    line_number: int
    audio_path: str | None = None  # as written in a Raven table; the times then count from that file's start


def _parse_seconds(text: str, path: Path, line_number: int) -> float:
    if not _SECONDS_PATTERN.fullmatch(text):
        raise UserError(f"{path}, line {line_number}: {text!r} is not a time in seconds")
    return float(text.replace(",", "."))


def _parse_span(start_text: str, end_text: str, path: Path, line_number: int) -> tuple[float, float]:
    start_s = _parse_seconds(start_text, path, line_number)
    end_s = _parse_seconds(end_text, path, line_number)
    if end_s < start_s:
        raise UserError(f"{path}, line {line_number}: the end ({end_s:g} s) is before the start ({start_s:g} s)")
    return start_s, end_s


def _expand_point_label(start_s: float, end_s: float) -> tuple[float, float]:
    if end_s > start_s:
        return start_s, end_s
    return max(0.0, start_s - _POINT_LABEL_DURATION_S / 2), end_s + _POINT_LABEL_DURATION_S / 2


def _unquote_cell(cell: str) -> str:
    """Audacity never quotes a cell, but a spreadsheet does."""
    cell = cell.strip()
    match = re.fullmatch(r'"(.*)"', cell)
    return match[1].replace('""', '"') if match else cell


def _split_audacity_line(line: str) -> list[str]:
    """Audacity separates the three cells with tabs, but people also type spaces."""
    cells = re.split(r"\t[\t ]*", line.strip(), maxsplit=2)
    if len(cells) < 3:
        cells = line.split(maxsplit=2)
    return [_unquote_cell(cell) for cell in cells]


def read_audacity_labels(path: Path) -> list[Annotation]:
    annotations = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        cells = _split_audacity_line(line)
        # A backslash starts the frequency range of the previous label.
        if not any(cells) or cells[0].startswith("\\"):
            continue
        start_text, end_text, label = [*cells, "", ""][:3]
        span_s = _expand_point_label(*_parse_span(start_text, end_text, path, line_number))
        annotations.append(Annotation(normalize_label(label), *span_s, line_number))
    return annotations


def is_raven_table(path: Path) -> bool:
    """Also true for UTF-16, so that reading the table reports its encoding."""
    with path.open("rb") as file:
        return b"begin time (s)" in file.read(_RAVEN_HEADER_SEARCH_BYTES).replace(b"\0", b"").lower()


def read_raven_table(path: Path) -> list[Annotation]:
    """One annotation per row. Raven writes a row for each view of a selection."""
    rows = read_table(path, (_BEGIN_COLUMN,), (_END_COLUMN,), _LABEL_COLUMNS)
    # Raven adds an `Annotation` column by default, which stays empty where the user fills in another one.
    used_columns = (column for column in _LABEL_COLUMNS if any(row.get(column) for _, row in rows))
    label_column = next(used_columns, _LABEL_COLUMNS[0])
    annotations = []
    for line_number, row in rows:
        start_s, end_s = _parse_span(row[_BEGIN_COLUMN], row[_END_COLUMN], path, line_number)
        audio_path = row.get("begin_path") or row.get("begin_file")
        if audio_path and row.get(_OFFSET_COLUMN):
            offset_s = _parse_seconds(row[_OFFSET_COLUMN], path, line_number)
            end_s = offset_s + end_s - start_s
            start_s = offset_s
        else:
            audio_path = None
        label = row[label_column]
        span_s = _expand_point_label(start_s, end_s)
        annotations.append(Annotation(normalize_label(label), *span_s, line_number, audio_path))
    return annotations
