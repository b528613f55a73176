"""Reads sources from any number of logs, one time window at a time, so that memory does not grow with the span."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from edge_sc.labels import GAP, GapCause
from edge_sc.scenelog.calibrations import CalibrationLookup, CalibrationTimeline, read_calibrations
from edge_sc.scenelog.corrections import Correction, read_corrections
from edge_sc.scenelog.database import open_read_only, translate_sqlite_errors
from edge_sc.scenelog.detection_series import (
    DETECTION,
    REJECTED_LABEL,
    correct_detections,
    get_label_index,
    merge_detections,
)
from edge_sc.scenelog.detections import read_detection_labels
from edge_sc.scenelog.exclusions import Exclusion, read_exclusions
from edge_sc.scenelog.reader import LogQuery, format_overlap_condition
from edge_sc.scenelog.reviews import REJECTED
from edge_sc.scenelog.run_copies import OpenLog
from edge_sc.scenelog.schema import HOUR_US
from edge_sc.scenelog.second_series import StoredBlock, calibrate_seconds, create_span_mask, decode_level_blocks
from edge_sc.scenelog.time_series import SEGMENT, SegmentName, SourceTimeSeries, apply_corrections
from edge_sc.stream.level_series import SERIES_WIDTHS

MAX_WINDOW_US = 4 * 24 * HOUR_US
_MAX_WINDOW_INTERVALS = 20_000
_NO_LIMIT_US = 2**62
_LEVEL_SCALE = 10_000  # segment levels are transferred as integers, in units of 0.0001 dB
_NO_LEVEL = -1000 * _LEVEL_SCALE


@dataclass(frozen=True, eq=False)
class _Log:
    path: Path
    connection: sqlite3.Connection

    @cached_property
    def last_review_us(self) -> int:
        query = "SELECT ifnull(max(reviewed_us), 0) FROM detections WHERE review IS NOT NULL"
        with translate_sqlite_errors(self.path):
            return self.connection.execute(query).fetchone()[0]


@dataclass(slots=True)
class _StoredRun:
    """A run, or a part of one, in one log."""

    log: _Log
    run_id: int
    start_us: int
    end_us: int
    levels_start_us: int
    clock_offset_us: int
    # From these times on, another log supplies the run.
    segments_limit_us: int = _NO_LIMIT_US
    levels_limit_us: int = _NO_LIMIT_US

    @property
    def clock_start_us(self) -> int:
        """The start on the run's monotonic clock, which a clock correction does not change."""
        return self.start_us - self.clock_offset_us

    @property
    def clock_end_us(self) -> int:
        return self.end_us - self.clock_offset_us


def _format_run_overlap_condition(table: str, run_id: str) -> str:
    """SQL for the rows of one run that overlap [:start_us, :end_us), as a range of the index on (run_id, start_us).

    A run's rows are consecutive except after a backward clock step, for which an hour is allowed.
    """
    return f"""{table}.run_id = {run_id} AND {table}.end_us > :start_us AND {table}.start_us < :end_us
        AND {table}.start_us >= ifnull(
            (SELECT max(start_us) FROM {table} WHERE run_id = {run_id} AND start_us <= :start_us - {HOUR_US}),
            :start_us - {HOUR_US})"""


def _select_run_rows(
    log: _Log, table: str, columns: str, run_ids: list[int], start_us: int, end_us: int
) -> sqlite3.Cursor:
    condition = _format_run_overlap_condition(table, "selected.value")
    query = f"SELECT {columns} FROM json_each(:run_ids) AS selected CROSS JOIN {table} WHERE {condition}"
    return log.connection.execute(query, {"run_ids": json.dumps(run_ids), "start_us": start_us, "end_us": end_us})


def _read_segments(
    log: _Log, run_ids: list[int], start_us: int, end_us: int, name_indices: dict[SegmentName, int]
) -> np.ndarray:
    """Adds the segments' names to `name_indices`."""
    # One list per column takes about half the time of one Python tuple per row.
    columns = f"""
        group_concat(start_us - :start_us) AS offsets_us,
        group_concat(end_us - start_us) AS durations_us,
        group_concat(ifnull(CAST(laeq_dbfs * {_LEVEL_SCALE} AS INTEGER), {_NO_LEVEL})) AS levels,
        json_group_array(ifnull(cause, '') || '|' || label) AS names"""
    row = _select_run_rows(log, "segments", columns, run_ids, start_us, end_us).fetchone()
    names = json.loads(row["names"])
    segments = np.empty(len(names), SEGMENT)
    if not names:
        return segments
    indices = {}
    for name in dict.fromkeys(names):
        cause, _, label = name.partition("|")
        indices[name] = name_indices.setdefault((label, cause or None), len(name_indices))
    starts_us = np.fromstring(row["offsets_us"], np.int64, sep=",") + start_us
    durations_us = np.fromstring(row["durations_us"], np.int64, sep=",")
    levels = np.fromstring(row["levels"], np.int64, sep=",")
    segments["start_us"] = np.maximum(starts_us, start_us)
    segments["end_us"] = np.minimum(starts_us + durations_us, end_us)
    segments["name"] = np.fromiter(map(indices.__getitem__, names), np.int32)
    segments["laeq_dbfs"] = np.where(levels == _NO_LEVEL, -np.inf, levels / _LEVEL_SCALE)
    return segments


def _read_level_blocks(log: _Log, run_ids: list[int], start_us: int, end_us: int) -> list[StoredBlock]:
    series_columns = ", ".join(
        f"(SELECT data FROM level_series WHERE level_id = levels.id AND kind = '{kind}')" for kind in SERIES_WIDTHS
    )
    rows = _select_run_rows(log, "levels", f"start_us, end_us, seconds, {series_columns}", run_ids, start_us, end_us)
    return [StoredBlock(row[0], row[1], row[2], dict(zip(SERIES_WIDTHS, row[3:], strict=True)), end_us) for row in rows]


def _read_detections(
    log: _Log, run_ids: list[int], span_us: tuple[int, int], limit_us: int, labels: list[str]
) -> np.ndarray:
    """Reads those that overlap `span_us` and start before `limit_us`. Adds their labels to `labels`."""
    # A reviewed detection's name is a newline, which no label contains, and a JSON array.
    query = f"""
        SELECT group_concat(start_us - :start_us) AS offsets_us,
            group_concat(end_us - start_us) AS durations_us,
            group_concat(CAST(confidence * 1000 AS INTEGER)) AS confidences,
            group_concat(ifnull(impulse_count, 0)) AS impulse_counts,
            json_group_array(iif(review IS NULL, label, char(10) || json_array(review, label, corrected_label)))
                AS names
        FROM detections INDEXED BY detections_by_run
        WHERE run_id IN (SELECT value FROM json_each(:run_ids)) AND start_us < :limit_us
            AND {format_overlap_condition(*span_us, table="detections")}"""
    parameters = {"run_ids": json.dumps(run_ids), "start_us": span_us[0], "limit_us": limit_us}
    row = log.connection.execute(query, parameters).fetchone()
    names = json.loads(row["names"])
    if not names:
        return np.empty(0, DETECTION)
    name_indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
    templates = np.zeros(len(name_indices), DETECTION)
    for name, template in zip(name_indices, templates, strict=True):
        review, label, corrected_label = json.loads(name) if name.startswith("\n") else (None, name, None)
        template["model_label"] = get_label_index(labels, label)
        template["label"] = REJECTED_LABEL if review == REJECTED else get_label_index(labels, corrected_label or label)
        template["is_reviewed"] = review is not None
    detections = templates.take(np.fromiter(map(name_indices.__getitem__, names), np.intp))
    detections["start_us"] = np.fromstring(row["offsets_us"], np.int64, sep=",") + span_us[0]
    detections["end_us"] = detections["start_us"] + np.fromstring(row["durations_us"], np.int64, sep=",")
    detections["confidence"] = np.fromstring(row["confidences"], np.int64, sep=",") / 1000
    detections["impulse_count"] = np.fromstring(row["impulse_counts"], np.int64, sep=",")
    return detections


@dataclass
class SourceLog:
    """The rows of one source that a `LogSet` selects. Valid while that is open."""

    box: str
    source: str
    span_us: tuple[int, int]
    models: list[str]
    time_sources: list[str]
    calibration: CalibrationTimeline
    exclusions: list[Exclusion]  # those that overlap `span_us`
    _corrections: list[Correction]
    _runs: list[_StoredRun]
    _run_spans_us: np.ndarray = field(init=False)  # [runs, 2]

    def __post_init__(self) -> None:
        self._run_spans_us = np.array([(run.start_us, run.end_us) for run in self._runs], np.int64)

    def _group_run_ids(self, start_us: int, end_us: int) -> dict[tuple[_Log, int, int], list[int]]:
        """Groups the runs that overlap the window by log and limits, so that each group takes one query."""
        groups = defaultdict(list)
        overlaps = (self._run_spans_us[:, 0] < end_us) & (self._run_spans_us[:, 1] > start_us)
        for index in np.flatnonzero(overlaps):
            run = self._runs[index]
            groups[run.log, min(end_us, run.segments_limit_us), min(end_us, run.levels_limit_us)].append(run.run_id)
        return groups

    def read_window(self, start_us: int, end_us: int) -> SourceTimeSeries:
        """Reads [start_us, end_us). Peak memory is about 10 MB per day, or 25 MB with spectra."""
        start_us = max(int(start_us), self.span_us[0])
        end_us = min(int(end_us), self.span_us[1])
        name_indices: dict[SegmentName, int] = {}
        segment_parts = [np.empty(0, SEGMENT)]
        labels: list[str] = []
        detection_parts = [np.empty(0, DETECTION)]
        blocks = []
        for (log, segments_end_us, levels_end_us), run_ids in self._group_run_ids(start_us, end_us).items():
            with translate_sqlite_errors(log.path):
                if start_us < segments_end_us:
                    segment_parts.append(_read_segments(log, run_ids, start_us, segments_end_us, name_indices))
                    detection_parts.append(_read_detections(log, run_ids, (start_us, end_us), segments_end_us, labels))
                blocks += _read_level_blocks(log, run_ids, start_us, levels_end_us)

        names = list(name_indices)
        segments = np.concatenate(segment_parts)
        detections = np.concatenate(detection_parts)
        for correction in self._corrections:
            if correction.from_us < end_us and correction.to_us > start_us:
                is_inside = (segments["start_us"] < correction.to_us) & (segments["end_us"] > correction.from_us)
                replaced_labels = [names[index][0] for index in np.unique(segments["name"][is_inside])]
                detections = correct_detections(detections, labels, correction, replaced_labels)
                segments = apply_corrections(segments, names, [correction])
        segments["offset_db"] = self.calibration.get_offsets_db(segments["start_us"], default_db=np.nan)

        seconds = decode_level_blocks(blocks, start_us, end_us)
        calibrate_seconds(seconds, self.calibration)
        dead_segments = segments[segments["name"] == name_indices.get((GAP, GapCause.DEAD_SIGNAL.value), -1)]
        dead_ranges = np.searchsorted(seconds.time_us, [dead_segments["start_us"], dead_segments["end_us"]])
        return SourceTimeSeries(
            names=names,
            segments=segments,
            seconds=seconds.select_seconds(~create_span_mask(len(seconds.time_us), *dead_ranges)),
            detection_labels=labels,
            detections=merge_detections(detections.compress(detections["label"] != REJECTED_LABEL)),
            overruled_detections=detections.compress(detections["label"] != detections["model_label"]),
        )

    def iter_windows(self, edges_us: np.ndarray) -> Iterator[tuple[int, int, SourceTimeSeries]]:
        """Yields (first_index, last_index, series) for consecutive groups `edges_us[first_index : last_index + 1]`.

        A group spans at most `MAX_WINDOW_US`, unless it is a single interval.
        """
        first_index = 0
        while first_index < len(edges_us) - 1:
            last_index = int(np.searchsorted(edges_us, edges_us[first_index] + MAX_WINDOW_US, "right")) - 1
            last_index = min(max(last_index, first_index + 1), first_index + _MAX_WINDOW_INTERVALS)
            yield first_index, last_index, self.read_window(edges_us[first_index], edges_us[last_index])
            first_index = last_index


def _deduplicate_run(copies: list[_StoredRun]) -> list[_StoredRun]:
    """Selects the parts of one run that several logs hold, such that no second counts twice.

    A backup or a cloned card repeats the start of a run. A log that was moved while live holds an earlier part.
    Of equal copies, the one in the log that was reviewed last is used.
    """
    copies = sorted(copies, key=lambda copy: (-copy.clock_end_us, copy.clock_start_us, -copy.log.last_review_us))
    parts = copies[:1]
    for copy in copies[1:]:
        later = parts[-1]
        is_shifted_copy = copy.clock_start_us == later.clock_start_us and copy.start_us != later.start_us
        if is_shifted_copy:  # taken before a clock correction
            continue
        copy.segments_limit_us = min(later.start_us, later.segments_limit_us)
        copy.levels_limit_us = min(later.levels_start_us, later.levels_limit_us)
        parts.append(copy)
    return parts


class LogSet(ExitStack):
    """Open logs, restricted to the time range and sources of `query`. An error names the log that caused it."""

    def __init__(self, paths: Sequence[Path], query: LogQuery) -> None:
        super().__init__()
        self._query = query
        self._runs: dict[tuple[str, str], dict[str, list[_StoredRun]]] = defaultdict(lambda: defaultdict(list))
        self._models: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._time_sources: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._corrections: dict[str, Correction] = {}  # by uid
        self._exclusions: dict[str, Exclusion] = {}  # by uid
        self._logs: list[_Log] = []
        calibrations = []
        with ExitStack() as stack:
            for path in paths:
                log = _Log(path, stack.enter_context(open_read_only(path)))
                self._logs.append(log)
                with translate_sqlite_errors(path):
                    self._add_runs(log)
                    calibrations.append(read_calibrations(log.connection))
                    self._corrections |= {each.uid: each for each in read_corrections(log.connection)}
                    self._exclusions |= {each.uid: each for each in read_exclusions(log.connection)}
            self.push(stack.pop_all())
        self._calibrations = CalibrationLookup(*calibrations)
        self._sources = {key: self._create_source(key) for key in sorted(self._runs)}

    def _add_runs(self, log: _Log) -> None:
        overlap = _format_run_overlap_condition("segments", "runs.id")
        query = f"""
            SELECT id, uid, box, source, model || ' on ' || backend AS model, time_source, clock_offset_us,
                (SELECT start_us FROM segments WHERE {overlap} ORDER BY start_us LIMIT 1) AS start_us,
                (SELECT end_us FROM segments WHERE {overlap} ORDER BY start_us DESC LIMIT 1) AS end_us,
                (SELECT min(start_us) FROM levels WHERE run_id = runs.id) AS levels_start_us
            FROM runs"""
        start_us, end_us = self._query.bounds_us
        requested_sources = {source.casefold() for source in self._query.sources}
        for row in log.connection.execute(query, {"start_us": start_us, "end_us": end_us}):
            if row["start_us"] is None or (requested_sources and row["source"].casefold() not in requested_sources):
                continue
            key = row["box"], row["source"]
            run = _StoredRun(
                log,
                run_id=row["id"],
                start_us=row["start_us"],
                end_us=row["end_us"],
                levels_start_us=_NO_LIMIT_US if row["levels_start_us"] is None else row["levels_start_us"],
                clock_offset_us=row["clock_offset_us"],
            )
            self._runs[key][row["uid"]].append(run)
            self._models[key].add(row["model"])
            self._time_sources[key].add(row["time_source"])

    def _create_source(self, key: tuple[str, str]) -> SourceLog:
        runs = [part for copies in self._runs[key].values() for part in _deduplicate_run(copies)]
        since_us, until_us = self._query.bounds_us
        span_us = max(since_us, min(run.start_us for run in runs)), min(until_us, max(run.end_us for run in runs))
        exclusions = [each for each in self._exclusions.values() if (each.box, each.source) == key]
        exclusions.sort(key=lambda exclusion: exclusion.from_us)
        return SourceLog(
            *key,
            span_us=span_us,
            models=sorted(self._models[key]),
            time_sources=sorted(self._time_sources[key]),
            calibration=self._calibrations[key],
            exclusions=[each for each in exclusions if each.from_us < span_us[1] and each.to_us > span_us[0]],
            _corrections=[each for each in self._corrections.values() if (each.box, each.source) == key],
            _runs=runs,
        )

    @property
    def sources(self) -> list[tuple[str, str]]:
        """Each (box, source) with selected segments, sorted."""
        return list(self._sources)

    @property
    def span_us(self) -> tuple[int, int] | None:
        """The time range of the selected segments, or None if there are none."""
        spans_us = [source.span_us for source in self._sources.values()]
        if not spans_us:
            return None
        return min(start_us for start_us, _ in spans_us), max(end_us for _, end_us in spans_us)

    def get_source(self, box: str, source: str) -> SourceLog:
        return self._sources[box, source]

    def read_labels(self) -> list[str]:
        """Returns the sorted labels in the time range, including those of corrections."""
        since_us, until_us = self._query.bounds_us
        corrections = self._corrections.values()
        labels = {each.correct_label for each in corrections if each.from_us < until_us and each.to_us > since_us}
        query = f"SELECT DISTINCT label FROM segments WHERE {format_overlap_condition(since_us, until_us)}"
        for log in self._logs:
            with translate_sqlite_errors(log.path):
                labels.update(row["label"] for row in log.connection.execute(query))
        return sorted(labels - {GAP})

    def read_detection_labels(self) -> list[str]:
        """Returns the sorted labels of all detections in the logs, whatever their time."""
        return sorted(
            {label for log in self._logs for label in read_detection_labels(OpenLog(log.path, log.connection))}
        )
