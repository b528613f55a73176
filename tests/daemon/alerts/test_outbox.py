"""Scripted detections and gaps, through the real log and outbox, to an HTTP receiver."""

import logging
import sqlite3
import threading
from contextlib import ExitStack, closing
from datetime import timedelta, timezone

import pytest

from benchmarks.webhook_receiver import run_webhook_receiver
from edge_sc.daemon.alerts.compilation import compile_rules
from edge_sc.daemon.alerts.output import AlertOutput
from edge_sc.daemon.events import DetectionEnded, DetectionEvent, DetectionStarted
from edge_sc.daemon.log_writer_thread import LogWriterOptions
from edge_sc.daemon.outputs.delivery import run_deliveries
from edge_sc.daemon.watchdog import Watchdog
from edge_sc.scenelog.detections import read_detections
from edge_sc.scenelog.records import ClipRecord, DetectionRecord, SegmentRecord, WriteBatch, create_gap
from edge_sc.settings import Settings
from tests.scenelog.support import calibrate_source
from tests.support.daemon_harness import NOON, DaemonHarness, FakeClock, run_in_thread
from tests.support.helpers import find_free_port, wait_until


class AlertHarness(DaemonHarness):
    def __init__(self, path, model, alerts, clock=None, **writer_arguments):
        super().__init__(path, model, clock, **writer_arguments)
        rules = compile_rules(Settings(alert=alerts), model.config)
        output = AlertOutput(rules, self.status, self.clock, timezone.utc)
        self.alerts = output.add_source("mic", path)
        self.deliveries = output.create_deliveries(self.log_writer)

    def submit_batch(self, batch):
        self.alerts.annotate_batch(batch)
        super().submit_batch(batch)

    def submit_detection(self, uid, start_s, end_s, is_open=True, **batch_fields):
        self.clock.time_s = max(self.clock.time_s, end_s)
        detection = DetectionRecord(uid, start_s, end_s, "dog", 0.9, is_open, laeq_dbfs=-40, lafmax_dbfs=-30)
        segment = SegmentRecord(0, end_s, end_s, "rain", 0.9)
        self.submit_batch(WriteBatch(open=segment, detections={uid: detection}, **batch_fields))

    def deliver_messages(self, timeout_s=10):
        self.log_writer.flush_buffer()
        for delivery in self.deliveries:
            while delivery.deliver_batch(timeout_s):
                pass
        self.log_writer.flush_buffer()


@pytest.fixture
def start_harness(tmp_path, light_model, receiver):
    """Each keyword argument is a key of the rule, unless the harness takes it."""
    with ExitStack() as stack:

        def start_harness(clock=None, other_alerts=(), options=None, **keys):
            alert = {"name": "bark", "labels": ["dog", "gap"], "cooldown_s": 0, "webhook": receiver.url} | keys
            harness = AlertHarness(tmp_path / "log.db", light_model, [alert, *other_alerts], clock, options=options)
            stack.callback(harness.log_writer.close)
            return harness

        yield start_harness


def get_events(receiver):
    return [(message["detection_id"], message["event"]) for message in receiver.messages]


def test_messages_describe_the_logged_detection_with_its_clip_and_calibrated_level(start_harness, receiver, tmp_path):
    calibrate_source(tmp_path / "log.db", 100)
    harness = start_harness(min_level_db=70)
    with harness.event_bus.open_queue(DetectionEvent) as events:
        harness.submit_detection("a", 1, 2, clips=[ClipRecord("a", "a.flac", "pending")])
        harness.deliver_messages()
        assert get_events(receiver) == [("a", "started")]
        harness.submit_detection("a", 1, 5, is_open=False, clips=[ClipRecord("a", None, "speech")])
        harness.deliver_messages()
    start, end = receiver.messages
    expected = {"alert": "bark", "box": "box", "source": "mic", "label": "dog", "confidence": 0.9, "lafmax_db": 70}
    assert expected.items() <= start.items()
    assert start["clip"] == "a.flac"
    assert (end["event"], end["interrupted"], end["duration_s"]) == ("ended", False, 4)
    assert (end["clip"], end["clip_withheld"]) == (None, "speech")
    assert end["id"] == start["id"] + "-end"
    assert receiver.requests[0].headers["Idempotency-Key"] == start["id"]
    assert [type(event) for event in events.drain()] == [DetectionStarted, DetectionEnded]


def test_outage_is_unhealthy_and_delays_alerts_without_loss_or_a_leaked_url(start_harness, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    port = find_free_port()
    harness = start_harness(webhook=f"http://me:s3cret@127.0.0.1:{port}/s3cret?key=s3cret")
    for index, uid in enumerate("ab"):
        harness.submit_detection(uid, 2 * index, 2 * index + 1, is_open=False)
        harness.deliver_messages()
    assert "alert bark, webhook: delivery failed: Connection refused" in harness.status.get_problems()
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.glob("log.db-wal"))
    with run_webhook_receiver(port) as receiver:
        harness.clock.time_s += 30
        harness.deliver_messages()
    for uid in "ab":
        assert [event for other, event in get_events(receiver) if other == uid] == ["started", "ended"]
    assert receiver.requests[0].headers["Authorization"].startswith("Basic ")
    assert not any("alert" in problem for problem in harness.status.get_problems())
    assert "Connection refused" in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(("status_code", "is_retried"), [(422, False), (404, True), (302, True), (500, True)])
def test_rejected_message_does_not_block_later_ones(start_harness, receiver, status_code, is_retried):
    receiver.get_status_code = lambda message: status_code if message["detection_id"] == "a" else 200
    harness = start_harness(send_end=False, expiry_s=100)
    harness.submit_detection("a", 0, 1, is_open=False)
    harness.submit_detection("b", 2, 3, is_open=False)
    for time_s in (3, 50, 102):
        harness.clock.time_s = time_s
        harness.deliver_messages()
    assert [uid for uid, _ in get_events(receiver)] == (["a", "b", "a"] if is_retried else ["a", "b"])
    assert len({message["id"] for message in receiver.messages}) == 2


def test_slow_success_after_a_timeout_is_not_sent_again(start_harness, receiver):
    respond_event = threading.Event()
    receiver.get_status_code = lambda _: respond_event.wait(30) and 200
    harness = start_harness()
    harness.submit_detection("a", 0, 1)
    harness.deliver_messages(timeout_s=0.05)
    assert "alert bark, webhook: delivery failed: timed out" in harness.status.get_problems()
    respond_event.set()
    harness.clock.time_s += 2
    harness.deliver_messages()
    assert get_events(receiver) == [("a", "started")]
    assert harness.status.alert_sinks["alert bark, webhook"].delivered_count == 1


class BlockingClock(FakeClock):
    def wait_for_event(self, event, timeout_s):
        return event.wait(timeout_s)


def test_alert_is_committed_at_once_and_a_blocked_target_delays_no_other(start_harness, receiver):
    respond_event = threading.Event()
    receiver.get_status_code = lambda message: (message["alert"] == "other" or respond_event.wait(60)) and 200
    other_alert = {"name": "other", "labels": "dog", "webhook": receiver.url}
    options = LogWriterOptions(min_flush_interval_s=600, max_flush_interval_s=1200)
    harness = start_harness(BlockingClock(), [other_alert], options)
    sinks = harness.status.alert_sinks
    with (
        run_in_thread(harness.log_writer.run_flush_loop),
        run_deliveries(harness.deliveries, harness.event_bus, Watchdog()),
    ):
        try:
            harness.submit_detection("a", 0, 1)
            wait_until(lambda: sinks["alert other, webhook"].delivered_count, timeout_s=15)
            assert not sinks["alert bark, webhook"].delivered_count
        finally:
            respond_event.set()
            harness.log_writer.stop_flush_loop()


def test_restart_ends_the_open_alert_and_keeps_the_cooldown(start_harness, receiver):
    killed = start_harness(cooldown_s=300)
    killed.submit_detection("a", 0, 1)
    killed.submit_detection("a", 0, 7)
    killed.log_writer.flush_buffer()
    killed.log_writer.close()

    harness = start_harness(FakeClock(NOON + timedelta(seconds=100), boot_id="next"), cooldown_s=300)
    harness.submit_detection("b", 0, 200)
    harness.deliver_messages()
    assert get_events(receiver) == [("a", "started"), ("a", "ended")]
    assert (receiver.messages[1]["interrupted"], receiver.messages[1]["duration_s"]) == (True, 7)
    assert [row.open for row in read_detections([harness.path])] == [False, True]
    harness.submit_detection("b", 0, 202)
    harness.deliver_messages()
    assert get_events(receiver)[2:] == [("b", "started")]


def test_clock_step_does_not_release_the_end_of_an_open_alert(start_harness, receiver):
    harness = start_harness()
    harness.submit_detection("a", 0, 1)
    harness.log_writer.flush_buffer()
    harness.clock.offset_us += 3 * 86400 * 10**6
    harness.deliver_messages()
    assert get_events(receiver) == [("a", "started")]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_undelivered_messages_follow_a_moved_log_and_delivered_ones_do_not(start_harness, receiver, is_deleted):
    harness = start_harness()
    harness.submit_detection("a", 0, 1, is_open=False)
    harness.deliver_messages()
    harness.submit_detection("b", 2, 3, is_open=False)
    harness.submit_detection("c", 4, 5)
    harness.log_writer.flush_buffer()
    if is_deleted:
        harness.path.unlink()
    else:
        harness.path.rename(harness.path.with_name("backup.db"))
    harness.deliver_messages()
    harness.submit_detection("c", 4, 9, is_open=False)
    harness.deliver_messages()
    assert get_events(receiver) == [(uid, event) for uid in "abc" for event in ("started", "ended")]
    assert not any(message["interrupted"] for message in receiver.messages)


def test_no_message_announces_a_detection_that_the_log_lacks(start_harness, receiver):
    harness = start_harness()
    harness.submit_detection("a", 0, 1, is_open=False)
    assert harness.deliveries[0].deliver_batch(1) == 0  # not committed yet
    harness.log_writer.flush_buffer()
    with closing(sqlite3.connect(harness.path)) as connection, connection:
        connection.execute("DELETE FROM detections")
    harness.submit_detection("b", 2, 3)
    harness.deliver_messages()
    assert get_events(receiver) == [("b", "started")]


def test_adjacent_gaps_are_one_alert_that_ends_with_audio_or_a_stop(start_harness, receiver):
    harness = start_harness(min_duration_s=10)
    batches = [
        WriteBatch(open=create_gap(0, 8, "stalled")),
        WriteBatch([create_gap(0, 9, "stalled")]),
        WriteBatch(open=create_gap(9, 15, "dead signal")),
        WriteBatch([create_gap(9, 20, "dead signal")], SegmentRecord(20, 21, 1, "rain", 0.9)),
        WriteBatch([SegmentRecord(20, 30, 10, "rain", 0.9), create_gap(30, 50, "device missing")]),
    ]
    for batch in batches:
        harness.submit_batch(batch)
    harness.log_writer.submit_batch(harness.run, harness.alerts.close())
    harness.deliver_messages()
    assert [(item["event"], item["cause"], item["duration_s"], item["interrupted"]) for item in receiver.messages] == [
        ("started", "dead signal", None, False),
        ("ended", "dead signal", 20, False),
        ("started", "device missing", None, False),
        ("ended", "device missing", 20, True),
    ]


def test_end_of_the_audio_closes_the_open_detection_as_interrupted(start_harness, receiver, demo):
    harness = start_harness(labels="siren")
    harness.process_messages(harness.generate_blocks(demo[9 * 16_000 : 14 * 16_000]))
    harness.deliver_messages()
    assert [(message["event"], message["interrupted"]) for message in receiver.messages] == [
        ("started", False),
        ("ended", True),
    ]
    assert harness.status.sources["mic"].open_detections == ()
    assert not any(row.open for row in read_detections([harness.path]))
