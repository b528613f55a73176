"""What the daemon announces. Events leave through the event bus and, for durable sinks, through the outbox."""

import uuid
from dataclasses import dataclass, field
from datetime import datetime

from edge_sc.scenelog.detections import DetectionRow
from edge_sc.scenelog.reader import LogRow


@dataclass(frozen=True, kw_only=True)
class Event:
    source: str
    uid: str = field(default_factory=lambda: uuid.uuid4().hex)  # the same in every delivery of this event


@dataclass(frozen=True, kw_only=True)
class SegmentClosed(Event):
    """Published once the segment is committed to the scene log."""

    row: LogRow


@dataclass(frozen=True, kw_only=True)
class DetectionEvent(Event):
    """Published once the row is committed to the scene log."""

    row: DetectionRow


class DetectionStarted(DetectionEvent):
    """Precedes `DetectionEnded` for every detection, even if its first committed row is already closed."""


class DetectionEnded(DetectionEvent):
    """The sound has ended, or an outage or a stop has closed the detection."""


@dataclass(frozen=True, kw_only=True)
class SourceLost(Event):
    """Published once for each outage, however many reconnect attempts fail."""

    time: datetime
    cause: str  # of the gap
    detail: str


@dataclass(frozen=True, kw_only=True)
class SourceConnected(Event):
    """Published with the first audio after the start or after an outage."""

    time: datetime
    device: str


@dataclass(frozen=True)
class MessagesCommitted:
    """Wakes the delivery threads of `sinks`."""

    sinks: frozenset[str]
