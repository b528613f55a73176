"""Archives: each second of each recorder is logged once, at its own time, whatever the order of the files."""

import itertools
import os
import shutil
import sqlite3
import struct
import tracemalloc
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest
import soundfile

from edge_sc.audio.files import AudioFile
from edge_sc.errors import GpuError, UserError
from edge_sc.offline import classification
from edge_sc.offline.archive import find_logged_recording
from edge_sc.offline.classification import ExecutionOptions, FileClassifier
from edge_sc.offline.jobs import compute_file_records
from edge_sc.offline.recording_identity import compute_fingerprint
from edge_sc.scenelog.calibrations import Calibration, add_calibration
from edge_sc.scenelog.corrections import add_correction
from edge_sc.scenelog.database import open_transaction, to_us
from edge_sc.scenelog.deletion import DeletionQuery, delete_rows
from edge_sc.scenelog.reader import read_log
from edge_sc.scenelog.records import DetectionRecord, create_uid
from edge_sc.settings import SettingsOverrides, get_default_settings_path, load_settings
from edge_sc.stream.pipeline import Pipeline
from tests.support.helpers import RATE
from tests.support.recordings import (
    AUDIOMOTH_SERIAL,
    create_trigger_marker,
    pack_audiomoth_header,
    pack_format_chunk,
    write_wav,
)

NOON = datetime(2020, 1, 1, 12, tzinfo=timezone.utc)
NOON_NAME = "20200101_120000.WAV"
FORMAT_1_LOG = Path(__file__).parents[1] / "stored" / "log-1" / "scenes.db"


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "archive.db"


@pytest.fixture
def birds(demo):
    return demo[: 8 * RATE]


@pytest.fixture
def rain(demo):
    return 4 * demo[16 * RATE : 24 * RATE]


def update_archive(log_path, *paths, model="light", box=None, zone=None, error_count=0):
    """Returns the names of the files that were classified."""
    classifier = FileClassifier(paths, ExecutionOptions(model, "cpu"))
    settings = load_settings(overrides=SettingsOverrides(timezone=zone))
    names = {path.name for path, _ in classifier.update_archive(log_path, settings, box, zone)}
    assert classifier.error_count == error_count
    return names


def query_log(log_path, statement):
    with closing(sqlite3.connect(log_path)) as connection:
        return connection.execute(statement).fetchall()


def read_durations_s(log_path):
    statement = "SELECT box, round(sum(duration_s), 2) FROM segments JOIN runs ON runs.id = run_id GROUP BY box"
    return dict(query_log(log_path, statement))


def count_level_seconds(log_path):
    return query_log(log_path, "SELECT total(length(seconds)) / 5 FROM levels")[0][0]


def dump_log(log_path):
    segments = "SELECT start_us, end_us, duration_s, label, laeq_dbfs FROM segments ORDER BY start_us"
    levels = "SELECT start_us, end_us, seconds FROM levels ORDER BY start_us"
    return query_log(log_path, segments), query_log(log_path, levels)


def test_files_are_logged_at_their_own_times_and_skipped_after_a_move(tmp_path, log_path, birds, demo, caplog):
    card = tmp_path / "card"
    write_wav(card / NOON_NAME, birds, pack_audiomoth_header("13:00:00 01/01/2020 (UTC)"))
    write_wav(card / "5E0BE200.WAV", demo[9 * RATE : 14 * RATE])
    (card / "20200101_140000.WAV").write_bytes(bytes(99))
    update_archive(log_path, card, error_count=1)
    assert "+3600 s" in caplog.text
    card = card.rename(tmp_path / "moved")
    write_wav(card / "20200101_140000.WAV", birds)
    assert update_archive(log_path, card) == {"20200101_140000.WAV"}
    assert [(row.box, f"{row.start:%T}", row.duration_s, row.label) for row in read_log(log_path)] == [
        ("card", "00:04:16", 5, "siren"),
        (AUDIOMOTH_SERIAL, "12:00:00", 8, "birds"),
        ("card", "14:00:00", 8, "birds"),
    ]
    assert query_log(log_path, "SELECT kind, value FROM events") == [("times disagree", 3600)]
    assert find_logged_recording(log_path, card / NOON_NAME) == (AUDIOMOTH_SERIAL, "recordings", NOON)


def test_site_timezone_does_not_move_audiomoth_names(tmp_path, log_path, birds):
    get_default_settings_path().parent.mkdir(parents=True, exist_ok=True)
    get_default_settings_path().write_text('[site]\ntimezone = "Asia/Tokyo"')
    write_wav(tmp_path / "card" / NOON_NAME, birds)
    write_wav(tmp_path / "card" / "POND_20200101_210000.wav", birds)
    update_archive(log_path, tmp_path / "card")
    assert [row.start for row in read_log(log_path)] == [NOON, NOON]


def test_untriggered_time_is_a_gap_without_levels(tmp_path, log_path, birds):
    samples = np.concatenate([birds, create_trigger_marker(600 * RATE), birds])
    update_archive(log_path, write_wav(tmp_path / "20200101_120000T.WAV", samples))
    rows = [((row.start - NOON).total_seconds(), row.label, row.cause) for row in read_log(log_path)]
    assert rows == [(0, "birds", None), (8, "gap", "not triggered"), (608, "birds", None)]
    assert count_level_seconds(log_path) == 16


def test_interrupted_file_is_not_logged(tmp_path, log_path, demo, monkeypatch):
    path = write_wav(tmp_path / "card" / NOON_NAME, demo)
    read_items = AudioFile.read_items

    def interrupt_after_first_block(file):
        yield next(read_items(file))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(AudioFile, "read_items", interrupt_after_first_block)
        with pytest.raises(KeyboardInterrupt):
            update_archive(log_path, path)
    assert read_durations_s(log_path) == {}
    update_archive(log_path, path)
    assert read_durations_s(log_path) == {"card": 40}


def test_gpu_fault_stops_the_job(tmp_path, log_path, birds, monkeypatch):
    def raise_gpu_error(*_, **__):
        raise GpuError("the device was lost")

    monkeypatch.setattr(Pipeline, "_process_part", raise_gpu_error)
    with pytest.raises(GpuError):
        update_archive(log_path, write_wav(tmp_path / NOON_NAME, birds))
    assert read_durations_s(log_path) == {}


def test_damaged_file_is_reported_on_every_run_until_it_is_repaired(tmp_path, log_path, demo):
    path = tmp_path / "POND_20200101_120000.flac"
    soundfile.write(path, demo[: 16 * RATE], RATE)
    content = path.read_bytes()
    path.write_bytes(content[:-20_000])
    for _ in range(2):
        update_archive(log_path, path, error_count=1)
        assert 10 < read_durations_s(log_path)["POND"] < 16
    path.write_bytes(content)
    update_archive(log_path, path)
    assert read_durations_s(log_path) == {"POND": 16}


@pytest.mark.parametrize("stem", ["20200101_120000", "undated"])
@pytest.mark.parametrize("directory_names", ["aaa", "abc"])
def test_partial_copy_and_conversion_are_counted_once_in_any_order(tmp_path, demo, stem, directory_names):
    versions = [(".WAV", 6), (".wav", 12), (".flac", 12)]
    paths = []
    for index, (directory_name, (suffix, duration_s)) in enumerate(zip(directory_names, versions, strict=True)):
        paths.append(tmp_path / directory_name / f"{stem}{suffix}")
        paths[-1].parent.mkdir(exist_ok=True)
        soundfile.write(paths[-1], np.round(demo[: duration_s * RATE] * 2**15).astype(np.int16), RATE)
        os.utime(paths[-1], (1e9 + 100 * index,) * 2)
    for index, order in enumerate(itertools.permutations(paths)):
        log_path = tmp_path / f"{index}.db"
        for path in order:
            update_archive(log_path, path)
        assert list(read_durations_s(log_path).values()) == [12]
        assert count_level_seconds(log_path) == 12
        assert update_archive(log_path, *paths) == set()
        assert list(read_durations_s(log_path).values()) == [12]


def test_truncated_copy_with_a_partial_last_second_is_replaced(tmp_path, log_path):
    random = np.random.default_rng(0)
    gains = np.repeat(10 ** random.uniform(-3, -1, 20), RATE)
    samples = gains * random.standard_normal(len(gains))
    for duration_s in (10.1, 20):
        update_archive(log_path, write_wav(tmp_path / "card" / NOON_NAME, samples[: int(duration_s * RATE)]))
    assert read_durations_s(log_path) == {"card": 20}


def test_overlap_between_directories_is_accepted_only_for_the_same_audio(tmp_path, log_path):
    random = np.random.default_rng(0)
    gains = np.repeat(10 ** random.uniform(-3, -1, 80), RATE // 2)
    samples = gains * random.standard_normal(len(gains))
    update_archive(log_path, write_wav(tmp_path / "a" / "POND_20200101_120000.wav", samples[: 30 * RATE]))
    excerpt = samples[int(10.6 * RATE) :]
    update_archive(log_path, write_wav(tmp_path / "b" / "POND_20200101_120010.wav", excerpt[::-1]), error_count=1)
    update_archive(log_path, write_wav(tmp_path / "b" / "POND_20200101_120010.wav", excerpt))
    assert read_durations_s(log_path) == {"POND": 39.4}


def test_conversion_without_the_header_retains_the_box_and_start(tmp_path, log_path, birds):
    wav_path = write_wav(tmp_path / "20200101_140000.WAV", birds, pack_audiomoth_header("14:00:00 01/01/2020 (UTC+2)"))
    update_archive(log_path, wav_path)
    flac_path = wav_path.with_suffix(".flac")
    soundfile.write(flac_path, *soundfile.read(wav_path, dtype="int16"))
    for _ in range(2):
        update_archive(log_path, flac_path)
        assert [(row.box, row.start) for row in read_log(log_path)] == [(AUDIOMOTH_SERIAL, NOON)]


def test_overlapping_files_give_the_same_log_in_any_order(tmp_path, demo):
    spans_s = [(0, 14), (10, 30), (12, 18), (25, 40)]
    paths = [
        write_wav(tmp_path / "card" / f"20200101_1200{start_s:02}.WAV", demo[start_s * RATE : end_s * RATE])
        for start_s, end_s in spans_s
    ]
    update_archive(tmp_path / "expected.db", *paths)
    assert read_durations_s(tmp_path / "expected.db") == {"card": 40}
    assert count_level_seconds(tmp_path / "expected.db") == 40
    for index, order in enumerate(list(itertools.permutations(paths))[5::6]):
        for path in order:
            update_archive(tmp_path / f"{index}.db", path)
        assert dump_log(tmp_path / f"{index}.db") == dump_log(tmp_path / "expected.db")


def test_moving_a_file_restores_the_rows_that_it_overlapped(tmp_path, log_path, demo):
    write_wav(tmp_path / "card" / NOON_NAME, demo[: 10 * RATE])
    longer_path = write_wav(tmp_path / "card" / "20200101_120005.WAV", demo[5 * RATE : 20 * RATE])
    update_archive(log_path, tmp_path / "card")
    update_archive(log_path, longer_path, box="other")
    assert read_durations_s(log_path) == {"card": 10, "other": 15}
    assert count_level_seconds(log_path) == 25


@pytest.mark.parametrize("is_one_job", [True, False])
def test_like_named_directories_are_different_boxes(tmp_path, log_path, birds, rain, is_one_job):
    paths = [write_wav(tmp_path / "pond/day1" / NOON_NAME, birds), write_wav(tmp_path / "road/day1" / NOON_NAME, rain)]
    for job_paths in [paths] if is_one_job else [paths[:1], paths[1:]]:
        update_archive(log_path, *job_paths)
    update_archive(log_path, write_wav(tmp_path / "road/day1/20200101_130000.WAV", rain))
    assert update_archive(log_path, tmp_path / "pond", tmp_path / "road") == set()
    assert read_durations_s(log_path) == {"pond/day1" if is_one_job else "day1": 8, "road/day1": 16}


def test_second_card_at_the_same_mount_point_is_refused_until_it_has_a_box(tmp_path, log_path, birds, rain, caplog):
    path = tmp_path / "card" / NOON_NAME
    update_archive(log_path, write_wav(path, birds))
    update_archive(log_path, write_wav(path, rain), error_count=1)
    assert "its own --box" in caplog.text
    update_archive(log_path, path, box="road")
    assert [(row.box, row.label) for row in read_log(log_path)] == [("card", "birds"), ("road", "rain")]


def test_one_box_for_two_simultaneous_recorders_is_refused(tmp_path, log_path, birds):
    paths = [write_wav(tmp_path / f"{prefix}_{NOON_NAME}", birds) for prefix in ("POND", "ROAD")]
    update_archive(log_path, *paths)
    with pytest.raises(UserError, match="the log was not changed"):
        update_archive(log_path, *paths, box="site")
    assert read_durations_s(log_path) == {"POND": 8, "ROAD": 8}


def test_simultaneous_channels_and_undated_files_are_separate_sources(tmp_path, log_path, birds, rain):
    for name, samples in {
        f"SM3__0__{NOON_NAME}": birds,
        f"SM3__1__{NOON_NAME}": rain,
        "a.wav": birds,
        "b.wav": rain,
    }.items():
        os.utime(write_wav(tmp_path / "card" / name, samples), (1e9, 1e9))
    for _ in range(2):
        update_archive(log_path, tmp_path / "card")
        assert {(row.box, row.source, row.label) for row in read_log(log_path)} == {
            ("SM3", "recordings", "birds"),
            ("SM3", "recordings/channel 1", "rain"),
            ("card", "recordings", "birds"),
            ("card", "recordings/b.wav", "rain"),
        }


def test_rerun_replaces_rows_and_retains_corrections_and_calibrations(tmp_path, log_path, birds, rain):
    card = tmp_path / "card"
    write_wav(card / "POND_20200101_120000.wav", birds)
    write_wav(card / "POND_20200101_210000.wav", rain)  # moves to the time that the first file had
    update_archive(log_path, card, zone="UTC")
    add_correction(log_path, "uid", "POND", "recordings", (NOON.timestamp(), NOON.timestamp() + 8), "wren")
    add_calibration(log_path, Calibration("POND", "recordings", 0, 0, 94, 120))
    assert len(update_archive(log_path, card, model="default", box="lake", zone="Asia/Tokyo")) == 2
    assert update_archive(log_path, card, model="default") == set()
    rows = list(read_log(log_path))
    assert [(row.start, row.corrected_label) for row in rows] == [(NOON - timedelta(hours=9), "wren"), (NOON, None)]
    assert {(row.box, row.model.partition("-")[0], row.level_unit) for row in rows} == {("lake", "default", "dB SPL")}
    assert count_level_seconds(log_path) == 16


def test_new_model_replaces_the_rows_of_a_copy_that_no_longer_exists(tmp_path, log_path, birds):
    update_archive(log_path, write_wav(tmp_path / NOON_NAME, birds))
    update_archive(log_path, write_wav(tmp_path / "20200101_120000.wav", birds), model="default")
    assert [row.model.partition("-")[0] for row in read_log(log_path)] == ["default"]


def test_detections_are_replaced_cut_and_deleted_with_their_reviews(tmp_path, log_path, demo, monkeypatch):
    def compute_records_with_detections(model, path, **options):
        for records in compute_file_records(model, path, **options):
            detections = [
                DetectionRecord(create_uid(), 1, 3, "dog", 0.9),
                DetectionRecord(create_uid(), 6, 9, "cat", 0.9),
            ]
            yield replace(records, batch=replace(records.batch, detections={item.uid: item for item in detections}))

    def read_detections():
        statement = f"SELECT (start_us - {to_us(NOON)}) / 1e6, label, review FROM detections ORDER BY start_us"
        return query_log(log_path, statement)

    monkeypatch.setattr(classification, "compute_file_records", compute_records_with_detections)
    path = write_wav(tmp_path / NOON_NAME, demo[: 10 * RATE])
    update_archive(log_path, path)
    with open_transaction(log_path) as connection:
        connection.execute("UPDATE detections SET review = 'rejected' WHERE label = 'dog'")
    update_archive(log_path, path, model="default")
    assert read_detections() == [(1, "dog", "rejected"), (6, "cat", None)]
    update_archive(log_path, write_wav(tmp_path / "20200101_120005.WAV", demo[5 * RATE : 20 * RATE]), model="default")
    assert read_detections() == [(1, "dog", "rejected"), (6, "dog", None), (11, "cat", None)]
    delete_rows(log_path, DeletionQuery(until=NOON + timedelta(seconds=12)))
    assert read_detections() == [(12, "cat", None)]


def insert_format_1_run(log_path, path, model, box, duration_s):
    """Logs `path` as the first release did."""
    start_us = to_us(NOON)
    run = (compute_fingerprint(path), box, str(path), f"light-{model.fingerprint}", start_us)
    with closing(sqlite3.connect(log_path)) as connection, connection:
        run_id = connection.execute(
            """INSERT INTO runs (uid, box, file, model, clock_offset_us,
                   source, backend, precision, backend_reason, live, time_source)
               VALUES (?, ?, ?, ?, ?, 'recordings', 'cpu', 'int8', '', 0, 'file name')""",
            run,
        ).lastrowid
        connection.execute(
            "INSERT INTO segments (run_id, start_us, end_us, duration_s, label) VALUES (?, ?, ?, ?, 'birds')",
            (run_id, start_us, start_us + duration_s * 10**6, duration_s),
        )


def test_format_1_log_is_repaired_by_a_rerun(tmp_path, log_path, light_model, birds, rain):
    shutil.copyfile(FORMAT_1_LOG, log_path)
    expected = read_durations_s(log_path) | {"pond/day1": 8, "road/day1": 8, "CUT": 8, "TWICE": 8, "bar": 8}
    files = {
        f"pond/day1/{NOON_NAME}": (birds, "day1", 8),
        f"road/day1/{NOON_NAME}": (rain, "day1", 8),
        f"CUT_{NOON_NAME}": (birds, "CUT", 3),
        f"TWICE_{NOON_NAME}": (birds, "TWICE", 8),
        "bar/S20200101T120000+0000.wav": (birds, "S", 8),
        "TWICE_20200101_120000.wav": (birds, "TWICE", 8),
    }
    for name, (samples, box, logged_s) in files.items():
        insert_format_1_run(log_path, write_wav(tmp_path / "cards" / name, samples), light_model, box, logged_s)
    update_archive(log_path, tmp_path / "cards")
    assert update_archive(log_path, tmp_path / "cards") == set()
    assert query_log(log_path, "SELECT count(*) FROM detections WHERE label = 'birds'") == [(4,)]
    assert read_durations_s(log_path) == expected


def test_memory_is_independent_of_the_recording_duration(tmp_path, light_model):
    def measure_peak_size(duration_s):
        size = duration_s * 192_000 * 2
        with (tmp_path / "sparse.wav").open("wb") as file:
            file.write(b"RIFF" + struct.pack("<I", size + 36) + b"WAVE" + pack_format_chunk(192_000))
            file.write(b"data" + struct.pack("<I", size))
            file.truncate(44 + size)
        tracemalloc.start()
        (records,) = compute_file_records(light_model, tmp_path / "sparse.wav")
        peak_size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert records.batch.ended[-1].end_s == duration_s
        return peak_size

    assert measure_peak_size(600) < measure_peak_size(60) + 10**7  # the extra audio is 200 MB
