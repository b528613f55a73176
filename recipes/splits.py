"""The public recordings and microphones, each in train, validation or test by its source."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from edge_sc.audio.files import find_audio_files
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.datasets import load_clips
from edge_sc.labels import UNKNOWN
from recipes.vocabulary import read_class_labels

HELD_OUT_SHARES = {"test": 0.16, "validation": 0.09}
_MAX_TEST_MICROPHONES = 15

Name = TypeVar("Name")


def sort_by_hash(names: Iterable[Name]) -> list[Name]:
    return sorted(names, key=lambda name: hashlib.sha256(str(name).encode()).digest())


def list_public_clips(data_directory: Path) -> list[Clip]:
    """Labelled with the sets' own class names. ESC-50 and UrbanSound8K share Freesound's ids."""
    clips = load_clips(data_directory / "esc50") + load_clips(data_directory / "urbansound8k")
    for clip in load_clips(data_directory / "yornoise"):
        clips.append(replace(clip, source=clip.path.stem.rsplit("_", 1)[0]))
    for path in find_audio_files(data_directory / "speech"):
        clips.append(Clip(path, "speech", f"speaker {path.stem.split('-')[0]}"))
    return clips


def split_by_source(clips: list[Clip]) -> list[Clip]:
    """Fills each class's test and validation shares with whole sources, in an order fixed by their hashes."""
    clip_counts = defaultdict(Counter)
    for clip in clips:
        clip_counts[clip.label][clip.source] += 1
    splits = {}
    for _, source_counts in sorted(clip_counts.items()):
        for split, share in HELD_OUT_SHARES.items():
            target_count = share * sum(source_counts.values())
            for source in sort_by_hash(source_counts):
                assigned_count = sum(count for other, count in source_counts.items() if splits.get(other) == split)
                if source not in splits and assigned_count + source_counts[source] / 2 <= target_count:
                    splits[source] = split
        splits |= {source: "train" for source in source_counts if source not in splits}
    return [replace(clip, split=splits[clip.source]) for clip in clips]


def split_public_clips(data_directory: Path) -> list[Clip]:
    """With our labels. Classes that have none are `unknown`, and only ever tested on."""
    labels = read_class_labels(data_directory)
    clips = split_by_source(list_public_clips(data_directory))
    known_clips = [
        replace(clip, label=labels[clip.label], extra_labels=("gunshot",) if clip.label == "gun_shot" else ())
        for clip in clips
        if clip.label in labels
    ]
    seen_sources = {clip.source for clip in known_clips if clip.split != "test"}
    outside_clips = [clip for clip in clips if clip.label not in labels and clip.source not in seen_sources]
    return known_clips + [replace(clip, label=UNKNOWN, split="test") for clip in outside_clips]


def split_microphones(data_directory: Path) -> tuple[list[Path], list[Path]]:
    """Training and test impulse responses. A maker's microphones stay together; a third are for testing."""
    paths_by_maker = defaultdict(list)
    for path in find_audio_files(data_directory / "microphones"):
        paths_by_maker[path.stem.removeprefix("IR_")[:3].lower()].append(path)
    training_paths = []
    test_paths = []
    for maker in sort_by_hash(paths_by_maker):
        paths = paths_by_maker[maker]
        (test_paths if len(test_paths) + len(paths) <= _MAX_TEST_MICROPHONES else training_paths).extend(paths)
    return training_paths, test_paths
