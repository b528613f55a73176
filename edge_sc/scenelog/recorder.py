"""Converts one pipeline's results to the log's write batches. Pure: no clock, thread or I/O."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from edge_sc.labels import GAP, GapCause
from edge_sc.scenelog.records import DetectionRecord, LevelBlock, SegmentRecord, WriteBatch, create_uid
from edge_sc.stream.detection import Detection
from edge_sc.stream.level_series import SERIES_DTYPE, SERIES_WIDTHS
from edge_sc.stream.level_statistics import SECOND, Levels
from edge_sc.stream.level_tracker import LevelResult
from edge_sc.stream.result import StreamResult
from edge_sc.stream.segment import Segment

_SECONDS_PER_LEVEL_BLOCK = 300
_BYTES_PER_LEVEL_BLOCK = _SECONDS_PER_LEVEL_BLOCK * SECOND.itemsize


class RunRecorder:
    def __init__(self, to_clock_s: Callable[[float], float]) -> None:
        """`to_clock_s` maps a position in the stream to the run's clock.

        The mapping may drift, so each boundary is mapped once and reused as the start of the next record.
        """
        self._to_clock_s = to_clock_s
        self._latest_result: StreamResult | None = None
        self.latest_laeq_dbfs: float | None = None  # of the last whole second

        self._closed_records: list[SegmentRecord] = []
        self._segment_start_s = 0.0
        self._segment_start_clock_s = to_clock_s(0)

        self._started_records: dict[int, DetectionRecord] = {}  # of the open detections, by `Detection.id`
        self._closed_detection_records: dict[int, DetectionRecord] = {}  # since the previous batch

        self._level_bytes = bytearray()  # SECOND records from the start of the unfinished level block
        self._series_bytes: dict[str, bytearray] = defaultdict(bytearray)  # of the same seconds, by kind
        self._has_new_levels = False
        self._block_start_s = 0
        self._block_start_clock_s = to_clock_s(0)

    def add_result(self, result: StreamResult) -> None:
        if result.levels is None:
            raise ValueError("result.levels is None: create the Pipeline with measure_levels=True")
        self._latest_result = result
        for segment, levels in zip(result.closed_segments, result.levels.closed_segments, strict=True):
            record = self._create_record(segment, segment.end_s, levels)
            self._closed_records.append(record)
            self._segment_start_s = segment.end_s
            self._segment_start_clock_s = record.end_s
        for detection in result.started_detections:
            start_s = self._to_clock_s(detection.start_s)
            self._started_records[detection.id] = DetectionRecord(
                create_uid(), start_s, start_s, detection.label, detection.confidence
            )
        for detection in result.closed_detections:
            self._closed_detection_records[detection.id] = self._update_record(detection, result.levels, is_open=False)
            del self._started_records[detection.id]
        seconds = result.levels.seconds
        if len(seconds):
            self._level_bytes += seconds.tobytes()
            for kind, data in result.levels.series.items():
                self._series_bytes[kind] += data
            self._has_new_levels = True
            self.latest_laeq_dbfs = int(seconds["laeq_cb"][-1]) / 100

    def get_detection_record(self, detection: Detection) -> DetectionRecord:
        """Returns the current record of a detection in the latest result. Call it before `take_batch`."""
        if detection.id in self._closed_detection_records:
            return self._closed_detection_records[detection.id]
        result = self._latest_result
        if result is None or result.levels is None:
            raise ValueError(f"detection {detection.id} is not in a result that was passed to add_result")
        current = next(item for item in result.open_detections if item.id == detection.id)
        return self._update_record(current, result.levels, is_open=True)

    def take_batch(self) -> WriteBatch:
        """Returns what is new since the previous call. The open segment extends to the latest sample."""
        result = self._latest_result
        if result is None or result.levels is None:
            return WriteBatch()
        closed_records = self._closed_records
        self._closed_records = []
        open_record = None
        if result.open_segment:
            levels = result.levels.open_segment.compute_levels()
            open_record = self._create_record(result.open_segment, result.duration_s, levels)
        detection_records = list(self._closed_detection_records.values())
        self._closed_detection_records = {}
        detection_records += [self._update_record(item, result.levels, is_open=True) for item in result.open_detections]
        detections = {record.uid: record for record in detection_records}
        blocks = self._take_level_blocks(result.duration_s)
        return WriteBatch(closed_records, open_record, blocks, detections=detections)

    def _update_record(self, detection: Detection, levels: LevelResult, is_open: bool) -> DetectionRecord:
        started = self._started_records[detection.id]
        end_s = max(started.start_s, self._to_clock_s(detection.end_s))
        level_fields = levels.detections[detection.id].compute_levels()._asdict()
        return replace(started, end_s=end_s, confidence=detection.confidence, is_open=is_open, **level_fields)

    def _create_record(self, segment: Segment, end_s: float, levels: Levels | None) -> SegmentRecord:
        start_clock_s = self._segment_start_clock_s
        end_clock_s = self._to_clock_s(end_s)
        duration_s = end_s - self._segment_start_s
        if segment.label == GAP:
            return SegmentRecord(start_clock_s, end_clock_s, duration_s, GAP, cause=GapCause.DEAD_SIGNAL)
        return SegmentRecord(start_clock_s, end_clock_s, duration_s, segment.label, segment.confidence, levels=levels)

    def _take_level_blocks(self, duration_s: float) -> dict[float, LevelBlock]:
        """Returns the blocks that have grown, by start time. An unfinished block is returned again when it grows."""
        if not self._has_new_levels:
            return {}
        self._has_new_levels = False
        blocks = {}
        while self._level_bytes:
            block_bytes = bytes(self._level_bytes[:_BYTES_PER_LEVEL_BLOCK])
            end_s = self._block_start_s + len(block_bytes) // SECOND.itemsize
            series = {
                kind: bytes(data[: _SECONDS_PER_LEVEL_BLOCK * SERIES_WIDTHS[kind] * SERIES_DTYPE.itemsize])
                for kind, data in self._series_bytes.items()
            }
            block = LevelBlock(self._block_start_clock_s, self._to_clock_s(min(end_s, duration_s)), block_bytes, series)
            blocks[block.start_s] = block
            if len(block_bytes) < _BYTES_PER_LEVEL_BLOCK:
                break
            del self._level_bytes[:_BYTES_PER_LEVEL_BLOCK]
            for kind, data in series.items():
                del self._series_bytes[kind][: len(data)]
            self._block_start_s = end_s
            self._block_start_clock_s = block.end_s
        return blocks
