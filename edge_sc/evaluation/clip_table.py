"""Parses a CSV of file names and labels into clips."""

import re
import unicodedata
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from edge_sc.audio.files import find_audio_files
from edge_sc.errors import UserError
from edge_sc.evaluation.clip import Clip
from edge_sc.formats.tables import read_table
from edge_sc.labels import normalize_label

FILE_COLUMN_NAMES = ("file", "filename", "file_name", "path", "slice_file_name")
_LABEL_COLUMN_NAMES = ("label", "category", "class", "scene_label", "labels")
_LABEL_SEPARATOR = "|"
_SPLIT_BY_SPELLING = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "val": "validation",
    "valid": "validation",
    "test": "test",
    "testing": "test",
}
_PLACEHOLDER_SOURCE = "iD"  # in YorNoise's `fsID` column
_SECONDS_PATTERN = re.compile(r"([0-9]{1,9}([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?0?[0-9])?")


def _normalise_name(name: str) -> str:
    """macOS stores file names decomposed (NFD), while spreadsheets compose them (NFC)."""
    return unicodedata.normalize("NFC", name)


class FileResolver:
    """Resolves a file name relative to `root`, or else by its stem at any depth and in any audio format."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def _paths_by_stem(self) -> dict[str, list[Path]]:
        paths_by_stem: dict[str, list[Path]] = {}
        for path in find_audio_files(self._root):
            paths_by_stem.setdefault(_normalise_name(path.stem), []).append(path)
        return paths_by_stem

    def resolve_name(self, name: str) -> Path:
        named_path = Path(name.replace("\\", "/"))
        for spelling in (
            str(named_path),
            _normalise_name(str(named_path)),
            unicodedata.normalize("NFD", str(named_path)),
        ):
            if (self._root / spelling).is_file():
                return self._root / spelling
        directories = Path(_normalise_name(str(named_path.parent))).parts
        matches = [
            path
            for path in self._paths_by_stem.get(_normalise_name(named_path.stem), [])
            if not directories or Path(_normalise_name(str(path.parent))).parts[-len(directories) :] == directories
        ]
        if not matches:
            raise UserError(f"{name} is not in {self._root}")
        if len(matches) > 1:
            raise UserError(f"{name} matches {len(matches)} files; add its directory")
        return matches[0]


def _parse_fold(text: str) -> int | None:
    if not text:
        return None
    match = re.fullmatch(r"([0-9]{1,9})([.,]0+)?", text)
    if not match:
        raise UserError(f"the fold {text!r} is not an integer")
    return int(match[1])


def _parse_split(text: str) -> str | None:
    if text and text.lower() not in _SPLIT_BY_SPELLING:
        raise UserError(f"the split {text!r} is not train, validation or test")
    return _SPLIT_BY_SPELLING.get(text.lower())


def _get_time_text(row: dict[str, str], column: str) -> str:
    """`start_s` may also be headed `Start (s)`."""
    return row.get(column) or row.get(f"{column.removesuffix('_s')}_(s)", "")


def _parse_seconds(row: dict[str, str], column: str) -> float | None:
    text = _get_time_text(row, column)
    if not text:
        return None
    if not _SECONDS_PATTERN.fullmatch(text):
        raise UserError(f"{column} {text!r} is not a number of seconds; write it like 1234.5")
    return float(text.replace(",", "."))


def _check_decimal_marks(table_path: Path, rows: list[tuple[int, dict[str, str]]]) -> None:
    """Rejects a comma that may be a thousands separator: beside decimal points, or as in `1,234` beside integers."""
    times = [(line_number, _get_time_text(row, column)) for line_number, row in rows for column in ("start_s", "end_s")]
    comma_times = [(line_number, text) for line_number, text in times if "," in text]
    if not comma_times:
        return
    has_points = any("." in text for _, text in times)
    has_integers = any(text.isdigit() for _, text in times)
    may_be_grouped = all(re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text) for _, text in comma_times)
    if has_points or (has_integers and may_be_grouped):
        line_number, text = comma_times[0]
        raise UserError(
            f"{table_path}, line {line_number}: the comma in {text!r} is ambiguous; "
            "write times like 1234.5, with no thousands separator"
        )


def _parse_row(row: dict[str, str], resolver: FileResolver) -> Clip:
    labels = [normalize_label(text) for text in row["label"].split(_LABEL_SEPARATOR) if text.strip()]
    if not row["file"]:
        raise UserError("the file is missing")
    if not labels:
        raise UserError("the label is missing")
    if any(unicodedata.category(character) == "Cc" for character in "".join(labels)):
        raise UserError(f"the label {row['label']!r} contains a control character")
    start_s = _parse_seconds(row, "start_s")
    end_s = _parse_seconds(row, "end_s")
    if end_s is not None and end_s <= (start_s or 0):
        raise UserError(f"end_s ({end_s:g}) is not after start_s ({start_s or 0:g})")
    source = row.get("source") or row.get("src_file") or row.get("identifier") or row.get("fsid", "")
    label, *extra_labels = dict.fromkeys(labels)
    return Clip(
        resolver.resolve_name(row["file"]),
        label,
        source="" if source == _PLACEHOLDER_SOURCE else source,
        fold=_parse_fold(row.get("fold", "")),
        split=_parse_split(row.get("split", "")),
        group=row.get("group") or row.get("source_label") or None,
        start_s=start_s,
        end_s=end_s,
        extra_labels=tuple(extra_labels),
    )


def _merge_clips(first: Clip, repeated: Clip) -> Clip:
    if (first.fold, first.split) != (repeated.fold, repeated.split):
        raise UserError(f"{repeated.path.name} is in an earlier row with another fold or split")
    _, *extra_labels = dict.fromkeys(first.labels + repeated.labels)
    return replace(first, extra_labels=tuple(extra_labels))


def read_clip_table(table_path: Path, root: Path) -> list[Clip]:
    """Rows with the same file and time range become one clip, whose `label` is that of the first row."""
    resolver = FileResolver(root)
    rows = read_table(table_path, FILE_COLUMN_NAMES, _LABEL_COLUMN_NAMES)
    _check_decimal_marks(table_path, rows)
    clips: dict[object, Clip] = {}
    for line_number, row in rows:
        try:
            clip = _parse_row(row, resolver)
            key = (clip.path, clip.time_range)
            clips[key] = _merge_clips(clips[key], clip) if key in clips else clip
        except UserError as error:
            raise UserError(f"{table_path}, line {line_number}: {error}") from error
    return list(clips.values())
