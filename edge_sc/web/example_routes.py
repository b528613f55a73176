"""Exports confirmed and relabelled detections as a ZIP archive in a layout that `edge-sc teach` reads."""

import csv
import io
import re
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import IO

import soundfile
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from edge_sc.clips.clip_file import format_name_part
from edge_sc.scenelog.detections import DetectionOrder, DetectionQuery, DetectionRow, select_detections
from edge_sc.scenelog.reviews import CONFIRMED, RELABELLED
from edge_sc.scenelog.run_copies import open_logs
from edge_sc.web.context import LogContext
from edge_sc.web.detection_audio import Excerpt, read_excerpt
from edge_sc.web.parameters import parse_detection_query
from edge_sc.web.responses import NotFoundError

MAX_EXAMPLES_PER_LABEL = 100  # `teach` uses no more
_ROOT_NAME = "reviewed-sounds"
_MARGIN_S = 0.25
_MAX_EXAMPLE_S = 8.0
_CHUNK_BYTES = 2**18


def _format_example_label(label: str) -> str:
    """Replaces what a file system, a spreadsheet or the label list of a CSV would interpret."""
    return re.sub(r'[/\\:*?"<>|;]|^[=+\-@.]|\.$', "_", label[:60].strip())


def _iter_examples(context: LogContext, query: DetectionQuery) -> Iterator[tuple[str, DetectionRow, Excerpt]]:
    """Yields the newest examples of each label whose audio exists. Labels that differ only in case are merged."""
    with open_logs(context.log_paths) as logs:
        rows = list(select_detections(logs, query, DetectionOrder.NEWEST))
    rows_by_label: dict[str, list[DetectionRow]] = {}
    for row in rows:
        rows_by_label.setdefault(_format_example_label(row.effective_label).casefold(), []).append(row)
    for label_rows in rows_by_label.values():
        label = _format_example_label(label_rows[0].effective_label)
        example_count = 0
        for row in label_rows:
            try:
                excerpt = read_excerpt(context, row, _MARGIN_S, _MAX_EXAMPLE_S)
            except NotFoundError:
                continue
            yield label, row, excerpt
            example_count += 1
            if example_count == MAX_EXAMPLES_PER_LABEL:
                break


def _write_archive(file: IO[bytes], context: LogContext, query: DetectionQuery) -> None:
    table_rows = []
    with zipfile.ZipFile(file, "w") as archive:
        for label, row, excerpt in _iter_examples(context, query):
            name = f"{label}/{row.start:%Y%m%dT%H%M%S}Z-{format_name_part(row.id)}.flac"
            audio = io.BytesIO()
            soundfile.write(audio, excerpt.samples.clip(-1, 1), excerpt.rate_hz, "PCM_24", format="FLAC")
            archive.writestr(f"{_ROOT_NAME}/{name}", audio.getvalue())
            # `teach` validates on other recordings than it fits on. An hour of a live source counts as one recording.
            recording = row.file or f"{row.box} {row.source} {row.start:%Y%m%dT%H}"
            table_rows.append((name, label, f"recording-{format_name_part(recording)}"))
        if not table_rows:
            raise NotFoundError("No confirmed or relabelled detection has audio")
        table = io.StringIO()
        csv.writer(table).writerows([("file", "label", "source"), *table_rows])
        archive.writestr(f"{_ROOT_NAME}/labels.csv", table.getvalue())


def _iter_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


def _get_examples(context: LogContext, request: Request) -> Response:
    query = parse_detection_query(request.query_params, context.zone)
    file = tempfile.TemporaryFile()  # noqa: SIM115 - `_iter_chunks` closes it
    try:
        _write_archive(file, context, replace(query, reviews=(CONFIRMED, RELABELLED), has_audio=True))
    except BaseException:
        file.close()
        raise
    headers = {"content-disposition": f'attachment; filename="{_ROOT_NAME}.zip"', "content-length": str(file.tell())}
    return StreamingResponse(_iter_chunks(file), headers=headers, media_type="application/zip")


def create_example_routes(context: LogContext) -> list[Route]:
    return [Route("/api/reviews/examples", partial(_get_examples, context))]
