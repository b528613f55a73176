"""The `delete` command."""

import shutil
import time
from datetime import datetime, timedelta, timezone

import pytest

from edge_sc.errors import UserError
from edge_sc.scenelog.database import open_transaction
from edge_sc.scenelog.deletion import DeletionQuery, delete_rows, preview_deletion
from edge_sc.scenelog.reader import read_log
from tests.offline.test_archive import FORMAT_1_LOG, NOON, count_level_seconds, read_durations_s, update_archive
from tests.support.helpers import RATE, run_failing_cli, run_jsonl
from tests.support.recordings import write_wav


@pytest.fixture
def log_path(tmp_path, demo):
    samples = demo[16 * RATE : 24 * RATE].copy()
    samples[3 * RATE : 5 * RATE] *= 1.5
    for prefix in ("POND", "ROAD"):
        write_wav(tmp_path / "card" / f"{prefix}_20200101_120000Z.wav", samples)
    update_archive(tmp_path / "a.db", tmp_path / "card")
    return tmp_path / "a.db"


def test_rows_are_only_listed_without_yes(log_path):
    (row,) = run_jsonl("delete", "--db", log_path, "--box", "POND")
    assert (row["box"], row["source"], row["duration_s"]) == ("POND", "recordings", 8)
    assert read_durations_s(log_path) == {"POND": 8, "ROAD": 8}
    assert run_jsonl("delete", "--db", log_path, "--box", "POND", "--yes") == [row]
    assert read_durations_s(log_path) == {"ROAD": 8}
    assert b"POND_" not in log_path.read_bytes()


def test_span_is_cut_out_of_rows_and_a_rerun_restores_it(log_path):
    delete_rows(log_path, DeletionQuery(["POND"], since=NOON + timedelta(seconds=3), until=NOON + timedelta(seconds=6)))
    before, whole, after = sorted(read_log(log_path), key=lambda row: (row.start, row.box))
    assert [(row.box, row.start.second, row.duration_s) for row in (before, after)] == [("POND", 0, 3), ("POND", 6, 2)]
    assert max(before.lafmax_db, after.lafmax_db) < whole.lafmax_db - 2
    assert count_level_seconds(log_path) == 13
    assert update_archive(log_path, log_path.parent / "card") == {"POND_20200101_120000Z.wav"}
    assert read_durations_s(log_path) == {"POND": 8, "ROAD": 8}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "select the rows"),
        (["--box", "pond"], "choose from: POND, ROAD"),
        (["--source", ""], "choose from: recordings"),
        (["--since", ""], "cannot read the time"),
        (["--since", "today", "--until", "yesterday"], "must be before"),
    ],
)
def test_invalid_selection_deletes_nothing(log_path, arguments, message):
    assert message in run_failing_cli("delete", "--db", log_path, "--yes", *arguments)
    assert read_durations_s(log_path) == {"POND": 8, "ROAD": 8}


def test_format_1_log_is_unchanged_by_a_preview_and_can_be_emptied(tmp_path):
    path = shutil.copyfile(FORMAT_1_LOG, tmp_path / "a.db")
    query = DeletionQuery(until=datetime(2100, 1, 1, tzinfo=timezone.utc))
    assert sum(summary.segment_count for summary in preview_deletion(path, query)) == len(list(read_log(path)))
    assert path.read_bytes() == FORMAT_1_LOG.read_bytes()
    delete_rows(path, query)
    assert list(read_log(path)) == []
    assert count_level_seconds(path) == 0


def test_span_that_a_daemon_is_writing_is_refused(log_path):
    with open_transaction(log_path) as connection:
        connection.execute("UPDATE runs SET live = 1")
        connection.execute("UPDATE levels SET end_us = ?", (time.time_ns() // 1000,))
    with pytest.raises(UserError, match="a daemon is writing"):
        delete_rows(log_path, DeletionQuery(["POND"]))
    assert read_durations_s(log_path) == {"POND": 8, "ROAD": 8}
