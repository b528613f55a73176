"""The decision for one hop of audio, and the aggregation of several into a label."""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from edge_sc.engine.config import ModelConfig
from edge_sc.labels import QUIET, UNKNOWN

# A score vector has one column for each of the model's labels, then these two.
UNKNOWN_COLUMN = -2
QUIET_COLUMN = -1

_MIN_QUIET_FRACTION = 0.75  # of the accumulated weight, for the label `quiet`
_LOUDNESS_EXPONENT = 0.3  # perceived loudness grows with about this power of intensity (Stevens's law)
_NO_CONFIDENCES = np.empty(0)

FloatOrArray = TypeVar("FloatOrArray", float, np.ndarray)


class Decision(NamedTuple):
    start_s: float
    end_s: float  # one hop after `start_s`, so the last decision may end after the last sample
    scores: np.ndarray  # [columns], after the cascade and the quiet gate
    first_scores: np.ndarray  # [columns], from the first stage alone
    weight: float  # in the segment's mean; below 1 where the second stage has not scored the sound
    level_dbfs: float  # of the loudest channel: unweighted, at the source's rate
    is_quiet: bool
    # The first stage's detection confidences, before the quiet gate. They are 0 where its whole window is silent.
    confidences: np.ndarray = _NO_CONFIDENCES  # parallel to `Pipeline.detectors`
    logits: np.ndarray = _NO_CONFIDENCES  # [config.logit_count], as the first stage produced them
    window_max_dbfs: float = 0.0  # the level of the loudest hop in the first stage's window


def get_column_count(config: ModelConfig) -> int:
    return len(config.labels) + 2


def sigmoid(x: float) -> float:
    return 0.5 + 0.5 * math.tanh(x / 2)


def logit(probability: float) -> float:
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(probability / (1 - probability))


def apply_platt_scaling(scores: FloatOrArray, slope: float, bias: float) -> FloatOrArray:
    """Maps a score, or a vector of scores, to calibrated confidence."""
    if isinstance(scores, np.ndarray):
        return np.array([apply_platt_scaling(score, slope, bias) for score in scores.tolist()])
    return sigmoid(slope * logit(scores) + bias)


def compute_loudness_weight(level_db: FloatOrArray) -> FloatOrArray:
    """The weight of a window in a clip's mean, so that the loud parts determine the label."""
    return 10 ** (level_db / 10 * _LOUDNESS_EXPONENT)


class ScoreAccumulator:
    """Soft voting: the weighted mean of score vectors."""

    def __init__(self, column_count: int, decisions: Iterable[Decision] = ()) -> None:
        self.totals = np.zeros(column_count)
        self.weight = 0.0
        for decision in decisions:
            self.add_scores(decision.scores, decision.weight)

    def add_scores(self, scores: np.ndarray, weight: float) -> None:
        self.totals += scores if weight == 1 else scores * weight
        self.weight += weight

    @property
    def is_quiet(self) -> bool:
        return self.totals.item(QUIET_COLUMN) > _MIN_QUIET_FRACTION * self.weight

    def compute_label_scores(self) -> np.ndarray:
        """[labels]: the mean scores over the time that was not quiet."""
        return self.totals[:UNKNOWN_COLUMN] / max(self.weight - self.totals.item(QUIET_COLUMN), 1e-30)

    def predict_sound_label(self, config: ModelConfig) -> tuple[str, float]:
        """Returns a label other than `quiet`, and its confidence.

        The confidence of `unknown` is the probability that the top label is wrong.
        """
        scores = self.compute_label_scores()
        top_index = int(scores.argmax())
        calibration = config.calibration
        confidence = apply_platt_scaling(
            scores.item(top_index), calibration.confidence_slope, calibration.confidence_bias
        )
        if confidence < calibration.unknown_below:
            return UNKNOWN, 1 - confidence
        return config.outputs[top_index], confidence

    def predict_label(self, config: ModelConfig) -> tuple[str, float]:
        """Returns the label and its confidence."""
        if self.is_quiet:
            return QUIET, self.totals.item(QUIET_COLUMN) / self.weight
        return self.predict_sound_label(config)
