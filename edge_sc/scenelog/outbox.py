"""The transactional outbox: messages wait in the log until their sink acknowledges them or they expire.

A message about a segment or a detection only refers to its row. The payload is built at delivery, so it includes later
clock corrections, calibrations and clips, and a deleted row is never announced.
"""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from edge_sc.formats.json_values import to_json
from edge_sc.scenelog.database import insert_row
from edge_sc.scenelog.detections import read_detections_by_id
from edge_sc.scenelog.reader import read_segments_by_id
from edge_sc.scenelog.records import OutboxMessage, TimeBase, create_uid

# A payload with this key receives the fields of the detection whose uid is its value.
DETECTION_REFERENCE_KEY = "$detection"
# A message whose `event_uid` is that of another plus this suffix is not delivered before the other.
END_SUFFIX = "-end"
_HELD_US = 2**62  # `next_attempt_us` of a held message
_NO_RUN_ID = 0  # of a message that was copied from another log
# Bounds the transaction that meets a large backlog of unpublished segments from format 1.
_MAX_BACKLOG_SEGMENTS = 1000


@dataclass(frozen=True)
class PendingMessage:
    sink: str
    event_uid: str
    attempt_count: int  # of failed attempts
    payload: str | None  # a JSON object; None if the row that it refers to has been deleted


@dataclass(frozen=True)
class DeliveryResult:
    """The outcome of one attempt. Without `retry_at_us` (UTC) the message is deleted."""

    sink: str
    event_uid: str
    retry_at_us: int | None = None


def enqueue_message(connection: sqlite3.Connection, run_id: int, message: OutboxMessage, time_base: TimeBase) -> None:
    columns = {
        "sink": message.sink,
        "event_uid": message.event_uid,
        "run_id": run_id,
        "payload": message.payload,
        "next_attempt_us": _HELD_US if message.is_held else None,
        "expires_us": None if message.expires_s is None else time_base.to_utc_us(message.expires_s),
    }
    assignments = ", ".join(f"{name} = excluded.{name}" for name in columns)
    conflict = f"ON CONFLICT (sink, event_uid) DO UPDATE SET {assignments} WHERE next_attempt_us = {_HELD_US}"
    insert_row(connection, "outbox", columns, conflict)


def release_held_messages(connection: sqlite3.Connection) -> None:
    """Makes the messages due that a killed daemon did not replace."""
    connection.execute("UPDATE outbox SET next_attempt_us = NULL WHERE next_attempt_us = ?", (_HELD_US,))


def enqueue_unpublished_segments(connection: sqlite3.Connection, sinks: Sequence[str], new_segment_count: int) -> None:
    """Moves closed segments with the `unpublished` flag into the outbox, oldest first, once for each sink."""
    segments = connection.execute(
        """SELECT id, run_id FROM segments INDEXED BY segments_to_publish
           WHERE unpublished AND NOT open ORDER BY id LIMIT ?""",
        (new_segment_count + _MAX_BACKLOG_SEGMENTS,),
    ).fetchall()
    for segment in segments:
        columns = {"event_uid": create_uid(), "run_id": segment["run_id"], "segment_id": segment["id"]}
        for sink in sinks:
            insert_row(connection, "outbox", columns | {"sink": sink})
        connection.execute("UPDATE segments SET unpublished = 0 WHERE id = ?", (segment["id"],))


def _resolve_payloads(connection: sqlite3.Connection, rows: Sequence[sqlite3.Row]) -> list[str | None]:
    """Returns the complete payload of each row of `outbox`, or None where the row that it refers to is missing."""
    envelopes = [json.loads(row["payload"] or "{}") for row in rows]
    uids = [envelope.pop(DETECTION_REFERENCE_KEY, None) for envelope in envelopes]
    detections = read_detections_by_id(connection, [uid for uid in uids if uid])
    segments = read_segments_by_id(connection, [row["segment_id"] for row in rows if row["payload"] is None])
    payloads: list[str | None] = []
    for row, envelope, uid in zip(rows, envelopes, uids, strict=True):
        if uid in detections:
            payloads.append(to_json(vars(detections[uid]) | {"detection_id": uid} | envelope))
        elif row["segment_id"] in segments:
            payloads.append(to_json(vars(segments[row["segment_id"]])))
        else:
            payloads.append(None if uid else row["payload"])
    return payloads


def read_due_messages(
    connection: sqlite3.Connection,
    sink: str,
    now_us: int,
    limit: int,
    uncommitted_results: Sequence[DeliveryResult] = (),
    is_round_robin: bool = False,
) -> list[PendingMessage]:
    """Returns up to `limit` messages of `sink` that have not expired and are not waiting for a retry, oldest first.

    With `is_round_robin`, the message that has been due for longest is first, so failing ones cannot starve the rest.
    """
    results = [result for result in uncommitted_results if result.sink == sink]
    parameters = {
        "sink": sink,
        "now_us": now_us,
        "limit": limit,
        "suffix": END_SUFFIX,
        "attempted": json.dumps([result.event_uid for result in results]),
        "finished": json.dumps([result.event_uid for result in results if result.retry_at_us is None]),
    }
    rows = connection.execute(
        f"""SELECT * FROM outbox AS message INDEXED BY outbox_by_sink
            WHERE sink = :sink AND ifnull(next_attempt_us <= :now_us, 1) AND ifnull(expires_us > :now_us, 1)
                AND event_uid NOT IN (SELECT value FROM json_each(:attempted))
                AND NOT EXISTS (
                    SELECT 1 FROM outbox WHERE sink = :sink AND id != message.id
                        AND event_uid = replace(message.event_uid, :suffix, '') AND ifnull(expires_us > :now_us, 1)
                        AND event_uid NOT IN (SELECT value FROM json_each(:finished)))
            ORDER BY {"next_attempt_us, id" if is_round_robin else "id"} LIMIT :limit""",
        parameters,
    ).fetchall()
    payloads = _resolve_payloads(connection, rows)
    return [
        PendingMessage(sink, row["event_uid"], row["attempt_count"], payload)
        for row, payload in zip(rows, payloads, strict=True)
    ]


def export_messages(connection: sqlite3.Connection) -> list[dict[str, object]]:
    """Returns the queued messages in a form that does not depend on this log, for `import_messages`."""
    rows = connection.execute("SELECT * FROM outbox ORDER BY id").fetchall()
    messages = []
    for row, payload in zip(rows, _resolve_payloads(connection, rows), strict=True):
        columns = {name: row[name] for name in ("sink", "event_uid", "attempt_count", "next_attempt_us", "expires_us")}
        if row["next_attempt_us"] == _HELD_US:
            payload = row["payload"]  # its open detection continues in the next log
        if payload:
            messages.append(columns | {"payload": payload, "run_id": _NO_RUN_ID})
    return messages


def import_messages(connection: sqlite3.Connection, messages: Iterable[dict[str, object]]) -> None:
    for columns in messages:
        insert_row(connection, "outbox", columns, "ON CONFLICT (sink, event_uid) DO NOTHING")


def has_messages(connection: sqlite3.Connection, sink: str) -> bool:
    return connection.execute("SELECT 1 FROM outbox WHERE sink = ? LIMIT 1", (sink,)).fetchone() is not None


def count_messages(connection: sqlite3.Connection, sink: str) -> int:
    query = "SELECT count(*) AS message_count FROM outbox WHERE sink = ?"
    return connection.execute(query, (sink,)).fetchone()["message_count"]


def apply_delivery_results(connection: sqlite3.Connection, results: Iterable[DeliveryResult]) -> None:
    for result in results:
        if result.retry_at_us is None:
            statement = "DELETE FROM outbox"
        else:
            statement = "UPDATE outbox SET attempt_count = attempt_count + 1, next_attempt_us = :retry_at_us"
        connection.execute(f"{statement} WHERE sink = :sink AND event_uid = :event_uid", vars(result))


def delete_expired_messages(connection: sqlite3.Connection, now_us: int) -> int:
    """Returns the number of deleted messages."""
    statement = "DELETE FROM outbox WHERE expires_us <= ? AND next_attempt_us IS NOT ?"
    return connection.execute(statement, (now_us, _HELD_US)).rowcount


def shift_message_deadlines(connection: sqlite3.Connection, run_id: int, step_us: int) -> None:
    """Keeps a clock step from expiring or postponing the messages of a run."""
    connection.execute(
        """UPDATE outbox SET expires_us = expires_us + :step_us,
               next_attempt_us = CASE next_attempt_us WHEN :held_us THEN :held_us END
           WHERE run_id = :run_id AND (expires_us IS NOT NULL OR next_attempt_us IS NOT NULL)""",
        {"run_id": run_id, "step_us": step_us, "held_us": _HELD_US},
    )
