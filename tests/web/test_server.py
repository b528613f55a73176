"""The server, its access control and the log routes, on stored logs and without a daemon."""

import asyncio
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from zoneinfo import ZoneInfo

import httpx
import pytest
from starlette.responses import StreamingResponse
from starlette.routing import Route

from benchmarks.fixtures import NOON, write_run
from edge_sc.errors import UserError
from edge_sc.settings import HttpSettings
from edge_sc.web.context import LogContext
from edge_sc.web.log_routes import create_log_routes
from edge_sc.web.page_routes import create_page_routes
from edge_sc.web.server import ConnectionLimits, run_server
from tests.support.helpers import run_jsonl

TOKEN = "a-long-enough-token"
ZONE = ZoneInfo("Australia/Sydney")  # NOON is 23:00 there


@contextmanager
def open_client(routes=None, token=None, **limits):
    settings = HttpSettings(listen="0", token=token)
    with (
        run_server(settings, routes or create_page_routes(), ConnectionLimits(**limits)) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=30) as client,
    ):
        yield client


def open_socket(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)


def is_closed_by_server(connection):
    try:
        while connection.recv(2**16):
            pass
    except OSError as error:
        return isinstance(error, ConnectionResetError)
    return True


@pytest.fixture
def log_path(tmp_path):
    write_run(tmp_path / "log.db", "box", NOON, [("birds", 1800, -40), ("rain", 1800, -30), ("wind", 1800, -35)])
    return tmp_path / "log.db"


def test_segments_equal_the_log_commands_rows_in_the_site_time_zone(log_path):
    since = "2027-01-04T23:40"
    until = "2027-01-05"
    expected = run_jsonl("log", "--db", log_path, "--timezone", ZONE.key, "--since", since, "--until", until)
    assert [row["label"] for row in expected] == ["rain"]
    with open_client(create_log_routes(LogContext([log_path], ZONE))) as client:
        assert client.get("/api/segments", params={"since": since, "until": until}).json() == expected


def test_several_logs_are_merged_in_time_order(log_path, tmp_path):
    write_run(tmp_path / "other.db", "other", NOON + timedelta(minutes=45), [("dog", 5, -20)])
    with open_client(create_log_routes(LogContext([log_path, tmp_path / "other.db"], ZONE))) as client:
        assert [row["label"] for row in client.get("/api/segments?limit=3").json()] == ["rain", "dog", "wind"]


def test_invalid_queries_and_a_missing_log_are_json_errors(log_path):
    with open_client(create_log_routes(LogContext([log_path], ZONE))) as client:
        assert client.get("/api/segments?label=x'--").json() == []
        for query in ("limit=0", "limit=x", "limit=²", "limit=10001", "since=soon", "since=1h&until=2h"):
            response = client.get(f"/api/segments?{query}")
            assert response.status_code == 400
            assert response.json()["error"]
        log_path.unlink()
        assert client.get("/api/segments").status_code == 503


def test_without_a_token_other_origins_and_host_names_are_rejected():
    with open_client() as client:
        assert client.get("/", headers={"Origin": "https://other.example"}).status_code == 403
        assert client.get("/", headers={"Host": "rebound.example"}).status_code == 403
        response = client.get("/", headers={"Origin": str(client.base_url).rstrip("/")})
        assert response.status_code == 200
        assert "access-control-allow-origin" not in response.headers


def test_a_token_is_accepted_as_bearer_or_as_basic_password():
    with open_client(token=TOKEN) as client:
        for authorization in (b"", b"Bearer x", b"Basic \xe9"):
            assert client.get("/", headers={"Authorization": authorization}).status_code == 401
        assert client.get("/", headers={"Authorization": f"Bearer {TOKEN}", "Host": "box.local"}).status_code == 200
        assert client.get("/", auth=("anyone", TOKEN)).status_code == 200


def test_a_port_in_use_is_a_user_error():
    with open_client() as client, pytest.raises(UserError, match="choose another --listen"):
        run_server(HttpSettings(listen=client.base_url.port), []).__enter__()


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"GET / HTTP/1.1\r\nHost: loc",
        b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nx",
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\nGET /",
    ],
)
def test_an_idle_connection_or_incomplete_request_times_out(data):
    with open_client(request_timeout_s=0.1) as client, open_socket(client) as connection:
        connection.sendall(data)
        connection.settimeout(4)  # below Uvicorn's keep-alive timeout
        assert is_closed_by_server(connection)


def test_idle_connections_at_the_limit_do_not_block_a_request():
    with open_client(max_connections=5, request_timeout_s=60) as client, ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(open_socket(client))
        assert client.get("/").status_code == 200


def test_a_stream_outlives_the_request_timeout_but_not_a_client_that_stops_reading():
    is_closed = threading.Event()

    async def generate_chunks():
        try:
            while True:
                yield bytes(2**18)
                await asyncio.sleep(0.005)
        finally:
            is_closed.set()

    routes = [Route("/", lambda _: StreamingResponse(generate_chunks()))]
    with open_client(routes, request_timeout_s=0.3, write_timeout_s=1) as client, open_socket(client) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        deadline_s = time.monotonic() + 0.6
        while time.monotonic() < deadline_s:
            assert connection.recv(2**20)
        assert is_closed.wait(30)
