"""Thresholding of scripted confidences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sc.engine.config import DetectorSpec
from edge_sc.stream.thresholder import Thresholder, ThresholderOptions, find_activations
from tests.support.helpers import split_into_chunks

HOP_S = 0.5


def parse_curves(curves):
    """A digit is a confidence in tenths. The default threshold is 0.5, and its release threshold 0.27."""
    hop_count = max(map(len, curves.values()))
    confidences = np.array([[int(digit) / 10 for digit in curve.ljust(hop_count, "0")] for curve in curves.values()])
    return confidences.T, [DetectorSpec(label=label) for label in curves]


def find_spans(curves, **options):
    confidences, detectors = parse_curves(curves)
    activations = find_activations(confidences, detectors, HOP_S, ThresholderOptions(**options))
    return [(detectors[item.column].label, item.start_hop, item.end_hop) for item in activations]


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        ("0444440", []),
        ("0373333000", [(2, 7)]),
        ("0900000", []),
        ("0990099000", [(1, 7)]),
        ("09900099000", [(1, 3), (6, 8)]),
        ("0099", [(2, 4)]),
        ("9", [(0, 1)]),
    ],
    ids=["below", "hysteresis", "too short", "merged", "separate", "end of stream", "one-hop stream"],
)
def test_single_label(curve, expected):
    assert find_spans({"dog": curve}) == [("dog", *span) for span in expected]


def test_detector_overrides_the_default_options():
    confidences, _ = parse_curves({"dog": "030000030"})
    detector = DetectorSpec(label="dog", threshold=0.3, merge_gap_s=3, min_duration_s=0)
    assert find_activations(confidences, [detector], HOP_S) == [(0, 1, 1, 8, 0.3)]


def test_unrelated_labels_overlap():
    assert find_spans({"dog": "00990000", "rain": "99999999"}) == [("dog", 2, 4), ("rain", 0, 8)]


@pytest.mark.parametrize("refinement", ["0999999", "0099999", "0347999"])
def test_refinement_replaces_its_general_label(refinement):
    spans = find_spans({"alarm": "09999999", "smoke_alarm": refinement})
    assert [label for label, _, _ in spans] == ["smoke_alarm"]


def test_general_label_bridges_a_dip_of_its_refinement():
    assert find_spans({"alarm": "9" * 14, "smoke_alarm": "99900000000999"}) == [("smoke_alarm", 0, 14)]


def test_general_label_resumes_after_its_refinement_has_ended():
    spans = find_spans({"alarm": "9" * 30, "smoke_alarm": "999"})
    assert spans == [("smoke_alarm", 0, 13), ("alarm", 16, 30)]


def test_late_refinement_ends_the_general_label():
    spans = find_spans({"alarm": "9" * 14, "smoke_alarm": "00000000999999"})
    assert spans == [("alarm", 0, 10), ("smoke_alarm", 8, 14)]


def test_weak_refinement_delays_the_general_label_by_at_most_one_second():
    confidences, detectors = parse_curves({"alarm": "9" * 9, "smoke_alarm": "4" * 9})
    (start,) = Thresholder(detectors, HOP_S).process_confidences(confidences)
    assert (start.hop_index, start.activation.column) == (2, 0)


def test_one_siren_is_reported_once():
    curves = {
        "alarm": "0777777770",
        "Alarm": "0888888880",
        "siren": "0999999990",
        "Siren": "0999999990",
        "Emergency vehicle": "0999999990",
        "Ambulance (siren)": "0666666660",
        "Police car (siren)": "0999999990",
    }
    assert find_spans(curves) == [("Police car (siren)", 1, 9)]


def test_competing_label_with_its_own_onset_is_reported():
    assert find_spans({"siren": "9" * 20, "alarm": "000000000777"}) == [("alarm", 9, 12), ("siren", 0, 20)]


def test_stronger_competitor_never_suppresses_a_smoke_alarm():
    assert "smoke_alarm" in [label for label, _, _ in find_spans({"siren": "9999", "smoke_alarm": "6666"})]


@pytest.mark.parametrize(
    ("curve", "second_confidence", "expected_count", "expected_call_count"),
    [
        ("0666660", 0.2, 0, 1),
        ("0444440", 0.8, 1, 1),
        ("0999990", 0.2, 1, 0),
        ("0666990", 0.2, 1, 1),
    ],
    ids=["rejected", "promoted", "not doubtful", "rejected, then certain"],
)
def test_doubtful_peak_is_rescored_once(curve, second_confidence, expected_count, expected_call_count):
    calls = []

    def rescore_peak(*arguments):
        calls.append(arguments)
        return second_confidence

    confidences, detectors = parse_curves({"dog": curve})
    transitions = Thresholder(detectors, HOP_S, rescore=rescore_peak).process_confidences(confidences)
    assert (len(transitions), len(calls)) == (expected_count, expected_call_count)


def test_first_stage_decides_when_no_rescore_is_available():
    confidences, detectors = parse_curves({"dog": "066660", "cat": "044440"})
    transitions = Thresholder(detectors, HOP_S, rescore=lambda *_: None).process_confidences(confidences)
    assert [transition.activation.column for transition in transitions] == [0]


CURVES = st.text("00034799", min_size=1, max_size=60)


@settings(max_examples=150)
@given(CURVES, CURVES, CURVES, st.lists(st.integers(1, 9), min_size=1, max_size=3))
def test_transitions_alternate_and_are_independent_of_block_sizes(alarm, smoke_alarm, siren, sizes):
    confidences, detectors = parse_curves({"alarm": alarm, "smoke_alarm": smoke_alarm, "siren": siren})

    def collect_transitions(blocks):
        thresholder = Thresholder(detectors, HOP_S)
        return [item for block in blocks for item in thresholder.process_confidences(block)] + thresholder.close()

    transitions = collect_transitions([confidences])
    assert collect_transitions(split_into_chunks(confidences, sizes)) == transitions
    for column in range(3):
        flags = [item.is_start for item in transitions if item.activation.column == column]
        assert flags == [True, False] * (len(flags) // 2)
    assert all(item.activation.confidence >= 0.5 for item in transitions)
