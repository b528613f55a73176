"""The `daemon` command on files and pipes."""

import os
import signal
import socket
import subprocess
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from edge_sc.audio.demo import SCENES
from edge_sc.scenelog.reader import read_log
from edge_sc.settings import get_default_log_path
from tests.support.helpers import (
    COMMAND,
    RATE,
    run_cli,
    run_failing_cli,
    run_jsonl,
    split_into_chunks,
    start_process,
    wait_until,
)

PIPE_COMMAND = (*COMMAND, "daemon", "--input", "-")
UNBUFFERED_PIPES = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}


def get_relative_spans(rows):
    origin = rows[0].start
    return [((row.start - origin).total_seconds(), (row.end - origin).total_seconds(), row.label) for row in rows]


def wait_for_message(process, text):
    assert any(text in line for line in process.stderr)


def test_the_demo_is_printed_as_it_is_logged(tmp_path):
    printed_rows = run_jsonl("daemon", "--input", "demo", "--db", tmp_path / "log.db")
    rows = run_jsonl("log", "--db", tmp_path / "log.db")
    assert printed_rows == rows
    assert [row["label"] for row in rows] == list(SCENES)
    assert list(rows[0])[:8] == ["box", "source", "start", "end", "label", "confidence", "laeq_db", "cause"]
    assert datetime.fromisoformat(rows[0]["start"]).tzinfo
    assert all(earlier["end"] == later["start"] for earlier, later in pairwise(rows))


def test_input_that_is_not_live_leaves_no_file_behind(tmp_path, demo, monkeypatch):
    soundfile.write(tmp_path / "a.wav", demo[:RATE], RATE)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    inputs = ("--input", "demo", "--input", "a.wav", "--input", "-")
    rows = run_jsonl("daemon", *inputs, stdin=bytes(2 * RATE), cwd=tmp_path)
    assert {row["source"] for row in rows} == {"demo", "a.wav", "stdin"}
    assert not get_default_log_path().parent.exists()
    assert not list((tmp_path / "tmp").glob("edge-sc*"))


def test_a_live_boxs_settings_do_not_apply_their_outputs_to_the_demo(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:  # both the broker and the running service's HTTP port
        port = server.getsockname()[1]
        (tmp_path / "box.toml").write_text(
            f"db = 'live.db'\n[[source]]\ninput = '-'\nlive = true\n[mqtt]\nurl = 'mqtt://127.0.0.1:{port}'\n"
            f"[http]\nlisten = {port}\n[clips]\nlabels = ['birds']\nallow_speech = true"
        )
        assert len(run_jsonl("daemon", "--config", tmp_path / "box.toml", "--input", "demo")) == len(SCENES)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert [path.name for path in tmp_path.iterdir()] == ["box.toml"]


def test_only_the_live_source_of_a_mix_reaches_the_default_log_under_its_configured_name(tmp_path):
    (tmp_path / "box.toml").write_text("[[source]]\ninput = '-'\nlive = true\nname = 'pond'")
    arguments = ("--config", tmp_path / "box.toml", "--input", "demo", "--input", "-")
    printed_rows = run_jsonl("daemon", *arguments, stdin=bytes(2 * RATE))
    assert {row["source"] for row in printed_rows} == {"demo", "pond"}
    assert {row.source for row in read_log(get_default_log_path())} == {"pond"}


@pytest.mark.parametrize(
    ("sample_format", "subtype"), [("s16", "PCM_16"), ("s24", "PCM_24"), ("s32", "PCM_32"), ("f32", "FLOAT")]
)
def test_a_pipe_in_odd_chunks_gives_exactly_the_files_segments(tmp_path, demo, sample_format, subtype):
    stereo = soxr.resample(np.stack([demo, 0.5 * demo], axis=1), RATE, 22_050)
    for name in ("a.wav", "a.raw"):
        soundfile.write(tmp_path / name, stereo, 22_050, subtype)
    options = ("--rate", "22050", "--channels", "2", "--sample-format", sample_format, "--db", tmp_path / "log.db")
    with subprocess.Popen([*PIPE_COMMAND, *options], stdin=subprocess.PIPE, bufsize=0) as daemon:
        for chunk in split_into_chunks((tmp_path / "a.raw").read_bytes(), [1, 3, 4097, 7, 1001]):
            daemon.stdin.write(chunk)
    assert daemon.returncode == 0
    rows = list(read_log(tmp_path / "log.db"))
    expected_rows = run_jsonl("classify", tmp_path / "a.wav")
    assert get_relative_spans(rows) == [(row["start_s"], row["end_s"], row["label"]) for row in expected_rows]
    assert [round(row.confidence, 6) for row in rows] == [row["confidence"] for row in expected_rows]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_closes_the_open_segment_while_the_pipe_is_idle(tmp_path, demo, signal_number):
    options = ("--sample-format", "f32", "--db", tmp_path / "log.db")
    with start_process(*PIPE_COMMAND, *options, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as daemon:
        daemon.stdin.write(demo[: 15 * RATE].tobytes())
        daemon.stdin.flush()
        wait_for_message(daemon, b"now hears: siren")
        daemon.send_signal(signal_number)
        assert daemon.wait(30) == 0
    birds, siren = rows = list(read_log(tmp_path / "log.db"))
    assert [row.label for row in rows] == ["birds", "siren"]
    assert birds.end == siren.start
    assert 9 < (siren.end - birds.start).total_seconds() <= 15


def test_the_open_segment_survives_a_kill(tmp_path):
    path = tmp_path / "log.db"
    faint_noise = np.random.default_rng(0).normal(0, 3, RATE // 2).round().astype("<i2")
    with start_process(*PIPE_COMMAND, "--db", path, stdin=subprocess.PIPE, bufsize=0) as daemon:

        def write_and_read_log():
            daemon.stdin.write(faint_noise.tobytes())
            return path.exists() and list(read_log(path))

        wait_until(write_and_read_log)
    assert [row.label for row in read_log(path)] == ["quiet"]


def test_a_live_daemon_reports_a_full_standard_output_in_its_exit_status(demo):
    command = (*PIPE_COMMAND, "--live", "--model", "light", "--sample-format", "f32")
    with Path("/dev/full").open("w") as output:
        result = subprocess.run(command, input=demo[:RATE].tobytes(), stdout=output, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert b"No space left" in result.stderr


def test_a_wav_file_in_the_pipe_is_refused(tmp_path, demo):
    soundfile.write(tmp_path / "a.wav", demo[:RATE], 48_000)
    assert "not raw PCM" in run_cli("daemon", "--input", "-", stdin=(tmp_path / "a.wav").read_bytes(), status=1).stderr


def test_a_recording_piped_in_as_live_is_refused_and_no_label_is_logged():
    stderr = run_cli("daemon", "--input", "-", "--live", stdin=bytes(2 * RATE * 600), status=1).stderr
    assert "correct --rate" in stderr
    assert {row.label for row in read_log(get_default_log_path())} <= {"gap"}


def test_a_failing_source_does_not_stop_the_others(tmp_path, demo):
    soundfile.write(tmp_path / "a.wav", demo, RATE)
    arguments = ("--input", "demo", "--input", "-", "--input", "a.wav", "--db", "log.db")
    assert "stdin: " in run_cli("daemon", *arguments, stdin=b"OggS" + bytes(99), status=1, cwd=tmp_path).stderr
    for source in ("demo", "a.wav"):
        assert [row.label for row in read_log(tmp_path / "log.db") if row.source == source] == list(SCENES)


def test_a_second_daemon_is_refused_and_a_killed_one_leaves_no_lock(tmp_path):
    db_option = ("--db", tmp_path / "log.db")
    with start_process(*PIPE_COMMAND, *db_option, **UNBUFFERED_PIPES) as first_daemon:
        wait_for_message(first_daemon, b"Logging to")
        assert "another daemon" in run_failing_cli("daemon", "--input", "demo", *db_option)
    assert run_jsonl("daemon", "--input", "demo", *db_option)


def test_a_pause_is_a_gap_only_in_a_live_pipe(tmp_path, demo):
    command = (*PIPE_COMMAND, "--sample-format", "f32", "--db")
    with (
        start_process(*command, tmp_path / "a.db", **UNBUFFERED_PIPES) as non_live_daemon,
        start_process(*command, tmp_path / "b.db", "--live", **UNBUFFERED_PIPES) as live_daemon,
    ):
        daemons = (non_live_daemon, live_daemon)
        for daemon in daemons:
            wait_for_message(daemon, b"Logging to")
        for pause_s in (4, 0):
            for daemon in daemons:
                daemon.stdin.write(demo[: RATE // 2].tobytes())
            time.sleep(pause_s)
        for daemon in daemons:
            daemon.stdin.close()
            assert daemon.wait(30) == 0
    assert [row.duration_s for row in read_log(tmp_path / "a.db")] == [1]
    *_, before, gap, after = read_log(tmp_path / "b.db")
    assert gap.cause == "stalled"
    assert (gap.start, gap.end) == (before.end, after.start)
    assert gap.duration_s == pytest.approx(3.5, abs=1)


def test_a_channel_can_be_selected(tmp_path, demo):
    siren = demo[8 * RATE : 14 * RATE]
    birds = demo[: 6 * RATE]
    soundfile.write(tmp_path / "stereo.wav", np.stack([siren, birds], axis=1), RATE)
    arguments = ("daemon", "--input", tmp_path / "stereo.wav", "--channel")
    assert [row["label"] for row in run_jsonl(*arguments, 2)] == ["birds"]
    assert "no channel 3" in run_cli(*arguments, 3, status=1).stderr


def test_opposite_phase_is_corrected_and_reported(tmp_path, demo):
    siren = demo[8 * RATE : 14 * RATE]
    soundfile.write(tmp_path / "a.wav", np.stack([siren, -siren], axis=1), RATE)
    process = run_cli("daemon", "--input", "a.wav", "--db", "log.db", cwd=tmp_path)
    assert "opposite phase" in process.stderr
    assert "siren" in process.stdout
    assert "opposite phase" in [row["kind"] for row in run_jsonl("log", "--events", "--db", tmp_path / "log.db")]


def test_systemd_gets_readiness_and_watchdog_notifications_without_audio():
    socket_name = f"edge-sc-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{socket_name}")
        systemd.settimeout(60)
        environment = os.environ | {"NOTIFY_SOCKET": f"@{socket_name}"}
        with start_process(*PIPE_COMMAND, "--live", stdin=subprocess.PIPE, env=environment):
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
