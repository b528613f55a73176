"""The scene log's tables and their migrations. docs/log.md describes the format.

A new log is created by applying every migration to an empty database, so new and migrated logs are identical.
A migration must not rewrite or index `segments`, `levels` or `detections`: its duration must not depend on their size.
"""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edge_sc.errors import StorageError
from edge_sc.formats.urls import redact_source_name

APPLICATION_ID = int.from_bytes(b"edsc", "big")
HOUR_US = 3600 * 10**6
DAY_US = 24 * HOUR_US
# Rows longer than this are in a partial index, so that a time range query can bound `start_us` on both sides.
LONG_ROW_US = HOUR_US
# The tables whose rows have `id`, `run_id`, `start_us` and `end_us`, and an index on (run_id, start_us).
TIMED_TABLES = ("segments", "levels", "detections")

# `{db}` is `main` in a migration, and `temp` when a reader presents an older log in the current format.
_RUNS = (
    """CREATE TABLE {db}.runs (
        id INTEGER PRIMARY KEY,
        uid TEXT NOT NULL UNIQUE,
        box TEXT NOT NULL,
        source TEXT NOT NULL,
        file TEXT,
        model TEXT NOT NULL,
        backend TEXT NOT NULL,
        precision TEXT NOT NULL,
        backend_reason TEXT NOT NULL,
        live INTEGER NOT NULL,
        time_source TEXT NOT NULL,
        boot_id TEXT,
        clock_offset_us INTEGER NOT NULL
    )""",
)
_SEGMENTS = (
    """CREATE TABLE {db}.segments (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs (id),
        start_us INTEGER NOT NULL,
        end_us INTEGER NOT NULL,
        duration_s REAL NOT NULL,
        label TEXT NOT NULL,
        confidence REAL,
        cause TEXT,
        laeq_dbfs REAL,
        lafmax_dbfs REAL,
        l10_dbfs REAL,
        l90_dbfs REAL,
        clipped INTEGER,
        open INTEGER NOT NULL DEFAULT 0,
        unpublished INTEGER NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX {db}.segments_by_start ON segments (start_us)",
    "CREATE INDEX {db}.segments_by_run ON segments (run_id, start_us)",
    f"CREATE INDEX {{db}}.long_segments ON segments (start_us) WHERE end_us - start_us > {LONG_ROW_US}",
    "CREATE INDEX {db}.segments_to_publish ON segments (id) WHERE unpublished",
)
_LEVELS = (
    """CREATE TABLE {db}.levels (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs (id),
        start_us INTEGER NOT NULL,
        end_us INTEGER NOT NULL,
        seconds BLOB NOT NULL
    )""",
    "CREATE INDEX {db}.levels_by_run ON levels (run_id, start_us)",
)
_EVENTS = (
    """CREATE TABLE {db}.events (
        run_id INTEGER NOT NULL REFERENCES runs (id),
        time_us INTEGER NOT NULL,
        kind TEXT NOT NULL,
        value REAL,
        detail TEXT NOT NULL
    )""",
)
_CALIBRATIONS = (
    """CREATE TABLE {db}.calibrations (
        box TEXT NOT NULL,
        source TEXT NOT NULL,
        from_us INTEGER NOT NULL,
        measured_us INTEGER NOT NULL,
        reference_db REAL NOT NULL,
        offset_db REAL NOT NULL
    )""",
)
_CORRECTIONS = (
    """CREATE TABLE {db}.corrections (
        uid TEXT PRIMARY KEY,
        box TEXT NOT NULL,
        source TEXT NOT NULL,
        from_us INTEGER NOT NULL,
        to_us INTEGER NOT NULL,
        correct_label TEXT NOT NULL
    )""",
    "CREATE INDEX {db}.corrections_by_end ON corrections (box, source, to_us)",
)

_DETECTIONS = (
    """CREATE TABLE {db}.detections (
        id INTEGER PRIMARY KEY,
        uid TEXT NOT NULL UNIQUE,
        run_id INTEGER NOT NULL REFERENCES runs (id),
        start_us INTEGER NOT NULL,
        end_us INTEGER NOT NULL,
        label TEXT NOT NULL,
        confidence REAL NOT NULL,
        open INTEGER NOT NULL DEFAULT 0,
        laeq_dbfs REAL,
        lafmax_dbfs REAL,
        exposure_dbfs REAL,
        residual_dbfs REAL,
        impulse_count INTEGER,
        clipped INTEGER,
        clip TEXT,
        clip_withheld TEXT,
        review TEXT CHECK (review IN ('confirmed', 'rejected', 'relabelled')),
        corrected_label TEXT,
        reviewed_us INTEGER
    )""",
    "CREATE INDEX {db}.detections_by_start ON detections (start_us, confidence, run_id)",
    "CREATE INDEX {db}.detections_by_run ON detections (run_id, start_us)",
    """CREATE INDEX {db}.detections_by_label
        ON detections (ifnull(corrected_label, label), start_us, confidence, run_id)""",
    "CREATE INDEX {db}.detections_by_confidence ON detections (confidence, start_us, run_id)",
    f"CREATE INDEX {{db}}.long_detections ON detections (start_us) WHERE end_us - start_us > {LONG_ROW_US}",
    "CREATE INDEX {db}.open_detections ON detections (id) WHERE open",
    "CREATE INDEX {db}.reviewed_detections ON detections (review, start_us) WHERE review IS NOT NULL",
    "CREATE INDEX {db}.detections_with_clip ON detections (start_us) WHERE clip IS NOT NULL",
    "CREATE INDEX {db}.detections_by_clip ON detections (clip) WHERE clip IS NOT NULL",
)


def _format_count_update(row: str, increment: int) -> str:
    """Trigger SQL that adds `increment` to the count that includes `row`, which is `new` or `old`."""
    offset_us = f"(({row}.start_us % {HOUR_US} + {HOUR_US}) % {HOUR_US})"
    counts = ", ".join(f"{increment} * ({offset_us} / {HOUR_US // 4} = {quarter})" for quarter in range(4))
    sums = ", ".join(f"count_{minute} = count_{minute} + excluded.count_{minute}" for minute in (0, 15, 30, 45))
    return f"""
        INSERT INTO detection_counts (hour_us, run_id, label, count_0, count_15, count_30, count_45)
        SELECT {row}.start_us - {offset_us}, {row}.run_id, ifnull({row}.corrected_label, {row}.label), {counts}
        WHERE {row}.review IS NOT 'rejected'
        ON CONFLICT (hour_us, run_id, label) DO UPDATE SET {sums};
        DELETE FROM detection_counts
        WHERE hour_us = {row}.start_us - {offset_us} AND run_id = {row}.run_id
            AND count_0 + count_15 + count_30 + count_45 = 0;"""


# Onsets per UTC hour, split into quarters because some time zones are offset by 30 or 45 minutes.
_DETECTION_COUNTS = (
    """CREATE TABLE {db}.detection_counts (
        hour_us INTEGER NOT NULL,
        run_id INTEGER NOT NULL,
        label TEXT NOT NULL,
        count_0 INTEGER NOT NULL,
        count_15 INTEGER NOT NULL,
        count_30 INTEGER NOT NULL,
        count_45 INTEGER NOT NULL,
        PRIMARY KEY (hour_us, run_id, label)
    ) WITHOUT ROWID""",
)
_LEVEL_SERIES = (
    """CREATE TABLE {db}.level_series (
        level_id INTEGER NOT NULL REFERENCES levels (id),
        kind TEXT NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (level_id, kind)
    )""",
)
_OUTBOX = (
    """CREATE TABLE {db}.outbox (
        id INTEGER PRIMARY KEY,
        sink TEXT NOT NULL,
        event_uid TEXT NOT NULL,
        run_id INTEGER NOT NULL,
        segment_id INTEGER,
        payload TEXT,
        attempt_count INTEGER NOT NULL DEFAULT 0,
        next_attempt_us INTEGER,
        expires_us INTEGER,
        UNIQUE (sink, event_uid),
        CHECK ((segment_id IS NULL) != (payload IS NULL))
    )""",
    "CREATE INDEX {db}.outbox_by_sink ON outbox (sink, id)",
    "CREATE INDEX {db}.outbox_by_expiry ON outbox (expires_us) WHERE expires_us IS NOT NULL",
    "CREATE INDEX {db}.outbox_by_segment ON outbox (segment_id) WHERE segment_id IS NOT NULL",
)
_EXCLUSIONS = (
    """CREATE TABLE {db}.exclusions (
        uid TEXT PRIMARY KEY,
        box TEXT NOT NULL,
        source TEXT NOT NULL,
        from_us INTEGER NOT NULL,
        to_us INTEGER NOT NULL,
        reason TEXT NOT NULL
    )""",
    "CREATE INDEX {db}.exclusions_by_end ON exclusions (box, source, to_us)",
)
_RECORDINGS = (
    """CREATE TABLE {db}.recordings (
        run_id INTEGER PRIMARY KEY REFERENCES runs (id),
        directory TEXT NOT NULL,
        stem TEXT NOT NULL,
        recorder TEXT,
        timezone TEXT,
        start_us INTEGER NOT NULL,
        end_us INTEGER NOT NULL,
        is_complete INTEGER,
        analysis_key TEXT NOT NULL,
        original_rows BLOB
    )""",
    "CREATE INDEX {db}.recordings_by_start ON recordings (start_us)",
    "CREATE INDEX {db}.recordings_by_duration ON recordings (end_us - start_us)",
    "CREATE INDEX {db}.recordings_by_stem ON recordings (stem)",
)
# A cache: `rollups.py` writes all sources of a UTC day together, and triggers delete a day when its inputs change.
_DAY_ROLLUPS = (
    """CREATE TABLE {db}.day_rollups (
        day_us INTEGER NOT NULL,
        box TEXT NOT NULL,
        source TEXT NOT NULL,
        labels TEXT NOT NULL,
        levels BLOB NOT NULL,
        durations BLOB NOT NULL,
        PRIMARY KEY (day_us, box, source)
    )""",
)


def _format_rollup_deletion(start_us: str, end_us: str) -> str:
    """Trigger SQL that deletes the rollups of the days that overlap a span. The arguments are SQL expressions."""
    return f"DELETE FROM day_rollups WHERE day_us > {start_us} - {DAY_US} AND day_us < {end_us};"


def _format_rollup_triggers(table: str, start: str, end: str, content: str) -> tuple[str, ...]:
    """`start` and `end` are the time columns of `table`, and `content` the other columns that a rollup depends on."""
    delete_old = _format_rollup_deletion(f"old.{start}", f"old.{end}")
    delete_new = _format_rollup_deletion(f"new.{start}", f"new.{end}")
    delete_growth = _format_rollup_deletion(f"min(old.{end}, new.{end})", f"max(old.{end}, new.{end})")
    is_changed = " OR ".join(f"old.{column} IS NOT new.{column}" for column in (start, *content.split()))
    return (
        f"CREATE TRIGGER invalidate_on_{table}_insert AFTER INSERT ON {table} BEGIN {delete_new} END",
        f"CREATE TRIGGER invalidate_on_{table}_delete AFTER DELETE ON {table} BEGIN {delete_old} END",
        f"""CREATE TRIGGER invalidate_on_{table}_update AFTER UPDATE ON {table} WHEN {is_changed}
            BEGIN {delete_old} {delete_new} END""",
        # An open segment may grow for days, and leaves its earlier days valid.
        f"""CREATE TRIGGER invalidate_on_{table}_growth AFTER UPDATE OF {end} ON {table} WHEN old.{end} != new.{end}
            BEGIN {delete_growth} END""",
    )


_RUN_START_SQL = "(SELECT min(start_us) FROM segments WHERE run_id = new.id)"
_RUN_END_SQL = "(SELECT max(end_us) FROM segments WHERE run_id = new.id)"
_ROLLUP_TRIGGERS = (
    *_format_rollup_triggers("segments", "start_us", "end_us", "run_id label cause"),
    *_format_rollup_triggers("levels", "start_us", "end_us", "run_id seconds"),
    *_format_rollup_triggers("corrections", "from_us", "to_us", "box source correct_label"),
    f"""CREATE TRIGGER invalidate_on_runs_update AFTER UPDATE OF box, source ON runs
        BEGIN {_format_rollup_deletion(_RUN_START_SQL, _RUN_END_SQL)} END""",
)
_FORMAT_2_INDEXES_AND_TRIGGERS = (
    "CREATE INDEX events_by_run ON events (run_id, time_us)",
    "CREATE INDEX runs_by_source ON runs (box, source)",
    f"CREATE TRIGGER count_inserted_detection AFTER INSERT ON detections BEGIN {_format_count_update('new', 1)} END",
    f"CREATE TRIGGER count_deleted_detection AFTER DELETE ON detections BEGIN {_format_count_update('old', -1)} END",
    f"""CREATE TRIGGER count_updated_detection AFTER UPDATE ON detections
        WHEN (old.start_us, old.run_id, old.label, old.review, old.corrected_label)
            IS NOT (new.start_us, new.run_id, new.label, new.review, new.corrected_label)
        BEGIN {_format_count_update("old", -1)} {_format_count_update("new", 1)} END""",
    """CREATE TRIGGER delete_level_series AFTER DELETE ON levels
        BEGIN DELETE FROM level_series WHERE level_id = old.id; END""",
    """CREATE TRIGGER delete_segment_messages AFTER DELETE ON segments
        BEGIN DELETE FROM outbox WHERE segment_id = old.id; END""",
)
_TABLES_WITH_SOURCE_NAMES = {"runs": _RUNS, "calibrations": _CALIBRATIONS, "corrections": _CORRECTIONS}


def _execute_statements(connection: sqlite3.Connection, statements: tuple[str, ...], db: str) -> None:
    for statement in statements:
        connection.execute(statement.format(db=db))


def _replace_legacy_source_names(connection: sqlite3.Connection, db: str) -> None:
    """Format 1 named a stream by its URL, whose path and query may hold secrets."""
    query = " UNION ".join(f"SELECT source FROM {table}" for table in _TABLES_WITH_SOURCE_NAMES)
    names = [row["source"] for row in connection.execute(query)]
    renames = [{"old": name, "new": redact_source_name(name)} for name in names]
    renames = [rename for rename in renames if rename["old"] != rename["new"]]
    if not renames:
        return
    if db == "temp":
        for table, statements in (_TABLES_WITH_SOURCE_NAMES | {"events": _EVENTS}).items():
            _execute_statements(connection, statements, db)
            connection.execute(f"INSERT INTO temp.{table} SELECT * FROM main.{table} ORDER BY rowid")
    # A diagnostic record of such a source may quote the URL in any form, so its text is dropped.
    connection.executemany(
        f"""UPDATE {db}.events SET detail = :new
            WHERE instr(detail, ':/') AND run_id IN (SELECT id FROM runs WHERE source = :old)""",
        renames,
    )
    for table in _TABLES_WITH_SOURCE_NAMES:
        connection.executemany(f"UPDATE {db}.{table} SET source = :new WHERE source = :old", renames)


@dataclass(frozen=True)
class Migration:
    """The step from one format version to the next."""

    tables: tuple[str, ...]  # statements that create new tables and their indexes, with a `{db}` placeholder
    write_statements: tuple[str, ...] = ()  # indexes on existing tables, and triggers; readers do without them
    convert_rows: Callable[[sqlite3.Connection, str], None] | None = None  # called with the connection and `db`


MIGRATIONS = (
    Migration(_RUNS + _SEGMENTS + _LEVELS + _EVENTS + _CALIBRATIONS + _CORRECTIONS),
    Migration(
        _DETECTIONS + _DETECTION_COUNTS + _LEVEL_SERIES + _OUTBOX + _EXCLUSIONS + _RECORDINGS + _DAY_ROLLUPS,
        _FORMAT_2_INDEXES_AND_TRIGGERS + _ROLLUP_TRIGGERS,
        _replace_legacy_source_names,
    ),
)
SCHEMA_VERSION = len(MIGRATIONS)


def read_schema_version(connection: sqlite3.Connection, path: Path) -> int:
    """Returns 0 for an empty database. Raises `StorageError` for another program's database or a newer format."""
    header = connection.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) AS object_count
           FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    if not header["object_count"]:
        return 0
    if header["application_id"] != APPLICATION_ID:
        raise StorageError(f"{path} is another program's database, not a scene log; choose another --db")
    if header["user_version"] > SCHEMA_VERSION:
        raise StorageError(f"{path} has log format {header['user_version']}; upgrade edge-sc to open it")
    return header["user_version"]


def migrate_schema(connection: sqlite3.Connection, path: Path) -> None:
    """Upgrades the file to `SCHEMA_VERSION` in one transaction, so a failure or a kill leaves the old format."""
    connection.execute("PRAGMA secure_delete = ON")  # replaced source names must not remain in free space
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        # Read under the write lock: another process may have migrated the file since it was opened.
        for migration in MIGRATIONS[read_schema_version(connection, path) :]:
            _execute_statements(connection, migration.tables, "main")
            if migration.convert_rows:
                migration.convert_rows(connection, "main")
            _execute_statements(connection, migration.write_statements, "main")
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def emulate_current_schema(connection: sqlite3.Connection, version: int) -> None:
    """Presents a read-only log of format `version` in the current format, through in-memory temporary tables."""
    connection.execute("PRAGMA temp_store = MEMORY")
    with connection:
        for migration in MIGRATIONS[version:]:
            _execute_statements(connection, migration.tables, "temp")
            if migration.convert_rows:
                migration.convert_rows(connection, "temp")
