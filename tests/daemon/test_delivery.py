"""Delivery from the outbox to a sink."""

import threading

import pytest

from edge_sc.daemon.outputs.delivery import DeliveryOptions, DeliveryThread, run_deliveries
from edge_sc.daemon.watchdog import Watchdog
from edge_sc.formats.json_values import to_json
from edge_sc.scenelog.database import open_read_only
from edge_sc.scenelog.outbox import count_messages
from edge_sc.scenelog.records import OutboxMessage, WriteBatch
from tests.support.daemon_harness import DaemonHarness
from tests.support.helpers import wait_until


class FakeSink:
    name = "fake"

    def __init__(self):
        self.attempts = []
        self.acknowledge = lambda uids: uids

    def is_ready(self):
        return True

    def send_messages(self, messages, timeout_s):
        self.attempts += messages
        return self.acknowledge([message.event_uid for message in messages])


@pytest.fixture
def sink():
    return FakeSink()


@pytest.fixture
def harness(tmp_path, light_model):
    harness = DaemonHarness(tmp_path / "log.db", light_model, segment_sinks=["fake"])
    yield harness
    harness.log_writer.close()


def create_delivery(harness, sink, **options):
    return DeliveryThread(sink, harness.path, harness.log_writer.buffer, harness.status.utc, DeliveryOptions(**options))


def enqueue_message(harness, expires_s=None):
    harness.submit_batch(WriteBatch(messages=[OutboxMessage("fake", "uid", "{}", expires_s)]))
    harness.log_writer.flush_buffer()


def count_queued_messages(harness):
    with open_read_only(harness.path) as connection:
        return count_messages(connection, "fake")


def test_segments_are_delivered_once_and_in_order_before_the_acknowledgements_are_committed(harness, sink, demo):
    rows = harness.run_source(harness.generate_blocks(demo))
    delivery = create_delivery(harness, sink, batch_size=2)
    assert [delivery.deliver_batch(1) for _ in range(4)] == [2, 2, 1, 0]
    assert [message.payload for message in sink.attempts] == [to_json(vars(row)) for row in rows]
    harness.log_writer.flush_buffer()
    assert count_queued_messages(harness) == 0


def raise_error(_uids):
    raise ConnectionError("https://example.invalid/secret")


@pytest.mark.parametrize("acknowledge", [lambda _uids: [], raise_error], ids=["timeout", "exception"])
def test_a_failed_message_is_retried_with_back_off_under_one_uid_until_it_expires(harness, sink, acknowledge):
    sink.acknowledge = acknowledge
    enqueue_message(harness, expires_s=20)
    delivery = create_delivery(harness, sink)
    attempt_times_s = []
    for time_s in range(65):
        harness.clock.time_s = time_s
        if delivery.deliver_batch(1):
            attempt_times_s.append(time_s)
        harness.log_writer.flush_buffer()
    assert attempt_times_s == [0, 1, 3, 7, 15]
    assert {message.event_uid for message in sink.attempts} == {"uid"}
    assert count_queued_messages(harness) == 0


def test_the_watchdog_finds_a_hung_sink_while_the_log_is_still_written(harness, sink):
    unblock_event = threading.Event()
    sink.acknowledge = lambda uids: unblock_event.wait() and uids
    watchdog = Watchdog(timeout_s=0.3)
    enqueue_message(harness)
    with run_deliveries([create_delivery(harness, sink, poll_interval_s=0.01)], harness.event_bus, watchdog):
        wait_until(lambda: sink.attempts)
        (thread_name,) = wait_until(watchdog.find_hung_threads)
        assert thread_name.startswith("delivery to fake")
        assert harness.log_writer.flush_buffer()
        unblock_event.set()
        wait_until(lambda: not watchdog.find_hung_threads())
    assert len(sink.attempts) == 1
