"""The routes that return rows of scene logs. Endpoints that are not async run in Starlette's thread pool."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edge_sc.scenelog.detection_counts import count_detections
from edge_sc.scenelog.detections import DetectionOrder, select_detections
from edge_sc.scenelog.reader import read_log
from edge_sc.scenelog.run_copies import open_logs
from edge_sc.web.context import LogContext
from edge_sc.web.parameters import (
    MAX_ROW_COUNT,
    parse_choices,
    parse_detection_query,
    parse_integer,
    parse_limit,
    parse_segment_query,
)
from edge_sc.web.responses import create_json_response

_ORDER_BY_NAME = {order.name.lower(): order for order in DetectionOrder}


def _get_segments(context: LogContext, request: Request) -> Response:
    limit = parse_limit(request.query_params)
    query = parse_segment_query(request.query_params, context.zone)
    rows = [row for path in context.log_paths for row in read_log(path, query, limit)]
    rows = sorted(dict.fromkeys(rows), key=lambda row: row.start)  # a backup repeats rows
    return create_json_response([vars(row) for row in rows[-limit:]], zone=context.zone)


def _get_detections(context: LogContext, request: Request) -> Response:
    limit = parse_limit(request.query_params)
    offset = parse_integer(request.query_params, "offset", 0, 0, MAX_ROW_COUNT)
    order_names = parse_choices(request.query_params, "order", _ORDER_BY_NAME)
    query = parse_detection_query(request.query_params, context.zone)
    order = _ORDER_BY_NAME[order_names[0]] if order_names else DetectionOrder.NEWEST
    with open_logs(context.log_paths) as logs:
        rows = list(select_detections(logs, query, order, limit, offset))
    if not order_names:  # the latest rows in time order, as for segments
        rows.reverse()
    return create_json_response([vars(row) for row in rows], zone=context.zone)


def _get_detection_count(context: LogContext, request: Request) -> Response:
    query = parse_detection_query(request.query_params, context.zone)
    with open_logs(context.log_paths) as logs:
        count = count_detections(logs, query, MAX_ROW_COUNT + 1)
    return create_json_response({"count": min(count, MAX_ROW_COUNT), "is_truncated": count > MAX_ROW_COUNT})


def create_log_routes(context: LogContext) -> list[Route]:
    return [
        Route("/api/segments", partial(_get_segments, context)),
        Route("/api/detections", partial(_get_detections, context)),
        Route("/api/detections/count", partial(_get_detection_count, context)),
    ]
