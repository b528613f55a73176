"""Migrations, and reading logs that cannot or must not be written."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from edge_sc.errors import UserError
from edge_sc.formats.urls import redact_url
from edge_sc.scenelog.database import open_for_writing
from edge_sc.scenelog.reader import LogQuery, read_events, read_log
from edge_sc.scenelog.schema import APPLICATION_ID, SCHEMA_VERSION
from edge_sc.scenelog.writer import LogWriter
from tests.scenelog.support import (
    TIME_BASE,
    copy_format_1_log,
    create_batch,
    create_run,
    limit_file_size,
    read_spans_s,
    select_rows,
)

SECRET_URL = "http://camera.local/audio.cgi?loginuse=admin&loginpas=SECRET"
RENAME_SOURCE = f"""
    PRAGMA secure_delete = ON;
    UPDATE runs SET source = '{SECRET_URL}';
    UPDATE calibrations SET source = '{SECRET_URL}';
    UPDATE corrections SET source = '{SECRET_URL}';
    UPDATE events SET detail = '{SECRET_URL} at 16000 Hz';"""


def read_schema(path):
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        definitions = {name: " ".join(sql.split()) for name, sql in rows}
        return connection.execute("PRAGMA user_version").fetchone()[0], definitions


def test_migrated_log_has_the_schema_of_a_new_log_and_the_same_rows(tmp_path):
    path = copy_format_1_log(tmp_path)
    expected_rows = list(read_log(path))
    open_for_writing(path).close()
    open_for_writing(tmp_path / "new.db").close()
    assert read_schema(path) == read_schema(tmp_path / "new.db")
    assert read_schema(path)[0] == SCHEMA_VERSION
    assert list(read_log(path)) == expected_rows


def test_reading_format_1_shows_the_current_tables_and_modifies_nothing(tmp_path):
    path = copy_format_1_log(tmp_path, RENAME_SOURCE)
    original = path.read_bytes()
    for table in ("detections", "detection_counts", "outbox", "level_series", "exclusions", "recordings"):
        assert select_rows(path, f"SELECT * FROM {table}") == []
    assert len(list(read_log(path))) == 11
    assert path.read_bytes() == original


def test_migration_does_not_access_segments_or_levels(tmp_path, monkeypatch):
    path = copy_format_1_log(tmp_path, RENAME_SOURCE)
    accessed_names = set()
    connect = sqlite3.connect

    def record_access(action, first, second, _database, _trigger):
        if action != sqlite3.SQLITE_CREATE_TRIGGER:
            accessed_names.update((first, second))
        return sqlite3.SQLITE_OK

    def connect_with_authorizer(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_authorizer(record_access)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_with_authorizer)
    open_for_writing(path).close()
    assert "runs" in accessed_names
    assert not accessed_names & {"segments", "levels"}


def test_kill_during_migration_leaves_format_1_intact(tmp_path):
    path = copy_format_1_log(tmp_path, RENAME_SOURCE)
    expected_schema = read_schema(path)
    script = """
import os, pathlib, signal, sys
from edge_sc.scenelog import database, schema
schema.redact_source_name = lambda name: os.kill(os.getpid(), signal.SIGKILL)
database.open_for_writing(pathlib.Path(sys.argv[1]))"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert read_schema(path) == expected_schema
    open_for_writing(path).close()
    assert len(list(read_log(path))) == 11


def test_full_disk_during_migration_leaves_format_1_intact(tmp_path):
    path = copy_format_1_log(tmp_path)
    original = path.read_bytes()
    with pytest.raises(sqlite3.OperationalError), limit_file_size(40_000):  # the WAL fills up part-way
        open_for_writing(path)
    assert read_schema(path)[0] == 1
    assert path.read_bytes() == original
    open_for_writing(path).close()
    assert read_schema(path)[0] == SCHEMA_VERSION


@pytest.mark.parametrize("is_migrated", [False, True])
def test_secrets_in_format_1_source_names_are_hidden_and_calibrations_still_match(tmp_path, is_migrated):
    path = copy_format_1_log(tmp_path, RENAME_SOURCE)
    if is_migrated:
        open_for_writing(path).close()
        assert b"SECRET" not in path.read_bytes()
    rows = list(read_log(path, LogQuery(sources=[redact_url(SECRET_URL)])))
    assert len(rows) == 11
    assert rows[0].corrected_label == "blackbird"
    assert rows[-1].level_unit == "dB SPL"
    assert "SECRET" not in repr([rows, list(read_events(path, LogQuery()))])
    assert list(read_log(path, LogQuery(text="SECRET"))) == []


@pytest.mark.parametrize("is_new", [False, True])
def test_log_and_sidecar_files_are_private(tmp_path, is_new):
    path = tmp_path / "data/scenes.db" if is_new else copy_format_1_log(tmp_path)
    with closing(open_for_writing(path)):
        modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == dict.fromkeys(["scenes.db", "scenes.db-wal", "scenes.db-shm"], 0o600)


def test_closed_log_is_readable_on_a_full_disk(tmp_path):
    path = copy_format_1_log(tmp_path)
    with limit_file_size():
        rows = list(read_log(path))
    assert len(rows) == 11


def test_rows_in_the_wal_are_readable_on_a_full_disk(tmp_path):
    with closing(open_for_writing(tmp_path / "live.db")) as connection:
        LogWriter(connection).write_batches({create_run(): create_batch(0, 5)}, TIME_BASE)
        for suffix in ("", "-wal"):  # as after a power cut
            shutil.copy(tmp_path / f"live.db{suffix}", tmp_path / f"card.db{suffix}")
    files = [tmp_path / "card.db", tmp_path / "card.db-wal"]
    originals = [file.read_bytes() for file in files]
    with limit_file_size():
        spans = read_spans_s(tmp_path / "card.db")
    assert spans == [(0, 5, "rain")]
    assert [file.read_bytes() for file in files] == originals


def test_empty_file_reads_as_an_empty_log(tmp_path):
    (tmp_path / "log.db").touch()
    assert list(read_log(tmp_path / "log.db")) == []


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE recipes (name)", "another program"),
        (f"CREATE TABLE t (x); PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 99", "upgrade"),
    ],
)
def test_foreign_or_newer_database_is_refused_unmodified(tmp_path, script, message):
    path = tmp_path / "other.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    path.chmod(0o644)
    original = path.read_bytes()
    with pytest.raises(UserError, match=message):
        open_for_writing(path)
    with pytest.raises(UserError, match=message):
        list(read_log(path))
    assert path.read_bytes() == original
    assert path.stat().st_mode & 0o777 == 0o644
