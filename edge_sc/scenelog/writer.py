"""Writes the batches of any number of runs, and their outbox messages, in one transaction."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from edge_sc.labels import GapCause
from edge_sc.scenelog.clock_correction import apply_clock_change
from edge_sc.scenelog.outbox import DeliveryResult, apply_delivery_results, enqueue_unpublished_segments
from edge_sc.scenelog.records import Run, TimeBase, WriteBatch
from edge_sc.scenelog.run_writer import RunWriter


class LogWriter:
    def __init__(
        self,
        connection: sqlite3.Connection,
        segment_sinks: Sequence[str] = (),
        downtime_cause: str = GapCause.NOT_RUNNING,
    ) -> None:
        """Every closed segment is queued in the outbox for each of `segment_sinks`.

        `downtime_cause` is the cause of the gap between a live run and the previous run of its source.
        """
        self._downtime_cause = downtime_cause
        self.connection = connection
        self._segment_sinks = segment_sinks
        self._run_writers: dict[str, RunWriter] = {}  # by run uid
        self._time_base: TimeBase | None = None

    def write_batches(
        self, batches: Mapping[Run, WriteBatch], time_base: TimeBase, delivery_results: Iterable[DeliveryResult] = ()
    ) -> list[int]:
        """Returns the ids of the closed segments. After an exception nothing is written, and the call can be retried.

        A run continues over several calls only if `time_base` has a `boot_id`.
        """
        run_writers = {uid: replace(writer) for uid, writer in self._run_writers.items()}  # discarded on rollback
        is_publishing = bool(self._segment_sinks)
        closed_ids = []
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            if time_base.boot_id and time_base != self._time_base:
                active_writers = {writer.run_id: writer for writer in run_writers.values()}
                apply_clock_change(self.connection, time_base, active_writers, is_publishing)
            for run, batch in batches.items():
                if run.uid not in run_writers:
                    run_writers[run.uid] = RunWriter.create_run(self.connection, run, time_base, is_publishing)
                    run_writers[run.uid].downtime_cause = self._downtime_cause
                closed_ids += run_writers[run.uid].write_batch(batch, time_base)
            if is_publishing:
                enqueue_unpublished_segments(self.connection, self._segment_sinks, len(closed_ids))
            apply_delivery_results(self.connection, delivery_results)
        self._run_writers = run_writers if time_base.boot_id else {}
        self._time_base = time_base
        return closed_ids


def close_abandoned_rows(connection: sqlite3.Connection) -> None:
    """Clears the `open` flag of the rows that a killed daemon left, without scanning `segments`."""
    # A run's open segment starts last, unless the clock stepped back by up to the sum of its negative steps.
    connection.execute(
        """UPDATE segments SET open = 0 WHERE id IN (
               SELECT candidate.id FROM runs CROSS JOIN segments AS candidate ON candidate.run_id = runs.id
               WHERE runs.boot_id IS NOT NULL AND candidate.open AND candidate.start_us >=
                   (SELECT max(start_us) FROM segments WHERE run_id = runs.id) - 1
                   + (SELECT total(value) * 1e6 FROM events WHERE run_id = runs.id AND kind = ? AND value < 0))""",
        (GapCause.CLOCK_STEP,),
    )
    connection.execute("UPDATE detections SET open = 0 WHERE open")
