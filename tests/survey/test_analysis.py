"""Periods, exclusions and limits."""

from datetime import date, timedelta

import numpy as np
import pytest

from edge_sc.errors import UserError
from edge_sc.scenelog.exclusions import CALIBRATOR_REASON, mark_period
from edge_sc.scenelog.log_set import MAX_WINDOW_US
from edge_sc.scenelog.reader import LogQuery
from edge_sc.scenelog.reviews import REJECTED, review_detections
from edge_sc.settings import SiteSettings
from edge_sc.survey.options import parse_limits
from edge_sc.survey.results import ExcludedTime
from tests.scenelog.support import NOON_US, calibrate_source, copy_format_1_log
from tests.support.daemon_harness import NOON
from tests.support.helpers import run_jsonl
from tests.survey.support import OFFSET_DB, analyse_log, create_levels, get_shares, read_intervals, write_survey

HOUR_S = 3600


def create_query(start_s, end_s):
    return LogQuery(NOON + timedelta(seconds=start_s), NOON + timedelta(seconds=end_s))


def get_span_s(item):
    return (item.start_us - NOON_US) / 1e6, (item.end_us - NOON_US) / 1e6


def test_night_runs_through_midnight_and_periods_state_their_coverage(tmp_path):
    levels_db = np.repeat([60.0, 55, 40, 50], np.array([7, 4, 1, 3]) * HOUR_S)  # from noon to 03:00
    survey = analyse_log(write_survey(tmp_path / "log.db", levels_db))
    assert [(each.date, each.period) for each in survey.daily_periods] == [
        (date(2027, 1, 4), period) for period in ("day", "evening", "night")
    ]
    assert [period.coverage for period in survey.periods] == pytest.approx([7 / 12, 1, 4 / 8])
    night_power = (10**4 + 3 * 10**5) / 4
    assert survey.periods[2].levels.laeq_db == pytest.approx(10 * np.log10(night_power), abs=0.01)
    assert survey.lden_db == pytest.approx(10 * np.log10((12e6 + 4e6 + 80 * night_power) / 24), abs=0.01)


def test_lden_needs_every_period_that_the_site_has(tmp_path):
    path = write_survey(tmp_path / "log.db", np.full(8 * HOUR_S, 50.0))
    assert analyse_log(path).lden_db is None
    site = SiteSettings(timezone="UTC", evening_starts=19, night_starts=19)
    assert analyse_log(path, site=site).lden_db == pytest.approx(10 * np.log10((1e5 + 1e6) / 2), abs=0.01)


def test_levels_before_the_first_calibration_are_left_out(tmp_path):
    path = write_survey(tmp_path / "log.db", create_levels(600, 50, (0, 100, 90)), is_calibrated=False)
    calibrate_source(path, OFFSET_DB, from_s=200)
    survey = analyse_log(path)
    assert (survey.levels.measured_s, survey.levels.laeq_db, survey.levels.laf10_db) == (400, 50, 50)
    assert survey.calibrated_from_us == NOON_US + 200 * 10**6


def test_format_1_log_has_no_fast_percentiles(tmp_path):
    rows = run_jsonl("log", "--db", copy_format_1_log(tmp_path), "--interval", "1d")
    assert any(row["l90_db"] is not None for row in rows)
    assert {row[key] for row in rows for key in ("laf10_db", "laf50_db", "laf90_db", "lceq_db")} == {None}


def test_excluded_label_removes_its_detections_segments_and_refinements(tmp_path):
    levels_db = create_levels(900, 40, (100, 200, 70), (400, 450, 70), (700, 702, 90))
    segments = [("birds", 0, 400), ("rain", 400, 450), ("birds", 450, 900)]
    path = write_survey(tmp_path / "log.db", levels_db, [("rain", 100, 200), ("gunshot", 700, 702)], segments)
    survey = analyse_log(path, exclude=["Rain", "bang", "wind"])
    assert (survey.levels.laeq_db, survey.levels.lafmax_db, survey.levels.laf10_db) == (40, 41, 40)
    assert [(each.reason, each.duration_s) for each in survey.excluded] == [("Rain", 152), ("bang", 4), ("wind", 0)]
    (row,) = read_intervals(path, 900, excluded_labels=["rain", "bang"])
    assert (row["laeq_db"], row["listened_s"], row["excluded_s"]) == (40, 744, 156)
    assert row["shares"] == {"birds": 1, "rain": 0}


def test_rejected_detection_is_not_excluded_by_its_segment(tmp_path):
    segments = [("quiet", 0, 98), ("dog", 98, 115), ("quiet", 115, 600)]
    path = write_survey(tmp_path / "log.db", create_levels(600, 40), [("dog", 100, 110)], segments)
    review_detections([path], ["0"], REJECTED, None)
    assert analyse_log(path, exclude=["dog"]).levels.measured_s == 600


def test_marked_period_is_left_out_of_levels_and_shares(tmp_path):
    path = write_survey(tmp_path / "log.db", create_levels(600, 40, (100, 130, 80)), [("speech", 101, 129)])
    mark_period(path, create_query(100, 130), (), "surveyor talking")
    survey = analyse_log(path)
    assert survey.levels.laeq_db == 40
    assert "speech" not in get_shares(survey)
    assert survey.excluded == [ExcludedTime("surveyor talking", True, 30)]


def test_calibrator_tone_is_recognised_unless_it_is_the_selection(tmp_path):
    levels_db = create_levels(600, 40, (100, 120, 93.7), (400, 420, 94))
    is_tone = np.arange(600) < 300
    path = write_survey(tmp_path / "log.db", levels_db, crest_db=0, peak_db=np.where(is_tone, 3, 12))
    assert analyse_log(path).excluded == [ExcludedTime(CALIBRATOR_REASON, True, 40)]
    assert analyse_log(path, query=create_query(100, 120)).levels.laeq_db == 93.7


def test_exceedances_use_the_limit_of_their_period_and_name_their_source(tmp_path):
    day_s = 2 * HOUR_S
    night_s = 13 * HOUR_S
    sounds = [(day_s, day_s + 1800, 52), (day_s + 3600, day_s + 3700, 70), (night_s, night_s + 1800, 52)]
    detections = [(label, *sound[:2]) for label, sound in zip(["saw", "dog", "music"], sounds, strict=True)]
    path = write_survey(tmp_path / "log.db", create_levels(15 * HOUR_S, 35, *sounds), detections)
    dog, music = analyse_log(path, limit=["55", "night=45"]).exceedances
    assert (get_span_s(dog), dog.period, dog.limit_db, dog.label) == ((day_s + 3600, day_s + 4500), "day", 55, "dog")
    assert dog.label_laeq_db == pytest.approx(70 + 10 * np.log10(100 / 900), abs=0.05)
    assert (get_span_s(music), music.period, music.label) == ((night_s, night_s + 1800), "night", "music")
    assert [each.period for each in analyse_log(path, limit=["45"], limit_interval="1d").exceedances] == ["day"]


def test_assessment_interval_continues_across_windows(tmp_path):
    edge_s = MAX_WINDOW_US // 10**6
    path = write_survey(tmp_path / "log.db", create_levels(edge_s + 3 * HOUR_S, 30, (edge_s - 600, edge_s + 600, 70)))
    (exceedance,) = analyse_log(path, limit=["50"], limit_interval="1d").exceedances
    assert get_span_s(exceedance) == (edge_s - 5 * HOUR_S, edge_s + 3 * HOUR_S)
    assert exceedance.laeq_db == pytest.approx(70 + 10 * np.log10(1200 / (8 * HOUR_S)), abs=0.02)


def test_interval_with_a_label_counts_and_measures_that_label(tmp_path):
    levels_db = create_levels(1800, 40, (100, 110, 70), (300, 310, 70), (1000, 1010, 80))
    detections = [("dog", 100, 110, 0.9, 4), ("dog", 300, 310, 0.9, 5), ("horn", 1000, 1010)]
    first, second = read_intervals(write_survey(tmp_path / "log.db", levels_db, detections), 900, labels=["dog"])
    assert (first["count"], first["impulse_count"], first["listened_s"], first["lafmax_db"]) == (2, 9, 900, 71)
    assert first["label_laeq_db"] == pytest.approx(70 + 10 * np.log10(20 / 900), abs=0.02)
    assert (second["count"], second["laeq_db"], second["label_laeq_db"]) == (0, None, None)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["55"], {"day": 55, "evening": 55, "night": 55}),
        (["Night = 42,5 dB(A)", "55dB"], {"day": 55, "evening": 55, "night": 42.5}),
        (["evening:50.25"], {"evening": 50.25}),
    ],
)
def test_limits_are_parsed_by_period(texts, expected):
    assert parse_limits(texts) == expected


@pytest.mark.parametrize("texts", [["nan"], ["-3"], ["noon=50"], ["55,45"], ["55", "45"], ["900"], [""]])
def test_invalid_or_ambiguous_limits_are_refused(texts):
    with pytest.raises(UserError, match="limit"):
        parse_limits(texts)
