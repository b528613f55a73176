"""Real sound cards, a Jetson's among them, simulated by a fake `sounddevice` module and fake ALSA directories."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import psutil
import pytest

from edge_sc.audio import devices, sound_cards
from edge_sc.audio.devices import DeviceUnavailableError, choose_device, list_input_devices, remove_card_number
from edge_sc.audio.fan_out import FanOut
from edge_sc.audio.messages import Outage
from edge_sc.audio.sources import SourceOverrides, create_source, select_sources
from edge_sc.settings import Settings, SourceSettings
from tests.support.helpers import run_failing_cli

APE_PORTS = [f"NVIDIA Jetson Orin Nano APE: - (hw:1,{port})" for port in range(3)]
USB_MICROPHONES = ["USB PnP Sound Device: Audio (hw:2,0)", "Webcam: Audio (hw:3,0)"]
# An 18-channel card that only one process can open. Each sample is the number of its channel.
EXCLUSIVE_CARD_MODULE = """
import fcntl, struct, threading, time, types

default = types.SimpleNamespace(device=(0, 0))
_CARD = dict(name="Interface: Audio (hw:1,0)", index=0, hostapi=0, max_input_channels=18, default_samplerate=8000)

class PortAudioError(Exception):
    pass

def query_hostapis(index):
    return {"name": "ALSA"}

def query_devices(index=None):
    return [_CARD] if index is None else _CARD

class RawInputStream:
    def __init__(self, blocksize, channels, callback, **options):
        self._lock_file = open(__file__)
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise PortAudioError("Device unavailable")
        self._block = struct.pack(f"{channels}f", *range(1, channels + 1)) * blocksize
        self._callback = callback

    def start(self):
        threading.Thread(target=self._send_blocks).start()

    def _send_blocks(self):
        while True:
            self._callback(self._block, 0, None, types.SimpleNamespace(input_overflow=False))
            time.sleep(0.02)
"""


@pytest.fixture
def install_sounddevice(tmp_path, monkeypatch):
    """Applies to child processes."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return (tmp_path / "sounddevice.py").write_text


@pytest.mark.parametrize(
    ("names", "expected_index"),
    [
        ([*APE_PORTS, USB_MICROPHONES[0]], 3),
        (["default", *APE_PORTS, USB_MICROPHONES[0]], 4),
        ([*APE_PORTS, *USB_MICROPHONES], None),
        (APE_PORTS, None),
        (["default", USB_MICROPHONES[0]], 0),
    ],
)
def test_a_jetson_defaults_to_its_sole_usb_input_and_never_to_an_ape_port(monkeypatch, names, expected_index):
    fields = {"hostapi": 0, "max_input_channels": 16, "default_samplerate": 44_100}
    sounddevice = SimpleNamespace(
        default=SimpleNamespace(device=(0, 0)),
        query_hostapis=lambda _: {"name": "ALSA"},
        query_devices=lambda: [{"name": name, "index": index, **fields} for index, name in enumerate(names)],
    )
    monkeypatch.setattr(devices, "import_sounddevice", lambda: sounddevice)
    monkeypatch.setattr(devices, "find_usb_port", lambda name: "USB port 2" if name in USB_MICROPHONES else "")
    expected = [] if expected_index is None else [expected_index]
    assert [device.index for device in list_input_devices() if device.default] == expected


def test_the_card_number_of_a_plughw_name_is_removed():
    assert remove_card_number("USB Mic: Audio (plughw:2,0)") == "USB Mic: Audio"
    assert remove_card_number("USB Mic: Audio (plughw:2,1)") == "USB Mic: Audio #1"


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("usb pnp", "'USB PnP Sound Device' is busy: process 4321"),
        ("USB PnP Sound Device: Audio (hw:2,0)", "is busy"),
        (None, "is busy"),
        ("Webcam", "no file or input device"),
    ],
)
def test_a_card_that_another_process_records_from_is_reported_as_busy(tmp_path, monkeypatch, name, expected_message):
    monkeypatch.setattr(sound_cards, "_ALSA_DIRECTORY", tmp_path)
    (tmp_path / "cards").write_text(
        " 2 [Device         ]: USB-Audio - USB PnP Sound Device\n"
        "                      C-Media USB PnP Sound Device at usb-3610000.usb-2.1, full speed\n"
        " 3 [Webcam         ]: USB-Audio - Webcam\n"
    )
    running = "state: RUNNING\nowner_pid   : 4321\n"
    for stream, status in {"card2/pcm0c": running, "card3/pcm0c": "closed\n", "card3/pcm0p": running}.items():
        (tmp_path / stream / "sub0").mkdir(parents=True)
        (tmp_path / stream / "sub0/status").write_text(status)
    with pytest.raises(DeviceUnavailableError, match=expected_message):
        choose_device([], name)


def test_a_portaudio_initialisation_error_is_reported_with_its_remedy(install_sounddevice):
    install_sounddevice('raise Exception("PulseAudio_Initialize: Can\'t connect to server")')
    assert "Can't connect to server" in run_failing_cli("devices")
    with pytest.raises(Outage, match=r"connect to server.*enable-linger"):
        next(create_source(SourceSettings()).connect())


def test_sources_on_one_card_share_a_capture_process(install_sounddevice):
    install_sounddevice(EXCLUSIVE_CARD_MODULE)
    previous_children = set(psutil.Process().children())
    first, second, third = (
        create_source(SourceSettings(input=name, channel=channel)).connect()
        for name, channel in [("interface", 1), ("interface", 17), ("Interface: Audio", 2)]
    )
    with closing(first), closing(second), closing(third), ThreadPoolExecutor(2) as executor:
        assert [block.samples[0, 0] for block in executor.map(next, [first, second])] == [1, 17]
        assert next(third).samples[0, 0] == 2
        (capture_process,) = set(psutil.Process().children()) - previous_children
        first.close()
        assert len(list(islice(second, 5))) == 5
    assert not capture_process.is_running()


@pytest.mark.parametrize(("inputs", "expected_format"), [(["interface"], (48_000, 4)), (["interface", "-"], (8000, 2))])
def test_rate_and_channels_apply_to_a_device_unless_they_describe_a_pipe(install_sounddevice, inputs, expected_format):
    install_sounddevice(EXCLUSIVE_CARD_MODULE)
    settings, *_ = select_sources(Settings(), SourceOverrides(inputs=inputs, rate=48_000, channels=4))
    with closing(create_source(settings).connect()) as messages:
        block = next(messages)
    assert (block.rate_hz, block.samples.shape[1]) == expected_format


def test_every_subscriber_receives_all_messages_and_then_the_error():
    def generate_messages():
        for index in range(200):
            time.sleep(0)  # switches threads
            yield index
        raise Outage("stalled", "unplugged")

    def read_until_outage(subscription):
        messages = []
        with closing(subscription), pytest.raises(Outage, match="unplugged"):
            messages.extend(iter(subscription.read_message, None))
        return messages

    releases = []
    fan_out = FanOut(generate_messages(), lambda: releases.append(True))
    subscriptions = [fan_out.subscribe() for _ in range(4)]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(read_until_outage, subscriptions)) == [list(range(200))] * 4
    assert releases == [True]
    assert fan_out.subscribe() is None
