"""Cuts clips from recordings, for `classify --clips`. Each worker process writes its own clips, without a quota."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cached_property, lru_cache
from pathlib import Path

from edge_sc.audio.files import read_duration_s
from edge_sc.audio.recorder_metadata import ZoneOptions, read_recording_metadata
from edge_sc.clips import outcomes
from edge_sc.clips.clip_file import (
    CLIP_SUFFIX,
    Clip,
    encode_clip,
    find_unused_path,
    format_clip_name,
    read_clip_header,
    write_clip_file,
)
from edge_sc.clips.recorder import ClipRecorder, add_clip_outcome
from edge_sc.clips.selection import ClipSelection, select_clip_labels
from edge_sc.clips.speech_guard import is_voice_label
from edge_sc.clips.store import create_clip_directory
from edge_sc.engine.config import ModelConfig
from edge_sc.errors import StorageError
from edge_sc.scenelog.clips import create_directory_record
from edge_sc.scenelog.records import WriteBatch, create_uid
from edge_sc.settings import ClipSettings, Settings
from edge_sc.stream.result import StreamResult

_FINGERPRINT_PREFIX_LENGTH = 8

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArchiveClipOptions:
    """Created once for each command, and sent to its workers."""

    directory: Path  # absolute
    settings: ClipSettings
    selection: ClipSelection
    zones: ZoneOptions
    command_uid: str = field(default_factory=create_uid)

    @property
    def analysis_key(self) -> str:
        """A digest of everything that determines the clips of a file's detections."""
        values = (
            str(self.directory),
            self.settings.model_dump_json(exclude={"labels", "folder", "quota_mb"}),
            sorted(self.selection.detection_labels),
            sorted(self.selection.segment_labels),
        )
        return _compute_digest(values)


def prepare_archive_clips(
    directory: Path,
    settings: Settings,
    config: ModelConfig,
    detected_labels: Collection[str],
    requested_labels: Collection[str] = (),
    *,
    allow_speech: bool = False,
    timezone_name: str | None = None,
) -> ArchiveClipOptions:
    """Validates the request and creates `directory`. Without `requested_labels`, all detections get a clip.

    Under the speech guard, that excludes those of voices. `timezone_name` is `--timezone`, as in `settings.site`.
    """
    allow_speech = allow_speech or settings.clips.allow_speech
    labels = requested_labels or [label for label in detected_labels if allow_speech or not is_voice_label(label)]
    clip_settings = settings.clips.model_copy(update={"labels": tuple(labels), "allow_speech": allow_speech})
    selection = select_clip_labels(clip_settings, config, detected_labels, allow_speech_option="--allow-speech")
    create_clip_directory(directory)
    site = settings.site
    zones = ZoneOptions(site.zone, bool(site.timezone), site.zone if timezone_name else None)
    return ArchiveClipOptions(directory.absolute(), clip_settings, selection, zones)


def _compute_digest(values: tuple[object, ...]) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def _get_source_and_label(name: str) -> str:
    """Returns a clip name without its time, sequence number and suffix."""
    return name.partition("_")[2].partition(".")[0]


@lru_cache(maxsize=1)
def _index_directory(directory: Path, _command_uid: str) -> dict[str, list[str]]:
    """Returns the existing clip names by source and label. Each process lists the directory once for a command."""
    names_by_key = defaultdict(list)
    for name in os.listdir(directory):  # noqa: PTH208 (no Path object for each of many clips)
        if name.endswith(CLIP_SUFFIX):
            names_by_key[_get_source_and_label(name)].append(name)
    return names_by_key


class FileClipper:
    """Cuts the clips of one file. Raises a StorageError if one cannot be written, so that a rerun retries the file."""

    def __init__(
        self, options: ArchiveClipOptions, config: ModelConfig, path: Path, compute_fingerprint: Callable[[Path], str]
    ) -> None:
        self._options = options
        self._config = config
        self._path = path
        self._compute_fingerprint = compute_fingerprint
        self._span_offset_s = 0.0
        self._recorder: ClipRecorder | None = None
        self._existing_names: dict[str, str] = {}  # by archive key
        self._indexed_labels: set[str] = set()
        self._saved_count = 0
        self._withheld_count = 0

    def start_span(self, rate_hz: float) -> None:
        """Call it for each new pipeline."""
        options = self._options
        self._recorder = ClipRecorder(
            options.settings, options.selection, self._config, rate_hz, self._to_file_s, self._create_name
        )

    def process_result(self, result: StreamResult, span_offset_s: float, batch: WriteBatch) -> None:
        """Saves the clips that `result` completes, and adds their outcomes to `batch`, which was made from it."""
        if self._recorder is None:
            raise ValueError("start_span must precede process_result")
        self._span_offset_s = span_offset_s
        self._recorder.handle_result(result)
        finished = self._recorder.process_batch(batch)
        batch.clips = [record for record in batch.clips if record.withheld_reason != outcomes.PENDING]
        self._withheld_count += len(finished.withheld)
        for clip in finished.recorded:
            if not self._saved_count:
                batch.events.append(create_directory_record(0, self._options.directory))
            add_clip_outcome(batch, clip, outcomes.SAVED, self._save_clip(clip))
            self._saved_count += 1

    def log_summary(self) -> None:
        if self._withheld_count:
            total_count = self._saved_count + self._withheld_count
            message = "%s: withheld %d of %d clip(s), because they may contain speech"
            logger.info(message, self._path, self._withheld_count, total_count)

    def _to_file_s(self, position_s: float) -> float:
        return self._span_offset_s + position_s

    @cached_property
    def _fingerprint(self) -> str:
        """Computed for the first clip, so that the audio reader reports an unreadable file."""
        return self._compute_fingerprint(self._path)

    @cached_property
    def _file_start(self) -> datetime:
        start = read_recording_metadata(self._path, self._options.zones).start
        if start:
            return start.astimezone(timezone.utc)
        modified = datetime.fromtimestamp(self._path.stat().st_mtime, timezone.utc)
        return modified - timedelta(seconds=read_duration_s(self._path))

    def _create_name(self, start_s: float, label: str) -> str:
        """The fingerprint distinguishes recorders whose files have the same name."""
        source_name = f"{self._path.stem}-{self._fingerprint[:_FINGERPRINT_PREFIX_LENGTH]}"
        return format_clip_name(self._file_start + timedelta(seconds=start_s), source_name, label)

    def _find_existing_name(self, clip: Clip, archive_key: str) -> str | None:
        """An earlier run may have named the clip with another time zone or modification time."""
        if clip.label not in self._indexed_labels:
            self._indexed_labels.add(clip.label)
            names_by_key = _index_directory(self._options.directory, self._options.command_uid)
            for name in names_by_key.get(_get_source_and_label(clip.name), ()):
                header = read_clip_header(self._options.directory / name)
                if header:
                    self._existing_names[header.archive_key] = name
        header = read_clip_header(self._options.directory / clip.name)  # a copy of the file, in this command
        return clip.name if header and header.archive_key == archive_key else self._existing_names.get(archive_key)

    def _save_clip(self, clip: Clip) -> str:
        """Returns the name of the new file, or of an earlier one with the same audio."""
        start_index = round(clip.start_s * clip.rate_hz)
        archive_key = _compute_digest((self._fingerprint, clip.label, start_index, len(clip.samples)))
        try:
            existing_name = self._find_existing_name(clip, archive_key)
            if existing_name:
                return existing_name
            path = find_unused_path(self._options.directory, clip.name)
            write_clip_file(path, encode_clip(clip, path.name, archive_key))
        except OSError as error:
            raise StorageError(f"cannot write a clip to {self._options.directory}: {error.strerror}") from error
        return path.name
