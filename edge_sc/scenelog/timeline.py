"""Levels and the dominant label against time, for each source, in a bounded number of bins."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edge_sc.scenelog.calibrations import CALIBRATED, RELATIVE, CalibrationTimeline
from edge_sc.scenelog.schema import DAY_US
from edge_sc.scenelog.slot_series import SLOT_DURATION, SLOT_LEVEL, SlotSeries, SourceKey

QUARTER_HOUR_US = 900 * 10**6
# Each divides a quarter of an hour or is a multiple of one, so that no slot of a rollup crosses a bin's edge.
_BIN_LENGTHS_S = (1, 2, 5, 10, 20, 30, 60, 150, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200)


@dataclass(frozen=True)
class TimeBins:
    """Consecutive bins from `start_us`. The last one ends at `end_us`, and may be shorter."""

    start_us: int
    end_us: int
    bin_us: int

    @property
    def count(self) -> int:
        return -(-(self.end_us - self.start_us) // self.bin_us)

    def find_indices(self, times_us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns which times are in a bin, and the bin index of those."""
        is_inside = (times_us >= self.start_us) & (times_us < self.end_us)
        return is_inside, (times_us[is_inside] - self.start_us) // self.bin_us


def choose_time_bins(start_us: int, end_us: int, max_count: int) -> TimeBins:
    """Widens the span to whole bins or, if those are longer, to whole quarters of an hour."""
    min_bin_us = (end_us - start_us) / max_count
    lengths_us = [length_s * 10**6 for length_s in _BIN_LENGTHS_S if length_s * 10**6 >= min_bin_us]
    bin_us = lengths_us[0] if lengths_us else int(np.ceil(min_bin_us / DAY_US)) * DAY_US
    step_us = min(bin_us, QUARTER_HOUR_US)
    return TimeBins(start_us // step_us * step_us, -(-end_us // step_us) * step_us, bin_us)


@dataclass(frozen=True)
class SourceTimeline:
    """Each array has one value for each bin. Levels are NaN where nothing was measured."""

    level_unit: str
    omits_uncalibrated: bool  # dBFS and dB SPL cannot share an axis, so the span's uncalibrated part has no levels
    laeq_db: np.ndarray
    lafmax_db: np.ndarray
    total_laeq_db: float
    label_indices: np.ndarray  # into `durations_s`, of the label with the most time; -1 where there is no segment
    durations_s: dict[str, float]  # over all bins


def _concatenate_slots(
    all_series: Sequence[SlotSeries], arrays: list[np.ndarray], dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the records of `arrays`, one array for each series, and the midpoints of their slots."""
    records = np.frombuffer(b"".join(array.tobytes() for array in arrays), dtype)
    starts_us = np.repeat([series.start_us for series in all_series], [len(array) for array in arrays])
    slot_us = all_series[0].slot_us
    return records, starts_us + records["slot"].astype(np.int64) * slot_us + slot_us // 2


def _bin_labels(all_series: Sequence[SlotSeries], bins: TimeBins) -> tuple[np.ndarray, dict[str, float]]:
    arrays = [series.durations for series in all_series]
    records, times_us = _concatenate_slots(all_series, arrays, SLOT_DURATION)
    indices_by_label: dict[str, int] = {}
    all_labels = [label for series in all_series for label in series.labels]
    index_table = np.array([indices_by_label.setdefault(label, len(indices_by_label)) for label in all_labels])
    table_offsets = np.cumsum([0, *(len(series.labels) for series in all_series[:-1])])
    label_indices = index_table[np.repeat(table_offsets, [len(array) for array in arrays]) + records["label_index"]]
    is_inside, bin_indices = bins.find_indices(times_us)
    cell_indices = label_indices[is_inside] * bins.count + bin_indices
    durations_s = np.bincount(cell_indices, records["duration_s"][is_inside], len(indices_by_label) * bins.count)
    durations_s = durations_s.reshape(-1, bins.count)  # [labels, bins]
    is_present = durations_s.any(axis=1)
    if not is_present.any():
        return np.full(bins.count, -1), {}
    labels = [label for label, index in indices_by_label.items() if is_present[index]]
    durations_s = durations_s[is_present]
    dominant_indices = np.where(durations_s.any(axis=0), durations_s.argmax(axis=0), -1)
    return dominant_indices, dict(zip(labels, durations_s.sum(axis=1).tolist(), strict=True))


def build_source_timeline(
    all_series: Sequence[SlotSeries], bins: TimeBins, calibration: CalibrationTimeline
) -> SourceTimeline:
    """`all_series` are those of one source, and have one slot length. A slot takes its midpoint's calibration."""
    records, times_us = _concatenate_slots(all_series, [series.levels for series in all_series], SLOT_LEVEL)
    offsets_db = calibration.get_offsets_db(times_us, default_db=np.nan)
    is_inside, bin_indices = bins.find_indices(times_us)
    is_calibrated = np.isfinite(offsets_db[is_inside])
    is_shown = is_calibrated if is_calibrated.any() else ~is_calibrated
    record_indices = np.flatnonzero(is_inside)[is_shown]
    bin_indices = bin_indices[is_shown]
    offsets_db = np.nan_to_num(offsets_db[record_indices])
    second_counts = records["second_count"][record_indices]
    energies = second_counts * (records["mean_power"][record_indices] * 10 ** (offsets_db / 10))
    lafmax_db = np.full(bins.count, -np.inf)
    np.maximum.at(lafmax_db, bin_indices, records["lafmax_cb"][record_indices] / 100 + offsets_db)
    bin_energies = np.bincount(bin_indices, energies, bins.count)
    bin_second_counts = np.bincount(bin_indices, second_counts, bins.count)
    with np.errstate(divide="ignore", invalid="ignore"):
        laeq_db = 10 * np.log10(bin_energies / bin_second_counts)
        total_laeq_db = float(10 * np.log10(bin_energies.sum() / bin_second_counts.sum()))
    label_indices, durations_s = _bin_labels(all_series, bins)
    return SourceTimeline(
        level_unit=CALIBRATED if is_calibrated.any() else RELATIVE,
        omits_uncalibrated=not is_shown.all(),
        laeq_db=laeq_db,
        lafmax_db=np.where(np.isfinite(lafmax_db), lafmax_db, np.nan),
        total_laeq_db=total_laeq_db,
        label_indices=label_indices,
        durations_s=durations_s,
    )


def group_series_by_source(all_series: Iterable[SlotSeries]) -> dict[SourceKey, list[SlotSeries]]:
    """The result is sorted by key."""
    series_by_source = defaultdict(list)
    for series in all_series:
        series_by_source[series.key].append(series)
    return dict(sorted(series_by_source.items()))
