"""The items that a file decoder yields: blocks of samples, and gaps in the file's time axis."""

from dataclasses import dataclass

import numpy as np

BLOCK_SAMPLE_COUNT = 512_000  # summed over all channels


@dataclass(frozen=True)
class SampleBlock:
    samples: np.ndarray  # [frames, channels]; int16 or float32
    rate_hz: int

    @property
    def duration_s(self) -> float:
        return len(self.samples) / self.rate_hz


@dataclass(frozen=True)
class FileGap:
    """Time that passed during the recording, for which the file has no samples."""

    duration_s: float
    cause: str


FileItem = SampleBlock | FileGap
