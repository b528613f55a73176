"""Queries that return detections from one or several logs, with calibrated levels."""

import heapq
import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from itertools import islice
from pathlib import Path

from edge_sc.scenelog.calibrations import CALIBRATED, RELATIVE, CalibrationLookup, read_calibrations
from edge_sc.scenelog.database import escape_surrogates, from_us, open_read_only, translate_sqlite_errors
from edge_sc.scenelog.reader import LogQuery, format_overlap_condition
from edge_sc.scenelog.reviews import CONFIRMED, RELABELLED, UNREVIEWED
from edge_sc.scenelog.run_copies import OpenLog, open_logs
from edge_sc.scenelog.schema import DAY_US

EFFECTIVE_LABEL_SQL = "ifnull(corrected_label, label)"
_COLUMNS = "detections.*, box, source, model, file, clock_offset_us"
_MAX_SORTED_RANGE_US = 7 * DAY_US


@dataclass(frozen=True)
class DetectionRow:
    """A detection as `edge-sc log --detections` prints it. The field names are public."""

    id: str
    box: str
    source: str
    start: datetime
    end: datetime
    label: str  # the model's
    confidence: float
    laeq_db: float | None
    lafmax_db: float | None
    duration_s: float
    sel_db: float | None  # sound exposure level, re 1 s
    residual_db: float | None
    impulse_count: int | None
    level_unit: str | None
    clipped: bool | None
    open: bool  # whether the sound is still going on
    clip: str | None
    clip_withheld: str | None
    review: str | None
    corrected_label: str | None
    model: str
    file: str | None
    file_offset_s: float | None  # of the onset in `file`

    @property
    def effective_label(self) -> str:
        return self.corrected_label or self.label


@dataclass(frozen=True)
class DetectionQuery(LogQuery):
    """`labels` and `text` are compared with the corrected label where there is one, and else with the model's."""

    min_confidence: float | None = None
    max_confidence: float | None = None
    reviews: Collection[str] = field(default=(UNREVIEWED, CONFIRMED, RELABELLED))  # from `REVIEW_STATES`
    boxes: Sequence[str] = ()
    ids: Sequence[str] = ()
    has_audio: bool = False  # only those with a clip, or in a recording


class DetectionOrder(Enum):
    """The values are the sort column and whether the order is descending."""

    OLDEST = ("start_us", False)
    NEWEST = ("start_us", True)
    LEAST_CONFIDENT = ("confidence", False)
    MOST_CONFIDENT = ("confidence", True)


def to_detection_query(query: LogQuery | None, **fields: object) -> DetectionQuery:
    """Returns `query` with `fields` added or replaced."""
    return DetectionQuery(**(vars(query or LogQuery()) | fields))  # type: ignore[arg-type]


def _fold_names(names: Sequence[str]) -> set[str]:
    return {escape_surrogates(name).casefold() for name in names}


def read_detection_labels(log: OpenLog) -> list[str]:
    """Returns the distinct effective labels, with one index lookup for each."""
    statement = f"""
        WITH RECURSIVE labels (name) AS (
            SELECT min({EFFECTIVE_LABEL_SQL}) FROM detections
            UNION ALL
            SELECT (SELECT min({EFFECTIVE_LABEL_SQL}) FROM detections WHERE {EFFECTIVE_LABEL_SQL} > name)
            FROM labels WHERE name IS NOT NULL)
        SELECT name FROM labels WHERE name IS NOT NULL"""
    return [row["name"] for row in log.select_rows(statement)]


def _match_labels(log: OpenLog, names: Sequence[str]) -> list[str]:
    folded_names = _fold_names(names)
    return [label for label in read_detection_labels(log) if label.casefold() in folded_names]


def is_source_selected(key: tuple[str, str], boxes: Sequence[str], sources: Sequence[str]) -> bool:
    """`key` is a box and a source. Names ignore case, and an empty list matches everything."""
    box, source = key
    is_box_selected = not boxes or box.casefold() in _fold_names(boxes)
    return is_box_selected and (not sources or source.casefold() in _fold_names(sources))


def match_run_ids(log: OpenLog, boxes: Sequence[str], sources: Sequence[str]) -> list[int]:
    run_ids = []
    for row in log.select_rows("SELECT box, source, json_group_array(id) AS ids FROM runs GROUP BY box, source"):
        if is_source_selected((row["box"], row["source"]), boxes, sources):
            run_ids += json.loads(row["ids"])
    return run_ids


def build_detection_filter(log: OpenLog, query: DetectionQuery) -> tuple[str, dict[str, object]]:
    """Returns a condition on the `detections` table alone, and its parameters."""
    conditions = [format_overlap_condition(*query.bounds_us, table="detections"), log.format_run_condition()]
    parameters: dict[str, object] = {}

    def add_list_condition(expression: str, name: str, values: Collection[object]) -> None:
        parameters.update({f"{name}_{index}": value for index, value in enumerate(values)})
        conditions.append(f"{expression} IN ({', '.join(f':{name}_{index}' for index in range(len(values)))})")

    if UNREVIEWED in query.reviews:
        add_list_condition(f"ifnull(review, '{UNREVIEWED}')", "review", query.reviews)
    else:
        add_list_condition("review", "review", query.reviews)
    if query.labels:
        add_list_condition(EFFECTIVE_LABEL_SQL, "label", _match_labels(log, query.labels))
    if query.sources or query.boxes:
        run_ids = match_run_ids(log, query.boxes, query.sources)
        conditions.append(f"+run_id IN ({', '.join(map(str, run_ids))})")
    if query.ids:
        conditions.append("detections.uid IN (SELECT value FROM json_each(:ids))")
        parameters["ids"] = json.dumps([escape_surrogates(uid) for uid in query.ids])
    if query.min_confidence is not None:
        conditions.append("confidence >= :min_confidence")
        parameters["min_confidence"] = query.min_confidence
    if query.max_confidence is not None:
        conditions.append("confidence <= :max_confidence")
        parameters["max_confidence"] = query.max_confidence
    if query.has_audio:
        has_recordings = any(log.select_rows("SELECT 1 FROM recordings LIMIT 1"))
        is_recording = " OR +run_id IN (SELECT run_id FROM recordings)" if has_recordings else ""
        conditions.append(f"(clip IS NOT NULL{is_recording})")
    if query.text:
        conditions.append(
            f"""(instr(lower({EFFECTIVE_LABEL_SQL}), lower(:text))
                OR run_id IN (SELECT id FROM runs WHERE instr(lower(source), lower(:text))))"""
        )
        parameters["text"] = escape_surrogates(query.text)
    return " AND ".join(conditions), parameters


def read_calibration_lookup(logs: Sequence[OpenLog]) -> CalibrationLookup:
    calibrations = []
    for log in logs:
        with translate_sqlite_errors(log.path):
            calibrations.append(read_calibrations(log.connection))
    return CalibrationLookup(*calibrations)


def _create_detection_row(row: sqlite3.Row, calibrations: CalibrationLookup) -> DetectionRow:
    offset_db = calibrations[row["box"], row["source"]].get_offset_db(row["start_us"])
    level_unit = RELATIVE if offset_db is None else CALIBRATED

    def calibrate_level(column: str) -> float | None:
        return None if row[column] is None else round(row[column] + (offset_db or 0), 2)

    return DetectionRow(
        id=row["uid"],
        box=row["box"],
        source=row["source"],
        start=from_us(row["start_us"]),
        end=from_us(row["end_us"]),
        label=row["label"],
        confidence=row["confidence"],
        laeq_db=calibrate_level("laeq_dbfs"),
        lafmax_db=calibrate_level("lafmax_dbfs"),
        duration_s=(row["end_us"] - row["start_us"]) / 1e6,
        sel_db=calibrate_level("exposure_dbfs"),
        residual_db=calibrate_level("residual_dbfs"),
        impulse_count=row["impulse_count"],
        level_unit=None if row["laeq_dbfs"] is None else level_unit,
        clipped=None if row["clipped"] is None else bool(row["clipped"]),
        open=bool(row["open"]),
        clip=row["clip"],
        clip_withheld=row["clip_withheld"],
        review=row["review"],
        corrected_label=row["corrected_label"],
        model=row["model"],
        file=row["file"],
        file_offset_s=None if row["file"] is None else (row["start_us"] - row["clock_offset_us"]) / 1e6,
    )


def _format_index_hint(query: DetectionQuery, sort_column: str) -> str:
    """SQLite prefers the index on time, and would sort all the rows of a long range by confidence."""
    since_us, until_us = query.bounds_us
    is_selective = query.labels or query.ids or query.has_audio or UNREVIEWED not in query.reviews
    is_long_range = until_us - since_us > _MAX_SORTED_RANGE_US
    uses_hint = sort_column == "confidence" and is_long_range and not is_selective
    return "INDEXED BY detections_by_confidence" if uses_hint else ""


def select_detections(
    logs: Sequence[OpenLog],
    query: DetectionQuery,
    order: DetectionOrder = DetectionOrder.OLDEST,
    limit: int | None = None,
    offset: int = 0,
) -> Iterator[DetectionRow]:
    """Yields the detections of `logs`, which `open_logs` returned, merged in `order`."""
    sort_column, is_descending = order.value
    sort_columns = list(dict.fromkeys([sort_column, "start_us", "id"]))
    ordering = ", ".join(f"detections.{column} {'DESC' if is_descending else 'ASC'}" for column in sort_columns)
    end_index = None if limit is None else offset + limit
    cursors = []
    for log in logs:
        condition, parameters = build_detection_filter(log, query)
        statement = f"""
            SELECT {_COLUMNS} FROM detections {_format_index_hint(query, sort_column)}
                CROSS JOIN runs ON runs.id = run_id
            WHERE {condition} ORDER BY {ordering} LIMIT {-1 if end_index is None else end_index}"""
        cursors.append(log.select_rows(statement, parameters))
    calibrations = read_calibration_lookup(logs)
    rows = heapq.merge(*cursors, key=lambda row: (row[sort_column], row["start_us"]), reverse=is_descending)
    for row in islice(rows, offset, end_index):
        yield _create_detection_row(row, calibrations)


def read_detections(
    paths: Path | Sequence[Path], query: LogQuery | None = None, latest: int | None = None
) -> Iterator[DetectionRow]:
    """Yields detections ordered by onset. With `latest`, only that many from the end.

    Rejected detections are left out, unless `query` is a `DetectionQuery` whose `reviews` include them.
    """
    with open_logs([paths] if isinstance(paths, Path) else paths) as logs:
        if latest is None:
            yield from select_detections(logs, to_detection_query(query))
        else:
            yield from reversed(list(select_detections(logs, to_detection_query(query), DetectionOrder.NEWEST, latest)))


def read_detections_by_id(connection: sqlite3.Connection, ids: Sequence[str]) -> dict[str, DetectionRow]:
    """Returns the detections that exist, rejected ones included, ordered by onset."""
    statement = f"""
        SELECT {_COLUMNS} FROM detections CROSS JOIN runs ON runs.id = run_id
        WHERE detections.uid IN (SELECT value FROM json_each(?)) ORDER BY start_us"""
    calibrations = CalibrationLookup(read_calibrations(connection))
    rows = connection.execute(statement, (json.dumps(list(ids)),))
    return {row["uid"]: _create_detection_row(row, calibrations) for row in rows}


def read_recording_directory(path: Path, uid: str) -> Path | None:
    """Returns the directory of the recording that has the detection, or None if the log has no such recording."""
    statement = "SELECT directory FROM detections JOIN recordings USING (run_id) WHERE uid = ?"
    with open_read_only(path) as connection:
        row = connection.execute(statement, (uid,)).fetchone()
    return Path(row["directory"]) if row else None
