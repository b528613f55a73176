"""Hysteresis thresholding of per-hop confidences. It needs no model and no audio."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from edge_sc.engine.config import DetectorSpec
from edge_sc.engine.label_hierarchy import find_ancestors, find_competitors
from edge_sc.stream.decision import logit, sigmoid


@dataclass(frozen=True)
class ThresholderOptions:
    """Durations are those of the confidence curve, which the network's window makes longer than the sound."""

    hysteresis: float = 1.0  # the release threshold is this far below the threshold, in log-odds
    merge_gap_s: float = 1.0  # a dip below the release threshold of up to this long does not end an activation
    min_duration_s: float = 1.0  # above the release threshold
    # A label that has refinements starts one hop late, or up to this late while one is above its release threshold.
    max_label_delay_s: float = 1.0
    max_sustain_s: float = 5.0  # a more general label keeps a refinement active for this long after its last hop
    max_onset_difference_s: float = 2.0  # competing labels that start within this long describe one sound
    doubt_margin: float = 1.0  # a peak within this many log-odds of the threshold is passed to `rescore`


_DEFAULT_OPTIONS = ThresholderOptions()

# Takes a hop index, a column and its peak confidence. Returns a better estimate, or None if there is none.
Rescore = Callable[[int, int, float], float | None]
# Takes the indices of the current hop and of a peak. Returns whether that peak must not start an activation.
Veto = Callable[[int, int], bool]


class Activation(NamedTuple):
    """A span of hops in which one label's confidence is high."""

    column: int
    rise_hop: int  # the first hop at or above the release threshold
    start_hop: int  # the first hop at or above the threshold
    end_hop: int  # after the last hop at or above the release threshold
    confidence: float  # the peak


class Transition(NamedTuple):
    hop_index: int  # the hop at which the decision was made
    is_start: bool
    activation: Activation


@dataclass(frozen=True, slots=True)
class _LabelRule:
    threshold: float
    release_threshold: float
    doubt_low: float
    doubt_high: float
    max_gap_hops: int
    min_hop_count: int
    delay_hops: int
    ancestors: tuple[int, ...]  # the columns of more general labels
    descendants: tuple[int, ...]
    competitors: tuple[int, ...]


@dataclass(slots=True)
class _Candidate:
    """A label whose confidence has reached the release threshold."""

    rise_hop: int
    peak: float = 0.0
    peak_hop: int = 0
    last_hop: int = 0
    last_own_hop: int = 0  # excludes hops that were sustained by a more general label
    hop_count: int = 0
    start_hop: int | None = None
    is_rescored: bool = False
    has_started: bool = False


class Thresholder:
    """Converts confidences [hops, len(detectors)] to the starts and ends of activations, for any block sizes.

    A label is suppressed while one of its refinements is active. A refinement is never suppressed: if it starts
    later, it ends the general label's activation. Of competing labels that start together, the weaker is suppressed.
    """

    def __init__(
        self,
        detectors: Sequence[DetectorSpec],
        hop_s: float,
        options: ThresholderOptions = _DEFAULT_OPTIONS,
        other_detectors: Sequence[DetectorSpec] = (),
        rescore: Rescore | None = None,
        veto: Veto | None = None,
    ) -> None:
        """`other_detectors` are the model's, through which one selected label may refine another."""
        self.rules = _create_rules(tuple(detectors), tuple(other_detectors), hop_s, options)
        self._rescore = rescore
        self._veto = veto
        self._max_onset_difference_hops = options.max_onset_difference_s / hop_s
        self._max_sustain_hops = math.floor(options.max_sustain_s / hop_s + 1e-9)
        self._release_thresholds = np.array([rule.release_threshold for rule in self.rules])
        self._candidates: dict[int, _Candidate] = {}
        self._transitions: list[Transition] = []
        self.hop_count = 0

    def get_open_activations(self) -> list[Activation]:
        return [_create_activation(column, item) for column, item in self._candidates.items() if item.has_started]

    def process_confidences(self, confidences: np.ndarray) -> list[Transition]:
        first_hop = self.hop_count
        self.hop_count += len(confidences)
        rows, columns = (confidences >= self._release_thresholds).nonzero()
        if not len(rows) and not self._candidates:
            return []
        hits_by_row: dict[int, list[tuple[int, float]]] = {}
        for row, column, confidence in zip(
            rows.tolist(), columns.tolist(), confidences[rows, columns].tolist(), strict=True
        ):
            hits_by_row.setdefault(row, []).append((column, confidence))
        for row in range(len(confidences)):
            for column, confidence in hits_by_row.get(row, ()):
                self._add_hit(first_hop + row, column, confidence)
            if self._candidates:
                self._update_candidates(first_hop + row, is_final=False)
        return self._take_transitions()

    def close(self) -> list[Transition]:
        """Ends every activation."""
        self._update_candidates(self.hop_count - 1, is_final=True)
        return self._take_transitions()

    def _take_transitions(self) -> list[Transition]:
        transitions = self._transitions
        self._transitions = []
        return transitions

    def _add_hit(self, hop_index: int, column: int, confidence: float) -> None:
        candidate = self._candidates.get(column)
        if candidate is None:
            if self._sustain_refinements(hop_index, column, confidence):
                return
            candidate = self._candidates[column] = _Candidate(hop_index)
        candidate.last_hop = hop_index
        candidate.last_own_hop = hop_index
        candidate.hop_count += 1
        if confidence <= candidate.peak:
            return
        candidate.peak = confidence
        candidate.peak_hop = hop_index
        rule = self.rules[column]
        threshold = rule.doubt_high if candidate.is_rescored else rule.threshold
        if candidate.start_hop is None and confidence >= threshold:
            candidate.start_hop = hop_index

    def _sustain_refinements(self, hop_index: int, column: int, confidence: float) -> bool:
        """Credits a hop of a general label to its active refinements. Returns whether there are any."""
        rule = self.rules[column]
        is_suppressed = False
        for descendant in rule.descendants:
            refinement = self._candidates.get(descendant)
            if refinement is None or not refinement.has_started:
                continue
            is_suppressed = True
            if confidence >= rule.threshold and hop_index - refinement.last_own_hop <= self._max_sustain_hops:
                refinement.last_hop = hop_index
        return is_suppressed

    def _update_candidates(self, hop_index: int, is_final: bool) -> None:
        ready_columns = []
        expired_columns = []
        for column, candidate in self._candidates.items():
            is_expired = is_final or hop_index - candidate.last_hop > self.rules[column].max_gap_hops
            if is_expired:
                expired_columns.append(column)
            if not candidate.has_started and self._is_ready(hop_index, column, is_expired):
                ready_columns.append(column)
        if len(ready_columns) > 1:
            # The most specific labels start first, which removes the candidates of their ancestors.
            ready_columns.sort(key=lambda column: -len(self.rules[column].ancestors))
        for column in ready_columns:
            if column in self._candidates and not self._is_outscored(column):
                self._start_activation(hop_index, column)
        for column in expired_columns:
            self._remove_candidate(hop_index, column)

    def _is_ready(self, hop_index: int, column: int, is_expired: bool) -> bool:
        candidate = self._candidates[column]
        rule = self.rules[column]
        is_whole_stream = is_expired and candidate.hop_count == hop_index + 1
        if candidate.hop_count < rule.min_hop_count and not is_whole_stream:
            return False
        if self._rescore and not candidate.is_rescored and rule.doubt_low <= candidate.peak < rule.doubt_high:
            is_still_rising = candidate.peak_hop == hop_index and candidate.start_hop in (None, hop_index)
            if is_still_rising and not is_expired:
                return False
            self._apply_rescore(candidate, rule, self._rescore(hop_index, column, candidate.peak))
        if candidate.start_hop is None:
            return False
        elapsed_hops = hop_index - candidate.start_hop
        if is_expired or elapsed_hops >= rule.delay_hops:
            return True
        return elapsed_hops > 0 and not any(descendant in self._candidates for descendant in rule.descendants)

    def _is_outscored(self, column: int) -> bool:
        """Whether a competing label started at the same time and has the higher peak.

        If that label is active, the candidate's peak is reset, so that it cannot start later from hops that have
        been reported already.
        """
        candidate = self._candidates[column]
        for competitor_column in self.rules[column].competitors:
            competitor = self._candidates.get(competitor_column)
            if competitor is None or competitor.start_hop is None or competitor.peak <= candidate.peak:
                continue
            if abs(competitor.rise_hop - candidate.rise_hop) <= self._max_onset_difference_hops:
                if competitor.has_started:
                    candidate.start_hop = None
                    candidate.peak = 0.0
                return True
        return False

    def _apply_rescore(self, candidate: _Candidate, rule: _LabelRule, confidence: float | None) -> None:
        if confidence is None:
            return
        candidate.is_rescored = True
        candidate.peak = confidence
        if confidence < rule.threshold:
            candidate.start_hop = None
        elif candidate.start_hop is None:
            candidate.start_hop = candidate.last_hop

    def _start_activation(self, hop_index: int, column: int) -> None:
        candidate = self._candidates[column]
        if self._veto and self._veto(hop_index, candidate.peak_hop):
            del self._candidates[column]
            return
        candidate.has_started = True
        self._transitions.append(Transition(hop_index, True, _create_activation(column, candidate)))
        for ancestor in self.rules[column].ancestors:
            self._remove_candidate(hop_index, ancestor)

    def _remove_candidate(self, hop_index: int, column: int) -> None:
        candidate = self._candidates.pop(column, None)
        if candidate and candidate.has_started:
            self._transitions.append(Transition(hop_index, False, _create_activation(column, candidate)))


def find_activations(
    confidences: np.ndarray,
    detectors: Sequence[DetectorSpec],
    hop_s: float,
    options: ThresholderOptions = _DEFAULT_OPTIONS,
) -> list[Activation]:
    """Returns the activations in a whole recording's confidences [hops, len(detectors)], in the order of their ends."""
    thresholder = Thresholder(detectors, hop_s, options)
    transitions = thresholder.process_confidences(confidences) + thresholder.close()
    return [transition.activation for transition in transitions if not transition.is_start]


def _create_activation(column: int, candidate: _Candidate) -> Activation:
    return Activation(column, candidate.rise_hop, candidate.start_hop or 0, candidate.last_hop + 1, candidate.peak)


@lru_cache(maxsize=16)  # on short files, building the rules would cost more than applying them
def _create_rules(
    detectors: tuple[DetectorSpec, ...],
    other_detectors: tuple[DetectorSpec, ...],
    hop_s: float,
    options: ThresholderOptions,
) -> tuple[_LabelRule, ...]:
    column_by_label = {detector.label: column for column, detector in enumerate(detectors)}
    ancestors = find_ancestors((*other_detectors, *detectors), column_by_label)
    ancestor_columns = [
        tuple(column_by_label[label] for label in ancestors[detector.label] if label in column_by_label)
        for detector in detectors
    ]
    descendant_columns: list[list[int]] = [[] for _ in detectors]
    for column, columns in enumerate(ancestor_columns):
        for ancestor in columns:
            descendant_columns[ancestor].append(column)

    competitors = find_competitors(ancestors)

    rules = []
    for column, detector in enumerate(detectors):
        merge_gap_s = options.merge_gap_s if detector.merge_gap_s is None else detector.merge_gap_s
        min_duration_s = options.min_duration_s if detector.min_duration_s is None else detector.min_duration_s
        log_odds = logit(detector.threshold)
        rule = _LabelRule(
            threshold=detector.threshold,
            release_threshold=sigmoid(log_odds - options.hysteresis),
            doubt_low=sigmoid(log_odds - options.doubt_margin),
            doubt_high=sigmoid(log_odds + options.doubt_margin),
            max_gap_hops=math.floor(merge_gap_s / hop_s + 1e-9),
            min_hop_count=math.ceil(min_duration_s / hop_s - 1e-9),
            delay_hops=math.floor(options.max_label_delay_s / hop_s + 1e-9) if descendant_columns[column] else 0,
            ancestors=ancestor_columns[column],
            descendants=tuple(descendant_columns[column]),
            competitors=tuple(sorted(column_by_label[label] for label in competitors[detector.label])),
        )
        rules.append(rule)
    return tuple(rules)
