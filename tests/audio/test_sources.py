"""Selecting, naming and opening sources."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.audio import devices
from edge_sc.audio.devices import Device
from edge_sc.audio.pcm import PcmDecoder
from edge_sc.audio.sources import SourceOverrides, create_source, select_sources
from edge_sc.errors import UserError
from edge_sc.settings import Settings, SourceSettings
from tests.support.helpers import RATE, split_into_chunks

CAMERA_URL = "rtsp://me:secret@127.0.0.1/live"
SETTINGS = Settings(
    source=[
        {"input": CAMERA_URL, "name": "gate"},
        {"input": "USB Mic", "name": "left", "channel": 1},
        {"input": "USB Mic", "name": "right", "channel": 2},
        {"name": "room"},
    ]
)


@pytest.mark.parametrize(
    ("address", "channel", "expected_names"),
    [
        (CAMERA_URL, None, ["gate"]),
        ("gate", None, ["gate"]),
        (CAMERA_URL, 2, ["rtsp://127.0.0.1/live, channel 2"]),
        ("rtsp://127.0.0.1/stream2", None, ["rtsp://127.0.0.1/stream2"]),
        ("usb mic", None, ["left", "right"]),
        ("USB Mic: Audio", 2, ["right"]),
        ("USB Mic", 3, ["USB Mic, channel 3"]),
        ("Mic", None, ["Mic"]),
        ("right", None, ["right"]),
        ("", None, ["room"]),
        ("default", None, ["room"]),
    ],
)
def test_an_input_keeps_the_name_configured_for_its_channel(monkeypatch, address, channel, expected_names):
    connected = [
        Device(name, "", "ALSA", 4, RATE, False, index) for index, name in enumerate(["USB Mic: Audio", "Mic"])
    ]
    monkeypatch.setattr(devices, "list_input_devices", lambda: connected)
    selected = select_sources(SETTINGS, SourceOverrides(inputs=[address], channel=channel))
    assert [create_source(source).name for source in selected] == expected_names


def test_overrides_apply_to_all_configured_sources_and_are_validated():
    assert [source.rate for source in select_sources(SETTINGS, SourceOverrides(rate=8000))] == [8000] * 4
    with pytest.raises(UserError, match="sample_format"):
        select_sources(SETTINGS, SourceOverrides(sample_format="u8"))


def test_a_file_is_matched_under_another_path_and_one_channel_is_read(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", np.full((RATE, 2), [1, 2], np.int16), RATE)
    monkeypatch.chdir(tmp_path)
    settings = Settings(source=[{"input": str(tmp_path / "a.wav"), "name": "pond", "channel": 2}])
    (selected,) = select_sources(settings, SourceOverrides(inputs=["./a.wav"]))
    source = create_source(selected)
    assert source.name == "pond"
    assert np.concatenate([block.samples for block in source.connect()]).tolist() == [[2]] * RATE
    with pytest.raises(UserError, match="no channel 3; the source has 2"):
        next(create_source(SourceSettings(input="a.wav", channel=3)).connect())


@pytest.mark.parametrize(
    "address",
    [
        "rstp://me:secret@127.0.0.1/a",
        "rtsp:/me:secret@127.0.0.1/a",
        "me:secret@127.0.0.1/a",
        "127.0.0.1:7447/secret",
        "file:///secret",
        "rtsp://me:secret",
        "rtsp://me:12/secret@127.0.0.1/a",
    ],
)
def test_a_malformed_url_is_rejected_without_its_secret(address):
    with pytest.raises(UserError, match=r"rtsp://host|%2F") as raised:
        create_source(SourceSettings(input=address))
    assert "secret" not in str(raised.value)


def test_a_missing_path_or_a_directory_is_not_taken_for_a_device(tmp_path):
    with pytest.raises(UserError, match="missing"):
        create_source(SourceSettings(input=str(tmp_path / "missing")))
    with pytest.raises(UserError, match="not a file"):
        create_source(SourceSettings(input=str(tmp_path)))


@given(chunk_sizes=st.lists(st.integers(1, 50), min_size=1, max_size=5))
def test_packed_24_bit_samples_decode_at_any_chunk_size(chunk_sizes):
    values = [0, 1, -1, 2**23 - 1, -(2**23), 123_456] * 5
    data = b"".join(value.to_bytes(3, "little", signed=True) for value in values)
    decoder = PcmDecoder("s24", channel_count=2)
    samples = np.concatenate([decoder.decode(chunk) for chunk in split_into_chunks(data, chunk_sizes)])
    assert (samples.ravel() // 256).tolist() == values
