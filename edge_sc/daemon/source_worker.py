"""Runs one source's messages through the pipeline. Its segments are contiguous: every second is a label or a gap."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from edge_sc.audio.messages import AudioBlock, Outage, SourceMessage
from edge_sc.daemon.block_buffer import BlockBuffer
from edge_sc.daemon.clock import Clock, UtcConverter
from edge_sc.daemon.event_bus import EventBus
from edge_sc.daemon.events import SourceConnected, SourceLost
from edge_sc.daemon.sample_clock import MAX_LATENESS_S, SampleClock
from edge_sc.daemon.status import SourceStatus
from edge_sc.daemon.watchdog import Heartbeat
from edge_sc.engine.model import Model
from edge_sc.labels import GAP, GapCause
from edge_sc.scenelog.recorder import RunRecorder
from edge_sc.scenelog.records import DiagnosticRecord, SegmentRecord, WriteBatch, create_gap
from edge_sc.stream.detector_selection import DetectorSelection
from edge_sc.stream.pipeline import Pipeline, PipelineOptions
from edge_sc.stream.result import StreamResult

_BATCH_INTERVAL_S = 0.9
_CATCH_UP_TIMEOUT_S = 4.0  # late blocks that have not caught up by then follow lost samples
_STARTUP_TIMEOUT_S = 5.0  # a live source with no audio by then opens a gap

logger = logging.getLogger(__name__)


class ResultHandler(Protocol):
    """Receives every result of one pipeline, on the worker's thread. It must not block."""

    def handle_result(self, result: StreamResult) -> None: ...


# Called for each new pipeline, with its sample rate and its sample clock.
ResultHandlerFactory = Callable[[float, SampleClock], ResultHandler]


@dataclass(frozen=True)
class _Connection:
    """The state of one uninterrupted span of audio."""

    pipeline: Pipeline
    rate_hz: float
    sample_clock: SampleClock
    recorder: RunRecorder
    handlers: Sequence[ResultHandler]
    earlier_second_stage_run_count: int

    def dispatch_result(self, result: StreamResult) -> None:
        self.recorder.add_result(result)
        for handler in self.handlers:
            handler.handle_result(result)


class SourceWorker:
    def __init__(
        self,
        model: Model,
        status: SourceStatus,
        clock: Clock,
        utc: UtcConverter,
        event_bus: EventBus,
        submit_batch: Callable[[WriteBatch], None],
        handler_factories: Sequence[ResultHandlerFactory] = (),
        *,
        detections: DetectorSelection | None = None,
        pipeline_options: PipelineOptions | None = None,
        needs_every_decision: Callable[[], bool] = lambda: False,
        needs_every_block: Callable[[], bool] = lambda: False,
    ) -> None:
        """While `needs_every_decision` returns True, a batch is submitted for each block that has a decision.

        While `needs_every_block` returns True, a live source's blocks are not joined into hops.
        """
        self._needs_every_block = needs_every_block
        self._detections = detections or DetectorSelection()
        self._pipeline_options = pipeline_options or PipelineOptions()
        self._needs_every_decision = needs_every_decision
        self._model = model
        self._status = status
        self._clock = clock
        self._utc = utc
        self._event_bus = event_bus
        self._submit_batch = submit_batch
        self._handler_factories = handler_factories
        self._name = status.run.source
        self._closed_until_s = clock.get_time_s()  # the end of the last closed segment
        self._last_batch_time_s = self._closed_until_s
        self._connection: _Connection | None = None
        self._late_blocks = BlockBuffer()
        self._gap_cause: str | None = None
        self._diagnostic_details: dict[str, str] = {}  # the latest of each kind

    def process_messages(self, messages: Iterable[SourceMessage], send_heartbeat: Heartbeat = lambda: None) -> None:
        """Closes the open segment or gap when `messages` ends or raises."""
        try:
            for message in messages:
                send_heartbeat()
                if isinstance(message, AudioBlock):
                    self._handle_block(message)
                elif message:
                    self._flush_late_blocks()
                    self._handle_outage(message)
                elif not self._connection:
                    self._extend_gap()
                elif self._is_batch_due():
                    self._publish_batch(self._connection.recorder.take_batch())
        finally:
            self._flush_late_blocks()
            self._close_connection()
            self._close_gap(self._clock.get_time_s())

    def get_missing_duration_s(self) -> float:
        """The duration of audio below which the next block would complete no hop."""
        connection = self._connection
        if connection is None or self._late_blocks.duration_s or self._needs_every_block():
            return 0.0
        return connection.pipeline.count_missing_frames() / connection.rate_hz

    def _is_batch_due(self) -> bool:
        return self._clock.get_time_s() - self._last_batch_time_s >= _BATCH_INTERVAL_S

    def _is_urgent(self, result: StreamResult) -> bool:
        if result.closed_segments or result.started_detections or result.closed_detections:
            return True
        return bool(result.decisions) and self._needs_every_decision()

    def _publish_batch(self, batch: WriteBatch) -> None:
        self._last_batch_time_s = self._clock.get_time_s()
        for segment in batch.ended:
            self._status.label_duration_s[segment.label, str(segment.cause or "")] += segment.duration_s
            self._closed_until_s = segment.end_s
        if batch.open:
            self._update_status(batch.open)
        self._update_open_detections(batch)
        self._submit_batch(batch)

    def _update_open_detections(self, batch: WriteBatch) -> None:
        known_uids = {detection.uid for detection in self._status.open_detections}
        for detection in batch.detections.values():
            if detection.uid not in known_uids:
                logger.info("%s detects: %s (confidence %.2f)", self._name, detection.label, detection.confidence)
        self._status.open_detections = tuple(item for item in batch.detections.values() if item.is_open)

    def _update_status(self, open_segment: SegmentRecord) -> None:
        status = self._status
        if open_segment.cause == GapCause.DEAD_SIGNAL and status.cause != GapCause.DEAD_SIGNAL:
            logger.warning("%s: dead signal; is the microphone muted or broken?", self._name)
        elif open_segment.label not in (status.label, GAP):
            logger.info("%s now hears: %s", self._name, open_segment.label)
        status.label = open_segment.label
        status.confidence = open_segment.confidence
        status.cause = open_segment.cause
        status.start_s = open_segment.start_s
        status.level_dbfs = None
        if self._connection and open_segment.label != GAP:
            status.level_dbfs = self._connection.recorder.latest_laeq_dbfs

    def _record_diagnostic(self, kind: str, detail: str) -> bool:
        """Skips a repetition of the latest record of this kind. Returns whether it recorded."""
        if self._diagnostic_details.get(kind) == detail:
            return False
        self._diagnostic_details[kind] = detail
        self._submit_batch(WriteBatch(events=[DiagnosticRecord(self._closed_until_s, kind, detail=detail)]))
        return True

    def _open_connection(self, first_block: AudioBlock) -> _Connection:
        origin_s = self._closed_until_s
        if first_block.arrived_s is not None:
            capture_time_s = first_block.arrived_s - first_block.duration_s
            # A pipe's backlog may predate the worker, but no audio may overlap a segment of this run.
            is_first_segment = self._gap_cause is None and not self._status.label_duration_s
            origin_s = capture_time_s if is_first_segment else max(origin_s, capture_time_s)
        self._close_gap(origin_s)
        self._closed_until_s = origin_s

        device = f"{first_block.device or self._name} at {first_block.rate_hz:g} Hz"
        self._status.device = device
        self._status.detail = None
        if self._record_diagnostic("opened", device):
            logger.info("Listening to %s", device)
        self._event_bus.publish(SourceConnected(source=self._name, time=self._utc.to_datetime(origin_s), device=device))

        sample_clock = SampleClock(origin_s)
        pipeline = Pipeline(
            self._model,
            first_block.rate_hz,
            measure_levels=True,
            options=self._pipeline_options,
            detections=self._detections,
        )
        return _Connection(
            pipeline,
            first_block.rate_hz,
            sample_clock,
            RunRecorder(sample_clock.to_clock_s),
            [create_handler(first_block.rate_hz, sample_clock) for create_handler in self._handler_factories],
            self._status.second_stage_run_count,
        )

    def _is_late(self, block: AudioBlock) -> bool:
        connection = self._connection
        if connection is None or block.arrived_s is None:
            return False
        end_position_s = connection.pipeline.duration_s + self._late_blocks.duration_s + block.duration_s
        return block.arrived_s - connection.sample_clock.to_clock_s(end_position_s) > MAX_LATENESS_S

    def _handle_block(self, block: AudioBlock) -> None:
        """Late blocks wait until it is known whether they were only delayed, or samples before them were lost."""
        self._status.audio_due_time_s = time.monotonic() + block.max_burst_s
        if self._is_late(block):
            self._late_blocks.add_block(block)
            if self._late_blocks.elapsed_s >= _CATCH_UP_TIMEOUT_S + block.max_burst_s:
                self._flush_late_blocks()
            return
        if self._late_blocks.duration_s:
            self._process_block(self._late_blocks.take_joined_block())
        self._process_block(block)

    def _flush_late_blocks(self) -> None:
        """Processes them after a gap, as they have not caught up."""
        if self._late_blocks.duration_s:
            block = self._late_blocks.take_joined_block()
            self._handle_outage(Outage(GapCause.STALLED, "samples were lost, or the sample rate is wrong"))
            self._process_block(block)

    def _process_block(self, block: AudioBlock) -> None:
        if self._connection is None:
            if block.latency_s and block.arrived_s is not None and block.arrived_s <= self._closed_until_s:
                return  # a buffered stream's past, which this or the previous run may have logged
            self._connection = self._open_connection(block)
        connection = self._connection
        result = connection.pipeline.process_block(block.samples)
        connection.dispatch_result(result)
        self._status.audio_duration_s += block.duration_s
        self._status.second_stage_run_count = connection.earlier_second_stage_run_count + result.second_stage_run_count

        sample_clock = connection.sample_clock
        if block.arrived_s is not None:
            sample_clock.record_arrival(result.duration_s, block.arrived_s)
        if self._is_urgent(result) or block.duration_s >= _BATCH_INTERVAL_S or self._is_batch_due():
            self._publish_batch(connection.recorder.take_batch())
        drift_ppm = sample_clock.take_drift_ppm()
        if drift_ppm is not None:
            drift = DiagnosticRecord(sample_clock.to_clock_s(result.duration_s), "drift", drift_ppm, "ppm")
            self._submit_batch(WriteBatch(events=[drift]))
        if result.has_opposite_phase and self._record_diagnostic("opposite phase", "polarity inverted"):
            logger.warning("%s: channels are in opposite phase, so one is inverted; or use --channel", self._name)

    def _close_connection(self) -> None:
        connection = self._connection
        if connection is None:
            return
        self._connection = None
        connection.dispatch_result(connection.pipeline.close())
        self._publish_batch(connection.recorder.take_batch())

    def _handle_outage(self, outage: Outage) -> None:
        """Closes the pipeline, so no window or vote spans the gap. An outage is one gap, however many retries fail."""
        self._close_connection()
        detail = str(outage)
        if self._status.detail != detail:
            logger.warning("%s: %s", self._name, detail)
        self._status.detail = detail
        if self._gap_cause is None:
            self._open_gap(outage.cause, detail)
        elif outage.cause == GapCause.DEVICE_MISSING:
            self._gap_cause = outage.cause
        self._extend_gap()

    def _open_gap(self, cause: str, detail: str) -> None:
        self._gap_cause = cause
        self._status.outage_count += 1
        start = self._utc.to_datetime(self._closed_until_s)
        self._event_bus.publish(SourceLost(source=self._name, time=start, cause=cause, detail=detail))

    def _extend_gap(self) -> None:
        end_s = max(self._clock.get_time_s(), self._closed_until_s)
        if self._gap_cause is None and self._status.run.live and end_s - self._closed_until_s > _STARTUP_TIMEOUT_S:
            self._open_gap(GapCause.DEVICE_MISSING, f"no audio within {_STARTUP_TIMEOUT_S:g} s of the start")
        if self._gap_cause:
            self._publish_batch(WriteBatch(open=create_gap(self._closed_until_s, end_s, self._gap_cause)))

    def _close_gap(self, end_s: float) -> None:
        cause = self._gap_cause
        self._gap_cause = None
        if cause and end_s > self._closed_until_s:
            self._publish_batch(WriteBatch([create_gap(self._closed_until_s, end_s, cause)]))
