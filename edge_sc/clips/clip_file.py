"""One clip: its name, its FLAC encoding and the header comment that identifies it as ours."""

import hashlib
import io
import os
import re
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import count
from pathlib import Path

import numpy as np

from edge_sc.formats.atomic_write import write_bytes_atomically

CLIP_SUFFIX = ".flac"

_MAX_NAME_PART_BYTES = 40
_MAX_FLAC_RATE_FIELD = 65_535
_HEADER_BYTES = 1024  # covers the comment block, which follows the stream information
_COMMENT_PATTERN = re.compile(rb"edge-sc clip (\S+) onset_s=(\d+\.\d+) detection=(\S*) archive=(\S*);")


@dataclass(frozen=True)
class Clip:
    name: str
    label: str
    detection_uid: str | None  # None for the clip of a scene segment
    samples: np.ndarray  # mono
    rate_hz: float
    start_s: float  # of the first sample, on the run's clock
    onset_s: float  # from the first sample


@dataclass(frozen=True)
class ClipHeader:
    onset_s: float
    detection_uid: str
    archive_key: str  # identifies the recording and the span of a clip from `classify`; empty for the daemon's


def format_name_part(text: str) -> str:
    """Returns a file name part that is distinct for distinct texts: one that had to be changed ends in a digest."""
    data = text.encode(errors="backslashreplace")
    if re.fullmatch(r"[\w-]+", text) and len(data) <= _MAX_NAME_PART_BYTES:
        return text
    prefix = re.sub(r"[^\w-]+", "_", text).strip("_").encode()[:_MAX_NAME_PART_BYTES].decode(errors="ignore")
    return f"{prefix}-{hashlib.sha256(data).hexdigest()[:8]}"


def format_clip_name(start: datetime, source_name: str, label: str) -> str:
    start = start.astimezone(timezone.utc)
    time_part = f"{start:%Y%m%dT%H%M%S}.{start.microsecond // 1000:03}Z"
    return f"{time_part}_{format_name_part(source_name)}_{format_name_part(label)}{CLIP_SUFFIX}"


def find_unused_path(directory: Path, name: str) -> Path:
    """Returns `directory / name`, with a sequence number if that exists."""
    stem = name.removesuffix(CLIP_SUFFIX)
    paths = (directory / (name if index == 1 else f"{stem}.{index}{CLIP_SUFFIX}") for index in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _convert_to_flac_rate(samples: np.ndarray, rate_hz: float) -> tuple[np.ndarray, int]:
    """A FLAC frame header has 16 bits for the rate, in units of 1 Hz or 10 Hz."""
    if rate_hz > 10 * _MAX_FLAC_RATE_FIELD:
        import soxr

        samples = soxr.resample(samples, rate_hz, rate_hz / 2)
        rate_hz /= 2
    return samples, round(rate_hz) if rate_hz <= _MAX_FLAC_RATE_FIELD else 10 * round(rate_hz / 10)


def encode_clip(clip: Clip, file_name: str, archive_key: str = "") -> bytes:
    import soundfile

    samples, rate_hz = _convert_to_flac_rate(clip.samples, clip.rate_hz)
    buffer = io.BytesIO()
    fields = f"onset_s={clip.onset_s:.3f} detection={clip.detection_uid or ''} archive={archive_key}"
    with soundfile.SoundFile(buffer, "w", rate_hz, channels=1, subtype="PCM_24", format="FLAC") as file:
        file.comment = f"edge-sc clip {file_name} {fields};"
        file.write(samples.clip(-1, 1))
    return buffer.getvalue()


def write_clip_file(path: Path, data: bytes) -> None:
    write_bytes_atomically(path, data, private=True)


def read_clip_header(path: Path) -> ClipHeader | None:
    """Returns None unless `path` is a regular file that edge-sc wrote under this name."""
    try:
        if path.suffix != CLIP_SUFFIX or path.is_symlink() or not path.is_file():
            return None
        with path.open("rb") as file:
            match = _COMMENT_PATTERN.search(file.read(_HEADER_BYTES))
    except OSError:
        return None
    if not match:
        return None
    name, onset_s, detection_uid, archive_key = map(os.fsdecode, match.groups())
    return ClipHeader(float(onset_s), detection_uid, archive_key) if name == path.name else None
