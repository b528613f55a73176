"""Reading and reviewing detections."""

import shutil
from contextlib import closing
from datetime import timedelta

import pytest

from edge_sc.errors import StorageError, UserError
from edge_sc.scenelog import reviews
from edge_sc.scenelog.database import open_for_writing
from edge_sc.scenelog.detections import DetectionQuery, read_detections
from edge_sc.scenelog.reader import LogQuery
from edge_sc.scenelog.records import DetectionRecord
from edge_sc.scenelog.reviews import REVIEW_STATES, Review, apply_reviews, review_detections
from edge_sc.scenelog.writer import LogWriter
from tests.scenelog.support import NOON, TIME_BASE, calibrate_source, copy_format_1_log, create_batch, create_run


def write_detections(path, run, span_s, *detections):
    """Each of `detections` is (uid, start_s, label, confidence), and lasts 2 s."""
    batch = create_batch(*span_s)
    for uid, start_s, label, confidence in detections:
        batch.detections[uid] = DetectionRecord(uid, start_s, start_s + 2, label, confidence, laeq_dbfs=-30.0)
    with closing(open_for_writing(path)) as connection:
        LogWriter(connection).write_batches({run: batch}, TIME_BASE)
    return path


def read_ids(paths, latest=None, **filters):
    return "".join(row.id for row in read_detections(paths, DetectionQuery(**filters), latest))


@pytest.fixture
def log_path(tmp_path):
    path = tmp_path / "log.db"
    write_detections(path, create_run(), (0, 60), ("a", 1, "dog", 0.9), ("c", 20, "siren", 0.6), ("d", 30, "dog", 0.5))
    return write_detections(path, create_run("Pond"), (0, 60), ("b", 10, "frogs", 0.7))


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "abcd"),
        ({"latest": 2}, "cd"),
        ({"labels": ["DOG", "frogs"]}, "abd"),
        ({"labels": ["cat"]}, ""),
        ({"sources": ["pond"]}, "b"),
        ({"boxes": ["other"]}, ""),
        ({"text": "ON"}, "b"),
        ({"min_confidence": 0.6, "max_confidence": 0.7}, "bc"),
        ({"since": NOON + timedelta(seconds=11), "until": NOON + timedelta(seconds=30)}, "bc"),
        ({"has_audio": True}, ""),
    ],
)
def test_filters_select_detections_in_onset_order(log_path, filters, expected):
    assert read_ids(log_path, **filters) == expected


def test_levels_use_the_calibration_at_the_onset(log_path):
    calibrate_source(log_path, 100, from_s=15)
    rows = read_detections(log_path, LogQuery(sources=["mic"]))
    assert [(row.laeq_db, row.level_unit) for row in rows] == [(-30, "dBFS"), (70, "dB SPL"), (70, "dB SPL")]


def test_reviews_change_the_selection_and_can_be_undone(log_path):
    original_rows = list(read_detections(log_path))
    undo = apply_reviews(
        log_path, [Review("a", "rejected"), Review("c", "relabelled", " dog "), Review("d", "relabelled", "dog")]
    )
    assert read_ids(log_path) == "bcd"
    assert read_ids(log_path, labels=["dog"]) == "cd"
    assert read_ids(log_path, labels=["siren"]) == ""
    assert [read_ids(log_path, reviews=[state]) for state in REVIEW_STATES] == ["b", "d", "a", "c"]
    apply_reviews(log_path, undo)
    assert list(read_detections(log_path)) == original_rows


@pytest.mark.parametrize(
    "review",
    [
        Review("x", "confirmed"),
        Review("b", "liked"),
        *(Review("b", "relabelled", label) for label in (None, " ", "Gap", "a\0", "\ud800", "x" * 101)),
    ],
)
def test_an_invalid_review_rejects_the_whole_batch(log_path, review):
    with pytest.raises(UserError):
        apply_reviews(log_path, [Review("a", "rejected"), review])
    assert read_ids(log_path, reviews=["unreviewed"]) == "abcd"


def test_a_failed_write_restores_the_other_logs(log_path, tmp_path, monkeypatch):
    other_path = write_detections(tmp_path / "other.db", create_run("yard"), (0, 60), ("e", 40, "cat", 0.8))
    open_transaction = reviews.open_transaction

    def open_or_fail(path):
        if path == other_path:
            raise StorageError("disk full")
        return open_transaction(path)

    monkeypatch.setattr(reviews, "open_transaction", open_or_fail)
    with pytest.raises(StorageError):
        review_detections([log_path, other_path], "ae", "rejected")
    assert read_ids([log_path, other_path]) == "abcde"


def test_a_backup_adds_no_duplicate_and_does_not_restore_a_rejected_detection(log_path, tmp_path):
    backup_path = shutil.copy(log_path, tmp_path / "backup.db")
    review_detections(log_path, ["a"], "rejected")
    assert read_ids([backup_path, log_path]) == "bcd"
    assert read_ids([log_path, backup_path]) == "bcd"


def test_overlapping_parts_of_one_run_are_joined(tmp_path):
    run = create_run()
    first_path = write_detections(tmp_path / "1.db", run, (0, 30), ("a", 1, "dog", 0.9), ("b", 25, "dog", 0.9))
    second_path = write_detections(tmp_path / "2.db", run, (20, 60), ("b", 25, "dog", 0.9), ("c", 40, "dog", 0.9))
    assert read_ids([second_path, first_path]) == "abc"


def test_a_format_1_log_has_no_detections_and_is_not_migrated(log_path, tmp_path):
    old_path = copy_format_1_log(tmp_path)
    original_bytes = old_path.read_bytes()
    review_detections([old_path, log_path], ["a"], "rejected")
    assert read_ids([old_path, log_path], labels=["dog"]) == "d"
    assert old_path.read_bytes() == original_bytes
