"""Day rollups and the timeline give the same result as the rows that they summarise."""

import shutil
from contextlib import closing
from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from benchmarks.fixtures import NOON, write_run
from edge_sc.scenelog.corrections import add_correction
from edge_sc.scenelog.database import open_for_writing, open_transaction
from edge_sc.scenelog.deletion import DeletionQuery, delete_rows
from edge_sc.scenelog.detection_counts import count_detections_by_label
from edge_sc.scenelog.detections import read_calibration_lookup
from edge_sc.scenelog.records import SYNCED, UNSYNCED, DetectionRecord, TimeBase
from edge_sc.scenelog.reviews import Review, apply_reviews
from edge_sc.scenelog.rollups import ROLLUP_SLOT_US, RollupReader, read_file_version, update_rollups
from edge_sc.scenelog.run_copies import open_logs
from edge_sc.scenelog.run_rows import export_rows, replace_rows, shift_run
from edge_sc.scenelog.schema import DAY_US, HOUR_US
from edge_sc.scenelog.slot_series import compute_slot_series
from edge_sc.scenelog.timeline import build_source_timeline, choose_time_bins, group_series_by_source
from edge_sc.scenelog.writer import LogWriter
from tests.scenelog.support import (
    NOON_US,
    TIME_BASE,
    calibrate_source,
    copy_format_1_log,
    create_batch,
    create_run,
    select_rows,
)

BINS = choose_time_bins(NOON_US - 12 * HOUR_US, NOON_US + 84 * HOUR_US, 96)  # hours; NOON starts bin 12


def store_rollups(path):
    with closing(open_for_writing(path)) as connection:
        return update_rollups(connection, path)


def read_timelines(paths, reader=None, bins=BINS):
    """Without `reader`, from the rows alone."""
    versions = [read_file_version(path) for path in paths]
    with open_logs(paths) as logs:
        all_series = []
        for log, version in zip(logs, versions, strict=True):
            if reader:
                all_series += reader.iter_series(log, version, bins.start_us, bins.end_us)
            else:
                slot_count = (bins.end_us - bins.start_us) // ROLLUP_SLOT_US
                all_series += compute_slot_series(log, bins.start_us, ROLLUP_SLOT_US, slot_count)
        calibrations = read_calibration_lookup(logs)
    groups = group_series_by_source(all_series)
    return {key[1]: build_source_timeline(series, bins, calibrations[key]) for key, series in groups.items()}


def summarize_timelines(timelines):
    return {
        source: (np.nan_to_num([timeline.laeq_db, timeline.lafmax_db]).round(2).tolist(), timeline.durations_s)
        for source, timeline in timelines.items()
    }


@pytest.fixture
def log_path(tmp_path):
    path = tmp_path / "log.db"
    parts = [("birds", 2400, -40), ("rain", 1200, -30), ("device missing", 10 * 3600, None), ("wind", 7200, -50)]
    write_run(path, "box", NOON, parts)
    write_run(path, "box", NOON + timedelta(days=3), [("rain", 600, -20)], source="pond")
    assert store_rollups(path) == 2
    return path


def test_bins_have_the_energy_mean_the_maximum_and_the_longest_label(log_path):
    timeline = read_timelines([log_path], RollupReader())["mic"]
    labels = list(timeline.durations_s)
    assert timeline.laeq_db[12] == pytest.approx(10 * np.log10((2 * 1e-4 + 1e-3) / 3), abs=0.01)
    assert timeline.lafmax_db[12] == -27
    assert np.flatnonzero(np.isfinite(timeline.laeq_db)).tolist() == [12, 23, 24]
    assert [labels[index] for index in timeline.label_indices[[12, 13, 24]]] == ["birds", "gap", "wind"]
    assert timeline.label_indices[11] == -1
    assert timeline.durations_s == {"birds": 2400, "rain": 1200, "gap": 36000, "wind": 7200}


def rerun_recording(connection):
    rows = export_rows(connection, 1)
    rows["segments"][0]["label"] = "frogs"
    replace_rows(connection, 1, rows)


def change_log(change):
    def apply_change(path):
        with open_transaction(path) as connection:
            change(connection)

    return apply_change


CHANGES = {
    "delete": lambda path: delete_rows(path, DeletionQuery(until=NOON + timedelta(minutes=20))),
    "correction": lambda path: add_correction(path, "u", "box", "mic", (NOON_US / 1e6, NOON_US / 1e6 + 99), "cat"),
    "calibration": lambda path: calibrate_source(path, 100),
    "new source": lambda path: write_run(path, "box", NOON, [("dog", 60, -10)], source="yard"),
    "rerun": change_log(rerun_recording),
    "shift": change_log(lambda connection: shift_run(connection, 1, DAY_US + HOUR_US)),
    "rename": change_log(lambda connection: connection.execute("UPDATE runs SET source = 'roof' WHERE id = 1")),
    "levels": change_log(lambda connection: connection.execute("UPDATE levels SET seconds = zeroblob(5)")),
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("has_stored_rollups", [True, False])
def test_rollups_follow_a_change_to_the_log(log_path, name, has_stored_rollups):
    if not has_stored_rollups:
        change_log(lambda connection: connection.execute("DELETE FROM day_rollups"))(log_path)
    reader = RollupReader()
    original = summarize_timelines(read_timelines([log_path], reader))
    CHANGES[name](log_path)
    expected = summarize_timelines(read_timelines([log_path]))
    assert expected != original
    assert summarize_timelines(read_timelines([log_path], reader)) == expected
    store_rollups(log_path)
    assert summarize_timelines(read_timelines([log_path], reader)) == expected


def test_rollups_follow_a_clock_correction_and_survive_the_growth_of_an_open_segment(tmp_path):
    path = tmp_path / "log.db"
    run = create_run()
    with closing(open_for_writing(path)) as connection:
        writer = LogWriter(connection)
        writer.write_batches({run: create_batch(0, 86_400, open_until_s=86_460)}, TimeBase(0, UNSYNCED, "boot"))
        assert update_rollups(connection, path) == 1
        time_base = TimeBase(NOON_US, SYNCED, "boot")
        writer.write_batches({run: create_batch(86_400, open_until_s=200_000)}, time_base)
        assert select_rows(path, "SELECT day_us FROM day_rollups") == []
        writer.write_batches({create_run("pond"): create_batch(240_000, 240_001)}, time_base)
        assert update_rollups(connection, path) == 3
        writer.write_batches({run: create_batch(86_400, open_until_s=200_010)}, time_base)
        assert update_rollups(connection, path) == 1
    assert read_timelines([path], RollupReader())["mic"].durations_s == {"rain": 200_010}


def test_levels_before_a_calibration_are_omitted_from_a_calibrated_range(log_path):
    calibrate_source(log_path, 100, from_s=7200)
    timeline = read_timelines([log_path], RollupReader())["mic"]
    assert (timeline.level_unit, timeline.omits_uncalibrated) == ("dB SPL", True)
    assert np.isnan(timeline.laeq_db[12])
    assert timeline.total_laeq_db == pytest.approx(50)


def test_a_backup_does_not_double_the_durations(log_path, tmp_path):
    backup_path = shutil.copy(log_path, tmp_path / "backup.db")
    expected = summarize_timelines(read_timelines([log_path]))
    assert summarize_timelines(read_timelines([log_path, backup_path], RollupReader())) == expected


def test_a_format_1_log_gives_the_same_timeline_before_and_after_its_migration(tmp_path):
    path = copy_format_1_log(tmp_path)
    ((start_us, end_us),) = select_rows(path, "SELECT min(start_us), max(end_us) FROM segments")
    bins = choose_time_bins(start_us - DAY_US, end_us + DAY_US, 100)
    expected = summarize_timelines(read_timelines([path], RollupReader(), bins))
    assert expected
    write_run(path, "box", NOON + timedelta(days=900), [("rain", 1, -20)])
    assert store_rollups(path) > 0
    assert summarize_timelines(read_timelines([path], RollupReader(), bins)) == expected


@pytest.mark.parametrize("max_bin_count", [96, 2000])  # from `detection_counts`, and from `detections`
def test_counts_by_local_hour_match_the_reviewed_detections(tmp_path, max_bin_count):
    zone = ZoneInfo("Asia/Kathmandu")  # UTC+05:45
    starts_s = np.random.default_rng(0).uniform(0, 80_000, 200).tolist()
    batch = create_batch(0, 80_010)
    batch.detections = {
        str(index): DetectionRecord(str(index), start_s, start_s + 5, "dog", 0.9)
        for index, start_s in enumerate(starts_s)
    }
    path = tmp_path / "log.db"
    with closing(open_for_writing(path)) as connection:
        LogWriter(connection).write_batches({create_run(): batch}, TIME_BASE)
    apply_reviews(path, [Review("0", "rejected"), Review("1", "relabelled", "fox")])
    with open_logs([path, shutil.copy(path, tmp_path / "backup.db")]) as logs:
        bins = choose_time_bins(BINS.start_us, BINS.end_us, max_bin_count)
        counts = count_detections_by_label(logs, [], [], bins, zone)
        assert count_detections_by_label(logs, [], ["other"], bins, zone) == {}
    hours = [(NOON + timedelta(seconds=start_s)).astimezone(zone).hour for start_s in starts_s]
    assert counts["dog"].by_hour.tolist() == np.bincount(hours[2:], minlength=24).tolist()
    assert counts["fox"].by_bin.argmax() == (NOON_US + starts_s[1] * 1e6 - bins.start_us) // bins.bin_us
