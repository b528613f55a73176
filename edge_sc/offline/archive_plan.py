"""Determines, before any audio is decoded, where each file belongs in the log and whether it must be classified."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from zoneinfo import ZoneInfo

from edge_sc.audio.files import read_duration_s
from edge_sc.audio.recorder_metadata import RecordingMetadata, ZoneOptions, read_recording_metadata
from edge_sc.errors import DamagedInputError
from edge_sc.offline.directory_boxes import choose_directory_boxes
from edge_sc.offline.recording_identity import compute_fingerprint, has_header_serial
from edge_sc.scenelog.database import escape_surrogates, to_us
from edge_sc.scenelog.recordings import SOURCE, Connection, Placement, Recording, find_recording, read_box_directories
from edge_sc.scenelog.records import FILE_HEADER, FILE_NAME, FILE_TIME
from edge_sc.settings import SiteSettings

CLIP_KEY_SEPARATOR = " clips="  # in an analysis key, before the digest of the clip options

_MAX_DURATION_ERROR_S = 0.1


@dataclass(frozen=True)
class ArchiveOptions:
    analysis_key: str  # identifies the model and every setting that affects the rows
    site: SiteSettings
    box: str | None = None  # --box
    timezone: str | None = None  # --timezone


@dataclass
class FilePlan:
    path: Path
    directory: Path  # absolute
    uid: str
    modified_us: int
    metadata: RecordingMetadata
    timezone: str | None
    logged: Recording | None  # the same file in the log
    is_complete: bool  # whether `logged` covers the whole file
    box: str = ""

    @property
    def inherits_header(self) -> bool:
        """Whether the file has no serial number, but the log has it as a copy of a file that does."""
        return bool(self.logged and has_header_serial(self.logged) and not self.metadata.serial)

    @property
    def recorder(self) -> str | None:
        return self.logged.recorder if self.logged and self.inherits_header else self.metadata.recorder

    @property
    def logged_box(self) -> str | None:
        """The box that the file has in the log, unless log format 1 derived it wrongly."""
        if self.logged is None:
            return None
        box = self.logged.box
        missed_recorder = self.recorder and box == Path(self.logged.directory).name
        misread_prefix = not self.recorder and box == "S" and self.path.name.startswith("S")  # BAR-LT
        return None if self.logged.is_complete is None and (missed_recorder or misread_prefix) else box

    def compute_placement(self, duration_us: int) -> Placement:
        """A logged file retains its start unless its name, its header or the options determine another."""
        metadata = self.metadata
        source = f"{SOURCE}/{metadata.channel}" if metadata.channel else SOURCE
        time_source = FILE_NAME if metadata.name_start else FILE_HEADER if metadata.header_start else FILE_TIME
        if self.logged:
            is_uncertain = metadata.start is None or metadata.is_zone_assumed
            if self.inherits_header or (is_uncertain and time_source == self.logged.time_source):
                return replace(self.logged.placement, box=self.box)
        start_us = to_us(metadata.start) if metadata.start else self.modified_us - duration_us
        return Placement(self.box, source, start_us, time_source)


def _is_logged_completely(path: Path, logged: Recording | None) -> bool:
    if logged is None or logged.is_complete is not None:
        return bool(logged and logged.is_complete)
    with suppress(DamagedInputError):
        return abs(read_duration_s(path) - logged.duration_us / 1e6) <= _MAX_DURATION_ERROR_S
    return False


def _inspect_file(connection: Connection, path: Path, options: ArchiveOptions) -> FilePlan:
    uid = compute_fingerprint(path)
    logged = find_recording(connection, uid)
    timezone = options.timezone or (logged.timezone if logged else None)
    zones = ZoneOptions(options.site.zone, bool(options.site.timezone), ZoneInfo(timezone) if timezone else None)
    return FilePlan(
        path=path,
        directory=Path(os.path.abspath(path)).parent,  # noqa: PTH100 (removes "..", but retains symbolic links)
        uid=uid,
        modified_us=path.stat().st_mtime_ns // 1000,
        metadata=read_recording_metadata(path, zones),
        timezone=timezone,
        logged=logged,
        is_complete=_is_logged_completely(path, logged),
    )


def _assign_boxes(connection: Connection, plans: Sequence[FilePlan], box: str | None) -> None:
    logged_boxes: dict[Path, str | None] = {}
    for plan in plans:
        if not box and not plan.recorder:
            logged_boxes[plan.directory] = logged_boxes.get(plan.directory) or plan.logged_box
    directory_boxes = choose_directory_boxes(logged_boxes, read_box_directories(connection)) if logged_boxes else {}
    for plan in plans:
        if box:
            name = box
        elif plan.recorder:
            name = plan.logged_box or plan.recorder
        elif plan.logged_box and plan.logged_box != logged_boxes[plan.directory]:
            name = plan.logged_box
        else:
            name = directory_boxes[plan.directory]
        plan.box = escape_surrogates(name)


def plan_files(
    connection: Connection, paths: Sequence[Path], options: ArchiveOptions
) -> tuple[list[FilePlan], list[Path]]:
    """Returns one plan for each distinct file, and the paths that cannot be read."""
    plans: dict[str, FilePlan] = {}
    unreadable_paths = []
    for path in paths:
        try:
            plan = _inspect_file(connection, path, options)
        except OSError:
            unreadable_paths.append(path)
        else:
            plans.setdefault(plan.uid, plan)
    _assign_boxes(connection, list(plans.values()), options.box)
    return list(plans.values()), unreadable_paths
