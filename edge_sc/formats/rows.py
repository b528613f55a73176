"""Streams result rows as a table, JSON Lines or CSV."""

import csv
import json
import sys
import threading
from collections.abc import Mapping
from datetime import datetime, tzinfo
from enum import Enum
from typing import TextIO

from edge_sc.formats.json_values import to_json_value

LOG_TABLE_WIDTHS = {"start": 21, "end": 21, "label": 14, "confidence": 0, "laeq_db": 0, "level_unit": 0, "source": 0}
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_NOTE_PREFIXES = {"cause": "", "corrected_label": "corrected to "}  # keys that a table shows in parentheses


class Format(str, Enum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"
    raven = "raven"
    audacity = "audacity"
    dcase = "dcase"


ANNOTATION_FORMATS = (Format.raven, Format.audacity, Format.dcase)


def escape_control_characters(text: str) -> str:
    """Prevents a file name or a label from sending escape sequences to the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def escape_formula(value: object) -> object:
    """Prefixes `'` to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_PREFIXES) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value


def _format_table_cell(value: object, width: int, zone: tzinfo | None) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone(zone):%Y-%m-%d %H:%M:%S.%f}"[:-5].ljust(width)
    if isinstance(value, bool):
        return ("yes" if value else "").rjust(width)
    if isinstance(value, float):
        return f"{value:>{width}.2f}"
    if isinstance(value, int):
        return f"{value:>{width}}"
    return escape_control_characters(str(value or "")).ljust(width)


class _NewlineWriter:
    """Ends CSV rows with LF. `csv.writer` gets CRLF, because Python 3.10 quotes a lone CR only then."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, line: str) -> None:
        self._file.write(line[:-2] + "\n")


class RowPrinter:
    """`table_widths` selects the table's columns; JSON Lines and CSV have every key. `live` flushes each row."""

    def __init__(
        self,
        output_format: Format,
        table_widths: Mapping[str, int],
        live: bool = False,
        zone: tzinfo | None = None,
        file: TextIO | None = None,
    ) -> None:
        self._file = file or sys.stdout
        self._format = Format(output_format)
        self._is_live = live
        self._zone = zone
        self._widths = {name: max(width, len(name)) for name, width in table_widths.items()}
        self._csv_writer = csv.writer(_NewlineWriter(self._file), lineterminator="\r\n")
        self._has_header = False
        self._lock = threading.Lock()

    def print_row(self, row: Mapping[str, object]) -> None:
        with self._lock:
            if self._format is Format.table:
                self._print_table_row(row)
            elif self._format is Format.csv:
                self._print_csv_row(row)
            else:
                print(json.dumps(to_json_value(row, self._zone), ensure_ascii=False), file=self._file)
            self._has_header = True
            if self._is_live:
                self._file.flush()

    def _print_table_row(self, row: Mapping[str, object]) -> None:
        if not self._has_header:
            headers = (
                name.rjust(width) if isinstance(row[name], int | float) else name.ljust(width)
                for name, width in self._widths.items()
            )
            print("  ".join(headers).rstrip(), file=self._file)
        cells = [_format_table_cell(row[name], width, self._zone) for name, width in self._widths.items()]
        for key, prefix in _NOTE_PREFIXES.items():
            if row.get(key):
                cells.append(f"({prefix}{escape_control_characters(str(row[key]))})")
        print("  ".join(cells).rstrip(), file=self._file)

    def _print_csv_row(self, row: Mapping[str, object]) -> None:
        cells: dict[str, object] = {}
        for key, value in row.items():
            json_value = to_json_value(value, self._zone)
            if isinstance(json_value, dict):  # `scores` becomes the columns score:rain, score:dog, ...
                cells |= {f"{key.removesuffix('s')}:{name}": item for name, item in json_value.items()}
            else:
                cells[key] = json_value
        if not self._has_header:
            self._csv_writer.writerow(cells)
        self._csv_writer.writerow(map(escape_formula, cells.values()))
