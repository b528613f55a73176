"""WORK/clips.jsonl: every recording of the recipe. Unlike a data set's CSV, it can hold unlabelled excerpts."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from edge_sc.evaluation.clip import Clip

_FILE_NAME = "clips.jsonl"


def write_manifest(work_directory: Path, clips: list[Clip]) -> None:
    """Paths are relative, so that DATA and WORK can move to another machine together."""
    rows = [asdict(clip) | {"path": os.path.relpath(clip.path, work_directory)} for clip in clips]
    (work_directory / _FILE_NAME).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_manifest(work_directory: Path) -> list[Clip]:
    clips = []
    for line in (work_directory / _FILE_NAME).read_text().splitlines():
        row = json.loads(line)
        row["path"] = (work_directory / row["path"]).resolve()
        row["extra_labels"] = tuple(row["extra_labels"])
        clips.append(Clip(**row))
    return clips
