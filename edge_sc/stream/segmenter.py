"""Converts decisions to contiguous segments.

Change detection and labelling are separate. A segment ends where the change detector dates a change. Its label
comes from the mean scores of all its hops, so an early misclassification is corrected without a new segment.

Decisions pass through three consecutive buffers, oldest first:

    committed (in the open segment) | pending (in the change detector) | pause (may be a pause within the sound)
"""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from edge_sc.engine.config import ModelConfig
from edge_sc.labels import GAP, QUIET
from edge_sc.stream.change_detector import ChangeDetector, ChangeDetectorOptions
from edge_sc.stream.dead_signal_detector import DeadSignalDetector, DeadSignalOptions
from edge_sc.stream.decision import Decision, ScoreAccumulator, get_column_count
from edge_sc.stream.segment import Segment


@dataclass(frozen=True)
class SegmenterOptions:
    min_duration_s: float = (
        4.0  # a shorter sound joins the next segment, unless `quiet` follows; it is left to the detection track
    )
    min_quiet_s: float = 1.5
    # A segment closes only once the next sound has lasted this long, and continues if its own sound resumes sooner.
    min_interruption_s: float = 3.0

    max_pause_s: float = 5.0  # within one sound
    pause_drop_db: float = 12.0  # this far below the sound's recent peak, background noise counts as a pause too
    pause_weight: float = 0.05  # of a pause's hops in the segment's mean

    change_detector: ChangeDetectorOptions = field(default_factory=ChangeDetectorOptions)
    dead_signal: DeadSignalOptions = field(default_factory=DeadSignalOptions)


_DEFAULT_OPTIONS = SegmenterOptions()


class _InterruptedSegment(NamedTuple):
    segment: Segment
    start_hop: int
    accumulator: ScoreAccumulator


class Segmenter:
    def __init__(self, config: ModelConfig, options: SegmenterOptions = _DEFAULT_OPTIONS) -> None:
        self._config = config
        self._options = options
        self._hop_s = config.hop_s
        self._column_count = get_column_count(config)
        self._max_pause_hops = math.floor(options.max_pause_s / self._hop_s + 1e-9)
        self._change_detector = ChangeDetector(self._hop_s, config.scores == "softmax", options.change_detector)
        self._dead_signal_detector = DeadSignalDetector(self._hop_s, options.dead_signal)

        # The committed part of the open segment.
        self._start_hop = 0
        self._end_hop = 0
        self._accumulator = ScoreAccumulator(self._column_count)
        self._trailing_quiet_hops = 0

        self._interrupted: _InterruptedSegment | None = None  # precedes the committed part, and is not yet closed
        self._pause: list[Decision] = []
        self._recent_levels_dbfs: deque[float] = deque(maxlen=self._max_pause_hops + 1)
        self._closed_segments: list[Segment] = []

    def get_open_segment(self) -> Segment | None:
        """Returns the open segment as it would be if it ended now."""
        if self._dead_signal_detector.is_dead:
            label, confidence = GAP, 1.0
        elif self._accumulator.weight:
            label, confidence = self._accumulator.predict_label(self._config)
        else:
            return None
        end_hop = self._end_hop + len(self._change_detector.pending) + len(self._pause)
        if self._interrupted:
            return replace(self._interrupted.segment, end_s=end_hop * self._hop_s)
        return Segment(self._start_hop * self._hop_s, end_hop * self._hop_s, label, confidence)

    def process_decisions(self, decisions: list[Decision]) -> list[Segment]:
        """Returns the segments that these decisions close."""
        dead_signal_detector = self._dead_signal_detector
        for decision in decisions:
            was_dead = dead_signal_detector.is_dead
            dead_signal_detector.add_level(decision.level_dbfs)
            is_dead = dead_signal_detector.is_dead
            if was_dead and is_dead:
                self._end_hop += 1
                continue
            if was_dead:
                self._close_segment(self._end_hop, GAP, 1.0)
            self._process_decision(decision)
            if is_dead:
                self._start_gap()
            elif self._interrupted and self._get_committed_duration_s() >= self._options.min_interruption_s:
                self._close_interrupted_segment()
        return self._take_closed_segments()

    def close(self, duration_s: float) -> list[Segment]:
        """Returns the remaining segments. The last one ends at `duration_s`."""
        was_dead = self._dead_signal_detector.is_dead
        self._dead_signal_detector.close()
        if self._dead_signal_detector.is_dead and not was_dead:
            self._start_gap()
        self._reject_pause()
        self._commit_pending()
        self._close_interrupted_segment()
        last_segment = self.get_open_segment()
        if last_segment:
            self._closed_segments.append(replace(last_segment, end_s=duration_s))
        return self._take_closed_segments()

    def _take_closed_segments(self) -> list[Segment]:
        closed_segments = self._closed_segments
        self._closed_segments = []
        return closed_segments

    def _close_interrupted_segment(self) -> None:
        if self._interrupted:
            self._closed_segments.append(self._interrupted.segment)
            self._interrupted = None

    def _close_segment(self, end_hop: int, label: str, confidence: float) -> None:
        self._close_interrupted_segment()
        self._closed_segments.append(Segment(self._start_hop * self._hop_s, end_hop * self._hop_s, label, confidence))
        self._start_hop = end_hop

    def _reset_label(self) -> None:
        self._accumulator = ScoreAccumulator(self._column_count)
        self._recent_levels_dbfs.clear()

    def _get_committed_duration_s(self) -> float:
        return (self._end_hop - self._start_hop) * self._hop_s

    def _find_top_column(self, decisions: list[Decision]) -> int:
        return int(ScoreAccumulator(self._column_count, decisions).totals.argmax())

    def _start_gap(self) -> None:
        """Closes the open segment where the signal was lost."""
        self._reject_pause()
        self._commit_pending()
        self._close_interrupted_segment()
        gap_start_hop = self._end_hop - self._dead_signal_detector.dead_hop_count
        if gap_start_hop > self._start_hop:
            self._close_segment(gap_start_hop, *self._accumulator.predict_label(self._config))
        self._reset_label()

    def _process_decision(self, decision: Decision) -> None:
        peak_dbfs = max(self._recent_levels_dbfs, default=-math.inf)
        is_low_level = decision.is_quiet or decision.level_dbfs < peak_dbfs - self._options.pause_drop_db
        if is_low_level and self._recent_levels_dbfs and not self._accumulator.is_quiet:
            self._pause.append(decision)
            if len(self._pause) > self._max_pause_hops:
                self._reject_pause()
            return
        if self._pause:
            if self._is_pause_onset_of(decision):
                self._reject_pause()
            else:
                self._accept_pause()
        self._test_for_change(decision)

    def _is_pause_onset_of(self, decision: Decision) -> bool:
        """Whether the buffered pause was the low-level start of the new sound in `decision`."""
        top_column = int(decision.scores.argmax())
        return top_column == self._find_top_column(self._pause) and top_column != self._accumulator.totals.argmax()

    def _accept_pause(self) -> None:
        """The sound has resumed, so the buffered hops join it with a low weight."""
        pause_weight = self._options.pause_weight
        pause = [decision._replace(weight=decision.weight * pause_weight) for decision in self._pause]
        self._pause = []
        self._recent_levels_dbfs.extend(decision.level_dbfs for decision in pause[1:])
        if self._change_detector.pending:
            self._change_detector.pending += pause
        else:
            self._commit_decisions(pause)

    def _reject_pause(self) -> None:
        """The sound has not resumed, so the buffered hops are tested as a sound of their own."""
        if not self._pause:
            return
        decisions = self._pause
        self._pause = []
        self._commit_pending()
        self._recent_levels_dbfs.clear()
        for decision in decisions:
            self._test_for_change(decision)

    def _test_for_change(self, decision: Decision) -> None:
        change_detector = self._change_detector
        self._recent_levels_dbfs.append(decision.level_dbfs)
        top_column = decision.scores.argmax()
        is_first_hop = not self._accumulator.weight
        if is_first_hop or (top_column == self._accumulator.totals.argmax() and not change_detector.pending):
            self._commit_decisions([decision])
            return

        expected_score = self._compute_expected_score(decision)
        log_likelihood_ratio = change_detector.compute_log_likelihood_ratio(decision.scores[top_column], expected_score)
        change_detector.update_cusum(decision, log_likelihood_ratio)
        if change_detector.is_change_confirmed:
            self._handle_change()
        elif change_detector.is_change_rejected:
            self._commit_pending()

    def _compute_expected_score(self, decision: Decision) -> float:
        """The hop's score under the hypothesis that the sound has not changed.

        Any label with a high total in the open segment counts, in proportion to that total.
        """
        totals = self._accumulator.totals
        return float((decision.scores * totals).max() / max(totals.max(), 1e-30))

    def _commit_pending(self) -> None:
        self._commit_decisions(self._change_detector.take_pending())

    def _commit_decisions(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            self._accumulator.add_scores(decision.scores, decision.weight)
            self._trailing_quiet_hops = self._trailing_quiet_hops + 1 if decision.is_quiet else 0
        self._end_hop += len(decisions)

    def _handle_change(self) -> None:
        """Starts a segment with the pending decisions if their label differs from the open segment's."""
        pending = self._change_detector.take_pending()
        old_label, old_confidence = self._accumulator.predict_label(self._config)
        new_label, _ = ScoreAccumulator(self._column_count, pending).predict_label(self._config)
        if self._interrupted and new_label == self._interrupted.segment.label:
            self._start_hop = self._interrupted.start_hop
            self._accumulator = self._interrupted.accumulator
            self._interrupted = None
        elif new_label != old_label:
            if not self._is_too_short(old_label, new_label):
                self._close_at_change(old_label, old_confidence, new_label)
            self._reset_label()
            self._recent_levels_dbfs.extend(decision.level_dbfs for decision in pending)
        self._commit_decisions(pending)

    def _is_too_short(self, old_label: str, new_label: str) -> bool:
        """Whether the open segment is merged into the next one."""
        duration_s = self._get_committed_duration_s()
        if old_label == QUIET:
            return duration_s < self._options.min_quiet_s
        return new_label != QUIET and duration_s < self._options.min_duration_s

    def _close_at_change(self, old_label: str, old_confidence: float, new_label: str) -> None:
        """Between two sounds, a long enough pause becomes a `quiet` segment."""
        is_between_sounds = QUIET not in (old_label, new_label)
        if is_between_sounds and self._trailing_quiet_hops * self._hop_s >= self._options.min_quiet_s:
            self._close_segment(self._end_hop - self._trailing_quiet_hops, old_label, old_confidence)
            self._close_segment(self._end_hop, QUIET, 1.0)
        elif is_between_sounds:
            start_hop = self._start_hop
            self._close_segment(self._end_hop, old_label, old_confidence)
            self._interrupted = _InterruptedSegment(self._closed_segments.pop(), start_hop, self._accumulator)
        else:
            self._close_segment(self._end_hop, old_label, old_confidence)
