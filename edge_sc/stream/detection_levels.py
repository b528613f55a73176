"""The levels and the impulse count of a detection, from the level meter's readings, in bounded memory."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from edge_sc.dsp.preprocessor import CHUNKS_PER_S
from edge_sc.stream.detection import Detection, DetectionUpdate
from edge_sc.stream.level_statistics import ReadingQueue, convert_to_decibels

_STEP_CHUNKS = 4 * CHUNKS_PER_S  # readings are summed in these steps from the onset, whatever the block sizes


@dataclass(frozen=True)
class DetectionLevelOptions:
    residual_s: int = 10  # the residual level is measured over this time before the onset
    min_impulse_prominence_db: float = 8  # of a peak of the envelope over the minimum on each side of it
    min_impulse_snr_db: float = 6  # of a peak over the residual level
    impulse_range_db: float = 20  # a peak further below the detection's highest is an echo or another sound


class DetectionLevels(NamedTuple):
    """The level fields of a `DetectionRecord`, under the same names. They include the residual sound."""

    laeq_dbfs: float | None = None
    lafmax_dbfs: float | None = None
    exposure_dbfs: float | None = None
    residual_dbfs: float | None = None
    impulse_count: int | None = None
    clipped: bool | None = None


@dataclass(frozen=True)
class ImpulseCounter:
    """An immutable peak detector with hysteresis."""

    is_rising: bool = False  # True from a rise by the prominence until a fall by it
    extreme_db: float = -math.inf  # the maximum since the rise, or else the minimum since the fall
    peak_counts: Counter[int] = field(default_factory=Counter)  # by level in whole dB

    def add_envelope(self, levels_db: list[float], prominence_db: float) -> "ImpulseCounter":
        is_rising = self.is_rising
        extreme_db = self.extreme_db
        peak_counts = self.peak_counts.copy()
        for level_db in levels_db:
            change_db = level_db - extreme_db if is_rising else extreme_db - level_db
            if change_db > 0:
                extreme_db = level_db
            elif change_db <= -prominence_db:
                if is_rising:
                    peak_counts[round(extreme_db)] += 1
                is_rising = not is_rising
                extreme_db = level_db
        return ImpulseCounter(is_rising, extreme_db, peak_counts)

    def count_impulses(self, min_level_db: float, range_db: float) -> int:
        """A peak that has not yet fallen counts too, since a detection may end at it."""
        peak_counts = self.peak_counts + Counter([round(self.extreme_db)] if self.is_rising else [])
        min_level_db = max(min_level_db, max(peak_counts, default=0) - range_db)
        return sum(count for level_db, count in peak_counts.items() if level_db >= min_level_db)


@dataclass(frozen=True)
class _Sums:
    """An immutable summary of a detection's readings before `next_index`."""

    options: DetectionLevelOptions
    next_index: int
    residual_dbfs: float | None
    impulses: ImpulseCounter
    energy: float = 0.0
    duration_s: float = 0.0
    peak_power: float = 0.0
    clipped: bool = False

    def add_readings(self, readings: np.ndarray) -> "_Sums":
        sums = self
        for start in range(0, len(readings), _STEP_CHUNKS):
            step = readings[start : start + _STEP_CHUNKS]
            envelope_db = convert_to_decibels(step["envelope_powers"]).reshape(-1).tolist()
            sums = replace(
                sums,
                next_index=sums.next_index + len(step),
                impulses=sums.impulses.add_envelope(envelope_db, self.options.min_impulse_prominence_db),
                energy=sums.energy + float((step["mean_power"] * step["duration_s"]).sum()),
                duration_s=sums.duration_s + float(step["duration_s"].sum()),
                peak_power=max(sums.peak_power, float(step["peak_fast_power"].max())),
                clipped=sums.clipped or bool(step["clipped"].any()),
            )
        return sums


class DetectionSnapshot(NamedTuple):
    """Immutable. Its levels are computed on demand, since those of an open detection are seldom used."""

    sums: _Sums
    recent_readings: np.ndarray

    def compute_levels(self) -> DetectionLevels:
        sums = self.sums.add_readings(self.recent_readings)
        if not sums.duration_s:
            return DetectionLevels()
        powers = np.array([sums.energy / sums.duration_s, sums.peak_power, sums.energy])
        laeq_dbfs, lafmax_dbfs, exposure_dbfs = convert_to_decibels(powers).tolist()
        min_peak_db = -math.inf if sums.residual_dbfs is None else sums.residual_dbfs + sums.options.min_impulse_snr_db
        impulse_count = sums.impulses.count_impulses(min_peak_db, sums.options.impulse_range_db)
        return DetectionLevels(laeq_dbfs, lafmax_dbfs, exposure_dbfs, sums.residual_dbfs, impulse_count, sums.clipped)


class DetectionLevelTracker:
    def __init__(self, chunk_s: float, max_lag_s: float, options: DetectionLevelOptions) -> None:
        """A new onset or a final offset is at most `max_lag_s` before the readings that are added with it."""
        self._chunk_s = chunk_s
        self._lag_chunks = math.ceil(max_lag_s / chunk_s) + 1
        self._options = options
        self._queue = ReadingQueue()
        self._sums: dict[int, _Sums] = {}  # of the open detections, by id

    def add_readings(self, readings: np.ndarray) -> None:
        """Detections that started or closed before these readings must have been passed to `take_snapshots`."""
        queue = self._queue
        final_index = queue.first_index + len(queue.readings) - self._lag_chunks  # no offset will be earlier
        for detection_id, sums in self._sums.items():
            count = (final_index - sums.next_index) // _STEP_CHUNKS * _STEP_CHUNKS
            if count > 0:
                self._sums[detection_id] = sums.add_readings(queue.get_range(sums.next_index, sums.next_index + count))
        history_chunks = max(_STEP_CHUNKS, self._options.residual_s * CHUNKS_PER_S)
        queue.pop_readings(max(0, final_index - history_chunks - queue.first_index))
        queue.push_readings(readings)

    def take_snapshots(self, update: DetectionUpdate) -> dict[int, DetectionSnapshot]:
        """Returns the open and the closed detections' levels by id."""
        for detection in update.started:
            self._sums[detection.id] = self._create_sums(detection)
        snapshots = {}
        for detection in (*update.open, *update.closed):
            sums = self._sums[detection.id]
            end_index = math.ceil(detection.end_s / self._chunk_s)
            snapshots[detection.id] = DetectionSnapshot(sums, self._queue.get_range(sums.next_index, end_index))
        for detection in update.closed:
            del self._sums[detection.id]
        return snapshots

    def _create_sums(self, detection: Detection) -> _Sums:
        start_index = max(self._queue.first_index, int(detection.start_s / self._chunk_s))
        earlier = self._queue.get_range(start_index - self._options.residual_s * CHUNKS_PER_S, start_index)
        second_count = len(earlier) // CHUNKS_PER_S
        if not second_count:
            # With no earlier level to rise from, a sound that starts the stream is a peak.
            return _Sums(self._options, start_index, None, ImpulseCounter())
        second_powers = earlier["mean_power"][-second_count * CHUNKS_PER_S :].reshape(-1, CHUNKS_PER_S).mean(axis=1)
        # The lower median ignores earlier occurrences of the sound.
        residual_dbfs = float(convert_to_decibels(np.sort(second_powers)[(second_count - 1) // 2]))
        return _Sums(self._options, start_index, residual_dbfs, ImpulseCounter(extreme_db=residual_dbfs))
