"""Loads labelled recordings from the supported data set layouts."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from edge_sc.audio.files import find_audio_files
from edge_sc.errors import UserError
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.clip_table import FILE_COLUMN_NAMES, FileResolver, read_clip_table
from edge_sc.formats.tables import read_table, read_text
from edge_sc.labels import BACKGROUND_LABELS, GAP, normalize_label

_TABLE_NAMES = ("meta/esc50.csv", "metadata/UrbanSound8K.csv", "UrbanSound8K.csv", "YorNoise.csv", "labels.csv")
_ESC_STEM_PATTERN = re.compile(r"(?P<fold>[1-5])-(?P<source>\d+)-[A-Z](-\d+)?")


def _load_tau(root: Path) -> list[Clip]:
    split_by_stem = {
        Path(row["file"]).stem: split
        for split, table_name in (("train", "fold1_train.csv"), ("test", "fold1_evaluate.csv"))
        for _, row in read_table(root / "evaluation_setup" / table_name, FILE_COLUMN_NAMES)
    }
    clips = read_clip_table(root / "meta.csv", root)
    return [replace(clip, split=split_by_stem[clip.path.stem]) for clip in clips if clip.path.stem in split_by_stem]


def _load_nsynth(root: Path) -> list[Clip]:
    resolver = FileResolver(root)
    index_path = root / "examples.json"
    try:
        return [
            Clip(
                resolver.resolve_name(f"audio/{name}.wav"),
                note["instrument_family_str"],
                source=note["instrument_str"],
                split="train" if note["instrument_source_str"] == "acoustic" else "test",
                group=note["instrument_source_str"],
            )
            for name, note in json.loads(read_text(index_path)).items()
        ]
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise UserError(f"{index_path} is not an NSynth index: {error!r}") from error


def _load_label_directories(root: Path) -> list[Clip]:
    clips = []
    for path in find_audio_files(root):
        if path.parent == root:
            raise UserError(f"{path} has no label: move it into a directory named after one, or list it in a CSV")
        clip = Clip(path, normalize_label(path.relative_to(root).parts[0]))
        esc_match = _ESC_STEM_PATTERN.fullmatch(path.stem)
        if esc_match:
            clip = replace(clip, fold=int(esc_match["fold"]), source=esc_match["source"])
        clips.append(clip)
    return clips


def _load_any_layout(path: Path) -> list[Clip]:
    if path.is_file():
        return read_clip_table(path, path.parent)
    if (path / "evaluation_setup").is_dir():
        return _load_tau(path)
    if (path / "examples.json").is_file():
        return _load_nsynth(path)
    for table_name in _TABLE_NAMES:
        if (path / table_name).is_file():
            return read_clip_table(path / table_name, path)
    return _load_label_directories(path)


def load_clips(path: Path) -> list[Clip]:
    """`path` is a CSV, has one directory per label, or has the ESC-50, UrbanSound8K, TAU or NSynth layout."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    clips = _load_any_layout(path)
    if not clips:
        raise UserError(f"there are no labelled recordings in {path}")
    check_labels({label for clip in clips for label in clip.labels}, path)
    return [clip if clip.source else replace(clip, source=str(clip.path)) for clip in clips]


def check_labels(labels: set[str], dataset_path: Path) -> None:
    """Rejects reserved labels, and labels that differ only in case."""
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        first_spelling = spellings.setdefault(label.casefold(), label)
        if first_spelling != label:
            raise UserError(f"{dataset_path} has both {first_spelling!r} and {label!r}; spell the label one way")
    if GAP in labels:
        raise UserError(f"the label {GAP!r} is reserved for time with no audio; rename it in {dataset_path}")


def list_output_labels(clips: Iterable[Clip]) -> tuple[str, ...]:
    """The scene labels, sorted, with the background labels last."""
    labels = {clip.label for clip in clips if clip.label}
    return tuple(sorted(labels, key=lambda label: (label in BACKGROUND_LABELS, label)))


def select_split(clips: list[Clip], split: str) -> list[Clip]:
    """Returns all clips if the data set specifies no splits."""
    if not any(clip.split for clip in clips):
        return clips
    selected = [clip for clip in clips if (clip.split or "train") == split]
    if not selected:
        raise UserError(f"the data set specifies splits, but none of its recordings is in {split!r}")
    return selected
