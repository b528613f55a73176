"""Runs routes on a Uvicorn server in a background thread, with connection limits and timeouts."""

import asyncio
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import BaseRoute
from uvicorn.protocols.http.h11_impl import H11Protocol

from edge_sc.errors import UserError
from edge_sc.settings import HttpSettings
from edge_sc.web.access_control import AccessControlMiddleware
from edge_sc.web.responses import handle_user_error

_SHUTDOWN_TIMEOUT_S = 5


@dataclass(frozen=True)
class ConnectionLimits:
    max_connections: int = 100  # at the limit, a new connection evicts the one that has been idle longest
    request_timeout_s: float = 10.0  # for a request's complete headers
    write_timeout_s: float = 30.0  # for a client that has stopped reading


class _TimeoutProtocol(H11Protocol):
    """Uvicorn times out only between requests, and a single byte cancels even that timeout."""

    def __init__(self, limits: ConnectionLimits, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limits = limits
        self._idle_since_s = self.loop.time()
        self._request_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None

    @property
    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _abort_if_idle(self) -> None:
        if self._is_idle:
            self.connections.discard(self)  # `connection_lost` would free the slot only in the next loop iteration
            self.transport.abort()

    def _restart_request_timer(self, timeout_s: float) -> None:
        if self._request_timer:
            self._request_timer.cancel()
        self._idle_since_s = self.loop.time()
        self._request_timer = self.loop.call_later(timeout_s, self._abort_if_idle)

    def _evict_idle_connection(self) -> None:
        others = [other for other in self.connections if isinstance(other, _TimeoutProtocol) and other._is_idle]
        if others:
            min(others, key=lambda other: other._idle_since_s)._abort_if_idle()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= self._limits.max_connections:
            self._evict_idle_connection()
        super().connection_made(transport)
        self._restart_request_timer(self._limits.request_timeout_s)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        is_still_sending = self.transport.get_write_buffer_size() > 0
        self._restart_request_timer(
            self._limits.write_timeout_s if is_still_sending else self._limits.request_timeout_s
        )

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(self._limits.write_timeout_s, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in (self._request_timer, self._write_timer):
            if timer:
                timer.cancel()


def is_shutting_down(request: Request) -> bool:
    """Endless responses poll this, so that they finish before the server stops."""
    return bool(request.app.state.shutdown_event.is_set())


def _bind_socket(settings: HttpSettings) -> socket.socket:
    host, port = settings.address
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise UserError(f"cannot listen on {settings.listen}: {reason}; choose another --listen") from error


@contextmanager
def run_server(
    settings: HttpSettings, routes: Sequence[BaseRoute], limits: ConnectionLimits | None = None
) -> Iterator[str]:
    """Serves `routes` until the block exits, and yields the base URL."""
    settings.check_token()
    limits = limits or ConnectionLimits()
    app = Starlette(routes=routes, exception_handlers={UserError: handle_user_error})
    app.state.shutdown_event = threading.Event()
    config = uvicorn.Config(
        AccessControlMiddleware(app, settings.token),
        http=partial(_TimeoutProtocol, limits),  # type: ignore[arg-type]
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="critical",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=limits.max_connections + 1,  # Uvicorn answers 503 at this count
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    with _bind_socket(settings) as server_socket:
        host = str(settings.listen).rpartition(":")[0]
        url = f"http://{host}:{server_socket.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[server_socket]], name="http", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            app.state.shutdown_event.set()
            server.should_exit = True
            thread.join(_SHUTDOWN_TIMEOUT_S)
