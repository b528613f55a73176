"""Aggregates the level meter's readings by segment and by second, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_sc.dsp.band_meter import BandMeter
from edge_sc.dsp.level_meter import READING, LevelMeter
from edge_sc.dsp.preprocessor import CHUNKS_PER_S, AudioPreprocessor, split_block
from edge_sc.stream.level_series import BANDS, C_WEIGHTED, FAST, NO_LEVEL_CB, SERIES_DTYPE

# The log's record for one second. Levels are in hundredths of a decibel relative to full scale.
SECOND = np.dtype([("laeq_cb", "<i2"), ("lafmax_cb", "<i2"), ("clipped", "u1")])
FLOOR_DB = -160
_CEILING_DB = 200
_BINS_PER_DB = 10
_BIN_LEVELS_DB = np.arange((_CEILING_DB - FLOOR_DB) * _BINS_PER_DB + 1) / _BINS_PER_DB + FLOOR_DB
_MAX_BOUNDARY_DELAY_S = 300  # the segmenter never puts a boundary further in the past
_NO_READINGS = np.empty(0, READING)
_NO_SECONDS = np.empty(0, SECOND)


@dataclass(frozen=True)
class Levels:
    """A-weighted. L10 and L90 are exceeded by 10% and 90% of the one-second LAeq values."""

    laeq_db: float
    lafmax_db: float
    l10_db: float
    l90_db: float
    clipped: bool


def convert_to_decibels(power: np.ndarray | float) -> np.ndarray:
    return 10 * np.log10(np.maximum(power, 10 ** (FLOOR_DB / 10)))


def compute_percentile_ranks(value_count: int, percents: Sequence[int]) -> list[int]:
    """For each N of `percents`, returns the index of LN among that many ascending values."""
    return [max(0, ((100 - percent) * value_count - 1) // 100) for percent in percents]


def compute_percentile_levels(
    levels_db: np.ndarray, percents: Sequence[int], counts: np.ndarray | None = None
) -> list[float]:
    """For each N of `percents`, returns LN: the lowest of `levels_db` that at most N% of the values exceed.

    With `counts`, the input is a histogram: `levels_db` ascends, and each level occurs that many times.
    """
    value_count = len(levels_db) if counts is None else int(counts.sum())
    ranks = compute_percentile_ranks(value_count, percents)
    if counts is None:
        percentile_levels = np.partition(levels_db, ranks)[ranks]
    else:
        percentile_levels = levels_db[np.searchsorted(counts.cumsum(), ranks, side="right")]
    return [float(level) for level in percentile_levels]


def _compute_mean_powers(readings: np.ndarray, group_starts: np.ndarray, column: str = "mean_power") -> np.ndarray:
    energies = np.add.reduceat(readings[column] * readings["duration_s"], group_starts)
    return energies / np.add.reduceat(readings["duration_s"], group_starts)


@dataclass(frozen=True)
class LevelHistogram:
    """An immutable summary of any number of readings."""

    counts: np.ndarray  # the number of seconds at each of _BIN_LEVELS_DB
    energy: float = 0.0
    duration_s: float = 0.0
    peak_power: float = 0.0
    clipped: bool = False

    def merge_readings(self, readings: np.ndarray) -> "LevelHistogram":
        if not len(readings):
            return self
        second_powers = _compute_mean_powers(readings, np.arange(0, len(readings), CHUNKS_PER_S))
        levels_db = convert_to_decibels(second_powers).clip(max=_CEILING_DB)
        bin_indices = np.round((levels_db - FLOOR_DB) * _BINS_PER_DB).astype(int)
        return LevelHistogram(
            counts=self.counts + np.bincount(bin_indices, minlength=len(self.counts)),
            energy=self.energy + float(readings["mean_power"] @ readings["duration_s"]),
            duration_s=self.duration_s + readings["duration_s"].sum(),
            peak_power=max(self.peak_power, readings["peak_fast_power"].max()),
            clipped=self.clipped or bool(readings["clipped"].any()),
        )

    def compute_levels(self) -> Levels | None:
        if not self.duration_s:
            return None
        l10_db, l90_db = compute_percentile_levels(_BIN_LEVELS_DB, (10, 90), self.counts)
        laeq_db, lafmax_db = convert_to_decibels(np.array([self.energy / self.duration_s, self.peak_power])).tolist()
        return Levels(laeq_db, lafmax_db, l10_db, l90_db, self.clipped)


_EMPTY_HISTOGRAM = LevelHistogram(np.zeros(len(_BIN_LEVELS_DB), int))


class OpenSegmentLevels(NamedTuple):
    """An immutable snapshot. Its levels are computed on demand, since most blocks' are never used."""

    histogram: LevelHistogram
    recent_readings: np.ndarray

    def compute_levels(self) -> Levels | None:
        return self.histogram.merge_readings(self.recent_readings).compute_levels()


class ReadingQueue:
    """A FIFO of readings. It never writes to an array that it has handed out."""

    def __init__(self) -> None:
        self.readings = _NO_READINGS
        self.first_index = 0  # of `readings[0]` in the stream

    def push_readings(self, readings: np.ndarray) -> None:
        # Joining the bytes is ten times faster than np.concatenate, which promotes a structured dtype field by field.
        self.readings = np.frombuffer(b"".join([self.readings.view(np.uint8), readings.view(np.uint8)]), READING)

    def get_range(self, start_index: int, end_index: int) -> np.ndarray:
        """Returns the retained readings between two stream indices."""
        return self.readings[max(0, start_index - self.first_index) : max(0, end_index - self.first_index)]

    def pop_readings(self, count: int) -> np.ndarray:
        popped = self.readings[:count]
        self.readings = self.readings[count:]
        self.first_index += len(popped)
        return popped


class SegmentLevels:
    """Retains recent readings, among which a segment may still end, and a histogram of the older ones."""

    def __init__(self, chunk_s: float) -> None:
        self._chunk_s = chunk_s
        self._histogram = _EMPTY_HISTOGRAM
        self._queue = ReadingQueue()

    def add_readings(self, readings: np.ndarray) -> None:
        """Segments that the segmenter closed before these readings must have been closed here too."""
        excess_s = len(self._queue.readings) // CHUNKS_PER_S - _MAX_BOUNDARY_DELAY_S
        if excess_s > 0:
            self._histogram = self._histogram.merge_readings(self._queue.pop_readings(excess_s * CHUNKS_PER_S))
        self._queue.push_readings(readings)

    def get_open_segment(self) -> OpenSegmentLevels:
        return OpenSegmentLevels(self._histogram, self._queue.readings)

    def close_segment(self, end_s: float | None) -> Levels | None:
        """Closes the open segment at `end_s` or, given None, after the last reading."""
        if end_s is None:
            count = len(self._queue.readings)
        else:
            count = max(0, round(end_s / self._chunk_s) - self._queue.first_index)
        histogram = self._histogram.merge_readings(self._queue.pop_readings(count))
        self._histogram = _EMPTY_HISTOGRAM
        return histogram.compute_levels()


def _convert_to_centibels(powers: np.ndarray) -> np.ndarray:
    return np.rint(100 * convert_to_decibels(powers))


class SecondLevels:
    """Groups readings by the second that contains their midpoint."""

    def __init__(self, chunk_s: float, band_meter: BandMeter | None = None) -> None:
        """`band_meter` must be given the samples of the readings."""
        self._chunk_s = chunk_s
        self._band_meter = band_meter
        self._queue = ReadingQueue()

    def is_second_complete(self, new_count: int) -> bool:
        """Whether `new_count` more readings would complete a second."""
        first_index = self._queue.first_index
        end_index = first_index + len(self._queue.readings) + new_count
        return int((end_index + 0.5) * self._chunk_s) > int((first_index + 0.5) * self._chunk_s)

    def add_readings(self, readings: np.ndarray) -> None:
        self._queue.push_readings(readings)

    def take_seconds(self, is_final: bool) -> tuple[np.ndarray, dict[str, bytes]]:
        """Returns SECOND records and series by kind for the completed seconds and, if `is_final`, the partial one."""
        first_index = self._queue.first_index
        count = len(self._queue.readings)
        if not count or not (is_final or self.is_second_complete(0)):
            return _NO_SECONDS, {}

        second_indices = ((first_index + np.arange(count + 1) + 0.5) * self._chunk_s).astype(int)
        if not is_final:
            count = int(second_indices.searchsorted(second_indices[-1]))
        readings = self._queue.pop_readings(count)
        edges = second_indices[:count].searchsorted(np.arange(second_indices[0], second_indices[count - 1] + 2))
        group_starts = edges[:-1]
        chunk_counts = edges[1:] - group_starts
        # A second has one reading more or less where the rate is no multiple of CHUNKS_PER_S, and the last has fewer.
        fast_indices = group_starts[:, None] + np.arange(CHUNKS_PER_S) * chunk_counts[:, None] // CHUNKS_PER_S
        powers = np.empty((len(group_starts), 4 + CHUNKS_PER_S))
        powers[:, 0] = _compute_mean_powers(readings, group_starts)
        powers[:, 1] = np.maximum.reduceat(readings["peak_fast_power"], group_starts)
        powers[:, 2] = _compute_mean_powers(readings, group_starts, "c_mean_power")
        powers[:, 3] = np.maximum.reduceat(readings["c_peak_power"], group_starts)
        powers[:, 4:] = readings["fast_power"][fast_indices]
        levels_cb = _convert_to_centibels(powers).astype(SERIES_DTYPE)

        seconds = np.empty(len(group_starts), SECOND)
        seconds["laeq_cb"] = levels_cb[:, 0]
        seconds["lafmax_cb"] = levels_cb[:, 1]
        seconds["clipped"] = np.maximum.reduceat(readings["clipped"], group_starts)
        series = {C_WEIGHTED: levels_cb[:, 2:4].tobytes(), FAST: levels_cb[:, 4:].tobytes()}
        if self._band_meter:
            band_levels_cb = _convert_to_centibels(self._band_meter.measure_seconds(chunk_counts))
            series[BANDS] = np.nan_to_num(band_levels_cb, nan=NO_LEVEL_CB).astype(SERIES_DTYPE).tobytes()
        return seconds, series


def measure_second_levels(rate_hz: float, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Meters audio as the pipeline does, without a model. Yields SECOND records for the whole seconds of each block."""
    preprocessor = AudioPreprocessor(rate_hz, rate_hz)
    meter = LevelMeter(rate_hz)
    second_levels = SecondLevels(preprocessor.chunk_size / rate_hz)
    for block in blocks:
        second_levels.add_readings(meter.measure_audio(preprocessor.process_block(block)))
        yield second_levels.take_seconds(is_final=False)[0]


def measure_clip_levels(samples: np.ndarray, rate_hz: float) -> Levels | None:
    """Meters a whole clip as one segment. Returns None if it has no samples."""
    preprocessor = AudioPreprocessor(rate_hz, rate_hz)
    meter = LevelMeter(rate_hz)
    segment_levels = SegmentLevels(preprocessor.chunk_size / rate_hz)
    for block in split_block(samples):
        segment_levels.add_readings(meter.measure_audio(preprocessor.process_block(block)))
    segment_levels.add_readings(meter.measure_audio(preprocessor.process_block(np.empty(0), is_final=True)))
    return segment_levels.close_segment(None)
