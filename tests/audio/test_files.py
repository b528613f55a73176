"""Decoding files as recorders, phones and converters write them."""

import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.audio.audiomoth_trigger import expand_skipped_periods
from edge_sc.audio.file_blocks import FileGap, SampleBlock
from edge_sc.audio.file_search import scan_directory
from edge_sc.audio.files import AudioFile, find_audio_files, read_duration_s, read_mono
from edge_sc.engine.backends import load_model
from edge_sc.errors import DamagedInputError
from edge_sc.offline.jobs import classify_file, classify_file_as_clip, run_job_on_file
from tests.support.helpers import RATE
from tests.support.recordings import convert_to_pcm, create_trigger_marker, encode_audio, run_ffmpeg, write_wav

BIRDS = slice(0, 6 * RATE)
SIREN = slice(9 * RATE, 14 * RATE)
VIDEO_INPUT = ("-f", "lavfi", "-i", "color=s=64x64:d=5:r=25")


@pytest.fixture(scope="module")
def model():
    return load_model("default", "cpu")


def overwrite_middle(path, size=9000):
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(size) + content[middle + size :])


@pytest.mark.parametrize(
    ("name", "rate_hz", "container", "subtype"),
    [
        ("a.wav", 8000, "WAV", "PCM_U8"),
        ("a.wav", 11_025, "WAV", "PCM_16"),
        ("A.WAV", 44_100, "WAV", "PCM_24"),
        ("a.wav", 384_000, "WAV", "PCM_32"),
        ("a.wav", 48_000, "WAVEX", "FLOAT"),
        ("a.wav", 96_000, "WAVEX", "PCM_24"),
        ("a.wav", 22_050, "RF64", "DOUBLE"),
        ("сирена 警报.Flac", 32_000, "FLAC", "PCM_16"),
        ("a.ogg", 44_100, "OGG", "VORBIS"),
        ("a.opus", 48_000, "OGG", "OPUS"),
        ("12:00 a,b.MP3", 44_100, "MP3", "MPEG_LAYER_III"),
        ("really-flac.wav", 16_000, "FLAC", "PCM_24"),
    ],
)
def test_every_format_gives_the_same_label(model, demo, tmp_path, name, rate_hz, container, subtype):
    soundfile.write(tmp_path / name, soxr.resample(4 * demo[SIREN], RATE, rate_hz), rate_hz, subtype, format=container)
    (path,) = find_audio_files(tmp_path)
    (segment,) = classify_file(model, path)
    assert (segment.label, segment.start_s, segment.end_s) == ("siren", 0, pytest.approx(5, abs=0.06))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{suffix}", ()) for suffix in ("aac", "wma", "wv", "mka", "m4a", "ac3")),
        *((f"a.{suffix}", VIDEO_INPUT) for suffix in ("mp4", "mkv", "avi", "ts", "webm")),
        ("a.mp3", ("-q:a", "4", "-write_xing", "0")),
    ],
)
def test_ffmpeg_formats_are_decoded_completely(model, demo, tmp_path, name, options):
    encode_audio(tmp_path / name, demo[SIREN], *options, "-ar", "48000")
    (path,) = find_audio_files(tmp_path)
    (segment,) = classify_file(model, path)
    assert (segment.label, segment.end_s) == ("siren", pytest.approx(5, abs=0.1))
    assert read_duration_s(path) == pytest.approx(segment.end_s)


@pytest.mark.parametrize("second_format", [(), ("-ar", "48000", "-ac", "2")], ids=["same format", "format change"])
@pytest.mark.parametrize("suffix", ["mp3", "ogg", "opus", "aac", "ts", "flac", "wav"])
def test_concatenated_files_are_decoded_completely(model, demo, tmp_path, suffix, second_format):
    first = encode_audio(tmp_path / f"a.{suffix}", demo[BIRDS])
    second = encode_audio(tmp_path / f"b.{suffix}", demo[SIREN], *second_format)
    path = tmp_path / f"joined.{suffix}"
    path.write_bytes(first.read_bytes() + second.read_bytes())
    segments = list(classify_file(model, path))
    assert [segment.label for segment in segments] == ["birds", "siren"]
    assert segments[-1].end_s == pytest.approx(11, abs=0.3)
    assert len(read_mono(path, RATE)) / RATE == pytest.approx(segments[-1].end_s, abs=0.01)
    assert read_duration_s(path) == pytest.approx(segments[-1].end_s, abs=0.01)


def test_wav_and_flac_do_not_import_pyav(demo, tmp_path):
    paths = [tmp_path / name for name in ("a.wav", "a.flac", "a.ogg")]
    for path in paths:
        soundfile.write(path, demo[BIRDS], RATE)
    (tmp_path / "CONFIG.TXT").touch()
    code = """
import pathlib, sys
from edge_sc.audio import file_search, files
for path in file_search.scan_directory(pathlib.Path(), probe=True).audio_paths:
    print(len(files.read_mono(path, 16000)))
print('av' in sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.split() == ["96000"] * 3 + ["False"]


@pytest.mark.parametrize("step_time_s", [0.5, 34], ids=["first block", "later block"])
@pytest.mark.parametrize("name", ["memo.m4a", "converted.opus"])
def test_timestamp_jitter_loses_no_audio(demo, tmp_path, name, step_time_s):
    expected = np.tile(demo[SIREN], 8)
    path = encode_audio(tmp_path / name, expected, "-af", f"asetnsamples=320,asetpts=PTS-40*gt(T\\,{step_time_s})")
    with pytest.raises(soundfile.LibsndfileError):
        soundfile.read(path)
    actual = read_mono(path, RATE)
    assert len(actual) == pytest.approx(len(expected), abs=0.07 * RATE)
    envelopes = (samples[: 39 * RATE].reshape(-1, 1600).std(axis=1) for samples in (actual, expected))
    np.testing.assert_allclose(*envelopes, atol=0.2 * expected.std())


@pytest.mark.parametrize("name", ["a.ogg", "a.opus", "a.flac", "a.mp3", "a.m4a"])
def test_corruption_is_a_gap_and_later_times_are_correct(model, demo, tmp_path, name):
    path = encode_audio(tmp_path / name, demo)
    overwrite_middle(path)
    *segments, error = run_job_on_file(classify_file, model, path)
    assert "are missing" in str(error)
    assert "gap" in [segment.label for segment in segments]
    assert segments[-1].label == "alarm"
    assert segments[-1].end_s == pytest.approx(40, abs=0.3)


@pytest.mark.parametrize("gains", [(1, 1), (1, 0), (0, 1), (1, -1), (0, 0, 0, 1, -1, 0, 0, 0)])
@pytest.mark.parametrize("dc_offset", [0, 0.4])
def test_channel_layout_and_dc_offset_do_not_change_the_samples(demo, tmp_path, gains, dc_offset):
    samples = soxr.resample(demo[SIREN], RATE, 48_000)
    soundfile.write(tmp_path / "mono.wav", samples, 48_000, "FLOAT")
    soundfile.write(tmp_path / "multichannel.wav", samples[:, None] * gains + dc_offset, 48_000, "FLOAT")
    expected = read_mono(tmp_path / "mono.wav", RATE)
    np.testing.assert_allclose(read_mono(tmp_path / "multichannel.wav", RATE), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("container", "subtype"), [("WAV", "PCM_16"), ("WAVEX", "PCM_24"), ("WAV", "FLOAT"), ("RF64", "PCM_16")]
)
@pytest.mark.parametrize("declared_size", [0, 4000, 480_044, 0xFFFFFFFF])
def test_wrong_data_size_in_the_header_loses_no_audio(demo, tmp_path, container, subtype, declared_size):
    path = tmp_path / "a.wav"
    soundfile.write(path, demo[SIREN], RATE, subtype, format=container)
    expected = read_mono(path, RATE)
    data = bytearray(path.read_bytes() + b"\x01")  # ends inside a sample
    if container == "RF64":
        struct.pack_into("<QQQ", data, data.index(b"ds64") + 8, declared_size, declared_size, declared_size // 2)
    else:
        struct.pack_into("<I", data, 4, declared_size)
        struct.pack_into("<I", data, data.index(b"data") + 4, declared_size)
    path.write_bytes(data)
    np.testing.assert_array_equal(read_mono(path, RATE), expected)
    assert read_duration_s(path) == pytest.approx(5)
    assert path.read_bytes() == data


@pytest.mark.parametrize("trailer", [b"LIST\x0c\0\0\0INFOabcdefgh", b"ID3\x03" + bytes(90), b"TAG" + bytes(125)])
def test_trailing_metadata_is_not_decoded_as_audio(demo, tmp_path, trailer):
    path = write_wav(tmp_path / "a.wav", demo[SIREN])
    path.write_bytes(path.read_bytes() + trailer)
    assert len(read_mono(path, RATE)) == 5 * RATE


@pytest.mark.parametrize("sample_count", [1, 100, RATE // 2])
def test_clip_shorter_than_a_window_is_one_segment(model, demo, tmp_path, sample_count):
    path = write_wav(tmp_path / "a.wav", demo[33 * RATE :][:sample_count])
    (segment,) = classify_file(model, path)
    (clip,) = classify_file_as_clip(model, path)
    assert segment.end_s == sample_count / RATE
    assert sum(clip.scores.values()) == pytest.approx(1)
    assert sample_count < RATE // 2 or segment.label == "alarm"


@pytest.mark.parametrize("missing_byte_count", [0, 1000])
def test_flac_without_a_length_is_decoded_and_has_its_true_duration(demo, tmp_path, missing_byte_count):
    path = tmp_path / "a.flac"
    soundfile.write(path, demo[: 16 * RATE], RATE)
    expected = read_mono(path, RATE)
    data = bytearray(path.read_bytes())
    data[22:42] = bytes(20)  # the sample count and the checksum
    path.write_bytes(data[: len(data) - missing_byte_count])
    actual = read_mono(path, RATE)
    assert len(expected) - len(actual) <= (2 * 4096 if missing_byte_count else 0)
    np.testing.assert_array_equal(actual, expected[: len(actual)])
    assert read_duration_s(path) == pytest.approx(len(actual) / RATE)


@pytest.mark.parametrize(("name", "options"), [("a.flac", ()), ("a.m4a", ("-movflags", "faststart")), ("a.mka", ())])
def test_truncated_file_yields_its_audio_and_then_an_error(model, demo, tmp_path, name, options):
    path = encode_audio(tmp_path / name, demo[: 16 * RATE], *options)
    path.write_bytes(path.read_bytes()[: int(0.85 * path.stat().st_size)])
    *segments, error = run_job_on_file(classify_file, model, path)
    assert f"{name}: damaged after 1" in str(error)
    assert [segment.label for segment in segments] == ["birds", "siren"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (bytes(5000), "not readable"), (b"RIFF\0\0\0\0WAVE", "not readable"), (None, "no audio")],
)
@pytest.mark.parametrize("name", ["bad.wav", "bad.mp3"])
def test_invalid_file_error_names_the_cause(tmp_path, name, content, cause):
    path = write_wav(tmp_path / name, np.zeros(0))
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(DamagedInputError, match=rf"{name}: .*{cause}"):
        read_mono(path, RATE)


def test_unsupported_sample_rate_is_rejected(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(1000), 1)
    with pytest.raises(DamagedInputError, match=" 1 Hz"):
        AudioFile(tmp_path / "a.wav")


def test_memory_is_independent_of_the_duration(light_model, demo, tmp_path):
    peak_sizes = []
    for repeat_count in (3, 20):
        path = write_wav(tmp_path / "a.wav", np.tile(demo, repeat_count))
        tracemalloc.start()
        assert sum(1 for _ in classify_file(light_model, path)) >= 4 * repeat_count
        peak_sizes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_sizes[1] < peak_sizes[0] + 10**7  # the extra audio is 22 MB


def test_audiomoth_untriggered_periods_are_gaps(model, demo, tmp_path):
    parts = np.zeros(RATE), create_trigger_marker(600 * RATE), demo[BIRDS], create_trigger_marker(4 * RATE), demo[SIREN]
    path = write_wav(tmp_path / "20260501_060000T.WAV", np.concatenate(parts))
    segments = list(classify_file(model, path))
    assert [segment.label for segment in segments] == ["gap", "birds", "gap", "siren"]
    assert [segment.end_s for segment in segments] == pytest.approx([601, 607, 611, 616], abs=0.001)
    assert read_duration_s(path) == pytest.approx(616)
    assert len(read_mono(path, RATE)) == 616 * RATE


@given(st.lists(st.tuples(st.integers(1, 600), st.integers(1, 2**20)), max_size=4), st.integers(1, 900))
def test_trigger_markers_are_found_at_any_block_boundary(periods, block_size):
    parts = [np.full(1, 0.1)]
    for audio_count, unit_count in periods:
        parts += [create_trigger_marker(256 * unit_count), np.full(audio_count, 0.1)]
    samples = convert_to_pcm(np.concatenate(parts))[:, None]
    blocks = [SampleBlock(samples[offset : offset + block_size], 1) for offset in range(0, len(samples), block_size)]
    items = list(expand_skipped_periods(blocks, rate_hz=1))
    assert [item.duration_s for item in items if isinstance(item, FileGap)] == [256 * count for _, count in periods]
    assert sum(item.duration_s for item in items) == 1 + sum(count + 256 * units for count, units in periods)


def test_directory_scan_excludes_system_entries_and_symlink_loops(tmp_path):
    audio_names = ["Trash/can.wav", "a.flac", "deep/b.WAV"]
    system_names = ["._a.flac", "$RECYCLE.BIN/S-1/$R1.wav", "System Volume Information/a.wav", ".Trash-1000/a.wav"]
    for name in [*audio_names, *system_names, "deep/Trash/files/a.wav", "deep/Trash/info/a.trashinfo", "notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    listing = scan_directory(tmp_path)
    assert listing.audio_paths == [tmp_path / name for name in audio_names]
    assert listing.other_paths == [tmp_path / "notes.txt"]
    assert len(listing.system_paths) == len(system_names) + 1


def test_probing_finds_audio_with_an_unknown_suffix_and_skips_silent_video(demo, tmp_path):
    encode_audio(tmp_path / "camera.rec", demo[SIREN], "-f", "matroska")
    run_ffmpeg(*VIDEO_INPUT, tmp_path / "silent.mp4")
    (tmp_path / "damaged.mp4").write_bytes(bytes(999))
    (tmp_path / "firmware.bin").write_bytes(bytes(999))
    listing = scan_directory(tmp_path, probe=True)
    assert [path.name for path in listing.audio_paths] == ["camera.rec", "damaged.mp4"]
    assert [path.name for path in listing.other_paths] == ["firmware.bin", "silent.mp4"]
