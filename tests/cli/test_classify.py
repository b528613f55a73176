"""The `classify` command: its inputs, messages and output formats."""

import csv
import io
import os
import shutil

import crowsetta
import dcase_util
import pandas
import pytest
import soundfile

from edge_sc.audio.demo import SCENES
from edge_sc.settings import get_default_log_path
from tests.support.helpers import RATE, run_cli, run_failing_cli, run_jsonl
from tests.support.recordings import write_wav
from tests.support.signals import synthesize_noise


@pytest.fixture
def wav_path(tmp_path, demo):
    path = tmp_path / "20200101_000000.WAV"
    soundfile.write(path, demo, RATE, "FLOAT")
    return path


def run_csv(*arguments, **options):
    return list(csv.DictReader(io.StringIO(run_cli(*arguments, "--format", "csv", **options).stdout)))


def test_output_formats_match_the_python_api(wav_path, tmp_path, default, demo):
    segments = default.classify(demo, RATE)
    expected = [(item.start_s, item.end_s, item.label, round(item.confidence, 6)) for item in segments]
    for rows in (run_jsonl("classify", wav_path), run_csv("classify", wav_path, "--db", tmp_path / "a.db")):
        actual = [(float(row["start_s"]), float(row["end_s"]), row["label"], float(row["confidence"])) for row in rows]
        assert actual == expected
    header, *lines = (line.split() for line in run_cli("classify", wav_path).stdout.splitlines())
    assert header == ["start_s", "end_s", "label", "confidence", "file"]
    assert [line[2] for line in lines] == list(SCENES)
    assert not get_default_log_path().exists()


def test_per_clip_prints_every_score(tmp_path, demo, light):
    write_wav(tmp_path / "a.wav", demo[9 * RATE : 14 * RATE])
    soundfile.write(tmp_path / "b.wav", synthesize_noise(-85, 3, RATE), RATE, "FLOAT")
    rows = run_jsonl("classify", tmp_path, "--per-clip", "--model", "light")
    assert [row["label"] for row in rows] == ["siren", "quiet"]
    assert [tuple(row["scores"]) for row in rows] == [light.labels] * 2


def test_errors_and_warnings_are_the_same_with_worker_processes(tmp_path, demo):
    for index in range(210):
        write_wav(tmp_path / f"{index:03}.wav", demo[index * 3000 :][:4000])
    os.truncate(tmp_path / "007.wav", 0)
    os.truncate(tmp_path / "050.wav", 4044)
    (tmp_path / "100.wav").write_bytes(bytes(999))
    arguments = "classify", tmp_path, "--per-clip", "--model", "light"
    serial = run_cli(*arguments, "--jobs", 1, status=1)
    parallel = run_cli(*arguments, "--jobs", 2, status=1)
    assert (serial.stdout, serial.stderr) == (parallel.stdout, parallel.stderr)
    assert len(serial.stdout.splitlines()) == 1 + 208
    assert [line.split(": ")[:2] for line in serial.stderr.splitlines()] == [
        ["error", str(tmp_path / "007.wav")],
        ["warning", str(tmp_path / "050.wav")],
        ["error", str(tmp_path / "100.wav")],
    ]


def test_skipped_files_are_counted_and_named(tmp_path, wav_path):
    write_wav(tmp_path / "$RECYCLE.BIN" / "$R1.wav", soundfile.read(wav_path)[0])
    for name in ("._a.wav", "CONFIG.TXT", "bat.wac"):
        (tmp_path / name).write_bytes(b"x")
    result = run_cli("classify", ".", "--per-clip", "--model", "light", cwd=tmp_path)
    assert len(result.stdout.splitlines()) == 2
    assert result.stderr.splitlines() == [
        "Skipped 2 non-audio file(s): CONFIG.TXT, bat.wac",
        "Skipped 2 hidden, trash or system item(s): $RECYCLE.BIN, ._a.wav",
    ]


@pytest.mark.parametrize(("path", "message"), [("", "a path is empty"), ("/dev/stdin", "daemon --input -")])
def test_empty_path_and_pipe_are_rejected(path, message):
    assert message in run_failing_cli("classify", path, "--model", "light")


def test_file_names_are_escaped(tmp_path, wav_path):
    names = ["=SUM(1,2).wav", "two\nlines\x1b[31m.wav", os.fsdecode(b"caf\xe9.wav")]
    for name in names:
        shutil.copy(wav_path, tmp_path / name)
    arguments = "classify", *names, "--per-clip", "--model", "light"
    assert [row["file"] for row in run_jsonl(*arguments, cwd=tmp_path)] == names
    assert [row["file"] for row in run_csv(*arguments, cwd=tmp_path)[:2]] == ["'" + names[0], names[1]]
    table = run_cli(*arguments, cwd=tmp_path).stdout
    assert len(table.splitlines()) == 4
    assert "\x1b" not in table
    rows = run_jsonl("classify", *names, "--model", "light", "--db", "a.db", cwd=tmp_path)
    assert {row["file"] for row in rows} == set(names)


@pytest.mark.parametrize("command", ["classify", "log"])
def test_third_party_readers_parse_the_annotation_formats(tmp_path, wav_path, command):
    rows = run_jsonl("classify", wav_path, "--db", tmp_path / "a.db")
    expected = [(row["start_s"], row["end_s"], row["label"]) for row in rows]
    assert len(expected) == len(SCENES)
    inputs = [wav_path] if command == "classify" else ["--db", tmp_path / "a.db"]
    for name in ("raven", "audacity", "dcase"):
        (tmp_path / f"{name}.txt").write_text(run_cli(command, *inputs, "--format", name).stdout)
    boxes = crowsetta.formats.bbox.Raven.from_file(tmp_path / "raven.txt").to_bbox()
    assert [(box.onset, box.offset, box.label) for box in boxes] == expected
    track = crowsetta.formats.seq.AudSeq.from_file(tmp_path / "audacity.txt")
    assert list(zip(track.start_times, track.end_times, track.labels, strict=True)) == expected
    events = dcase_util.containers.MetaDataContainer().load(filename=str(tmp_path / "dcase.txt"))
    assert [(event.onset, event.offset, event.event_label) for event in events] == expected


def test_raven_table_is_a_file_sequence_with_absolute_paths(tmp_path, demo):
    paths = [write_wav(tmp_path / name, demo[: 6 * RATE]) for name in ("a.wav", "b.wav")]
    table = pandas.read_csv(io.StringIO(run_cli("classify", ".", "--format", "raven", cwd=tmp_path).stdout), sep="\t")
    assert list(table["Begin Time (s)"]) == [0, 6]
    assert list(table["File Offset (s)"]) == [0, 0]
    assert list(table["Begin Path"]) == [str(path.resolve()) for path in paths]
    assert "one recording" in run_failing_cli("classify", tmp_path, "--format", "audacity")
