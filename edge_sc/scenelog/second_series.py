"""One source's one-second levels in one time window, as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edge_sc.dsp.preprocessor import CHUNKS_PER_S
from edge_sc.scenelog.calibrations import CalibrationTimeline
from edge_sc.stream.level_series import BANDS, C_WEIGHTED, FAST, NO_LEVEL_CB, SERIES_DTYPE, SERIES_WIDTHS
from edge_sc.stream.level_statistics import SECOND

_SECOND_US = 10**6


class StoredBlock(NamedTuple):
    """A row of `levels` with its `level_series` rows. Only the seconds before `limit_us` are used."""

    start_us: int
    end_us: int
    seconds: bytes
    series: Mapping[str, bytes | None]
    limit_us: int


@dataclass(frozen=True)
class SecondSeries:
    """One-second levels, ordered by `time_us`, which is each second's midpoint. Dead signal is excluded."""

    time_us: np.ndarray
    laeq_db: np.ndarray
    lafmax_db: np.ndarray
    clipped: np.ndarray
    calibrated: np.ndarray  # True where the levels are dB SPL instead of dBFS
    # By kind, [seconds, values] in 0.01 dB, calibrated like the others. The row of a second without it is NO_LEVEL_CB.
    series_cb: Mapping[str, np.ndarray] = field(default_factory=dict)

    def select_seconds(self, selection: np.ndarray | slice) -> "SecondSeries":
        """`selection` is a slice, a mask or indices."""
        if isinstance(selection, np.ndarray) and selection.dtype == bool:
            if selection.all():
                return self
            selection = np.flatnonzero(selection)

        def select(values: np.ndarray) -> np.ndarray:
            return values[selection] if isinstance(selection, slice) else values.take(selection, axis=0)

        return SecondSeries(
            select(self.time_us),
            select(self.laeq_db),
            select(self.lafmax_db),
            select(self.clipped),
            select(self.calibrated),
            {kind: select(values) for kind, values in self.series_cb.items()},
        )


def create_span_mask(length: int, start_indices: np.ndarray, end_indices: np.ndarray) -> np.ndarray:
    """Returns which of `length` elements are in any of the ranges [start, end), which may overlap."""
    if not len(start_indices):
        return np.zeros(length, bool)
    order = np.argsort(start_indices, kind="stable")
    starts = start_indices[order]
    ends = np.maximum.accumulate(np.maximum(end_indices[order], starts))
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0] = 0
    edges[1:-1:2] = starts
    edges[2:-1:2] = ends
    edges[-1] = length
    run_lengths = np.diff(np.maximum.accumulate(edges))
    return np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)


def _join_series(blocks: Sequence[StoredBlock], counts: Sequence[int], kind: str) -> np.ndarray:
    width = SERIES_WIDTHS[kind]
    missing_second = np.full(width, NO_LEVEL_CB, SERIES_DTYPE).tobytes()
    parts = []
    for block, count in zip(blocks, counts, strict=True):
        data = block.series.get(kind) or b""
        parts.append(data if len(data) == count * len(missing_second) else missing_second * count)
    return np.frombuffer(bytearray().join(parts), SERIES_DTYPE).reshape(-1, width)


def _merge_into_previous(seconds: SecondSeries, indices: np.ndarray, fractions: np.ndarray) -> None:
    """Adds the records at `indices`, which last `fractions` of a second, to those before them, in place."""

    def average_levels_db(levels_db: np.ndarray, scale: int) -> np.ndarray:
        powers = 10 ** (levels_db[indices - 1] / scale / 10) + fractions * 10 ** (levels_db[indices] / scale / 10)
        return np.round(10 * np.log10(powers / (1 + fractions)), 2) * scale

    seconds.laeq_db[indices - 1] = average_levels_db(seconds.laeq_db, 1)
    maxima = [seconds.lafmax_db, seconds.clipped]
    if C_WEIGHTED in seconds.series_cb:
        lceq_cb, lcpeak_cb = seconds.series_cb[C_WEIGHTED].T
        lceq_cb[indices - 1] = np.rint(average_levels_db(lceq_cb, 100))
        maxima.append(lcpeak_cb)
    for values in maxima:
        values[indices - 1] = np.maximum(values[indices - 1], values[indices])


def decode_level_blocks(blocks: Sequence[StoredBlock], start_us: int, end_us: int) -> SecondSeries:
    """Returns the uncalibrated seconds whose midpoints are in [start_us, end_us).

    The last record of a recording may be part of a second. If that is under half, it joins the one before, since it
    would otherwise weigh as much as a whole second. Blocks without Fast samples (format 1) are spread evenly instead.
    """
    blocks = sorted((block for block in blocks if len(block.seconds) >= SECOND.itemsize), key=lambda block: block[:2])
    starts_us = np.array([block.start_us for block in blocks], np.int64)
    ends_us = np.array([block.end_us for block in blocks], np.int64)
    counts = np.array([len(block.seconds) // SECOND.itemsize for block in blocks], np.int64)
    data = b"".join(block.seconds[: len(block.seconds) // SECOND.itemsize * SECOND.itemsize] for block in blocks)
    records = np.frombuffer(data, SECOND)
    fractions = (ends_us - starts_us) / _SECOND_US - (counts - 1)  # of a second, in the last record
    is_partial = np.array([bool(block.series.get(FAST)) for block in blocks], bool) & (fractions < 1)
    is_partial &= fractions > -1 / CHUNKS_PER_S  # a record starts at the chunk boundary nearest to its second
    fractions = fractions.clip(min=0)
    last_indices = np.cumsum(counts) - 1
    positions = np.arange(len(records)) - np.repeat(last_indices - counts + 0.5, counts)
    times_us = (positions * np.repeat(np.where(is_partial, _SECOND_US, (ends_us - starts_us) / counts), counts)).astype(
        np.int64
    )
    times_us += np.repeat(starts_us, counts)
    times_us[last_indices[is_partial]] = ends_us[is_partial] - np.ceil(fractions[is_partial] * _SECOND_US / 2)
    kinds = [kind for kind in SERIES_WIDTHS if any(block.series.get(kind) for block in blocks)]
    seconds = SecondSeries(
        time_us=times_us,
        laeq_db=records["laeq_cb"] / np.float32(100),
        lafmax_db=records["lafmax_cb"] / np.float32(100),
        clipped=records["clipped"].astype(bool),
        calibrated=np.zeros(len(records), bool),
        series_cb={kind: _join_series(blocks, counts.tolist(), kind) for kind in kinds},
    )
    is_kept = np.ones(len(records), bool)
    has_previous = (counts > 1) | (starts_us == np.roll(ends_us, 1))
    is_merged = is_partial & (fractions < 0.5) & has_previous & (last_indices > 0)
    _merge_into_previous(seconds, last_indices[is_merged], fractions[is_merged])
    is_kept[last_indices[is_merged]] = False
    if any(block.limit_us < min(block.end_us, end_us) for block in blocks):
        is_kept &= times_us < np.repeat([block.limit_us for block in blocks], counts)
    seconds = seconds.select_seconds(is_kept)
    if np.any(seconds.time_us[1:] < seconds.time_us[:-1]):
        seconds = seconds.select_seconds(np.argsort(seconds.time_us, kind="stable"))
    return seconds.select_seconds(slice(*np.searchsorted(seconds.time_us, [start_us, end_us])))


def calibrate_seconds(seconds: SecondSeries, timeline: CalibrationTimeline) -> None:
    """Adds the offsets in place."""
    edges = np.searchsorted(seconds.time_us, [calibration.from_us for calibration in timeline.effective]).tolist()
    for calibration, start, end in zip(timeline.effective, edges, [*edges[1:], len(seconds.time_us)], strict=False):
        if start == end:
            continue
        seconds.laeq_db[start:end] += np.float32(calibration.offset_db)
        seconds.lafmax_db[start:end] += np.float32(calibration.offset_db)
        seconds.calibrated[start:end] = True
        offset_cb = np.int16(round(100 * calibration.offset_db))
        for kind, values_cb in seconds.series_cb.items():
            part_cb = values_cb[start:end]
            is_complete = kind != BANDS and part_cb.min() > NO_LEVEL_CB
            np.add(part_cb, offset_cb, out=part_cb, where=is_complete or part_cb > NO_LEVEL_CB)
