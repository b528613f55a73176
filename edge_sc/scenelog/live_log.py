"""The log as a long-running process writes it: the file may be moved, deleted or corrupted at any time."""

import logging
import os
import sqlite3
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from edge_sc.errors import StorageError
from edge_sc.labels import GapCause
from edge_sc.scenelog.calibrations import Calibration, CalibrationLookup, insert_calibration, read_calibrations
from edge_sc.scenelog.database import (
    MAX_IDLE_WAL_BYTES,
    SIDECAR_SUFFIXES,
    connect_read_only,
    get_sidecar_path,
    is_corruption_error,
    open_for_writing,
)
from edge_sc.scenelog.detections import DetectionRow, read_detections_by_id
from edge_sc.scenelog.outbox import (
    DeliveryResult,
    delete_expired_messages,
    export_messages,
    import_messages,
    release_held_messages,
)
from edge_sc.scenelog.reader import LogRow, read_segments_by_id
from edge_sc.scenelog.records import Run, TimeBase, WriteBatch
from edge_sc.scenelog.rollups import try_update_rollups
from edge_sc.scenelog.schema import read_schema_version
from edge_sc.scenelog.writer import LogWriter, close_abandoned_rows

_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
# Closing an ordinary descriptor would release the POSIX locks of every connection in this process.
_IDENTITY_FLAG = getattr(os, "O_PATH", os.O_RDONLY)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveLogOptions:
    max_blocking_check_bytes: int = 4 * 2**20  # a larger file has its integrity checked in the background
    writes_per_checkpoint: int = 200  # about ten minutes; fewer if the WAL is large


def is_corrupt(connection: sqlite3.Connection) -> bool:
    """Reads the entire file."""
    try:
        return connection.execute("PRAGMA integrity_check(1)").fetchone()["integrity_check"] != "ok"
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise
        return True


def quarantine_log(path: Path) -> Path:
    """Renames a corrupt log and its sidecar files to an unused name, and returns it."""
    with path.open("rb") as file:
        if path.suffix.lower() not in _DATABASE_SUFFIXES and file.read(6) != b"SQLite":
            raise StorageError(f"{path} is not a scene log; choose another --db")
    path = path.resolve()
    candidates = (path.with_stem(f"{path.stem}.damaged-{number}") for number in count(1))
    new_path = next(candidate for candidate in candidates if not candidate.exists())
    for suffix in (*SIDECAR_SUFFIXES, ""):
        with suppress(FileNotFoundError):
            get_sidecar_path(path, suffix).rename(get_sidecar_path(new_path, suffix))
    return new_path


class _BackgroundIntegrityCheck:
    def __init__(self, path: Path) -> None:
        self.has_failed = False
        self._connection = connect_read_only(path)
        self._thread = threading.Thread(target=self._check_integrity, name="log-integrity-check", daemon=True)
        self._thread.start()

    def _check_integrity(self) -> None:
        with suppress(sqlite3.Error), closing(self._connection):  # cancelled, or an I/O error that the writer reports
            self.has_failed = is_corrupt(self._connection)

    def cancel(self) -> None:
        while self._thread.is_alive():
            with suppress(sqlite3.ProgrammingError):  # the thread has just closed the connection
                self._connection.interrupt()
            self._thread.join(0.01)


class LiveLog:
    """Writes to whichever file is at `path`, and starts a new one when that is gone or corrupt. Not thread-safe.

    Methods raise `sqlite3.Error`, `OSError` or `StorageError`, and can then be called again.
    """

    def __init__(
        self,
        path: Path,
        segment_sinks: Sequence[str] = (),
        downtime_cause: str = GapCause.NOT_RUNNING,
        options: LiveLogOptions | None = None,
    ) -> None:
        """`segment_sinks` and `downtime_cause` are as for `LogWriter`."""
        self.path = path
        self._downtime_cause = downtime_cause
        self._segment_sinks = segment_sinks
        self._options = options or LiveLogOptions()
        self._writer: LogWriter | None = None
        self._descriptor = -1  # identifies the open file, whatever its name becomes
        self._integrity_check: _BackgroundIntegrityCheck | None = None
        self._is_corrupt = False
        self._calibrations: list[Calibration] = []  # copied into a new file
        self._exported_messages: list[dict[str, object]] = []  # the previous file's outbox, until the next has it
        # The records that only the WAL holds. They are written again if the main file leaves without them.
        self._uncheckpointed: dict[Run, WriteBatch] = {}
        self._needs_replay = False
        self._write_count = 0  # since the last checkpoint
        self._needs_rollups = True
        self._time_base: TimeBase | None = None  # of the last write

    def get_offset_db(self, box: str, source: str, time_us: int) -> float | None:
        """Returns the source's calibration offset as of the last write, or None if it is uncalibrated."""
        return CalibrationLookup(self._calibrations)[box, source].get_offset_db(time_us)

    def open(self) -> LogWriter:
        """Opens, creates or migrates the file at `path`, unless it is open. The time does not depend on its size."""
        if self._integrity_check and self._integrity_check.has_failed:
            self._is_corrupt = True
        if self._writer and not self._is_at_path():
            self._release_moved_file(self._writer.connection)
        if self._is_corrupt:
            self._quarantine_file()
        if self._writer:
            return self._writer
        try:
            return self._connect()
        except sqlite3.DatabaseError as error:
            if not is_corruption_error(error):
                raise
        self._quarantine_file()
        return self._connect()

    def write_batches(
        self, batches: Mapping[Run, WriteBatch], time_base: TimeBase, delivery_results: Sequence[DeliveryResult] = ()
    ) -> list[LogRow]:
        """Writes everything or, if it raises, nothing. Returns the closed segments as the log now has them."""
        try:
            writer = self.open()
            if self._needs_replay:
                writer.write_batches(self._uncheckpointed, time_base)
                self._needs_replay = False
            closed_ids = writer.write_batches(batches, time_base, delivery_results)
        except sqlite3.DatabaseError as error:
            self._is_corrupt |= is_corruption_error(error)
            raise
        for run, batch in batches.items():
            self._uncheckpointed.setdefault(run, WriteBatch()).extend(batch)
        self._forget_delivered_messages(delivery_results)
        self._time_base = time_base
        self._write_count += 1
        if self._is_checkpoint_due():
            self._checkpoint_wal(writer.connection, "PASSIVE")
            # Also if a reader blocked the checkpoint: the buffer must stay bounded.
            self._uncheckpointed = {}
            self._write_count = 0
            self._needs_rollups = True
        try:
            self._calibrations = read_calibrations(writer.connection)
            return list(read_segments_by_id(writer.connection, closed_ids).values())
        except sqlite3.Error as error:  # the batches are committed, so the caller must not retry them
            self._is_corrupt |= is_corruption_error(error)
            return []

    def update_rollups(self) -> None:
        """Stores the dashboard's summary of at most one day, if one may be missing. Raises nothing."""
        if self._writer and self._needs_rollups:
            self._needs_rollups = bool(try_update_rollups(self._writer.connection, self.path, max_day_count=1))

    def read_detections(self, uids: Sequence[str]) -> dict[str, DetectionRow]:
        """Reads from the file of the last write. Returns nothing if that has become unreadable."""
        if self._writer and uids:
            with suppress(sqlite3.Error):
                return read_detections_by_id(self._writer.connection, uids)
        return {}

    def delete_expired_messages(self, now_us: int) -> int:
        """Returns the number of outbox messages that expired undelivered."""
        connection = self.open().connection
        with connection:
            return delete_expired_messages(connection, now_us)

    def close(self) -> None:
        try:
            if self._writer and self._time_base and not self._is_at_path():
                self._release_moved_file(self._writer.connection)
                if self._uncheckpointed or self._exported_messages:
                    self.write_batches({}, self._time_base)
        except (sqlite3.Error, OSError, StorageError) as error:
            logger.warning("Cannot write the last rows of the moved scene log to %s: %s", self.path, error)
        finally:
            self._disconnect()

    def _forget_delivered_messages(self, results: Sequence[DeliveryResult]) -> None:
        """Keeps a replay from sending them again."""
        keys = {(result.sink, result.event_uid) for result in results if result.retry_at_us is None}
        for batch in self._uncheckpointed.values() if keys else ():
            batch.messages = [message for message in batch.messages if (message.sink, message.event_uid) not in keys]

    def _is_at_path(self) -> bool:
        try:
            return os.path.samestat(self.path.stat(), os.fstat(self._descriptor))
        except OSError:
            return False

    def _is_checkpoint_due(self) -> bool:
        with suppress(OSError):  # the log has just been moved
            if get_sidecar_path(self.path, "-wal").stat().st_size > MAX_IDLE_WAL_BYTES:
                return True
        return self._write_count >= self._options.writes_per_checkpoint

    def _connect(self) -> LogWriter:
        size_bytes = self.path.stat().st_size if self.path.is_file() else 0
        is_large = size_bytes > self._options.max_blocking_check_bytes
        if size_bytes and not is_large:
            with closing(connect_read_only(self.path)) as connection:
                if read_schema_version(connection, self.path) and is_corrupt(connection):
                    raise sqlite3.DatabaseError("the integrity check failed")
        connection = open_for_writing(self.path)
        try:
            connection.execute("PRAGMA wal_autocheckpoint = 0")  # see `_is_checkpoint_due`
            with connection:
                close_abandoned_rows(connection)
                release_held_messages(connection)
                import_messages(connection, self._exported_messages)
                if not read_calibrations(connection):
                    for calibration in self._calibrations:
                        insert_calibration(connection, calibration)
            self._calibrations = read_calibrations(connection)
            self._checkpoint_wal(connection, "PASSIVE")
            if is_large:
                self._integrity_check = _BackgroundIntegrityCheck(self.path)
            self._descriptor = os.open(self.path, _IDENTITY_FLAG)
        except BaseException:
            connection.close()
            raise
        self._exported_messages = []
        self._writer = LogWriter(connection, self._segment_sinks, self._downtime_cause)
        return self._writer

    def _cancel_integrity_check(self) -> None:
        if self._integrity_check:
            self._integrity_check.cancel()
            self._integrity_check = None

    def _disconnect(self) -> None:
        self._cancel_integrity_check()
        if self._writer:
            with suppress(sqlite3.Error):
                self._writer.connection.close()
            os.close(self._descriptor)
            self._writer = None

    @staticmethod
    def _checkpoint_wal(connection: sqlite3.Connection, mode: str) -> bool:
        """Returns whether the main file now holds every committed row."""
        try:
            result = connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
        except sqlite3.Error:
            return False
        return not result["busy"] and result["log"] == result["checkpointed"]

    def _release_moved_file(self, connection: sqlite3.Connection) -> None:
        """`mv` leaves the WAL behind, so its rows go into the moved file or, failing that, into the next one."""
        self._cancel_integrity_check()
        is_renamed = os.fstat(self._descriptor).st_nlink > 0  # otherwise deleted, or copied to another file system
        with suppress(sqlite3.Error, ValueError):
            self._exported_messages += export_messages(connection)
        with suppress(sqlite3.Error), connection:
            close_abandoned_rows(connection)
        if self._checkpoint_wal(connection, "TRUNCATE") and is_renamed:
            self._uncheckpointed = {}
        self._needs_replay = True
        self._is_corrupt = False
        sidecar_paths = [get_sidecar_path(self.path, suffix) for suffix in SIDECAR_SUFFIXES]
        self._disconnect()
        if not self.path.exists():
            for sidecar_path in sidecar_paths:
                sidecar_path.unlink(missing_ok=True)
        logger.warning("The scene log %s was moved or deleted; continuing in a new file", self.path)

    def _quarantine_file(self) -> None:
        self._disconnect()
        with suppress(sqlite3.Error), closing(connect_read_only(self.path)) as connection:
            self._calibrations = read_calibrations(connection) or self._calibrations
        with suppress(sqlite3.Error, ValueError), closing(connect_read_only(self.path)) as connection:
            self._exported_messages += export_messages(connection)
        if self.path.exists():
            new_path = quarantine_log(self.path)
            logger.warning("The scene log was damaged. It is kept as %s, and a new one starts.", new_path)
        self._is_corrupt = False
        self._needs_replay = True
