"""The unit of the detection track."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Detection:
    """One occurrence of a sound. Times are seconds from the stream's first sample.

    `id`, `start_s` and `label` never change after the detection has started. While it is open, `confidence` is the
    peak so far and `end_s` is provisional: the final value may be earlier.
    """

    start_s: float
    end_s: float
    label: str
    confidence: float
    id: int = field(default=0, compare=False, repr=False)  # unique within a stream


class DetectionUpdate(NamedTuple):
    """The changes of the detection track in one block. A detection may both start and close in it."""

    started: list[Detection]
    closed: list[Detection]
    open: list[Detection]  # all that are open after the block


def sort_detections(detections: Iterable[Detection]) -> list[Detection]:
    return sorted(detections, key=lambda detection: (detection.start_s, detection.label))
