"""The levels and label durations of every source of one log, aggregated into time slots of equal length."""

import json
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from edge_sc.labels import GAP, GapCause
from edge_sc.scenelog.corrections import Correction, read_corrections
from edge_sc.scenelog.database import translate_sqlite_errors
from edge_sc.scenelog.reader import format_overlap_condition
from edge_sc.scenelog.run_copies import OpenLog
from edge_sc.scenelog.schema import HOUR_US
from edge_sc.scenelog.second_series import StoredBlock, create_span_mask, decode_level_blocks
from edge_sc.scenelog.time_series import SEGMENT, SegmentName, SourceTimeSeries, apply_corrections

# Both are stored in `day_rollups`. Slots without data have no record, and levels are uncalibrated.
SLOT_LEVEL = np.dtype([("slot", "<u2"), ("second_count", "<u2"), ("mean_power", "<f4"), ("lafmax_cb", "<i2")])
SLOT_DURATION = np.dtype([("slot", "<u2"), ("label_index", "<u2"), ("duration_s", "<f4")])

SourceKey = tuple[str, str]  # the box and the source


@dataclass(frozen=True)
class SlotSeries:
    key: SourceKey
    start_us: int  # of slot 0
    slot_us: int
    labels: list[str]  # with corrections applied, and `gap`
    levels: np.ndarray  # of SLOT_LEVEL, without dead signal
    durations: np.ndarray  # of SLOT_DURATION


def _read_segments(log: OpenLog, start_us: int, end_us: int, names: list[SegmentName]) -> dict[int, np.ndarray]:
    """Returns SEGMENT records by run id, clipped to the span, and appends to `names`."""
    # One list per column takes about half the time of one Python tuple per row.
    (row,) = log.select_rows(
        f"""SELECT group_concat(run_id) AS run_ids, group_concat(start_us - {start_us}) AS offsets_us,
                group_concat(end_us - start_us) AS durations_us,
                json_group_array(iif(cause IS '{GapCause.DEAD_SIGNAL}', NULL, label)) AS labels
            FROM segments WHERE {format_overlap_condition(start_us, end_us)} AND {log.format_run_condition()}"""
    )
    labels = json.loads(row["labels"])
    if not labels:
        return {}
    indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    names += [(GAP, GapCause.DEAD_SIGNAL.value) if label is None else (label, None) for label in indices]
    starts_us = np.fromstring(row["offsets_us"], np.int64, sep=",") + start_us
    segments = np.zeros(len(labels), SEGMENT)
    segments["start_us"] = np.maximum(starts_us, start_us)
    segments["end_us"] = np.minimum(starts_us + np.fromstring(row["durations_us"], np.int64, sep=","), end_us)
    segments["name"] = np.fromiter(map(indices.__getitem__, labels), np.int32)
    run_ids = np.fromstring(row["run_ids"], np.int64, sep=",")
    order = np.argsort(run_ids, kind="stable")
    unique_ids, first_indices = np.unique(run_ids[order], return_index=True)
    return dict(zip(unique_ids.tolist(), np.split(segments[order], first_indices[1:]), strict=True))


def _aggregate_levels(log: OpenLog, run_ids: list[int], dead_segments: np.ndarray, edges_us: np.ndarray) -> np.ndarray:
    rows = log.select_rows(
        f"""SELECT start_us, end_us, seconds FROM levels WHERE run_id IN (SELECT value FROM json_each(:run_ids))
            AND start_us >= :start_us - {HOUR_US} AND start_us < :end_us AND end_us > :start_us
            AND {log.format_run_condition()}""",
        {"run_ids": json.dumps(run_ids), "start_us": int(edges_us[0]), "end_us": int(edges_us[-1])},
    )
    start_us, end_us = edges_us[[0, -1]].tolist()
    blocks = [StoredBlock(row["start_us"], row["end_us"], row["seconds"], {}, end_us) for row in rows]
    seconds = decode_level_blocks(blocks, start_us, end_us)
    dead_ranges = np.searchsorted(seconds.time_us, [dead_segments["start_us"], dead_segments["end_us"]])
    seconds = seconds.select_seconds(~create_span_mask(len(seconds.time_us), *dead_ranges))
    first_indices = np.searchsorted(seconds.time_us, edges_us)
    counts = np.diff(first_indices)
    slots = np.flatnonzero(counts)
    levels = np.zeros(len(slots), SLOT_LEVEL)
    if len(slots):
        powers = np.exp(seconds.laeq_db * np.float32(np.log(10) / 10))
        levels["slot"] = slots
        levels["second_count"] = counts[slots]
        levels["mean_power"] = np.add.reduceat(powers, first_indices[slots]) / counts[slots]
        levels["lafmax_cb"] = np.rint(100 * np.maximum.reduceat(seconds.lafmax_db, first_indices[slots]))
    return levels


def _aggregate_durations(
    segments: np.ndarray, names: list[SegmentName], corrections: list[Correction], edges_us: np.ndarray
) -> tuple[list[str], np.ndarray]:
    names = list(names)
    segments = apply_corrections(segments, names, corrections)
    durations_by_name = SourceTimeSeries(names, segments).compute_durations_s(edges_us)
    durations_s = np.array(list(durations_by_name.values()))  # [labels, slots]
    label_indices, slots = np.nonzero(durations_s)
    durations = np.zeros(len(slots), SLOT_DURATION)
    durations["slot"] = slots
    durations["label_index"] = label_indices
    durations["duration_s"] = durations_s[label_indices, slots]
    return [label for label, _ in durations_by_name], durations


def compute_slot_series(log: OpenLog, start_us: int, slot_us: int, slot_count: int) -> list[SlotSeries]:
    """Reads the log's segments and one-second levels. Returns a series for each source with a segment in the span."""
    edges_us = start_us + slot_us * np.arange(slot_count + 1)
    end_us = int(edges_us[-1])
    names: list[SegmentName] = []
    segments_by_run = _read_segments(log, start_us, end_us, names)
    run_ids_by_source = defaultdict(list)
    statement = "SELECT id, box, source FROM runs WHERE id IN (SELECT value FROM json_each(:run_ids))"
    for run in log.select_rows(statement, {"run_ids": json.dumps(list(segments_by_run))}):
        run_ids_by_source[run["box"], run["source"]].append(run["id"])
    with translate_sqlite_errors(log.path):
        corrections = [each for each in read_corrections(log.connection) if each.from_us < end_us]
    dead_indices = [index for index, (_, cause) in enumerate(names) if cause]
    all_series = []
    for key, run_ids in run_ids_by_source.items():
        segments = np.concatenate([segments_by_run[run_id] for run_id in run_ids])
        source_corrections = [each for each in corrections if (each.box, each.source) == key and each.to_us > start_us]
        labels, durations = _aggregate_durations(segments, names, source_corrections, edges_us)
        levels = _aggregate_levels(log, run_ids, segments[np.isin(segments["name"], dead_indices)], edges_us)
        all_series.append(SlotSeries(key, start_us, slot_us, labels, levels, durations))
    return all_series
