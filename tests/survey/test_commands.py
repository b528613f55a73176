"""`log` with the survey options, and `exclude`."""

import json
import logging

import pytest
from typer.testing import CliRunner

from edge_sc.cli.main import app
from edge_sc.errors import UserError
from edge_sc.scenelog.reviews import RELABELLED, review_detections
from tests.survey.support import create_levels, write_survey


@pytest.fixture
def log_path(tmp_path):
    levels_db = create_levels(1800, 40, (100, 110, 80), (1000, 1100, 70))
    return write_survey(tmp_path / "log.db", levels_db, [("dog", 100, 110, 0.9, 6), ("rain", 1000, 1100)])


def invoke(path, *arguments):
    result = CliRunner().invoke(app, [*arguments, "--db", str(path), "--timezone", "UTC"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_rows(path, *arguments):
    return [json.loads(line) for line in invoke(path, *arguments, "--format", "jsonl").splitlines()]


@pytest.mark.parametrize("output_format", ["table", "csv"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--sources", "background"),
        ("--detections", "rain"),
        ("--periods", "evening"),
        ("--limit 55", "dog"),
        ("--interval 15m", "laf90_db"),
        ("--interval 15m --label dog", "label_laeq_db"),
    ],
)
def test_every_view_prints_a_table_and_csv(log_path, options, expected, output_format):
    assert expected in invoke(log_path, "log", *options.split(), "--format", output_format)


def test_sources_state_what_was_left_out(log_path, caplog):
    caplog.set_level(logging.INFO, "edge_sc")
    dog, background = read_rows(log_path, "log", "--sources", "--exclude", "rain", "--exclude", "dgo")
    assert (dog["label"], dog["count"], dog["impulse_count"], dog["excluded_s"]) == ("dog", 1, 6, 102)
    assert (background["label"], background["laeq_db"]) == ("background", 40)
    assert "Left out of mic on box: rain (102 s), dgo (0 s)" in caplog.text
    assert "did you mean 'dog'" in caplog.text


def test_detection_annotations_count_from_the_first_segment_and_use_corrected_labels(log_path):
    review_detections([log_path], ["0"], RELABELLED, "fox")
    output = invoke(log_path, "log", "--detections", "--label", "fox", "--format", "audacity")
    assert output == "100.000000\t110.000000\tfox\n"


def test_marked_period_can_be_added_listed_and_removed(log_path):
    period = ["--since", "2027-01-04 12:01", "--until", "2027-01-04 12:02"]
    (mark,) = read_rows(log_path, "exclude", *period, "--reason", "our own dog")
    assert read_rows(log_path, "exclude") == [mark]
    assert read_rows(log_path, "log", "--interval", "15m")[0]["laeq_db"] == 40
    assert "our own dog" in invoke(log_path, "log", "--events")
    invoke(log_path, "exclude", "--remove", mark["id"])
    assert read_rows(log_path, "log", "--interval", "15m")[0]["excluded_s"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("log --sources --detections", "cannot be combined"),
        ("log --sources --format raven", "annotation format"),
        ("log --exclude rain", "--exclude needs --interval"),
        ("log --interval 1h --spectra", "--format csv"),
        ("log --limit 50 --interval 2d", "exceeds 1d"),
        ("exclude --since 2h", "both --since and --until"),
        ("exclude --since 2h --until 1h --source pond", "choose from: --box 'box' --source 'mic'"),
        ("exclude --remove 123", "no marked period"),
    ],
)
def test_invalid_options_are_refused(log_path, arguments, message):
    with pytest.raises(UserError, match=message):
        invoke(log_path, *arguments.split())


def test_limit_is_refused_without_a_calibration(tmp_path):
    path = write_survey(tmp_path / "log.db", create_levels(60, 40), is_calibrated=False)
    with pytest.raises(UserError, match="no calibrated levels"):
        invoke(path, "log", "--limit", "50")
