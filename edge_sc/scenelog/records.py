"""The records that are written to the scene log. Times are seconds on the run's monotonic clock."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from edge_sc.labels import GAP

if TYPE_CHECKING:
    from edge_sc.engine.model import Model
    from edge_sc.stream.level_statistics import Levels

# The values of `time_source`.
SYNCED = "synced clock"
UNSYNCED = "unsynced clock"
CORRECTED = "corrected clock"
FILE_HEADER = "file header"
FILE_NAME = "file name"
FILE_TIME = "file time"


def create_uid() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Run:
    """One source from one start of the daemon, or one recording of an archive."""

    box: str
    source: str
    model: str
    backend: str
    precision: str
    backend_reason: str
    live: bool = False
    file: str | None = None
    uid: str = field(default_factory=create_uid)


class ModelMetadata(NamedTuple):
    """The fields of `Run` that describe the model, in the same order."""

    model: str
    backend: str
    precision: str
    backend_reason: str


def get_model_metadata(model: "Model") -> ModelMetadata:
    name = f"{model.config.name}-{model.fingerprint}"
    return ModelMetadata(name, model.backend, model.precision, model.backend_reason)


@dataclass(frozen=True)
class TimeBase:
    """The mapping from a run's clock to UTC."""

    offset_us: int
    time_source: str
    boot_id: str | None = None  # set for live input: all runs of one boot share a monotonic clock
    uptime_s: float = field(default=0.0, compare=False)  # that clock's current reading

    def to_utc_us(self, clock_s: float) -> int:
        return round(clock_s * 1e6) + self.offset_us


@dataclass(frozen=True)
class SegmentRecord:
    start_s: float
    end_s: float
    duration_s: float  # from the sample count, except in a gap without samples
    label: str
    confidence: float | None = None
    cause: str | None = None
    levels: "Levels | None" = None


def create_gap(start_s: float, end_s: float, cause: str) -> SegmentRecord:
    return SegmentRecord(start_s, end_s, end_s - start_s, GAP, cause=cause)


@dataclass(frozen=True)
class DetectionRecord:
    """One occurrence of a sound. A later record with the same `uid` replaces it, but keeps its review and clip."""

    uid: str
    start_s: float
    end_s: float
    label: str
    confidence: float
    is_open: bool = False
    laeq_dbfs: float | None = None
    lafmax_dbfs: float | None = None
    exposure_dbfs: float | None = None  # sound exposure level, re 1 s
    residual_dbfs: float | None = None  # LAeq of the audio adjacent to the detection
    impulse_count: int | None = None
    clipped: bool | None = None


@dataclass(frozen=True)
class ClipRecord:
    """The outcome of recording a clip for a detection of the same or an earlier batch."""

    detection_uid: str
    name: str | None = None  # relative to the clip directory
    withheld_reason: str | None = None


@dataclass(frozen=True)
class LevelBlock:
    """One-second levels. A block replaces an earlier, shorter one with the same `start_s`."""

    start_s: float
    end_s: float
    seconds: bytes
    # Further measurements of the same seconds, by kind. Each has a fixed number of bytes per second.
    series: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class DiagnosticRecord:
    """A row of `log --events`."""

    time_s: float
    kind: str
    value: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class OutboxMessage:
    """A message for one sink. It replaces a held message with the same `sink` and `event_uid`, but no other."""

    sink: str  # stored, so it must not contain a secret
    event_uid: str
    payload: str  # a JSON object
    expires_s: float | None = None
    is_held: bool = False  # delivered only if it is still in the log when the next daemon opens that
    is_urgent: bool = False  # committed at once, not at the next periodic flush


@dataclass
class WriteBatch:
    """The new records of one run, written in one transaction.

    Its first segment, closed or open, replaces the open segment of the previous batch.
    """

    ended: list[SegmentRecord] = field(default_factory=list)
    open: SegmentRecord | None = None
    blocks: dict[float, LevelBlock] = field(default_factory=dict)  # by `start_s`
    events: list[DiagnosticRecord] = field(default_factory=list)
    detections: dict[str, DetectionRecord] = field(default_factory=dict)  # by `uid`
    clips: list[ClipRecord] = field(default_factory=list)
    messages: list[OutboxMessage] = field(default_factory=list)

    @property
    def first_segment(self) -> SegmentRecord | None:
        return self.ended[0] if self.ended else self.open

    def extend(self, later: "WriteBatch") -> None:
        self.ended += later.ended
        if later.first_segment:
            self.open = later.open
        self.blocks |= later.blocks
        self.events += later.events
        self.detections |= later.detections
        self.clips += later.clips
        self.messages += later.messages
