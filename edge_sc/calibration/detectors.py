"""Fits each detector's confidence and threshold on mixtures of held-out recordings."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from edge_sc.engine.config import DetectorSpec
from edge_sc.engine.detectors import list_detectors
from edge_sc.engine.model import Model
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.mixtures import BACKGROUND_SOUNDS, Mixture, generate_mixtures, read_labelled_audio
from edge_sc.stream.scores import compute_scores

_CANDIDATE_LOGITS = np.arange(-4, 6, 0.1)


@dataclass(frozen=True)
class DetectorFitOptions:
    """A label has few validation recordings, so its values are shrunk towards those of all labels."""

    mixtures_per_label: int = 48
    max_clips_per_label: int = 40
    negatives_per_positive: float = 20.0  # the assumed rarity of each sound; higher values give higher thresholds
    f1_smoothing: float = 0.3  # logits; a peak this close to the threshold counts in part
    threshold_shrinkage: float = 0.04  # F1 for each squared logit of distance from the common threshold
    bias_shrinkage: float = 0.02


@dataclass(frozen=True)
class PeakTable:
    """Each array is [mixtures, labels]."""

    labels: tuple[str, ...]
    logits: np.ndarray  # the peak, before any calibration
    is_positive: np.ndarray
    is_negative: np.ndarray  # the background's label is neither


def measure_peaks(model: Model, labels: Sequence[str], mixtures: Iterable[Mixture], rate_hz: int) -> PeakTable:
    all_detectors = list_detectors(model.config)
    all_labels = [detector.label for detector in all_detectors]
    columns = [all_labels.index(label) for label in labels]
    peaks = []
    is_positive = []
    is_background = []
    for mixture in mixtures:
        peaks.append(compute_scores(model, rate_hz, [mixture.samples]).scores[:, columns].max(axis=0))
        is_positive.append(np.isin(labels, mixture.event_labels))
        is_background.append(np.isin(labels, mixture.background_labels))
    slopes = np.array([all_detectors[column].slope for column in columns])
    biases = np.array([all_detectors[column].bias for column in columns])
    logits = (logit(np.clip(np.array(peaks, np.float64), 1e-6, 1 - 1e-6)) - biases) / slopes
    positives = np.array(is_positive)
    return PeakTable(tuple(labels), logits, positives, ~positives & ~np.array(is_background))


def _compute_weights(table: PeakTable, options: DetectorFitOptions) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the positives, which sum to 1 for each label that has any, and those of the negatives."""
    positive_weights = table.is_positive / np.maximum(table.is_positive.sum(axis=0), 1)
    negative_weights = table.is_negative / np.maximum(table.is_negative.sum(axis=0), 1)
    return positive_weights, negative_weights * options.negatives_per_positive * table.is_positive.any(axis=0)


def _fit_platt_scaling(table: PeakTable, options: DetectorFitOptions) -> tuple[float, np.ndarray]:
    """One slope, and a bias for each label."""
    positive_weights, negative_weights = _compute_weights(table, options)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, common_bias, offsets = parameters[0], parameters[1], parameters[2:]
        scaled = slope * table.logits + common_bias + offsets
        loss = (positive_weights * np.logaddexp(0, -scaled) + negative_weights * np.logaddexp(0, scaled)).sum()
        # The prior on the slope keeps it finite where the recordings are perfectly separable.
        loss += options.bias_shrinkage * (offsets @ offsets + (slope - 1) ** 2 + common_bias**2)
        errors = (positive_weights + negative_weights) * expit(scaled) - positive_weights
        gradient = np.array([(errors * table.logits).sum(), errors.sum(), *errors.sum(axis=0)])
        return loss, gradient + 2 * options.bias_shrinkage * (parameters - initial)

    initial = np.zeros(2 + len(table.labels))
    initial[0] = 1
    bounds = [(0.1, None)] + [(None, None)] * (len(initial) - 1)
    parameters = minimize(compute_loss, initial, jac=True, bounds=bounds).x
    return float(parameters[0]), parameters[1] + parameters[2:]


def _fit_threshold_logits(table: PeakTable, options: DetectorFitOptions) -> np.ndarray:
    positive_weights, negative_weights = _compute_weights(table, options)
    f1_scores = np.empty((len(_CANDIDATE_LOGITS), len(table.labels)))
    for index, candidate in enumerate(_CANDIDATE_LOGITS):
        is_detected = expit((table.logits - candidate) / options.f1_smoothing)
        recall = (positive_weights * is_detected).sum(axis=0)
        f1_scores[index] = 2 * recall / (1 + recall + (negative_weights * is_detected).sum(axis=0))
    common_logit = _CANDIDATE_LOGITS[f1_scores.sum(axis=1).argmax()]
    penalties = options.threshold_shrinkage * (_CANDIDATE_LOGITS[:, None] - common_logit) ** 2
    return _CANDIDATE_LOGITS[(f1_scores - penalties).argmax(axis=0)]


def fit_detectors(table: PeakTable, options: DetectorFitOptions | None = None) -> tuple[DetectorSpec, ...]:
    """A label with no positive mixture gets the common values, and is not marked as measured."""
    options = options or DetectorFitOptions()
    slope, biases = _fit_platt_scaling(table, options)
    thresholds = expit(slope * _fit_threshold_logits(table, options) + biases).clip(0.02, 0.98)
    return tuple(
        DetectorSpec(
            label=label,
            slope=round(slope, 3),
            bias=round(float(biases[index]), 3),
            threshold=round(float(thresholds[index]), 2),
            measured=bool(table.is_positive[:, index].any()),
        )
        for index, label in enumerate(table.labels)
    )


def calibrate_detectors(
    model: Model, labels: Sequence[str], clips: Sequence[Clip], options: DetectorFitOptions | None = None
) -> tuple[DetectorSpec, ...]:
    """`clips` must be held out. If few of them are steady sounds, all of them serve as backgrounds."""
    options = options or DetectorFitOptions()
    rate_hz = model.config.front_end.rate_hz
    clips_by_labels = defaultdict(list)
    for clip in clips:
        clips_by_labels[clip.labels].append(clip)
    selected_clips = []
    for group in clips_by_labels.values():
        selected_clips += group[:: math.ceil(len(group) / options.max_clips_per_label)]
    events = read_labelled_audio(selected_clips, rate_hz)
    backgrounds = [event for event in events if event.labels[0] in BACKGROUND_SOUNDS]
    if len({background.labels[0] for background in backgrounds}) < 2:
        backgrounds = events
    mixtures = generate_mixtures(events, backgrounds, options.mixtures_per_label, rate_hz)
    return fit_detectors(measure_peaks(model, labels, mixtures, rate_hz), options)
