"""Fits the Platt scaling of confidences, and the threshold for `unknown`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit

from edge_sc.engine.config import ConfidenceCalibration, ModelConfig
from edge_sc.errors import UserError
from edge_sc.evaluation.metrics import ClipPrediction
from edge_sc.labels import BACKGROUND_LABELS, QUIET, UNKNOWN
from edge_sc.stream.decision import apply_platt_scaling

# Below the documented 15%, because the threshold is fitted on a sample.
MAX_KNOWN_REJECTED = 0.12
_MIN_CLIP_COUNT = 20
_BIN_COUNT = 10


@dataclass(frozen=True)
class ConfidenceFit:
    calibration: ConfidenceCalibration
    error_before: float  # the expected calibration error
    error_after: float
    known_rejected: float  # the fraction of in-vocabulary clips that become `unknown`
    outside_rejected: float  # the same for out-of-vocabulary clips
    outside_simulated: bool = False  # too few real ones existed, so each clip's true label was withheld


def compute_calibration_error(
    confidences: np.ndarray, is_correct: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The expected calibration error over ten bins of equal width."""
    if weights is None:
        weights = np.ones(len(is_correct))
    bin_indices = np.minimum(confidences * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bin_indices, weights * (confidences - is_correct))).sum() / weights.sum())


def compute_confidences(calibration: ConfidenceCalibration, best_scores: Sequence[float] | np.ndarray) -> np.ndarray:
    scores = np.asarray(best_scores)
    return np.asarray(apply_platt_scaling(scores, calibration.confidence_slope, calibration.confidence_bias))


def _fit_platt_scaling(best_scores: np.ndarray, is_correct: np.ndarray, weights: np.ndarray) -> ConfidenceCalibration:
    logits = logit(np.clip(best_scores, 1e-6, 1 - 1e-6))

    def compute_loss(parameters: np.ndarray) -> float:
        slope, bias = parameters
        scaled_logits = slope * logits + bias
        cross_entropy = weights @ (np.logaddexp(0, scaled_logits) - is_correct * scaled_logits)
        # Without the prior, a data set with no errors would drive every confidence to 1.
        return cross_entropy + 0.5 * ((slope - 1) ** 2 + 0.25 * bias**2)

    slope, bias = minimize(compute_loss, [1, 0], bounds=[(0.05, None), (None, None)]).x
    return ConfidenceCalibration(confidence_slope=float(slope), confidence_bias=float(bias))


def _simulate_outside_score(prediction: ClipPrediction, is_softmax: bool) -> float:
    """The best score if the model had no output for the clip's true label."""
    scores = prediction.result.scores
    runner_up = max((score for label, score in scores.items() if label != prediction.true_label), default=0)
    if not is_softmax:
        return runner_up
    vocabulary_mass = prediction.result.best_score / max(max(scores.values()), 1e-30)
    return runner_up * vocabulary_mass / max(1 - scores[prediction.true_label] * vocabulary_mass, 1e-9)


def fit_confidence(predictions: Sequence[ClipPrediction], config: ModelConfig) -> ConfidenceFit:
    """`predictions` must be of clips that the model was not trained on."""
    known = [
        prediction
        for prediction in predictions
        if prediction.true_label not in BACKGROUND_LABELS and prediction.result.label != QUIET
    ]
    if len(known) < _MIN_CLIP_COUNT:
        raise UserError(f"calibration needs at least {_MIN_CLIP_COUNT} clips of the model's labels, not {len(known)}")
    outside_scores = [prediction.result.best_score for prediction in predictions if prediction.true_label == UNKNOWN]
    is_simulated = len(outside_scores) < _MIN_CLIP_COUNT
    if is_simulated:
        outside_scores = [_simulate_outside_score(prediction, config.scores == "softmax") for prediction in known]
    fit = fit_scores(
        np.array([prediction.result.best_score for prediction in known]),
        np.array([prediction.predicted_label for prediction in known]),
        np.array([prediction.true_label for prediction in known]),
        np.array(outside_scores),
        config.calibration,
    )
    return replace(fit, outside_simulated=is_simulated)


def fit_scores(
    best_scores: np.ndarray,
    predicted_labels: np.ndarray,
    true_labels: np.ndarray,
    outside_scores: np.ndarray,
    previous_calibration: ConfidenceCalibration,
) -> ConfidenceFit:
    """Clips are weighted so that every label counts equally."""
    _, label_indices, clip_counts = np.unique(true_labels, return_inverse=True, return_counts=True)
    weights = len(true_labels) / len(clip_counts) / clip_counts[label_indices]
    is_correct = predicted_labels == true_labels
    calibration = _fit_platt_scaling(best_scores, is_correct, weights)
    known_confidences = compute_confidences(calibration, best_scores)
    outside_confidences = np.sort(compute_confidences(calibration, outside_scores))

    # Each in-vocabulary confidence is a candidate threshold. The best maximises Youden's J statistic.
    order = np.argsort(known_confidences)
    thresholds = known_confidences[order] - 1e-9
    known_rejected = (np.cumsum(weights[order]) - weights[order]) / weights.sum()
    outside_rejected = np.searchsorted(outside_confidences, thresholds) / max(1, len(outside_confidences))
    best_index = np.where(known_rejected <= MAX_KNOWN_REJECTED, outside_rejected - known_rejected, -1).argmax()
    previous_confidences = compute_confidences(previous_calibration, best_scores)
    return ConfidenceFit(
        calibration.model_copy(update={"unknown_below": max(0.0, float(thresholds[best_index]))}),
        error_before=compute_calibration_error(previous_confidences, is_correct, weights),
        error_after=compute_calibration_error(known_confidences, is_correct, weights),
        known_rejected=float(known_rejected[best_index]),
        outside_rejected=float(outside_rejected[best_index]),
    )
