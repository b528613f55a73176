import csv
import io
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from edge_sc.formats.rows import Format, RowPrinter

TEXTS = st.text(st.characters(exclude_characters="\0", codec="utf-8") | st.sampled_from('=+-@\t\r\n ,"\x1b'))


def render_row(output_format, row):
    file = io.StringIO()
    RowPrinter(output_format, dict.fromkeys(row, 0), file=file).print_row(row)
    return file.getvalue()


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\n=1", "\t1", "\r1"])
def test_csv_escapes_formulas_but_not_negative_numbers(text):
    _, cells = csv.reader(io.StringIO(render_row(Format.csv, {"label": text, "laeq_db": -30.5})))
    assert cells == [f"'{text}", "-30.5"]


@given(TEXTS)
@example("a\r=1")
def test_text_round_trips_in_every_format(text):
    row = {"label": text, "count": 1}
    _, (cell, _) = csv.reader(io.StringIO(render_row(Format.csv, row), newline=""))
    assert cell in (text, f"'{text}")
    assert json.loads(render_row(Format.jsonl, row)) == row
    _, line = render_row(Format.table, row).splitlines()
    assert line.isprintable()


def test_csv_expands_mapping_into_columns():
    assert render_row(Format.csv, {"scores": {"dog": 0.25, "cat": 0.75}}) == "score:dog,score:cat\n0.25,0.75\n"


def test_non_finite_number_is_json_null():
    assert render_row(Format.jsonl, {"a": float("nan"), "b": float("-inf")}) == '{"a": null, "b": null}\n'
