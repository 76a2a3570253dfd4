"""Behaviour specific to JSON, Excel, Parquet and ARFF, and corrupt files of every format."""

import contextlib
import datetime as dt
import gzip
import io
import json
import random
import subprocess
import sys
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from engine.errors import InputError
from tests.support.tables import (
    get_column_types,
    get_finding_codes,
    get_parse_error,
    get_table_values,
    parse_columns,
    parse_file,
)


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def build_parquet_file(**arrays):
    buffer = pa.BufferOutputStream()
    parquet.write_table(pa.table(arrays), buffer)
    return bytes(buffer.getvalue())


def test_json_values_parse_to_expected_columns():
    rows = [
        {"id": 2**70 + 1, "at": {"x": 1.5}, "tags": ["a"], "mixed": 1.234},
        {"id": 2**70 + 2, "at": {"x": None}, "tags": [], "mixed": "2.5"},
    ]
    assert parse_columns(json.dumps(rows)) == {
        "id": [str(2**70 + 1), str(2**70 + 2)],
        "at.x": [1.5, None],
        "tags": ['["a"]', "[]"],
        "mixed": [1.234, 2.5],
    }
    assert parse_file('{"name": "cars", "rows": [{"x": 1}]}').name == "cars"
    assert parse_columns('{"x": 1, "y": "a"}') == {"x": [1], "y": ["a"]}
    assert parse_columns('[{"\\ud800": "\\ud800"}]') == {"?": [None]}


def test_json_key_first_seen_in_later_batch_becomes_column():
    actual = parse_columns(json.dumps([{"x": n} for n in range(30_000)] + [{"x": "7", "y": True}]))
    assert (actual["x"][-2:], actual["y"][-2:]) == ([29_999, 7], [None, True])


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('[{"x": 1},\n{"x": 2},]', "line 2, column 9"),
        ('[{"x": 1}] [{"x": 2}]', "line 1"),
        ('{"x": 1}\n{"x": 2}\n{"x": ', "line 3"),
        ('[{"x": 1}, 5]', "Row 1"),
        ("[1, 2, 3]", "Row 0"),
        ("[[1, 2], [3]]", "Row 1"),
        ('[{"x": 1.5}, {"x": Infinity}]', "infinite"),
        ('[{"x": 1}, {"x": 2}, {"x": true}]', "row 2"),
        ('[{"x": 1, "x": 2}]', "two values for 'x'"),
        ('{"rows": [{"x": 1}], "types": {}}', "types: unknown field"),
        ('{"rows": 5}', "rows:"),
        ('{"x": [1, 2], "y": [1]}', "differ in length"),
        ("[]", "no rows"),
        ("[{}]", "no rows"),
        (b"%PDF-1.7", "The file is a PDF document"),
        (b"\x89PNG\r\n\x1a\n\0\0", "The file is a PNG image"),
        (b"x,y\n\x81\x8d,1\n", "encoding"),
        ("x,y\n1,2\n".encode("utf-16-le"), "`encoding`"),
        (b"table.csv".ljust(512, b"\0") + b"x,y\n1,2\n", "not text"),
        (bytes(range(128)) * 4, "not text"),
        (gzip.compress(b"x,y\n1,2\n" * 99)[:-12], "cut short"),
    ],
)
def test_invalid_file_error_names_cause(content, expected_message):
    assert expected_message in get_parse_error(content)


def test_json_rows_are_found_inside_wrapper_object():
    envelope = {"ok": True, "result": {"fields": [{"id": "x"}], "records": [{"x": 1}, {"x": 2}]}}
    assert parse_columns(json.dumps(envelope)) == {"x": [1, 2]}
    assert parse_columns('{"data": {"x": 1}}\n{"data": {"x": 2}}') == {"data.x": [1, 2]}


def test_text_encoding_is_detected_or_taken_from_option():
    for encoding in "utf-8", "cp1252":
        assert parse_columns("€,x\n½,£3 ¼\n".encode(encoding)) == {"€": ["½"], "x": ["£3 ¼"]}
    assert parse_columns("x\n1\n".encode("utf-16-le"), encoding="utf-16-le") == {"x": [1]}
    assert parse_columns("µ,℃,№\n1,2,3\n").keys() == {"µ", "℃", "№"}
    assert parse_columns("x,city\n1,Łódź\n".encode("cp1250"), encoding="cp1250")["city"] == ["Łódź"]
    late = "x,city\n" + "1,Paris and a long tail of letters\n" * 40_000 + "2,Besançon\n"
    assert parse_columns(late.encode("cp1252"))["city"][-1] == "Besançon"
    assert parse_columns(late.encode("utf-16"))["city"][-1] == "Besançon"


def test_assumed_encoding_finding_quotes_cell():
    content = "n;town\n1;Rome\n2;Омск\n".encode("cp1251")
    (finding,) = parse_file(content).findings
    assert all(text in finding.message for text in ("Windows-1252", "'Îìñê'", "`encoding`"))
    assert (
        get_finding_codes(parse_file(content, encoding="cp1251"))
        == get_finding_codes(parse_file(content, encoding="cp1252"))
        == []
    )


@pytest.mark.parametrize(
    ("name", "codec", "cell"),
    [("shift_jis", "cp932", "①髙"), ("gb2312", "gbk", "镕"), ("euc-kr", "cp949", "똠")],
)
def test_encoding_option_accepts_windows_superset(name, codec, cell):
    assert parse_columns(f"x,y\n{cell},1\n".encode(codec), encoding=name)["x"] == [cell]


def test_excel_cells_keep_their_stored_values():
    rows = [
        ["small", "code", "flag", "when", "clock", "typed"],
        [1e-12, "007", True, dt.datetime(2024, 1, 2, 3, 4, 5), dt.time(9, 30), 1 / 3],
        ["#DIV/0!", "012", False, None, dt.time(10), "NA"],
        [1 / 7, "120", True, dt.datetime(2024, 1, 3), None, "2.5"],
    ]
    parsed = parse_file(build_workbook(data=rows))
    assert get_table_values(parsed.table) == {
        "small": [1e-12, None, pytest.approx(1 / 7, rel=1e-15)],
        "code": ["007", "012", "120"],
        "flag": ["true", "false", "true"],
        "when": ["2024-01-02T03:04:05", None, "2024-01-03T00:00:00"],
        "clock": ["09:30:00", "10:00:00", None],
        "typed": [pytest.approx(1 / 3, rel=1e-15), None, 2.5],
    }
    assert get_column_types(parsed)[2] == "boolean"


def test_excel_text_at_end_of_number_column_is_rejected():
    assert "row 1202" in get_parse_error(
        build_workbook(data=[["x", "y"], *([n, 1] for n in range(1200)), ["oops", 1]])
    )


def test_excel_numeric_strings_follow_text_rules():
    content = build_workbook(
        data=[["a", "b", "id"], ["1.250", "0,5", "12345678901234567891"], ["2.000", "1,5", "2"]]
    )
    assert parse_columns(content) == {"a": [1250, 2000], "b": [0.5, 1.5], "id": ["12345678901234567891", "2"]}


def test_sheet_is_selected_by_default_name_or_position():
    content = build_workbook(One=[["x", "y"], [1, 2]], Two=[["z", "w"], [3, 4]])
    parsed = parse_file(content)
    assert (parsed.read_as.sheet, get_finding_codes(parsed)) == ("One", ["other_sheets"])
    assert parse_columns(content, sheet="two") == parse_columns(content, sheet="3") == {"z": [3], "w": [4]}
    assert "'One', 'Two'" in get_parse_error(content, sheet="Three")


def test_parquet_types_map_to_expected_values():
    parsed = parse_file(
        build_parquet_file(
            big=[2**60 + 1, 2],
            money=[Decimal("0.10"), None],
            grade=pa.array(["1", "2"]).dictionary_encode(),
            flag=[True, None],
            at=pa.array([dt.datetime(2024, 1, 1, 12), None], pa.timestamp("ns", "Europe/Paris")),
            took=[dt.timedelta(minutes=1), None],
            point=[{"x": 1.5}, None],
            nan=[float("nan"), 1],
            blank=pa.array([None, None], pa.string()),
            tags=[["a"], []],
            __index_level_0__=[7, 9],
        )
    )
    assert get_table_values(parsed.table) == {
        "1": [7, 9],
        "big": [str(2**60 + 1), "2"],
        "money": [0.1, None],
        "grade": ["1", "2"],
        "flag": [True, None],
        "at": ["2024-01-01T13:00:00+01:00", None],
        "took": [60, None],
        "point.x": [1.5, None],
        "nan": [None, 1],
        "blank": [None, None],
    }
    assert "'tags'" in parsed.findings[0].message
    assert parse_columns(build_parquet_file(x=[1, float("-inf")]), missing="-inf") == {"x": [1, None]}


ARFF = "@relation r\n@attribute x real\n@attribute 'the class' {0,1}\n@data\n"


def test_arff_reads_dense_and_sparse_rows():
    assert parse_columns(ARFF + "1.5,0\n?,1\n") == {"x": [1.5, None], "the class": ["0", "1"]}
    assert parse_columns(ARFF + "{0 1.5}\n{1 1}\n{}\n") == {"x": [1.5, 0, 0], "the class": ["0", "1", "0"]}
    assert "Line 6" in get_parse_error(ARFF + "1.5,0\n2,1,3\n")
    assert "Line 5" in get_parse_error(ARFF + "{2 1}\n")


SAMPLES = {
    "csv": b'Title\nx;"y z";d\n1,5;"a;b";31/01/2024\n2;NA;01/02/2024\nTotal;3,5;\n',
    "spaces": b'x "y z"\n"r" 1.5 a\n"s" 2 b\n',
    "json": b'{"name": "n", "rows": [{"x": 1.5, "y": {"z": [1]}}, {"x": null, "y": "2024-01-01"}]}',
    "arff": (ARFF + "1.5,'0'\n?,1\n").encode(),
    "gzip": gzip.compress(b"x,y\n1,2\n3,4\n", mtime=0),
    "parquet": build_parquet_file(x=[1.5, 2], y=["a", None]),
    "xlsx": build_workbook(data=[["x", "y"], [1, "a"]]),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_corrupt_file_gives_valid_table_or_input_error(name):
    rng = random.Random(0)
    for _ in range(120):
        content = bytearray(SAMPLES[name])
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(content))
            content[offset : offset + rng.randint(0, 2)] = rng.choices(
                b'\n\r",; #0-e[{\xc3\0', k=rng.randint(0, 2)
            )
        with contextlib.suppress(InputError):
            table = parse_file(content).table
            assert {len(cells) for cells in get_table_values(table).values()} == {table.n_rows}


def test_read_table_does_not_import_scikit_learn():
    script = (
        "import sys; from service.ingest import *; from service.exports import export_table\n"
        f"for content in {list(SAMPLES.values())[1:]!r}:\n"
        "    table = read_table(content, ReadOptions(), IngestLimits()).table\n"
        "    [list(export_table(table, format)[0]) for format in ('csv', 'json', 'parquet')]\n"
        "print({'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_repeated_header_in_sheet_is_skipped():
    parsed = parse_file(build_workbook(pages=[["x", "y"], [1, 2], [3, 4], ["x", "y"], [5, 6]]))
    assert (get_table_values(parsed.table), get_finding_codes(parsed)) == (
        {"x": [1, 3, 5], "y": [2, 4, 6]},
        ["repeated_header"],
    )
