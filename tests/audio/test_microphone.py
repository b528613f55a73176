"""Device selection, the capture protocol, and real PortAudio on a private PulseAudio server's null sink."""

import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import soundfile

from edge_sc.audio import devices
from edge_sc.audio.capture_process import CaptureQueue
from edge_sc.audio.devices import Device, DeviceUnavailableError, choose_device, find_usb_port, remove_card_number
from edge_sc.audio.files import read_mono
from edge_sc.audio.messages import Outage
from edge_sc.audio.microphone import read_capture_records, update_latency
from edge_sc.audio.pipe import PipeReader
from edge_sc.dsp.preprocessor import AudioPreprocessor
from edge_sc.errors import UserError
from edge_sc.scenelog.reader import read_log
from tests.support.daemon_harness import add_null_source, is_contiguous, start_pulseaudio
from tests.support.helpers import COMMAND, RATE, run_jsonl, start_process, wait_until


@pytest.fixture
def pulseaudio():
    with start_pulseaudio() as (environment, run_pactl):
        yield SimpleNamespace(environment=environment, run_pactl=run_pactl)


def wait_for_message(daemon, text):
    assert any(text in line for line in daemon.stderr)


def read_states(log_path, source="default"):
    """An idle null sink delivers zeros. They count as `audio`, whether they are `quiet` or already `dead signal`."""
    rows = read_log(log_path) if log_path.exists() else ()
    return ["audio" if row.cause in (None, "dead signal") else row.cause for row in rows if row.source == source]


@contextmanager
def start_daemon(environment, log_path, *options):
    command = *COMMAND, "daemon", "--db", log_path, *options
    with start_process(*command, env=environment, stderr=subprocess.PIPE, text=True) as daemon:
        yield daemon
        children = psutil.Process(daemon.pid).children()
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(30) == 0
        _, running_children = psutil.wait_procs(children, 15)
        assert not running_children


def test_recordings_played_into_a_device_are_logged(shared, pulseaudio, tmp_path):
    parts = [read_mono(shared / f"data/ambience/{name}.opus", 48_000)[: 9 * 48_000] for name in ("birds", "rain")]
    soundfile.write(tmp_path / "played.wav", np.concatenate(parts), 48_000)
    with start_daemon(pulseaudio.environment, tmp_path / "log.db") as daemon:
        wait_for_message(daemon, "Listening to")
        subprocess.run(["paplay", tmp_path / "played.wav"], env=pulseaudio.environment, check=True)
    durations_s = Counter()
    for row in read_log(tmp_path / "log.db"):
        durations_s[row.label] += row.duration_s
    assert [durations_s["birds"], durations_s["rain"]] == pytest.approx([9, 9], abs=3), durations_s


def test_an_unplugged_microphone_is_a_gap_and_is_reopened(pulseaudio, tmp_path):
    log_path = tmp_path / "log.db"
    with start_daemon(pulseaudio.environment, log_path):
        wait_until(lambda: "audio" in read_states(log_path))
        assert pulseaudio.run_pactl("unload-module", "module-null-sink")
        wait_until(lambda: read_states(log_path)[-1] == "device missing")
        assert add_null_source(pulseaudio.run_pactl)
        wait_until(lambda: read_states(log_path)[-1] == "audio")
    assert is_contiguous(list(read_log(log_path)))
    assert read_states(log_path)[-3:] == ["audio", "device missing", "audio"]


def test_a_frozen_or_mistyped_device_does_not_affect_another(pulseaudio, tmp_path):
    log_path = tmp_path / "log.db"
    inputs = "--input", "default", "--input", "pulse", "--input", "plusse"
    with start_daemon(pulseaudio.environment, log_path, *inputs) as daemon:
        wait_for_message(daemon, "no file or input device 'plusse'; did you mean 'pulse'")
        wait_until(lambda: "audio" in read_states(log_path, "pulse"))
        (frozen_process,) = find_capture_processes(daemon, "pulse")
        frozen_process.suspend()
        wait_for_message(daemon, "'pulse' stopped sending audio")
        wait_until(lambda: read_states(log_path, "pulse")[-2:] == ["stalled", "audio"])
        assert not frozen_process.is_running()
    assert read_states(log_path, "default") in (["audio"], ["device missing", "audio"])  # a slow start is a gap
    assert read_states(log_path, "plusse") == ["device missing"]


def find_capture_processes(daemon, device_name):
    processes = []
    for child in psutil.Process(daemon.pid).children():
        with suppress(psutil.NoSuchProcess):  # one that retries a missing device may exit at any time
            if f'"{device_name}"' in "".join(child.cmdline()):
                processes.append(child)
    return processes


def test_devices_lists_one_default_and_doctor_detects_that_it_is_muted(pulseaudio):
    environment = pulseaudio.environment
    assert sum(device["default"] for device in run_jsonl("devices", env=environment)) == 1
    assert "unmute" in run_jsonl("doctor", "--model", "light", env=environment, status=1)[-1]["detail"]


def test_an_overflow_or_a_full_queue_is_an_outage_between_the_right_blocks(monkeypatch):
    capture_queue = CaptureQueue(max_blocks=3)
    read_descriptor, write_descriptor = os.pipe()
    start_s = time.monotonic()

    def capture_block(index, has_overflow=False):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: start_s - 100 + 10 * index)
            samples = np.full(4, index, np.float32).data
            capture_queue.handle_block(samples, 2, None, SimpleNamespace(input_overflow=has_overflow))

    def flush_queue():
        while not capture_queue.records.empty():
            os.write(write_descriptor, capture_queue.records.get())

    capture_block(0, has_overflow=True)  # nothing precedes it, so nothing is lost
    capture_block(1)
    capture_block(2, has_overflow=True)
    capture_block(3)  # dropped
    flush_queue()
    capture_block(4)
    capture_block(5)
    flush_queue()
    os.close(write_descriptor)

    metadata = {"name": "mic", "identity": "mic", "rate_hz": 8, "channel_count": 2, "block_frames": 2}
    messages = []
    with pytest.raises(Outage, match="stopped sending"):
        messages.extend(read_capture_records(PipeReader(read_descriptor), metadata))
    os.close(read_descriptor)
    sequence = [message.cause if isinstance(message, Outage) else message.samples[0, 0] for message in messages]
    assert sequence == [0, 1, "overload", 2, "overload", 4, 5]
    assert update_latency(messages[-2]).latency_s == pytest.approx(60, abs=4)
    with monkeypatch.context() as patch:  # a subscriber that reads the block later
        patch.setattr(time, "monotonic", lambda: start_s + 30)
        assert update_latency(messages[-2]).latency_s == pytest.approx(90)


def create_devices(*names, ports=None):
    ports = ports or [""] * len(names)
    return [
        Device(remove_card_number(f"{name} (hw:{index},0)"), ports[index], "ALSA", 1, 48_000, False, index)
        for index, name in enumerate(names)
    ]


def test_a_device_is_found_after_card_numbers_change():
    stored_name = "USB Mic: Audio (hw:1,0)"
    assert choose_device(create_devices("HDMI", "USB Mic: Audio"), stored_name).index == 1
    assert choose_device(create_devices("USB Mic: Audio", "USB Webcam: Audio"), stored_name).index == 0
    with pytest.raises(DeviceUnavailableError):
        choose_device(create_devices("USB Mic: Audio 2", "USB Webcam: Audio"), stored_name, exact=True)
    with pytest.raises(UserError, match="change between boots"):
        choose_device(create_devices("USB Mic"), "hw:0,0")


def test_spacing_is_ignored_and_a_typo_gets_the_closest_name():
    connected = create_devices("HDMI", "Webcam", "USB Audio Device: Mono")
    assert choose_device(connected, " usb  audio ").index == 2
    with pytest.raises(DeviceUnavailableError, match="did you mean 'USB Audio Device: Mono'"):
        choose_device(connected, "UBS Audio")


def test_identical_devices_are_distinguished_by_usb_port(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_SYSFS_SOUND_DIRECTORY", tmp_path)
    for card, port in enumerate(("2.1", "2.4")):
        (tmp_path / f"card{card}").mkdir()
        (tmp_path / f"card{card}/device").symlink_to(tmp_path / f"usb1/1-{port}/1-{port}:1.0")
    ports = [find_usb_port(f"USB Mic (hw:{card},0)") for card in (0, 1)]
    connected = create_devices("USB Mic", "USB Mic", ports=ports)
    assert choose_device(connected, "usb mic on USB port 2.4").index == 1
    with pytest.raises(UserError, match=r"several.*'USB Mic on USB port 2\.1'"):
        choose_device(connected, "mic")


@pytest.mark.parametrize("rate_hz", [44_100, 48_000])
def test_resampling_from_a_device_rate_keeps_levels_without_aliasing(rate_hz):
    def measure_gain_db(frequency_hz):
        tone = np.sin(2 * np.pi * frequency_hz * np.arange(3 * rate_hz) / rate_hz)
        samples = AudioPreprocessor(rate_hz, RATE).process_block(tone, is_final=True).model_samples
        return 20 * np.log10(samples[RATE:-RATE].std() * 2**0.5)

    assert abs(measure_gain_db(1000)) < 0.1
    assert measure_gain_db(10_000) < -60
