"""Fits heads on labelled examples, and writes the taught model."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.special import softmax

from edge_sc.calibration.confidence import compute_confidences, fit_scores
from edge_sc.engine.architectures import MclnnSpec
from edge_sc.engine.config import ConfidenceCalibration, ModelConfig
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import ModelDirectory, check_unused, copy_model
from edge_sc.errors import UserError
from edge_sc.labels import BACKGROUND_LABELS, UNKNOWN
from edge_sc.stream.cascade import fuse_logits
from edge_sc.teaching.detection_head import NO_LABEL, DetectionHeadOptions, fit_detection_head
from edge_sc.teaching.detectors import plan_detectors
from edge_sc.teaching.embeddings import BackgroundEmbeddings, EmbeddedWindows, embed_examples
from edge_sc.teaching.examples import split_into_chunks
from edge_sc.teaching.head import NO_FOLD, HeadOptions, HeadOutputs, TrainingWindows, fit_head
from edge_sc.teaching.head_export import NetworkHeads, append_heads
from edge_sc.teaching.label_files import Example
from edge_sc.teaching.mixtures import MixtureOptions, embed_mixtures
from edge_sc.teaching.validation import LabelReport, assign_folds, create_label_report

_ALWAYS_ACCEPTED_SCORE = 0.5
_BACKGROUND_WINDOWS_PER_LABEL = 30


@dataclass(frozen=True)
class TeachingOptions:
    scene: HeadOptions = field(default_factory=HeadOptions)
    detection: DetectionHeadOptions = field(default_factory=DetectionHeadOptions)
    mixtures: MixtureOptions = field(default_factory=MixtureOptions)  # for an MCLNN
    slow_network_mixtures: MixtureOptions = field(  # for a FRITO or an imported tagger
        default_factory=lambda: MixtureOptions(audio_s_per_label=48, max_audio_s=600, background_audio_s=100)
    )


def _match_label_case(examples: list[Example], config: ModelConfig, keep: bool) -> list[Example]:
    known_labels = (*(config.outputs if keep else ()), *BACKGROUND_LABELS)
    spellings = {label.casefold(): label for label in known_labels}
    return [replace(example, label=spellings.get(example.label.casefold(), example.label)) for example in examples]


def _list_outputs(config: ModelConfig, taught_labels: list[str], keep: bool) -> tuple[str, ...]:
    inherited = config.outputs if keep else (*config.outputs[len(config.labels) :], UNKNOWN)
    outputs = dict.fromkeys((*inherited, *taught_labels))
    if all(label in BACKGROUND_LABELS for label in outputs):
        raise UserError("there is no label to teach except `quiet` and `unknown`; add one, or use --keep")
    return tuple(sorted(outputs, key=lambda label: label in BACKGROUND_LABELS))


def _compute_scores(outputs: list[HeadOutputs]) -> np.ndarray:
    """[windows, labels] from each network's head. What a row lacks to sum to 1 is the score of `unknown`."""
    logits = [head.logits - head.logits.max(axis=1, keepdims=True) + head.gates[:, None] for head in outputs]
    fused = fuse_logits(logits[0], logits[1]) if len(logits) > 1 else logits[0]
    return softmax(np.pad(fused, ((0, 0), (0, 1))), axis=1)[:, :-1]


def _average_by_chunk(scores: np.ndarray, windows: EmbeddedWindows, chunk_count: int) -> np.ndarray:
    means = np.zeros((chunk_count, scores.shape[1]))
    np.add.at(means, windows.chunk_indices, scores * windows.weights[:, None])
    return means


def _fit_calibration(
    scores: np.ndarray, true_indices: np.ndarray, background_scores: np.ndarray
) -> ConfidenceCalibration:
    """Caps the threshold: a few examples that all scored high are no reason to reject what the gate accepts."""
    if not len(scores):
        return ConfidenceCalibration(unknown_below=_ALWAYS_ACCEPTED_SCORE)
    fit = fit_scores(
        scores.max(axis=1), scores.argmax(axis=1), true_indices, background_scores, ConfidenceCalibration()
    )
    max_threshold = float(compute_confidences(fit.calibration, [_ALWAYS_ACCEPTED_SCORE])[0])
    return fit.calibration.model_copy(update={"unknown_below": min(fit.calibration.unknown_below, max_threshold)})


def teach_model(
    base: ModelDirectory,
    examples: list[Example],
    output_directory: Path,
    keep: bool = False,
    options: TeachingOptions | None = None,
) -> list[LabelReport]:
    """With `keep`, an example named like one of the model's own labels, in any letter case, corrects that label."""
    check_unused(output_directory)
    options = options or TeachingOptions()
    config = base.config
    examples = _match_label_case(examples, config, keep)
    chunks = split_into_chunks(examples)
    chunk_labels = [chunk.example.label for chunk in chunks]
    taught_labels = sorted(set(chunk_labels))
    outputs = _list_outputs(config, taught_labels, keep)
    index_by_label = {label: index for index, label in enumerate(taught_labels)}
    label_indices = np.array([index_by_label[label] for label in chunk_labels])

    model = Model(base)
    windows = embed_examples(model, [chunk.span for chunk in chunks])
    has_signal = np.isin(np.arange(len(chunks)), windows.chunk_indices)
    for label, index in index_by_label.items():
        if not has_signal[label_indices == index].any():
            raise UserError(f"the examples of {label!r} contain only silence")
    folds = assign_folds(chunks, label_indices, has_signal)
    training_windows = TrainingWindows(
        label_indices[windows.chunk_indices], windows.chunk_indices, folds[windows.chunk_indices], windows.weights
    )

    background = BackgroundEmbeddings.read(base)
    background_labels = background.labels.tolist() if background else []
    background_indices = np.array([index_by_label.get(label, NO_LABEL) for label in background_labels], int)
    network_heads = []
    for index, network in enumerate(model.networks):
        embeddings = windows.embeddings[index]
        negatives = background.embeddings[index] if background else None
        max_probabilities = windows.max_probabilities[index] if keep and config.scores == "softmax" else None
        head = fit_head(
            embeddings, training_windows, negatives, background_indices, keep, max_probabilities, options.scene
        )
        mixture_options = options.mixtures if isinstance(network.spec, MclnnSpec) else options.slow_network_mixtures
        mixtures = embed_mixtures(model.log_mel, network, windows, label_indices, mixture_options)
        detection_head = fit_detection_head(
            head.transform, embeddings, training_windows, mixtures, negatives, background_indices, options.detection
        )
        network_heads.append(NetworkHeads(head, detection_head))
    heads = [pair.scene for pair in network_heads]
    layout = plan_detectors(config, taught_labels)

    scores = _average_by_chunk(_compute_scores([head.held_out_outputs for head in heads]), windows, len(chunks))
    is_held_out = folds != NO_FOLD
    config_changes: dict[str, object] = {
        "name": output_directory.resolve().name,
        "outputs": outputs,
        "detection_outputs": layout.detection_outputs,
        "detectors": layout.detectors,
    }
    if keep:
        is_accepted = scores.max(axis=1) > 1 - scores.sum(axis=1)
        config_changes["taught"] = tuple(sorted({*config.taught, *taught_labels}))
    else:
        background_scores = _compute_scores([head.background_outputs for head in heads]).max(axis=1)
        calibration = _fit_calibration(
            scores[is_held_out], label_indices[is_held_out], background_scores[background_indices == NO_LABEL]
        )
        is_accepted = compute_confidences(calibration, scores.max(axis=1)) >= calibration.unknown_below
        config_changes |= {"taught": (), "scores": "softmax", "calibration": calibration}

    with copy_model(base, output_directory, **config_changes) as target:
        for spec, pair in zip(config.networks, network_heads, strict=True):
            append_heads(base, target, spec, pair, layout, taught_labels, keep)
        if background and keep:  # so that teaching the result again does not override these labels
            added = BackgroundEmbeddings.sample_windows(windows, chunk_labels, _BACKGROUND_WINDOWS_PER_LABEL)
            background.concatenate(added).write(target)
        Model(target)  # runs the self-test

    example_counts = Counter(example.label for example in examples)
    predicted_labels = np.array(taught_labels)[scores.argmax(axis=1)]
    reports = []
    for label, index in index_by_label.items():
        has_label = (label_indices == index) & has_signal
        sources = {chunks[chunk_index].example.source for chunk_index in np.flatnonzero(has_label)}
        tested = has_label & is_held_out
        report = create_label_report(
            label, example_counts[label], len(sources), predicted_labels[tested], is_accepted[tested]
        )
        if tested.any() and index in layout.detector_by_index:
            report = replace(report, detected_rate=float(network_heads[0].detection.recalls[index]))
        reports.append(report)
    return reports
