"""The unit of the scene track."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Segment:
    """A span with one label. Times are seconds from the stream's first sample."""

    start_s: float
    end_s: float
    label: str
    confidence: float
