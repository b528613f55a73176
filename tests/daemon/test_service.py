"""The assembled daemon, in-process: which outputs are on, and what happens when a source fails."""

import threading
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from edge_sc import UserError
from edge_sc.audio.messages import AudioBlock
from edge_sc.audio.sources import Source
from edge_sc.daemon.output_selection import ALL_OUTPUTS, Output, OutputRequest, select_non_live_outputs
from edge_sc.daemon.service import Daemon
from edge_sc.scenelog.reader import read_log
from edge_sc.settings import SettingsOverrides, load_settings
from tests.support.daemon_harness import is_contiguous, run_in_thread
from tests.support.helpers import RATE, find_free_port, is_port_open, wait_until


def generate_faint_noise():
    """In real time, without end."""
    due_time_s = time.monotonic()
    while True:
        due_time_s += 0.25
        time.sleep(max(0, due_time_s - time.monotonic()))
        yield AudioBlock(np.random.default_rng(0).normal(0, 3e-5, (RATE // 4, 1)).astype(np.float32), RATE)


def generate_error():
    raise UserError("there is no channel 3")
    yield


def request_health_status(port):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/healthz", timeout=30) as response:
            return response.status
    except HTTPError as error:
        with error:
            return error.code


def read_rows(path, source):
    return [row for row in read_log(path) if row.source == source]


@pytest.mark.parametrize("has_other_source", [False, True])
def test_a_source_that_fails_at_the_start_is_unhealthy_a_gap_and_retried(tmp_path, light_model, has_other_source):
    repaired_event = threading.Event()
    sources = [Source("camera", True, lambda: generate_faint_noise() if repaired_event.is_set() else generate_error())]
    if has_other_source:
        sources.append(Source("mic", True, generate_faint_noise))
    port = find_free_port()
    settings = load_settings(overrides=SettingsOverrides(db=tmp_path / "log.db", listen=port))
    daemon = Daemon(settings, light_model, sources, ALL_OUTPUTS)
    with run_in_thread(daemon.run):
        try:
            wait_until(lambda: is_port_open(port) and read_rows(settings.db, "camera"))
            assert request_health_status(port) == 503
            assert "camera: device missing (there is no channel 3)" in daemon.status.get_problems()
            repaired_event.set()
            wait_until(lambda: request_health_status(port) == 200)
        finally:
            daemon.stop_event.set()
    rows = read_rows(settings.db, "camera")
    assert rows[0].cause == "device missing"
    assert rows[1].label == "quiet"
    assert is_contiguous(rows)


def test_an_unmonitored_daemon_exits_if_no_source_can_start(tmp_path, light_model):
    settings = load_settings(overrides=SettingsOverrides(db=tmp_path / "log.db"))
    daemon = Daemon(settings, light_model, [Source(name, True, generate_error) for name in "ab"], ALL_OUTPUTS)
    assert not daemon.run()
    assert [source.detail for source in daemon.status.sources.values()] == ["there is no channel 3"] * 2


def test_a_live_pipe_that_ends_while_others_continue_is_unhealthy_and_a_gap(tmp_path, light_model):
    def generate_one_block():
        yield next(generate_faint_noise())

    sources = [Source("pipe", True, generate_one_block, is_pipe=True), Source("mic", True, generate_faint_noise)]
    settings = load_settings(overrides=SettingsOverrides(db=tmp_path / "log.db"))
    daemon = Daemon(settings, light_model, sources, ALL_OUTPUTS)
    with run_in_thread(daemon.run):
        try:
            wait_until(lambda: daemon.status.get_problems() == ["pipe: device missing (the input has ended)"])
            wait_until(lambda: len(read_rows(settings.db, "pipe")) == 2)
        finally:
            daemon.stop_event.set()
    assert [row.cause or row.label for row in read_rows(settings.db, "pipe")] == ["quiet", "device missing"]


def test_configured_outputs_are_off_unless_allowed(tmp_path, light_model):
    port = find_free_port()
    overrides = SettingsOverrides(db=tmp_path / "log.db", listen=port, mqtt_url=f"mqtt://127.0.0.1:{port}")
    daemon = Daemon(load_settings(overrides=overrides), light_model, [Source("mic", True, generate_faint_noise)])
    with run_in_thread(daemon.run):
        try:
            wait_until(lambda: daemon.status.sources["mic"].is_listening)
            assert not is_port_open(port)
        finally:
            daemon.stop_event.set()
    assert daemon.status.is_broker_connected is None
    assert not list(tmp_path.iterdir())


def test_a_file_may_not_share_a_published_log_unasked(tmp_path, light_model):
    overrides = SettingsOverrides(db=tmp_path / "log.db", mqtt_url=f"mqtt://127.0.0.1:{find_free_port()}")
    sources = [Source("mic", True, generate_faint_noise), Source("a.wav", False, generate_faint_noise)]
    daemon = Daemon(load_settings(overrides=overrides), light_model, sources, ALL_OUTPUTS, frozenset({Output.LOG}))
    with pytest.raises(UserError, match="give --mqtt"):
        daemon.run()


@pytest.mark.parametrize(
    ("flags", "expected_outputs"),
    [
        ("has_input_option", ""),
        ("has_input_option settings_name_log", ""),
        ("has_input_option has_config_option settings_name_log settings_list_sources", ""),
        ("has_input_option has_config_option settings_name_log", "CLIPS"),
        ("has_input_option has_db_option", "LOG CLIPS"),
        ("has_input_option has_mqtt_option has_listen_option", "MQTT HTTP"),
        ("settings_list_sources", "MQTT HTTP CLIPS"),
        ("settings_list_sources settings_name_log", "LOG MQTT HTTP CLIPS"),
    ],
)
def test_input_that_is_not_live_feeds_only_the_outputs_requested_for_it(flags, expected_outputs):
    request = OutputRequest(**dict.fromkeys(flags.split(), True))
    assert select_non_live_outputs(request) == {Output[name] for name in expected_outputs.split()}
