"""Encodes one source's live view and publishes it on the event bus. Without subscribers it does no work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_sc.daemon.clock import Clock
from edge_sc.daemon.event_bus import EventBus
from edge_sc.daemon.outputs.view_messages import (
    DetectionMessage,
    InputLevel,
    SegmentMessage,
    SourceState,
    SpectrogramChunk,
    TimedAudio,
    TopScores,
    ViewUpdate,
)
from edge_sc.daemon.sample_clock import SampleClock
from edge_sc.daemon.status import SourceStatus, Status
from edge_sc.dsp.spectrogram import Resolution, Spectrogram
from edge_sc.engine.config import ModelConfig
from edge_sc.labels import QUIET, UNKNOWN, GapCause
from edge_sc.scenelog.records import DetectionRecord, SegmentRecord, WriteBatch
from edge_sc.stream.decision import Decision
from edge_sc.stream.level_statistics import convert_to_decibels
from edge_sc.stream.result import StreamResult

_TOP_SCORE_COUNT = 5
_DROPPED_AUDIO_CAUSES = (GapCause.OVERLOAD, GapCause.STALLED)


@dataclass(frozen=True)
class _ViewEvent:
    source: str
    message: ViewUpdate | TimedAudio
    resolution: Resolution | None  # None for subscribers of every resolution


class ViewPublisher:
    def __init__(
        self, status: Status, source: SourceStatus, config: ModelConfig, clock: Clock, event_bus: EventBus
    ) -> None:
        self._status = status
        self._source = source
        self._clock = clock
        self._event_bus = event_bus
        self.config = config
        self.resolutions: list[Resolution] = []  # one for each subscriber
        self.decided_until_s: float | None = None  # on the daemon's clock

    @contextmanager
    def subscribe(
        self, resolution: Resolution, handler: Callable[[Any], object], include_audio: bool = False
    ) -> Iterator[None]:
        """`handler` receives each ViewUpdate and, with `include_audio`, each TimedAudio. It must only enqueue."""

        def filter_event(event: _ViewEvent) -> None:
            if event.source != self._source.run.source or event.resolution not in (None, resolution):
                return
            if include_audio or isinstance(event.message, ViewUpdate):
                handler(event.message)

        with self._event_bus.subscribe(_ViewEvent, filter_event):
            self.resolutions.append(resolution)
            try:
                yield
            finally:
                self.resolutions.remove(resolution)

    def create_encoder(self, rate_hz: float, sample_clock: SampleClock) -> "ViewEncoder":
        return ViewEncoder(self, rate_hz, sample_clock)

    def to_timestamp_s(self, clock_s: float) -> float:
        return self._status.utc.to_timestamp_s(clock_s)

    def publish_message(self, message: ViewUpdate | TimedAudio, resolution: Resolution | None = None) -> None:
        self._event_bus.publish(_ViewEvent(self._source.run.source, message, resolution))

    def publish_batch(self, batch: WriteBatch) -> None:
        if not self.resolutions:
            return
        closed_segments = [self._encode_segment(segment) for segment in batch.ended]
        open_segment = self._encode_segment(batch.open) if batch.open else None
        detections = [self._encode_detection(detection) for detection in batch.detections.values()]
        state = self._encode_state()
        self.publish_message(ViewUpdate(ended=closed_segments, open=open_segment, state=state, detections=detections))

    def _encode_detection(self, detection: DetectionRecord) -> DetectionMessage:
        return DetectionMessage(
            id=detection.uid,
            start_s=self.to_timestamp_s(detection.start_s),
            end_s=self.to_timestamp_s(detection.end_s),
            label=detection.label,
            confidence=detection.confidence,
            is_open=detection.is_open,
        )

    def _encode_segment(self, segment: SegmentRecord) -> SegmentMessage:
        return SegmentMessage(
            start_s=self.to_timestamp_s(segment.start_s),
            end_s=self.to_timestamp_s(segment.end_s),
            label=segment.label,
            confidence=segment.confidence,
            cause=segment.cause,
        )

    def _encode_state(self) -> SourceState:
        source = self._source
        run = source.run
        latency_s = None
        if run.live and source.is_listening and self.decided_until_s is not None:
            latency_s = self._clock.get_time_s() - self.decided_until_s
        durations_s = source.label_duration_s.items()
        return SourceState(
            box=run.box,
            source=run.source,
            device=source.device or run.source,
            model=self.config.name,
            backend=f"{run.backend}, {run.precision}",
            latency_s=latency_s,
            dropped_s=sum(duration_s for (_, cause), duration_s in durations_s if cause in _DROPPED_AUDIO_CAUSES),
            problem=source.detail or source.cause or self._status.log_error,
        )


@dataclass
class _SpectrogramState:
    spectrogram: Spectrogram
    audio_position_s: float
    column_position_s: float


class ViewEncoder:
    """Turns one pipeline's results into spectrograms, input levels and top scores."""

    def __init__(self, publisher: ViewPublisher, rate_hz: float, sample_clock: SampleClock) -> None:
        self._publisher = publisher
        self._rate_hz = rate_hz
        self._sample_clock = sample_clock
        self._labels = (*publisher.config.labels, UNKNOWN, QUIET)
        self._spectrograms: dict[Resolution, _SpectrogramState] = {}

    def handle_result(self, result: StreamResult) -> None:
        resolutions = set(self._publisher.resolutions)
        if not resolutions:
            self._spectrograms.clear()
            return
        if len(result.audio) or result.is_final:
            self._spectrograms = {
                resolution: self._spectrograms.get(resolution) or self._create_state(resolution, result.audio_start_s)
                for resolution in resolutions
            }
            level = _measure_input_level(result)
            for resolution, state in self._spectrograms.items():
                self._publish_spectrogram(result, level, resolution, state)
        if result.decisions:
            self._publisher.decided_until_s = self._sample_clock.to_clock_s(result.decisions[-1].end_s)
            top_scores = [self._encode_top_scores(decision) for decision in result.decisions]
            self._publisher.publish_message(ViewUpdate(rankings=top_scores))

    def _to_timestamp_s(self, position_s: float) -> float:
        return self._publisher.to_timestamp_s(self._sample_clock.to_clock_s(position_s))

    def _create_state(self, resolution: Resolution, position_s: float) -> _SpectrogramState:
        return _SpectrogramState(Spectrogram(self._rate_hz, resolution), position_s, position_s)

    def _publish_spectrogram(
        self, result: StreamResult, level: InputLevel | None, resolution: Resolution, state: _SpectrogramState
    ) -> None:
        samples, cells = state.spectrogram.process_block(result.audio, result.is_final)
        rate_hz = state.spectrogram.rate_hz
        chunk = None
        if len(cells):
            chunk = SpectrogramChunk(
                start_s=self._to_timestamp_s(state.column_position_s),
                column_s=resolution.column_s,
                top_hz=rate_hz / 2,
                bands=resolution.bands,
                cells=cells.tobytes(),
            )
        audio = TimedAudio(self._to_timestamp_s(state.audio_position_s), rate_hz, samples)
        self._publisher.publish_message(ViewUpdate(columns=chunk, level=level), resolution)
        self._publisher.publish_message(audio, resolution)
        state.audio_position_s += len(samples) / rate_hz
        state.column_position_s += len(cells) * resolution.column_s

    def _encode_top_scores(self, decision: Decision) -> TopScores:
        indices = np.argsort(-decision.scores)[:_TOP_SCORE_COUNT]
        return TopScores(
            time_s=self._to_timestamp_s((decision.start_s + decision.end_s) / 2),
            scores={self._labels[index]: decision.scores[index] for index in indices},
        )


def _measure_input_level(result: StreamResult) -> InputLevel | None:
    samples = result.audio
    if not len(samples):
        return None
    mean_square = samples @ samples / len(samples)
    peak_square = np.abs(samples).max() ** 2
    rms_dbfs, peak_dbfs = convert_to_decibels(np.array([mean_square, peak_square]))
    return InputLevel(rms_dbfs=rms_dbfs, peak_dbfs=peak_dbfs, clipped=bool(np.any(result.clipped)))
