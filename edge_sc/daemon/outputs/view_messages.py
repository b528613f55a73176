"""The live view of one source, as sent to the window in-process or through `/api/view`.

The pydantic field names are the JSON keys of `/api/view`; none holds audio.
Times are seconds since the Unix epoch or, for a file, since its start.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_SEGMENTS = 10_000  # in one HTTP response

_Time = Annotated[float, Field(ge=-1e9, le=1e11)]


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64")


class SegmentMessage(_Message):
    start_s: _Time
    end_s: _Time
    label: str
    confidence: float | None = None
    cause: str | None = None


class DetectionMessage(_Message):
    """A later message with the same `id` replaces it."""

    id: str
    start_s: _Time
    end_s: _Time
    label: str
    confidence: float
    is_open: bool = False


class SpectrogramChunk(_Message):
    start_s: _Time
    column_s: float = Field(ge=0.01)
    top_hz: float = Field(gt=0)
    bands: int = Field(ge=1, le=1024)
    cells: bytes  # [columns, bands], as `Spectrogram` returns them

    @model_validator(mode="after")
    def _check_cell_count(self) -> "SpectrogramChunk":
        if len(self.cells) % self.bands:
            raise ValueError(f"the length of cells ({len(self.cells)}) is not a multiple of bands ({self.bands})")
        return self


class InputLevel(_Message):
    rms_dbfs: float
    peak_dbfs: float
    clipped: bool


class TopScores(_Message):
    time_s: _Time
    scores: dict[str, float]  # of the five highest-scoring labels


class SourceState(_Message):
    box: str
    source: str
    device: str
    model: str
    backend: str
    latency_s: float | None  # from capture to decision
    dropped_s: float
    problem: str | None


class ViewUpdate(_Message):
    columns: SpectrogramChunk | None = None
    level: InputLevel | None = None
    rankings: list[TopScores] = []
    ended: list[SegmentMessage] = []
    open: SegmentMessage | None = None
    state: SourceState | None = None
    detections: list[DetectionMessage] = []


@dataclass(frozen=True)
class TimedAudio:
    """Mono samples for playback and teaching. In-process only; never serialised."""

    start_s: float
    rate_hz: int
    samples: np.ndarray
