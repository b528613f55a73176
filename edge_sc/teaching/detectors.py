"""The detectors of a taught model: all those of its base model, and one for each taught label."""

from dataclasses import dataclass
from itertools import chain, count

import numpy as np
from scipy.special import logit

from edge_sc.engine.config import DetectorSpec, ModelConfig
from edge_sc.engine.detectors import list_detectors
from edge_sc.labels import BACKGROUND_LABELS
from edge_sc.teaching.detection_head import DetectionHead


@dataclass(frozen=True)
class DetectorLayout:
    """The taught model's detection outputs are the base model's, then `copied_labels`, then the taught outputs."""

    detection_outputs: tuple[str, ...]
    detectors: tuple[DetectorSpec, ...]
    # Base scene labels that have no detection output. Teaching changes or removes their scene logits, so the graph
    # copies the original values for their detectors.
    copied_labels: tuple[str, ...]
    detector_by_index: dict[int, DetectorSpec]  # by the index of the taught label; `quiet` and `unknown` have none

    def rescale_head(self, head: DetectionHead) -> tuple[np.ndarray, np.ndarray]:
        """The weights and biases of the taught outputs, which put a logit of 0 at each detector's threshold."""
        indices = list(self.detector_by_index)
        detectors = self.detector_by_index.values()
        slopes = np.array([detector.slope for detector in detectors])
        offsets = np.array([logit(detector.threshold) - detector.bias for detector in detectors])
        return head.weights[:, indices] / slopes, (head.biases[indices] + offsets) / slopes


def _create_output_name(label: str, used_names: set[str]) -> str:
    candidates = chain((label, f"{label} (taught)"), (f"{label} (taught {number})" for number in count(2)))
    return next(name for name in candidates if name not in used_names)


def plan_detectors(config: ModelConfig, taught_labels: list[str]) -> DetectorLayout:
    """A taught label that the base model already detects extends that detector: either output triggers it."""
    base_detectors = {detector.label: detector for detector in list_detectors(config)}
    # A default detector is enabled only while its label is a scene label, so the enabled ones become explicit.
    explicit_labels = {detector.label for detector in config.detectors}
    detectors = {
        label: detector for label, detector in base_detectors.items() if detector.enabled or label in explicit_labels
    }
    base_outputs = set(config.detection_outputs)
    copied_labels = tuple(label for label in config.labels if label not in base_outputs)

    used_names = set(base_detectors)
    taught_outputs = []
    detector_by_index = {}
    for index, label in enumerate(taught_labels):
        if label in BACKGROUND_LABELS:
            continue
        output = _create_output_name(label, used_names | {*taught_labels} - {label})
        used_names.add(output)
        taught_outputs.append(output)
        detector = DetectorSpec(label=label)
        if label in base_detectors:
            outputs = (*(base_detectors[label].outputs or (label,)), output)
            detector = base_detectors[label].model_copy(update={"outputs": outputs, "enabled": True, "measured": False})
        detectors[label] = detector
        detector_by_index[index] = detector
    detection_outputs = (*config.detection_outputs, *copied_labels, *taught_outputs)
    return DetectorLayout(detection_outputs, tuple(detectors.values()), copied_labels, detector_by_index)
