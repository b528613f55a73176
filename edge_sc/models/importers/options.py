"""The options of an import, and readers for the files that they come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from edge_sc.dsp.frontend import FrontEnd
from edge_sc.engine.config import SceneGroup
from edge_sc.engine.model_directory import format_validation_error
from edge_sc.errors import UserError
from edge_sc.formats.tables import read_table, read_text


@dataclass(frozen=True)
class ImportOptions:
    """What the source model does not store. None selects the source's own value or the stated default."""

    labels: Sequence[str] | None = None  # the class names, in the order of the logits
    scores: str | None = None  # default: sigmoid for AudioSet's class counts, otherwise softmax
    front_end: FrontEnd | None = None  # default: PaSST's
    window_s: float | None = None  # default: the longest that a checkpoint allows, or 4 s for an ONNX tagger
    hop_s: float | None = None  # default: a quarter of the window
    keep_classes: bool = False  # by default, an AudioSet tagger's classes are grouped into the shipped labels
    scene_groups: tuple[SceneGroup, ...] = ()  # if set, these are the scene labels and the classes are detections
    # For PaSST and FRITO checkpoints only:
    r: int | None = None  # rows per cluster; None: no attention mask
    v: int = 1  # cluster overlap
    patch_stride: int = 10
    heads: int | None = None  # default: width / 64


def read_labels(path: Path) -> list[str]:
    """One label per line, or a CSV with a `display_name` or `label` column, like AudioSet's."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return [line.strip() for line in read_text(path).splitlines() if line.strip()]
    rows = [row for _, row in read_table(path, ["display_name", "label", "name"])]
    if all(row.get("index", "").isdecimal() for row in rows):
        rows.sort(key=lambda row: int(row["index"]))
    return [row["display_name"] for row in rows]


def read_front_end(path: Path) -> FrontEnd:
    try:
        return FrontEnd.model_validate_json(read_text(path))
    except ValidationError as error:
        raise UserError(f"{path}: {format_validation_error(error)}") from error
