"""Adjusts the runs of the current boot when the system clock steps."""

import sqlite3
from collections.abc import Mapping

from edge_sc.labels import GapCause
from edge_sc.scenelog.database import MIN_VALID_TIME_US, update_row
from edge_sc.scenelog.outbox import shift_message_deadlines
from edge_sc.scenelog.records import CORRECTED, SYNCED, TimeBase
from edge_sc.scenelog.run_writer import RunWriter, insert_event
from edge_sc.scenelog.schema import TIMED_TABLES

MIN_CLOCK_STEP_US = 10**6  # smaller changes of the UTC offset are ignored
_MAX_DRIFT = 500e-6  # the largest frequency error that NTP corrects
_SHIFT_TIMES = "SET start_us = start_us + :step_us, end_us = end_us + :step_us"


def apply_clock_change(
    connection: sqlite3.Connection,
    time_base: TimeBase,
    active_writers: Mapping[int, RunWriter],
    is_publishing: bool,
) -> None:
    """Brings the runs of `time_base.boot_id` in line with `time_base`. `active_writers` is keyed by run id.

    An unsynchronised clock that steps by more than it can have drifted since boot was never set, and all rows move.
    Otherwise closed rows keep their times, since an error that accumulated by drift does not apply to the early ones.
    """
    runs = connection.execute(
        """SELECT id, live, time_source, clock_offset_us,
               (SELECT end_us FROM segments WHERE run_id = runs.id ORDER BY start_us DESC LIMIT 1) AS end_us
           FROM runs WHERE boot_id = ? ORDER BY id""",
        (time_base.boot_id,),
    ).fetchall()
    was_synced = any(run["time_source"] == SYNCED for run in runs)
    run_ends_us = [run["end_us"] - run["clock_offset_us"] for run in runs if run["end_us"] is not None]
    uptime_us = max([time_base.uptime_s * 1e6, *run_ends_us])
    for run in runs:
        step_us = time_base.offset_us - run["clock_offset_us"]
        active_writer = active_writers.get(run["id"])
        if abs(step_us) >= MIN_CLOCK_STEP_US:
            end_us = run["clock_offset_us"] if run["end_us"] is None else run["end_us"]
            was_wrong_from_boot = not was_synced and abs(step_us) > _MAX_DRIFT * uptime_us
            if end_us < MIN_VALID_TIME_US or was_wrong_from_boot:
                _shift_run(active_writer or RunWriter(connection, run["id"], is_publishing), run["live"], step_us)
                detail = "earlier rows were moved with it"
            elif active_writer:
                _shift_open_segment(active_writer, step_us)
                detail = "earlier rows stay"
            else:
                continue
            update_row(connection, "runs", {"clock_offset_us": time_base.offset_us}, id=run["id"])
            shift_message_deadlines(connection, run["id"], step_us)
            insert_event(connection, run["id"], end_us + step_us, GapCause.CLOCK_STEP, step_us / 1e6, detail)
        if time_base.time_source == SYNCED:
            update_row(connection, "runs", {"time_source": SYNCED}, id=run["id"])


def _shift_run(writer: RunWriter, is_live: bool, step_us: int) -> None:
    connection = writer.connection
    parameters = {
        "run_id": writer.run_id,
        "step_us": step_us,
        "id": writer.downtime_gap_id,
        "cause": GapCause.NOT_RUNNING,
    }
    connection.execute("DELETE FROM segments WHERE run_id = :run_id AND (id = :id OR cause = :cause)", parameters)
    for table in TIMED_TABLES:
        connection.execute(f"UPDATE {table} {_SHIFT_TIMES} WHERE run_id = :run_id", parameters)
    connection.execute("UPDATE events SET time_us = time_us + :step_us WHERE run_id = :run_id", parameters)
    update_row(connection, "runs", {"time_source": CORRECTED}, id=writer.run_id)
    query = "SELECT min(start_us) AS start_us FROM segments WHERE run_id = :run_id"
    start_us = connection.execute(query, parameters).fetchone()["start_us"]
    if is_live and start_us is not None:
        writer.insert_downtime_gap(start_us)


def _shift_open_segment(writer: RunWriter, step_us: int) -> None:
    """Moves the open segment with the clock. The time that a forward step skips becomes a gap."""
    parameters = {"id": writer.open_segment_id, "step_us": step_us}
    segment = writer.connection.execute("SELECT start_us FROM segments WHERE id = :id", parameters).fetchone()
    writer.connection.execute(f"UPDATE segments {_SHIFT_TIMES} WHERE id = :id", parameters)
    if segment and step_us > 0:
        writer.insert_gap(segment["start_us"], segment["start_us"] + step_us, GapCause.CLOCK_STEP)
