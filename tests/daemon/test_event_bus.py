"""The event bus, and the console that subscribes to it."""

import logging
import threading

import pytest

from edge_sc.daemon.event_bus import DEFAULT_QUEUE_SIZE, EventBus
from edge_sc.daemon.events import SegmentClosed
from edge_sc.daemon.outputs.console import RepeatFilter, print_rows, queue_log_messages
from edge_sc.errors import StorageError
from tests.support.daemon_harness import FakeClock


def test_a_queue_receives_its_type_while_open_and_drops_the_oldest():
    bus = EventBus()
    bus.publish(-1)
    with bus.open_queue(int, max_size=3) as short_queue, bus.open_queue(int) as long_queue:
        for event in (0, 1, "text", 2, 3, 4):
            bus.publish(event)
    bus.publish(5)
    assert short_queue.drain() == [2, 3, 4]
    assert long_queue.drain() == [0, 1, 2, 3, 4]
    assert long_queue.drain() == []


def test_repeated_warnings_are_counted_and_a_blocked_terminal_blocks_no_caller():
    messages = []
    unblock_event = threading.Event()

    class BlockedHandler(logging.Handler):
        def emit(self, record):
            unblock_event.wait()
            messages.append(record.getMessage())

    clock = FakeClock()
    logger = logging.getLogger("blocked_terminal")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(BlockedHandler())
    with queue_log_messages(logger, RepeatFilter(clock.get_time_s)):
        for _ in range(360):
            logger.warning("refused")
        clock.time_s += 601
        logger.warning("refused")
        for index in range(5000):
            logger.info("%d", index)
        unblock_event.set()
    assert messages[:2] == ["refused", "refused (360 times)"]
    assert len(messages) in (DEFAULT_QUEUE_SIZE, DEFAULT_QUEUE_SIZE + 1)


def test_lossless_printing_keeps_every_row_behind_a_blocked_reader():
    bus = EventBus()
    rows = []
    unblock_event = threading.Event()

    def print_row(row):
        unblock_event.wait()
        rows.append(row)

    with print_rows(bus, SegmentClosed, print_row, on_broken_pipe=lambda: None, is_lossless=True):
        for index in range(3 * DEFAULT_QUEUE_SIZE):
            bus.publish(SegmentClosed(source="file", row=index))
        unblock_event.set()
    assert rows == list(range(3 * DEFAULT_QUEUE_SIZE))


def test_lossless_printing_to_a_full_disk_is_an_error():
    def print_row(_row):
        raise OSError(28, "No space left on device")

    bus = EventBus()
    with (
        pytest.raises(StorageError, match="standard output is incomplete"),
        print_rows(bus, SegmentClosed, print_row, on_broken_pipe=lambda: None, is_lossless=True),
    ):
        bus.publish(SegmentClosed(source="file", row=0))
