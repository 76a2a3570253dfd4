"""The column types that a format declares are respected, at upload and for new rows."""

import datetime as dt
import io
from dataclasses import replace

import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from engine.errors import InputError
from engine.table import Table
from service.ingest import IngestLimits, TooLarge, read_dataset_rows, read_new_file, read_rows
from tests.support.tables import (
    get_column_types,
    get_finding_codes,
    get_parse_error,
    get_table_values,
    parse_columns,
    parse_file,
)


def get_model_inputs(parsed):
    return [(column.name, column.type) for column in parsed.table.columns]


def parse_new_row(trained, **cells):
    inputs = [model_input for model_input in get_model_inputs(trained) if model_input[0] in cells]
    return {
        name: cell
        for name, (cell,) in get_table_values(read_rows([cells], inputs, trained.read_as).table).items()
    }


def assert_training_file_round_trips(content):
    training = parse_file(content)
    on_local_clock = [
        replace(column, values=column.local_values, utc_offsets=None) for column in training.table.columns
    ]
    by_file = read_new_file(content, IngestLimits(), get_model_inputs(training), training.read_as)
    by_dataset = read_dataset_rows(
        training.table, training.read_as, get_model_inputs(training), training.read_as
    )
    assert (
        get_table_values(by_file.table)
        == get_table_values(by_dataset.table)
        == get_table_values(Table(on_local_clock, training.table.n_rows))
    )


def test_pandas_parquet_types_are_preserved():
    content = pd.DataFrame(
        {
            "version": ["3.10", "3.1", None],
            "note": ["NA", "null", ""],
            "region": pd.Categorical(["NA", "na", None], ["NA", "na", "unused"]),
            "store": pd.Categorical([1, 2, 1]),
            "count": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "at": pd.to_datetime(["2024-01-01 12:00", None, "2024-07-01 12:00"]).tz_localize("Europe/Paris"),
            "took": pd.to_timedelta(["1h", None, "90s"]),
            "day": ["2024-01-31", None, "2024-02-01"],
            "unclear": ["03/04/2024", "05/06/2024", None],
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "band": pd.arrays.IntervalArray.from_tuples([(0, 4), (4, 10), (4, 10)]),
        }
    ).to_parquet()
    assert parse_columns(content) == {
        "version": ["3.10", "3.1", None],
        "note": ["NA", "null", None],
        "region": ["NA", "na", None],
        "store": ["1", "2", "1"],
        "count": [1, None, 3],
        "flag": [True, None, False],
        "at": ["2024-01-01T12:00:00+01:00", None, "2024-07-01T12:00:00+02:00"],
        "took": [3600, None, 90],
        "day": ["2024-01-31", None, "2024-02-01"],
        "unclear": ["03/04/2024", "05/06/2024", None],
        "month": ["2024-01-01", "2024-02-01", "2024-03-01"],
        "band.left": [0, 4, 4],
        "band.right": [4, 10, 10],
    }
    assert get_column_types(parse_file(content))[8:10] == ["datetime", "category"]
    assert parse_columns(content, types="version:number", missing="null")["version"] == [3.1, 3.1, None]
    assert parse_new_row(parse_file(content), region="NA", took="1:30:00") == {"region": "NA", "took": 5400}
    assert_training_file_round_trips(content)


def test_polars_parquet_types_are_preserved():
    frame = pl.DataFrame(
        {
            "size": pl.Series(["NA", "2", None], dtype=pl.Enum(["2", "NA"])),
            "kind": pl.Series(["1", "01", "1"], dtype=pl.Categorical),
            "day": [dt.date(2024, 1, 31), None, dt.date(1900, 1, 1)],
            "whole": pl.Series([1, 2, None], dtype=pl.Decimal(10, 0)),
            "took": [dt.timedelta(days=1), None, dt.timedelta(0)],
        }
    )
    frame.write_parquet(buffer := io.BytesIO())
    assert parse_columns(buffer.getvalue(), missing="1900-01-01") == {
        "size": ["NA", "2", None],
        "kind": ["1", "01", "1"],
        "day": ["2024-01-31", None, None],
        "whole": [1, 2, None],
        "took": [86_400, None, 0],
    }


def test_numbers_stored_as_strings_produce_finding():
    parsed = parse_file(pd.DataFrame({"x": [f"{n}.5" for n in range(50)]}).to_parquet())
    assert (get_column_types(parsed), get_finding_codes(parsed)) == (["category"], ["numbers_as_text"])


ARFF_HEADER = (
    "@relation r\n@attribute c {EU,NA,'?'} % regions\n@attribute t string\n"
    "@attribute x real\n@attribute d date 'MM/dd/yyyy HH'\n@data\n"
)


@pytest.mark.parametrize(
    "rows",
    [
        """NA,'a\\nb, 5%',4.100,'03/04/2024 05' % it's first\n'?', "it's",567,?\n?,?,?,?\n""",
        """{0 NA,1 'a\\nb, 5%',2 4.100,3 '03/04/2024 05'} % first\n{0 '?',1 "it's",2 567,3 ?}\n{0 ?,2 ?}\n""",
    ],
)
def test_arff_declared_types_are_respected(rows):
    assert parse_columns(ARFF_HEADER + rows) == {
        "c": ["NA", "?", None],
        "t": ["a\nb, 5%", "it's", None],
        "x": [4.1, 567, None],
        "d": ["2024-03-04T05:00:00", None, None],
    }
    assert parse_new_row(parse_file(ARFF_HEADER + rows), d="01/02/2024 00") == {"d": "2024-01-02"}
    assert_training_file_round_trips((ARFF_HEADER + rows).encode())


def build_sheet(cells, number_format=None):
    """Return a workbook with `cells` in one column, `x`, that does not start at A1."""
    book = openpyxl.Workbook()
    for row, value in enumerate(["x", *cells], 2):
        cell = book.active.cell(row, 3, value)
        cell.data_type = "e" if str(value).startswith("#") else cell.data_type
        cell.number_format = number_format or cell.number_format
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("hours", [[20, 25, 30], [1, 2, 3], [30, 2000, 48]])
def test_excel_durations_are_seconds(hours):
    parsed = parse_file(build_sheet([dt.timedelta(hours=hour_count) for hour_count in hours]))
    assert (get_table_values(parsed.table), get_finding_codes(parsed)) == (
        {"x": [3600 * hour_count for hour_count in hours]},
        ["durations"],
    )
    assert parse_new_row(parsed, x="25:30:00") == {"x": 91_800}


def test_newer_excel_errors_are_missing_values():
    assert parse_columns(build_sheet([1, "#SPILL!", 2, "#CALC!", 3])) == {"x": [1, 2, 3]}


def test_percentages_convert_between_sheet_and_text():
    in_sheet, in_text = build_sheet([0.12, 0.5], "0.0%"), b"x\n12%\n50%\n"
    for trained, content, expected in (in_sheet, in_text, [0.12, 0.5]), (in_text, in_sheet, [12, 50]):
        training, new = parse_file(trained), parse_file(content)
        by_file = read_new_file(content, IngestLimits(), get_model_inputs(training), training.read_as)
        by_dataset = read_dataset_rows(new.table, new.read_as, get_model_inputs(training), training.read_as)
        assert get_table_values(by_file.table) == get_table_values(by_dataset.table) == {"x": expected}
    assert (
        parse_new_row(parse_file(in_sheet), x="12%")
        == parse_new_row(parse_file(in_sheet), x=0.12)
        == {"x": 0.12}
    )
    with pytest.raises(InputError, match="without a unit"):
        parse_new_row(parse_file(build_sheet([12, 50], '0"%"')), x="12%")


SURVEY = pd.DataFrame(
    {"sex": [1, 2, None], "trust": [1.0, 4, 7], "code": ["NA", "01", ""], "day": [dt.date(2024, 1, 31)] * 3}
)
LABELS = {"sex": {1: "male", 2: "female"}, "trust": {1: "none", 7: "full"}}


@pytest.mark.parametrize("format", ["sav", "dta", "xpt"])
def test_statistical_formats_preserve_values_and_labels(tmp_path, format):
    path = tmp_path / "survey"
    if format == "xpt":
        pyreadstat.write_xport(SURVEY, path)
    else:
        getattr(pyreadstat, f"write_{format}")(SURVEY, path, variable_value_labels=LABELS)
    content = path.read_bytes()
    parsed = parse_file(content)
    assert get_table_values(parsed.table) == {
        "sex": [1, 2, None] if format == "xpt" else ["male", "female", None],
        "trust": [1, 4, 7],
        "code": ["NA", "01", None],
        "day": ["2024-01-31"] * 3,
    }
    assert (parsed.read_as.format, get_finding_codes(parsed)) == (
        format,
        [] if format == "xpt" else ["partly_labelled"],
    )
    assert parse_new_row(parsed, sex=2) == {"sex": 2 if format == "xpt" else "female"}
    assert_training_file_round_trips(content)
    assert "cannot be read" in get_parse_error(content[:150])
    with pytest.raises(TooLarge, match="max_rows"):
        parse_file(content, IngestLimits(max_rows=2))


def test_file_that_crashes_readstat_is_rejected(tmp_path):
    pyreadstat.write_sav(SURVEY, tmp_path / "a", variable_value_labels=LABELS)
    labels_of_variable = b"\4\0\0\0\1\0\0\0%c\0\0\0"
    content = (tmp_path / "a").read_bytes().replace(labels_of_variable % 1, labels_of_variable % 0)
    assert "cannot be read" in get_parse_error(content)


def test_user_defined_missing_values_are_missing(tmp_path):
    frame = pd.DataFrame({"age": [30.0, 999, 41], "vote": [1.0, 9, 2]})
    labels = {"age": {999: "refused"}, "vote": {1: "yes", 2: "no", 9: "refused"}}
    pyreadstat.write_sav(
        frame, tmp_path / "a", variable_value_labels=labels, missing_ranges={"age": [999], "vote": [9]}
    )
    parsed = parse_file((tmp_path / "a").read_bytes())
    assert (get_table_values(parsed.table), get_finding_codes(parsed)) == (
        {"age": [30, None, 41], "vote": ["yes", None, "no"]},
        [],
    )
    assert (
        parse_new_row(parsed, age=999, vote=9)
        == parse_new_row(parsed, age=None, vote="refused")
        == {"age": None, "vote": None}
    )


def test_fully_labeled_new_rows_stay_numeric(tmp_path):
    for name, rows in ("all", SURVEY), ("ends", SURVEY.iloc[[0, 2]]):
        pyreadstat.write_sav(
            rows[["trust"]], tmp_path / name, variable_value_labels={"trust": LABELS["trust"]}
        )
    training, content = parse_file((tmp_path / "all").read_bytes()), (tmp_path / "ends").read_bytes()
    assert get_table_values(
        read_new_file(content, IngestLimits(), get_model_inputs(training), training.read_as).table
    ) == {"trust": [1, 7]}
