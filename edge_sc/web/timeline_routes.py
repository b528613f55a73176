"""The route behind the timeline: levels, both tracks and hourly counts for any time range."""

import json
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edge_sc.errors import UserError
from edge_sc.scenelog.detection_counts import count_detections_by_label
from edge_sc.scenelog.detections import is_source_selected, read_calibration_lookup
from edge_sc.scenelog.rollups import ROLLUP_SLOT_US, read_file_version
from edge_sc.scenelog.run_copies import OpenLog, open_logs
from edge_sc.scenelog.slot_series import SlotSeries, SourceKey, compute_slot_series
from edge_sc.scenelog.timeline import (
    SourceTimeline,
    TimeBins,
    build_source_timeline,
    choose_time_bins,
    group_series_by_source,
)
from edge_sc.web.context import LogContext
from edge_sc.web.parameters import parse_detection_query, parse_integer

_DEFAULT_BIN_COUNT = 500
_MAX_BIN_COUNT = 2000


def _iter_series(
    context: LogContext, logs: Sequence[OpenLog], versions: Sequence[Hashable], bins: TimeBins
) -> Iterator[SlotSeries]:
    for log, version in zip(logs, versions, strict=True):
        if bins.bin_us < ROLLUP_SLOT_US:
            yield from compute_slot_series(log, bins.start_us, bins.bin_us, bins.count)
        else:
            yield from context.rollup_reader.iter_series(log, version, bins.start_us, bins.end_us)


def _encode_levels(levels_db: np.ndarray) -> list[float | None]:
    return np.where(np.isnan(levels_db), None, levels_db.round(1)).tolist()


def _encode_source(key: SourceKey, timeline: SourceTimeline) -> dict[str, object]:
    return {
        "box": key[0],
        "source": key[1],
        "level_unit": timeline.level_unit,
        "omits_uncalibrated": timeline.omits_uncalibrated,
        "total_laeq_db": _encode_levels(np.array([timeline.total_laeq_db]))[0],
        "laeq_db": _encode_levels(timeline.laeq_db),
        "lafmax_db": _encode_levels(timeline.lafmax_db),
        "labels": list(timeline.durations_s),
        "durations_s": [round(duration_s, 1) for duration_s in timeline.durations_s.values()],
        "label_indices": timeline.label_indices.tolist(),
    }


def _get_timeline(context: LogContext, request: Request) -> Response:
    query = parse_detection_query(request.query_params, context.zone)
    if not query.since or not query.until:
        raise UserError("since and until are required")
    max_bin_count = parse_integer(request.query_params, "bins", _DEFAULT_BIN_COUNT, 1, _MAX_BIN_COUNT)
    bins = choose_time_bins(*query.bounds_us, max_bin_count)
    versions = [read_file_version(path) for path in context.log_paths]
    with open_logs(context.log_paths) as logs:
        series_by_source = group_series_by_source(_iter_series(context, logs, versions, bins))
        calibrations = read_calibration_lookup(logs)
        counts_by_label = count_detections_by_label(logs, query.boxes, query.sources, bins, context.zone)
    timelines = {
        key: build_source_timeline(all_series, bins, calibrations[key])
        for key, all_series in series_by_source.items()
        if is_source_selected(key, query.boxes, query.sources)
    }
    body = {
        "start_ms": bins.start_us // 1000,
        "end_ms": bins.end_us // 1000,
        "bin_ms": bins.bin_us // 1000,
        "sources": [_encode_source(key, timeline) for key, timeline in timelines.items() if timeline.durations_s],
        "detections": [
            {"label": label, "by_bin": counts.by_bin.tolist(), "by_hour": counts.by_hour.tolist()}
            for label, counts in counts_by_label.items()
        ],
    }
    return Response(json.dumps(body, separators=(",", ":")), media_type="application/json")


def create_timeline_routes(context: LogContext) -> list[Route]:
    return [Route("/api/timeline", partial(_get_timeline, context))]
