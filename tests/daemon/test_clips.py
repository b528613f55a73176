"""The daemon's clips: opt-in, private, off the inference thread, and with every outcome in the detection's row."""

import errno
import stat
import threading
from contextlib import closing, contextmanager

import pytest
import soundfile

from edge_sc.clips.lookup import find_clip
from edge_sc.clips.store import ClipStore
from edge_sc.daemon.outputs import clips
from edge_sc.daemon.outputs.clips import open_clip_output
from edge_sc.daemon.sample_clock import SampleClock
from edge_sc.scenelog.detections import read_detections
from edge_sc.settings import ClipSettings
from tests.clips.scripted_stream import CONFIG, LABELS, RATE_HZ, generate_stream, to_datetime
from tests.support.daemon_harness import DaemonHarness
from tests.support.helpers import run_cli

BARKS = [(f"bark{index}", "dog", 10 + 20 * index, 12 + 20 * index) for index in range(3)]


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log.db"


@pytest.fixture
def open_daemon(log_path, light_model):
    @contextmanager
    def open_parts(**settings):
        """Yields the clip output, and a function that processes a scripted stream."""
        harness = DaemonHarness(log_path, light_model)
        with closing(harness.log_writer):
            with open_clip_output(ClipSettings(labels=("dog",), **settings), CONFIG, log_path, LABELS) as output:
                source = output.add_source("mic", to_datetime, harness.submit_batch)

                def process_stream(stream):
                    recorder = source.create_recorder(RATE_HZ, SampleClock(0))
                    for result, batch in stream:
                        recorder.handle_result(result)
                        source.annotate_batch(batch)
                        harness.submit_batch(batch)
                        source.queue_finished_clips()

                yield output, process_stream
            harness.log_writer.flush_before_exit()

    return open_parts


def read_outcomes(log_path):
    """Returns each row's reason, or `playable`."""
    outcomes = []
    for row in read_detections([log_path]):
        assert bool(row.clip) == (row.clip_withheld in (None, "pending"))
        outcomes.append("playable" if row.clip and find_clip(row.clip, log_path) else row.clip_withheld)
    return outcomes


def test_daemon_stores_no_audio_by_default_and_private_clips_on_request(tmp_path, log_path):
    command = "daemon", "--input", "demo", "--model", "light", "--db", log_path
    run_cli(*command)
    assert all(path.name.startswith("log.db") for path in tmp_path.iterdir())
    (tmp_path / "box.toml").write_text('[clips]\nlabels = ["siren"]\nlength_s = 4\nallow_speech = true')
    run_cli(*command, "--config", tmp_path / "box.toml", umask=0)
    (row,) = [row for row in read_detections([log_path]) if row.clip]
    (path,) = (tmp_path / "log-clips").iterdir()
    assert (row.label, row.clip, row.clip_withheld) == ("siren", path.name, None)
    assert path.name.endswith("Z_demo_siren.flac")
    assert soundfile.info(path).duration == pytest.approx(7, abs=0.001)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700


def test_withheld_clip_is_in_the_row_on_the_console_and_in_the_count(open_daemon, log_path, tmp_path, caplog):
    caplog.set_level("INFO", "edge_sc")
    with open_daemon(folder=tmp_path / "elsewhere") as (output, process_stream):
        process_stream(generate_stream(60, BARKS, {32.5: {"speech": 0.3}}))
    assert read_outcomes(log_path) == ["playable", "speech", "playable"]
    assert output.get_counts() == {("mic", "saved"): 2, ("mic", "speech"): 1}
    assert "mic: withheld a clip of dog, because it may contain speech" in caplog.text


def test_row_of_a_deleted_clip_says_so_also_after_a_restart(open_daemon, log_path, tmp_path):
    with open_daemon() as (_, process_stream):
        process_stream(generate_stream(60, BARKS[:2]))
    quota_mb = 1.2 * sum(path.stat().st_size for path in (tmp_path / "log-clips").iterdir()) / 1e6
    with open_daemon(quota_mb=quota_mb) as (_, process_stream):
        process_stream(generate_stream(60, BARKS[2:]))
    assert read_outcomes(log_path) == ["deleted", "playable", "playable"]


def test_clip_larger_than_the_quota_is_withheld(open_daemon, log_path):
    with open_daemon(quota_mb=1e-5) as (_, process_stream):
        process_stream(generate_stream(20, BARKS[:1]))
    assert read_outcomes(log_path) == ["quota"]


def test_disk_error_withholds_one_clip_only(open_daemon, log_path, monkeypatch):
    save_clip = ClipStore.save_clip

    def fail_first_clip(store, clip):
        if clip.detection_uid == "bark0":
            raise OSError(errno.EIO, "Input/output error")
        return save_clip(store, clip)

    monkeypatch.setattr(ClipStore, "save_clip", fail_first_clip)
    with open_daemon() as (_, process_stream):
        process_stream(generate_stream(40, BARKS[:2]))
    assert read_outcomes(log_path) == ["disk_error", "playable"]


def test_restart_resolves_the_clips_that_a_kill_left_pending(open_daemon, log_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(clips.ClipOutput, "_report_outcome", lambda *_: None)  # killed before the commit
        with open_daemon() as (_, process_stream):
            process_stream(list(generate_stream(60, BARKS[:2]))[:66])  # killed during the second clip
    assert [row.clip_withheld for row in read_detections([log_path])] == ["pending", "pending"]
    with open_daemon() as (_, process_stream):
        process_stream(generate_stream(1))
    assert [row.clip_withheld for row in read_detections([log_path])] == [None, "interrupted"]


def test_blocked_disk_drops_clips_and_does_not_block_inference(open_daemon, log_path, monkeypatch):
    disk_ready = threading.Event()
    save_clip = ClipStore.save_clip
    monkeypatch.setattr(clips, "_MAX_QUEUED_BYTES", 1)
    monkeypatch.setattr(ClipStore, "save_clip", lambda *arguments: disk_ready.wait(30) and save_clip(*arguments))
    with open_daemon() as (output, process_stream):
        process_stream(generate_stream(60, BARKS))
        assert set(output.get_counts()) == {("mic", "overload")}
        disk_ready.set()
    assert set(read_outcomes(log_path)) == {"playable", "overload"}
