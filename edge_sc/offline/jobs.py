"""The jobs that an executor runs for each file. Each yields the results of a damaged file before it raises."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from edge_sc.audio.file_blocks import FileGap
from edge_sc.audio.files import AudioFile, group_items
from edge_sc.classifier import ClipResult, classify_clip_blocks
from edge_sc.engine.model import Model
from edge_sc.errors import DamagedInputError, GpuError, SelfTestError, UserError
from edge_sc.labels import GAP
from edge_sc.scenelog.recorder import RunRecorder
from edge_sc.scenelog.records import ClipRecord, ModelMetadata, WriteBatch, create_gap, get_model_metadata
from edge_sc.stream.detection import Detection, sort_detections
from edge_sc.stream.detector_selection import DetectorSelection
from edge_sc.stream.level_tracker import LevelOptions
from edge_sc.stream.pipeline import Pipeline, PipelineOptions
from edge_sc.stream.result import StreamResult
from edge_sc.stream.segment import Segment

if TYPE_CHECKING:
    from edge_sc.clips.archive import ArchiveClipOptions, FileClipper

Result = TypeVar("Result")
Job = Callable[[Model, Path], Iterable[Result]]

_GAP_CONFIDENCE = 1.0
_DEFAULT_SELECTION = DetectorSelection()
_DEFAULT_LEVEL_OPTIONS = LevelOptions()


@dataclass(frozen=True)
class FileDetections:
    detections: list[Detection]  # sorted by onset
    duration_s: float  # of the file, or of its readable part
    clips: dict[int, ClipRecord] = field(default_factory=dict)  # by `Detection.id`


@dataclass(frozen=True)
class FileRecords:
    """Everything that the log stores for one file. Times are seconds from the file's start."""

    batch: WriteBatch
    model_metadata: ModelMetadata
    is_complete: bool

    def get_segments(self) -> list[Segment]:
        return [
            Segment(
                item.start_s, item.end_s, item.label, _GAP_CONFIDENCE if item.confidence is None else item.confidence
            )
            for item in self.batch.ended
        ]

    def get_detections(self, labels: Container[str] | None) -> FileDetections:
        """Returns the detections of `labels`, or all of them if it is None."""
        ids_by_uid = {uid: index for index, uid in enumerate(self.batch.detections)}
        detections = (
            Detection(item.start_s, item.end_s, item.label, item.confidence, ids_by_uid[item.uid])
            for item in self.batch.detections.values()
            if labels is None or item.label in labels
        )
        clips = {ids_by_uid[clip.detection_uid]: clip for clip in self.batch.clips}
        return FileDetections(sort_detections(detections), self.batch.ended[-1].end_s, clips)


def _process_file(
    path: Path, create_pipeline: Callable[[float], Pipeline]
) -> Iterator[tuple[float, StreamResult | FileGap]]:
    """Runs one pipeline per contiguous span. Yields each result or gap with the offset of its span in the file."""
    offset_s = 0.0
    with AudioFile(path) as file:
        for group in group_items(file.read_items()):
            if isinstance(group, FileGap):
                yield offset_s, group
                offset_s += group.duration_s
                continue
            rate_hz, blocks = group
            pipeline = create_pipeline(rate_hz)
            for result in pipeline.process_blocks(blocks):
                yield offset_s, result
            offset_s += pipeline.duration_s


def classify_file(model: Model, path: Path) -> Iterator[Segment]:
    for offset_s, item in _process_file(path, partial(Pipeline, model, detections=None)):
        if isinstance(item, FileGap):
            yield Segment(offset_s, offset_s + item.duration_s, GAP, _GAP_CONFIDENCE)
            continue
        for segment in item.closed_segments:
            yield replace(segment, start_s=offset_s + segment.start_s, end_s=offset_s + segment.end_s)


def detect_in_file(model: Model, path: Path, selection: DetectorSelection) -> Iterator[FileDetections]:
    detections = []
    duration_s = 0.0
    try:
        for offset_s, item in _process_file(path, partial(Pipeline, model, detections=selection)):
            duration_s = offset_s + item.duration_s
            if isinstance(item, FileGap):
                continue
            for detection in item.closed_detections:
                start_s = offset_s + detection.start_s
                detections.append(replace(detection, start_s=start_s, end_s=offset_s + detection.end_s))
    except DamagedInputError:
        yield FileDetections(sort_detections(detections), duration_s)
        raise
    yield FileDetections(sort_detections(detections), duration_s)


def classify_file_as_clip(model: Model, path: Path) -> Iterator[ClipResult]:
    with AudioFile(path) as file:
        yield classify_clip_blocks(model, file.rate_hz, file.read_blocks(fill_gaps=False))


def _create_clipper(options: "ArchiveClipOptions", model: Model, path: Path) -> "FileClipper":
    from edge_sc.clips.archive import FileClipper
    from edge_sc.offline.recording_identity import compute_fingerprint

    return FileClipper(options, model.config, path, compute_fingerprint)


def compute_file_records(
    model: Model,
    path: Path,
    selection: DetectorSelection = _DEFAULT_SELECTION,
    level_options: LevelOptions = _DEFAULT_LEVEL_OPTIONS,
    clip_options: "ArchiveClipOptions | None" = None,
) -> Iterator[FileRecords]:
    """Yields nothing if it is interrupted, so that an unfinished result cannot reach the log."""
    options = PipelineOptions(levels=level_options)
    clipper = _create_clipper(clip_options, model, path) if clip_options else None

    def create_pipeline(rate_hz: float) -> Pipeline:
        if clipper:
            clipper.start_span(rate_hz)
        return Pipeline(model, rate_hz, measure_levels=True, options=options, detections=selection)

    batch = WriteBatch()
    recorder = None
    try:
        for offset_s, item in _process_file(path, create_pipeline):
            if isinstance(item, FileGap):
                batch.ended.append(create_gap(offset_s, offset_s + item.duration_s, item.cause))
                continue
            recorder = recorder or RunRecorder(partial(add, offset_s))
            recorder.add_result(item)
            new_batch = recorder.take_batch()
            if clipper:
                clipper.process_result(item, offset_s, new_batch)
            batch.extend(new_batch)
            if item.is_final:
                recorder = None
    except DamagedInputError:
        if batch.ended:
            yield FileRecords(batch, get_model_metadata(model), is_complete=False)
        raise
    finally:
        if clipper:
            clipper.log_summary()
    yield FileRecords(batch, get_model_metadata(model), is_complete=True)


def run_job_on_file(job: Job[Result], model: Model, path: Path) -> Iterator[Result | UserError]:
    """Yields the file's error as a result. A failure of the back end is raised, since it affects all files."""
    try:
        yield from job(model, path)
    except (GpuError, SelfTestError):
        raise
    except DamagedInputError as error:
        yield error
    except UserError as error:
        yield DamagedInputError(f"{path}: {error}")
