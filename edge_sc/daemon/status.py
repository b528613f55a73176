"""The daemon's current state. Each field has one writing thread; HTTP, MQTT and the watchdog only read."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from edge_sc.daemon.clock import UtcConverter
from edge_sc.labels import GAP
from edge_sc.scenelog.calibrations import CALIBRATED, RELATIVE
from edge_sc.scenelog.records import DetectionRecord, Run

_AUDIO_TIMEOUT_S = 3.0


@dataclass
class SourceStatus:
    """Written by the source's worker."""

    run: Run
    device: str | None = None
    # Of the open segment.
    label: str | None = None
    confidence: float | None = None
    cause: str | None = None
    start_s: float = 0.0  # on the daemon's clock
    level_dbfs: float | None = None
    open_detections: tuple[DetectionRecord, ...] = ()
    detail: str | None = None  # of the current outage or failure
    audio_due_time_s: float = -math.inf  # `time.monotonic` at which the next block is expected
    audio_duration_s: float = 0.0
    outage_count: int = 0
    second_stage_run_count: int = 0
    is_finished: bool = False
    has_failed: bool = False
    # Of closed segments, by label and gap cause.
    label_duration_s: defaultdict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))

    @property
    def is_listening(self) -> bool:
        has_audio = self.label != GAP and not self.has_failed
        return has_audio and time.monotonic() - self.audio_due_time_s < _AUDIO_TIMEOUT_S

    def get_problem(self) -> str | None:
        """Only a source that is not live may end without being a problem."""
        if self.is_listening or (self.is_finished and not self.has_failed and not self.run.live):
            return None
        problem = f"{self.run.source}: {self.cause or 'no audio is arriving'}"
        return f"{problem} ({self.detail})" if self.detail else problem


@dataclass
class LogStatus:
    """Written by the log's writer thread."""

    error: str | None = None
    calibration_offsets_db: dict[str, float | None] = field(default_factory=dict)  # by source


@dataclass
class SinkStatus:
    """Written by the delivery thread of an alert's target."""

    error: str | None = None  # of the latest attempt
    delivered_count: int = 0
    failure_count: int = 0  # of attempts


class Status:
    def __init__(self, box: str, runs: Sequence[Run], utc: UtcConverter) -> None:
        self.box = box
        self.sources = {run.source: SourceStatus(run) for run in runs}
        self.utc = utc
        self.logs: list[LogStatus] = []
        self.alert_sinks: dict[str, SinkStatus] = {}  # by sink name, which contains no secret
        self.get_clip_counts: Callable[[], Mapping[tuple[str, str], int]] = dict  # by source and outcome
        self.is_broker_connected: bool | None = None  # None without MQTT

    @property
    def log_error(self) -> str | None:
        return next((log.error for log in self.logs if log.error), None)

    def get_problems(self) -> list[str]:
        """Empty while the daemon is healthy."""
        problems = [source.get_problem() for source in self.sources.values()]
        problems += [f"{name}: {sink.error}" for name, sink in self.alert_sinks.items() if sink.error]
        return [problem for problem in (*problems, self.log_error) if problem]

    def get_source_state(
        self, source: SourceStatus, detection_uids: Collection[str] | None = None
    ) -> dict[str, object]:
        """The JSON object of `/api/now` and of the MQTT state topic. `detection_uids` restricts its detections."""
        detections = [item for item in source.open_detections if detection_uids is None or item.uid in detection_uids]
        offset_db = self.get_calibration_offset_db(source.run.source)
        level_dbfs = source.level_dbfs
        return {
            "source": source.run.source,
            "listening": source.is_listening,
            "label": source.label,
            "confidence": source.confidence,
            "cause": source.cause,
            "detail": source.detail,
            "since": self.utc.to_datetime(source.start_s) if source.label else None,
            "laeq_db": None if level_dbfs is None else round(level_dbfs + (offset_db or 0), 1),
            "level_unit": RELATIVE if offset_db is None else CALIBRATED,
            "detections": [self._get_detection_state(detection) for detection in detections],
        }

    def _get_detection_state(self, detection: DetectionRecord) -> dict[str, object]:
        return {
            "id": detection.uid,
            "label": detection.label,
            "confidence": detection.confidence,
            "start": self.utc.to_datetime(detection.start_s),
        }

    def get_calibration_offset_db(self, source_name: str) -> float | None:
        offsets_db = (log.calibration_offsets_db.get(source_name) for log in self.logs)
        return next((offset_db for offset_db in offsets_db if offset_db is not None), None)
