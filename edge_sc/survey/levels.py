"""Mergeable sums and histograms of one-second levels, from which any period's statistics follow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from edge_sc.dsp.band_meter import NOMINAL_FREQUENCIES_HZ
from edge_sc.scenelog.second_series import SecondSeries
from edge_sc.stream.level_series import BANDS, C_WEIGHTED, FAST, NO_LEVEL_CB
from edge_sc.stream.level_statistics import compute_percentile_ranks
from edge_sc.survey.results import LevelStatistics

_NEPERS_PER_DB = np.float32(math.log(10) / 10)


def convert_to_powers(levels_db: np.ndarray) -> np.ndarray:
    return np.exp(levels_db * _NEPERS_PER_DB)


def compute_level_db(energy: float, duration_s: float = 1) -> float | None:
    return round(10 * math.log10(energy / duration_s), 2) if energy > 0 and duration_s > 0 else None


@dataclass(frozen=True)
class Histogram:
    """Counts of levels in steps of 0.01 dB."""

    min_cb: int
    counts: np.ndarray

    @classmethod
    def from_levels(cls, levels_cb: np.ndarray) -> "Histogram | None":
        """Returns None if a level is missing."""
        min_cb = int(levels_cb.min())
        if min_cb == NO_LEVEL_CB:
            return None
        return cls(min_cb, np.bincount(np.subtract(levels_cb.reshape(-1), min_cb, dtype=np.intp)))

    def merge(self, other: "Histogram") -> "Histogram":
        min_cb = min(self.min_cb, other.min_cb)
        counts = np.zeros(max(part.min_cb + len(part.counts) for part in (self, other)) - min_cb, np.int64)
        for part in (self, other):
            counts[part.min_cb - min_cb :][: len(part.counts)] += part.counts
        return Histogram(min_cb, counts)

    def compute_percentiles_db(self, percents: Sequence[int]) -> list[float]:
        cumulative_counts = self.counts.cumsum()
        indices = cumulative_counts.searchsorted(
            compute_percentile_ranks(int(cumulative_counts[-1]), percents), "right"
        )
        return [(self.min_cb + index) / 100 for index in indices.tolist()]


@dataclass(frozen=True)
class LevelSums:
    """The sums of at least one second. A measurement that any of the seconds lacks is None or NaN."""

    second_count: int
    energy: float
    lafmax_db: float
    clipped_count: int
    is_calibrated: bool
    laeq_histogram: Histogram | None
    fast_histogram: Histogram | None
    c_energy: float
    lcpeak_db: float
    band_energies: np.ndarray | None

    def merge(self, later: "LevelSums") -> "LevelSums":
        """Calibrated seconds replace uncalibrated ones, since dBFS and dB SPL cannot be combined."""
        if later.is_calibrated != self.is_calibrated:
            return later if later.is_calibrated else self
        band_energies = None
        if self.band_energies is not None and later.band_energies is not None:
            band_energies = self.band_energies + later.band_energies
        return LevelSums(
            second_count=self.second_count + later.second_count,
            energy=self.energy + later.energy,
            lafmax_db=max(self.lafmax_db, later.lafmax_db),
            clipped_count=self.clipped_count + later.clipped_count,
            is_calibrated=self.is_calibrated,
            laeq_histogram=_merge_histograms(self.laeq_histogram, later.laeq_histogram),
            fast_histogram=_merge_histograms(self.fast_histogram, later.fast_histogram),
            c_energy=self.c_energy + later.c_energy,
            lcpeak_db=max(self.lcpeak_db, later.lcpeak_db),
            band_energies=band_energies,
        )


def _merge_histograms(first: Histogram | None, second: Histogram | None) -> Histogram | None:
    return first.merge(second) if first and second else None


def merge_sums(earlier: LevelSums | None, later: LevelSums | None) -> LevelSums | None:
    return earlier.merge(later) if earlier and later else earlier or later


def compute_statistics(sums: LevelSums | None) -> LevelStatistics:
    if sums is None:
        return LevelStatistics()

    def compute_percentiles_db(histogram: Histogram | None, *percents: int) -> Sequence[float | None]:
        return histogram.compute_percentiles_db(percents) if histogram else [None] * len(percents)

    l10_db, l90_db = compute_percentiles_db(sums.laeq_histogram, 10, 90)
    laf10_db, laf50_db, laf90_db = compute_percentiles_db(sums.fast_histogram, 10, 50, 90)
    lceq_db = compute_level_db(sums.c_energy, sums.second_count)
    spectrum_db = {}
    if sums.band_energies is not None:
        for frequency_hz, energy in zip(NOMINAL_FREQUENCIES_HZ, sums.band_energies.tolist(), strict=True):
            level_db = compute_level_db(energy, sums.second_count)
            if level_db is not None:
                spectrum_db[frequency_hz] = level_db
    return LevelStatistics(
        measured_s=float(sums.second_count),
        laeq_db=compute_level_db(sums.energy, sums.second_count),
        lafmax_db=round(sums.lafmax_db, 2),
        l10_db=l10_db,
        l90_db=l90_db,
        laf10_db=laf10_db,
        laf50_db=laf50_db,
        laf90_db=laf90_db,
        lceq_db=lceq_db,
        lcpeak_db=None if lceq_db is None else sums.lcpeak_db,
        clipped_s=sums.clipped_count,
        spectrum_db=spectrum_db or None,
    )


def _convert_series_to_powers(levels_cb: np.ndarray) -> np.ndarray:
    """A missing level becomes NaN."""
    powers = np.exp(levels_cb * (_NEPERS_PER_DB / np.float32(100)))
    powers[levels_cb == NO_LEVEL_CB] = np.nan
    return powers


class WindowLevels:
    """The seconds of one window, prepared for summing ranges of them."""

    def __init__(self, seconds: SecondSeries) -> None:
        self.seconds = seconds

    @cached_property
    def powers(self) -> np.ndarray:
        return convert_to_powers(self.seconds.laeq_db)

    @cached_property
    def _laeq_cb(self) -> np.ndarray:
        return np.rint(self.seconds.laeq_db * np.float32(100)).astype(np.int32)

    def sum_intervals(self, edges_us: np.ndarray) -> Iterator[LevelSums | None]:
        """Yields the sums of each interval between `edges_us`, or None if it has no second.

        If some seconds of an interval are calibrated, the others are left out.
        """
        seconds = self.seconds
        edges = np.searchsorted(seconds.time_us, edges_us)
        first_calibrated_index = len(seconds.time_us) - np.count_nonzero(seconds.calibrated)
        for start, end in pairwise(edges.tolist()):
            if start < first_calibrated_index < end:
                start = first_calibrated_index
            yield self._sum_range(slice(start, end)) if start < end else None

    @cached_property
    def _c_powers(self) -> np.ndarray:
        return _convert_series_to_powers(np.ascontiguousarray(self.seconds.series_cb[C_WEIGHTED][:, 0]))

    def _sum_range(self, span: slice) -> LevelSums:
        seconds = self.seconds
        series_cb = seconds.series_cb
        has_c_levels = C_WEIGHTED in series_cb
        band_energies = None
        if BANDS in series_cb:
            band_energies = _convert_series_to_powers(series_cb[BANDS][span]).sum(axis=0, dtype=np.float64)
        return LevelSums(
            second_count=int(span.stop - span.start),
            energy=float(self.powers[span].sum()),
            lafmax_db=float(seconds.lafmax_db[span].max()),
            clipped_count=int(np.count_nonzero(seconds.clipped[span])),
            is_calibrated=bool(seconds.calibrated[span.start]),
            laeq_histogram=Histogram.from_levels(self._laeq_cb[span]),
            fast_histogram=Histogram.from_levels(series_cb[FAST][span]) if FAST in series_cb else None,
            c_energy=float(self._c_powers[span].sum()) if has_c_levels else math.nan,
            lcpeak_db=int(series_cb[C_WEIGHTED][span, 1].max()) / 100 if has_c_levels else math.nan,
            band_energies=band_energies,
        )
