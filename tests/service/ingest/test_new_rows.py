"""New rows from JSON, a file or a dataset are parsed by the rules of the training columns."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from engine.data.new_rows import LevelIndex, read_table_features
from engine.data.raw_features import RawFeatures
from engine.errors import InputError
from service.ingest import (
    FileOptions,
    IngestLimits,
    ReadAs,
    load_read_as,
    read_dataset_rows,
    read_new_file,
    read_rows,
)
from tests.support.tables import get_table_values, parse_columns, parse_file

INPUTS = [("Price", "number"), ("city", "category"), ("day", "datetime")]
ROW = {"Price": 1, "city": "a", "day": "2024-01-31"}
JSON_READ_AS = ReadAs(format="json")


def to_tsv(cells, delimiter="\t"):
    """Return the columns in `cells` as TSV. A row number keeps a row of missing values from being an empty line."""
    buffer = io.StringIO()
    rows = ([number, *row] for number, row in enumerate(zip(*cells.values(), strict=True)))
    csv.writer(buffer, delimiter=delimiter).writerows([["row", *cells], *rows])
    return buffer.getvalue().encode()


def get_model_inputs(trained):
    return [(column.name, column.type) for column in trained.table.columns if column.name != "row"]


def read_via_rows(trained, cells):
    rows = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
    return read_rows(rows, get_model_inputs(trained), trained.read_as)


def read_via_file(trained, cells):
    return read_new_file(to_tsv(cells), IngestLimits(), get_model_inputs(trained), trained.read_as)


def read_via_dataset(trained, cells, **options):
    new = parse_file(to_tsv(cells), **options)
    return read_dataset_rows(new.table, new.read_as, get_model_inputs(trained), trained.read_as)


parametrize_routes = pytest.mark.parametrize("route", [read_via_rows, read_via_file, read_via_dataset])


@parametrize_routes
@pytest.mark.parametrize(
    ("training_cells", "options", "new_cells", "expected"),
    [
        (["NA", "Chad"], {"usual_missing": False}, ["NA", "", "Peru"], ["NA", None, "Peru"]),
        (["NA", "DE"], {}, ["NA", "n/a"], ["NA", None]),
        (["NA", "Chad"], {}, ["NA", "DE"], [None, "DE"]),
        (["AA", "Aa"], {"keep_case": True}, ["AA", "Aa", "AA"], ["AA", "Aa", "AA"]),
        (["1.10", "1.1"], {"types": "x:category"}, ["1.10", "2.0"], ["1.10", "2.0"]),
        (["36 months", "none"], {}, ["36 months", "60 months"], ["36 months", "60 months"]),
        (["1,5", "3"], {}, ["2.000", "3.125"], [2000, 3125]),
        (["1,5", "3"], {}, ["2.000", "3.5"], [2, 3.5]),
        (["1.5", "3"], {}, ["2.000", "3.125"], [2, 3.125]),
        (["1", "-999"], {"missing": "-999"}, ["-999.0", "2", "-"], [None, 2, None]),
        (["5 kg", "6 kg"], {}, ["20 kg", "7kg"], [20, 7]),
        (["5 kg", "6 kg"], {}, ["20"], [20]),
        (["2 months", "6 months"], {}, ["1 month"], [1]),
        (["5", "6"], {}, ["$20"], [20]),
        (["01/31/2024"], {}, ["03.04.2024"], ["2024-03-04"]),
        (["2024-01-31"], {"missing": "1900-01-01"}, ["1900-01-01", "2024-05-06"], [None, "2024-05-06"]),
        (["16/07/68", "14/02/85"], {}, ["23/10/54"], ["1954-10-23"]),
        (["20240131"], {"types": "x:datetime"}, ["20240201"], ["2024-02-01"]),
        (["true", "false"], {}, ["YES", "0"], [True, False]),
        (["a", "b"], {}, ["word " * 2000 + "end"], ["word " * 2000 + "end"]),
    ],
)
def test_new_cell_is_parsed_by_training_rule(route, training_cells, options, new_cells, expected):
    trained = parse_file(to_tsv({"x": training_cells}), **options)
    assert get_table_values(route(trained, {"x": new_cells}).table) == {"x": expected}


@parametrize_routes
@pytest.mark.parametrize(
    ("training_cells", "new_cells", "error_pattern"),
    [
        ({"x": ["5 kg", "6 kg"]}, {"x": ["20000 g"]}, "'x'.*'g'.*'kg'"),
        ({"x": ["$5", "$6"]}, {"x": ["€7"]}, r"'x'.*'€'.*'\$'"),
        ({"x": ["0.5", "0.25"]}, {"x": ["12%"]}, "'x'.*'%'.*without a unit"),
        ({"x": ["1.5", "2"]}, {"x": ["1,234"]}, "'x'.*ambiguous"),
        ({"x": ["1", "2"]}, {"x": ["few"]}, "'x'.*'few' is not a number"),
        ({"x": ["1,5"], "z": ["2,5"]}, {"x": ["2.000"], "z": ["2.5"]}, "'x'.*2000.*column 'z'"),
    ],
)
def test_mismatch_with_training_rule_error_names_column(route, training_cells, new_cells, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        route(parse_file(to_tsv(training_cells)), new_cells)


CELL_GROUPS = [
    ["1", "2.5", "-999", "2.000", "1.10", "1.1", "NA", ""],
    ["1,5", "2.000", "12.345", "1.234,5", "7", "-", "?"],
    ["1,234", "12", "1,234.5", "1e3", "-999"],
    ["5 kg", "6.5 kg", "1.250 kg", "0"],
    ["12%", "7,5%", "n/a"],
    ["AA", "Aa", "aa", "NA", "DE", "null", "unknown", " DE "],
    ["007", "7", "042.1", "42.1", "1E5", "100000"],
    ["03/04/2024", "31/01/2024", "1/2/54", "05.06.2024", "2024-02-01", ""],
    ["20240131", "45322", "2024"],
    ["true", "FALSE", "yes", "0", ""],
]
COLUMN = st.sampled_from(CELL_GROUPS).flatmap(
    lambda cells: st.lists(st.sampled_from(cells), min_size=4, max_size=4)
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "decimal": st.sampled_from(".,"),
        "date_order": st.sampled_from(["dmy", "mdy"]),
        "missing": st.sampled_from(["-999", "unknown,0", "NA"]),
        "usual_missing": st.just(False),
        "keep_case": st.just(True),
        "types": st.sampled_from(
            ["a:category", "a:category,b:category", "a:number", "b:datetime", "b:boolean"]
        ),
    },
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(COLUMN, COLUMN, OPTIONS)
def test_training_cells_give_same_features_by_every_route(a, b, options):
    cells = {"a": a, "b": b}
    try:
        trained = parse_file(to_tsv(cells), header=True, units_row=False, skip_footer=0, **options)
    except InputError:
        assume(False)
    training_features = RawFeatures.from_columns(trained.table.columns[1:], 4)
    results = [read_via_rows(trained, cells), read_via_file(trained, cells)]
    results.append(
        read_dataset_rows(trained.table, trained.read_as, get_model_inputs(trained), trained.read_as)
    )
    try:
        parsed_without_options = parse_file(to_tsv(cells), units_row=False)
    except InputError:
        pass  # It cannot be uploaded without its options.
    else:
        results.append(
            read_dataset_rows(
                parsed_without_options.table,
                parsed_without_options.read_as,
                get_model_inputs(trained),
                trained.read_as,
            )
        )
    for route, new in enumerate(results):
        inputs, _ = read_table_features(new.table, LevelIndex(training_features.features))
        np.testing.assert_equal(inputs.columns, training_features.columns, f"route {route}")
    for row in range(4):
        single_row = read_via_rows(trained, {name: column[row : row + 1] for name, column in cells.items()})
        inputs, _ = read_table_features(single_row.table, LevelIndex(training_features.features))
        np.testing.assert_equal(
            inputs.columns, [column[row : row + 1] for column in training_features.columns]
        )


def test_long_column_keeps_raw_text_or_is_rejected_when_ambiguous():
    trained = parse_file(to_tsv({"x": ["1.1", "1.10", "NA"]}), types="x:category", usual_missing=False)
    index = LevelIndex(RawFeatures.from_columns(trained.table.columns[1:], 3).features)
    repeated = ["1.10", "NA"] * 60_000
    assert get_table_values(read_via_dataset(trained, {"x": repeated}).table)["x"] == repeated
    varied = ["1.10", *(f"{number}.5" for number in range(2, 120_000))]
    assert get_table_values(read_via_file(trained, {"x": varied}).table)["x"] == varied
    with pytest.raises(InputError, match=r"'1.1' or '1.10'.*types=x:category"):
        read_table_features(read_via_dataset(trained, {"x": varied}).table, index)
    with pytest.raises(InputError, match="'NA' as a label"):
        read_via_dataset(trained, {"x": [*varied, "NA"]})


def test_options_of_new_rows_override_training_rule():
    trained = parse_file(to_tsv({"x": ["1,5", "3"]}))
    assert get_table_values(
        read_via_dataset(trained, {"x": ["2.000", "-1"]}, decimal=".", missing="-1").table
    ) == {"x": [2, None]}
    new = read_rows([{"x": "2.000"}], get_model_inputs(trained), trained.read_as, FileOptions(decimal="."))
    assert get_table_values(new.table) == {"x": [2]}
    assert [finding.code for finding in read_via_dataset(trained, {"x": ["2.000"]}).findings] == [
        "read_as_in_training"
    ]


def test_json_number_does_not_affect_convention_of_strings():
    trained = parse_file(to_tsv({"x": ["1,5", "3"]}))
    assert get_table_values(read_via_rows(trained, {"x": [1.5, "2.000", None, -1.234]}).table) == {
        "x": [1.5, 2000, None, -1.234]
    }


def test_new_file_falls_back_to_training_layout():
    trained = parse_file(
        "北京:1\n上海:2\n".encode("gbk"), encoding="gbk", delimiter=":", header=False, columns="city,n"
    )
    for content in "广州:3\n".encode("gbk"), "n,city,other\n3,广州,?\n".encode():
        new = read_new_file(content, IngestLimits(), get_model_inputs(trained), trained.read_as)
        assert get_table_values(new.table) == {"city": ["广州"], "n": [3]}
    with pytest.raises(InputError, match="no column 'city'"):
        read_new_file(b"town,n\nRome,3\n", IngestLimits(), get_model_inputs(trained), trained.read_as)


def test_first_release_dataset_recovers_unit_from_findings():
    message = "Column 'x' was read as numbers, without the unit 'kg'."
    stored = {"read_as": {"format": "csv"}, "columns": [{"name": "x"}], "findings": [{"message": message}]}
    assert get_table_values(read_rows([{"x": "2 kg"}], [("x", "number")], load_read_as(stored)).table) == {
        "x": [2]
    }
    with pytest.raises(InputError, match="'kg'"):
        read_rows([{"x": "2 g"}], [("x", "number")], load_read_as(stored))


def test_read_rows_matches_upload_parsing():
    rows = [
        {"Price": " 1,234.5 ", "city": " Besanc\u0327on", "day": "31 Jan 2024"},
        {"Price": "n/a", "city": "NA", "day": None},
        {"Price": 1.234, "city": "None", "day": "2024-02-01T01:00:00"},
    ]
    actual = get_table_values(read_rows(rows, INPUTS, JSON_READ_AS).table)
    assert actual == parse_columns(json.dumps(rows))
    assert actual["Price"] == [1234.5, None, 1.234]


def test_keys_match_in_any_order_case_and_padding():
    rows = [{"extra": [1], "DAY": "2024-01-31", " price ": 1, "City": "a"}, ROW]
    assert get_table_values(read_rows(rows, INPUTS, JSON_READ_AS).table) == {
        name: [cell, cell] for name, cell in ROW.items()
    }
    assert get_table_values(read_rows([{"at": {"x": 1}}], [("at.x", "number")], JSON_READ_AS).table) == {
        "at.x": [1]
    }


def test_model_inputs_determine_column_types():
    rows = [{"zip": 1234.0, "n": "007", "ok": "YES"}, {"zip": "01234", "n": None, "ok": False}]
    table = read_rows(rows, [("zip", "category"), ("n", "number"), ("ok", "boolean")], JSON_READ_AS).table
    assert get_table_values(table) == {"zip": ["1234", "01234"], "n": [7, None], "ok": [True, False]}


@pytest.mark.parametrize(
    ("row", "error_pattern"),
    [
        ({"Price": 1, "day": None}, r"rows\[1\] lacks 'city'"),
        ({"price": 1, "PRICE": 2, "city": "a", "day": None}, "both 'price' and 'PRICE'"),
        (ROW | {"Price": "cheap"}, r"'Price', rows\[1\]: 'cheap' is not a number. Correct it.$"),
        (ROW | {"Price": True}, "not a number"),
        (ROW | {"Price": [2**70]}, "not a number"),
        (ROW | {"Price": "1,234"}, "ambiguous"),
        (ROW | {"Price": float("inf")}, "infinite"),
        (ROW | {"Price": 10**350}, "infinite"),
        (ROW | {"day": "03/04/2024"}, "YYYY-MM-DD"),
    ],
)
def test_invalid_row_error_names_cause(row, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        read_rows([ROW, row], INPUTS, JSON_READ_AS)


@parametrize_routes
def test_placeholder_is_missing_in_numbers_and_label_in_categories(route):
    trained = parse_file("x,sign\n1,+\n-,-\n3,+\n")
    assert get_table_values(route(trained, {"x": ["-", "2"], "sign": ["-", "+"]}).table) == {
        "x": [None, 2],
        "sign": ["-", "+"],
    }
