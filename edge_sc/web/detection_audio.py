"""The audio of a detection: an excerpt of its clip or, in an archive, of the recording that the log names."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from edge_sc.audio.audiomoth_trigger import is_triggered_recording
from edge_sc.audio.files import AudioFile, read_spans
from edge_sc.clips.lookup import find_clip, read_clip_onset_s
from edge_sc.clips.outcomes import describe_withheld_reason
from edge_sc.errors import DamagedInputError
from edge_sc.scenelog.detections import DetectionRow, read_recording_directory
from edge_sc.web.context import LogContext
from edge_sc.web.responses import NotFoundError

MAX_EXCERPT_S = 30.0
_HEADER_BYTES = 1024  # includes an AudioMoth's comment
_SEEKABLE_SUFFIXES = (".wav", ".flac")


@dataclass(frozen=True)
class Excerpt:
    samples: np.ndarray  # mono float32
    rate_hz: int
    onset_s: float  # from the first sample


def _find_audio(context: LogContext, row: DetectionRow) -> tuple[Path, float]:
    """Returns the file, and the time of the onset in it."""
    if row.clip and not row.clip_withheld:
        for log_path in context.log_paths:
            clip_path = find_clip(row.clip, log_path, context.clip_directory)
            if clip_path:
                return clip_path, read_clip_onset_s(clip_path)
    if row.file and row.file_offset_s is not None:
        for log_path in context.log_paths:
            directory = read_recording_directory(log_path, row.id)
            if directory is None:
                continue
            # The second path is that of a card that was copied or remounted together with its log.
            for path in (directory / Path(row.file).name, log_path.parent / row.file):
                with suppress(OSError):
                    if path.is_file():
                        return path, row.file_offset_s
        raise NotFoundError(f"The recording {row.file} was moved or deleted, or its disk is not mounted")
    if row.clip_withheld:
        raise NotFoundError(describe_withheld_reason(row.clip_withheld))
    raise NotFoundError(f"The clip {row.clip} was moved or deleted" if row.clip else "No clip was recorded")


def _read_by_seeking(path: Path, start_s: float, end_s: float) -> np.ndarray | None:
    """Returns None unless the file is seekable, its time axis is its sample count, and its header covers the span."""
    with path.open("rb") as file:
        if path.suffix.lower() not in _SEEKABLE_SUFFIXES or is_triggered_recording(path.stem, file.read(_HEADER_BYTES)):
            return None
        file.seek(0)
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(file) as sound_file:
            start_index = round(start_s * sound_file.samplerate)
            end_index = round(end_s * sound_file.samplerate)
            if end_index <= sound_file.frames:
                sound_file.seek(start_index)
                return sound_file.read(end_index - start_index, "float32", always_2d=True).mean(axis=1)
    return None


def read_excerpt(
    context: LogContext, row: DetectionRow, margin_s: float, max_duration_s: float = MAX_EXCERPT_S
) -> Excerpt:
    """Returns the detection with up to `margin_s` on each side. Raises `NotFoundError` with the reason."""
    path, onset_s = _find_audio(context, row)
    start_s = max(0.0, onset_s - margin_s)
    end_s = min(onset_s + row.duration_s + margin_s, start_s + max_duration_s)
    try:
        with AudioFile(path) as file:
            rate_hz = file.rate_hz
            if path.suffix.lower() in _SEEKABLE_SUFFIXES:
                end_s = min(end_s, file.duration_s)
        samples = _read_by_seeking(path, start_s, end_s) if start_s < end_s else np.empty(0, np.float32)
        if samples is None:
            (samples,) = read_spans(path, rate_hz, [(start_s, end_s)])
    except (DamagedInputError, OSError) as error:
        raise NotFoundError(f"The audio cannot be read: {error}") from error
    if not len(samples):
        raise NotFoundError(f"{path.name} ends before the detection; it has changed since it was logged")
    samples = np.nan_to_num(samples, posinf=0, neginf=0)
    return Excerpt(samples - samples.mean(), rate_hz, onset_s - start_s)
