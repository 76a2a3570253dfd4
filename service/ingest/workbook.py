"""Reads Excel and OpenDocument workbooks into a grid."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from engine.errors import InputError
from engine.schema import Finding
from engine.table import normalize_text
from service.ingest import xlsx_parts
from service.ingest.arrow import Arrow, to_numpy, to_seconds
from service.ingest.cells import quote_text
from service.ingest.grid import Grid
from service.ingest.limits import IngestLimits
from service.ingest.options import ReadAs, ReadOptions
from service.ingest.sheets import build_sheet_grid
from service.ingest.unpack import CORRUPT_ARCHIVE_ERRORS

_TIME_OF_DAY = "^1899-12-3[01] "
"""Matches the date prefix of a time of day, which is stored on the day before the spreadsheet epoch."""


def _load_columns(book: Any, name: str, dtype: str) -> dict[int, Arrow]:
    """Return the columns of the sheet `name` by index, with each cell converted to `dtype` or null."""
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype, schema_sample_rows=None)
    column_indices = (column.absolute_index for column in sheet.selected_columns)
    return dict(zip(column_indices, sheet.to_arrow().columns, strict=True)) if sheet.width else {}


def _extract_stored_numbers(texts: Arrow, floats: Arrow, booleans: Arrow) -> Arrow:
    """Return `floats`, null where a cell is not stored as a number. Text like 007 casts to float, not to boolean."""
    is_number = pc.and_not(pc.and_(booleans.is_valid(), floats.is_valid()), pc.ascii_is_alpha(texts))
    return pa.array(to_numpy(floats), mask=~(to_numpy(is_number, False)))


def _select_sheet(book: Any, requested_sheet: str | None) -> tuple[str, list[Finding]]:
    """Return the name of `requested_sheet`, or else of the first visible sheet with a table, and any findings."""
    names = book.sheet_names
    listed = ", ".join(map(quote_text, names[:20]))
    if requested_sheet is not None:
        by_position = {str(position): name for position, name in enumerate(names, 1)}
        name = ({**by_position, **{normalize_text(name): name for name in names}}).get(
            normalize_text(requested_sheet)
        )
        if name is None:
            raise InputError(
                f"sheet: there is no sheet {quote_text(requested_sheet)}. The sheets are {listed}."
            )
        return name, []
    priority_by_name = {}
    for name in names:
        sheet = book.load_sheet(name, header_row=None, dtypes="string") if len(names) > 1 else None
        if sheet is None or (sheet.width and sheet.height):
            priority_by_name[name] = (
                (True, True)
                if sheet is None
                else (min(sheet.width, sheet.height) > 1, sheet.visible == "visible")
            )
    if not priority_by_name:
        raise InputError("The workbook is empty.")
    name = max(priority_by_name, key=priority_by_name.__getitem__)
    message = f"The sheet {quote_text(name)} was read, of {listed}. To read another, set `sheet`."
    others = [other for other in priority_by_name if other != name and priority_by_name[other][0]]
    return (
        name,
        [Finding(code="other_sheets", message=message)] if others else [],
    )


def _has_durations(texts: Arrow) -> bool:
    """Return True if `texts` has both times of day and dates in 1900, as only durations do."""
    return all(pc.any(pc.match_substring_regex(texts, start)).as_py() for start in (_TIME_OF_DAY, "^1900-"))


def _read_sheet(content: memoryview, options: ReadOptions, limits: IngestLimits) -> Grid:
    import fastexcel

    book = fastexcel.read_excel(bytes(content))
    name, findings = _select_sheet(book, options.sheet)
    texts = _load_columns(book, name, "string")
    limits.check_shape(n_columns=len(texts))
    floats, booleans = _load_columns(book, name, "float"), _load_columns(book, name, "boolean")
    numbers = {
        index: _extract_stored_numbers(texts[index], floats[index], booleans[index]) for index in texts
    }
    units = xlsx_parts.read_column_units(content, name) if bytes(content[:2]) == b"PK" else {}
    units |= {index: "duration" for index in texts if _has_durations(texts[index])}
    for index, times in _load_columns(book, name, "duration").items() if "duration" in units.values() else ():
        if units.get(index) == "duration":
            seconds = pa.array(to_seconds(times), from_pandas=True)
            numbers[index] = pc.coalesce(seconds, numbers[index])
            texts[index] = pc.coalesce(seconds.cast(texts[index].type), texts[index])
    grid = build_sheet_grid(
        [pc.replace_substring_regex(column, _TIME_OF_DAY, "") for column in texts.values()],
        list(numbers.values()),
        ReadAs(format="xlsx", sheet=name),
        options,
        units=[units.get(index) for index in texts],
    )
    grid.findings += findings
    return grid


def read_workbook(content: memoryview, options: ReadOptions, limits: IngestLimits) -> Grid:
    import fastexcel

    try:
        if bytes(content[:2]) == b"PK":
            xlsx_parts.check_size(content, limits)
        try:
            return _read_sheet(content, options, limits)
        except fastexcel.FastExcelError as error:
            if "cell error value" not in str(error):
                raise
            return _read_sheet(memoryview(xlsx_parts.replace_unsupported_errors(content)), options, limits)
    except InputError:
        raise
    except (fastexcel.FastExcelError, ValueError, *CORRUPT_ARCHIVE_ERRORS) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The workbook cannot be read ({reason}). If it has a password, remove it."
        ) from None
