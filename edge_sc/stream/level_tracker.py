"""Meters a stream's audio and aggregates the readings by segment, by detection and by second."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edge_sc.dsp.band_meter import BandMeter
from edge_sc.dsp.level_meter import LevelMeter
from edge_sc.dsp.preprocessor import PreprocessedAudio
from edge_sc.stream.detection import DetectionUpdate
from edge_sc.stream.detection_levels import DetectionLevelOptions, DetectionLevelTracker, DetectionSnapshot
from edge_sc.stream.level_statistics import Levels, OpenSegmentLevels, SecondLevels, SegmentLevels
from edge_sc.stream.segment import Segment


@dataclass(frozen=True)
class LevelOptions:
    spectra: bool = False  # whether to measure third-octave levels
    detections: DetectionLevelOptions = field(default_factory=DetectionLevelOptions)


@dataclass(slots=True)
class LevelResult:
    """The levels of what is still open lag `StreamResult.audio` by less than a second."""

    closed_segments: list[Levels | None]  # parallel to `StreamResult.closed_segments`
    open_segment: OpenSegmentLevels
    seconds: np.ndarray  # SECOND records of the seconds that this block completed
    series: dict[str, bytes]  # further measurements of those seconds, by the kinds of `level_series`
    detections: dict[int, DetectionSnapshot]  # by `Detection.id`, for the result's open and closed detections


def merge_level_results(results: Sequence[LevelResult]) -> LevelResult:
    kinds = dict.fromkeys(kind for part in results for kind in part.series)
    return LevelResult(
        closed_segments=[item for part in results for item in part.closed_segments],
        open_segment=results[-1].open_segment,
        seconds=np.concatenate([part.seconds for part in results]),
        series={kind: b"".join(part.series.get(kind, b"") for part in results) for kind in kinds},
        detections={key: levels for part in results for key, levels in part.detections.items()},
    )


class LevelTracker:
    """Meters once a second, which costs much less than for each chunk, or sooner where a boundary needs it."""

    def __init__(self, rate_hz: float, chunk_size: int, max_detection_lag_s: float, options: LevelOptions) -> None:
        """A new onset or a final offset is at most `max_detection_lag_s` before the start of its block's audio."""
        self._chunk_s = chunk_size / rate_hz
        self._meter = LevelMeter(rate_hz)
        self._band_meter = BandMeter(rate_hz) if options.spectra else None
        self._segment_levels = SegmentLevels(self._chunk_s)
        self._second_levels = SecondLevels(self._chunk_s, self._band_meter)
        self._detection_levels = DetectionLevelTracker(self._chunk_s, max_detection_lag_s, options.detections)
        self._pending_audio: list[PreprocessedAudio] = []
        self._pending_chunk_count = 0
        self._idle_result = self._create_result([], DetectionUpdate([], [], []), is_final=False)

    def measure_levels(
        self, audio: PreprocessedAudio, closed_segments: list[Segment], detections: DetectionUpdate, is_final: bool
    ) -> LevelResult:
        has_boundary = is_final or closed_segments or detections.started or detections.closed
        is_second_complete = False
        if audio.powers:
            self._pending_audio.append(audio)
            self._pending_chunk_count += len(audio.powers)
            is_second_complete = self._second_levels.is_second_complete(self._pending_chunk_count)
        if not (has_boundary or is_second_complete):
            return self._idle_result
        if self._pending_audio:
            self._meter_pending_audio()
        result = self._create_result(closed_segments, detections, is_final)
        open_snapshots = {detection.id: result.detections[detection.id] for detection in detections.open}
        self._idle_result = LevelResult([], result.open_segment, result.seconds[:0], {}, open_snapshots)
        return result

    def _meter_pending_audio(self) -> None:
        readings = self._meter.measure_audio(*self._pending_audio)
        self._segment_levels.add_readings(readings)
        self._second_levels.add_readings(readings)
        self._detection_levels.add_readings(readings)
        if self._band_meter:
            for audio in self._pending_audio:
                self._band_meter.add_samples(audio.channel_samples)
        self._pending_audio = []
        self._pending_chunk_count = 0

    def _create_result(
        self, closed_segments: list[Segment], detections: DetectionUpdate, is_final: bool
    ) -> LevelResult:
        end_times_s: list[float | None] = [segment.end_s for segment in closed_segments]
        if is_final and end_times_s:
            end_times_s[-1] = None
        seconds, series = self._second_levels.take_seconds(is_final)
        return LevelResult(
            closed_segments=[self._segment_levels.close_segment(end_s) for end_s in end_times_s],
            open_segment=self._segment_levels.get_open_segment(),
            seconds=seconds,
            series=series,
            detections=self._detection_levels.take_snapshots(detections),
        )
