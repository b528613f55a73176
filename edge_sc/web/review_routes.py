"""The routes that store reviews and summarise them."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from edge_sc.errors import UserError
from edge_sc.scenelog.review_statistics import MIN_REVIEW_COUNT, summarize_reviews
from edge_sc.scenelog.reviews import Review, apply_reviews
from edge_sc.scenelog.run_copies import open_logs
from edge_sc.web.context import LogContext
from edge_sc.web.parameters import MAX_ROW_COUNT
from edge_sc.web.responses import create_error_response, create_json_response

MAX_BODY_BYTES = 4 * 2**20
_BODY_TIMEOUT_S = 30


class _ReviewRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reviews: list[Review] = Field(max_length=MAX_ROW_COUNT)


def is_log_writable(path: Path) -> bool:
    """SQLite also creates the WAL in the log's directory."""
    return os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)


def find_read_only_reason(log_paths: Sequence[Path]) -> str | None:
    """Returns None if any of the logs can store a review."""
    if any(map(is_log_writable, log_paths)):
        return None
    subject = log_paths[0].name if len(log_paths) == 1 else "every log"
    return f"Reviewing is disabled, because {subject} is read-only. Copy a log to a writable directory to review it."


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise UserError(f"the request body exceeds {MAX_BODY_BYTES} bytes")
    return bytes(body)


def _store_reviews(context: LogContext, body: bytes) -> Response:
    read_only_reason = find_read_only_reason(context.log_paths)
    if read_only_reason:
        return create_error_response(read_only_reason, 409)
    try:
        reviews = _ReviewRequest.model_validate_json(body).reviews
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}") from error
    return create_json_response({"undo": [vars(review) for review in apply_reviews(context.log_paths, reviews)]})


async def _post_reviews(context: LogContext, request: Request) -> Response:
    # A browser sends this type to another origin only after a preflight request, which is refused.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return create_error_response("Content-Type must be application/json", 415)
    try:
        body = await asyncio.wait_for(_read_body(request), _BODY_TIMEOUT_S)
    except (asyncio.TimeoutError, ClientDisconnect):
        return create_error_response(f"the request body did not arrive within {_BODY_TIMEOUT_S} s", 408)
    return await run_in_threadpool(_store_reviews, context, body)


def _get_review_summary(context: LogContext, _: Request) -> Response:
    with open_logs(context.log_paths) as logs:
        labels = [vars(summary) for summary in summarize_reviews(logs)]
    return create_json_response({"min_review_count": MIN_REVIEW_COUNT, "labels": labels})


def create_review_routes(context: LogContext) -> list[Route]:
    return [
        Route("/api/reviews", partial(_post_reviews, context), methods=["POST"]),
        Route("/api/reviews/summary", partial(_get_review_summary, context)),
    ]
