"""Turns the batches of one run into rows, inside a transaction that the caller owns."""

import sqlite3
from dataclasses import dataclass

from edge_sc.labels import GAP, GapCause
from edge_sc.scenelog.database import MIN_VALID_TIME_US, insert_row, update_row
from edge_sc.scenelog.outbox import enqueue_message
from edge_sc.scenelog.records import DetectionRecord, LevelBlock, Run, SegmentRecord, TimeBase, WriteBatch


def insert_event(
    connection: sqlite3.Connection, run_id: int, time_us: int, kind: str, value: float | None, detail: str
) -> None:
    columns = {"run_id": run_id, "time_us": time_us, "kind": kind, "value": value, "detail": detail}
    insert_row(connection, "events", columns)


@dataclass
class RunWriter:
    """The write position of one run. Open rows are updated in place, which writes the fewest pages."""

    connection: sqlite3.Connection
    run_id: int
    is_publishing: bool = False  # whether segments get the `unpublished` flag
    needs_downtime_gap: bool = False
    downtime_cause: str = GapCause.NOT_RUNNING
    downtime_gap_id: int | None = None
    open_segment_id: int | None = None
    last_block_start_s: float | None = None
    last_block_id: int = 0

    @classmethod
    def create_run(
        cls, connection: sqlite3.Connection, run: Run, time_base: TimeBase, is_publishing: bool = False
    ) -> "RunWriter":
        clock_columns = {
            "time_source": time_base.time_source,
            "boot_id": time_base.boot_id,
            "clock_offset_us": time_base.offset_us,
        }
        run_id = insert_row(connection, "runs", vars(run) | clock_columns)
        return cls(connection, run_id, is_publishing, needs_downtime_gap=run.live)

    def write_batch(self, batch: WriteBatch, time_base: TimeBase) -> list[int]:
        """Returns the ids of the segments that were closed."""
        closed_ids = []
        if self.needs_downtime_gap and batch.first_segment:
            closed_ids += self.insert_downtime_gap(time_base.to_utc_us(batch.first_segment.start_s))
            self.needs_downtime_gap = False
        for segment in batch.ended:
            closed_ids.append(self._write_segment(segment, time_base, is_open=False))
        if batch.open:
            self._write_segment(batch.open, time_base, is_open=True)
        for block in batch.blocks.values():
            self._write_level_block(block, time_base)
        for detection in batch.detections.values():
            self._write_detection(detection, time_base)
        for clip in batch.clips:
            columns = {"clip": clip.name, "clip_withheld": clip.withheld_reason}
            update_row(self.connection, "detections", columns, uid=clip.detection_uid)
        for event in batch.events:
            time_us = time_base.to_utc_us(event.time_s)
            insert_event(self.connection, self.run_id, time_us, event.kind, event.value, event.detail)
        for message in batch.messages:
            enqueue_message(self.connection, self.run_id, message, time_base)
        return closed_ids

    def insert_gap(self, start_us: int, end_us: int, cause: str) -> int:
        duration_s = 0 if cause == GapCause.CLOCK_STEP else (end_us - start_us) / 1e6
        return self._insert_segment(
            start_us, {"end_us": end_us, "duration_s": duration_s, "label": GAP, "cause": cause}
        )

    def insert_downtime_gap(self, start_us: int) -> list[int]:
        """Fills the time between the source's previous run and `start_us`. Returns the gap's id, if there is one."""
        previous = self.connection.execute(
            """SELECT max(end_us) AS end_us FROM (
                   SELECT end_us FROM segments WHERE run_id = (
                       SELECT max(earlier.id) FROM runs AS earlier JOIN runs AS this USING (box, source, live)
                       WHERE this.id = ? AND earlier.id < this.id
                           AND EXISTS (SELECT 1 FROM segments WHERE run_id = earlier.id))
                   ORDER BY start_us DESC LIMIT 1)""",
            (self.run_id,),
        ).fetchone()
        end_us = previous["end_us"]
        if end_us is None or end_us >= start_us:
            return []
        if end_us < MIN_VALID_TIME_US <= start_us:  # the previous run's clock was never set
            return []
        self.downtime_gap_id = self.insert_gap(end_us, start_us, self.downtime_cause)
        return [self.downtime_gap_id]

    def _insert_segment(self, start_us: int, columns: dict[str, object]) -> int:
        fixed_columns = {"run_id": self.run_id, "start_us": start_us, "unpublished": self.is_publishing}
        return insert_row(self.connection, "segments", fixed_columns | columns)

    def _write_segment(self, segment: SegmentRecord, time_base: TimeBase, is_open: bool) -> int:
        levels = segment.levels
        columns: dict[str, object] = {
            "end_us": time_base.to_utc_us(segment.end_s),
            "duration_s": segment.duration_s,
            "label": segment.label,
            "confidence": segment.confidence,
            "cause": segment.cause,
            "laeq_dbfs": levels and levels.laeq_db,
            "lafmax_dbfs": levels and levels.lafmax_db,
            "l10_dbfs": levels and levels.l10_db,
            "l90_dbfs": levels and levels.l90_db,
            "clipped": levels and levels.clipped,
            "open": is_open,
        }
        # The open row is missing if the user has deleted it, and SQLite may have reused its id.
        segment_id = self.open_segment_id
        if not segment_id or not update_row(self.connection, "segments", columns, id=segment_id, run_id=self.run_id):
            segment_id = self._insert_segment(time_base.to_utc_us(segment.start_s), columns)
        self.open_segment_id = segment_id if is_open else None
        return segment_id

    def _write_level_block(self, block: LevelBlock, time_base: TimeBase) -> None:
        columns = {
            "start_us": time_base.to_utc_us(block.start_s),
            "end_us": time_base.to_utc_us(block.end_s),
            "seconds": block.seconds,
        }
        is_update = block.start_s == self.last_block_start_s
        if not is_update or not update_row(
            self.connection, "levels", columns, id=self.last_block_id, run_id=self.run_id
        ):
            self.last_block_id = insert_row(self.connection, "levels", columns | {"run_id": self.run_id})
            self.last_block_start_s = block.start_s
        for kind, data in block.series.items():
            series_columns = {"level_id": self.last_block_id, "kind": kind, "data": data}
            conflict = "ON CONFLICT (level_id, kind) DO UPDATE SET data = excluded.data"
            insert_row(self.connection, "level_series", series_columns, conflict)

    def _write_detection(self, detection: DetectionRecord, time_base: TimeBase) -> None:
        columns = {
            "start_us": time_base.to_utc_us(detection.start_s),
            "end_us": time_base.to_utc_us(detection.end_s),
            "label": detection.label,
            "confidence": detection.confidence,
            "open": detection.is_open,
            "laeq_dbfs": detection.laeq_dbfs,
            "lafmax_dbfs": detection.lafmax_dbfs,
            "exposure_dbfs": detection.exposure_dbfs,
            "residual_dbfs": detection.residual_dbfs,
            "impulse_count": detection.impulse_count,
            "clipped": detection.clipped,
        }
        if not update_row(self.connection, "detections", columns, uid=detection.uid):
            insert_row(self.connection, "detections", columns | {"uid": detection.uid, "run_id": self.run_id})


def insert_run(connection: sqlite3.Connection, run: Run, batch: WriteBatch, time_base: TimeBase) -> int:
    """Inserts a complete run and returns its id. Neither begins nor commits a transaction."""
    writer = RunWriter.create_run(connection, run, time_base)
    writer.write_batch(batch, time_base)
    return writer.run_id
