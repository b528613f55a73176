"""Opens several logs together, and decides which one supplies a run that more than one of them holds."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from edge_sc.scenelog.database import open_read_only, translate_sqlite_errors

_MIN_TIME_US = -(2**62)


@dataclass(frozen=True, eq=False)
class OpenLog:
    path: Path
    connection: sqlite3.Connection
    run_limits_us: dict[int, int] = field(default_factory=dict)  # by run id: another log supplies it from this time on

    def select_rows(self, statement: str, parameters: dict[str, object] | None = None) -> Iterator[sqlite3.Row]:
        """An error names this log, however many are open."""
        with translate_sqlite_errors(self.path):
            yield from self.connection.execute(statement, parameters or {})

    def get_partial_runs(self) -> list[tuple[int, int]]:
        """Returns the id and the limit of each run of which this log supplies only the beginning."""
        return [(run_id, limit_us) for run_id, limit_us in self.run_limits_us.items() if limit_us != _MIN_TIME_US]

    def format_run_condition(self) -> str:
        """SQL for the rows that no other log supplies."""
        if not self.run_limits_us:
            return "1"
        superseded_ids = [run_id for run_id, limit_us in self.run_limits_us.items() if limit_us == _MIN_TIME_US]
        conditions = [f"+run_id NOT IN ({', '.join(map(str, superseded_ids))})"]
        for run_id, limit_us in self.get_partial_runs():
            conditions.append(f"NOT (run_id = {run_id} AND start_us >= {limit_us})")
        return " AND ".join(conditions)

    def read_limited_spans_us(self) -> list[tuple[int, int]]:
        """Returns the start and end of each run that another log supplies, in whole or in part."""
        statement = f"""
            SELECT (SELECT min(start_us) FROM segments WHERE run_id = runs.id) AS start_us,
                (SELECT end_us FROM segments WHERE run_id = runs.id ORDER BY start_us DESC LIMIT 1) AS end_us
            FROM runs WHERE id IN ({", ".join(map(str, self.run_limits_us))}) AND start_us IS NOT NULL"""
        return [(row["start_us"], row["end_us"]) for row in self.select_rows(statement)]


@dataclass(frozen=True)
class _RunCopy:
    log: OpenLog
    run_id: int
    clock_offset_us: int
    clock_start_us: int  # on the run's monotonic clock, which a clock correction does not change
    clock_end_us: int
    reviewed_us: int


def _read_run_copy(log: OpenLog, uid: str) -> list[_RunCopy]:
    """Returns an empty list if the log has no segment of the run."""
    statement = """
        SELECT id AS run_id, clock_offset_us,
            (SELECT min(start_us) FROM segments WHERE run_id = runs.id) - clock_offset_us AS clock_start_us,
            (SELECT end_us FROM segments WHERE run_id = runs.id ORDER BY start_us DESC LIMIT 1)
                - clock_offset_us AS clock_end_us
        FROM runs WHERE uid = :uid AND clock_start_us IS NOT NULL"""
    (latest,) = log.select_rows("SELECT max(reviewed_us) AS reviewed_us FROM detections WHERE review IS NOT NULL")
    rows = log.select_rows(statement, {"uid": uid})
    return [_RunCopy(log, **row, reviewed_us=latest["reviewed_us"] or 0) for row in rows]


def _set_run_limits(logs: Sequence[OpenLog]) -> None:
    """The copy that ends last supplies the run; among equals, the one in the log that was reviewed last.

    Another copy supplies only what precedes it, as when a log was moved while live.
    """
    uids_by_log = {log: [row["uid"] for row in log.select_rows("SELECT uid FROM runs")] for log in logs}
    log_counts = Counter(uid for uids in uids_by_log.values() for uid in uids)
    copies_by_uid: dict[str, list[_RunCopy]] = defaultdict(list)
    for log, uids in uids_by_log.items():
        for uid in uids:
            if log_counts[uid] > 1:
                copies_by_uid[uid] += _read_run_copy(log, uid)
    for copies in filter(None, copies_by_uid.values()):
        copies.sort(key=lambda copy: (-copy.clock_end_us, -copy.reviewed_us))
        covered_from_us = copies[0].clock_start_us
        for copy in copies[1:]:
            is_superseded = copy.clock_start_us >= covered_from_us
            limit_us = _MIN_TIME_US if is_superseded else covered_from_us + copy.clock_offset_us
            copy.log.run_limits_us[copy.run_id] = limit_us
            covered_from_us = min(covered_from_us, copy.clock_start_us)


@contextmanager
def open_logs(paths: Sequence[Path]) -> Iterator[list[OpenLog]]:
    """Opens the logs read-only."""
    with ExitStack() as stack:
        logs = [OpenLog(path, stack.enter_context(open_read_only(path))) for path in paths]
        if len(logs) > 1:
            _set_run_limits(logs)
        yield logs
