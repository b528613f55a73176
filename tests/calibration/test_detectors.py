import numpy as np
import pytest
from scipy.special import expit, logit

from edge_sc.calibration.detectors import DetectorFitOptions, PeakTable, fit_detectors


def create_table(seed, offsets):
    """Each label's negatives peak around its offset - 3, and its positives around its offset + 3."""
    rng = np.random.default_rng(seed)
    is_positive = np.arange(2100)[:, None] % 21 == np.arange(len(offsets))
    logits = np.array(offsets) + np.where(is_positive, 3, -3) + 1.5 * rng.standard_normal(is_positive.shape)
    return PeakTable(tuple(f"label{index}" for index in range(len(offsets))), logits, is_positive, ~is_positive)


def get_threshold_logit(detector):
    return (logit(detector.threshold) - detector.bias) / detector.slope


def test_thresholds_follow_each_label_and_confidences_are_calibrated_on_new_data():
    offsets = [-1, 0, 2]
    detectors = fit_detectors(create_table(0, offsets))
    low, middle, high = map(get_threshold_logit, detectors)
    assert low < middle < high
    unseen = create_table(1, offsets)
    for column, detector in enumerate(detectors):
        confidences = expit(detector.slope * unseen.logits[:, column] + detector.bias)
        is_detected = confidences >= detector.threshold
        precision = unseen.is_positive[is_detected, column].mean()
        assert precision == pytest.approx(confidences[is_detected].mean(), abs=0.08)
        assert is_detected[unseen.is_positive[:, column]].mean() > 0.75


def test_rarer_sounds_get_higher_thresholds():
    table = create_table(0, [0, 0])
    common = fit_detectors(table, DetectorFitOptions(negatives_per_positive=2))
    rare = fit_detectors(table, DetectorFitOptions(negatives_per_positive=200))
    assert get_threshold_logit(rare[0]) > get_threshold_logit(common[0]) + 1


def test_label_without_positives_is_not_measured():
    table = create_table(0, [0, 0])
    table.is_positive[:, 1] = False
    measured, unmeasured = fit_detectors(table)
    assert (measured.measured, unmeasured.measured) == (True, False)
    assert get_threshold_logit(unmeasured) == pytest.approx(get_threshold_logit(measured), abs=0.2)
