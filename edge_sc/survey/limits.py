"""Finds the assessment intervals whose LAeq exceeds the limit of their period, and the source of each."""

from collections import Counter
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np

from edge_sc.scenelog.intervals import iter_interval_edges_us
from edge_sc.survey.attribution import Attribution
from edge_sc.survey.levels import WindowLevels, compute_level_db
from edge_sc.survey.options import PERIODS, SurveyOptions
from edge_sc.survey.periods import PeriodCalendar
from edge_sc.survey.results import Exceedance
from edge_sc.survey.selection import HALF_SECOND_US

# An interval of which only a few seconds were measured is averaged over this time, so that one event is no exceedance.
_MIN_AVERAGING_S = 60
_TOLERANCE_DB = 0.05  # a level that rounds to the limit meets it


@dataclass
class _Assessment:
    """One or more consecutive intervals."""

    edges_us: tuple[int, int]
    measured_span_us: tuple[int, int]
    occurrence_index: int
    second_count: int
    energies: Counter[str]  # by label

    def extend(self, later: "_Assessment") -> None:
        self.edges_us = self.edges_us[0], later.edges_us[1]
        self.measured_span_us = self.measured_span_us[0], later.measured_span_us[1]
        self.second_count += later.second_count
        self.energies.update(later.energies)

    @property
    def top_label(self) -> str:
        return self.energies.most_common(1)[0][0]


class ExceedanceFinder:
    def __init__(self, calendar: PeriodCalendar, zone: tzinfo, options: SurveyOptions) -> None:
        self._calendar = calendar
        self._zone = zone
        self._options = options
        self._min_averaging_s = min(_MIN_AVERAGING_S, options.limit_interval.total_seconds())
        limits_db = np.array([options.limits_db.get(period, np.inf) for period in PERIODS])
        self._max_powers = 10 ** ((limits_db + _TOLERANCE_DB) / 10)
        self._pending: _Assessment | None = None  # the latest interval, which the next window may continue
        self._exceeded: list[_Assessment] = []

    def compute_edges_us(self, start_us: int, end_us: int) -> np.ndarray:
        """Returns the edges of the intervals that overlap the window. None crosses the start of a period."""
        first_index, last_index = self._calendar.find_occurrences(np.array([start_us, end_us - 1]))
        period_edges_us = self._calendar.edges_us[first_index : last_index + 2]
        if self._options.limit_interval.days:
            return np.unique(period_edges_us)
        edge_arrays = list(iter_interval_edges_us(start_us, end_us, self._options.limit_interval, self._zone))
        edges_us = np.unique(np.concatenate([period_edges_us, *edge_arrays]))
        return edges_us[np.searchsorted(edges_us, start_us, "right") - 1 : np.searchsorted(edges_us, end_us) + 1]

    def _is_exceeded(
        self, energies: np.ndarray | float, second_counts: np.ndarray | int, occurrence_indices: np.ndarray | int
    ) -> np.ndarray:
        max_powers = self._max_powers[occurrence_indices % len(PERIODS)]
        return np.greater(energies / np.maximum(second_counts, self._min_averaging_s), max_powers)

    def add_window(self, levels: WindowLevels, attribution: Attribution, edges_us: np.ndarray) -> None:
        """`edges_us` is from `compute_edges_us`, and was given to `attribute_energy`."""
        times_us = levels.seconds.time_us
        second_edges = np.searchsorted(times_us, edges_us)
        second_counts = np.diff(second_edges)
        occurrence_indices = self._calendar.find_occurrences(edges_us[:-1])
        part_intervals = np.searchsorted(edges_us, attribution.part_times_us, "right") - 1
        energies = np.bincount(part_intervals, attribution.part_energies, len(second_counts))
        is_candidate = self._is_exceeded(energies, second_counts, occurrence_indices)
        is_candidate[np.flatnonzero(second_counts)[[0, -1]]] = True  # these may extend into other windows

        label_count = len(attribution.labels)
        is_used = is_candidate[part_intervals]
        codes, code_indices = np.unique(
            part_intervals[is_used] * label_count + attribution.part_labels[is_used], return_inverse=True
        )
        label_energies: dict[int, Counter[str]] = {index: Counter() for index in np.flatnonzero(is_candidate).tolist()}
        code_energies = np.bincount(code_indices, attribution.part_energies[is_used])
        for code, energy in zip(codes.tolist(), code_energies.tolist(), strict=True):
            index, label_index = divmod(code, label_count)
            label_energies[index][attribution.labels[label_index]] += energy
        for index, interval_energies in label_energies.items():
            start_us, end_us = edges_us[index : index + 2].tolist()
            measured_start_us = max(start_us, int(times_us[second_edges[index]]) - HALF_SECOND_US)
            measured_end_us = min(end_us, int(times_us[second_edges[index + 1] - 1]) + HALF_SECOND_US)
            assessment = _Assessment(
                edges_us=(start_us, end_us),
                measured_span_us=(measured_start_us, measured_end_us),
                occurrence_index=int(occurrence_indices[index]),
                second_count=int(second_counts[index]),
                energies=interval_energies,
            )
            if self._pending and self._pending.edges_us == assessment.edges_us:
                self._pending.extend(assessment)
            else:
                self._assess_pending()
                self._pending = assessment

    def _assess_pending(self) -> None:
        pending = self._pending
        self._pending = None
        if not pending or not self._is_exceeded(
            pending.energies.total(), pending.second_count, pending.occurrence_index
        ):
            return
        previous = self._exceeded[-1] if self._exceeded else None
        is_adjacent = previous and previous.edges_us[1] == pending.edges_us[0]
        if previous and is_adjacent and _get_group_key(previous) == _get_group_key(pending):
            previous.extend(pending)
        else:
            self._exceeded.append(pending)

    def list_exceedances(self) -> list[Exceedance]:
        self._assess_pending()
        return [self._create_exceedance(assessment) for assessment in self._exceeded]

    def _create_exceedance(self, assessment: _Assessment) -> Exceedance:
        period = PERIODS[assessment.occurrence_index % len(PERIODS)]
        total_energy = assessment.energies.total()
        label_energy = min(total_energy, assessment.energies[assessment.top_label])
        return Exceedance(
            *assessment.measured_span_us,
            period=period,
            laeq_db=compute_level_db(total_energy, assessment.second_count) or 0.0,
            limit_db=self._options.limits_db[period],
            label=assessment.top_label,
            label_laeq_db=compute_level_db(label_energy, assessment.second_count) or 0.0,
        )


def _get_group_key(assessment: _Assessment) -> tuple[int, str]:
    return assessment.occurrence_index, assessment.top_label
