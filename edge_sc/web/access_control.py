"""ASGI middleware: token authentication, origin and host checks, and security headers."""

import base64
import binascii
import hmac

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge_sc.settings import is_loopback

_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' blob:; media-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]
_CHALLENGE_HEADERS = {"www-authenticate": 'Basic realm="edge-sc", charset="UTF-8"'}


def _extract_token(headers: Headers) -> bytes:
    """The bearer token or, from a browser's Basic authentication prompt, the password."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.encode("latin-1")
    try:
        return base64.b64decode(credentials.encode("latin-1")).partition(b":")[2]
    except binascii.Error:
        return b""


def _remove_port(host: str) -> str:
    return host[1 : host.find("]")] if host.startswith("[") else host.partition(":")[0]


def _check_access(headers: Headers, token: str | None) -> Response | None:
    """Returns the error response, or None if the request is allowed."""
    host = headers.get("host", "")
    if "origin" in headers and headers["origin"].partition("//")[2] != host:
        return PlainTextResponse("cross-origin requests are not allowed\n", 403)
    if token is None:
        if is_loopback(_remove_port(host)):  # any other name could be DNS rebinding
            return None
        return PlainTextResponse("use localhost, or set http.token\n", 403)
    if hmac.compare_digest(_extract_token(headers), token.encode()):
        return None
    return PlainTextResponse("the token is missing or wrong\n", 401, _CHALLENGE_HEADERS)


class AccessControlMiddleware:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        handler = _check_access(Headers(scope=scope), self._token) or self._app
        await handler(scope, receive, send_with_headers)
