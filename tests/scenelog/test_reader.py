"""Selecting rows, and the calibration lookup."""

import random
from datetime import timedelta

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.scenelog.calibrations import Calibration, CalibrationLookup, read_offset_db
from edge_sc.scenelog.corrections import add_correction
from edge_sc.scenelog.log_set import LogSet
from edge_sc.scenelog.reader import LogQuery, read_log
from tests.scenelog.support import NOON_US, calibrate_source
from tests.support.daemon_harness import NOON, write_run
from tests.support.helpers import run_cli, run_jsonl


def test_log_command_filters_by_time_and_label(tmp_path):
    path = tmp_path / "a b?#.db"
    labels = ["rain", "dog", "owl's call", "rain"]
    write_run(path, "box", NOON, [(label, 3600, -30) for label in labels])

    def select_labels(*options):
        return [row["label"] for row in run_jsonl("log", "--db", path, *options)]

    assert select_labels("--since", "2027-01-04T13:30Z", "--until", "2027-01-04 16:00+01:00") == labels[1:3]
    assert select_labels("--label", "Rain", "--label", "owl's call") == ["rain", "owl's call", "rain"]


def test_log_and_report_commands_need_no_http_token(tmp_path):
    write_run(tmp_path / "log.db", "box", NOON, [("rain", 60, -30)])
    config_path = tmp_path / "config.toml"
    config_path.write_text('db = "log.db"\n[http]\nlisten = "0.0.0.0:8080"\n')  # neither command listens
    assert len(run_jsonl("log", "--config", config_path)) == 1
    run_cli("report", "--config", config_path, "--out", tmp_path / "report.html")
    assert ">Rain<" in (tmp_path / "report.html").read_text()


def test_label_filter_matches_a_corrected_label(tmp_path):
    path = tmp_path / "log.db"
    write_run(path, "box", NOON, [("birds", 10, -30), ("stalled", 10, None), ("birds", 10, -30)])
    add_correction(path, "uid", "box", "mic", (NOON.timestamp(), NOON.timestamp() + 20), "blackbird")
    assert [row.start for row in read_log(path, LogQuery(labels=["blackbird"]))] == [NOON]


def test_time_range_selects_exactly_the_overlapping_rows(tmp_path):
    generator = random.Random(0)
    path = tmp_path / "log.db"
    for source in "ab":
        durations_s = generator.choices([1, 40, 3599, 3600, 3601, 20_000], k=40)
        write_run(path, "box", NOON, [("rain", duration_s, -30) for duration_s in durations_s], source)
    rows = list(read_log(path))
    for _ in range(100):
        since = generator.choice(rows).end + timedelta(seconds=generator.choice([-1, 0, 1]))
        until = since + timedelta(seconds=generator.choice([1, 5000]))
        expected_rows = [row for row in rows if row.end > since and row.start < until]
        assert list(read_log(path, LogQuery(since, until))) == expected_rows
        with LogSet([path], LogQuery(since, until)) as logs:
            windows = [logs.get_source(*key).read_window(*logs.span_us) for key in logs.sources]
        expected_s = sum((min(row.end, until) - max(row.start, since)).total_seconds() for row in expected_rows)
        assert sum(len(window.seconds.time_us) for window in windows) == expected_s
        assert sum(len(window.segments) for window in windows) == len(expected_rows)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=6))
def test_last_stored_valid_calibration_applies_whatever_the_clock_said(times_us):
    calibrations = [Calibration("box", "mic", *times, 94, index) for index, times in enumerate(times_us)]
    timeline = CalibrationLookup(calibrations)["box", "mic"]
    expected = [max((each.offset_db for each in calibrations if each.from_us <= t), default=None) for t in range(10)]
    assert [timeline.get_offset_db(time_us) for time_us in range(10)] == expected
    np.testing.assert_array_equal(timeline.get_offsets_db(np.arange(10), np.nan), np.array(expected, float))


def test_redone_calibration_with_an_earlier_start_wins_in_every_reader(tmp_path):
    path = tmp_path / "log.db"
    write_run(path, "box", NOON, [("rain", 60, -50)] * 2)
    calibrate_source(path, 120, from_s=60, measured_s=60)
    calibrate_source(tmp_path / "later.db", 100, from_s=0, measured_s=200)
    for paths in ([path, tmp_path / "later.db"], [tmp_path / "later.db", path]):
        with LogSet(paths, LogQuery()) as logs:
            window = logs.get_source("box", "mic").read_window(*logs.span_us)
        assert set(window.seconds.laeq_db) == {50}
        assert set(window.segments["offset_db"]) == {100}
    calibrate_source(path, 100, from_s=0, measured_s=200)
    assert [row.laeq_db for row in read_log(path)] == [50, 50]
    assert read_offset_db(path, "box", "mic", NOON_US + 90 * 10**6) == 100
    assert read_offset_db(path, "box", "other", NOON_US) is None
