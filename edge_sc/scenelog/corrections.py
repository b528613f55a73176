"""Labels that a user assigned to time spans. The stored segments keep the model's labels."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

from edge_sc.scenelog.database import insert_row, open_transaction


@dataclass(frozen=True)
class Correction:
    uid: str
    box: str
    source: str
    from_us: int
    to_us: int
    correct_label: str


def read_corrections(connection: sqlite3.Connection) -> list[Correction]:
    """Returns all corrections, oldest first."""
    query = "SELECT uid, box, source, from_us, to_us, correct_label FROM corrections ORDER BY rowid"
    return [Correction(**row) for row in connection.execute(query)]


def add_correction(path: Path, uid: str, box: str, source: str, span_s: tuple[float, float], label: str) -> None:
    """`span_s` is the start and end in seconds since 1970."""
    start_s, end_s = span_s
    correction = Correction(uid, box, source, round(start_s * 1e6), round(end_s * 1e6), label)
    with open_transaction(path) as connection:
        insert_row(connection, "corrections", vars(correction))


def remove_correction(path: Path, uid: str) -> None:
    if path.exists():
        with open_transaction(path) as connection:
            connection.execute("DELETE FROM corrections WHERE uid = ?", (uid,))
