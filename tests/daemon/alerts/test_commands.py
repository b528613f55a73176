"""`edge-sc daemon` and `edge-sc alert` against an HTTP receiver and an SMTP server on loopback."""

import email
import email.policy
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from aiosmtpd.controller import Controller

from benchmarks.webhook_receiver import run_webhook_receiver
from edge_sc.audio.sources import create_source
from edge_sc.daemon.alerts.target_check import send_test_messages
from edge_sc.daemon.output_selection import ALL_OUTPUTS
from edge_sc.daemon.service import Daemon
from edge_sc.errors import UserError
from edge_sc.scenelog.detections import read_detections
from edge_sc.settings import Settings, SourceSettings
from tests.support.daemon_harness import write_self_signed_certificate
from tests.support.helpers import COMMAND, RATE, find_free_port, run_cli, start_process, wait_until


class Mailbox:
    def __init__(self):
        self.port = find_free_port()
        self.url = f"mailto://127.0.0.1:{self.port}?from=box@example.org&to=me@example.org&mode=insecure"
        self.emails = []

    async def handle_DATA(self, _server, _session, envelope):
        self.emails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @contextmanager
    def run_server(self):
        controller = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=60)
        controller.start()
        try:
            yield
        finally:
            controller.stop()


def write_in_real_time(pipe, samples):
    """Repeats `samples` until the pipe closes."""
    blocks = samples.reshape(-1, RATE // 4)
    start_time_s = time.monotonic()
    with suppress(OSError, ValueError):
        for index in count():
            time.sleep(max(0, start_time_s + index / 4 - time.monotonic()))
            pipe.write(blocks[index % len(blocks)].tobytes())


@contextmanager
def run_live_daemon(config_path, samples):
    command = (*COMMAND, "daemon", "--config", config_path, "--input", "-", "--live", "--sample-format", "f32")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "bufsize": 0}
    with start_process(*command, **pipes) as daemon:
        assert any(b"Logging to" in line for line in daemon.stderr)
        threading.Thread(target=write_in_real_time, args=[daemon.stdin, samples], daemon=True).start()
        yield daemon


def test_no_alert_is_lost_or_repeated_through_a_receiver_outage_and_a_kill(tmp_path, demo):
    port = find_free_port()
    mailbox = Mailbox()
    config_path = tmp_path / "box.toml"
    config_path.write_text(
        "db = 'log.db'\nmodel = 'light'\n[detections]\nlabels = []\n"
        "[[alert]]\nname = 'street'\nlabels = ['siren']\ncooldown_s = 300\n"
        f"webhook = 'http://127.0.0.1:{port}/s3cret'\nnotify = ['{mailbox.url}']"
    )
    siren = demo[9 * RATE : 15 * RATE]
    with run_live_daemon(config_path, siren) as daemon:
        assert any(b"Connection refused" in line for line in daemon.stderr)
    first_detection, *_ = read_detections([tmp_path / "log.db"])

    with run_webhook_receiver(port) as receiver, mailbox.run_server(), run_live_daemon(config_path, siren) as daemon:
        assert any(b"detects: siren" in line for line in daemon.stderr)
        wait_until(lambda: len(receiver.messages) >= 2 and len(mailbox.emails) >= 2)
        daemon.terminate()
        assert daemon.wait(30) == 0
    start, end = receiver.messages
    assert start["detection_id"] == end["detection_id"] == first_detection.id
    assert (start["event"], end["event"], end["interrupted"]) == ("started", "ended", True)
    subjects = [message["Subject"] for message in mailbox.emails]
    assert subjects == ["street: siren at stdin", "street: stdin stopped listening during siren"]
    assert start["id"] in mailbox.emails[0].get_body(["plain"]).get_content()
    assert not any(row.open for row in read_detections([tmp_path / "log.db"]))
    assert b"s3cret" not in (tmp_path / "log.db").read_bytes()


def test_rule_never_fires_for_input_that_is_not_live(tmp_path, light_model, receiver):
    settings = Settings(db=tmp_path / "log.db", alert=[{"name": "a", "labels": "siren", "webhook": receiver.url}])
    rows = []
    daemon = Daemon(settings, light_model, [create_source(SourceSettings(input="demo"))], ALL_OUTPUTS, ALL_OUTPUTS)
    assert daemon.run(rows.append, prints_detections=True)
    assert "siren" in [row.label for row in rows]
    assert {row.id for row in rows} == {row.id for row in read_detections([settings.db])}
    assert not receiver.requests


def test_alert_command_reports_each_target_and_keeps_names_as_text(tmp_path, receiver):
    mailbox = Mailbox()
    (tmp_path / "box.toml").write_text(
        f"[[alert]]\nname = '<b>é'\nlabels = 'dog'\nwebhook = '{receiver.url}'\n"
        f"notify = ['json://127.0.0.1:{find_free_port()}/s3cret', '{mailbox.url}']"
    )
    with mailbox.run_server():
        result = run_cli("alert", "<b>é", "--config", tmp_path / "box.toml", status=1)
    assert [line.split(": ")[:2] for line in result.stdout.splitlines()] == [
        ["alert <b>é, webhook", "delivered"],
        ["alert <b>é, notify[1]", "failed"],
        ["alert <b>é, notify[2]", "delivered"],
    ]
    assert "s3cret" not in result.stdout + result.stderr
    assert [message["event"] for message in receiver.messages] == ["test"]
    (message,) = mailbox.emails
    assert message["Subject"] == "<b>é: test message"
    assert message.get_content_type() == "text/plain"


def test_https_webhook_needs_a_trusted_certificate(tmp_path):
    write_self_signed_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with run_webhook_receiver(tls_context=context) as receiver:
        alert = {"labels": "dog", "webhook": receiver.url}
        settings = Settings(alert=[alert | {"name": "a"}, alert | {"name": "b", "ca_file": tmp_path / "ca.pem"}])
        errors = dict(send_test_messages(settings, None))
    assert "not trusted" in str(errors["alert a, webhook"])
    assert errors["alert b, webhook"] is None
    assert [message["alert"] for message in receiver.messages] == ["b"]


@pytest.mark.parametrize(("name", "expected_message"), [("smoke", r"notify\[1\]: Apprise"), ("smok", "mean 'smoke'")])
def test_unusable_url_or_unknown_alert_is_refused_without_quoting_the_url(name, expected_message, capfd):
    settings = Settings(alert=[{"name": "smoke", "labels": "dog", "notify": "nosuchservice://s3cret"}])
    with pytest.raises(UserError, match=expected_message) as error:
        list(send_test_messages(settings, name))
    assert "s3cret" not in str(error.value) + capfd.readouterr().err
