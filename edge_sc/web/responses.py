"""JSON responses, encoded as the command line's JSON Lines are."""

import json
from datetime import tzinfo

from starlette.requests import Request
from starlette.responses import Response

from edge_sc.errors import StorageError, UserError
from edge_sc.formats.json_values import to_json_value


class NotFoundError(UserError):
    """The requested detection or its audio does not exist."""


def encode_json(value: object, zone: tzinfo | None) -> str:
    return json.dumps(to_json_value(value, zone))


def create_json_response(value: object, status_code: int = 200, zone: tzinfo | None = None) -> Response:
    return Response(encode_json(value, zone), status_code, media_type="application/json")


def create_error_response(message: object, status_code: int) -> Response:
    return create_json_response({"error": str(message)}, status_code)


def handle_user_error(_: Request, error: Exception) -> Response:
    if isinstance(error, NotFoundError):
        return create_error_response(error, 404)
    return create_error_response(error, 503 if isinstance(error, StorageError) else 400)
