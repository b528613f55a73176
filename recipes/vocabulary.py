"""DATA/labels.csv: each label, the data sets' classes that it gathers, and its AudioSet classes for scoring a peer."""

from collections.abc import Sequence
from pathlib import Path

from edge_sc.formats.tables import read_table


def _read_rows(data_directory: Path) -> list[dict[str, str]]:
    return [row for _, row in read_table(data_directory / "labels.csv", ["label"], ["classes"], ["audioset"])]


def read_class_labels(data_directory: Path) -> dict[str, str]:
    return {name: row["label"] for row in _read_rows(data_directory) for name in row["classes"].split("|")}


def find_audioset_columns(data_directory: Path, class_names: Sequence[str]) -> dict[str, list[int]]:
    """For each label, the outputs that stand for it in an AudioSet model whose classes are `class_names`."""
    return {
        row["label"]: [class_names.index(name) for name in row["audioset"].split("|") if name in class_names]
        for row in _read_rows(data_directory)
    }
