"""Periods that a user marked to be left out of levels and shares. The stored levels are unchanged."""

import sqlite3
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from edge_sc.errors import UserError
from edge_sc.labels import normalize_label
from edge_sc.scenelog.database import escape_surrogates, insert_row, open_read_only, open_transaction
from edge_sc.scenelog.reader import LogQuery, read_source_names
from edge_sc.scenelog.records import create_uid

SHORT_ID_LENGTH = 8  # the characters of `uid` that are shown
DEFAULT_REASON = "marked"
CALIBRATOR_REASON = "calibrator tone"
CALIBRATOR_MARGIN_US = 10 * 10**6  # for the handling noise of fitting and removing it


@dataclass(frozen=True)
class Exclusion:
    uid: str
    box: str
    source: str
    from_us: int
    to_us: int
    reason: str


def read_exclusions(connection: sqlite3.Connection) -> list[Exclusion]:
    """Returns all exclusions, ordered by start time."""
    query = "SELECT uid, box, source, from_us, to_us, reason FROM exclusions ORDER BY from_us, rowid"
    return [Exclusion(**row) for row in connection.execute(query)]


def _is_selected(name: str, requested_names: Sequence[str]) -> bool:
    return not requested_names or name.casefold() in {escape_surrogates(each).casefold() for each in requested_names}


def list_exclusions(path: Path, boxes: Sequence[str] = (), sources: Sequence[str] = ()) -> list[Exclusion]:
    with open_read_only(path) as connection:
        exclusions = read_exclusions(connection)
    return [each for each in exclusions if _is_selected(each.box, boxes) and _is_selected(each.source, sources)]


def add_exclusions(path: Path, exclusions: Sequence[Exclusion]) -> None:
    with open_transaction(path) as connection:
        for exclusion in exclusions:
            insert_row(connection, "exclusions", asdict(exclusion))


def mark_period(path: Path, query: LogQuery, boxes: Sequence[str], reason: str) -> list[Exclusion]:
    """Adds an exclusion over the time range of `query` for each selected source of the log, and returns them."""
    all_keys = read_source_names(path)
    keys = [key for key in all_keys if _is_selected(key[0], boxes) and _is_selected(key[1], query.sources)]
    unknown_names = [
        name
        for column, names in enumerate([boxes, query.sources])
        for name in names
        if not any(_is_selected(key[column], [name]) for key in keys)
    ]
    if unknown_names or not keys:
        listing = ", ".join(f"--box {box!r} --source {source!r}" for box, source in all_keys)
        raise UserError(f"{path} has no such source; choose from: {listing}" if listing else f"{path} is empty")
    reason = escape_surrogates(normalize_label(reason)) or DEFAULT_REASON
    exclusions = [Exclusion(create_uid(), *key, *query.bounds_us, reason) for key in keys]
    add_exclusions(path, exclusions)
    return exclusions


def remove_exclusions(path: Path, ids: Sequence[str]) -> list[Exclusion]:
    """Removes and returns the exclusions with these short ids. If one of `ids` is unknown, none is removed."""
    by_id = {exclusion.uid[:SHORT_ID_LENGTH]: exclusion for exclusion in list_exclusions(path)}
    short_ids = list(dict.fromkeys(each.strip().lower() for each in ids))
    for short_id in short_ids:
        if short_id not in by_id:
            raise UserError(f"no marked period has the id {short_id!r}; `edge-sc exclude` lists them")
    with open_transaction(path) as connection:
        connection.executemany("DELETE FROM exclusions WHERE uid = ?", [(by_id[each].uid,) for each in short_ids])
    return [by_id[short_id] for short_id in short_ids]
