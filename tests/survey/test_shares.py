"""Each source's share of the sound energy."""

import shutil

import numpy as np
import pytest

from edge_sc.scenelog.corrections import add_correction
from edge_sc.scenelog.log_set import MAX_WINDOW_US
from edge_sc.scenelog.reviews import REJECTED, RELABELLED, review_detections
from edge_sc.survey.results import BACKGROUND, UNIDENTIFIED, Estimate
from tests.scenelog.support import NOON_US
from tests.survey.support import analyse_log, average_levels_db, create_levels, get_shares, write_survey


def approx_contribution(level_db, duration_s, total_s):
    return pytest.approx(level_db + 10 * np.log10(duration_s / total_s), abs=0.05)


def test_source_level_is_corrected_for_the_residual(tmp_path):
    path = write_survey(tmp_path / "log.db", create_levels(600, 50, (100, 160, 53)), [("saw", 100, 160)])
    shares = get_shares(analyse_log(path))
    saw = shares["saw"]
    assert saw.laeq_db == approx_contribution(53, 60, 600)
    assert saw.sel_db == approx_contribution(53, 60, 1)
    assert (saw.count, saw.duration_s, saw.residual_db, saw.estimate) == (1, 60, 50, Estimate.CORRECTED)
    assert shares[BACKGROUND].laeq_db == pytest.approx(50, abs=0.02)


def test_source_within_3_db_of_the_residual_gets_an_upper_bound(tmp_path):
    path = write_survey(tmp_path / "log.db", create_levels(600, 50, (100, 160, 48)), [("saw", 100, 160)])
    shares = get_shares(analyse_log(path))
    assert (shares["saw"].laeq_db, shares["saw"].sel_db, shares["saw"].estimate) == (None, None, Estimate.UPPER_BOUND)
    assert shares["saw"].max_laeq_db == pytest.approx(52.12 - 10, abs=0.15)
    assert shares[BACKGROUND].share == 1


@pytest.mark.parametrize(
    "road_spans_s", [[(200, 800)], [(200, 301), (309, 800)]], ids=["continuous", "interrupted by the dog"]
)
def test_dog_over_a_road_takes_none_of_the_roads_energy(tmp_path, road_spans_s):
    levels_db = create_levels(1000, 30, (200, 800, 55), (300, 310, 62), (500, 510, 62))
    detections = [("dog", 300, 310, 0.6, 7), ("dog", 500, 510, 0.6, 5)]
    detections += [("road_traffic", *span_s, 1) for span_s in road_spans_s]
    shares = get_shares(analyse_log(write_survey(tmp_path / "log.db", levels_db, detections)))
    assert shares["dog"].laeq_db == approx_contribution(62, 20, 1000)
    assert (shares["dog"].impulse_count, shares["road_traffic"].impulse_count) == (12, None)
    assert shares["road_traffic"].laeq_db == pytest.approx(55 + 10 * np.log10(0.6), abs=0.1)
    assert shares["road_traffic"].lafmax_db == pytest.approx(56, abs=0.05)


def test_missed_barks_are_not_attributed_to_the_road(tmp_path):
    barks = [(start_s, start_s + 1, 70) for start_s in range(20, 600, 30)]
    levels_db = create_levels(600, 55, *barks)
    path = write_survey(tmp_path / "log.db", levels_db, [("road_traffic", 0, 600)], crest_db=6 * (levels_db > 60))
    shares = get_shares(analyse_log(path))
    assert (shares["road_traffic"].laeq_db, shares["road_traffic"].estimate) == (55, Estimate.UNCORRECTED)
    assert shares[UNIDENTIFIED].laeq_db == approx_contribution(70, 20, 600)


def test_doubtful_label_in_a_bout_takes_no_energy_and_is_no_loud_event(tmp_path):
    levels_db = create_levels(600, 40, (100, 110, 60), (104, 105, 70))
    path = write_survey(tmp_path / "log.db", levels_db, [("dog", 100, 110, 0.98), ("speech", 104.1, 104.3, 0.55)])
    survey = analyse_log(path)
    assert get_shares(survey)["speech"].estimate is Estimate.UPPER_BOUND
    assert [(event.label, event.duration_s) for event in survey.loudest_events] == [("dog", 10)]


@pytest.mark.parametrize("seed", range(12))
def test_shares_add_up_to_the_total_for_any_overlaps(tmp_path, seed):
    rng = np.random.default_rng(seed)
    duration_s = int(rng.choice([2, 30, 900]))
    starts_s = rng.uniform(0, duration_s, int(rng.integers(0, 60)))
    spans_s = [(start_s, min(duration_s, start_s + rng.lognormal(1.5, 1.5))) for start_s in starts_s]
    sounds = [(int(start_s), int(end_s) + 1, rng.uniform(30, 80)) for start_s, end_s in spans_s]
    levels_db = create_levels(duration_s, 45, *sounds) + rng.normal(0, 1, duration_s)
    labels = ["dog", "rain", "road_traffic", "siren", "speech"]
    detections = [(str(rng.choice(labels)), *span_s, rng.uniform(0.5, 1), 1) for span_s in spans_s]
    survey = analyse_log(write_survey(tmp_path / "log.db", levels_db, detections))
    assert survey.levels.laeq_db == pytest.approx(average_levels_db(levels_db), abs=0.02)
    assert sum(share.share for share in survey.shares) == pytest.approx(1)
    for share in survey.shares:
        assert share.share >= 0
        assert share.duration_s <= duration_s
        if share.laeq_db is not None:
            assert share.laeq_db == pytest.approx(survey.levels.laeq_db + 10 * np.log10(share.share), abs=0.03)


def test_detection_across_a_window_edge_counts_once(tmp_path):
    edge_s = MAX_WINDOW_US // 10**6
    levels_db = create_levels(edge_s + 600, 40, (edge_s - 20, edge_s + 20, 90))
    survey = analyse_log(write_survey(tmp_path / "log.db", levels_db, [("dog", edge_s - 20, edge_s + 20, 0.9, 30)]))
    dog = get_shares(survey)["dog"]
    assert (dog.count, dog.impulse_count, dog.duration_s) == (1, 30, 40)
    assert dog.sel_db == approx_contribution(90, 40, 1)
    assert len(survey.loudest_events) == 1


def test_reviews_apply_even_beside_an_unreviewed_backup(tmp_path):
    levels_db = create_levels(600, 40, (100, 110, 70), (300, 310, 60))
    path = write_survey(tmp_path / "log.db", levels_db, [("dog", 100, 110), ("dog", 300, 310)])
    backup_path = shutil.copy(path, tmp_path / "backup.db")
    review_detections([path], ["0"], RELABELLED, "fox")
    review_detections([path], ["1"], REJECTED, None)
    shares = get_shares(analyse_log(backup_path, path))
    assert set(shares) == {"fox", UNIDENTIFIED, BACKGROUND}
    assert shares["fox"].laeq_db == approx_contribution(70, 10, 600)


@pytest.mark.parametrize("detections", [[], [("cat", 100, 110)]], ids=["missed", "wrong label"])
def test_correction_of_a_segment_counts_as_a_detection(tmp_path, detections):
    segments = [("quiet", 0, 100), ("cat", 100, 110), ("quiet", 110, 600)]
    path = write_survey(tmp_path / "log.db", create_levels(600, 40, (100, 110, 70)), detections, segments)
    add_correction(path, "uid", "box", "mic", (NOON_US / 1e6 + 100, NOON_US / 1e6 + 110), "baby_cry")
    shares = get_shares(analyse_log(path))
    assert set(shares) == {"baby_cry", BACKGROUND}
    assert shares["baby_cry"].laeq_db == approx_contribution(70, 10, 600)
