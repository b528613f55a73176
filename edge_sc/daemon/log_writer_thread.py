"""The only thread that writes a scene log. Other threads submit records and never wait for the disk."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_sc.daemon.clock import Clock
from edge_sc.daemon.event_bus import EventBus
from edge_sc.daemon.events import DetectionEnded, DetectionStarted, MessagesCommitted, SegmentClosed
from edge_sc.daemon.log_files import DiskReserve, FailureMarker
from edge_sc.daemon.status import LogStatus, Status
from edge_sc.daemon.watchdog import Heartbeat
from edge_sc.daemon.write_buffer import WriteBuffer
from edge_sc.errors import StorageError, UserError
from edge_sc.labels import GapCause
from edge_sc.scenelog.database import translate_sqlite_errors
from edge_sc.scenelog.live_log import LiveLog
from edge_sc.scenelog.reader import LogRow
from edge_sc.scenelog.records import DetectionRecord, Run, WriteBatch

# Python 3.10 has no `sqlite_errorcode`, so errors are classified by their message.
_DISK_FULL_MESSAGES = ("disk is full", "disk I/O error", "No space left", "quota exceeded", "File too large")
_LOCKED_MESSAGE = "is locked"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LogWriterOptions:
    min_flush_interval_s: float = 1.0  # also the latency of a closed segment; an urgent message does not wait
    max_flush_interval_s: float = 3.0  # for open segments; longer, to spare an SD card
    max_buffered_segment_count: int = 100_000  # of all runs; the excess becomes a `log unwritable` gap
    shutdown_timeout_s: float = 45.0  # for another program's lock
    expiry_interval_s: float = 60.0  # between deletions of expired outbox messages


def _is_disk_full(error_message: str) -> bool:
    return any(message in error_message for message in _DISK_FULL_MESSAGES)


class LogWriterThread:
    def __init__(
        self,
        path: Path,
        runs: Sequence[Run],
        clock: Clock,
        status: Status,
        event_bus: EventBus,
        segment_sinks: Sequence[str] = (),
        free_disk_space: Callable[[], object] = lambda: None,
        options: LogWriterOptions | None = None,
    ) -> None:
        """Opens the log. A locked log or a full disk is retried later; any other failure raises."""
        self.path = path
        self._runs = runs
        self._clock = clock
        self._utc = status.utc
        self._event_bus = event_bus
        self._segment_sinks = segment_sinks
        self._open_detection_uids: set[str] = set()  # as committed
        self._free_disk_space = free_disk_space
        self._options = options or LogWriterOptions()
        self.buffer = WriteBuffer(self._options.max_buffered_segment_count // len(runs))
        self._log_status = LogStatus()
        status.logs.append(self._log_status)
        self._flush_event = threading.Event()
        self._urgent_event = threading.Event()
        self._is_stopping = False
        self._next_expiry_time_s = clock.get_time_s()
        self._reserve = DiskReserve(path)
        self._failure_marker = FailureMarker(path)
        downtime_cause = GapCause.LOG_UNWRITABLE if self._failure_marker.is_present else GapCause.NOT_RUNNING
        self._log = LiveLog(path, segment_sinks, downtime_cause)
        try:
            with translate_sqlite_errors(path):
                self._log.open()
        except (UserError, OSError) as error:
            if not _is_disk_full(str(error)) and _LOCKED_MESSAGE not in str(error):
                raise
        self._update_calibration_offsets()
        self._has_live_run = any(run.live for run in runs)
        if self._has_live_run:
            self._reserve.allocate()

    def submit_batch(self, run: Run, batch: WriteBatch) -> None:
        self.buffer.add_batch(run, batch)
        if any(message.is_urgent for message in batch.messages):
            self.request_flush()
        elif batch.ended or batch.messages or any(map(self._is_transition, batch.detections.values())):
            self._flush_event.set()

    def request_flush(self) -> None:
        """Makes the flush loop commit at once."""
        self._urgent_event.set()
        self._flush_event.set()

    def run_flush_loop(self, send_heartbeat: Heartbeat = lambda: None) -> None:
        options = self._options
        while not self._is_stopping:
            self._clock.wait_for_event(self._flush_event, options.max_flush_interval_s - options.min_flush_interval_s)
            self._clock.wait_for_event(self._urgent_event, options.min_flush_interval_s)
            self._flush_event.clear()
            self._urgent_event.clear()
            send_heartbeat()
            if self.flush_buffer():
                self._log.update_rollups()

    def stop_flush_loop(self) -> None:
        self._is_stopping = True
        self.request_flush()

    def flush_buffer(self) -> bool:
        """Returns whether it succeeded. After a failure the records stay buffered."""
        batches = self.buffer.take_batches()
        delivery_results = self.buffer.get_delivery_results()
        try:
            time_base = self._utc.update_time_base()
            with translate_sqlite_errors(self.path):
                self._delete_expired_messages()
                rows = self._log.write_batches(batches, time_base, delivery_results)
        except (UserError, OSError) as error:
            self.buffer.restore_batches(batches)
            self._handle_write_error(error)
            return False
        self.buffer.remove_delivery_results(len(delivery_results))
        if self._log_status.error:
            logger.info("The scene log is writable again")
        self._log_status.error = None
        if self._has_live_run and any(batch.first_segment for batch in batches.values()):
            self._failure_marker.remove()
        self._update_calibration_offsets()
        self._publish_events(batches, rows)
        return True

    def flush_before_exit(self) -> None:
        """Saves as much as possible, and raises StorageError if anything is lost. The flush loop must have ended."""
        self._reserve.release()
        deadline_s = self._clock.get_time_s() + self._options.shutdown_timeout_s
        while not self.flush_buffer():
            error_message = str(self._log_status.error)
            if _LOCKED_MESSAGE in error_message and self._clock.get_time_s() < deadline_s:
                continue  # SQLite's busy timeout paces the retries
            if _is_disk_full(error_message):
                self._flush_oldest_records()
            raise StorageError(f"{error_message}; the last segments are lost")

    def close(self) -> None:
        self._reserve.release()
        self._log.close()

    def _is_transition(self, detection: DetectionRecord) -> bool:
        return not detection.is_open or detection.uid not in self._open_detection_uids

    def _publish_events(self, batches: Mapping[Run, WriteBatch], closed_rows: Sequence[LogRow]) -> None:
        sinks = {message.sink for batch in batches.values() for message in batch.messages}
        sinks.update(self._segment_sinks if closed_rows else ())
        if sinks:
            self._event_bus.publish(MessagesCommitted(frozenset(sinks)))
        for row in closed_rows:
            self._event_bus.publish(SegmentClosed(source=row.source, row=row))
        for batch in batches.values():
            self._publish_detection_events(batch)

    def _publish_detection_events(self, batch: WriteBatch) -> None:
        uids = [uid for uid, detection in batch.detections.items() if self._is_transition(detection)]
        rows = self._log.read_detections(uids)
        for row in (rows[uid] for uid in uids if uid in rows):
            if row.id not in self._open_detection_uids:
                self._open_detection_uids.add(row.id)
                self._event_bus.publish(DetectionStarted(source=row.source, row=row))
            if not row.open:
                self._open_detection_uids.remove(row.id)
                self._event_bus.publish(DetectionEnded(source=row.source, row=row))

    def _flush_oldest_records(self) -> None:
        while self.buffer.halve_batches():
            if self.flush_buffer():
                return

    def _delete_expired_messages(self) -> None:
        if self._clock.get_time_s() < self._next_expiry_time_s:
            return
        expired_count = self._log.delete_expired_messages(self._utc.get_time_us())
        self._next_expiry_time_s = self._clock.get_time_s() + self._options.expiry_interval_s
        if expired_count:
            logger.warning("%d messages in the outbox expired before they could be delivered", expired_count)

    def _update_calibration_offsets(self) -> None:
        time_us = self._utc.get_time_us()
        offsets_db = {run.source: self._log.get_offset_db(run.box, run.source, time_us) for run in self._runs}
        self._log_status.calibration_offsets_db = offsets_db

    def _handle_write_error(self, error: Exception) -> None:
        message = f"cannot write the scene log {self.path}: {error.__cause__ or error}"
        if message != self._log_status.error:
            logger.warning("%s; buffering the segments and retrying", message)
        self._log_status.error = message
        if self._has_live_run:
            self._failure_marker.create()
        if _is_disk_full(message):
            self._free_disk_space()
