"""Sums the attributions of consecutive windows by label."""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from edge_sc.survey.attribution import CONTINUOUS_LABELS, Attribution
from edge_sc.survey.levels import compute_level_db
from edge_sc.survey.results import BACKGROUND, UNIDENTIFIED, Estimate, LoudEvent, SourceShare

# A label's level is withheld if its unresolved detections would add more than this to it.
_MAX_UNRESOLVED_DB = 1.5
# The impulses of a train are its own energy, but their number means nothing.
_UNCOUNTED_LABELS = CONTINUOUS_LABELS | {"railway"}


@dataclass
class _LabelSums:
    count: int = 0
    impulse_count: int = 0
    duration_s: float = 0.0
    energy: float = 0.0
    uncorrected_energy: float = 0.0  # the part of `energy` from detections with no residual level
    unresolved_energy: float = 0.0  # as measured
    unresolved_excess: float = 0.0  # the same, minus the residual
    residual_energy: float = 0.0
    residual_s: float = 0.0
    lafmax_db: float = -math.inf
    unresolved_lafmax_db: float = -math.inf


class ShareAccumulator:
    def __init__(self, loudest_event_count: int) -> None:
        self._loudest_event_count = loudest_event_count
        self._sums: dict[str, _LabelSums] = defaultdict(_LabelSums)
        self._counted_until_us = -(2**62)
        self.loudest_events: list[LoudEvent] = []

    def add_window(self, attribution: Attribution, end_us: int) -> None:
        detections = attribution.detections
        is_new = detections["start_us"] >= self._counted_until_us
        is_unresolved = ~attribution.is_resolved
        has_residual = ~np.isnan(attribution.residual_powers)
        residual_energies = np.nan_to_num(attribution.residual_powers) * attribution.second_counts
        columns = {
            "count": is_new,
            "impulse_count": detections["impulse_count"] * is_new,
            "duration_s": attribution.durations_s,
            "energy": attribution.energies,
            "uncorrected_energy": attribution.energies * ~has_residual,
            "unresolved_energy": attribution.measured_energies * is_unresolved,
            "unresolved_excess": (attribution.measured_energies - residual_energies) * is_unresolved,
            "residual_energy": residual_energies,
            "residual_s": attribution.second_counts * has_residual,
        }
        label_count = len(attribution.labels)
        label_indices = detections["label"].astype(np.intp)
        totals = {name: np.bincount(label_indices, values, label_count).tolist() for name, values in columns.items()}
        lafmax_db = np.full(2 * label_count, -np.inf, np.float32)  # of the resolved detections, then of the others
        np.maximum.at(lafmax_db, label_indices + label_count * is_unresolved, attribution.lafmax_db)
        for index in np.flatnonzero(np.bincount(label_indices)).tolist():
            sums = self._sums[attribution.labels[index]]
            sums.lafmax_db = max(sums.lafmax_db, float(lafmax_db[index]))
            sums.unresolved_lafmax_db = max(sums.unresolved_lafmax_db, float(lafmax_db[label_count + index]))
            for name, values in totals.items():
                setattr(sums, name, getattr(sums, name) + values[index])

        background = self._sums[BACKGROUND]
        background.energy += float(attribution.part_energies[attribution.part_labels == label_count - 1].sum())
        background.lafmax_db = max(background.lafmax_db, attribution.background_lafmax_db)
        self._add_loudest_events(attribution)
        self._counted_until_us = end_us

    def _add_loudest_events(self, attribution: Attribution) -> None:
        candidates = np.flatnonzero(attribution.is_resolved & np.isfinite(attribution.lafmax_db))
        events = self.loudest_events
        for index in candidates[np.argsort(-attribution.lafmax_db[candidates])[: self._loudest_event_count]]:
            start_us, end_us, label_index = attribution.detections[["start_us", "end_us", "label"]][index].tolist()
            event = LoudEvent(
                start_us=start_us,
                duration_s=(end_us - start_us) / 1e6,
                label=attribution.labels[label_index],
                lafmax_db=round(float(attribution.lafmax_db[index]), 2),
                sel_db=compute_level_db(attribution.measured_energies[index]) or 0.0,
            )
            events.append(event)
        # A detection that crosses the edge of a window occurs twice; the louder part is kept.
        events.sort(key=lambda event: event.lafmax_db)
        unique_events = {(event.start_us, event.label): event for event in events}.values()
        self.loudest_events = heapq.nlargest(self._loudest_event_count, unique_events, lambda event: event.lafmax_db)

    def list_shares(self, measured_s: float) -> list[SourceShare]:
        total_energy = sum(sums.energy for sums in self._sums.values())
        shares = [
            _create_share(label, sums, measured_s, total_energy)
            for label, sums in self._sums.items()
            if sums.energy > 0 or label not in (BACKGROUND, UNIDENTIFIED)
        ]
        return sorted(shares, key=lambda share: (-share.share, -share.duration_s, share.label))


def _select_estimate(label: str, sums: _LabelSums) -> Estimate:
    if label in (BACKGROUND, UNIDENTIFIED):
        return Estimate.REMAINDER
    if sums.energy <= 0 or sums.unresolved_excess > sums.energy * (10 ** (_MAX_UNRESOLVED_DB / 10) - 1):
        return Estimate.UPPER_BOUND
    return Estimate.UNCORRECTED if sums.uncorrected_energy > sums.energy / 2 else Estimate.CORRECTED


def _create_share(label: str, sums: _LabelSums, measured_s: float, total_energy: float) -> SourceShare:
    estimate = _select_estimate(label, sums)
    is_detected = estimate is not Estimate.REMAINDER
    known_energy = 0 if estimate is Estimate.UPPER_BOUND else sums.energy
    has_bound = is_detected and sums.unresolved_energy > 0
    lafmax_db = sums.lafmax_db if known_energy else max(sums.lafmax_db, sums.unresolved_lafmax_db)
    return SourceShare(
        label=label,
        count=round(sums.count) if is_detected else None,
        impulse_count=round(sums.impulse_count) if is_detected and label not in _UNCOUNTED_LABELS else None,
        duration_s=measured_s if label == BACKGROUND else round(sums.duration_s, 3),
        laeq_db=compute_level_db(known_energy, measured_s),
        max_laeq_db=compute_level_db(sums.energy + sums.unresolved_energy, measured_s) if has_bound else None,
        lafmax_db=round(lafmax_db, 2) if math.isfinite(lafmax_db) else None,
        sel_db=compute_level_db(known_energy),
        residual_db=compute_level_db(sums.residual_energy, sums.residual_s),
        share=sums.energy / total_energy,
        estimate=estimate,
    )
