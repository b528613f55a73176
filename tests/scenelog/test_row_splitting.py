from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sc.scenelog.corrections import add_correction
from edge_sc.scenelog.reader import LogQuery, read_log
from edge_sc.scenelog.row_splitting import EXACT_UID_PREFIX
from tests.support.daemon_harness import NOON, write_run


def correct_span(path, start_s, end_s, label):
    span_s = NOON.timestamp() + start_s, NOON.timestamp() + end_s
    add_correction(path, f"{EXACT_UID_PREFIX}{label} {start_s} {end_s}", "box", "mic", span_s, label)


def list_spans(path, query=None, latest=None):
    rows = read_log(path, query, latest)
    return [((row.start - NOON).total_seconds(), row.duration_s, row.corrected_label) for row in rows]


def test_correction_splits_a_row_and_filters_apply_to_the_parts(tmp_path):
    path = tmp_path / "log.db"
    write_run(path, "box", NOON, [("rain", 60, -30), ("birds", 10, -40)])
    correct_span(path, 5, 8, "Fox")
    correct_span(path, 59.99, 70, "owl")
    expected = [(0, 5, None), (5, 3, "Fox"), (8, 52, None), (60, 10, "owl")]
    assert list_spans(path) == expected
    assert list_spans(path, latest=2) == expected[2:]
    assert list_spans(path, LogQuery(labels=["fox"]), latest=1) == [expected[1]]
    assert list_spans(path, LogQuery(text="fO")) == [expected[1]]
    assert list_spans(path, LogQuery(labels=["rain"])) == expected[:3]
    assert list_spans(path, LogQuery(since=NOON + timedelta(seconds=9))) == expected[2:]
    assert [row.laeq_db for row in read_log(path)] == pytest.approx([-30, -30, -30, -40], abs=0.01)


def test_format_1_correction_applies_to_the_whole_row_by_its_midpoint(tmp_path):
    path = tmp_path / "log.db"
    write_run(path, "box", NOON, [("rain", 10, -30), ("birds", 10, -40)])
    add_correction(path, "uid", "box", "mic", (NOON.timestamp() + 4, NOON.timestamp() + 12), "fox")
    assert list_spans(path) == [(0, 10, "fox"), (10, 10, None)]
    correct_span(path, 0, 2, "owl")
    assert list_spans(path) == [(0, 2, "owl"), (2, 8, "fox"), (10, 10, None)]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 29), st.integers(1, 20), st.sampled_from("ab")), max_size=4, unique=True))
def test_every_second_has_the_label_of_the_latest_correction(tmp_path_factory, corrections):
    path = tmp_path_factory.mktemp("split") / "log.db"
    write_run(path, "box", NOON, [("rain", 10, -30), ("stalled", 10, None), ("birds", 10, -40)])
    expected = [None] * 50
    for start_s, duration_s, label in corrections:
        correct_span(path, start_s, start_s + duration_s, label)
        expected[start_s : start_s + duration_s] = [label] * duration_s
    expected[10:20] = [None] * 10
    assert [label for _, duration_s, label in list_spans(path) for _ in range(round(duration_s))] == expected[:30]
