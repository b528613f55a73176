"""`classify --detections` and `labels`."""

import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest
import soundfile

from edge_sc.cli.classify import classify
from edge_sc.cli.labels import list_labels
from edge_sc.errors import UserError
from edge_sc.formats.rows import Format
from tests.support.helpers import RATE, run_jsonl
from tests.support.signals import synthesize_noise


@pytest.fixture
def paths(tmp_path, demo):
    """Five seconds of near silence, then a file with a siren from 8 s."""
    recordings = {"20200101_000000.WAV": synthesize_noise(-90, 5, RATE), "20200101_010000.WAV": demo[: 20 * RATE]}
    for name, samples in recordings.items():
        soundfile.write(tmp_path / name, samples, RATE, "FLOAT")
    return [str(tmp_path / name) for name in recordings]


@pytest.fixture
def run_classify(capsys):
    def run_command(paths, output_format=Format.csv, **options):
        classify(paths, "light", output_format, **options)
        return capsys.readouterr().out

    return run_command


def write_settings(tmp_path, section):
    (tmp_path / "settings.toml").write_text(f"[detections]\n{section}")
    return tmp_path / "settings.toml"


def test_command_matches_the_python_api(paths, light, demo):
    rows = run_jsonl("classify", *paths, "--detections", "--model", "light")
    detections = light.detect(demo[: 20 * RATE], RATE)
    assert "siren" in [row["label"] for row in rows]
    assert [list(row.values()) for row in rows] == [
        [paths[1], item.start_s, item.end_s, item.label, pytest.approx(item.confidence, abs=1e-6)]
        for item in detections
    ]


def test_raven_time_axis_includes_files_without_detections(paths, run_classify):
    (row,) = csv.DictReader(io.StringIO(run_classify(paths, Format.raven, label=["siren"])), delimiter="\t")
    assert float(row["File Offset (s)"]) == pytest.approx(8, abs=0.3)
    assert float(row["Begin Time (s)"]) == pytest.approx(float(row["File Offset (s)"]) + 5)


@pytest.mark.parametrize(("output_format", "cell_count"), [(Format.audacity, 3), (Format.dcase, 4)])
def test_annotation_formats_have_one_line_per_detection(paths, run_classify, output_format, cell_count):
    cells = run_classify(paths[1:], output_format, label=["SIREN"]).rstrip("\n").split("\t")
    assert (len(cells), cells[-1]) == (cell_count, "siren")


def test_csv_without_detections_has_a_header(paths, run_classify):
    assert run_classify(paths[:1], detections=True) == "file,start_s,end_s,label,confidence\n"


def test_archive_is_reanalysed_only_when_the_effective_settings_change(tmp_path, paths, run_classify):
    def read_labels():
        with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
            return {label for (label,) in connection.execute("SELECT label FROM detections")}

    options = {"db": tmp_path / "a.db"}
    assert run_classify(paths, **options)
    assert {"birds", "siren"} <= read_labels()
    assert run_classify(paths, **options, config=write_settings(tmp_path, 'ignore = ["birds"]'))
    assert read_labels() & {"birds", "siren"} == {"siren"}
    assert not run_classify(paths, **options, config=write_settings(tmp_path, 'ignore = ["BIRDS", "birds"]'))


def test_unknown_label_is_rejected_before_the_log_is_created(tmp_path, paths, run_classify):
    with pytest.raises(UserError, match="did you mean 'siren'"):
        run_classify(paths, label=["sirn"], db=tmp_path / "a.db")
    assert not (tmp_path / "a.db").exists()


def test_labels_shows_the_effect_of_the_settings(tmp_path, capsys):
    settings_path = write_settings(tmp_path, 'ignore = ["siren"]\nthresholds = { siren = 0.75 }')
    list_labels("SIRE", "light", Format.jsonl, settings_path)
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [rows[0][key] for key in ("label", "default", "on", "threshold")] == ["siren", True, False, 0.75]
    assert all("sire" in row["label"].lower() for row in rows)
