"""Decides whether two recordings are copies of one, or come from different recorders."""

import hashlib
from pathlib import Path

import numpy as np

from edge_sc.errors import UserError
from edge_sc.scenelog.recordings import Connection, Recording, read_second_levels
from edge_sc.scenelog.records import FILE_HEADER

_FINGERPRINT_SAMPLE_SIZE = 2**16
_MAX_ROUNDING_OVERLAP_US = 2 * 10**6  # names have whole seconds, and sample clocks drift
_MIN_COMPARED_SECOND_COUNT = 3
_MAX_LOSSLESS_DIFFERENCE_DB = 0.03  # in any second
_MAX_LOSSY_DIFFERENCE_DB = 1.5  # on average
_MAX_PEAK_EXCESS_DB = 0.75
_NEIGHBOUR_OFFSETS = np.arange(-2, 2)  # seconds; allows for an error of a second in the start times


class RecorderConflictError(UserError):
    """Simultaneous recordings of two recorders would be logged as one source."""


def compute_fingerprint(path: Path) -> str:
    """Returns the uid of the file's run, which is stored. It includes the name: silent files differ in nothing else."""
    size = path.stat().st_size
    digest = hashlib.sha256(bytes(Path(path.name)))
    with path.open("rb") as file:
        for offset in (0, size // 2, max(0, size - _FINGERPRINT_SAMPLE_SIZE)):
            file.seek(offset)
            digest.update(file.read(_FINGERPRINT_SAMPLE_SIZE))
    return f"{digest.hexdigest()[:32]}-{size}"


def has_header_serial(recording: Recording) -> bool:
    return recording.recorder is not None and recording.recorder not in recording.stem


def _have_different_recorders(first: Recording, second: Recording) -> bool:
    """A serial number is not comparable with a name prefix: conversion to another format can drop the header."""
    if first.recorder is None or second.recorder is None:
        return False
    return first.recorder != second.recorder and has_header_serial(first) == has_header_serial(second)


def compute_overlap_us(first: Recording, second: Recording) -> int:
    """Returns 0 for an overlap that the rounding of start times explains."""
    overlap_us = min(first.end_us, second.end_us) - max(first.start_us, second.start_us)
    tolerance_us = min(_MAX_ROUNDING_OVERLAP_US, first.duration_us // 2, second.duration_us // 2)
    return overlap_us if overlap_us > tolerance_us else 0


def _read_levels_db(connection: Connection, recording: Recording) -> tuple[np.ndarray, np.ndarray]:
    """Returns the times and the [seconds, 2] LAeq and LAFmax, without the first and the last, partial second."""
    times_us, seconds = read_second_levels(connection, recording)
    levels_db = np.stack([seconds["laeq_cb"], seconds["lafmax_cb"]], axis=1) / 100
    return times_us[1:-1], levels_db[1:-1]


def _read_common_levels_db(
    connection: Connection, first: Recording, second: Recording
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the levels of both recordings from their starts, cut to the same length."""
    _, first_db = _read_levels_db(connection, first)
    _, second_db = _read_levels_db(connection, second)
    return first_db[: len(second_db)], second_db[: len(first_db)]


def is_lossless_copy(connection: Connection, first: Recording, second: Recording) -> bool:
    """Whether two recordings with the same name start with the same audio, judged by their one-second levels."""
    if _have_different_recorders(first, second):
        return False
    if first.time_source == second.time_source == FILE_HEADER and first.start_us != second.start_us:
        return False
    first_db, second_db = _read_common_levels_db(connection, first, second)
    if len(first_db) < _MIN_COMPARED_SECOND_COUNT or np.ptp(first_db, axis=0).max() <= _MAX_LOSSLESS_DIFFERENCE_DB:
        return False
    return bool(np.abs(first_db - second_db).max() <= _MAX_LOSSLESS_DIFFERENCE_DB)


def _compute_peak_excess_db(connection: Connection, first: Recording, second: Recording) -> float:
    """Returns the mean amount by which each LAFmax of `first` exceeds those of `second` around the same time.

    For the same audio this is zero, even if the two files' seconds are not aligned.
    """
    first_us, first_db = _read_levels_db(connection, first)
    second_us, second_db = _read_levels_db(connection, second)
    indices = np.searchsorted(second_us, first_us)[:, None] + _NEIGHBOUR_OFFSETS
    is_shared = (indices[:, 0] >= 0) & (indices[:, -1] < len(second_us))
    if is_shared.sum() < _MIN_COMPARED_SECOND_COUNT:
        return 0.0
    excess_db = first_db[is_shared, 1] - second_db[indices[is_shared], 1].max(axis=1)
    return float(excess_db.clip(min=0).mean())


def _have_different_audio(connection: Connection, first: Recording, second: Recording) -> bool:
    """Compares the one-second levels in the overlap."""
    if first.start_us != second.start_us:
        pairs = ((first, second), (second, first))
        return any(_compute_peak_excess_db(connection, *pair) > _MAX_PEAK_EXCESS_DB for pair in pairs)
    first_db, second_db = _read_common_levels_db(connection, first, second)
    return bool(len(first_db) and np.abs(first_db - second_db).mean() > _MAX_LOSSY_DIFFERENCE_DB)


def are_from_different_recorders(connection: Connection, first: Recording, second: Recording) -> bool:
    """For two overlapping recordings. Files of one directory that start at different times count as one recorder's."""
    if _have_different_recorders(first, second):
        return True
    is_one_series = first.directory == second.directory and first.start_us != second.start_us
    return not is_one_series and _have_different_audio(connection, first, second)
