"""Exported tables, read back with independent libraries."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from engine.table import Table
from service.exports import export_table, write_json_rows
from tests.support.tables import get_table_values, parse_columns

COLUMN_VALUES = {
    "x": [0.1 + 0.2, None, -1e-300],
    "n": [1, -2, None],
    "label": ['a,"b"\nc', None, "é;\t."],
    "flag": [True, False, None],
}
TIMES = np.array(["2024-01-31T10:00:00.25", "NaT", "1960-01-01"], "datetime64[us]")
TABLE = Table.of(COLUMN_VALUES | {"at": TIMES})


def export_bytes(table, format):
    return b"".join(export_table(table, format)[0])


def export_csv_rows(table, **dialect):
    return list(csv.reader(io.StringIO(export_bytes(table, "csv").decode(), newline=""), **dialect))


@pytest.mark.parametrize("format", ["csv", "json", "parquet"])
def test_export_round_trips_through_upload(format):
    flags = {"flag": ["true", "false", None]} if format == "csv" else {}
    assert parse_columns(export_bytes(TABLE, format)) == get_table_values(TABLE) | flags


def test_parquet_keeps_types():
    table = parquet.read_table(pa.BufferReader(export_bytes(TABLE, "parquet")), use_threads=False)
    assert table.select(list(COLUMN_VALUES)).to_pydict() == COLUMN_VALUES
    assert [str(arrow_type) for arrow_type in table.schema.types] == [
        "double",
        "int64",
        "string",
        "bool",
        "timestamp[us]",
    ]


@pytest.mark.parametrize("repeats", [1, 400])
def test_json_rows_match_table_values(repeats):
    table = Table.of({name: column_values * repeats for name, column_values in COLUMN_VALUES.items()})
    expected = [
        dict(zip(COLUMN_VALUES, row, strict=True)) for row in zip(*COLUMN_VALUES.values(), strict=True)
    ]
    assert json.loads(b"".join(write_json_rows(table))) == expected * repeats


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1"])
def test_csv_export_escapes_formulas_in_names_and_labels(text):
    assert export_csv_rows(Table.of({text: [text], "x": [-1.5]})) == [["'" + text, "x"], ["'" + text, "-1.5"]]


def test_csv_export_does_not_escape_non_formulas():
    labels = ["-1", "+2.5", "-", "a=b"]
    assert [row[0] for row in export_csv_rows(Table.of({"label": labels}))[1:]] == labels


def test_csv_export_keeps_missing_row_of_single_column():
    assert export_csv_rows(Table.of({"x": [1, None, 2]})) == [["x"], ["1"], [""], ["2"]]
