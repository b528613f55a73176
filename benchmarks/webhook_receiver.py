"""An HTTP server on loopback that records the JSON it receives, for the alert benchmark and tests."""

import json
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class WebhookRequest:
    path: str
    headers: dict[str, str]
    message: dict[str, Any]
    arrival_time_s: float  # `time.monotonic`


@dataclass
class WebhookReceiver:
    url: str = ""
    requests: list[WebhookRequest] = field(default_factory=list)
    get_status_code: Callable[[dict[str, Any]], int] = lambda _message: 204

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [request.message for request in self.requests]


@contextmanager
def run_webhook_receiver(port: int = 0, tls_context: ssl.SSLContext | None = None) -> Iterator[WebhookReceiver]:
    receiver = WebhookReceiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            receiver.requests.append(WebhookRequest(self.path, dict(self.headers), message, time.monotonic()))
            self.send_response(receiver.get_status_code(message))
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: object) -> None:
            """Prints nothing."""

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        receiver.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield receiver
        finally:
            server.shutdown()
