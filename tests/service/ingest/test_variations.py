"""One table gives the same values in every format and dialect."""

import csv
import gzip
import io
import json
import re
import unicodedata
import zipfile
from datetime import date

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support.tables import get_column_types, get_finding_codes, get_table_values, parse_file

EXPECTED_COLUMNS = {
    "city": ["Besançon", "São Paulo, SP", "Zürich", "Besançon", "L'Aquila", 'The "Burg"'],
    "day": ["2024-01-31", "2024-02-03", "2023-12-25", None, "2024-03-04", "2024-11-01"],
    "price": [1234.5, -0.25, None, 1000000.125, 17, 3.75],
    "visits": [12, 3400, 7, 0, 1250000, 5],
    "kind": ["None", "a", "none of these", "a", None, "b"],
}
NAMES = list(EXPECTED_COLUMNS)
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in zip(*EXPECTED_COLUMNS.values(), strict=True)]


def build_rows(number=str, day="%Y-%m-%d", missing=""):
    def format_cell(name, cell):
        if cell is None:
            return missing
        if name == "day":
            return date.fromisoformat(cell).strftime(day)
        return cell if isinstance(cell, str) else number(cell)

    return [NAMES] + [[format_cell(name, cell) for name, cell in record.items()] for record in RECORDS]


def build_csv(table=None, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(table or build_rows())
    return buffer.getvalue()


def make_european_formatter(thousands):
    return lambda value: f"{value:,}".translate(str.maketrans({",": thousands, ".": ","}))


def build_padded_text(separator):
    quote = lambda cell: '"' + cell.replace('"', '""') + '"' if re.search('[ ,"]', cell) else cell  # noqa: E731
    return "".join("  " + separator.join(map(quote, row)) + " \n" for row in build_rows(missing="NA"))


def build_workbook(above=(), below=(), left=0, notes_first=False):
    book = openpyxl.Workbook()
    if notes_first:
        book.active.append(["Exported for the annual report"])
    sheet = book.create_sheet("Data")
    typed = [[date.fromisoformat(v) if k == "day" and v else v for k, v in row.items()] for row in RECORDS]
    for row in [*above, NAMES, *typed, *below]:
        sheet.append([None] * left + list(row))
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def build_parquet_file():
    buffer = pa.BufferOutputStream()
    days = [day and date.fromisoformat(day) for day in EXPECTED_COLUMNS["day"]]
    parquet.write_table(pa.table(EXPECTED_COLUMNS | {"day": days}), buffer, row_group_size=2)
    return bytes(buffer.getvalue())


def build_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/table.csv", content)
        archive.writestr("__MACOSX/data/._table.csv", b"\0")
    return buffer.getvalue()


ARFF_HEADER = """% A comment
@RELATION visits
@attribute city string
@attribute 'day' date "yyyy-MM-dd"
@attribute price NUMERIC
@attribute visits integer
@attribute kind {None, a, 'none of these', b}

@data
% Another, with Anna's quote
"""
ARFF_ROWS = build_csv(build_rows(missing="?")[1:], quotechar="'", escapechar="\\", doublequote=False)
TOTALS = ["Total", "", "1001255.125", "1253424", ""]

EQUIVALENT_FILES = {
    "clean": build_csv(),
    "semicolons": build_csv(delimiter=";"),
    "tabs": build_csv(delimiter="\t"),
    "pipes": build_csv(delimiter="|"),
    "all quoted": build_csv(quoting=csv.QUOTE_ALL),
    "backslash escapes": build_csv(escapechar="\\", doublequote=False, quoting=csv.QUOTE_ALL),
    "spaces": build_padded_text("   "),
    "spaces and tabs": build_padded_text(" \t "),
    "padded cells": build_padded_text(" , "),
    "decimal commas": build_csv(build_rows(make_european_formatter("")), delimiter=";"),
    "quoted decimal commas": build_csv(build_rows(make_european_formatter(""))),
    "thousands commas": build_csv(build_rows("{:,}".format)),
    "thousands points": build_csv(build_rows(make_european_formatter(".")), delimiter=";"),
    "thousands spaces": build_csv(build_rows(make_european_formatter("\u202f")), delimiter=";"),
    "thousands apostrophes": build_csv(build_rows(lambda value: f"{value:,}".replace(",", "'"))),
    "exponents": build_csv(build_rows("{:.12E}".format)),
    "minus sign": build_csv().replace("-0.25", "\u22120.25"),
    "accountant's minus": build_csv().replace("-0.25", "(0.25)"),
    "trailing minus": build_csv().replace("-0.25", "0.25-"),
    "full-width digits": build_csv().replace("3400", "\uff13\uff14\uff10\uff10"),
    "BOM": build_csv().encode("utf-8-sig"),
    "UTF-16": build_csv(delimiter="\t").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + build_csv()).encode("utf-16-be"),
    "UTF-32": build_csv().encode("utf-32"),
    "decomposed accents": unicodedata.normalize("NFD", build_csv()),
    "no-break space": build_csv().replace("São Paulo", "São\xa0Paulo"),
    "CRLF": build_csv(lineterminator="\r\n"),
    "CR": build_csv(lineterminator="\r"),
    "mixed line ends": build_csv().replace("\n", "\r\n", 3),
    "no final line end": build_csv().rstrip(),
    "empty rows": "\n\n" + build_csv().replace("\n", "\n\n   \n,,,,\n") + "\n\n",
    "empty last column": build_csv([[*row, ""] for row in build_rows()]),
    "empty last column in the rows only": build_csv([NAMES] + [[*row, ""] for row in build_rows()[1:]]),
    "empty last column in the header only": build_csv([[*NAMES, ""], *build_rows()[1:]]),
    "empty first column": build_csv([["", *row] for row in build_rows()]),
    "padded names": build_csv([[f" {name} " for name in NAMES], *build_rows()[1:]]),
    "Excel's separator line": "sep=;\n" + build_csv(delimiter=";"),
    "NumPy's header": "# " + build_csv(),
    **{
        f"missing as {marker}": build_csv(build_rows(missing=marker))
        for marker in ("NA", "n/a", "NaN", "null", "?", "#N/A")
    },
    **{
        f"dates as {day}": build_csv(build_rows(day=day))
        for day in (
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d %b %Y",
            "%B %d, %Y",
            "%d-%b-%y",
            "%m/%d/%y",
        )
    },
    "gzip": gzip.compress(build_csv().encode()),
    "gzip in two members": gzip.compress(build_csv().encode()[:-9])
    + gzip.compress(build_csv().encode()[-9:]),
    "zip": build_zip(build_csv()),
    "JSON": json.dumps(RECORDS),
    "JSON indented": json.dumps({"name": "visits", "rows": RECORDS}, indent=2, ensure_ascii=False),
    "JSON under data": json.dumps({"count": 6, "data": RECORDS}),
    "JSON without null keys": json.dumps(
        [{k: v for k, v in row.items() if v is not None} for row in RECORDS]
    ),
    "JSON with NaN": json.dumps(RECORDS).replace("null", "NaN"),
    "JSON of text": json.dumps([dict(zip(NAMES, row, strict=True)) for row in build_rows()[1:]]),
    "JSON columns": json.dumps(EXPECTED_COLUMNS),
    "JSON from pandas": json.dumps(
        {name: dict(enumerate(cells)) for name, cells in EXPECTED_COLUMNS.items()}
    ),
    "JSON arrays": json.dumps([NAMES] + [list(row.values()) for row in RECORDS]),
    "JSON split": json.dumps({"columns": NAMES, "data": [list(row.values()) for row in RECORDS]}),
    "JSON Lines": "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "JSON Lines in gzip": gzip.compress("\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig")),
    "Parquet": build_parquet_file(),
    "Excel": build_workbook(),
    "Excel, offset": build_workbook(above=[[], []], left=2),
    "Excel, after a sheet of notes": build_workbook(notes_first=True),
    "ARFF": ARFF_HEADER + ARFF_ROWS,
}
FILES_WITH_FINDING = {
    "Windows-1252": (build_csv().encode("cp1252"), "encoding_assumed"),
    "title": ("Visits by city\n\n" + build_csv(), "title_rows"),
    "title with a comma": ("Visits, by city\n" + build_csv(), "title_rows"),
    "padded title": ("Visits by city,,,,\n,,,,\n" + build_csv(), "title_rows"),
    "title over spaces": ("Visits by city\n" + build_padded_text("  "), "title_rows"),
    "metadata": ("Exported,2024-05-01\nRows,6\n\n" + build_csv(), "title_rows"),
    "padded metadata": ("Exported,2024-05-01,,,\nBy,Ann,,,\n" + build_csv(), "title_rows"),
    "comments": ("# Exported: 2024-05-01\n# Source: a, b\n" + build_csv(), "title_rows"),
    "many comments": ("# A line of the licence\n" * 300 + build_csv(), "title_rows"),
    "group names": ("Where,,How much,,\n" + build_csv(), "title_rows"),
    "units": (build_csv([NAMES, ["", "", "EUR", "-", ""], *build_rows()[1:]]), "units_row"),
    "totals": (build_csv([*build_rows(), TOTALS]), "totals_row"),
    "note": (build_csv() + "\nFigures are provisional\n", "footer_note"),
    "source": (build_csv() + "Source: the city, 2024\n", "footer_note"),
    "comment among rows": (build_csv().replace("\nZ", "\n# checked\nZ"), "comment_lines"),
    "accents in two encodings": (build_csv().replace("ç", "c\u0327", 1), "labels_merged"),
    "currency": (re.sub(r"(?<=,)(\d+\.\d+)", r"$\1", build_csv()), "units_in_cells"),
    "Excel with a title": (build_workbook(above=[["Visits by city"], []]), "title_rows"),
    "Excel with totals": (build_workbook(below=[["Total", None, 1001255.125, 1253424]]), "totals_row"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_file_variant_gives_expected_table(name):
    parsed = parse_file(EQUIVALENT_FILES[name])
    assert get_table_values(parsed.table) == EXPECTED_COLUMNS
    assert get_column_types(parsed) == ["category", "datetime", "number", "number", "category"]
    assert set(get_finding_codes(parsed)) <= {"decimal_assumed"}


@pytest.mark.parametrize("name", FILES_WITH_FINDING)
def test_file_variant_gives_expected_table_and_finding(name):
    content, code = FILES_WITH_FINDING[name]
    parsed = parse_file(content)
    assert get_table_values(parsed.table) == EXPECTED_COLUMNS
    assert get_finding_codes(parsed) == [code]


def test_file_without_header_gets_positional_names():
    parsed = parse_file(build_csv(build_rows()[1:]))
    assert get_table_values(parsed.table) == dict(zip("12345", EXPECTED_COLUMNS.values(), strict=True))
    assert get_finding_codes(parsed) == ["no_header"]
    assert (
        get_table_values(parse_file(build_csv(build_rows()[1:]), columns=",".join(NAMES)).table)
        == EXPECTED_COLUMNS
    )


def test_read_as_round_trips_as_options():
    table = [
        ["Report"],
        *build_rows(make_european_formatter("."), "%d/%m/%Y", "NA"),
        ["Total", "", "1.001.255,125", "", ""],
    ]
    content = gzip.compress(build_csv(table, delimiter=";").encode("cp1252"))
    read_as = parse_file(content).read_as.model_dump(exclude_none=True)
    assert read_as == {
        "format": "csv",
        "compression": "gzip",
        "encoding": "cp1252",
        "delimiter": ";",
        "decimal": ",",
        "thousands": ".",
        "date_order": "dmy",
        "header": True,
        "skip_rows": 1,
        "units_row": False,
        "skip_footer": 1,
        "missing": ["NA"],
        "placeholders": [],
        "usual_missing": True,
        "column_rules": {"day": {"time_zone": "local"}},
    }
    del read_as["compression"], read_as["placeholders"], read_as["column_rules"]
    assert get_table_values(parse_file(content, **read_as).table) == EXPECTED_COLUMNS
