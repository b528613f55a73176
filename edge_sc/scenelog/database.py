"""Connections to the scene log's SQLite file. Stored times are microseconds since 1970, UTC."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

from edge_sc.errors import StorageError
from edge_sc.formats.atomic_write import PRIVATE_FILE_MODE
from edge_sc.formats.directories import create_private_directory
from edge_sc.scenelog.schema import SCHEMA_VERSION, emulate_current_schema, migrate_schema, read_schema_version

MIN_VALID_TIME_US = 1_262_304_000 * 10**6  # 2010-01-01; an earlier time comes from a clock that was never set
BUSY_TIMEOUT_S = 2.0
SIDECAR_SUFFIXES = ("-shm", "-wal")
MAX_IDLE_WAL_BYTES = 4 * 2**20  # SQLite truncates the WAL to this size after a checkpoint
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def to_us(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def from_us(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)


def escape_surrogates(text: str) -> str:
    """SQLite stores UTF-8, but a file name may contain bytes that Python decoded as lone surrogates."""
    return text.encode(errors="backslashreplace").decode()


def is_corruption_error(error: BaseException) -> bool:
    """Python raises the base class itself only for SQLITE_CORRUPT and SQLITE_NOTADB."""
    return type(error) is sqlite3.DatabaseError


def get_sidecar_path(path: Path, suffix: str) -> Path:
    """SQLite puts the WAL and its index beside the target of a symbolic link."""
    target = Path(os.path.realpath(path))
    return target.with_name(target.name + suffix)


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Raises SQLite and file errors as a `StorageError` that names `path`."""
    if path.is_dir():
        raise StorageError(f"{path} is a directory; name a file in it, such as scenes.db")
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        if isinstance(error, OSError) and not error.filename:  # raised by printing the rows, not by the log
            raise
        advice = "; `sqlite3 FILE .recover` can extract the intact rows" if is_corruption_error(error) else ""
        raise StorageError(f"cannot use the scene log {path}: {error}{advice}") from error


def _connect_with_parameters(path: Path, uri_parameters: str, locking_mode: str = "NORMAL") -> sqlite3.Connection:
    uri = f"{path.resolve().as_uri()}?{uri_parameters}"
    connection = sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, uri=True, check_same_thread=False)
    try:
        connection.row_factory = sqlite3.Row
        connection.execute(f"PRAGMA locking_mode = {locking_mode}")
        connection.execute("PRAGMA schema_version")  # the first read opens the WAL and its index
    except BaseException:
        connection.close()
        raise
    return connection


def connect_read_only(path: Path) -> sqlite3.Connection:
    """Connects without checking the format. Works on a read-only or full file system."""
    try:
        return _connect_with_parameters(path, "mode=ro")
    except sqlite3.OperationalError as error:
        if "locked" in str(error):
            raise
    # SQLite could not create the shared WAL index. So no writer has the log open, and locks are unnecessary.
    wal_path = get_sidecar_path(path, "-wal")
    if wal_path.exists() and wal_path.stat().st_size:
        return _connect_with_parameters(path, "mode=ro&vfs=unix-none", locking_mode="EXCLUSIVE")  # index on the heap
    return _connect_with_parameters(path, "mode=ro&immutable=1")


@contextmanager
def open_read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Opens a log of any supported format with the tables of the current one. The file is not modified."""
    if not path.is_file():
        raise StorageError(f"there is no scene log at {path}; `edge-sc daemon` writes one")
    with translate_sqlite_errors(path), closing(connect_read_only(path)) as connection:
        version = read_schema_version(connection, path)
        if version < SCHEMA_VERSION:
            emulate_current_schema(connection, version)
        yield connection


def _restrict_permissions(path: Path) -> None:
    for file in (path, *(get_sidecar_path(path, suffix) for suffix in SIDECAR_SUFFIXES)):
        with suppress(OSError):  # absent, owned by another user, or on a file system without permissions
            file.chmod(PRIVATE_FILE_MODE)


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Opens a log, creating or migrating it as needed. A created or migrated log is private to its owner."""
    create_private_directory(path.parent)
    if not path.exists():
        path.touch(PRIVATE_FILE_MODE)  # SQLite gives the WAL and its index the same mode
    connection = _connect_with_parameters(path, "mode=rw")
    try:
        version = read_schema_version(connection, path)
        connection.execute("PRAGMA journal_mode = WAL")  # readers never block the writer
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA journal_size_limit = {MAX_IDLE_WAL_BYTES}")
        if version < SCHEMA_VERSION:
            _restrict_permissions(path)
            migrate_schema(connection, path)
            with suppress(sqlite3.OperationalError):  # on a full disk the migration stays in the WAL
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def open_transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Opens a log for one write transaction, which commits unless the block raises."""
    with translate_sqlite_errors(path), closing(open_for_writing(path)) as connection, connection:
        connection.execute("BEGIN IMMEDIATE")
        yield connection


def _escape_values(columns: Mapping[str, object]) -> list[object]:
    return [escape_surrogates(value) if isinstance(value, str) else value for value in columns.values()]


def insert_row(connection: sqlite3.Connection, table: str, columns: Mapping[str, object], conflict: str = "") -> int:
    """Returns the new row's id. `conflict` is an optional `ON CONFLICT` clause."""
    placeholders = ", ".join("?" * len(columns))
    statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders}) {conflict}"
    return connection.execute(statement, _escape_values(columns)).lastrowid or 0


def update_row(connection: sqlite3.Connection, table: str, columns: Mapping[str, object], **key: object) -> bool:
    """Sets `columns` in the row whose columns equal `key`, and returns whether that row exists."""
    assignments = ", ".join(f"{name} = ?" for name in columns)
    condition = " AND ".join(f"{name} = ?" for name in key)
    statement = f"UPDATE {table} SET {assignments} WHERE {condition}"
    return connection.execute(statement, _escape_values(columns) + _escape_values(key)).rowcount > 0
