"""The HTTP routes of a running daemon, with real Prometheus tools and a real browser."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fixtures import NOON, write_run
from edge_sc.settings import get_default_log_path
from tests.support.daemon_harness import open_chromium_page
from tests.support.helpers import (
    COMMAND,
    RATE,
    find_free_port,
    is_port_open,
    require_dependency,
    run_failing_cli,
    start_process,
    wait_until,
)

TOKEN = "a-long-enough-token"
SOURCE_NAME = '<img src=x onerror="alert(1)"> pond'


@dataclass
class ServingDaemon:
    process: subprocess.Popen
    port: int
    client: httpx.Client
    samples: np.ndarray

    def send_audio(self, duration_s):
        self.process.stdin.write(self.samples[: duration_s * RATE].tobytes())

    def get_labels(self, query):
        return [row["label"] for row in self.client.get(f"/api/segments?{query}").json()]

    def get_metric_samples(self, family_name):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return [sample for family in families if family.name == family_name for sample in family.samples]

    def get_health_status(self):
        return self.client.get("/healthz").status_code


def create_client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30)


@pytest.fixture
def start_daemon(tmp_path, demo):
    @contextmanager
    def start_serving_daemon(**environment):
        config_path = tmp_path / "box.toml"
        source_table = f"[[source]]\ninput = '-'\nsample_format = 'f32'\nname = '{SOURCE_NAME}'"
        config_path.write_text(f"[site]\ntimezone = 'Asia/Tokyo'\n{source_table}")
        port = find_free_port()
        command = *COMMAND, "daemon", "--config", config_path, "--listen", port
        with (
            start_process(*command, stdin=subprocess.PIPE, bufsize=0, env=os.environ | environment) as process,
            create_client(port) as client,
        ):
            wait_until(lambda: is_port_open(port))
            yield ServingDaemon(process, port, client, demo)
            process.stdin.close()
            assert process.wait(30) == 0

    return start_serving_daemon


def test_health_events_and_segments_follow_the_audio(start_daemon):
    with start_daemon() as daemon, socket.create_connection(("127.0.0.1", daemon.port)) as stalled_client:
        stalled_client.sendall(b"GET /api/events HTTP/1.1\r\nHost: localhost\r\n\r\n")  # and never reads
        assert daemon.get_health_status() == 503
        with daemon.client.stream("GET", "/api/events") as response:
            lines = response.iter_lines()
            assert next(lines) == "event: now"
            daemon.send_audio(14)
            wait_until(lambda: daemon.get_health_status() == 200)
            assert "event: segment" in lines
            segment = json.loads(next(lines).removeprefix("data: "))
        assert segment["label"] == "birds"
        assert segment["start"].endswith("+09:00")
        wait_until(lambda: daemon.client.get("/api/now").json()["sources"][0]["label"] == "siren")
        wait_until(lambda: daemon.get_labels("since=1h") == ["birds", "siren"])
        assert daemon.client.get("/api/segments").json()[0] == segment
        wait_until(lambda: daemon.get_health_status() == 503)
        assert daemon.client.get("/api/view?source=other").status_code == 404


def test_segments_include_the_stored_log_while_the_input_is_not_live(start_daemon):
    log_path = get_default_log_path()
    write_run(log_path, "box", NOON, [("rain", 60, -30)])
    with start_daemon() as daemon:
        assert daemon.get_labels("since=2027-01-04T21:00&until=2027-01-04T21:01") == ["rain"]


def test_the_daemon_needs_a_token_beyond_loopback_and_checks_it_on_every_route(start_daemon):
    assert "token" in run_failing_cli("daemon", "--input", "demo", "--model", "light", "--listen", "0.0.0.0:0")
    with start_daemon(EDGE_SC_TOKEN=TOKEN) as daemon:
        for path in ("/", "/healthz", "/metrics", "/api/now", "/api/segments", "/api/events", "/api/view"):
            assert daemon.client.get(path).status_code == 401
        assert daemon.client.get("/api/now", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200


def test_prometheus_accepts_and_scrapes_the_metrics(start_daemon, tmp_path):
    require_dependency(shutil.which("promtool") and shutil.which("prometheus"), "needs Prometheus")
    with start_daemon() as daemon:
        daemon.send_audio(14)
        wait_until(lambda: 'label="birds"' in daemon.client.get("/metrics").text)
        wait_until(lambda: any(sample.value > 0 for sample in daemon.get_metric_samples("edge_sc_second_stage_runs")))
        text = daemon.client.get("/metrics").text
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
        (sample,) = daemon.get_metric_samples("edge_sc_second_stage_runs")
        assert sample.labels["source"] == SOURCE_NAME

        targets = [{"targets": [f"127.0.0.1:{daemon.port}"]}]
        job = {"job_name": "box", "scrape_interval": "1s", "static_configs": targets}
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        port = find_free_port()
        options = f"--web.listen-address=127.0.0.1:{port}", "--config.file=prometheus.yml", "--storage.tsdb.path=data"
        with (
            start_process("prometheus", *options, cwd=tmp_path, stderr=subprocess.DEVNULL),
            create_client(port) as client,
        ):
            wait_until(lambda: is_port_open(port))
            wait_until(lambda: '"14"' in client.get("/api/v1/query?query=round(edge_sc_audio_seconds_total)").text)


def test_the_page_fits_a_phone_and_shows_names_as_text(start_daemon, tmp_path):
    with open_chromium_page(360, 700, http_credentials={"username": "", "password": TOKEN}) as page:
        with start_daemon(EDGE_SC_TOKEN=TOKEN) as daemon:
            page.goto(str(daemon.client.base_url))
            page.get_by_text("Needs attention").wait_for()
            daemon.send_audio(22)
            page.locator(".headline", has_text="Rain").wait_for()
            page.locator(".card", has_text="Siren").first.wait_for()
            page.locator(".history").wait_for()
            page.screenshot(path=tmp_path / "page.png")
            assert page.locator(".source-panel h2").inner_text() == SOURCE_NAME
            assert page.locator("main img").count() == 0
        page.get_by_text("No connection").wait_for()
