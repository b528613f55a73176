"""Transactions, detections, the outbox and clock correction."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from edge_sc.scenelog.database import open_for_writing
from edge_sc.scenelog.outbox import DeliveryResult, count_messages, delete_expired_messages, read_due_messages
from edge_sc.scenelog.records import (
    SYNCED,
    UNSYNCED,
    ClipRecord,
    DetectionRecord,
    LevelBlock,
    OutboxMessage,
    TimeBase,
    WriteBatch,
)
from edge_sc.scenelog.writer import LogWriter, close_abandoned_rows
from tests.scenelog.support import (
    NOON_US,
    TIME_BASE,
    copy_format_1_log,
    create_batch,
    create_run,
    limit_file_size,
    read_spans_s,
    select_rows,
)

RUN = create_run()
DAY_S = 86_400


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.db"


@pytest.fixture
def writer(path):
    with closing(open_for_writing(path)) as connection:
        yield LogWriter(connection, segment_sinks=["mqtt"])


def read_messages(writer, sink="mqtt", time_s=0):
    return read_due_messages(writer.connection, sink, NOON_US + time_s * 10**6, limit=10_000)


def test_failed_write_stores_neither_rows_nor_messages_and_can_be_retried(path, writer):
    writer.write_batches({RUN: create_batch(0, open_until_s=2)}, TIME_BASE)
    batch = create_batch(0, 5, open_until_s=6)
    batch.messages.append(OutboxMessage("webhook", "uid", "{}"))
    with pytest.raises(sqlite3.OperationalError), limit_file_size():
        writer.write_batches({RUN: batch}, TIME_BASE)
    assert read_spans_s(path) == [(0, 2, "rain")]
    assert select_rows(path, "SELECT * FROM outbox") == []
    writer.write_batches({RUN: batch}, TIME_BASE)
    assert read_spans_s(path) == [(0, 5, "rain"), (5, 6, "rain")]
    assert [json.loads(message.payload)["duration_s"] for message in read_messages(writer)] == [5]
    assert [message.payload for message in read_messages(writer, "webhook")] == ["{}"]


def test_open_segment_is_written_again_after_its_deletion(path, writer):
    writer.write_batches({RUN: create_batch(0, open_until_s=2)}, TIME_BASE)
    with writer.connection:
        writer.connection.execute("DELETE FROM segments")
    writer.write_batches({create_run("other"): create_batch(1, 3, label="dog"), RUN: create_batch(0, 5)}, TIME_BASE)
    assert read_spans_s(path) == [(0, 5, "rain"), (1, 3, "dog")]


def test_messages_are_retried_acknowledged_and_expired(writer):
    messages = [OutboxMessage("webhook", uid, "{}", expires_s=100) for uid in "abca"]
    writer.write_batches({RUN: WriteBatch(messages=messages)}, TIME_BASE)
    results = [DeliveryResult("webhook", "a", retry_at_us=NOON_US + 30 * 10**6), DeliveryResult("webhook", "b")]
    writer.write_batches({}, TIME_BASE, results)
    assert [message.event_uid for message in read_messages(writer, "webhook", 29)] == ["c"]
    attempts = [(message.event_uid, message.attempt_count) for message in read_messages(writer, "webhook", 30)]
    assert attempts == [("a", 1), ("c", 0)]
    assert read_messages(writer, "webhook", 100) == []
    assert delete_expired_messages(writer.connection, NOON_US + 100 * 10**6) == 2
    assert count_messages(writer.connection, "webhook") == 0


def test_unpublished_format_1_segments_are_queued_before_new_ones(tmp_path):
    script = "UPDATE segments SET unpublished = 1 WHERE id > 8; UPDATE segments SET open = 1 WHERE id = 11"
    with closing(open_for_writing(copy_format_1_log(tmp_path, script))) as connection:
        with connection:
            close_abandoned_rows(connection)
        writer = LogWriter(connection, segment_sinks=["mqtt"])
        writer.write_batches({RUN: create_batch(200, 205, label="dog")}, TIME_BASE)
        writer.write_batches({}, TIME_BASE)
        labels = [json.loads(message.payload)["label"] for message in read_messages(writer)]
    assert labels == ["rain", "quiet", "alarm", "gap", "dog"]


def test_detection_update_keeps_its_clip_and_review(path, writer):
    detection = DetectionRecord("uid", 1, 2, "dog", 0.6, is_open=True)
    writer.write_batches(
        {RUN: WriteBatch(detections={"uid": detection}, clips=[ClipRecord("uid", "a.flac")])}, TIME_BASE
    )
    with writer.connection:
        writer.connection.execute("UPDATE detections SET review = 'confirmed'")
    detection = replace(detection, end_s=4, is_open=False, impulse_count=3)
    writer.write_batches({RUN: WriteBatch(detections={"uid": detection})}, TIME_BASE)
    query = "SELECT end_us - start_us, open, impulse_count, clip, review FROM detections"
    assert select_rows(path, query) == [(3 * 10**6, 0, 3, "a.flac", "confirmed")]


def test_detection_counts_equal_a_direct_count_after_random_edits(path, writer):
    generator = random.Random(0)
    starts_s = [generator.uniform(0, 20_000) for _ in range(300)]
    detections = {str(start): DetectionRecord(str(start), start, start + 1, "dog", 0.9) for start in starts_s}
    writer.write_batches({RUN: WriteBatch(detections=detections)}, TIME_BASE)
    edits = [
        "DELETE FROM detections",
        "UPDATE detections SET review = 'rejected'",
        "UPDATE detections SET review = 'relabelled', corrected_label = 'fox'",
        "UPDATE detections SET review = NULL, corrected_label = NULL",
        "UPDATE detections SET start_us = start_us - 1000000000",
    ]
    with writer.connection:
        for _ in range(400):
            writer.connection.execute(f"{generator.choice(edits)} WHERE id = {generator.randint(1, 300)}")
    quarter_us = 900 * 10**6
    query = f"""SELECT start_us / {quarter_us}, ifnull(corrected_label, label) FROM detections
                WHERE review IS NOT 'rejected'"""
    counted = Counter()
    for hour_us, _, label, *counts in select_rows(path, "SELECT * FROM detection_counts"):
        assert any(counts)
        counted.update({(hour_us // quarter_us + index, label): count for index, count in enumerate(counts) if count})
    assert counted == Counter(select_rows(path, query))


def test_level_series_grow_and_are_deleted_with_their_block(path, writer):
    for second_count in (1, 2):
        block = LevelBlock(0, second_count, bytes(5 * second_count), {"laf": b"ab" * second_count})
        writer.write_batches({RUN: WriteBatch(blocks={0: block})}, TIME_BASE)
    assert select_rows(path, "SELECT kind, data FROM level_series") == [("laf", b"abab")]
    with writer.connection:
        writer.connection.execute("DELETE FROM levels")
    assert select_rows(path, "SELECT * FROM level_series") == []


@pytest.mark.parametrize("wrong_offset_us", [0, NOON_US - 3 * DAY_S * 10**6], ids=["1970", "last shutdown"])
def test_rows_and_deadlines_move_when_the_clock_is_first_set(path, writer, wrong_offset_us):
    batch = create_batch(0, 5, open_until_s=6)
    batch.detections["uid"] = DetectionRecord("uid", 1, 2, "dog", 0.9)
    batch.messages.append(OutboxMessage("webhook", "uid", "{}", expires_s=60))
    writer.write_batches({RUN: batch}, TimeBase(wrong_offset_us, UNSYNCED, "boot"))
    writer.write_batches({RUN: create_batch(5, 9)}, TIME_BASE)
    assert read_spans_s(path) == [(0, 5, "rain"), (5, 9, "rain")]
    assert select_rows(path, "SELECT start_us FROM detections") == [(NOON_US + 10**6,)]
    assert [json.loads(message.payload)["start"][:4] for message in read_messages(writer)] == ["2027"] * 2
    assert len(read_messages(writer, "webhook", 59)) == 1


@pytest.mark.parametrize("step_s", [2, 600, -600])
def test_drift_correction_after_months_moves_no_closed_row(path, writer, step_s):
    end_s = 90 * DAY_S
    unsynced = TimeBase(NOON_US, UNSYNCED, "boot")
    writer.write_batches({create_run("stopped"): create_batch(0, 7, label="dog")}, unsynced)
    writer.write_batches({RUN: create_batch(1, 5, end_s, open_until_s=end_s + 1)}, unsynced)
    writer.write_batches({RUN: create_batch(end_s, end_s + 4)}, TimeBase(NOON_US + step_s * 10**6, SYNCED, "boot"))
    expected = [(0, 7, "dog"), (1, 5, "rain"), (5, end_s, "rain"), (end_s + step_s, end_s + step_s + 4, "rain")]
    if step_s > 0:
        expected.append((end_s, end_s + step_s, "clock step"))
    assert read_spans_s(path) == sorted(expected)


def test_abandoned_segment_is_closed_after_a_backward_clock_step(path, writer):
    writer.write_batches({RUN: create_batch(0, 100, 200, open_until_s=201)}, TIME_BASE)
    writer.write_batches({}, replace(TIME_BASE, offset_us=NOON_US - 150 * 10**6))
    assert select_rows(path, "SELECT count(*) FROM segments WHERE open") == [(1,)]
    with writer.connection:
        close_abandoned_rows(writer.connection)
    assert select_rows(path, "SELECT count(*) FROM segments WHERE open") == [(0,)]


def test_drift_correction_while_the_daemon_is_stopped_moves_no_row(path, writer):
    writer.write_batches({RUN: create_batch(0, 5)}, TimeBase(NOON_US, UNSYNCED, "boot"))
    time_base = TimeBase(NOON_US + 60 * 10**6, SYNCED, "boot", uptime_s=90 * DAY_S)
    LogWriter(writer.connection).write_batches({}, time_base)
    assert read_spans_s(path) == [(0, 5, "rain")]
