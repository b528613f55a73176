"""DATA/corpus: shards of many clips each, listed in index-SET.csv."""

import csv
import re
from dataclasses import replace
from pathlib import Path

from edge_sc.evaluation.clip import Clip
from edge_sc.labels import UNKNOWN
from recipes.synthetic import RATE_HZ

# Scene label and extra labels by a pattern for the original file name, where the index has no label or a coarser one.
_LABELS_BY_ORIGIN = {
    r"^Audios/15_|/gun_shot/": ("bang", ("gunshot",)),
    r"^(Male|Female)Scream/": (UNKNOWN, ("scream",)),
    r"^(Dishes|Paper|Keys|Yawn)/|^Audios/(7|17|24|25)_": (UNKNOWN, ()),
}


def _assign_scream_splits(clips: list[Clip]) -> list[Clip]:
    """The public sets have no screams to test on. These name no speaker, so whole runs of file numbers are held out."""
    result = []
    for prefix in ("MaleScream", "FemaleScream"):
        group = sorted((clip for clip in clips if clip.source.startswith(prefix)), key=lambda clip: clip.source)
        for index, clip in enumerate(group):
            fraction = index / len(group)
            result.append(
                replace(clip, split="train" if fraction < 0.7 else "validation" if fraction < 0.82 else "test")
            )
    return result


def list_corpus_clips(data_directory: Path) -> list[Clip]:
    """`group` is the set's name. All are for training, apart from some screams."""
    clips = []
    for index_path in sorted((data_directory / "corpus").glob("index-*.csv")):
        for row in csv.DictReader(index_path.read_text(encoding="utf-8").splitlines()):
            matches = [labels for pattern, labels in _LABELS_BY_ORIGIN.items() if re.search(pattern, row["origin"])]
            label, extra_labels = matches[0] if matches else (row["label"] or None, ())
            start = int(row["start"])
            clip = Clip(
                index_path.with_name(row["file"]),
                label,
                # UrbanSound8K names begin with the source recording's id.
                source=Path(row["origin"]).name.split("-")[0]
                if row["set"] == "us8k_8khz"
                else f"{row['origin']}@{start}",
                split="train",
                group=row["set"],
                start_s=start / RATE_HZ,
                end_s=(start + int(row["length"])) / RATE_HZ,
                extra_labels=extra_labels,
            )
            clips.append(clip)
    screams = [clip for clip in clips if "scream" in clip.extra_labels]
    return [clip for clip in clips if "scream" not in clip.extra_labels] + _assign_scream_splits(screams)
