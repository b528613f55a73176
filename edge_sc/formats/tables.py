"""Reads text files and delimited tables as editors and spreadsheets save them."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from edge_sc.errors import UserError

_DELIMITERS = ",;\t|"
_MAX_FILE_BYTES = 256 * 2**20
_MAX_TITLE_ROWS = 20  # non-empty rows that are searched for the header


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than {_MAX_FILE_BYTES >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')") from error


def _parse_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the stripped cells of each non-empty row."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _match_header(cells: list[str], required_columns: Sequence[Sequence[str]]) -> list[str] | None:
    """Returns the column keys, or None if `cells` lacks a required column."""
    keys = ["_".join(cell.lower().split()) for cell in cells]
    canonical_names = {}
    for names in required_columns:
        present_names = [name for name in names if name in keys]
        if not present_names:
            return None
        canonical_names[present_names[0]] = names[0]
    return [canonical_names.get(key, key) for key in keys]


def _read_body(
    path: Path, keys: list[str], header: list[str], rows: Iterator[tuple[int, list[str]]]
) -> list[tuple[int, dict[str, str]]]:
    for key, count in Counter(keys).items():
        if key and count > 1:
            raise UserError(f"{path} has two columns named {key!r}")
    table = []
    for line_number, cells in rows:
        if any(cells[len(keys) :]):
            raise UserError(f"{path}, line {line_number}: more cells than the header has; put such text in quotes")
        if cells != header:  # concatenated files repeat it
            padded_cells = cells + [""] * (len(keys) - len(cells))
            table.append((line_number, dict(zip(keys, padded_cells, strict=False))))
    return table


def read_table(path: Path, *required_columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Returns line numbers and rows, keyed by the header in lower case with `_` for spaces.

    Each of `required_columns` lists the accepted names of one column; its key is the first of them. The header is the
    first row that has all those columns, which also determines the delimiter.
    """
    text = read_text(path)
    try:
        for delimiter in _DELIMITERS:
            rows = _parse_rows(text, delimiter)
            for _, cells in islice(rows, _MAX_TITLE_ROWS):
                keys = _match_header(cells, required_columns)
                if keys is not None:
                    return _read_body(path, keys, cells, rows)
    except csv.Error as error:
        raise UserError(f"{path}: {error}") from error
    expected = " and ".join(repr(names[0]) for names in required_columns)
    raise UserError(f"{path} needs a header row with the columns {expected}")
