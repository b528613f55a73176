"""Finds labelled examples, and splits them into short chunks of audio."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from edge_sc.audio.files import AUDIO_SUFFIXES, find_audio_files, read_duration_s, read_spans
from edge_sc.errors import UserError
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.datasets import check_labels, load_clips, select_split
from edge_sc.teaching.label_files import Example, read_annotations

MAX_LABELS = 200
MAX_CHUNKS_PER_LABEL = 100  # more cost time and add no accuracy
_MAX_CHUNK_S = 8.0
_END_TOLERANCE_S = 1.0  # by which an annotation may extend past the end of its recording

Item = TypeVar("Item")

logger = logging.getLogger(__name__)


class Chunk(NamedTuple):
    span: Example  # the part of `example` to read
    example: Example


def _find_text_files(directory: Path, pattern: str) -> list[Path]:
    paths = (path for path in directory.glob(pattern) if path.suffix.lower() == ".txt" and path.is_file())
    return sorted(path for path in paths if not any(part.startswith(".") for part in path.relative_to(directory).parts))


def _read_annotated_directory(directory: Path) -> list[Example]:
    recordings = find_audio_files(directory)
    examples = read_annotations(_find_text_files(directory, "**/*"), recordings)
    unlabelled = sorted(set(recordings) - {example.path for example in examples})
    if examples and unlabelled:
        logger.warning("Skipped recordings with no labels: %d (the first is %s)", len(unlabelled), unlabelled[0])
    return examples


def _read_annotated_file(path: Path) -> list[Example]:
    """`path` is a label file or a recording."""
    recordings = sorted(sibling for sibling in path.parent.iterdir() if sibling.suffix.lower() in AUDIO_SUFFIXES)
    if path.suffix.lower() == ".txt":
        examples = read_annotations([path], recordings)
    else:
        text_files = _find_text_files(path.parent, "*")
        label_files = [file for file in text_files if file.name.lower().startswith(path.stem.lower())]
        examples = [example for example in read_annotations(label_files, recordings) if example.path == path]
    if not examples:
        raise UserError(f"{path} has no labels; put a label file beside its recording, like a.wav and a.txt")
    return examples


def convert_clip(clip: Clip, max_duration_s: float = math.inf) -> Example:
    start_s = clip.start_s or 0.0
    end_s = min(math.inf if clip.end_s is None else clip.end_s, start_s + max_duration_s)
    return Example(clip.path, str(clip.label), clip.source, start_s, end_s)


def find_examples(data_path: Path) -> list[Example]:
    """From recordings with label files, one such recording or label file, or any data set layout of `train`."""
    examples = []
    if data_path.is_dir():
        examples = _read_annotated_directory(data_path)
    elif data_path.is_file() and data_path.suffix.lower() in (".txt", *AUDIO_SUFFIXES):
        examples = _read_annotated_file(data_path)
    if not examples:
        return [convert_clip(clip) for clip in select_split(load_clips(data_path), "train")]
    check_labels({example.label for example in examples}, data_path)
    return examples


def sample_evenly(items: Sequence[Item], max_count: int) -> list[Item]:
    count = min(max_count, len(items))
    return [items[int((index + 0.5) * len(items) / count)] for index in range(count)]


def _split_example(example: Example, duration_s: float) -> list[Chunk]:
    if example.start_s >= duration_s or duration_s + _END_TOLERANCE_S < example.end_s < math.inf:
        raise UserError(f"{example.path} ends at {duration_s:.1f} s, before its label {example.label!r} does")
    end_s = min(example.end_s, duration_s)
    chunk_count = math.ceil((end_s - example.start_s) / _MAX_CHUNK_S)
    edges_s = np.linspace(example.start_s, end_s, chunk_count + 1).tolist()
    return [Chunk(replace(example, start_s=left_s, end_s=right_s), example) for left_s, right_s in pairwise(edges_s)]


def split_into_chunks(examples: list[Example]) -> list[Chunk]:
    """Opens every file, so that a damaged one is reported before any inference."""
    label_count = len({example.label for example in examples})
    if label_count > MAX_LABELS:
        raise UserError(f"{label_count} labels are more than the {MAX_LABELS} that can be taught; use `edge-sc train`")
    durations_s = {path: read_duration_s(path) for path in dict.fromkeys(example.path for example in examples)}
    chunk_lists_by_label = defaultdict(list)
    for example in examples:
        chunk_lists_by_label[example.label].append(_split_example(example, durations_s[example.path]))
    chunks = []
    for chunk_lists in chunk_lists_by_label.values():
        sampled_lists = sample_evenly(chunk_lists, MAX_CHUNKS_PER_LABEL)
        for example_chunks in sampled_lists:
            chunks += sample_evenly(example_chunks, MAX_CHUNKS_PER_LABEL // len(sampled_lists))
    return chunks


def read_example_audio(examples: list[Example], rate_hz: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each example's index and samples. Each file is decoded once."""
    indices_by_path = defaultdict(list)
    for index in sorted(range(len(examples)), key=lambda index: examples[index].start_s):
        indices_by_path[examples[index].path].append(index)
    for path, indices in indices_by_path.items():
        spans_s = [(examples[index].start_s, examples[index].end_s) for index in indices]
        yield from zip(indices, read_spans(path, rate_hz, spans_s), strict=True)
