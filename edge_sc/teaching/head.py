"""The head that `teach` fits on one network's embeddings.

A ridge classifier selects one of the taught labels. A gate, computed from the cosine similarity to exemplars, is
positive where that label should override the base model's prediction.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from edge_sc.teaching.examples import sample_evenly

NO_FOLD = -1


@dataclass(frozen=True)
class HeadOptions:
    whitening_shrinkage: float = 0.3  # as a fraction of the mean variance
    ridge_penalty: float = 0.03  # as a fraction of the within-label scatter
    max_exemplars: int = 16  # per label
    logit_scales: tuple[float, ...] = tuple(np.geomspace(2, 12, 12))  # candidates, selected by held-out likelihood
    example_quantile: float = 0.1  # of a label's own similarities, above which its gate should open
    # Fraction of the background that all gates together may accept: with `keep`, and without, where the
    # background would only be `unknown`.
    max_override_rate: float = 0.005
    max_false_accept_rate: float = 0.1
    max_threshold: float = 0.9  # cosine; a correction must hold at least for its own examples
    radius_margin: float = 1.2  # without a background: the gate's radius relative to the examples' spread
    min_radius: float = 0.08  # cosine distance, where no example can be held out
    median_gate: float = 4.0  # nats, for a label's median example
    max_gate_slope: float = 40.0  # nats per unit of cosine
    # Nats subtracted from a gate per unit of base model probability above its median on that label's examples.
    confidence_penalty: float = 6.0
    min_penalized_probability: float = 0.5


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-12)


@dataclass(frozen=True)
class WhiteningTransform:
    """Whitens by the background's covariance, so that directions of low variance in training count too."""

    centre: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, embeddings: np.ndarray, background: np.ndarray | None, shrinkage: float) -> "WhiteningTransform":
        centre = np.zeros(embeddings.shape[1])
        matrix = np.eye(embeddings.shape[1])
        if background is not None:
            centre = background.mean(axis=0)
            variances, axes = np.linalg.eigh((background - centre).T @ (background - centre))
            matrix = axes / np.sqrt(variances.clip(min=0) + shrinkage * variances.mean() + 1e-12)
        rms = np.sqrt(np.mean(((embeddings - centre) @ matrix) ** 2))
        return cls(centre, matrix / (rms + 1e-12))

    def compute_features(self, embeddings: np.ndarray) -> np.ndarray:
        return _normalize_rows((embeddings - self.centre) @ self.matrix)


@dataclass(frozen=True)
class TrainingWindows:
    """Each array has one element per window."""

    label_indices: np.ndarray
    chunk_indices: np.ndarray
    folds: np.ndarray  # NO_FOLD where a label has too few chunks to hold any out
    weights: np.ndarray

    @property
    def label_count(self) -> int:
        return int(self.label_indices.max()) + 1


@dataclass(frozen=True)
class _RidgeClassifier:
    weights: np.ndarray
    biases: np.ndarray
    exemplars: np.ndarray  # [exemplars, size], sorted by label
    exemplar_offsets: np.ndarray  # [labels]: the index of each label's first exemplar

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.biases

    def compute_similarities(self, features: np.ndarray) -> np.ndarray:
        """[windows, labels]: the cosine similarity to each label's nearest exemplar."""
        return np.maximum.reduceat(features @ self.exemplars.T, self.exemplar_offsets, axis=1)


class HeadOutputs(NamedTuple):
    logits: np.ndarray  # [windows, labels]
    gates: np.ndarray  # [windows]


@dataclass(frozen=True)
class Head:
    """The weights apply to whitened features with a mean square of 1."""

    transform: WhiteningTransform
    classifier_weights: np.ndarray
    classifier_biases: np.ndarray
    gate_weights: np.ndarray
    gate_biases: np.ndarray
    confidence_penalty: float
    penalty_thresholds: np.ndarray | None  # per gate column: the base probability above which the penalty applies
    held_out_outputs: HeadOutputs  # of each training window, from a head fitted without its fold
    background_outputs: HeadOutputs


def _fit_classifier(
    features: np.ndarray, windows: TrainingWindows, selected: np.ndarray, options: HeadOptions
) -> _RidgeClassifier:
    features = features[selected]
    labels = windows.label_indices[selected]
    chunks = windows.chunk_indices[selected]
    label_count = windows.label_count
    weights = windows.weights[selected]
    weights = weights / np.bincount(labels, weights)[labels]  # each label's weights sum to 1

    mean = weights @ features / label_count
    centred = features - mean
    scatter = centred.T @ (centred * weights[:, None])
    class_means = np.array([weights[labels == label] @ features[labels == label] for label in range(label_count)])
    penalty = options.ridge_penalty * np.trace(scatter) / label_count + 1e-6
    coefficients = np.linalg.solve(scatter + penalty * np.eye(len(mean)), (class_means - mean).T)

    exemplars: list[np.ndarray] = []
    offsets = []
    for label, class_mean in enumerate(class_means):
        offsets.append(len(exemplars))
        for chunk in sample_evenly(np.unique(chunks[labels == label]).tolist(), options.max_exemplars):
            chunk_mean = _normalize_rows(weights[chunks == chunk] @ features[chunks == chunk])
            # Halfway to the class mean: one example is noisy, and the mean alone misses a multimodal label.
            exemplars.append(chunk_mean + class_mean)
    return _RidgeClassifier(coefficients, -mean @ coefficients, _normalize_rows(np.array(exemplars)), np.array(offsets))


def _cross_validate(
    classifier: _RidgeClassifier, features: np.ndarray, windows: TrainingWindows, options: HeadOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out logits and similarities. Windows with NO_FOLD get those of `classifier`."""
    logits = classifier.compute_logits(features)
    similarities = classifier.compute_similarities(features)
    for fold in np.unique(windows.folds[windows.folds != NO_FOLD]):
        is_held_out = windows.folds == fold
        fold_classifier = _fit_classifier(features, windows, ~is_held_out, options)
        logits[is_held_out] = fold_classifier.compute_logits(features[is_held_out])
        similarities[is_held_out] = fold_classifier.compute_similarities(features[is_held_out])
    return logits, similarities


def _select_logit_scale(logits: np.ndarray, windows: TrainingWindows, options: HeadOptions) -> float:
    def compute_log_likelihood(scale: float) -> float:
        log_probabilities = log_softmax(scale * logits, axis=1)
        return windows.weights @ log_probabilities[np.arange(len(logits)), windows.label_indices]

    return max(options.logit_scales, key=compute_log_likelihood)


def extrapolate_quantile(values: np.ndarray, exceedance_rate: float) -> float:
    """For rates too low to estimate from so few `values`. Assumes an exponential tail."""
    quantile_90, quantile_99 = np.quantile(values, [0.9, 0.99])
    return float(quantile_99 + (quantile_99 - quantile_90) * np.log10(0.01 / exceedance_rate))


def _compute_threshold(
    positives: np.ndarray,
    negatives: np.ndarray,
    is_held_out: bool,
    accept_rate: float,
    keep: bool,
    options: HeadOptions,
) -> float:
    """The similarity at which a label's gate opens. A fraction `accept_rate` of `negatives` may exceed it."""
    positive_bound = float(np.quantile(positives, options.example_quantile))
    if not len(negatives):
        return 1 - max((1 - positive_bound) * options.radius_margin, 0 if is_held_out else options.min_radius)
    negative_bound = extrapolate_quantile(negatives, accept_rate)
    if negative_bound < positive_bound:
        return (negative_bound + positive_bound) / 2
    return min(negative_bound, options.max_threshold) if keep else positive_bound


def fit_head(
    embeddings: np.ndarray,
    windows: TrainingWindows,
    background: np.ndarray | None,
    background_label_indices: np.ndarray,
    keep: bool,
    max_probabilities: np.ndarray | None,
    options: HeadOptions,
) -> Head:
    """`background_label_indices` are indices of taught labels, or -1. With `keep`, base labels take priority.

    Given the base model's `max_probabilities` for each window, the gates are penalized where that model is confident.
    """
    transform = WhiteningTransform.fit(embeddings, background, options.whitening_shrinkage)
    features = transform.compute_features(embeddings)
    classifier = _fit_classifier(features, windows, np.arange(len(features)), options)
    logits, similarities = _cross_validate(classifier, features, windows, options)
    logit_scale = _select_logit_scale(logits, windows, options)

    background_features = features[:0] if background is None else transform.compute_features(background)
    background_similarities = classifier.compute_similarities(background_features)
    accept_rate = (options.max_override_rate if keep else options.max_false_accept_rate) / windows.label_count
    label_masks = [windows.label_indices == label for label in range(windows.label_count)]
    thresholds = np.empty(windows.label_count)
    slopes = np.empty(windows.label_count)
    for label, mask in enumerate(label_masks):
        positives = similarities[mask, label]
        negatives = background_similarities[background_label_indices != label, label]
        is_held_out = windows.folds[mask][0] != NO_FOLD
        thresholds[label] = _compute_threshold(positives, negatives, is_held_out, accept_rate, keep, options)
        margin = np.median(positives) - thresholds[label]
        slopes[label] = options.median_gate / max(margin, options.median_gate / options.max_gate_slope)

    exemplar_counts = np.diff([*classifier.exemplar_offsets, len(classifier.exemplars)])
    exemplar_labels = np.repeat(np.arange(windows.label_count), exemplar_counts)
    gates = slopes * (similarities - thresholds)
    penalty_thresholds = None
    if max_probabilities is not None:
        medians = np.array([np.median(max_probabilities[mask]) for mask in label_masks])
        medians = medians.clip(min=options.min_penalized_probability)
        gates -= options.confidence_penalty * (max_probabilities[:, None] - medians).clip(min=0)
        penalty_thresholds = medians[exemplar_labels]

    feature_scale = features.shape[1] ** -0.5
    background_gates = slopes * (background_similarities - thresholds)
    background_logits = classifier.compute_logits(background_features)
    return Head(
        transform=transform,
        classifier_weights=logit_scale * feature_scale * classifier.weights,
        classifier_biases=logit_scale * classifier.biases,
        gate_weights=feature_scale * classifier.exemplars.T * slopes[exemplar_labels],
        gate_biases=-(slopes * thresholds)[exemplar_labels],
        confidence_penalty=options.confidence_penalty,
        penalty_thresholds=penalty_thresholds,
        held_out_outputs=HeadOutputs(logit_scale * logits, gates.max(axis=1)),
        background_outputs=HeadOutputs(logit_scale * background_logits, background_gates.max(axis=1)),
    )
