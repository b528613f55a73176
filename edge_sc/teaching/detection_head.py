"""The detection outputs that `teach` fits on one network's embeddings: a logistic regression for each label."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from edge_sc.teaching.head import NO_FOLD, TrainingWindows, WhiteningTransform, extrapolate_quantile
from edge_sc.teaching.mixtures import NO_CHUNK, MixtureWindows

NO_LABEL = -1


@dataclass(frozen=True)
class DetectionHeadOptions:
    # Mixup interpolates an example's embedding with a stored background's, whose audio is not available.
    mixup_count_per_label: int = 96
    max_mixup_count: int = 2000  # for all labels together
    mixup_range: tuple[float, float] = (0.3, 0.8)  # the example's share
    l2_penalty: float = 2e-3
    max_iterations: int = 30
    fold_count: int = 4
    false_positive_rate: float = 0.002  # of held-out negative windows, for each label
    min_recall: float = 0.5  # of held-out clean windows; takes priority over `false_positive_rate`
    median_logit: float = 3.0  # of the positive windows above the threshold


class DetectionHead(NamedTuple):
    """Applies to whitened features with a mean square of 1. A logit of 0 is the threshold."""

    weights: np.ndarray  # [size, labels]
    biases: np.ndarray  # [labels]
    recalls: np.ndarray  # [labels]: the fraction of held-out mixture windows above the threshold


class _Rows(NamedTuple):
    embeddings: np.ndarray  # [rows, size]
    label_indices: np.ndarray  # the foreground's label, or NO_LABEL
    background_label_indices: np.ndarray  # a label for which the row is neither positive nor negative, or NO_LABEL
    folds: np.ndarray


def _create_mixture_rows(mixtures: MixtureWindows, windows: TrainingWindows) -> _Rows:
    # The last element is that of NO_CHUNK.
    chunk_labels = np.full(windows.chunk_indices.max() + 2, NO_LABEL)
    chunk_labels[windows.chunk_indices] = windows.label_indices
    chunk_folds = np.full(len(chunk_labels), NO_FOLD)
    chunk_folds[windows.chunk_indices] = windows.folds
    indices = mixtures.chunk_indices
    folds = np.where(indices == NO_CHUNK, np.arange(len(indices)), chunk_folds[indices])
    return _Rows(mixtures.embeddings, chunk_labels[indices], chunk_labels[mixtures.background_chunk_indices], folds)


def _sample_clean_rows(embeddings: np.ndarray, windows: TrainingWindows, count: int, rng: np.random.Generator) -> _Rows:
    """`count` windows of each label, drawn by their weights."""
    indices: list[int] = []
    for label in range(windows.label_count):
        weights = windows.weights * (windows.label_indices == label)
        indices.extend(rng.choice(len(weights), count, p=weights / weights.sum()))
    return _Rows(
        embeddings[indices], windows.label_indices[indices], np.full(len(indices), NO_LABEL), windows.folds[indices]
    )


def _apply_mixup(rows: _Rows, background: _Rows, share_range: tuple[float, float], rng: np.random.Generator) -> _Rows:
    indices = rng.integers(len(background.embeddings), size=len(rows.embeddings))
    shares = rng.uniform(*share_range, (len(indices), 1))
    ignored = rows.background_label_indices
    return rows._replace(
        embeddings=shares * rows.embeddings + (1 - shares) * background.embeddings[indices],
        background_label_indices=np.where(ignored == NO_LABEL, background.background_label_indices[indices], ignored),
    )


def _fit_logistic_regression(
    features: np.ndarray, is_positive: np.ndarray, is_negative: np.ndarray, options: DetectionHeadOptions
) -> np.ndarray:
    """Returns [size, labels]. Each label's positives and negatives have equal total weight."""
    row_weights = is_positive / is_positive.sum(axis=0).clip(min=1) + is_negative / is_negative.sum(axis=0).clip(min=1)
    row_weights = row_weights.astype(np.float32)
    signs = np.where(is_positive, -1, 1).astype(np.float32)
    shape = features.shape[1], is_positive.shape[1]

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (features @ parameters.reshape(shape).astype(np.float32))
        loss = np.sum(row_weights * np.logaddexp(np.float32(0), margins), dtype=np.float64)
        gradient = (features.T @ (row_weights * signs * expit(margins))).ravel()
        return loss + options.l2_penalty / 2 * parameters @ parameters, gradient + options.l2_penalty * parameters

    solver_options = {"maxiter": options.max_iterations}
    initial = np.zeros(shape).ravel()
    result = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", options=solver_options)
    return result.x.reshape(shape)


def _compute_threshold(
    positives: np.ndarray, clean_positives: np.ndarray, negatives: np.ndarray, options: DetectionHeadOptions
) -> float:
    negative_bound = extrapolate_quantile(negatives, options.false_positive_rate)
    positive_bound = float(np.quantile(positives, 0.1))
    if negative_bound < positive_bound:
        return (negative_bound + positive_bound) / 2
    recall_bound = float(np.quantile(clean_positives, 1 - options.min_recall))
    return min(negative_bound, max(recall_bound, extrapolate_quantile(negatives, 10 * options.false_positive_rate)))


def fit_detection_head(
    transform: WhiteningTransform,
    embeddings: np.ndarray,
    windows: TrainingWindows,
    mixtures: MixtureWindows,
    background: np.ndarray | None,
    background_label_indices: np.ndarray,
    options: DetectionHeadOptions,
) -> DetectionHead:
    """`background_label_indices` are indices of taught labels, or NO_LABEL."""
    rng = np.random.default_rng(0)
    count = min(options.mixup_count_per_label, options.max_mixup_count // windows.label_count)
    clean = _sample_clean_rows(embeddings, windows, max(1, count // 2), rng)
    mixed = _create_mixture_rows(mixtures, windows)
    parts = [clean, mixed]
    if background is not None:
        # Neighbouring rows come from the same clip, so folds are runs of rows.
        folds = np.arange(len(background)) // 4
        stored = _Rows(background, np.full(len(background), NO_LABEL), background_label_indices, folds)
        foregrounds = _sample_clean_rows(embeddings, windows, count, rng)
        parts += [stored, *(_apply_mixup(rows, stored, options.mixup_range, rng) for rows in (foregrounds, stored))]
    rows = _Rows(*map(np.concatenate, zip(*parts, strict=True)))

    features = transform.compute_features(rows.embeddings)
    features = np.pad(features, ((0, 0), (0, 1)), constant_values=1).astype(np.float32)  # the last weight is the bias
    labels = np.arange(windows.label_count)
    is_positive = rows.label_indices[:, None] == labels
    is_negative = ~is_positive & (rows.background_label_indices[:, None] != labels)
    coefficients = _fit_logistic_regression(features, is_positive, is_negative, options)
    logits = features @ coefficients
    for fold in range(options.fold_count):
        is_held_out = (rows.folds != NO_FOLD) & (rows.folds % options.fold_count == fold)
        is_used = ~is_held_out
        fold_coefficients = _fit_logistic_regression(
            features[is_used], is_positive[is_used], is_negative[is_used], options
        )
        logits[is_held_out] = features[is_held_out] @ fold_coefficients

    thresholds = np.empty(len(labels))
    slopes = np.empty(len(labels))
    recalls = np.empty(len(labels))
    clean_logits, mixed_logits, _ = np.split(logits, np.cumsum([len(clean.folds), len(mixed.folds)]))
    for label in labels:
        positives = logits[is_positive[:, label], label]
        clean_positives = clean_logits[clean.label_indices == label, label]
        thresholds[label] = _compute_threshold(
            positives, clean_positives, logits[is_negative[:, label], label], options
        )
        margins = positives[positives > thresholds[label]] - thresholds[label]
        slopes[label] = options.median_logit / max(np.median(margins) if len(margins) else 0, 1)
        recalls[label] = np.mean(mixed_logits[mixed.label_indices == label, label] > thresholds[label])
    weights = slopes * coefficients[:-1] * embeddings.shape[1] ** -0.5
    return DetectionHead(weights, slopes * (coefficients[-1] - thresholds), recalls)
