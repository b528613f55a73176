"""Compatibility with stored files. Each directory in `stored` was written once in its format, and never changes."""

import json
import shutil

import pytest
import soundfile

from edge_sc import Classifier
from edge_sc.engine.config import FORMAT_VERSION
from edge_sc.scenelog.schema import SCHEMA_VERSION
from tests.support.helpers import ROOT, run_cli, run_jsonl, write_toy_dataset

STORED_DIRECTORY = ROOT / "tests/stored"


def create_copy_fixture(pattern):
    @pytest.fixture(params=sorted(STORED_DIRECTORY.glob(pattern)), ids=lambda path: path.name)
    def copy_directory(request, tmp_path):
        return shutil.copytree(request.param, tmp_path / "stored")

    return copy_directory


log_directory = create_copy_fixture("log-*")
model_directory = create_copy_fixture("model-*")


def read_expected_output(directory):
    """Returns the rows of `edge-sc log` by option string."""
    expected = json.loads((directory / "expected.json").read_text())
    for row in expected["--interval 1m"]:
        # Format 1's release ignored corrections in intervals. Its log relabels 7 of 40 s of the first minute.
        if "blackbird" not in row["shares"]:
            share = 7 / 40 if row is expected["--interval 1m"][0] else 0
            row["shares"] |= {"blackbird": share, "birds": round(row["shares"]["birds"] - share, 6)}
    return expected


@pytest.mark.parametrize("name", [f"log-{SCHEMA_VERSION}", f"model-{FORMAT_VERSION}"])
def test_current_format_has_a_fixture(name):
    assert (STORED_DIRECTORY / name).is_dir()


def test_stored_log_gives_its_stored_output_without_being_modified(log_directory):
    path = log_directory / "scenes.db"
    original = path.read_bytes()
    for options, expected_rows in read_expected_output(log_directory).items():
        rows = run_jsonl("log", "--db", path, "--timezone", "UTC", *options.split())
        for row, expected_row in zip(rows, expected_rows, strict=True):
            assert {key: row[key] for key in expected_row} == expected_row
    run_cli("report", "--db", path, "--out", log_directory / "report.html")
    assert path.read_bytes() == original


def test_daemon_appends_to_a_stored_log(log_directory):
    path = log_directory / "scenes.db"
    stored_rows = run_jsonl("log", "--db", path)
    added_rows = run_jsonl("daemon", "--input", "demo", "--model", "light", "--db", path)
    assert added_rows
    assert sorted(run_jsonl("log", "--db", path), key=str) == sorted(stored_rows + added_rows, key=str)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_stored_model_gives_its_stored_scores(model_directory, precision):
    classifier = Classifier(model_directory / "model", "cpu", precision)
    result = classifier.classify_clip(*soundfile.read(model_directory / "clip.flac"))
    expected_scores = json.loads((model_directory / "expected.json").read_text())[precision]
    assert result.scores == pytest.approx(expected_scores, abs=0.02)


def test_stored_model_can_be_taught(model_directory, tmp_path):
    dataset = write_toy_dataset(tmp_path / "data", labels=("hum", "whistle"))
    rows = run_jsonl("teach", dataset, "--model", model_directory / "model", "--keep", "--out", tmp_path / "taught")
    assert {"hum", "whistle"} <= {row["label"] for row in rows}
