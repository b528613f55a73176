"""A model's detectors, with defaults filled in, and their confidences from a network's logits."""

from collections.abc import Sequence

import numpy as np

from edge_sc.engine.config import DetectorSpec, ModelConfig

_MIN_PROBABILITY = 1e-12


def list_detector_labels(config: ModelConfig) -> list[str]:
    """The labels of `config.detectors`, then every other scene label and detection output."""
    explicit_labels = [detector.label for detector in config.detectors]
    return list(dict.fromkeys((*explicit_labels, *config.labels, *config.detection_outputs)))


def list_enabled_labels(config: ModelConfig) -> list[str]:
    """The default set: the enabled detectors, and the scene labels that have no entry in `config.detectors`."""
    is_enabled = dict.fromkeys(config.labels, True) | {item.label: item.enabled for item in config.detectors}
    return [label for label in is_enabled if is_enabled[label]]


def create_detector(config: ModelConfig, label: str) -> DetectorSpec:
    """The entry in `config.detectors` for `label`, or a default detector."""
    for detector in config.detectors:
        if detector.label == label:
            return detector
    defaults = config.detector_defaults
    is_enabled = label in config.outputs
    return DetectorSpec(
        label=label, enabled=is_enabled, slope=defaults.slope, bias=defaults.bias, threshold=defaults.threshold
    )


def list_detectors(config: ModelConfig) -> list[DetectorSpec]:
    return [create_detector(config, label) for label in list_detector_labels(config)]


def _compute_softmax_log_odds(logits: np.ndarray) -> np.ndarray:
    probabilities = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    probabilities = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.log(probabilities / (1 - probabilities))


class DetectorScorer:
    """Converts logits [..., logit_count] to calibrated confidences [..., len(detectors)].

    A scene output of a softmax model counts as the log-odds of its probability.
    """

    def __init__(self, config: ModelConfig, detectors: Sequence[DetectorSpec]) -> None:
        scene_count = len(config.outputs)
        index_by_output: dict[int | str, int] = {label: index for index, label in enumerate(config.labels)}
        for index, name in enumerate(config.detection_outputs):
            index_by_output[name] = scene_count + index
            index_by_output[index] = scene_count + index
        logit_indices: list[int] = []
        group_starts = []
        for detector in detectors:
            group_starts.append(len(logit_indices))
            logit_indices.extend(index_by_output[output] for output in detector.outputs or (detector.label,))
        self._logit_indices = np.array(logit_indices, np.intp)
        self._group_starts = np.array(group_starts, np.intp)
        self._slopes = np.array([detector.slope for detector in detectors])
        self._biases = np.array([detector.bias for detector in detectors])
        self._scene_slice = config.scene_slice
        self._uses_softmax = config.scores == "softmax" and any(index < scene_count for index in logit_indices)

    def compute_confidences(self, logits: np.ndarray) -> np.ndarray:
        if self._uses_softmax:
            logits = logits.astype(np.float64)
            logits[..., self._scene_slice] = _compute_softmax_log_odds(logits[..., self._scene_slice])
        max_logits = logits.take(self._logit_indices, axis=-1)
        if len(self._logit_indices) > len(self._group_starts):
            max_logits = np.maximum.reduceat(max_logits, self._group_starts, axis=-1)
        return 0.5 + 0.5 * np.tanh((self._slopes * max_logits + self._biases) / 2)
