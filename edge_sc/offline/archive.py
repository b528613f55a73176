"""Maintains a scene log of recordings, in which each second of each recorder is logged once, at its own time."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from edge_sc.errors import DamagedInputError
from edge_sc.offline.archive_plan import CLIP_KEY_SEPARATOR, ArchiveOptions, FilePlan, plan_files
from edge_sc.offline.jobs import FileRecords
from edge_sc.offline.recording_identity import (
    RecorderConflictError,
    are_from_different_recorders,
    compute_fingerprint,
    compute_overlap_us,
    has_header_serial,
    is_lossless_copy,
)
from edge_sc.scenelog import recordings
from edge_sc.scenelog.database import from_us, open_read_only
from edge_sc.scenelog.recordings import SOURCE, Connection, Placement, Recording
from edge_sc.scenelog.records import FILE_TIME, DiagnosticRecord, Run
from edge_sc.scenelog.run_rows import delete_run

_MAX_HEADER_DIFFERENCE_S = 2
_UNDATED_WARNING = "there is no start time in the name or the header; using the modification time as the end"

logger = logging.getLogger(__name__)


def _report_time_warnings(plans: Sequence[FilePlan]) -> None:
    """Prints each distinct warning once, with the first file that it applies to."""
    first_paths: dict[str, Path] = {}
    file_counts: Counter[str] = Counter()
    for plan in plans:
        for warning in plan.metadata.warnings if plan.metadata.start else (_UNDATED_WARNING,):
            first_paths.setdefault(warning, plan.path)
            file_counts[warning] += 1
    for warning, path in first_paths.items():
        others = f" and {file_counts[warning] - 1} other file(s)" if file_counts[warning] > 1 else ""
        logger.warning("%s%s: %s", path, others, warning)


def _compare_start_times(plan: FilePlan) -> list[DiagnosticRecord]:
    metadata = plan.metadata
    if not metadata.name_start or not metadata.header_start:
        return []
    difference_s = (metadata.header_start - metadata.name_start).total_seconds()
    if abs(difference_s) <= _MAX_HEADER_DIFFERENCE_S:
        return []
    logger.warning("%s: the header's time is %+g s from the name's; using the name's", plan.path, difference_s)
    return [DiagnosticRecord(0, "times disagree", difference_s, f"the header of {plan.path.name}")]


class Archive:
    """Call `prepare_files`, then `add_file` for each of the paths that it returns. Each call is one transaction."""

    def __init__(self, connection: Connection, options: ArchiveOptions) -> None:
        self._connection = connection
        self._options = options
        self._plans: dict[Path, FilePlan] = {}

    def prepare_files(self, paths: Sequence[Path]) -> list[Path]:
        """Moves logged files whose box or start has changed, and returns the files that must be classified."""
        plans, unreadable_paths = plan_files(self._connection, paths, self._options)
        with recordings.begin_transaction(self._connection):
            moved_plans = self._update_logged_files(plans)
        self._plans = {plan.path: plan for plan in plans if not self._is_done(plan)}
        pending = {*self._plans, *unreadable_paths}
        pending_paths = [path for path in dict.fromkeys(paths) if path in pending]

        _report_time_warnings(list((self._plans | {plan.path: plan for plan in moved_plans}).values()))
        if moved_plans:
            logger.info("Moved the rows of %d file(s) to their new box or start time", len(moved_plans))
        replaced_count = sum(plan.logged is not None for plan in self._plans.values())
        if replaced_count:
            message = "Replacing the rows of %d file(s), which are incomplete or from another model or other settings"
            logger.info(message, replaced_count)
        if len(pending_paths) < len(paths):
            skipped_count = len(paths) - len(pending_paths)
            logger.info("Skipping %d of %d files, which the log already has", skipped_count, len(paths))
        return pending_paths

    def _is_done(self, plan: FilePlan) -> bool:
        """A file that was logged with clips is also done for a command without them."""
        if not plan.logged or not plan.is_complete:
            return False
        logged_key = plan.logged.analysis_key
        return self._options.analysis_key in (logged_key, logged_key.partition(CLIP_KEY_SEPARATOR)[0])

    def _update_logged_files(self, plans: Sequence[FilePlan]) -> list[FilePlan]:
        """Returns the plans of the files that were moved."""
        moves: dict[Recording, Placement] = {}
        moved_plans = []
        format_1_ids = []
        boxes_by_run = {plan.logged.run_id: plan.box for plan in plans if plan.logged}
        for plan in sorted(plans, key=lambda plan: bool(plan.metadata.serial)):  # a header outranks a copy's name
            logged = plan.logged
            if logged is None:
                continue
            if logged.is_complete is None:
                format_1_ids.append(logged.run_id)
            target = plan.compute_placement(logged.duration_us)
            if target != logged.placement:
                for version in self._find_versions(logged):
                    if boxes_by_run.get(version.run_id, plan.box) == plan.box:
                        moves[version] = target
                moved_plans.append(plan)
        for plan in plans:
            self._update_file_columns(plan)
        moved = recordings.move_recordings(self._connection, moves) if moves else []
        for run_id in dict.fromkeys([*(recording.run_id for recording in moved), *format_1_ids]):
            try:
                self._check_and_resolve_overlaps(run_id)
            except RecorderConflictError as error:
                raise RecorderConflictError(f"the log was not changed: {error}") from error
        return moved_plans

    def _update_file_columns(self, plan: FilePlan) -> None:
        if plan.logged is None:
            return
        columns = {"timezone": plan.timezone, "recorder": plan.recorder, "is_complete": plan.is_complete}
        directory = Path(plan.logged.directory)
        if not directory.is_absolute() or not directory.exists():
            columns["directory"] = str(plan.directory)
        if any(getattr(plan.logged, name) != value for name, value in columns.items()):
            recordings.update_recording(self._connection, plan.logged.run_id, **columns)

    def _find_versions(self, recording: Recording) -> list[Recording]:
        """Returns `recording` with its partial copies and conversions, which must move together."""
        recording = recordings.get_recording(self._connection, recording.run_id)
        versions = [recording]
        for other in recordings.find_overlapping(self._connection, recording):
            is_namesake = other != recording and (other.stem, other.start_us) == (recording.stem, recording.start_us)
            if is_namesake and not are_from_different_recorders(self._connection, recording, other):
                versions.append(other)
        return versions

    def _merge_copies(self, run_id: int) -> None:
        """Gives a new recording and its copies under another box or start one placement."""
        recording = recordings.get_recording(self._connection, run_id)
        copies = [
            other
            for other in recordings.find_namesakes(self._connection, recording)
            if other.placement != recording.placement and is_lossless_copy(self._connection, recording, other)
        ]
        if not copies:
            return
        versions = [recording, *copies]
        # The most reliable start: that of a file with a header, then of the longest undated file, then the newest.
        best = max(
            versions, key=lambda item: (has_header_serial(item), item.time_source != FILE_TIME, item.duration_us)
        )
        if recording.time_source != FILE_TIME and has_header_serial(recording) == has_header_serial(best):
            best = recording
        target = replace(best.placement, box=recording.box) if self._options.box else best.placement
        logger.info("%s is a copy of %s; logging it once, in the box %r", recording.file, copies[0].file, target.box)
        recordings.move_recordings(self._connection, {item: target for item in versions if item.placement != target})
        for item in versions:
            recordings.update_recording(self._connection, item.run_id, recorder=best.recorder)

    def _separate_undated_file(self, recording: Recording) -> None:
        """Modification times of copied files coincide, so an overlap says nothing about such a file's audio."""
        source = f"{SOURCE}/{Path(recording.file).name}"
        if recording.source == source:
            source = f"{SOURCE}/{recording.file}"
        logger.warning("%s has no start time and overlaps another file; its source is %r", recording.file, source)
        target = replace(recording.placement, source=source)
        recordings.move_recordings(self._connection, dict.fromkeys(self._find_versions(recording), target))

    def _check_and_resolve_overlaps(self, run_id: int) -> None:
        """Raises RecorderConflictError if the recording overlaps one from another recorder."""
        recording = recordings.get_recording(self._connection, run_id)
        for other in recordings.find_overlapping(self._connection, recording):
            other = recordings.get_recording(self._connection, other.run_id)
            overlap_us = compute_overlap_us(recording, other)
            if other.run_id == run_id or other.source != recording.source or not overlap_us:
                continue
            undated = [item for item in (recording, other) if item.time_source == FILE_TIME]
            is_version = (other.stem, other.start_us) == (recording.stem, recording.start_us)
            if undated and not is_version:
                self._separate_undated_file(undated[0])
                recording = recordings.get_recording(self._connection, run_id)
            elif are_from_different_recorders(self._connection, recording, other):
                raise RecorderConflictError(
                    f"{recording.file} and {other.file} are different recordings of the same time in the box "
                    f"{recording.box!r}; classify each recorder's files with its own --box, "
                    "or remove the old rows with `edge-sc delete`"
                )
            else:
                level = logging.INFO if is_version else logging.WARNING
                message = "%s overlaps %s by %.1f s; that time is logged once"
                logger.log(level, message, recording.file, other.file, overlap_us / 1e6)
        recordings.resolve_overlaps(self._connection, recording)

    def add_file(self, path: Path, records: FileRecords) -> None:
        """Logs a classified file in place of its earlier rows. If it raises, the log is unchanged."""
        plan = self._plans.get(path)
        if plan is None:
            raise DamagedInputError(f"{path} was unreadable when the command started; run it again")
        batch = replace(records.batch, events=records.batch.events + _compare_start_times(plan))
        with recordings.begin_transaction(self._connection):
            old = recordings.find_recording(self._connection, plan.uid)
            placement = old.placement if old else plan.compute_placement(round(batch.ended[-1].end_s * 1e6))
            reviews = recordings.read_reviews(self._connection, old.run_id) if old else []
            if old:
                delete_run(self._connection, old.run_id)
            recording = recordings.insert_recording(
                self._connection,
                Run(placement.box, placement.source, *records.model_metadata, file=str(path), uid=plan.uid),
                batch,
                placement,
                directory=str(plan.directory),
                stem=path.stem,
                recorder=plan.recorder,
                timezone=plan.timezone,
                is_complete=records.is_complete,
                analysis_key=self._options.analysis_key,
            )
            if old:
                recordings.resolve_overlaps(self._connection, old, reviews)
            self._merge_copies(recording.run_id)
            self._check_and_resolve_overlaps(recording.run_id)


@contextmanager
def open_archive(log_path: Path, options: ArchiveOptions) -> Iterator[Archive]:
    with recordings.open_archive_log(log_path) as connection:
        yield Archive(connection, options)


def find_logged_recording(log_path: Path, audio_path: Path) -> tuple[str, str, datetime] | None:
    """Returns the box, source and start of `audio_path` in the log, or None if either file or the run is absent."""
    if not log_path.is_file() or not audio_path.is_file():
        return None
    with open_read_only(log_path) as connection:
        placement = recordings.find_placement(connection, compute_fingerprint(audio_path))
    return (placement.box, placement.source, from_us(placement.start_us)) if placement else None
