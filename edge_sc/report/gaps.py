"""Finds the gaps of one source, window by window, and separates a recorder's scheduled pauses from interruptions."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edge_sc.labels import GAP, GapCause
from edge_sc.report.schedule import Schedule, infer_schedule
from edge_sc.report.time_axis import TimeAxis
from edge_sc.scenelog.time_series import SourceTimeSeries

NO_RECORD = "no record"  # the cause of time that no row covers
MAX_LISTED_GAPS = 8
# The causes that a schedule can explain, with the minimum duration of a pause. Restarts of a daemon in a crash loop
# are regular too, but short.
_MIN_PAUSE_S_BY_CAUSE = {NO_RECORD: 0.5, GapCause.NOT_RUNNING.value: 300.0}
_PAUSE_CAUSES = list(_MIN_PAUSE_S_BY_CAUSE)


@dataclass(frozen=True)
class Gap:
    start_us: int
    end_us: int
    cause: str

    @property
    def duration_s(self) -> float:
        return (self.end_us - self.start_us) / 1e6


@dataclass(frozen=True)
class GapSummary:
    schedule: Schedule | None
    scheduled_s: float
    untriggered_s: float  # the time that a triggered recorder skipped
    interrupted_s_by_cause: dict[str, float]  # longest first
    interrupted_bin_s: np.ndarray  # [bins of the time axis]
    longest_interruptions: list[Gap]  # in chronological order

    @property
    def interrupted_s(self) -> float:
        return sum(self.interrupted_s_by_cause.values())


def _find_gaps(series: SourceTimeSeries, start_us: int, end_us: int) -> Iterator[Gap]:
    segments = series.segments[np.argsort(series.segments["start_us"], kind="stable")]
    gap_indices = [index for index, (label, _) in enumerate(series.names) if label == GAP]
    gap_rows = segments[np.isin(segments["name"], gap_indices)]
    for gap_start_us, gap_end_us, name_index in gap_rows[["start_us", "end_us", "name"]].tolist():
        yield Gap(gap_start_us, gap_end_us, str(series.names[name_index][1]))

    covered_until_us = np.concatenate([[start_us], np.maximum.accumulate(segments["end_us"])])
    next_starts_us = np.concatenate([segments["start_us"], [end_us]])
    for index in np.flatnonzero(next_starts_us > covered_until_us):
        yield Gap(int(covered_until_us[index]), int(next_starts_us[index]), NO_RECORD)


class GapAccumulator:
    """Joins adjacent gaps of one cause, across windows too. It retains 24 bytes for each possible pause."""

    def __init__(self, axis: TimeAxis) -> None:
        self._axis = axis
        self._last_gap_by_cause: dict[str, Gap] = {}
        self._pauses = array("q")  # (start_us, end_us, index into _PAUSE_CAUSES), flattened
        self._untriggered_s = 0.0
        self._interrupted_s_by_cause: dict[str, float] = defaultdict(float)
        self._interrupted_bin_s = np.zeros(len(axis.edges_us) - 1)
        self._longest: list[Gap] = []

    def add_window(self, series: SourceTimeSeries, start_us: int, end_us: int) -> None:
        """Windows must be consecutive."""
        completed = []
        for gap in _find_gaps(series, max(start_us, self._axis.start_us), min(end_us, self._axis.end_us)):
            previous = self._last_gap_by_cause.get(gap.cause)
            if previous and previous.end_us == gap.start_us:
                gap = replace(gap, start_us=previous.start_us)
            elif previous:
                completed.append(previous)
            self._last_gap_by_cause[gap.cause] = gap
        self._classify_gaps(completed)

    def _classify_gaps(self, gaps: list[Gap]) -> None:
        interruptions = []
        for gap in gaps:
            if gap.cause == GapCause.NOT_TRIGGERED:
                self._untriggered_s += gap.duration_s
            elif gap.duration_s >= _MIN_PAUSE_S_BY_CAUSE.get(gap.cause, np.inf):
                self._pauses.extend((gap.start_us, gap.end_us, _PAUSE_CAUSES.index(gap.cause)))
            elif gap.cause != NO_RECORD:  # a shorter one is the rounding of a file's start time
                interruptions.append(gap)
        self._add_interruptions(interruptions)

    def _add_interruptions(self, gaps: list[Gap]) -> None:
        for gap in gaps:
            self._interrupted_s_by_cause[gap.cause] += gap.duration_s
            self._interrupted_bin_s += np.diff(self._axis.edges_us.clip(gap.start_us, gap.end_us)) / 1e6
        self._longest = heapq.nlargest(MAX_LISTED_GAPS, [*self._longest, *gaps], key=lambda gap: gap.duration_s)

    def summarise_gaps(self) -> GapSummary:
        """Call once, after the last window."""
        self._classify_gaps(list(self._last_gap_by_cause.values()))
        pauses = np.array(self._pauses, np.int64).reshape(-1, 3)
        pauses = pauses[np.argsort(pauses[:, 0])]
        schedule = infer_schedule(pauses[:, :2], self._axis.zone)
        is_scheduled = schedule.is_scheduled if schedule else np.zeros(len(pauses), bool)
        unscheduled = pauses[~is_scheduled].tolist()
        self._add_interruptions(
            [Gap(start_us, end_us, _PAUSE_CAUSES[index]) for start_us, end_us, index in unscheduled]
        )
        return GapSummary(
            schedule=schedule,
            scheduled_s=float(np.diff(pauses[is_scheduled, :2]).sum() / 1e6),
            untriggered_s=self._untriggered_s,
            interrupted_s_by_cause=dict(sorted(self._interrupted_s_by_cause.items(), key=lambda item: -item[1])),
            interrupted_bin_s=self._interrupted_bin_s,
            longest_interruptions=sorted(self._longest, key=lambda gap: gap.start_us),
        )
