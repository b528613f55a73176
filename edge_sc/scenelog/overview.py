"""What a set of logs holds: sources, labels and the time span."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge_sc.scenelog.database import MIN_VALID_TIME_US
from edge_sc.scenelog.detections import read_detection_labels
from edge_sc.scenelog.run_copies import OpenLog
from edge_sc.scenelog.slot_series import SourceKey


@dataclass(frozen=True)
class LogOverview:
    sources: list[SourceKey]
    detection_labels: list[str]
    start_us: int | None  # None without segments. Times from a clock that was never set count only if all are such
    end_us: int | None


def read_overview(logs: Sequence[OpenLog]) -> LogOverview:
    """The time taken does not depend on the number of segments or detections."""
    sources = set()
    labels = set()
    starts_us = []
    ends_us = []
    span_statement = f"""
        SELECT ifnull((SELECT min(start_us) FROM segments WHERE start_us >= {MIN_VALID_TIME_US}),
                (SELECT min(start_us) FROM segments)) AS first_us,
            (SELECT max(end_us) FROM (SELECT end_us FROM segments ORDER BY start_us DESC LIMIT 1000)) AS last_us
        WHERE first_us IS NOT NULL"""
    for log in logs:
        sources |= {(row["box"], row["source"]) for row in log.select_rows("SELECT DISTINCT box, source FROM runs")}
        labels.update(read_detection_labels(log))
        for row in log.select_rows(span_statement):
            starts_us.append(row["first_us"])
            ends_us.append(row["last_us"])
    return LogOverview(sorted(sources), sorted(labels), min(starts_us, default=None), max(ends_us, default=None))
