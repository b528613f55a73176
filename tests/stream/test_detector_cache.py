"""The reuse of detectors between pipelines."""

from edge_sc.engine.backends import load_model
from edge_sc.stream.detector_selection import DetectorSelection
from edge_sc.stream.pipeline import Pipeline


def test_cached_detectors_follow_a_selection_that_was_modified_in_place():
    model = load_model("light", "cpu")
    thresholds = {"dog": 0.3}
    selection = DetectorSelection(["dog"], thresholds=thresholds)
    assert Pipeline(model, 16_000, detections=selection).detectors[0].threshold == 0.3
    thresholds["dog"] = 0.6
    assert Pipeline(model, 16_000, detections=selection).detectors[0].threshold == 0.6
