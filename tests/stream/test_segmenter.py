"""Segmentation of synthetic decisions."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sc.dsp.frontend import EDGE_FRONT_END
from edge_sc.engine.architectures import TaggerSpec
from edge_sc.engine.config import ConfidenceCalibration, ModelConfig
from edge_sc.stream.decision import Decision
from edge_sc.stream.hop_levels import NO_SIGNAL_DBFS
from edge_sc.stream.segmenter import Segmenter, SegmenterOptions

COLUMNS = ("rain", "dog", "bang", "siren", "unknown", "quiet")
CONFIG = ModelConfig(
    name="m",
    outputs=COLUMNS[:4],
    front_end=EDGE_FRONT_END,
    hop_frames=32,
    networks=(TaggerSpec(window_frames=64),),
    calibration=ConfidenceCalibration(unknown_below=0.35),
)


def create_decision(scores, level_dbfs=-30, weight=1.0, is_quiet=False):
    scores = np.array(scores, float)
    return Decision(0, 0.5, scores, scores, weight, level_dbfs, is_quiet)


def create_hops(label, duration_s, level_dbfs=-30, score=0.91):
    hop_count = round(2 * duration_s)
    if label == "quiet":
        return [create_decision(np.eye(6)[5], -70, is_quiet=True)] * hop_count
    scores = [(1 - score) / 4] * 5 + [0.0]
    scores[COLUMNS.index(label)] = score
    return [create_decision(scores, level_dbfs)] * hop_count


def run_segmenter(*parts, config=CONFIG, **options):
    segmenter = Segmenter(config, SegmenterOptions(**options))
    decisions = [decision for part in parts for decision in part]
    segments = segmenter.process_decisions(decisions) + segmenter.close(len(decisions) / 2)
    return [(segment.label, segment.start_s, segment.end_s) for segment in segments]


def test_change_is_detected_within_three_seconds_and_backdated():
    segmenter = Segmenter(CONFIG)
    assert segmenter.process_decisions(create_hops("rain", 20) + create_hops("siren", 0.5)) == []
    (rain,) = segmenter.process_decisions(create_hops("siren", 2.5))
    assert (rain.label, rain.start_s, rain.end_s, rain.confidence) == ("rain", 0, 20, pytest.approx(0.91))
    open_segment = segmenter.get_open_segment()
    assert (open_segment.label, open_segment.start_s) == ("siren", 20)


def test_max_pause_is_configurable():
    parts = create_hops("dog", 4), create_hops("quiet", 3), create_hops("dog", 4)
    assert run_segmenter(*parts) == [("dog", 0, 11)]
    assert run_segmenter(*parts, max_pause_s=2) == [("dog", 0, 4), ("quiet", 4, 7), ("dog", 7, 11)]


def test_single_outlier_hop_starts_no_segment():
    assert run_segmenter(create_hops("rain", 10), create_hops("siren", 0.5), create_hops("rain", 10)) == [
        ("rain", 0, 20.5)
    ]


@pytest.mark.parametrize("pause", [create_hops("quiet", 5), create_hops("rain", 5, level_dbfs=-50)])
def test_a_pause_of_five_seconds_stays_inside_its_sound(pause):
    bark = create_hops("dog", 1)
    assert run_segmenter(bark, pause, bark, pause, bark) == [("dog", 0, 13)]


def test_a_longer_pause_is_quiet_from_its_start():
    segments = run_segmenter(create_hops("dog", 4), create_hops("quiet", 5.5), create_hops("dog", 4))
    assert segments == [("dog", 0, 4), ("quiet", 4, 9.5), ("dog", 9.5, 13.5)]


def test_a_pause_between_different_sounds_is_quiet():
    segments = run_segmenter(create_hops("dog", 4), create_hops("quiet", 3), create_hops("siren", 4))
    assert segments == [("dog", 0, 4), ("quiet", 4, 7), ("siren", 7, 11)]


def test_low_level_onset_belongs_to_the_new_sound():
    assert run_segmenter(create_hops("dog", 6), create_hops("siren", 3, level_dbfs=-50), create_hops("siren", 6)) == [
        ("dog", 0, 6),
        ("siren", 6, 15),
    ]


def test_short_event_does_not_split_the_scene():
    segments = run_segmenter(create_hops("rain", 10), create_hops("bang", 0.5, level_dbfs=-25), create_hops("rain", 10))
    assert segments == [("rain", 0, 20.5)]


@pytest.mark.parametrize("level_dbfs", [-25, -10])
@pytest.mark.parametrize("duration_s", [0.5, 1.5])
def test_loud_event_does_not_relabel_the_scene(duration_s, level_dbfs):
    segments = run_segmenter(
        create_hops("rain", 10), create_hops("bang", duration_s, level_dbfs), create_hops("rain", 10)
    )
    assert segments == [("rain", 0, 20 + duration_s)]


def test_short_sound_between_quiet_periods_is_a_segment():
    segments = run_segmenter(create_hops("quiet", 10), create_hops("bang", 1, level_dbfs=-15), create_hops("quiet", 10))
    assert segments == [("quiet", 0, 10), ("bang", 10, 11), ("quiet", 11, 21)]


def test_early_misclassification_is_corrected_without_a_new_segment():
    assert run_segmenter(create_hops("siren", 1.5, score=0.5), create_hops("rain", 10)) == [("rain", 0, 11.5)]


def test_low_confidence_is_unknown():
    assert run_segmenter(create_hops("rain", 10, score=0.25)) == [("unknown", 0, 10)]


def test_sigmoid_scores_that_share_a_general_label_still_change():
    def create_tagged_hops(*scores):
        return [create_decision([*scores, 0, 0])] * 20

    config = CONFIG.model_copy(update={"scores": "sigmoid"})
    segments = run_segmenter(
        create_tagged_hops(0.5, 0.9, 0.01, 0.01), create_tagged_hops(0.5, 0.01, 0.01, 0.9), config=config
    )
    assert segments == [("dog", 0, 10), ("siren", 10, 20)]


HOP_RUNS = st.tuples(
    st.sampled_from(COLUMNS), st.sampled_from([0.5, 1, 2, 4.5, 7]), st.integers(-60, -10), st.floats(0.3, 0.99)
)


@settings(max_examples=300)
@given(st.lists(HOP_RUNS, min_size=1, max_size=12))
def test_closed_and_open_segments_are_contiguous(parts):
    segmenter = Segmenter(CONFIG)
    decisions = [decision for part in parts for decision in create_hops(*part)]
    segments = []
    for hop_count, decision in enumerate(decisions, 1):
        segments += segmenter.process_decisions([decision])
        open_segment = segmenter.get_open_segment()
        assert open_segment.start_s == (segments[-1].end_s if segments else 0)
        assert open_segment.end_s == hop_count / 2
    segments += segmenter.close(len(decisions) / 2)
    assert (segments[0].start_s, segments[-1].end_s) == (0, len(decisions) / 2)
    assert all(earlier.end_s == later.start_s for earlier, later in pairwise(segments))
    assert all(segment.start_s < segment.end_s for segment in segments)
    assert all(0 <= segment.confidence <= 1 for segment in segments)


def create_dead_hops(duration_s):
    return [create_decision(np.eye(6)[5], NO_SIGNAL_DBFS, is_quiet=True)] * round(2 * duration_s)


def test_no_signal_for_over_30_seconds_is_a_gap_from_its_start():
    segments = run_segmenter(create_hops("rain", 10), create_dead_hops(30.5), create_hops("rain", 10))
    assert segments == [("rain", 0, 10), ("gap", 10, 40.5), ("rain", 40.5, 50.5)]


def test_digital_silence_around_a_sound_is_quiet():
    segments = run_segmenter(create_dead_hops(20), create_hops("rain", 10), create_dead_hops(30))
    assert segments == [("quiet", 0, 20), ("rain", 20, 30), ("quiet", 30, 60)]


def test_no_signal_after_a_startup_click_is_a_gap():
    assert run_segmenter(create_hops("bang", 0.5), create_dead_hops(9.5)) == [("bang", 0, 0.5), ("gap", 0.5, 10)]


def test_zero_padding_of_a_short_clip_is_quiet():
    assert run_segmenter(create_hops("bang", 0.5), create_dead_hops(4.5)) == [("bang", 0, 0.5), ("quiet", 0.5, 5)]
