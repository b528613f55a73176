"""`classify`."""

import logging
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from edge_sc.cli.options import (
    BackendOption,
    ConfigOption,
    ModelOption,
    PrecisionOption,
    SegmentFormatOption,
    TimezoneOption,
)
from edge_sc.engine.options import Backend
from edge_sc.errors import UserError
from edge_sc.formats.rows import ANNOTATION_FORMATS, Format, RowPrinter
from edge_sc.labels import UNKNOWN
from edge_sc.scenelog.export import AnnotationPrinter

if TYPE_CHECKING:
    from edge_sc.classifier import ClipResult
    from edge_sc.engine.config import ModelConfig
    from edge_sc.offline.jobs import FileDetections
    from edge_sc.scenelog.records import ClipRecord
    from edge_sc.stream.detection import Detection
    from edge_sc.stream.segment import Segment

_TIME_WIDTH = 9
_SPAN_KEYS = ("file", "start_s", "end_s", "label", "confidence")
_CLIP_KEYS = ("clip", "clip_withheld")

logger = logging.getLogger(__name__)


def _get_table_widths(labels: Iterable[str]) -> dict[str, int]:
    return {"label": max(map(len, (UNKNOWN, *labels))), "confidence": 0, "file": 0}


class _SpanPrinter:
    """Prints segments or detections, as rows or as annotations."""

    def __init__(self, output_format: Format, config: "ModelConfig", labels: Iterable[str], has_clips: bool) -> None:
        self._format = output_format
        self._clip_keys = _CLIP_KEYS if has_clips else ()
        widths = {"start_s": _TIME_WIDTH, "end_s": _TIME_WIDTH} | _get_table_widths(labels)
        if has_clips:
            del widths["file"]  # the columns of unbounded width come last
            widths |= {"clip_withheld": 0, "file": 0, "clip": 0}
        self._row_printer = RowPrinter(output_format, widths)
        self._annotation_printer = AnnotationPrinter(
            output_format, config.front_end.rate_hz / 2, files_in_sequence=True
        )

    def _print_span(self, path: Path, span: "Segment | Detection", clip: "ClipRecord | None" = None) -> None:
        values = (str(path), span.start_s, span.end_s, span.label, span.confidence)
        if self._format in ANNOTATION_FORMATS:
            self._annotation_printer.print_annotation(*values)
        else:
            row: dict[str, object] = dict(zip(_SPAN_KEYS, values, strict=True))
            if self._clip_keys:
                row |= {"clip": clip and clip.name, "clip_withheld": clip and clip.withheld_reason}
            self._row_printer.print_row(row)

    def print_segments(self, results: Iterable[tuple[Path, "Segment"]]) -> None:
        previous_end_s = 0.0
        for path, segment in results:
            if segment.start_s == 0:
                self._annotation_printer.end_file(previous_end_s)
            self._print_span(path, segment)
            previous_end_s = segment.end_s

    def print_detections(self, results: Iterable[tuple[Path, "FileDetections"]]) -> None:
        has_detections = False
        has_audio = False
        for path, result in results:
            for detection in result.detections:
                self._print_span(path, detection, result.clips.get(detection.id))
                has_detections = True
            self._annotation_printer.end_file(result.duration_s)
            has_audio = has_audio or result.duration_s > 0
        if not has_detections and self._format is Format.csv:
            print(*_SPAN_KEYS, *self._clip_keys, sep=",")
        if not has_detections and has_audio:
            logger.info("No detections")


def _print_clips(results: Iterable[tuple[Path, "ClipResult"]], output_format: Format, config: "ModelConfig") -> None:
    printer = RowPrinter(output_format, _get_table_widths(config.labels))
    for path, clip in results:
        printer.print_row(
            {"file": str(path), "label": clip.label, "confidence": clip.confidence, "scores": clip.scores}
        )


def classify(
    paths: Annotated[list[str], Argument(help="Audio or video files, and directories to search for them.")],
    model: ModelOption = "default",
    output_format: SegmentFormatOption = Format.table,
    per_clip: Annotated[bool, Option("--per-clip", help="Print one label for each file.")] = False,
    detections: Annotated[
        bool, Option("--detections", help="Print every sound that occurs, also over others, in place of segments.")
    ] = False,
    label: Annotated[
        list[str] | None,
        Option(help="Print the detections of this label; repeatable.", show_default="see `edge-sc labels`"),
    ] = None,
    jobs: Annotated[int | None, Option(min=1, help="The maximum number of cores.", show_default="all")] = None,
    cluster: Annotated[str | None, Option(help="The address of a Dask scheduler that runs the files.")] = None,
    db: Annotated[Path | None, Option(help="Also write this scene log, and skip the files that it has.")] = None,
    box: Annotated[
        str | None, Option(help="With --db: the recorder.", show_default="from each file, or its directory's name")
    ] = None,
    spectra: Annotated[bool, Option("--spectra", help="With --db: also log band levels.")] = False,
    clips: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Save a clip of each detection; implies --detections.")
    ] = None,
    allow_speech: Annotated[bool, Option("--allow-speech", help="With --clips: turn the speech guard off.")] = False,
    config: ConfigOption = None,
    timezone: TimezoneOption = None,
    backend: BackendOption = Backend.AUTO,
    precision: PrecisionOption = None,
) -> None:
    """Classify the sounds in recordings."""
    from edge_sc.engine.model_directory import open_model
    from edge_sc.offline.classification import ExecutionOptions, FileClassifier, create_selection
    from edge_sc.stream.detector_selection import expand_labels, select_detectors

    labels = label or []
    detections = detections or bool(labels or clips)
    if per_clip and detections:
        raise UserError("--per-clip prints one label for each file, so leave out --detections, --label and --clips")
    if per_clip and (db or output_format in ANNOTATION_FORMATS):
        raise UserError(f"{'--db' if db else output_format.value} needs segments, so leave out --per-clip")
    if spectra and not db:
        raise UserError("--spectra is stored in a scene log, so add --db")
    if allow_speech and not clips:
        raise UserError("--allow-speech applies to clips, so add --clips DIRECTORY")
    if not all(paths):
        raise UserError("a path is empty; use . for the working directory")
    model_config = open_model(model).config
    printed_labels = model_config.labels
    if db or detections:
        from edge_sc.settings import SettingsOverrides, load_settings

        settings = load_settings(config, SettingsOverrides(timezone=timezone))
        selection = create_selection(settings, labels, is_archive=bool(db))
        detectors = select_detectors(model_config, selection)
        if detections:
            printed_labels = tuple(detector.label for detector in detectors)
    classifier = FileClassifier(list(map(Path, paths)), ExecutionOptions(model, backend, precision, jobs, cluster))
    if output_format is Format.audacity and len(classifier.paths) > 1:
        raise UserError("Audacity labels are for one recording; give one file, or use --format raven or dcase")

    clip_options = None
    if clips:
        from edge_sc.clips.archive import prepare_archive_clips

        clip_options = prepare_archive_clips(
            clips, settings, model_config, printed_labels, labels, allow_speech=allow_speech, timezone_name=timezone
        )

    printer = _SpanPrinter(output_format, model_config, printed_labels, has_clips=bool(clips))
    if per_clip:
        with closing(classifier.classify_clips()) as clip_results:
            _print_clips(clip_results, output_format, model_config)
    elif db:
        with closing(classifier.update_archive(db, settings, box, timezone, labels, spectra, clip_options)) as results:
            if detections:
                label_filter = expand_labels(model_config, labels) if labels else None
                printer.print_detections((path, item.get_detections(label_filter)) for path, item in results)
            else:
                printer.print_segments((path, segment) for path, item in results for segment in item.get_segments())
    elif clip_options:
        with closing(classifier.cut_clips(selection, clip_options)) as results:
            printer.print_detections((path, item.get_detections(None)) for path, item in results)
    elif detections:
        with closing(classifier.detect_sounds(selection)) as file_detections:
            printer.print_detections(file_detections)
    else:
        with closing(classifier.classify_segments()) as segments:
            printer.print_segments(segments)
    if classifier.error_count:
        raise Exit(1)
