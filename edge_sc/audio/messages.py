"""What a source yields: audio blocks, outages and, while there is neither, None as a heartbeat."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class AudioBlock:
    samples: np.ndarray  # [frames, channels]
    rate_hz: float
    device: str = ""
    arrived_s: float | None = None  # the time of the last frame on the daemon's clock, for a live source
    latency_s: float = 0.0  # the known age of the last frame when the source yields the block
    max_burst_s: float = 0.0  # for a segmented stream (HLS), the longest normal burst, and pause between bursts

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.rate_hz


class Outage(Exception):
    """Audio is missing here. Raised if the source must be reopened, and yielded if it continues."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


SourceMessage = AudioBlock | Outage | None
MessageStream = Generator[SourceMessage, None, None]
# Opens the source once. The generator is exhausted only at the end of a finite source.
ConnectFunction = Callable[[], MessageStream]
