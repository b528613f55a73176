"""The routes that describe the site and its labels to the dashboard."""

import time
from bisect import bisect_left
from datetime import datetime, timedelta, tzinfo
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edge_sc.engine.vocabulary import LABEL_CLASSES
from edge_sc.formats.palette import format_label_name, get_label_colour
from edge_sc.scenelog.overview import read_overview
from edge_sc.scenelog.run_copies import open_logs
from edge_sc.web.context import LogContext
from edge_sc.web.responses import create_json_response
from edge_sc.web.review_routes import find_read_only_reason

_WEEK_S = 7 * 86400
_YEAR_S = 366 * 86400
_MAX_TIME_S = 2**32


def list_utc_offsets(zone: tzinfo, start_s: int, end_s: int) -> list[list[int]]:
    """Returns [from_ms, offset_ms] for the offset at `start_s` and for each change, since a zone may have no name."""

    def get_offset_ms(time_s: int) -> int:
        return (datetime.fromtimestamp(time_s, zone).utcoffset() or timedelta()) // timedelta(milliseconds=1)

    def has_changed(time_s: int) -> bool:
        return get_offset_ms(time_s) != offsets[-1][1]

    offsets = [[1000 * start_s, get_offset_ms(start_s)]]
    for week_start_s in range(start_s, end_s, _WEEK_S):
        if has_changed(week_start_s + _WEEK_S):
            change_s = week_start_s + bisect_left(range(week_start_s, week_start_s + _WEEK_S), True, key=has_changed)
            offsets.append([1000 * change_s, get_offset_ms(change_s)])
    return offsets


def _describe_labels(labels: list[str]) -> list[dict[str, str]]:
    return [{"label": label, "name": format_label_name(label), "colour": get_label_colour(label)} for label in labels]


def _get_site(context: LogContext, _: Request) -> Response:
    with open_logs(context.log_paths) as logs:
        overview = read_overview(logs)
    now_s = time.time()
    times_s = [now_s, *(time_us / 1e6 for time_us in (overview.start_us, overview.end_us) if time_us is not None)]
    first_s = max(0, int(min(times_s)) - _YEAR_S)
    last_s = min(_MAX_TIME_S, int(max(times_s)) + _YEAR_S)
    body = {
        "name": context.site_name or ", ".join(sorted({box for box, _ in overview.sources})),
        "is_live": context.is_live,
        "now_ms": round(now_s * 1000),
        "start_ms": None if overview.start_us is None else overview.start_us // 1000,
        "end_ms": None if overview.end_us is None else -(-overview.end_us // 1000),
        "timezone": str(context.zone),
        "utc_offsets": list_utc_offsets(context.zone, first_s, last_s),
        "sources": [{"box": box, "source": source} for box, source in overview.sources],
        "detection_labels": overview.detection_labels,
        "labels": _describe_labels(sorted({*LABEL_CLASSES, *overview.detection_labels})),
        "read_only_reason": find_read_only_reason(context.log_paths),
    }
    return create_json_response(body)


async def _get_labels(request: Request) -> Response:
    return create_json_response(_describe_labels(request.query_params.getlist("label")))


def create_site_routes(context: LogContext) -> list[Route]:
    return [Route("/api/site", partial(_get_site, context)), Route("/api/labels", _get_labels)]
