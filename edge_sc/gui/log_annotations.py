"""The log's reviews and corrections, on a session's time axis. Independent of Qt."""

from collections.abc import Collection
from datetime import datetime, timezone

from edge_sc.daemon.outputs.view_messages import DetectionMessage, SegmentMessage
from edge_sc.errors import UserError
from edge_sc.gui.detection_buffer import ReviewedSpan, find_matching_span
from edge_sc.gui.sessions.base import Session
from edge_sc.scenelog.corrections import read_corrections
from edge_sc.scenelog.database import open_read_only
from edge_sc.scenelog.detections import DetectionQuery, read_detections
from edge_sc.scenelog.reviews import CONFIRMED, REJECTED, RELABELLED, REVIEW_STATES

_MARGIN_S = 1.0


def _read_logged_spans(session: Session, start_s: float, end_s: float, states: Collection[str]) -> list[ReviewedSpan]:
    span = session.get_log_span(start_s - _MARGIN_S, end_s + _MARGIN_S)
    if not span or not span.log_path.exists():
        return []
    since = datetime.fromtimestamp(span.start_s, timezone.utc)
    until = datetime.fromtimestamp(span.end_s, timezone.utc)
    spans = []
    query = DetectionQuery(since, until, sources=[span.source], boxes=[span.box], reviews=states)
    offset_s = span.start_s - (start_s - _MARGIN_S)
    for row in read_detections(span.log_path, query):
        span_s = row.start.timestamp() - offset_s, row.end.timestamp() - offset_s
        spans.append(ReviewedSpan(*span_s, row.label, row.review, row.corrected_label, row.id))
    return spans


def _get_buffered_span_s(session: Session) -> tuple[float, float]:
    capacity_s = session.buffer.capacity_s
    end_s = (session.buffer.end_s or 0) if session.is_live else capacity_s
    return end_s - capacity_s, end_s


def read_reviews(session: Session) -> list[ReviewedSpan]:
    """Those within the session's buffer. Call it from a worker thread."""
    return _read_logged_spans(session, *_get_buffered_span_s(session), (CONFIRMED, REJECTED, RELABELLED))


def read_span_corrections(session: Session) -> list[SegmentMessage]:
    """The log's corrections of the session's source, oldest first. Call it from a worker thread."""
    origin = session.get_log_span(0, 0)
    if not origin or not origin.log_path.exists():
        return []
    start_us, end_us = ((origin.start_s + time_s) * 1e6 for time_s in _get_buffered_span_s(session))
    with open_read_only(origin.log_path) as connection:
        corrections = read_corrections(connection)
    return [
        SegmentMessage(
            start_s=each.from_us / 1e6 - origin.start_s,
            end_s=each.to_us / 1e6 - origin.start_s,
            label=each.correct_label,
        )
        for each in corrections
        if (each.box, each.source) == (origin.box, origin.source) and each.to_us > start_us and each.from_us < end_us
    ]


def find_logged_id(session: Session, detection: DetectionMessage) -> str:
    """Call it from a worker thread."""
    match = find_matching_span(
        detection, _read_logged_spans(session, detection.start_s, detection.end_s, REVIEW_STATES)
    )
    if not match:
        raise UserError(f"the log has no {detection.label!r} detection at this time, so there is none to review")
    return match.id
