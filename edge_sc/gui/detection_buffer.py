"""The detections that the window can show, their reviews and their lanes. Independent of Qt."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from edge_sc.daemon.outputs.view_messages import DetectionMessage
from edge_sc.scenelog.reviews import REJECTED

MAX_LANES = 7
_MATCH_TOLERANCE_S = 0.25


class ReviewedSpan(NamedTuple):
    """A reviewed detection of the log, on the session's time axis."""

    start_s: float
    end_s: float
    label: str  # the model's
    state: str | None
    corrected_label: str | None
    id: str = ""


Span = TypeVar("Span", DetectionMessage, ReviewedSpan)


def find_matching_span(target: DetectionMessage | ReviewedSpan, candidates: Iterable[Span]) -> Span | None:
    """The candidate of the same label that overlaps `target` most. The window's ids need not be the log's."""

    def get_overlap_s(candidate: Span) -> float:
        return min(candidate.end_s, target.end_s) - max(candidate.start_s, target.start_s)

    best = max((each for each in candidates if each.label == target.label), key=get_overlap_s, default=None)
    return best if best and get_overlap_s(best) > -_MATCH_TOLERANCE_S else None


class DetectionBuffer:
    def __init__(self) -> None:
        self.version = 0  # changes with the contents
        self._detections: dict[str, DetectionMessage] = {}
        self._reviews: Sequence[ReviewedSpan] = ()
        self._review_by_id: dict[str, ReviewedSpan] = {}

    def add_detections(self, detections: Iterable[DetectionMessage]) -> None:
        """A detection replaces an earlier one with the same id."""
        for detection in detections:
            self._detections[detection.id] = detection
            self._match_review(detection)
            self.version += 1

    def _match_review(self, detection: DetectionMessage) -> None:
        review = find_matching_span(detection, self._reviews)
        if review:
            self._review_by_id[detection.id] = review

    def set_reviews(self, reviews: Sequence[ReviewedSpan]) -> None:
        self._reviews = reviews
        self._review_by_id = {}
        for detection in self._detections.values():
            self._match_review(detection)
        self.version += 1

    def remove_before(self, time_s: float) -> None:
        for detection in [each for each in self._detections.values() if each.end_s < time_s]:
            del self._detections[detection.id]
            self._review_by_id.pop(detection.id, None)
            self.version += 1

    def close_detections(self) -> None:
        """For a lost connection, which may never deliver their ends."""
        open_detections = [each for each in self._detections.values() if each.is_open]
        self.add_detections(each.model_copy(update={"is_open": False}) for each in open_detections)

    def get_detections(self, start_s: float = -math.inf, end_s: float = math.inf) -> list[DetectionMessage]:
        """Those that overlap the span. An open detection extends indefinitely."""
        return [
            each
            for each in self._detections.values()
            if each.start_s < end_s and (each.is_open or each.end_s > start_s)
        ]

    def get_review_state(self, detection: DetectionMessage) -> str | None:
        review = self._review_by_id.get(detection.id)
        return review.state if review else None

    def get_label(self, detection: DetectionMessage) -> str:
        """The corrected label if there is one, else the model's."""
        review = self._review_by_id.get(detection.id)
        return (review and review.corrected_label) or detection.label

    def summarise_detections(self, start_s: float, end_s: float) -> list[tuple[str, int, float]]:
        """Each label with its count and highest confidence, the most frequent first. Omits rejected detections."""
        confidences: dict[str, list[float]] = {}
        for detection in self.get_detections(start_s, end_s):
            if self.get_review_state(detection) != REJECTED:
                confidences.setdefault(self.get_label(detection), []).append(detection.confidence)
        rows = [(label, len(values), max(values)) for label, values in confidences.items()]
        return sorted(rows, key=lambda row: row[1:], reverse=True)


def assign_lanes(previous: dict[str, int], label_counts: Counter[str]) -> dict[str, int]:
    """A label keeps its lane while it is in view. Labels beyond `MAX_LANES` share the last lane."""
    last_lane = MAX_LANES - 1
    lanes = {label: lane for label, lane in previous.items() if label in label_counts and lane < last_lane}
    free_lanes = iter(sorted(set(range(last_lane)) - set(lanes.values())))
    for label, _ in label_counts.most_common():
        if label not in lanes:
            lanes[label] = next(free_lanes, last_lane)
    return lanes
