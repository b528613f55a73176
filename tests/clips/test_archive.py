"""`classify --clips`."""

import errno
import json
import os
import shutil

import numpy as np
import pytest
import soundfile

from edge_sc.clips import archive
from edge_sc.clips.archive import prepare_archive_clips
from edge_sc.clips.lookup import find_clip, read_clip_onset_s
from edge_sc.offline import executor
from edge_sc.offline.classification import ExecutionOptions, FileClassifier
from edge_sc.scenelog.detections import read_detections
from edge_sc.settings import load_settings
from edge_sc.stream.detector_selection import DetectorSelection
from tests.support.helpers import RATE, run_cli


@pytest.fixture
def recording(tmp_path, demo):
    """Birds, then a siren from 8 s."""
    path = tmp_path / "card" / "site_20260501_060000.wav"
    path.parent.mkdir()
    soundfile.write(path, demo[: 16 * RATE], RATE)
    return path


@pytest.fixture
def clip_directory(tmp_path):
    return tmp_path / "clips"


@pytest.fixture
def classify(clip_directory, light_model):
    """Returns the classifier, and the records of the files that it processed."""

    def run_classifier(path, log_path=None, has_clips=True, max_workers=1, allow_speech=True, **clip_settings):
        settings = load_settings()
        settings = settings.model_copy(update={"clips": settings.clips.model_copy(update=clip_settings)})
        options = None
        if has_clips:
            config = light_model.config
            options = prepare_archive_clips(
                clip_directory, settings, config, config.labels, ["siren"], allow_speech=allow_speech
            )
        classifier = FileClassifier([path], ExecutionOptions("light", "cpu", max_workers=max_workers))
        if log_path:
            return classifier, list(classifier.update_archive(log_path, settings, clip_options=options))
        return classifier, list(classifier.cut_clips(DetectorSelection(), options))

    return run_classifier


def get_siren_row(log_path):
    return next(row for row in read_detections([log_path]) if row.label == "siren")


def test_command_prints_the_name_of_a_private_clip_of_the_recording(recording, clip_directory, demo):
    options = ["--model", "light", "--label", "siren", "--format", "jsonl", "--timezone", "Asia/Tokyo"]
    output = run_cli("classify", recording, "--clips", clip_directory, "--allow-speech", *options, umask=0).stdout
    row = json.loads(output.splitlines()[0])
    path = clip_directory / row["clip"]
    assert path.name.startswith("20260430T2100")
    assert path.stat().st_mode & 0o777 == 0o600
    assert read_clip_onset_s(path) == 3
    samples, _ = soundfile.read(path)
    start_index = round((row["start_s"] - 3) * RATE)
    np.testing.assert_allclose(samples, demo[start_index : 16 * RATE][: len(samples)], atol=2e-3)


def test_rerun_adds_no_clip_even_if_the_start_time_has_changed(recording, clip_directory, classify):
    path = recording.rename(recording.with_name("undated.wav"))
    classify(path)
    expected = {clip: clip.stat().st_mtime_ns for clip in clip_directory.iterdir()}
    os.utime(path, (10**9, 10**9))
    _, [(_, records)] = classify(path)
    assert {clip: clip.stat().st_mtime_ns for clip in clip_directory.iterdir()} == expected
    assert {clip_directory / clip.name for clip in records.batch.clips} == set(expected) != set()


def test_parallel_workers_keep_recorders_with_one_file_name_apart(recording, clip_directory, classify, monkeypatch):
    monkeypatch.setattr(executor, "_choose_worker_count", lambda *_: 2)
    for name, gain in [("copy", None), ("other", 0.5)]:
        path = recording.parent / name / recording.name
        path.parent.mkdir()
        shutil.copy(recording, path)
        if gain:
            soundfile.write(path, gain * soundfile.read(path)[0], RATE)
    _, results = classify(recording.parent, max_workers=2)
    names = {path.parent.name: {clip.name for clip in records.batch.clips} for path, records in results}
    assert names["card"] == names["copy"]
    assert names["card"].isdisjoint(names["other"])
    assert names["card"] | names["other"] == {path.name for path in clip_directory.iterdir()}


def test_logged_file_gains_clips_and_keeps_them(recording, clip_directory, classify, tmp_path):
    log_path = tmp_path / "log.db"
    classify(recording, log_path, has_clips=False)
    assert get_siren_row(log_path).clip is None
    classify(recording, log_path)
    assert classify(recording, log_path)[1] == []
    assert classify(recording, log_path, has_clips=False)[1] == []
    name = get_siren_row(log_path).clip
    assert find_clip(name, log_path) == clip_directory / name

    moved_directory = tmp_path / "moved"
    moved_directory.mkdir()
    clip_directory.rename(moved_directory / "clips")
    assert find_clip(name, log_path.rename(moved_directory / "log.db")) == moved_directory / "clips" / name


def test_withheld_clip_is_in_the_row_and_on_the_console(recording, clip_directory, classify, tmp_path, caplog):
    caplog.set_level("INFO", "edge_sc")
    classify(recording, tmp_path / "log.db", allow_speech=False, speech_threshold=1e-30)
    row = get_siren_row(tmp_path / "log.db")
    assert (row.clip, row.clip_withheld) == (None, "speech")
    assert "may contain speech" in caplog.text
    assert not list(clip_directory.iterdir())


def test_rerun_retries_a_file_whose_clip_could_not_be_written(recording, classify, tmp_path, monkeypatch, caplog):
    def fail_to_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(archive, "write_clip_file", fail_to_write)
        classifier, _ = classify(recording, tmp_path / "log.db")
    assert classifier.error_count == 1
    assert "No space left" in caplog.text
    classify(recording, tmp_path / "log.db")
    assert get_siren_row(tmp_path / "log.db").clip
