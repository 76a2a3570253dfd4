"""Reads Weka's ARFF format: a header that declares the columns, then comma-separated or sparse rows."""

import re
from functools import lru_cache

from engine.errors import InputError
from engine.table import ColumnType
from service.ingest.arrow import from_strings
from service.ingest.cells import quote_text
from service.ingest.delimited import DelimitedRows, count_lines
from service.ingest.dialect import Dialect
from service.ingest.grid import Grid, make_single_batch_reader
from service.ingest.limits import IngestLimits
from service.ingest.options import WHITESPACE, ColumnRule, ReadAs

_QUOTED = r"""'(?:[^'\\\r\n]|\\.)*'|"(?:[^"\\\r\n]|\\.)*\""""
_TOKEN = rf"""{_QUOTED}|[^\s,{{}}'"%][^\s,{{}}%]*"""
_ATTRIBUTE = re.compile(rf"\s*@attribute\s+({_TOKEN})\s*(\{{.*|\w+)\s*({_TOKEN})?", re.IGNORECASE)
_DATA = re.compile(rb"[\r\n][ \t]*@data\b[^\r\n]*", re.IGNORECASE)
_SPARSE_START = re.compile(rb"(?:\s|%[^\r\n]*+)*+\{")
_SPARSE_ROW = re.compile(rf"\{{\s*((?:\d{{1,9}}\s+(?:{_TOKEN})\s*,?\s*)*+)\}}\s*(?:%.*)?")
_SPARSE_CELL = re.compile(rf"(\d+)\s+({_TOKEN})")
_NON_CSV_TOKEN = re.compile(
    rf"""(?=['"?%\\])(?:(?<![^,\s])(?:{_QUOTED}|\?(?![^,\s%]))|%[^\r\n]*|\\['"%])""".encode()
)
"""Matches the tokens that differ from CSV: a quoted cell, `?`, a comment, or an escape outside quotes."""
_CLOCK_PATTERN = re.compile(r"%[HI]:%M(:%S(\.%f)?)?( ?%p)?")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_JAVA_DATE_FIELDS = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%m",
    "dd": "%d",
    "d": "%d",
    "HH": "%H",
    "H": "%H",
    "hh": "%I",
    "h": "%I",
    "mm": "%M",
    "ss": "%S",
    "SSS": "%f",
    "a": "%p",
    "EEEE": "%A",
    "EEE": "%a",
    "Z": "%z",
    "X": "%z",
    "XXX": "%z",
    "z": "%Z",
    "%": "%%",
}
_TYPES: dict[str, ColumnType] = {
    "numeric": "number",
    "real": "number",
    "integer": "number",
    "string": "category",
    "date": "datetime",
}


def _unquote(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


@lru_cache(4096)
def _to_csv_token(token: bytes) -> bytes:
    """Return the CSV equivalent of the ARFF `token`."""
    if token.startswith(b"\\"):
        return token[1:]
    if token == b"?":
        return b"\0"  # Trimmed later. It keeps a row of missing values from being parsed as an empty line.
    return b"" if token.startswith(b"%") else b'"%b"' % _unquote(token.decode()).replace('"', '""').encode()


def _to_strptime_pattern(java_pattern: str) -> str:
    fields = r"'([^']*)'|([A-Za-z])\2*|%"
    return re.sub(fields, lambda field: field[1] or _JAVA_DATE_FIELDS.get(field[0], field[0]), java_pattern)


def _read_sparse_rows(
    text: memoryview, names: list[str], defaults: list[str], header_line_count: int, limits: IngestLimits
) -> Grid:
    """Return the sparse rows in `text`. A cell that a row omits takes its column's value in `defaults`."""
    lines = [
        (line_number, line.strip())
        for line_number, line in enumerate(str(text, "utf-8").splitlines(), header_line_count + 1)
    ]
    lines = [(line_number, line) for line_number, line in lines if line and not line.startswith("%")]
    limits.check_cells(len(lines), len(names))
    columns = [[default] * len(lines) for default in defaults]
    for row, (line_number, line) in enumerate(lines):
        match = _SPARSE_ROW.fullmatch(line)
        cells = [
            (int(column_index), token)
            for column_index, token in _SPARSE_CELL.findall(match[1] if match else "")
        ]
        if not match or any(column_index >= len(names) for column_index, _ in cells):
            raise InputError(
                f"Line {line_number} is not a sparse row of {len(names)} attributes: {quote_text(line)}."
            )
        for column_index, token in cells:
            columns[column_index][row] = "" if token == "?" else _unquote(token)
    arrays = [from_strings(column) for column in columns]
    return Grid(
        names,
        make_single_batch_reader(arrays),
        len(lines),
        ReadAs(format="arff"),
        locate=lambda row: f"line {lines[row][0]}",
    )


def read_arff(text: memoryview, limits: IngestLimits) -> Grid:
    data_marker = _DATA.search(text)
    if not data_marker:
        raise InputError("The ARFF file has no @data line.")
    names: list[str] = []
    defaults: list[str] = []
    declared: dict[int, ColumnType] = {}
    rules: dict[int, ColumnRule] = {}
    for line_number, line in enumerate(str(text[: data_marker.start()], "utf-8").splitlines(), 1):
        if not line.lstrip().lower().startswith("@attribute"):
            continue
        match = _ATTRIBUTE.match(line)
        first_level = re.search(_TOKEN, match[2]) if match and match[2][0] == "{" else None
        column_type = "category" if first_level else _TYPES.get(match[2].lower()) if match else None
        if not match or not column_type:
            raise InputError(
                f"Line {line_number} is not a numeric, nominal, string or date attribute: {quote_text(line)}."
            )
        declared[len(names)] = column_type
        if column_type == "datetime" and match[3]:
            pattern = _to_strptime_pattern(_unquote(match[3]))
            rules[len(names)] = ColumnRule(date_format=pattern)
            if _CLOCK_PATTERN.fullmatch(pattern):
                declared[len(names)] = "time"
        names.append(_unquote(match[1]))
        defaults.append(_unquote(first_level[0]) if first_level else "0" if column_type == "number" else "")
        limits.check_shape(n_columns=len(names))
    if not names:
        raise InputError("The ARFF file has no @attribute lines.")
    header_line_count, rows = count_lines(text[: data_marker.end()]), text[data_marker.end() :]
    if _SPARSE_START.match(rows):
        grid = _read_sparse_rows(rows, names, defaults, header_line_count, limits)
    else:
        rows = memoryview(_NON_CSV_TOKEN.sub(lambda token: _to_csv_token(token[0]), rows))
        first_row = re.search(rb'(?=\S)(?:"[^"]*"|[^\r\n])+', rows)
        has_commas = first_row and b"," in re.sub(rb'"[^"]*"', b"", first_row[0])
        dialect = Dialect("," if has_commas or len(names) == 1 else WHITESPACE)
        body = DelimitedRows(
            dialect.strip_padding(rows), dialect, [""] * len(names), header_line_count, limits
        )
        grid = Grid(
            names,
            body.iter_batches,
            body.max_row_count,
            ReadAs(format="arff"),
            body.findings,
            body.locate_row,
        )
    grid.declared_types, grid.rules, grid.has_typed_text, grid.read_as.decimal = declared, rules, True, "."
    return grid
