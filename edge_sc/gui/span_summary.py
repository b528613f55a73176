"""The dominant label and the mean scores of a time span. Independent of Qt."""

from collections import defaultdict
from dataclasses import dataclass

from edge_sc.daemon.outputs.view_messages import SegmentMessage, TopScores
from edge_sc.gui.stream_buffer import StreamBuffer
from edge_sc.labels import GAP, QUIET, UNKNOWN


@dataclass(frozen=True)
class SpanSummary:
    label: str  # the one with the most time
    duration_s: float = 0.0  # of that label
    time_fraction: float = 1.0  # of the time that has audio
    confidence: float | None = None
    gap_cause: str | None = None
    # Means over the same time as `label`, which comes first unless it is `unknown`. The rest are in descending order.
    scores: tuple[tuple[str, float], ...] = ()


def _compute_mean_scores(decisions: list[TopScores], label: str) -> tuple[tuple[str, float], ...]:
    """Like a segment's vote, this leaves out the pauses in a sound."""
    totals: dict[str, float] = defaultdict(float)
    for decision in decisions:
        for name, score in decision.scores.items():
            totals[name] += score
    weight = len(decisions) - (0.0 if label == QUIET else totals.pop(QUIET, 0.0))
    if weight <= 0:
        return ()
    first_label = None if label == UNKNOWN else label
    names = sorted(totals, key=lambda name: (name != first_label, -totals[name]))
    return tuple((name, min(totals[name] / weight, 1.0)) for name in names)


def summarise_span(buffer: StreamBuffer, start_s: float, end_s: float) -> SpanSummary | None:
    """None where the span has no segment yet."""
    segments = buffer.get_segments(start_s, end_s)
    if not segments:
        return None

    def get_overlap_s(segment: SegmentMessage) -> float:
        return min(segment.end_s, end_s) - max(segment.start_s, start_s)

    durations_s: dict[str, float] = defaultdict(float)
    for segment in segments:
        if segment.label != GAP and get_overlap_s(segment) > 0:
            durations_s[segment.label] += get_overlap_s(segment)
    if not durations_s:
        return SpanSummary(GAP, gap_cause=max(segments, key=get_overlap_s).cause)

    label = max(durations_s, key=durations_s.__getitem__)
    duration_s = durations_s[label]
    confidence = 0.0
    decisions = []
    for segment in segments:
        if segment.label == label:
            confidence += (segment.confidence or 0) * get_overlap_s(segment) / duration_s
            decisions += buffer.get_top_scores(max(segment.start_s, start_s), min(segment.end_s, end_s))
    time_fraction = duration_s / sum(durations_s.values())
    return SpanSummary(label, duration_s, time_fraction, confidence, scores=_compute_mean_scores(decisions, label))
