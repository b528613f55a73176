"""Measures a model's accuracy on labelled clips, through the same pipeline as users' audio."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from edge_sc.classifier import ClipResult, classify_clip_blocks
from edge_sc.engine.model import Model
from edge_sc.errors import UserError
from edge_sc.evaluation.clip import WHOLE_FILE, Clip, ExcerptRangeError, TimeRange, read_excerpts
from edge_sc.formats.progress import track_progress
from edge_sc.labels import BACKGROUND_LABELS, QUIET, UNKNOWN
from edge_sc.offline.executor import run_job

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClipPrediction:
    clip: Clip
    true_label: str  # the clip's scene label, or `unknown` if the model lacks it
    result: ClipResult

    @property
    def predicted_label(self) -> str:
        """The top-scoring label, even where the model reports `unknown` or `quiet`, unless one of those is true."""
        if self.true_label in BACKGROUND_LABELS:
            return self.result.label
        return max(self.result.scores, key=self.result.scores.__getitem__)


@dataclass(frozen=True)
class Accuracy:
    name: str  # of the label, group or fold
    clip_count: int
    top_label: float  # the fraction of clips whose top-scoring label is correct
    reported: float  # the same, with `unknown` and `quiet` counted as errors


def _classify_excerpts(
    excerpt_ranges: Mapping[Path, Sequence[TimeRange]], model: Model, path: Path
) -> Iterator[tuple[TimeRange, ClipResult] | UserError]:
    for time_range, rate_hz, blocks in read_excerpts(path, excerpt_ranges.get(path, [WHOLE_FILE])):
        try:
            yield time_range, classify_clip_blocks(model, rate_hz, blocks)
        except ExcerptRangeError as error:
            yield error


def _classify_clips(model: Model, clips: Sequence[Clip]) -> dict[tuple[Path, TimeRange], ClipResult]:
    ranges_by_path = defaultdict(list)
    for clip in clips:
        ranges_by_path[clip.path].append(clip.time_range)
    # The job is pickled for the workers, so it omits the files that are used whole.
    excerpt_ranges = {path: ranges for path, ranges in ranges_by_path.items() if ranges != [WHOLE_FILE]}
    file_results = run_job(partial(_classify_excerpts, excerpt_ranges), model, list(ranges_by_path))
    results = {}
    for path, items in track_progress(file_results, "Evaluating", len(ranges_by_path)):
        for item in items:
            if isinstance(item, UserError):
                logger.error("%s", item)
            else:
                time_range, result = item
                results[path, time_range] = result
    return results


def evaluate_clips(model: Model, clips: Sequence[Clip]) -> list[ClipPrediction]:
    """An unreadable clip is logged as an error and omitted."""
    model_labels = {*model.config.labels, QUIET}
    unknown_labels = sorted({str(clip.label) for clip in clips} - model_labels - {UNKNOWN})
    if unknown_labels:
        if not any(clip.label in model_labels for clip in clips):
            raise UserError(f"the model has none of the data's labels, such as {unknown_labels[0]!r}")
        logger.warning("The model lacks these labels, so `unknown` is correct for them: %s", ", ".join(unknown_labels))
    results = _classify_clips(model, clips)
    if not results:
        raise UserError("none of the recordings could be read")
    return [
        ClipPrediction(clip, clip.label if clip.label in model_labels else UNKNOWN, results[clip.path, clip.time_range])
        for clip in clips
        if (clip.path, clip.time_range) in results
    ]


def _compute_accuracy(name: str, predictions: Sequence[ClipPrediction]) -> Accuracy:
    return Accuracy(
        name,
        len(predictions),
        top_label=fmean(prediction.predicted_label == prediction.true_label for prediction in predictions),
        reported=fmean(prediction.result.label == prediction.true_label for prediction in predictions),
    )


def _compute_grouped_accuracies(
    predictions: Sequence[ClipPrediction], get_key: Callable[[ClipPrediction], Any], name_format: str = "{}"
) -> list[Accuracy]:
    groups = defaultdict(list)
    for prediction in predictions:
        groups[get_key(prediction)].append(prediction)
    return [_compute_accuracy(name_format.format(key), groups[key]) for key in sorted(groups.keys() - {None})]


def compute_accuracies(predictions: Sequence[ClipPrediction]) -> list[Accuracy]:
    """Per label, group and fold, then over all clips and as the mean of the labels. Totals omit background labels."""
    foreground = [prediction for prediction in predictions if prediction.true_label not in BACKGROUND_LABELS]
    background = [prediction for prediction in predictions if prediction.true_label in BACKGROUND_LABELS]
    by_label = _compute_grouped_accuracies(foreground, lambda prediction: prediction.true_label)
    by_background_label = _compute_grouped_accuracies(background, lambda prediction: prediction.true_label)
    if not foreground:
        return by_background_label
    return [
        *by_label,
        *by_background_label,
        *_compute_grouped_accuracies(foreground, lambda prediction: prediction.clip.group, "(group {})"),
        *_compute_grouped_accuracies(foreground, lambda prediction: prediction.clip.fold, "(fold {})"),
        _compute_accuracy("(all clips)", foreground),
        Accuracy(
            "(mean of labels)",
            len(foreground),
            top_label=fmean(accuracy.top_label for accuracy in by_label),
            reported=fmean(accuracy.reported for accuracy in by_label),
        ),
    ]
