"""A labelled recording or excerpt, and reading the samples of excerpts."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_sc.audio.files import AudioFile, read_mono
from edge_sc.errors import UserError
from edge_sc.formats.progress import track_progress

_MAX_DECODER_THREADS = 16  # each holds one decoded recording

TimeRange = tuple[float, float]
"""`start_s` and `end_s` within a file."""

WHOLE_FILE: TimeRange = (0.0, math.inf)


class ExcerptRangeError(UserError):
    """An excerpt starts after the end of its file."""


@dataclass(frozen=True)
class Clip:
    path: Path
    label: str | None  # the scene label; None for unlabelled audio, which only a teacher model can use
    source: str = ""  # shared by the clips of one recording
    fold: int | None = None
    split: str | None = None  # "train", "validation" or "test", if the data set specifies it
    group: str | None = None  # accuracy is also reported per group, such as the recording device
    start_s: float | None = None  # None: the start of the file
    end_s: float | None = None  # None: the end of the file
    extra_labels: tuple[str, ...] = ()  # other sounds that occur in the clip

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label, *self.extra_labels) if self.label else self.extra_labels

    @property
    def time_range(self) -> TimeRange:
        return self.start_s or 0.0, math.inf if self.end_s is None else self.end_s


class _SequentialReader:
    """Reads ascending, disjoint time ranges in one pass over a file."""

    def __init__(self, file: AudioFile, fill_gaps: bool) -> None:
        self._file = file
        self._blocks = iter(file.read_blocks(fill_gaps=fill_gaps))
        self._block = np.empty(0, np.float32)
        self._block_start = 0  # in frames

    def read_range(self, time_range: TimeRange) -> Iterator[np.ndarray]:
        start_s, end_s = time_range
        start = round(start_s * self._file.rate_hz)
        end = round(end_s * self._file.rate_hz) if math.isfinite(end_s) else 2**62
        while True:
            block_end = self._block_start + len(self._block)
            samples = self._block[max(start - self._block_start, 0) : max(end - self._block_start, 0)]
            if len(samples):
                yield samples
            if block_end >= end:
                return
            next_block = next(self._blocks, None)
            if next_block is None:
                break
            self._block = next_block
            self._block_start = block_end
        if start and block_end <= start:
            duration_s = block_end / self._file.rate_hz
            raise ExcerptRangeError(f"{self._file.path}: start_s ({start_s:g}) is past its end ({duration_s:g} s)")


def _partition_into_passes(time_ranges: Iterable[TimeRange]) -> list[list[TimeRange]]:
    """The fewest lists of ascending, disjoint ranges."""
    passes: list[list[TimeRange]] = []
    for time_range in sorted(set(time_ranges)):
        for ranges in passes:
            if ranges[-1][1] <= time_range[0]:
                ranges.append(time_range)
                break
        else:
            passes.append([time_range])
    return passes


def read_excerpts(
    path: Path, time_ranges: Iterable[TimeRange]
) -> Iterator[tuple[TimeRange, int, Iterator[np.ndarray]]]:
    """Yields each distinct range with its `rate_hz` and its blocks, which are valid until the next range is requested.

    Disjoint ranges share one decoding pass, and no more than one block is in memory.
    """
    for ranges in _partition_into_passes(time_ranges):
        with AudioFile(path) as file:
            # An excerpt's times include the gaps of a triggered recording; a whole file is just its audio.
            reader = _SequentialReader(file, fill_gaps=ranges != [WHOLE_FILE])
            for time_range in ranges:
                yield time_range, file.rate_hz, reader.read_range(time_range)


def read_mono_clips(clips: Sequence[Clip], rate_hz: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each clip's index and mono samples at `rate_hz`. A file with several excerpts is decoded once."""
    indices_by_path = defaultdict(list)
    for index, clip in enumerate(clips):
        indices_by_path[clip.path].append(index)
    paths = list(indices_by_path)
    thread_count = min(os.cpu_count() or 1, _MAX_DECODER_THREADS)
    groups = [paths[first : first + thread_count] for first in range(0, len(paths), thread_count)]
    with ThreadPoolExecutor(thread_count) as executor:
        for group in track_progress(groups, "Decoding", len(groups)):
            recordings = executor.map(read_mono, group, [rate_hz] * len(group))
            for path, samples in zip(group, recordings, strict=True):
                for index in indices_by_path[path]:
                    yield index, _cut_excerpt(samples, clips[index], rate_hz)


def _cut_excerpt(samples: np.ndarray, clip: Clip, rate_hz: int) -> np.ndarray:
    start = round((clip.start_s or 0) * rate_hz)
    end = None if clip.end_s is None else round(clip.end_s * rate_hz)
    excerpt = samples[start:end]
    if not len(excerpt):
        raise ExcerptRangeError(f"{clip.path} has no samples from start_s={clip.start_s or 0} to end_s={clip.end_s}")
    return excerpt
