"""The public Python API."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_sc.engine.backends import load_model
from edge_sc.engine.model import Model
from edge_sc.errors import UserError
from edge_sc.labels import GAP, QUIET
from edge_sc.stream.buffered_pipeline import BufferedPipeline
from edge_sc.stream.decision import ScoreAccumulator, compute_loudness_weight, get_column_count
from edge_sc.stream.detection import Detection, sort_detections
from edge_sc.stream.detector_selection import DetectorSelection
from edge_sc.stream.pipeline import Pipeline
from edge_sc.stream.scores import Scores, compute_scores
from edge_sc.stream.segment import Segment


@dataclass(frozen=True)
class ClipResult:
    label: str
    confidence: float
    scores: dict[str, float]  # for every label, also when `label` is `quiet` or `unknown`
    best_score: float  # the highest score before calibration and before renormalising without `unknown`


class Stream:
    """Classifies one source's audio incrementally, in blocks of any size."""

    def __init__(self, model: Model, rate_hz: float) -> None:
        self._pipeline = BufferedPipeline(Pipeline(model, rate_hz, detections=None))
        self._open_segment: Segment | None = None

    @property
    def current(self) -> Segment | None:
        """The open segment. Its label may still change."""
        return self._open_segment

    def feed(self, block: np.ndarray) -> list[Segment]:
        """Takes [frames] or [frames, channels], and returns the segments that have closed."""
        if self._pipeline.try_buffer_block(block):
            return []
        closed_segments = []
        for result in self._pipeline.process_block(block):
            closed_segments += result.closed_segments
            self._open_segment = result.open_segment
        return closed_segments

    def close(self) -> list[Segment]:
        """Returns the remaining segments, up to the last sample."""
        self._open_segment = None
        return self._pipeline.close().closed_segments


class DetectionStream:
    """Detects sounds in one source's audio incrementally, in blocks of any size."""

    def __init__(self, model: Model, rate_hz: float, selection: DetectorSelection) -> None:
        self._pipeline = BufferedPipeline(Pipeline(model, rate_hz, detections=selection))
        self._open_detections: list[Detection] = []

    @property
    def current(self) -> list[Detection]:
        """The open detections. Their `end_s` and `confidence` may still change."""
        return list(self._open_detections)

    def feed(self, block: np.ndarray) -> list[Detection]:
        """Takes [frames] or [frames, channels], and returns the detections that have closed."""
        if self._pipeline.try_buffer_block(block):
            return []
        closed_detections = []
        for result in self._pipeline.process_block(block):
            closed_detections += result.closed_detections
            self._open_detections = result.open_detections
        return closed_detections

    def close(self) -> list[Detection]:
        """Returns the remaining detections."""
        self._open_detections = []
        return self._pipeline.close().closed_detections


def _create_selection(labels: Iterable[str] | None, thresholds: Mapping[str, float] | None) -> DetectorSelection:
    if isinstance(labels, str):
        labels = [labels]
    return DetectorSelection(None if labels is None else tuple(labels), thresholds=thresholds or {})


class Classifier:
    """A loaded model. Samples are [frames] or [frames, channels], floats with full scale at 1 or PCM integers."""

    def __init__(self, model: str | Path = "default", backend: str = "auto", precision: str | None = None) -> None:
        self._model = load_model(model, backend, precision)

    @property
    def labels(self) -> tuple[str, ...]:
        return self._model.config.labels

    def classify(self, samples: np.ndarray, rate: float) -> list[Segment]:
        """Returns contiguous segments that cover the recording."""
        return list(segment_blocks(self._model, rate, [samples]))

    def classify_clip(self, samples: np.ndarray, rate: float) -> ClipResult:
        """Returns one label for the whole recording, and every label's score."""
        return classify_clip_blocks(self._model, rate, [samples])

    def stream(self, rate: float) -> Stream:
        """For audio that arrives in blocks. It gives the same segments as `classify`, whatever the block sizes."""
        return Stream(self._model, rate)

    def detect(
        self,
        samples: np.ndarray,
        rate: float,
        labels: Iterable[str] | None = None,
        thresholds: Mapping[str, float] | None = None,
    ) -> list[Detection]:
        """Returns the detections of `labels`, or of the model's default set, sorted by onset. They may overlap."""
        pipeline = Pipeline(self._model, rate, detections=_create_selection(labels, thresholds))
        results = pipeline.process_blocks([samples])
        return sort_detections([detection for result in results for detection in result.closed_detections])

    def stream_detections(
        self, rate: float, labels: Iterable[str] | None = None, thresholds: Mapping[str, float] | None = None
    ) -> DetectionStream:
        """For audio that arrives in blocks. It gives the same detections as `detect`, each when it closes."""
        return DetectionStream(self._model, rate, _create_selection(labels, thresholds))

    def compute_scores(self, samples: np.ndarray, rate: float) -> Scores:
        """Returns the confidence of every detectable label, and an embedding, for each hop."""
        return compute_scores(self._model, rate, [samples])


def segment_blocks(model: Model, rate_hz: float, blocks: Iterable[np.ndarray]) -> Iterator[Segment]:
    """Yields a recording's segments. If `blocks` raises a UserError, the segments up to there come first."""
    for result in Pipeline(model, rate_hz, detections=None).process_blocks(blocks):
        yield from result.closed_segments
        del result  # frees its audio for the next block to reuse; the page faults otherwise cost 5% of CPU time


def classify_clip_blocks(model: Model, rate_hz: float, blocks: Iterable[np.ndarray]) -> ClipResult:
    """Predicts one label from the loudness-weighted mean of a recording's scores."""
    config = model.config
    accumulator = ScoreAccumulator(get_column_count(config))
    confidence_by_label = {}
    for result in Pipeline(model, rate_hz, detections=None).process_blocks(blocks):
        for decision in result.decisions:
            accumulator.add_scores(decision.scores, decision.weight * compute_loudness_weight(decision.level_dbfs))
        for segment in result.closed_segments:
            confidence_by_label[segment.label] = segment.confidence
    if not confidence_by_label:
        raise UserError("there are no samples to classify")

    if set(confidence_by_label) <= {QUIET, GAP}:
        label = QUIET
        confidence = confidence_by_label.get(QUIET, 1.0)
    else:
        label, confidence = accumulator.predict_sound_label(config)
    scores = accumulator.compute_label_scores()
    best_score = float(scores.max())
    if config.scores == "softmax":
        scores = scores / scores.sum()
    return ClipResult(label, confidence, dict(zip(config.labels, scores.tolist(), strict=True)), best_score)
