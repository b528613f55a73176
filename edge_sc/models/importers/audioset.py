"""Maps an AudioSet tagger's classes to the scene labels and detectors of the shipped models."""

from collections.abc import Sequence

from edge_sc.engine.config import DetectorDefaults, DetectorSpec, SceneGroup
from edge_sc.engine.vocabulary import LABEL_CLASSES, SCENE_LABEL_CLASSES

# Taggers are trained on weak labels, so their scores are low, except for AudioSet's two most frequent classes.
DETECTOR_DEFAULTS = DetectorDefaults(threshold=0.15)
_THRESHOLDS = {"music": 0.5, "speech": 0.5, "Music": 0.5, "Speech": 0.5}


def create_scene_groups(class_names: Sequence[str]) -> tuple[SceneGroup, ...]:
    """Returns a group for every scene label, or none if `class_names` lacks all classes of any label."""
    groups = []
    for label, classes in SCENE_LABEL_CLASSES.items():
        outputs = tuple(name for name in classes if name in class_names)
        if not outputs:
            return ()
        groups.append(SceneGroup(label=label, outputs=outputs))
    return tuple(groups)


def create_detectors(class_names: Sequence[str]) -> tuple[DetectorSpec, ...]:
    """Returns the default set, and the classes that need a threshold of their own."""
    detectors = []
    for label, classes in LABEL_CLASSES.items():
        outputs = tuple(name for name in classes if name in class_names)
        if outputs:
            threshold = _THRESHOLDS.get(label, DETECTOR_DEFAULTS.threshold)
            detectors.append(DetectorSpec(label=label, outputs=outputs, threshold=threshold))
    for name, threshold in _THRESHOLDS.items():
        if name in class_names:
            detectors.append(DetectorSpec(label=name, threshold=threshold, enabled=False))
    return tuple(detectors)
