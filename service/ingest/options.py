"""The options for reading a file, and the record of how it was read."""

import codecs
import csv
from typing import Any, Literal, Self, cast, get_args

import orjson
from pydantic import Field, ValidationInfo, field_validator, model_validator

from engine.schema import Request, Response, optional
from engine.table import ColumnType, normalize_text

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "arff", "dta", "sav", "sas7bdat", "xpt"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]

WHITESPACE = " "
"""As a delimiter: any run of spaces and tabs."""

_MARK_ALIASES = {"comma": ",", "point": ".", "dot": ".", "period": ".", "space": " "}
_ALIASES_BY_OPTION = {
    "format": {
        "ndjson": "jsonl",
        "excel": "xlsx",
        "xls": "xlsx",
        "ods": "xlsx",
        "txt": "csv",
        "text": "csv",
        "stata": "dta",
        "spss": "sav",
        "sas": "sas7bdat",
    },
    "delimiter": _MARK_ALIASES
    | {"tab": "\t", "\\t": "\t", "semicolon": ";", "pipe": "|", "whitespace": WHITESPACE},
    "decimal": _MARK_ALIASES,
    "thousands": _MARK_ALIASES,
    "date_order": {"dayfirst": "dmy", "day_first": "dmy", "monthfirst": "mdy", "month_first": "mdy"},
}
_WINDOWS_CODEC_ALIASES = {"windows-31j": "cp932", "windows-874": "cp874", "windows-949": "cp949"}
_SUPERSET_CODECS = {"shift_jis": "cp932", "gb2312": "gbk", "euc_kr": "cp949", "big5": "cp950"}
"""Windows uses these standards' names for code pages that have additional characters."""
_TYPE_ALIASES = {
    **dict.fromkeys(("numeric", "float", "int", "integer"), "number"),
    **dict.fromkeys(("categorical", "string", "str", "text", "factor"), "category"),
    **dict.fromkeys(("date", "timestamp"), "datetime"),
    "bool": "boolean",
}
_TYPE_NAMES_TEXT = "number, category, boolean, datetime or time"


class FileOptions(Request):
    """A file's layout and value formats. An omitted option is detected from the content."""

    sheet: str | None = None
    """The worksheet, by name or by position from 1. Default: the first that holds a table."""
    missing: list[str] = Field(default=[], examples=[["-999"]])
    """Additional missing-value markers: repeated, comma-separated or a JSON array."""
    delimiter: str | None = None
    """One character, or `tab`, `comma`, `semicolon`, `pipe` or `whitespace`."""
    decimal: DecimalMark | None = None
    """The decimal mark. Determines whether `1,234` is about one or about a thousand."""
    thousands: Literal[",", ".", " ", "'"] | None = None
    """The thousands separator. A comma or a point here makes the other one the decimal mark."""
    date_order: DateOrder | None = None
    """The order of day, month and year. Determines whether `03/04/2024` is in April or in March."""
    encoding: str | None = None
    """The text encoding, where it is not UTF-8, UTF-16 or Windows-1252."""
    header: bool | None = None
    """Whether the table's first row holds the column names."""
    header_rows: int | None = Field(default=None, ge=1, le=10)
    """The number of rows to join into the column names. Default: as many as make the names unique."""
    skip_rows: int | None = Field(default=None, ge=0, le=1_000_000)
    """The number of lines to skip above the table. Default: titles and comments are skipped."""
    units_row: bool | None = None
    """Whether the row below the header holds units, and is skipped."""
    skip_footer: int | None = Field(default=None, ge=0, le=1_000_000)
    """The number of rows to skip at the end. Default: totals and notes; 0 keeps every row."""
    columns: list[str] = Field(default=[])
    """Names for all the columns, in order: repeated, comma-separated or a JSON array."""

    @field_validator(*_ALIASES_BY_OPTION, mode="before", check_fields=False)
    @classmethod
    def _resolve_alias(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str) or len(value) == 1:
            return value
        return _ALIASES_BY_OPTION[str(info.field_name)].get(value.lower(), value.lower())

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, value: str | None) -> str | None:
        if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n\0'):
            raise ValueError(
                "expected one ASCII character other than a quote or line end, `tab` or `whitespace`; "
                f"got {value[:60]!r}"
            )
        return value

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, value: str | None) -> str | None:
        return value if value is None else get_codec_name(value)

    @field_validator("missing", "columns", mode="before")
    @classmethod
    def _split_list(cls, value: Any) -> Any:
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or len(items) != 1 or not isinstance(items[0], str):
            return items
        return _parse_list(items[0])

    @model_validator(mode="after")
    def _infer_decimal(self) -> Self:
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands must differ; both are {self.decimal!r}")
        if self.decimal is None and self.thousands in (",", "."):
            self.decimal = "." if self.thousands == "," else ","
        return self


class ReadOptions(FileOptions):
    """How to read a file as a dataset."""

    name: str | None = Field(default=None, max_length=500)
    """The dataset's name. Default: the file's name."""
    format: Format | None = None
    """The file's format. `csv` covers all delimited text, and `xlsx` also `.xls` and `.ods`."""
    types: list[str] = Field(default=[], examples=[["zip:category"]])
    """Column types (`number`, `category`, `boolean`, `datetime`, `time`), as `zip:category,age:number` or JSON."""
    usual_missing: bool = True
    """Set to false where `NA`, `null`, `?` and the like are real labels. Empty cells are always missing."""
    keep_case: bool = False
    """Set to true where labels that differ only in letter case, such as `Aa` and `AA`, are different."""

    @field_validator("types", mode="before")
    @classmethod
    def _split_types(cls, value: Any) -> Any:
        items = value if isinstance(value, list) else [value]
        return [
            f"{name}:{_resolve_type_name(type_name)}"
            for item in items
            for name, type_name in _parse_type_pairs(item)
        ]

    @property
    def column_types(self) -> dict[str, ColumnType]:
        pairs = (item.rpartition(":") for item in self.types)
        return {name: cast(ColumnType, type_name) for name, _, type_name in pairs}

    @property
    def number_columns(self) -> set[str]:
        """The normalised names of the columns that `types` declares as numbers."""
        return {
            normalize_text(name) for name, type_name in self.column_types.items() if type_name == "number"
        }


def get_codec_name(encoding: str) -> str:
    """Return the name of the Python codec for files labelled as `encoding`."""
    try:
        name = codecs.lookup(_WINDOWS_CODEC_ALIASES.get(encoding.lower(), encoding)).name
        "".encode(name)  # Rejects codecs such as zlib, which are not text encodings.
    except LookupError, ValueError:
        raise ValueError(f"{encoding[:60]!r} is not an encoding; try utf-8, cp1250 or shift_jis") from None
    return _SUPERSET_CODECS.get(name, name)


def _parse_list(text: str) -> list[str]:
    """Return the items of `text`, a JSON array or a CSV row. If it is neither, it is the only item."""
    try:
        if text.startswith("[") and text.endswith("]"):
            return [str(item) for item in orjson.loads(text)]
        return next(csv.reader([text], skipinitialspace=True))
    except orjson.JSONDecodeError, csv.Error:
        return [text]


def _parse_type_pairs(item: Any) -> list[tuple[str, Any]]:
    """Return the (column name, type name) pairs in `item`: a dict, a JSON object, or `a:number,b:category`."""
    if isinstance(item, str) and item.lstrip().startswith("{"):
        item = orjson.loads(item)
    if isinstance(item, dict):
        return list(item.items())
    pairs, pending = [], ""
    for part in str(item).split(","):
        name, colon, type_name = (pending + part).rpartition(":" if ":" in part else "=")
        if colon and _is_type_name(type_name):
            pairs.append((name, type_name))
            pending = ""
        else:  # The comma was part of a column's name.
            pending += part + ","
    if pending.strip(", "):
        raise ValueError(f"write {pending[:-1]!r} as COLUMN:TYPE, where TYPE is {_TYPE_NAMES_TEXT}")
    return pairs


def _is_type_name(type_name: str) -> bool:
    return type_name.strip().lower() in (*get_args(ColumnType), *_TYPE_ALIASES)


def _resolve_type_name(type_name: Any) -> str:
    name = str(type_name).strip().lower()
    if not _is_type_name(name):
        raise ValueError(f"{type_name!r} is not a type; use {_TYPE_NAMES_TEXT}")
    return _TYPE_ALIASES.get(name, name)


class ColumnRule(Response):
    """The parsing rules of one column that differ from the file's. They also apply to new rows."""

    unit: str | None = optional()
    """The unit in the cells' text, or how they were stored: `fraction` (shown as %), `duration` or `boolean`."""
    decimal: DecimalMark | None = optional()
    thousands: str | None = optional()
    date_order: DateOrder | None = optional()
    date_format: str | None = optional()
    """The `strptime` pattern that the file declared."""
    last_year: int | None = optional()
    """The latest year that a two-digit year can mean."""
    time_zone: str | None = optional()
    """The time zone that the file named, or one that has the column's `utc_offsets`, or `local` if it has none."""
    utc_offsets: list[str] | None = optional()
    """The distinct UTC offsets of the datetimes, such as `+09:00`, if the file named no time zone."""
    labels: list[str] | None = optional()
    """Default missing-value markers, such as `NA`, that are labels in this column."""
    missing: list[str] | None = optional()
    """The values that the file declared to be missing, and their labels."""
    value_labels: dict[str, str] | None = optional()
    """The label that the file gave to each code."""


class ReadAs(Response):
    """How a file was read. Fields that do not apply to its format are null."""

    format: Format
    compression: Literal["gzip", "zip"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    """A space means any run of spaces and tabs."""
    decimal: DecimalMark | None = None
    thousands: str | None = None
    date_order: DateOrder | None = None
    header: bool | None = None
    header_rows: int | None = optional()
    """The number of header rows, if there were several."""
    skip_rows: int | None = None
    """The number of lines above the table."""
    units_row: bool | None = None
    skip_footer: int | None = None
    """The number of rows of totals or notes skipped at the end."""
    missing: list[str] = Field(default=[])
    """The missing-value markers that you named or that occur in the file, besides empty cells."""
    placeholders: list[str] = Field(default=[])
    """Cells such as `-` that were read as missing among numbers or dates only."""
    usual_missing: bool = True
    columns: list[str] | None = optional()
    """The names that you gave."""
    stated: list[Literal["decimal", "date_order"]] | None = optional()
    """Which of these two options you set explicitly."""
    binary_columns: list[str] | None = optional()
    """The number columns that hold only 0 and 1. In new rows they also accept `true` and `false`."""
    column_rules: dict[str, ColumnRule] | None = optional()
    """The rules by column name, for the columns that have any."""
