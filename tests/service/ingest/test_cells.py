"""Parsing of cell text, and the errors for ambiguous cells."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service import exports
from service.ingest import IngestLimits, ReadOptions, read_table
from tests.support.tables import (
    get_column_types,
    get_finding_codes,
    get_parse_error,
    get_table_values,
    parse_columns,
    parse_file,
)

HYPOTHESIS_SETTINGS = settings(derandomize=True, max_examples=60, deadline=None)
NUMBER_FRAGMENTS = ["0", "1", "25", "007", "340", "500", ".", ",", ".250", ",250", " 250", "-", "+", "e"]
NUMBER_LIKE = st.lists(st.sampled_from(NUMBER_FRAGMENTS), min_size=1, max_size=4).map("".join)
FLOAT_CELLS = [f"{n * 1.5}" for n in range(40)]


def build_single_column_file(cells, delimiter="\t"):
    return "".join(f"{cell}{delimiter}k\n" for cell in cells).join([f"x{delimiter}tag\n", ""])


def read_column(cells, **options):
    return parse_columns(build_single_column_file(cells), **options)["x"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["+1", ".5", "3504.", "1e-3", "-0"], [1, 0.5, 3504, 0.001, 0]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1,23,456", "12"], [123456, 12]),
        (["12%", "0", "7.5 %"], [12, 0, 7.5]),
        (["5 kg", "6.5kg"], [5, 6.5]),
        (["-$5", "$1,200.50", "($3)"], [-5, 1200.5, -3]),
        ([" $ (1,200.50)", " $ -   ", " $   5.25 "], [-1200.5, 0, 5.25]),
        (["R$ 1.200,50", "R$ 3,00"], [1200.5, 3]),
        (["12,50 kr", "- kr"], [12.5, 0]),
        (["31JAN2024", "01FEB2024"], ["2024-01-31", "2024-02-01"]),
        (["03/2024", "11/2024"], ["2024-03-01", "2024-11-01"]),
        (["2024/01/31 3:04:05 PM GMT+1"], ["2024-01-31T15:04:05+01:00"]),
        (["1", "-", "2", "."], [1, None, 2, None]),
        (["1", "#DIV/0!", "2"], [1, None, 2]),
        (["01.5", "02.5"], [1.5, 2.5]),
        (["9007199254740992", "1"], [9007199254740992, 1]),
        (["007", "12"], ["007", "12"]),
        (["9007199254740993", "9007199254740992"], ["9007199254740993", "9007199254740992"]),
        (["345.10", "345.1", "042.1", "42.1"], ["345.10", "345.1", "042.1", "42.1"]),
        (["1E5", "100000", "7"], ["1E5", "100000", "7"]),
        (["3.1", "3.10", "3.9"] * 2, ["3.1", "3.10", "3.9"] * 2),
        (["1", "1.0", "1e+05", "100000"] * 2, [1, 1, 100000, 100000] * 2),
        (["EU", "NA", "AS", "n/a"], ["EU", "NA", "AS", None]),
        (["YES", "NA", "NO"], ["YES", None, "NO"]),
        (["16/07/68", "23/10/54", "14/02/85"], ["1968-07-16", "1954-10-23", "1985-02-14"]),
        (["16/07/24", "23/10/54"], ["2024-07-16", "2054-10-23"]),
        (["None", "a", "NA"], ["None", "a", None]),
        (["none", "-", "Na"], ["none", "-", "Na"]),
        (["1-41", "1-105", "1.2.10"], ["1-41", "1-105", "1.2.10"]),
        (["5 kg", "300 g", "2 lb"], ["5 kg", "300 g", "2 lb"]),
        (["2019-20", "2020-21", "2010-11"], ["2019-20", "2020-21", "2010-11"]),
        (["2024-03", "2024-04"], ["2024-03-01", "2024-04-01"]),
        (["03.04.2024", "05.06.2024"], ["2024-04-03", "2024-06-05"]),
        (["01/01/2024", "02/02/2024"], ["2024-01-01", "2024-02-02"]),
        (["1/31/2024 12:30 AM", "2/1/2024 1:05:09 pm"], ["2024-01-31T00:30:00", "2024-02-01T13:05:09"]),
        (
            ["2024-01-01T05:30+05:30", "2024-01-01 01:00"],
            ["2024-01-01T05:30:00+05:30", "2024-01-01T01:00:00"],
        ),
        (
            ["2024-01-01T00:00:01-0100", "2024-06-01T00:00:00Z"],
            ["2024-01-01T00:00:01-01:00", "2024-06-01T00:00:00Z"],
        ),
    ],
)
def test_cells_parse_to_expected_values(cells, expected):
    assert read_column(cells) == expected


@pytest.mark.parametrize(
    ("cells", "message_parts", "option", "expected"),
    [
        (["1,234", "12"], ["line 2", "1234 or 1.234", "decimal="], {"decimal": "point"}, [1234, 12]),
        (["1.234", "567", "12.345"], ["1.234 or 1234"], {"decimal": "comma"}, [1234, 567, 12345]),
        (["1,234", "12"], ["decimal=comma"], {"decimal": "comma"}, [1.234, 12]),
        (
            ["03/04/2024"],
            ["3 April 2024 or 4 March 2024", "date_order=mdy"],
            {"date_order": "mdy"},
            ["2024-03-04"],
        ),
        (["24-01-31"], ["date_order=ymd"], {"date_order": "ymd"}, ["2024-01-31"]),
        (["1", "2", "about 3"], ["line 4", "missing=about 3"], {"missing": "about 3"}, [1, 2, None]),
        (["1", "2", "tbd"], ["types=x:category"], {"types": "x:category"}, ["1", "2", "tbd"]),
        (["1.5", "inf", "2"], ["line 3", "infinite", "missing=inf"], {"missing": "inf"}, [1.5, None, 2]),
        (["1.5", "1e999", "2"], ["infinite"], {"missing": "1e999"}, [1.5, None, 2]),
        (["1.5", "2,5", "3.5"], ["line 3", "'2,5'"], {"types": "x:category"}, ["1.5", "2,5", "3.5"]),
        (["0.5", "12%", "0.7"], ["line 3", "'12%'"], {"missing": "12%"}, [0.5, None, 0.7]),
        (
            ["2024-01-31", "2024-02-30", "2024-03-01"],
            ["line 3", "not a date"],
            {"missing": "2024-02-30"},
            None,
        ),
        (
            ["31/01/2024", "01/31/2024", "30/01/2024"],
            ["line 3", "date_order=dmy"],
            {"types": "x:category"},
            None,
        ),
        (FLOAT_CELLS + ["unknown"] * 60, ["missing=unknown"], {"missing": "unknown"}, None),
    ],
)
def test_invalid_cell_error_names_option_that_resolves_it(cells, message_parts, option, expected):
    message = get_parse_error(build_single_column_file(cells))
    assert all(part in message for part in ["'x'", *message_parts]), message
    actual = read_column(cells, **option)
    assert actual == expected if expected else len(actual) == len(cells)


def test_other_columns_resolve_ambiguous_column():
    assert parse_columns("a;b\n1.250;0,5\n2.000;1,5\n")["a"] == [1250, 2000]
    assert parse_columns("a;b\n1,250;0,5\n2,000;1,5\n")["a"] == [1.25, 2]
    assert parse_columns("a;b\n1,250;0.5\n2,000;1.5\n")["a"] == [1250, 2000]
    assert parse_columns("a,b\n03/04/2024,12/31/2024\n")["a"] == ["2024-03-04"]
    assert "decimal=" in get_parse_error('a,b\n1.250,"1,2"\n2.125,"3,4"\n')


def test_ambiguous_point_is_rejected_unless_delimiter_is_comma():
    assert "1.25 or 1250" in get_parse_error("a;b\n1.250;1\n2.000;7\n")
    assert "4.1 or 4100" in get_parse_error("a\tb\n4.100\t1\n567\t7\n")
    assert parse_columns("a,b\n1.250,1\n2.000,7\n")["a"] == [1.25, 2]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("x,y\nyes,1\nyes.,2\nno,3\n", "similar_labels"),
        ("x,y\nO'Neil,1\nO\u2019Neil,2\n", "similar_labels"),
        ("order_date,y\n45322,1\n45323,2\n", "serial_dates"),
        ("zip,y\n01234,1\n75001,2\n", "digits_kept"),
        ("x,y\n2.5,1\n2.50,2\n7.25,3\n", "spellings_merged"),
        ("x,y\nEU,1\nNA,2\n", "na_among_codes"),
        ("x,y\n16/07/67,1\n23/10/66,2\n", "century_assumed"),
        ("x,y\n,1\n,2\n", "empty_column"),
    ],
)
def test_suspicious_column_produces_finding(content, code):
    assert get_finding_codes(parse_file(content)) == [code]


def test_na_among_codes_is_missing_when_other_columns_use_it_as_marker():
    assert parse_columns("gene,x\nWW,1\nNA,NA\nWM,3\n")["gene"] == ["WW", None, "WM"]
    assert parse_columns("area,x\nEU,1\nNA,NA\nAS,3\n")["area"] == ["EU", "NA", "AS"]
    assert parse_columns("land,x\nDE,1\nNA,NA\n,3\n")["land"] == ["DE", "NA", None]


def test_two_digit_birth_year_is_in_the_past():
    assert parse_columns("date_of_birth,y\n16/07/67,1\n23/10/04,2\n")["date_of_birth"] == [
        "1967-07-16",
        "2004-10-23",
    ]


def test_decimal_option_overrides_detection():
    assert read_column(["1.250", "3"], decimal=",") == [1250, 3]
    assert "decimal=," in get_parse_error(build_single_column_file(["1.25", "3"]), decimal=",")


@pytest.mark.parametrize(
    "cells", [["0", "1", "2", "3+"] * 10, [*map(str, range(100, 170)), *(f"PC {n}" for n in range(30))]]
)
def test_mixed_numbers_and_words_become_category_with_finding(cells):
    parsed = parse_file(build_single_column_file(cells))
    assert (get_table_values(parsed.table)["x"], get_finding_codes(parsed)) == (cells, ["mixed_column"])


def test_case_variants_are_merged_unless_keep_case_is_set():
    parsed = parse_file(build_single_column_file(["Yes", "no", "YES", "Yes", " yes "]))
    assert get_table_values(parsed.table)["x"] == ["Yes", "no", "Yes", "Yes", "Yes"]
    assert list(parsed.table.columns[0].levels) == ["Yes", "no"]
    assert "keep_case" in parsed.findings[0].message
    assert read_column(["mW", "MW", "kW"], keep_case=True) == ["mW", "MW", "kW"]


@pytest.mark.parametrize(
    "cells",
    [
        ["Aa", "AA", "aa", "unknown"],
        ["AA", "aa"],
        ["AaBb", "AABB", "aabb"],
        ["R/r", "R/R"],
        ["AAA", "Aaa", "B"],
    ],
)
def test_genotype_codes_stay_distinct(cells):
    parsed = parse_file(build_single_column_file(cells))
    assert (get_table_values(parsed.table)["x"], get_finding_codes(parsed)) == (cells, ["similar_labels"])


@pytest.mark.parametrize("cells", [["M", "m", "F", "f"], ["AA", "aa", "UA", "ua"], ["No", "NO", "no", "yes"]])
def test_short_labels_in_another_case_are_merged(cells):
    assert len(set(read_column(cells))) == 2


def test_boolean_column_detection_and_levels():
    parsed = parse_file("a,b,c\nTRUE,yes,T\nfalse,no,F\nTRUE,,T\n")
    assert get_column_types(parsed) == ["boolean", "category", "category"]
    assert list(parsed.table.columns[0].levels) == ["false", "TRUE"]
    assert parse_file('[{"a": true}, {"a": null}]').table.columns[0].levels == (False, True)
    assert list(parse_file("b\nYes\nno\n", types="b:boolean").table.columns[0].levels) == ["no", "Yes"]
    assert "line 3" in get_parse_error("b\nyes\nmaybe\n", types="b:boolean")


def test_missing_and_types_options_override_inference():
    assert read_column(["1.5", "-999", "-999.0"], missing="-999") == [1.5, None, None]
    assert read_column(["NA", "EU", ""], usual_missing=False) == ["NA", "EU", None]
    assert read_column(["NA", "EU"], missing="NA") == [None, "EU"]
    assert read_column(["007", "12"], types="X:number") == [7, 12]
    assert read_column(["20240131", "45322"], types="x:datetime") == ["2024-01-31", "2024-01-31"]
    assert parse_columns('[{"x": 3}, {"x": 12345678901}]', types="x:category") == {"x": ["3", "12345678901"]}
    assert "no column 'y'" in get_parse_error("x\n1\n", types="y:number")
    assert "line 2" in get_parse_error("x,y\nred,1\nblue,2\n", types="x:number")


@HYPOTHESIS_SETTINGS
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from(["{!r}", "{:.25e}", "{:,.4f}"]),
    st.booleans(),
)
def test_numbers_are_correctly_rounded(numbers, style, comma):
    cells = [style.format(number) for number in [*numbers, 0.5]]
    expected = [float(cell.replace(",", "")) for cell in cells]
    cells = [cell.translate(str.maketrans(".,", ",.")) if comma else cell for cell in cells]
    if max(map(len, cells)) < 400:
        assert (
            parse_file(build_single_column_file(cells), header=True).table.columns[0].values.tolist()
            == expected
        )


@settings(HYPOTHESIS_SETTINGS, max_examples=300)
@given(st.lists(NUMBER_LIKE, min_size=1, max_size=3))
def test_plain_number_fast_path_matches_general_parser(cells):
    def parse_or_get_error(cells):
        try:
            return read_column(cells, header=True, delimiter="tab", units_row=False, skip_footer=0)
        except ValueError as error:
            return str(error)

    # A no-break space disables every fast path.
    assert parse_or_get_error(cells) == parse_or_get_error([cell + "\xa0" for cell in cells])


@pytest.mark.parametrize(
    "style", ["{:,.2f}", "$ ({:,.2f})", "Rs. {:.1f}", "-{:,.1f} m2", "{:.9e} kg", "{:.3f}- €"]
)
@pytest.mark.parametrize("comma", [False, True])
def test_vectorized_parser_reads_formatted_numbers(style, comma):
    rng = random.Random(0)
    numbers = [round(10 ** rng.uniform(-1, 7), 1) for _ in range(2000)]
    cells = [style.format(number) for number in numbers]
    cells = [
        cell.translate(str.maketrans(".,", ",.")).replace("Rs,", "Rs.") if comma else cell for cell in cells
    ]
    sign = -1 if "(" in style or "-" in style else 1
    assert read_column([*cells, "NA"]) == [*(sign * number for number in numbers), None]


def test_compact_table_preserves_values():
    content = (
        "bit,nullable,count,large,late\n"
        + "1,0,-999,16777217,3\n0,1,16777216,5,4\n" * 100_000
        + "9,,7,1,1e-3\n"
    )
    compact = read_table(content.encode(), ReadOptions(missing="-999"), IngestLimits(), compact=True).table
    digits = read_table(b"x\n1\n2\n", ReadOptions(), IngestLimits(), compact=True).table.columns[0]
    assert (digits.values.itemsize, exports.to_json_values(digits)) == (1, [1, 2])
    assert [column.values.itemsize for column in compact.columns] == [4, 4, 4, 8, 8]
    last_rows = [exports.to_json_values(column, slice(-3, None)) for column in compact.columns]
    assert last_rows == [[1, 0, 9], [0, 1, None], [None, 16777216, 7], [16777217, 5, 1], [3, 4, 0.001]]


@pytest.fixture(scope="module")
def long_lines():
    """CSV lines that span several batches."""
    ids = random.Random(0).sample(range(10**6), 60_000)
    return [
        f"user-{id:07d}-{id % 7},{n % 9 + 1}.{n % 1000:03d},{n},{'ab'[n % 2]} padding padding"
        for n, id in enumerate(ids)
    ]


def test_columns_spanning_several_batches_are_complete(long_lines):
    table = parse_file("\n".join(["id,x,n,g", *long_lines, long_lines[0]])).table
    ids = [line.partition(",")[0] for line in long_lines]
    assert get_table_values(table)["id"] == [*ids, ids[0]]
    assert list(table.columns[0].levels) == sorted(ids)
    assert get_table_values(table)["n"] == [*range(60_000), 0]
    assert [column.n_distinct for column in table.columns] == [60_000, 9000, 60_000, 2]


def test_last_batch_affects_type_inference_and_errors(long_lines):
    start = "\n".join(["id,x,n,g", *long_lines, ""])
    assert "line 60002" in get_parse_error(start + "z,1.5,oops,a\n")
    assert "Line 60002" in get_parse_error(start + "z,1.5,1,a,b\n")
    actual = parse_columns(start + "z,1.234.567,007,a\n")
    assert (actual["x"][1], actual["n"][1], actual["n"][-1]) == (2001, "1", "007")
