"""A session on another machine's daemon, through its HTTP API."""

import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import httpx
from pydantic import TypeAdapter

from edge_sc.daemon.outputs.view_messages import MAX_SEGMENTS, DetectionMessage, SegmentMessage, ViewUpdate
from edge_sc.errors import UserError
from edge_sc.formats.backoff import ExponentialBackoff
from edge_sc.gui.sessions.base import Session, SessionError
from edge_sc.gui.stream_buffer import LIVE_CAPACITY_S
from edge_sc.scenelog.detections import DetectionRow
from edge_sc.scenelog.reader import LogQuery, LogRow
from edge_sc.settings import TOKEN_VARIABLE

_TIMEOUT_S = 5.0
_BACKOFF = ExponentialBackoff(initial_delay_s=0.5, max_delay_s=5.0)
_MAX_EVENT_BYTES = 2**20
_MAX_BODY_BYTES = 2**25
_MAX_ERROR_CHARACTERS = 200
_MAX_BACKFILL_ROWS = 1000
_LOG_ROWS = TypeAdapter(list[LogRow])
_DETECTION_ROWS = TypeAdapter(list[DetectionRow])

Row = TypeVar("Row")


def _parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):  # their messages may quote a part of the token
        url = httpx.URL(text.strip() if "://" in text else f"http://{text.strip()}")
        if url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 2**16):
            return url
    raise UserError("--connect needs a URL like http://HOST:PORT, with the port of the daemon's --listen")


def _read_body(response: httpx.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise ValueError(f"the response exceeds {_MAX_BODY_BYTES} bytes")
    return bytes(body)


def _read_lines(response: httpx.Response) -> Iterator[bytes]:
    """Unlike `iter_lines`, this is bounded, and does not split at a Unicode line separator inside a JSON string."""
    pending = b""
    for chunk in response.iter_bytes():
        *lines, pending = (pending + chunk).split(b"\n")
        if len(pending) > _MAX_EVENT_BYTES:
            raise ValueError(f"an event exceeds {_MAX_EVENT_BYTES} bytes")
        yield from lines


def _convert_row(row: LogRow) -> SegmentMessage:
    return SegmentMessage(
        start_s=row.start.timestamp(),
        end_s=row.end.timestamp(),
        label=row.label,
        confidence=row.confidence,
        cause=row.cause,
    )


def _convert_detection(row: DetectionRow) -> DetectionMessage:
    return DetectionMessage(
        id=row.id,
        start_s=row.start.timestamp(),
        end_s=row.end.timestamp(),
        label=row.label,
        confidence=row.confidence,
        is_open=row.open,
    )


class RemoteSession(Session):
    def __init__(self, url: str, token: str | None, source: str | None = None) -> None:
        super().__init__()
        parsed_url = _parse_url(url)
        self._base_url = parsed_url.copy_with(userinfo=b"", query=None, fragment=None)
        self._token = parsed_url.password or token
        self._host = parsed_url.netloc.decode()
        self._failure_count = 0
        self.source: str | None = source or parsed_url.params.get("source")
        self.source_names: list[str] = []

    def copy_for_source(self, source: str) -> "RemoteSession":
        return RemoteSession(str(self._base_url), self._token, source)

    @contextmanager
    def _send_request(self, route: str, **parameters: str | int | None) -> Iterator[httpx.Response]:
        """Follows neither redirects nor proxy variables, so the token goes only to the host that the user named."""
        headers = {b"Authorization": f"Bearer {self._token}".encode()} if self._token else {}
        query = {name: value for name, value in parameters.items() if value}
        try:
            with (
                httpx.Client(
                    base_url=self._base_url,
                    headers=headers,
                    timeout=_TIMEOUT_S,
                    trust_env=False,
                    verify=ssl.create_default_context(),  # the system's certificates, with any private CA
                ) as client,
                client.stream("GET", route, params=query) as response,
            ):
                if response.status_code == httpx.codes.UNAUTHORIZED:
                    raise UserError(f"{self._host} requires its token; set {TOKEN_VARIABLE} to it")
                if response.status_code != httpx.codes.OK:
                    reason = _read_body(response).decode(errors="replace").strip()[:_MAX_ERROR_CHARACTERS]
                    raise UserError(f"{self._host} returned HTTP {response.status_code}: {reason}")
                yield response
        except httpx.ConnectError as error:
            raise UserError(f"No connection to {self._host}: {error}") from error
        except httpx.HTTPError as error:  # its message may quote the Authorization header
            raise UserError(f"No connection to {self._host}: no response") from error
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self._host} is not an edge-sc daemon of this version") from error

    def _fetch_rows(self, route: str, adapter: TypeAdapter[list[Row]], **parameters: str | int | None) -> list[Row]:
        with self._send_request(route, **parameters) as response:
            return adapter.validate_json(_read_body(response))

    def _search_rows(
        self, route: str, adapter: TypeAdapter[list[Row]], query: LogQuery, latest_count: int | None
    ) -> list[Row]:
        since = query.since.isoformat() if query.since else None
        rows = self._fetch_rows(route, adapter, since=since, text=query.text, limit=latest_count or MAX_SEGMENTS)
        if latest_count is None and len(rows) == MAX_SEGMENTS:
            raise UserError(
                f"a daemon sends at most {MAX_SEGMENTS} rows; narrow the search, or run `edge-sc log` there"
            )
        return rows

    def read_log(self, query: LogQuery, latest_count: int | None) -> list[LogRow]:
        return self._search_rows("/api/segments", _LOG_ROWS, query, latest_count)

    def read_detections(self, query: LogQuery, latest_count: int | None) -> list[DetectionRow]:
        return self._search_rows("/api/detections", _DETECTION_ROWS, query, latest_count)

    def _backfill_buffer(self) -> None:
        """Fetches the segments and detections that were logged while the window was not connected."""
        parameters: dict[str, str | int | None] = {
            "since": f"{LIVE_CAPACITY_S:.0f}s",
            "source": self.source,
            "limit": _MAX_BACKFILL_ROWS,
        }
        rows = self._fetch_rows("/api/segments", _LOG_ROWS, **parameters)
        self._post_message(ViewUpdate(ended=[_convert_row(row) for row in rows]))
        detections = self._fetch_rows("/api/detections", _DETECTION_ROWS, **parameters)
        self._post_message(ViewUpdate(detections=[_convert_detection(row) for row in detections]))

    def _stream_updates(self) -> None:
        with self._send_request("/api/now") as response:
            self.source_names = [str(state["source"]) for state in json.loads(_read_body(response))["sources"]]
        self.source = self.source or next(iter(self.source_names), None)
        with self._send_request("/api/view", source=self.source) as response:
            with suppress(UserError):  # the live view works without a readable log
                self._backfill_buffer()
            self._post_message(SessionError(None))
            for line in _read_lines(response):
                if self._stop_event.is_set():
                    return
                if line.startswith(b"data:"):
                    self._post_message(ViewUpdate.model_validate_json(line.removeprefix(b"data:")))
                    self._failure_count = 0
        raise UserError(f"No connection to {self._host}: the daemon has stopped")

    def _produce_messages(self) -> None:
        while not self._stop_event.is_set():
            try:
                self._stream_updates()
            except UserError as error:
                self._post_message(SessionError(f"{error}. Reconnecting"))
            self._failure_count += 1
            self._stop_event.wait(_BACKOFF.compute_delay_s(self._failure_count))
