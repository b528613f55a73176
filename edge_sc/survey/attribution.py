"""Divides the sound energy of one window among its detections and the background. docs/levels.md has the method.

The seconds are cut into *spans*, within which the same detections are active. The detections of a span form a stack,
with the shortest on top. A detection's residual power is measured in the nearest seconds that have only the
detections below it. It takes the power that reaches it minus that residual, and passes the residual down. What
leaves the stack is the background, so the parts always add up to the total.
"""

from dataclasses import dataclass

import numpy as np

from edge_sc.scenelog.detection_series import DETECTION
from edge_sc.scenelog.second_series import create_span_mask
from edge_sc.survey.levels import WindowLevels, convert_to_powers
from edge_sc.survey.results import BACKGROUND, UNIDENTIFIED
from edge_sc.survey.selection import DETECTION_MARGIN_US, HALF_SECOND_US, find_runs, find_second_ranges

# These go on behind other sounds, so they are below them in a stack even where their detections are short.
AMBIENT_LABELS = frozenset({"insects", "rain", "road_traffic", "ventilation", "waves", "wind"})
# These have no impulses, so an impulse during one of their detections belongs to something else.
CONTINUOUS_LABELS = AMBIENT_LABELS | {"aircraft", "appliance", "engine", "siren"}


@dataclass(frozen=True)
class AttributionOptions:
    residual_s: int = 10  # the residual level is the LAeq of up to this many seconds on each side of a detection
    min_residual_s: int = 3
    max_residual_distance_s: float = 120
    # The median level of the adjacent seconds replaces a residual level that is missing or this far below it.
    max_residual_deficit_db: float = 2
    min_prominence_db: float = 3  # ISO 1996-2 allows no correction unless the level is this far over the residual
    # A bout of impulses is mostly pauses, so it also counts if its LAFmax and its LAeq are this far over the residual.
    min_impulse_prominence_db: float = 8
    min_bout_prominence_db: float = 0.8
    confidence_weight: float = 8  # the stack is ordered by ln(duration) minus this times the confidence
    floor_s: int = 60  # undetected peaks are measured against a percentile of the LAeq values of blocks this long
    floor_quantile: float = 0.3
    min_peak_db: float = 6  # of LAeq over that floor; for an impulse, of LAFmax
    min_impulse_crest_db: float = 3.5  # of an impulse's LAFmax over the LAeq of its second


DEFAULT_ATTRIBUTION_OPTIONS = AttributionOptions()


@dataclass(frozen=True)
class Attribution:
    """Energies are in power x seconds. `labels` ends with UNIDENTIFIED and BACKGROUND."""

    labels: list[str]
    detections: np.ndarray  # those with at least one second, and the undetected peaks
    # For each detection:
    second_counts: np.ndarray
    durations_s: np.ndarray  # within the window's seconds
    residual_powers: np.ndarray  # NaN if no second is without it
    is_resolved: np.ndarray  # False if it is too close to the residual level; its energy then stays with the others
    energies: np.ndarray  # its own; 0 if it is not resolved
    measured_energies: np.ndarray  # with the residual sound: an upper bound
    lafmax_db: np.ndarray  # of the seconds that no resolved detection above it covers; -inf if there are none
    background_lafmax_db: float
    # The parts of the total energy, each within one span:
    part_times_us: np.ndarray
    part_labels: np.ndarray
    part_energies: np.ndarray


def _concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


def _find_undetected_peaks(
    levels: WindowLevels, is_undetected: np.ndarray, is_impulse: np.ndarray, options: AttributionOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the index ranges of the seconds over the floor: by LAeq if `is_undetected`, by LAFmax if `is_impulse`."""
    laeq_db = levels.seconds.laeq_db
    lafmax_db = levels.seconds.lafmax_db
    block_size = min(options.floor_s, len(laeq_db))
    blocks_db = np.pad(laeq_db, (0, -len(laeq_db) % block_size), "symmetric").reshape(-1, block_size)
    floors_db = np.sort(blocks_db, axis=1)[:, int(options.floor_quantile * block_size)]
    thresholds_db = np.repeat(floors_db + np.float32(options.min_peak_db), block_size)[: len(laeq_db)]
    return find_runs(((laeq_db > thresholds_db) & is_undetected) | ((lafmax_db > thresholds_db) & is_impulse))


class _Stacks:
    """Has one entry for each detection in each span, ordered by span and then from the top of the stack down."""

    def __init__(self, starts: np.ndarray, ends: np.ndarray, cuts: np.ndarray) -> None:
        """`starts` and `ends` are the detections' index ranges, top first. `cuts` include 0 and the second count."""
        is_edge = np.zeros(cuts.max() + 1, bool)
        is_edge[np.concatenate([starts, ends, cuts])] = True
        self.edges = np.flatnonzero(is_edge)
        self.span_lengths = np.diff(self.edges)
        first_spans = np.searchsorted(self.edges, starts)
        span_counts = np.searchsorted(self.edges, ends) - first_spans
        spans = _concatenate_ranges(first_spans, span_counts)
        order = np.argsort(spans, kind="stable")
        self.spans = spans[order]
        self.detections = np.repeat(np.arange(len(starts)), span_counts)[order]
        self.stack_edges = np.concatenate([[0], np.cumsum(np.bincount(spans, minlength=len(self.span_lengths)))])

        middle_spans = np.searchsorted(self.edges, (starts + ends) // 2, "right") - 1
        middle_entries = np.flatnonzero(self.spans == middle_spans[self.detections])
        self.middle_entries = np.empty(len(starts), np.intp)
        self.middle_entries[self.detections[middle_entries]] = middle_entries

    def find_previous_entries(self, is_active: np.ndarray) -> np.ndarray:
        """Returns, for each position 0..entry count, the index of the last active entry before it, or -1."""
        return np.concatenate([[-1], np.maximum.accumulate(np.where(is_active, np.arange(len(is_active)), -1))])


def _is_near(
    times_us: np.ndarray, starts_us: np.ndarray, ends_us: np.ndarray, options: AttributionOptions
) -> np.ndarray:
    """`times_us` is [detections, seconds]."""
    max_distance_us = round(options.max_residual_distance_s * 1e6)
    return (times_us >= starts_us[:, None] - max_distance_us) & (times_us <= ends_us[:, None] + max_distance_us)


def _measure_residuals(
    levels: WindowLevels, stacks: _Stacks, starts: np.ndarray, ends: np.ndarray, options: AttributionOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each detection's residual power or NaN, and whether it includes every detection below that one."""
    times_us = levels.seconds.time_us
    # A set of detections is identified by the sum of their random keys; overflow cancels in the differences.
    keys = np.random.default_rng(0).integers(1, 2**62, len(starts))
    key_sums = np.concatenate([[0], np.cumsum(keys[stacks.detections])])
    set_keys, span_sets = np.unique(np.diff(key_sums[stacks.stack_edges]), return_inverse=True)
    # The seconds are grouped by their set, in chronological order within each group.
    span_order = np.argsort(span_sets, kind="stable")
    grouped_seconds = _concatenate_ranges(stacks.edges[span_order], stacks.span_lengths[span_order])
    span_positions = np.concatenate([[0], np.cumsum(stacks.span_lengths[span_order])])
    span_codes = span_sets[span_order] * (len(times_us) + 1) + stacks.edges[span_order]
    grouped_times_us = times_us[grouped_seconds]
    grouped_powers = levels.powers[grouped_seconds]

    def find_positions(set_indices: np.ndarray, second_indices: np.ndarray | int) -> np.ndarray:
        return span_positions[np.searchsorted(span_codes, set_indices * (len(times_us) + 1) + second_indices)]

    residual_powers = np.full(len(starts), np.nan)
    is_exact = np.zeros(len(starts), bool)
    stack_ends = stacks.stack_edges[stacks.spans[stacks.middle_entries] + 1]
    offsets = np.arange(options.residual_s)
    pending = np.arange(len(starts))
    skipped_count = 0  # of the detections below, which are ignored where no second has exactly those
    while len(pending):
        first_entries = stacks.middle_entries[pending] + 1 + skipped_count
        lower_keys = key_sums[stack_ends[pending]] - key_sums[first_entries]
        sets = np.searchsorted(set_keys, lower_keys).clip(max=len(set_keys) - 1)
        before = find_positions(sets, starts[pending])[:, None] - 1 - offsets
        after = find_positions(sets, ends[pending])[:, None] + offsets
        positions = np.hstack([before, after])
        is_valid = (positions >= find_positions(sets, 0)[:, None]) & (positions < find_positions(sets + 1, 0)[:, None])
        bounds_us = times_us[starts[pending]], times_us[ends[pending] - 1]
        is_valid &= _is_near(grouped_times_us.take(positions, mode="clip"), *bounds_us, options)
        counts = np.count_nonzero(is_valid, axis=1)
        energies = np.einsum("ij,ij->i", grouped_powers.take(positions, mode="clip"), is_valid)
        is_found = (set_keys[sets] == lower_keys) & (counts >= options.min_residual_s)
        residual_powers[pending[is_found]] = energies[is_found] / counts[is_found]
        is_exact[pending[is_found]] = not skipped_count
        pending = pending[~is_found & (first_entries < stack_ends[pending])]
        skipped_count += 1

    # A model often stops detecting a background while a louder sound masks it.
    adjacent_powers = _measure_adjacent_powers(levels, starts, ends, options)
    is_too_low = residual_powers * 10 ** (options.max_residual_deficit_db / 10) < adjacent_powers
    is_replaced = is_too_low | np.isnan(residual_powers)
    return np.where(is_replaced, adjacent_powers, residual_powers), is_exact & ~is_replaced


def _measure_adjacent_powers(
    levels: WindowLevels, starts: np.ndarray, ends: np.ndarray, options: AttributionOptions
) -> np.ndarray:
    """Returns the lower median of the seconds beside each detection, whatever was detected in them, or NaN."""
    times_us = levels.seconds.time_us
    offsets = np.arange(options.residual_s)
    indices = np.hstack([starts[:, None] - 1 - offsets, ends[:, None] + offsets])
    is_valid = (indices >= 0) & (indices < len(times_us))
    is_valid &= _is_near(times_us.take(indices, mode="clip"), times_us[starts], times_us[ends - 1], options)
    powers = np.sort(np.where(is_valid, levels.powers.take(indices, mode="clip"), np.float32(np.inf)), axis=1)
    counts = np.count_nonzero(is_valid, axis=1)
    return np.where(counts >= options.min_residual_s, powers[np.arange(len(starts)), (counts - 1) // 2], np.nan)


def _select_detections(
    levels: WindowLevels, detections: np.ndarray, labels: list[str], options: AttributionOptions
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Adds the undetected peaks, with the label index `len(labels)`. Returns the detections top first, with ranges."""
    times_us = levels.seconds.time_us
    starts, ends = find_second_ranges(times_us, detections["start_us"], detections["end_us"], DETECTION_MARGIN_US)
    is_impulsive = np.array([label not in CONTINUOUS_LABELS for label in labels], bool)[detections["label"]]
    is_detected = create_span_mask(len(times_us), starts, ends)
    is_explained = create_span_mask(len(times_us), starts[is_impulsive], ends[is_impulsive])
    has_high_crest = levels.seconds.lafmax_db - levels.seconds.laeq_db > options.min_impulse_crest_db
    peak_starts, peak_ends = _find_undetected_peaks(levels, ~is_detected, has_high_crest & ~is_explained, options)
    peaks = np.zeros(len(peak_starts), DETECTION)
    peaks["start_us"] = times_us[peak_starts] - HALF_SECOND_US
    peaks["end_us"] = times_us[peak_ends - 1] + HALF_SECOND_US
    peaks["label"] = len(labels)
    peaks["impulse_count"] = 1

    ranks = np.log(np.maximum(detections["end_us"] - detections["start_us"], 1e6))
    ranks -= options.confidence_weight * detections["confidence"]
    # An ambient sound wholly within other detections, like a car during speech, is an event itself, unless it
    # includes an impulse, which would then be attributed to it.
    is_ambient = np.array([label in AMBIENT_LABELS for label in labels], bool)[detections["label"]]
    is_smooth_event = create_span_mask(len(times_us), starts[~is_ambient], ends[~is_ambient]) & ~has_high_crest
    other_indices = np.flatnonzero(~is_smooth_event)
    is_ambient &= np.searchsorted(other_indices, starts) < np.searchsorted(other_indices, ends)
    order = np.lexsort((ranks, is_ambient))
    order = order[starts[order] < ends[order]]
    ordered = detections.take(order)
    ordered["impulse_count"] *= is_impulsive[order]
    return (
        np.concatenate([peaks, ordered]),
        np.concatenate([peak_starts, starts[order]]),
        np.concatenate([peak_ends, ends[order]]),
    )


def attribute_energy(
    levels: WindowLevels,
    detections: np.ndarray,
    labels: list[str],
    edges_us: np.ndarray,
    options: AttributionOptions = DEFAULT_ATTRIBUTION_OPTIONS,
) -> Attribution:
    """`levels` must have at least one second. No part of the result crosses one of `edges_us`."""
    times_us = levels.seconds.time_us
    detections, starts, ends = _select_detections(levels, detections, labels, options)
    stacks = _Stacks(starts, ends, np.concatenate([[0, len(times_us)], np.searchsorted(times_us, edges_us)]))
    residual_powers, is_exact = _measure_residuals(levels, stacks, starts, ends, options)
    span_energies = np.add.reduceat(levels.powers, stacks.edges[:-1], dtype=np.float64)
    span_lafmax_db = np.maximum.reduceat(levels.seconds.lafmax_db, stacks.edges[:-1])

    second_counts = ends - starts
    clipped_starts_us = np.maximum(detections["start_us"], times_us[starts] - HALF_SECOND_US)
    clipped_ends_us = np.minimum(detections["end_us"], times_us[ends - 1] + HALF_SECOND_US)
    durations_s = np.clip((clipped_ends_us - clipped_starts_us) / 1e6, 0, second_counts)
    # With no residual level, the bottom detection takes all that reaches it, and one above it cannot be separated.
    is_bottom = stacks.middle_entries + 1 == stacks.stack_edges[stacks.spans[stacks.middle_entries] + 1]
    is_resolved = is_bottom | ~np.isnan(residual_powers)
    passed_powers = np.nan_to_num(residual_powers)
    # The appended element is what index -1 selects.
    passed_energies = np.append(passed_powers[stacks.detections] * stacks.span_lengths[stacks.spans], 0)
    min_energies = passed_powers * np.maximum(durations_s, 1) * (10 ** (options.min_prominence_db / 10) - 1)
    min_bout_energies = passed_powers * second_counts * (10 ** (options.min_bout_prominence_db / 10) - 1)
    min_impulse_powers = passed_powers * 10 ** (options.min_impulse_prominence_db / 10)

    # Dropping a detection changes what reaches those below it, so this repeats until no more are dropped.
    while True:
        is_active = is_resolved[stacks.detections]
        previous_entries = stacks.find_previous_entries(is_active)
        upper_entries = previous_entries[:-1]
        is_top = upper_entries < stacks.stack_edges[stacks.spans]
        incoming_energies = np.where(is_top, span_energies[stacks.spans], passed_energies[upper_entries])
        entry_energies = incoming_energies - passed_energies[:-1]
        energies = np.bincount(stacks.detections, entry_energies, len(detections))
        lafmax_db = np.full(len(detections), -np.inf, np.float32)
        np.maximum.at(lafmax_db, stacks.detections[is_top], span_lafmax_db[stacks.spans[is_top]])
        is_bout = (detections["impulse_count"] > 0) & (convert_to_powers(lafmax_db) > min_impulse_powers)
        is_prominent = (energies > min_energies) | (is_bout & (energies > min_bout_energies))
        if np.all(is_prominent[is_resolved]):
            break
        is_resolved &= is_prominent

    # A residual level that was measured without a lower detection may have taken that one's energy.
    is_separated = is_top | is_exact[stacks.detections[upper_entries]]
    bound_energies = np.where(is_separated, incoming_energies, span_energies[stacks.spans])
    bottom_entries = previous_entries[stacks.stack_edges[1:]]
    is_uncovered = bottom_entries < stacks.stack_edges[:-1]
    background_energies = np.where(is_uncovered, span_energies, passed_energies[bottom_entries])
    span_times_us = times_us[stacks.edges[:-1]]
    active_labels = detections["label"][stacks.detections[is_active]]
    return Attribution(
        labels=[*labels, UNIDENTIFIED, BACKGROUND],
        detections=detections,
        second_counts=second_counts,
        durations_s=durations_s,
        residual_powers=residual_powers,
        is_resolved=is_resolved,
        energies=energies * is_resolved,
        measured_energies=np.bincount(stacks.detections, bound_energies, len(detections)),
        lafmax_db=lafmax_db,
        background_lafmax_db=float(span_lafmax_db[is_uncovered].max(initial=-np.inf)),
        part_times_us=np.concatenate([span_times_us[stacks.spans[is_active]], span_times_us]),
        part_labels=np.concatenate([active_labels, np.full(len(span_times_us), len(labels) + 1)]),
        part_energies=np.concatenate([entry_energies[is_active], background_energies]),
    )
