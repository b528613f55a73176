"""The control flow of `classify`: collects the input files, runs a job for each, and updates an archive."""

import hashlib
import logging
import os
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from edge_sc.audio.file_search import FileListing, scan_directory
from edge_sc.classifier import ClipResult
from edge_sc.engine.backends import load_model
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import SHIPPED_NAMES
from edge_sc.errors import UserError
from edge_sc.offline.executor import FileOutcomes, run_job
from edge_sc.offline.jobs import (
    FileDetections,
    FileRecords,
    Job,
    Result,
    classify_file,
    classify_file_as_clip,
    compute_file_records,
    detect_in_file,
)
from edge_sc.scenelog.records import get_model_metadata
from edge_sc.stream.detector_selection import DetectorSelection, select_detectors
from edge_sc.stream.level_tracker import LevelOptions
from edge_sc.stream.segment import Segment

if TYPE_CHECKING:
    from edge_sc.clips.archive import ArchiveClipOptions
    from edge_sc.settings import Settings

_MAX_NAMED_FILE_COUNT = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExecutionOptions:
    model: str = "default"
    backend: str = "auto"
    precision: str | None = None
    max_workers: int | None = None  # None: one per core
    cluster_address: str | None = None  # of a Dask scheduler


def _report_skipped_paths(paths: Sequence[Path], description: str) -> None:
    if not paths:
        return
    # One file of each suffix comes first, so that the limit does not hide an unsupported format.
    examples = {path.suffix.lower(): path for path in reversed(paths)}
    named = list(dict.fromkeys([*sorted(examples.values()), *paths]))[:_MAX_NAMED_FILE_COUNT]
    remainder = f" and {len(paths) - len(named)} more" if len(paths) > len(named) else ""
    logger.info("Skipped %d %s: %s%s", len(paths), description, ", ".join(map(str, named)), remainder)


def _collect_inputs(paths: Sequence[Path]) -> FileListing:
    listing = FileListing()
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
            listing.audio_paths.append(path)
            continue
        found = scan_directory(path, probe=True)
        if not found.errors and not found.audio_paths:
            found.errors.append(UserError(f"{path}: there are no audio files in this directory"))
        listing.audio_paths += found.audio_paths
        listing.other_paths += found.other_paths
        listing.system_paths += found.system_paths
        listing.errors += found.errors
    return listing


def create_selection(settings: "Settings", labels: Sequence[str], is_archive: bool) -> DetectorSelection:
    """`labels` replace the selection of the settings, except in an archive, where they are added to it."""
    section = settings.detections
    if labels and not is_archive:
        return DetectorSelection(labels, thresholds=section.thresholds)
    return DetectorSelection(section.labels, section.ignore, section.thresholds, required_labels=labels)


def _compute_analysis_key(model: Model, selection: DetectorSelection, level_options: LevelOptions) -> str:
    """Identifies the model and the effective settings, however they were spelled."""
    thresholds = sorted((item.label, item.threshold) for item in select_detectors(model.config, selection))
    digest = hashlib.sha256(repr((thresholds, level_options.spectra)).encode()).hexdigest()[:8]
    return f"{get_model_metadata(model).model}/{digest}"


class FileClassifier:
    """Classifies files and directories. A file's error is logged and counted, and the other files are processed."""

    def __init__(self, paths: Sequence[Path], options: ExecutionOptions) -> None:
        self._options = options
        self.error_count = 0
        listing = _collect_inputs(paths)
        self.paths = listing.audio_paths
        _report_skipped_paths(listing.other_paths, "non-audio file(s)")
        _report_skipped_paths(listing.system_paths, "hidden, trash or system item(s)")
        for error in listing.errors:
            self._report_error(error)

    @cached_property
    def _model(self) -> Model:
        """With a cluster, the local model only provides the fingerprint."""
        if self._options.cluster_address:
            return load_model(self._options.model, "cpu")
        return load_model(self._options.model, self._options.backend, self._options.precision)

    def _report_error(self, error: UserError) -> None:
        self.error_count += 1
        logger.error("%s", error)

    def _start_job(self, job: Job[Result], paths: Sequence[Path]) -> FileOutcomes[Result]:
        options = self._options
        if not options.cluster_address:
            return run_job(job, self._model, paths, options.max_workers)
        from edge_sc.offline.dask_executor import run_job_on_cluster

        model = options.model
        if model not in SHIPPED_NAMES and Path(model).exists():
            model = str(Path(model).absolute())
        return run_job_on_cluster(options.cluster_address, job, (model, options.backend, options.precision), paths)

    def _run_job(self, job: Job[Result], paths: Sequence[Path]) -> Generator[tuple[Path, Result], None, None]:
        with closing(self._start_job(job, paths)) as outcomes:
            for path, results in outcomes:
                for result in results:
                    if isinstance(result, UserError):
                        self._report_error(result)
                    else:
                        yield path, result

    def classify_segments(self) -> Generator[tuple[Path, Segment], None, None]:
        return self._run_job(classify_file, self.paths)

    def classify_clips(self) -> Generator[tuple[Path, ClipResult], None, None]:
        return self._run_job(classify_file_as_clip, self.paths)

    def detect_sounds(self, selection: DetectorSelection) -> Generator[tuple[Path, FileDetections], None, None]:
        return self._run_job(partial(detect_in_file, selection=selection), self.paths)

    def cut_clips(
        self, selection: DetectorSelection, clip_options: "ArchiveClipOptions"
    ) -> Generator[tuple[Path, FileRecords], None, None]:
        return self._run_job(partial(compute_file_records, selection=selection, clip_options=clip_options), self.paths)

    def update_archive(
        self,
        log_path: Path,
        settings: "Settings",
        box: str | None = None,
        timezone: str | None = None,
        required_labels: Sequence[str] = (),
        spectra: bool = False,
        clip_options: "ArchiveClipOptions | None" = None,
    ) -> Generator[tuple[Path, FileRecords], None, None]:
        """Logs the files that `log_path` lacks or has with other settings, and yields their records."""
        from edge_sc.offline.archive import open_archive
        from edge_sc.offline.archive_plan import CLIP_KEY_SEPARATOR, ArchiveOptions
        from edge_sc.offline.recording_identity import RecorderConflictError

        selection = create_selection(settings, required_labels, is_archive=True)
        level_options = LevelOptions(spectra=spectra or settings.levels.spectra)
        analysis_key = _compute_analysis_key(self._model, selection, level_options)
        if clip_options:
            analysis_key += CLIP_KEY_SEPARATOR + clip_options.analysis_key
        options = ArchiveOptions(
            analysis_key=analysis_key,
            site=settings.site,
            box=box,
            timezone=settings.site.timezone if timezone else None,
        )
        job = partial(compute_file_records, selection=selection, level_options=level_options, clip_options=clip_options)
        with open_archive(log_path, options) as archive:
            pending_paths = archive.prepare_files(self.paths)
            with closing(self._run_job(job, pending_paths)) as outcomes:
                for path, records in outcomes:
                    try:
                        archive.add_file(path, records)
                    except RecorderConflictError as error:
                        self._report_error(UserError(f"{path} was not logged: {error}"))
                    yield path, records
