"""The clip directory: within a quota, never at the expense of the user's files, and safe to look names up in."""

import errno
import logging
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.clips.clip_file import Clip, encode_clip, format_clip_name, format_name_part
from edge_sc.clips.lookup import find_clip, read_clip_onset_s
from edge_sc.clips.store import ClipStore, DiskReserves
from tests.clips.scripted_stream import to_datetime
from tests.support.helpers import RATE

NOISE = np.random.default_rng(0).normal(0, 0.1, RATE)  # about 45 kB as FLAC
RESERVES = DiskReserves()


def create_clip(minute=0, source="mic"):
    name = format_clip_name(to_datetime(60 * minute), source, "dog")
    return Clip(name, "dog", f"uid{minute}", NOISE, RATE, start_s=60 * minute, onset_s=0.25)


@pytest.fixture
def set_free_bytes(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    return lambda free_bytes: monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=free_bytes))


@pytest.fixture
def store(tmp_path):
    """Has four clips, and shares its file system with the log."""
    store = ClipStore(tmp_path, 10**9, tmp_path / "log.db")
    for minute in range(4):
        store.save_clip(create_clip(minute))
    return store


def list_minutes(directory):
    return [int(path.name[11:13]) for path in sorted(directory.glob("*_dog.flac"))]


def test_a_saved_clip_has_the_same_samples(tmp_path):
    path = ClipStore(tmp_path, 10**6, tmp_path / "absent" / "log.db").save_clip(create_clip())
    np.testing.assert_allclose(soundfile.read(path)[0], NOISE, atol=2**-22)


def test_the_quota_deletes_the_oldest_clips_across_restarts(tmp_path, caplog):
    caplog.set_level(logging.INFO, "edge_sc")
    for minute in range(8):
        ClipStore(tmp_path, 200_000, tmp_path / "log.db").save_clip(create_clip(minute))
    assert list_minutes(tmp_path) == [4, 5, 6, 7]
    assert "Deleted the 1 oldest clip" in caplog.text
    assert ClipStore(tmp_path, 1000, tmp_path / "log.db").save_clip(create_clip(9)) is None
    assert list_minutes(tmp_path) == [4, 5, 6, 7]


def test_renamed_replaced_and_foreign_files_are_never_deleted(tmp_path, store, set_free_bytes):
    first, second, third, fourth = sorted(tmp_path.iterdir())
    first.rename(first.with_stem(f"{first.stem}_keep"))
    second.rename(second.with_name(second.name.replace("dog", "fox")))
    soundfile.write(third, NOISE, RATE)
    soundfile.write(tmp_path / "20200101T000000.0Z_mic_dog.flac", NOISE, RATE)
    expected = set(tmp_path.iterdir()) - {fourth}
    set_free_bytes(RESERVES.log_emergency_bytes - 1)
    for _ in range(3):
        store.free_disk_space()
    assert set(tmp_path.iterdir()) == expected


def test_low_disk_space_deletes_clips_only_if_that_restores_the_reserve(tmp_path, store, set_free_bytes, caplog):
    set_free_bytes(RESERVES.log_reserve_bytes - 10**6)
    assert store.save_clip(create_clip(4)) is None
    store.free_disk_space()
    assert list_minutes(tmp_path) == [0, 1, 2, 3]
    assert "would not help" in caplog.text
    set_free_bytes(RESERVES.log_reserve_bytes - 1000)
    assert store.save_clip(create_clip(5))
    assert list_minutes(tmp_path) == [2, 3, 5]


def test_clips_on_another_file_system_are_not_deleted_for_the_log(tmp_path, store, set_free_bytes, monkeypatch):
    monkeypatch.setattr(ClipStore, "_shares_disk_with_log", lambda _: False)
    set_free_bytes(RESERVES.log_emergency_bytes - 1)
    store.free_disk_space()
    assert store.save_clip(create_clip(4))
    assert list_minutes(tmp_path) == [0, 1, 2, 3, 4]


def test_a_failed_write_leaves_no_file(tmp_path, store, monkeypatch):
    def fail_to_sync(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_to_sync)
    with pytest.raises(OSError, match="No space"):
        store.save_clip(create_clip(4))
    assert len(list(tmp_path.iterdir())) == 4


def test_simultaneous_clips_never_share_a_file(tmp_path):
    store = ClipStore(tmp_path, 10**9, tmp_path / "log.db")
    prefix = "rtsp://camera.local:554/Streaming/Channels/"
    sources = [prefix + "101", prefix + "201", "a b", "a_b", "../a", "\U00020000" * 100, "mic", "mic"]
    paths = {store.save_clip(create_clip(source=source)) for source in sources}
    assert paths == set(tmp_path.iterdir())
    assert len(paths) == len(sources)


@given(first=st.text(), second=st.text())
def test_name_parts_are_distinct_short_and_free_of_separators(first, second):
    first_part = format_name_part("x" * 38 + first)
    assert (first_part == format_name_part("x" * 38 + second)) == (first == second)
    assert len(first_part.encode()) < 50
    assert not set(first_part) & set("/\\.:\0")


def test_clip_from_an_archive_is_outside_the_quota(tmp_path):
    clip = create_clip()
    (tmp_path / clip.name).write_bytes(encode_clip(clip, clip.name, archive_key="key"))
    store = ClipStore(tmp_path, 60_000, tmp_path / "log.db")
    store.save_clip(create_clip(1))
    store.save_clip(create_clip(2))
    assert list_minutes(tmp_path) == [0, 2]


@pytest.mark.parametrize("source", ["mic", "\U00020000" * 100, "a b;c"])
def test_lookup_finds_a_clip_in_the_default_or_the_given_directory(tmp_path, source):
    log_path = tmp_path / "log.db"
    path = ClipStore(tmp_path / "log-clips", 10**6, log_path).save_clip(create_clip(source=source))
    assert find_clip(path.name, log_path) == path
    assert find_clip(path.name, tmp_path / "other.db") is None
    assert find_clip(path.name, tmp_path / "other.db", path.parent) == path
    assert read_clip_onset_s(path) == 0.25


def test_lookup_rejects_paths_links_and_other_files(tmp_path):
    log_path = tmp_path / "log.db"
    outside_path = ClipStore(tmp_path, 10**6, log_path).save_clip(create_clip())
    directory = tmp_path / "log-clips"
    directory.mkdir()
    (directory / outside_path.name).symlink_to(outside_path)
    soundfile.write(directory / "private.flac", NOISE, RATE)
    names = [outside_path.name, f"../{outside_path.name}", str(outside_path), "private.flac"]
    for name in [*names, "", "..", "a\0.flac", "\ud800.flac", "x" * 5000 + ".flac"]:
        assert find_clip(name, log_path) is None


@pytest.mark.parametrize("rate_hz", [44_100.5, 96_001, 384_000, 768_000])
def test_clip_keeps_its_duration_at_any_sample_rate(tmp_path, rate_hz):
    path = ClipStore(tmp_path, 10**6, tmp_path / "log.db").save_clip(replace(create_clip(), rate_hz=rate_hz))
    assert soundfile.info(path).duration == pytest.approx(len(NOISE) / rate_hz, rel=1e-4)
