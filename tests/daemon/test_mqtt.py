"""MQTT against a real Mosquitto, over TLS and with a password."""

import getpass
import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager

import jinja2
import pytest
from paho.mqtt import client as paho

from edge_sc.audio.demo import SCENES
from edge_sc.daemon.outputs.mqtt_topics import escape_topic_level
from edge_sc.scenelog.reader import read_log
from tests.support.daemon_harness import write_self_signed_certificate
from tests.support.helpers import (
    COMMAND,
    RATE,
    find_free_port,
    is_port_open,
    require_dependency,
    run_cli,
    run_jsonl,
    start_process,
    wait_until,
)

PASSWORD = "p/ss w0rd"
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")


class Broker:
    """Its subscriber has a persistent session, so it misses no message that the broker acknowledged."""

    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.messages = []
        write_self_signed_certificate(directory)
        subprocess.run(["mosquitto_passwd", "-c", "-b", "users", "me", PASSWORD], cwd=directory, check=True)
        (directory / "broker.conf").write_text(
            f"user {getpass.getuser()}\npersistence true\npassword_file users\n"
            f"listener {self.port} 127.0.0.1\ncertfile ca.pem\nkeyfile key.pem\n"
        )
        (directory / "box.toml").write_text("[mqtt]\nca_file = 'ca.pem'")
        self.url = f"mqtts://me:p%2Fss%20w0rd@127.0.0.1:{self.port}"
        self.options = ("--config", directory / "box.toml", "--mqtt", self.url)

    @contextmanager
    def run_server(self):
        with start_process(MOSQUITTO, "-c", "broker.conf", cwd=self.directory, stderr=subprocess.DEVNULL) as server:
            wait_until(lambda: is_port_open(self.port))
            subscribed_event = threading.Event()
            client = paho.Client(paho.CallbackAPIVersion.VERSION2, "test", clean_session=False)
            client.tls_set(str(self.directory / "ca.pem"))
            client.username_pw_set("me", PASSWORD)
            client.on_message = lambda _, __, message: self.messages.append((message.topic, message.payload.decode()))
            client.on_subscribe = lambda *_: subscribed_event.set()
            client.connect("127.0.0.1", self.port)
            client.subscribe("#", qos=1)
            client.loop_start()
            wait_until(subscribed_event.is_set)
            yield
            client.disconnect()
            server.terminate()
            server.wait()

    def get_payloads(self, topic_suffix):
        return [payload for topic, payload in self.messages if topic.endswith(topic_suffix)]

    def get_segment_labels(self):
        return [json.loads(payload)["label"] for payload in self.get_payloads("/segment")]


@pytest.fixture
def broker(tmp_path):
    require_dependency(MOSQUITTO, "needs mosquitto")
    broker = Broker(tmp_path)
    with broker.run_server():  # creates the subscriber's session
        pass
    return broker


def test_segments_wait_for_a_late_broker_and_through_its_restart(broker, demo, tmp_path):
    path = tmp_path / "log.db"
    command = (*COMMAND, "daemon", "--input", "-", "--sample-format", "f32", "--db", path, *broker.options)
    with start_process(*command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as daemon:
        daemon.stdin.write(demo[: 22 * RATE].tobytes())
        wait_until(lambda: len(list(read_log(path))) > 2)
        with broker.run_server():
            wait_until(lambda: broker.get_segment_labels() == list(SCENES)[:2])
        daemon.stdin.write(demo[22 * RATE :].tobytes())
        wait_until(lambda: len(list(read_log(path))) > 4)
        with broker.run_server():
            wait_until(lambda: broker.get_segment_labels() == list(SCENES)[:4])
            wait_until(lambda: any('"alarm"' in state for state in broker.get_payloads("/state")))
            wait_until(lambda: broker.get_payloads("/detection/alarm")[-1:] == ["ON"])
            wait_until(lambda: broker.get_payloads("/detection/siren")[-1:] == ["OFF"])
            assert broker.get_payloads("/status")[-1] == "online"
            daemon.kill()
            wait_until(lambda: broker.get_payloads("/status")[-1] == "offline")
        stderr = daemon.stderr.read().decode()
    assert "segments wait in the log" in stderr
    assert "w0rd" not in stderr


def test_home_assistants_templates_render_the_state_of_an_unlogged_demo(broker):
    with broker.run_server():
        run_cli("daemon", "--input", "demo", *broker.options)
        wait_until(lambda: broker.get_payloads("/status") == ["online", "offline"])
    assert broker.get_segment_labels() == list(SCENES)
    latest_payloads = dict(broker.messages)
    values = {}
    configs = {config["name"]: config for config in map(json.loads, filter(None, broker.get_payloads("/config")))}
    for name in ("Sound", "Level", "Listening"):
        config = configs[name]
        assert latest_payloads[config["availability_topic"]] == "offline"
        assert config["device"]["name"] in config["unique_id"]
        state = json.loads(latest_payloads[config["state_topic"]])
        values[name] = jinja2.Template(config["value_template"]).render(value_json=state)
    sound_template = jinja2.Template(configs["Sound"]["value_template"])
    assert sound_template.render(value_json={"label": "unknown"}) == "unrecognized"
    assert len({config["unique_id"] for config in configs.values()}) == len(configs) > len(SCENES)
    assert values["Sound"] == "alarm"
    siren_config = configs["Siren"]
    assert latest_payloads[siren_config["state_topic"]] == "OFF"
    assert all(item["topic"] in latest_payloads for item in siren_config["availability"])
    siren_messages = [item for item in map(json.loads, broker.get_payloads("/detection")) if item["label"] == "siren"]
    assert [message["event"] for message in siren_messages] == ["started", "ended"]
    assert float(values["Level"]) < 0
    assert values["Listening"] in ("ON", "OFF")


def test_an_untrusted_broker_gets_nothing_and_a_later_run_delivers_each_segment_once(broker, tmp_path):
    db_option = ("--db", tmp_path / "log.db")
    with broker.run_server():
        assert (
            "certificate verify failed" in run_cli("daemon", "--input", "demo", *db_option, "--mqtt", broker.url).stderr
        )
        assert not broker.messages
        for _ in range(2):
            run_cli("daemon", "--input", "-", *db_option, *broker.options)
        wait_until(lambda: broker.get_payloads("/status") == ["online", "offline"] * 2)
    assert list(map(json.loads, broker.get_payloads("/segment"))) == run_jsonl("log", *db_option)


def test_sensor_of_a_label_that_is_no_longer_chosen_is_removed(broker, tmp_path):
    def get_sensor_names():
        retained = {topic: payload for topic, payload in broker.messages if "_detection_" in topic}
        return {json.loads(payload)["name"] for payload in retained.values() if payload}

    with broker.run_server():
        for labels in (["dog", "siren"], ["siren"]):
            (tmp_path / "box.toml").write_text(f"model = 'light'\n[mqtt]\nca_file = 'ca.pem'\nlabels = {labels}")
            with start_process(*COMMAND, "daemon", "--input", "-", *broker.options, stdin=subprocess.PIPE):
                expected_names = {label.capitalize() for label in labels}
                wait_until(lambda names=expected_names: get_sensor_names() == names)


def test_escaped_topic_levels_are_distinct_and_contain_no_separator_or_wildcard():
    levels = [escape_topic_level(name) for name in ("a/b", "a+b", "a#b", "a_b", "\N{BIRD}", "\N{DOG}")]
    assert len(set(levels)) == 6
    assert not set("".join(levels)) & set("/+#")
