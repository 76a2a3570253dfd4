"""Reads CSV, TSV and whitespace-separated text into a grid."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from engine.errors import InputError
from engine.runtime.chunks import CACHE_ELEMENT_COUNT
from engine.schema import Finding
from service.ingest.arrow import Arrow, compute_empty_row_mask, get_string_bytes
from service.ingest.cells import clean_text, quote_text
from service.ingest.dialect import (
    LINE_END,
    Dialect,
    detect_dialect,
    iter_line_blocks,
    strip_trailing_semicolons,
)
from service.ingest.footer import detect_footer
from service.ingest.grid import Grid, restore_padding
from service.ingest.header import detect_header
from service.ingest.limits import IngestLimits
from service.ingest.options import ReadAs, ReadOptions
from service.ingest.repeated_headers import REPEATED_HEADER, find_repeated_headers
from service.ingest.row_sample import HEAD_ROW_COUNT, TAIL_ROW_COUNT, get_modal_column_count, is_comment
from service.ingest.unpack import BLOCK_SIZE, iter_blocks

_EXCEL_HINT = re.compile(rb'"?sep=([\t -!#-~])"?[,;]*(?:\r\n?|\n)', re.IGNORECASE)
_PREAMBLE = re.compile(rb"(?:(?:#[^\r\n]*+)?(?:\r\n?|\n))*+")
_MIN_HEAD_ROWS = 5
_MAX_BYTES_PER_COLUMN = 40
_MAX_EMPTY_TAIL_ROWS = 1000
_BATCH_BYTES = 2 * BLOCK_SIZE
_BATCH_CELLS = 4 * CACHE_ELEMENT_COUNT
_BATCH_BYTES_PER_COLUMN = 4000


def count_lines(text: memoryview) -> int:
    """Return the number of line endings (LF, CR or CRLF) in `text`."""
    count, follows_carriage_return = 0, False
    for block in map(bytes, iter_blocks(text, BLOCK_SIZE // 8)):
        data = np.frombuffer(block, np.uint8)
        is_line_feed = data == ord("\n")
        count += int(np.count_nonzero(is_line_feed) - (follows_carriage_return and is_line_feed[0]))
        follows_carriage_return = block.endswith(b"\r")
        if b"\r" in block:
            count += (
                int(np.count_nonzero((data[:-1] == ord("\r")) & ~is_line_feed[1:])) + follows_carriage_return
            )
    return count


def _find_line_offset(text: memoryview, count: int) -> int:
    """Return the byte offset in `text` after its first `count` lines."""
    if not count:
        return 0
    last = next(islice(LINE_END.finditer(text), count - 1, None), None)
    return last.end() if last else len(text)


def _count_preamble_lines(text: memoryview) -> int:
    """Return how many leading comment lines of `text` to skip so that the head sample reaches the table."""
    preamble = _PREAMBLE.match(text)
    if not preamble or not LINE_END.search(text, preamble.end()):
        return 0
    n_lines = count_lines(text[: preamble.end()])
    return n_lines - 2 if n_lines > TAIL_ROW_COUNT else 0


def _read_head(text: memoryview, limits: IngestLimits) -> memoryview:
    """Return the first lines of `text`, from which the dialect and the header are detected."""
    start, max_line_length = 0, _MAX_BYTES_PER_COLUMN * limits.max_columns
    for count in range(1, HEAD_ROW_COUNT + 1):
        line_end = LINE_END.search(text, start, start + max_line_length)
        line = text[start : line_end.start() if line_end else start + max_line_length]
        # After a quote, the line might be inside a quoted cell.
        if len(line) >= limits.max_columns and b'"' not in bytes(text[:start]):
            unquoted = re.sub(rb'"[^"]*("|\Z)', b"", line)
            limits.check_shape(n_columns=max(map(unquoted.count, b",;\t|")) + 1)
        if not (line_end := LINE_END.search(text, start + len(line))):
            return text
        start = line_end.end()
        if count >= _MIN_HEAD_ROWS and start > BLOCK_SIZE // 8:
            break
    return text[:start]


def _strip_trailing_empty_rows(body: memoryview, delimiter: str) -> memoryview:
    """Return `body` without trailing rows of bare delimiters, of which a spreadsheet may write a million."""
    end = len(body)
    while end:
        start = max(end - BLOCK_SIZE // 8, 0)
        end = start + len(bytes(body[start:end]).rstrip(f"{delimiter} \t\r\n".encode()))
        if end > start:
            break
    line_end = LINE_END.search(body, end)
    return body[: line_end.end()] if line_end else body


def _read_tail(
    body: memoryview, dialect: Dialect, n_rows: int, row_bytes: int
) -> list[tuple[list[str], str]]:
    """Return the last `n_rows` or more rows of `body`, each with its source text.

    Lines are parsed backwards from the end, since the window may start inside a quoted cell.
    """
    size = max(min(n_rows * row_bytes, BLOCK_SIZE // 8), 3 * row_bytes, 4096)
    while True:
        lines = bytes(body[-size:]).splitlines(keepends=True)[size < len(body) :]
        if size >= len(body) or len(lines) > 2 * (n_rows - TAIL_ROW_COUNT) + 2:
            break
        size *= 4
    rows: list[tuple[list[str], str]] = []
    pending, n_quotes, nonempty_count = [], 0, 0
    while lines and nonempty_count <= n_rows and len(rows) - nonempty_count < n_rows + _MAX_EMPTY_TAIL_ROWS:
        pending.append(lines.pop().decode())
        n_quotes += pending[-1].count(dialect.quote)
        if n_quotes % 2 == 0 or not lines:
            records = list(dialect.iter_records("".join(reversed(pending))))
            rows += reversed(records)
            pending, nonempty_count = [], nonempty_count + sum(any(row) for row, _ in records)
    return rows[::-1]


class DelimitedRows:
    """The data rows of a delimited table, which must all have one cell for each name."""

    def __init__(
        self, text: memoryview, dialect: Dialect, names: list[str], line_offset: int, limits: IngestLimits
    ) -> None:
        self.text, self.dialect, self.names, self.column_count = text, dialect, names, len(names)
        self.line_offset, self.limits = line_offset, limits
        self.findings: list[Finding] = []
        self._quotes_checked = False
        self._has_quotes = any(
            dialect.quote.encode() in bytes(block) for block in iter_blocks(text, BLOCK_SIZE // 8)
        )
        n_lines = count_lines(text) + 1
        self.max_row_count = min(n_lines, len(text) // self.column_count + 1)
        if self.max_row_count > limits.max_rows + 1:
            self._check_row_limit()

    def _check_row_limit(self) -> None:
        """Raise `TooLarge` before parsing if too many lines are not empty and do not end inside quotes."""
        count = 0
        for block in iter_line_blocks(self.text):
            data = np.frombuffer(block, np.uint8)
            ends = (data[1:] == ord("\n")) | (data[1:] == ord("\r"))
            if (quotes := data[1:] == ord(self.dialect.quote)).any():
                ends &= ~np.logical_xor.accumulate(quotes) ^ (data[0] == ord(self.dialect.quote))
            count += int(
                np.count_nonzero(ends & (data[:-1] > ord(" ")) & (data[:-1] != ord(self.dialect.delimiter)))
            )
            self.limits.check_shape(n_rows=count)

    def _iter_numbered_rows(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's first line number and its cells. This is slow, and is used only to diagnose errors."""
        lines = io.TextIOWrapper(pa.BufferReader(self.text), "utf-8", newline="")
        reader, line = self.dialect.create_reader(lines, strict), self.line_offset + 1
        try:
            for row in reader:
                yield line, row
                line = self.line_offset + reader.line_num + 1
        except csv.Error:
            raise InputError(
                f"The quote that opens on line {line} is not closed properly, so the rows after it would become "
                f"one cell. Close it, and double any quote inside a quoted cell ({self.dialect.quote * 2})."
            ) from None

    def locate_row(self, index: int) -> str:
        """Return the location of the data row at `index`, such as `line 12`."""
        rows = self._iter_numbered_rows()
        cleaned = ((line, list(map(clean_text, row))) for line, row in rows if len(row) == self.column_count)
        lines = (line for line, row in cleaned if any(row) and row != self.names)
        return f"line {next(islice(lines, index, None), self.line_offset + index + 1)}"

    def find_empty_rows(self, text: memoryview, row_count: int) -> list[int]:
        """Return the indices, among all rows of `text`, of the empty ones that `iter_batches` omits.

        `text` includes the empty rows at both ends of the table, and `row_count` is what `iter_batches` yields.
        Blank lines at the end are not rows.
        """
        has_final_newline = bytes(text[-1:]) in b"\r\n"
        if count_lines(text) + (not has_final_newline) == row_count:
            return []
        # Python's csv module ends each line with CR CR LF on Windows, unless the file is opened with newline="".
        lines = io.StringIO(str(text, "utf-8").replace("\r\r\n", "\n"), newline="")
        empty_rows, index, end = [], 0, 0
        for row in self.dialect.create_reader(lines):
            is_empty, is_blank_line = not "".join(row).strip(), len(row) < 2
            if is_empty and not (len(row) == self.column_count == 1 and self._has_quotes):
                empty_rows.append(index)
            elif len(row) != self.column_count or (
                self.column_count > 1 and list(map(clean_text, row)) == self.names
            ):
                continue
            else:
                is_blank_line = False
            index += 1
            end = end if is_blank_line else index
        return [index for index in empty_rows if index < end]

    def _is_blank_or_comment(self, row: list[str]) -> bool:
        cells = list(map(clean_text, row))
        return not any(cells) or is_comment(cells)

    def _handle_invalid_row(self, row: Any) -> str:
        """Return Arrow's action for a `row` with the wrong cell count: `skip` for a blank or comment, else `error`."""
        if row.text.isspace():
            return "skip"
        cells: list[str] = next(self.dialect.create_reader(io.StringIO(row.text, newline="")), [])
        if not self._is_blank_or_comment(cells):
            return "error"
        if is_comment(cells) and not any(finding.code == "comment_lines" for finding in self.findings):
            message = f"Comment lines among the rows were left out, starting with {quote_text(row.text)}."
            self.findings.append(Finding(code="comment_lines", message=message))
        return "skip"

    def _build_parse_error(self, error: Exception) -> InputError:
        """Return an error that names the line which caused Arrow's `error`."""
        for line, row in self._iter_numbered_rows():
            if len(row) != self.column_count and not self._is_blank_or_comment(row):
                text = self.dialect.delimiter.join(row)
                if "\n" in text or "\r" in text:
                    self._check_quotes()
                return InputError(
                    f"Line {line} has {len(row)} cells where the table has {self.column_count}: "
                    f"{quote_text(text)}. Correct "
                    f"the line, and put quotes around any cell that holds {self.dialect.delimiter!r}. If the "
                    "table was split wrongly, set `delimiter`; to leave out lines above or below it, "
                    "`skip_rows` or `skip_footer`."
                )
        self._check_quotes()
        return InputError(f"The text cannot be read as a table: {error}")

    def _check_quotes(self) -> None:
        if not self._quotes_checked:
            self._quotes_checked = True
            for _ in self._iter_numbered_rows(strict=True):
                pass

    def _may_contain_rows(self, column: Arrow) -> bool:
        """Return True if a cell of `column` looks like a complete row, as it does after an unclosed quote."""
        data = get_string_bytes(column)
        if b"\n" not in data and b"\r" not in data:
            return False
        has_break = pc.match_substring_regex(column, r"[\r\n]")
        delimiter_count = pc.max(pc.count_substring(column.filter(has_break), self.dialect.delimiter)).as_py()
        return bool(delimiter_count >= self.column_count - 1)

    def _parse_batches(self, batch_bytes: int) -> Iterator[Any]:
        names = list(map(str, range(self.column_count)))
        yield from arrow_csv.open_csv(
            pa.BufferReader(self.text),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=batch_bytes),
            arrow_csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char=self.dialect.quote,
                escape_char=self.dialect.escape or False,
                newlines_in_values=self._has_quotes,
                invalid_row_handler=self._handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False, null_values=[]
            ),
        )

    def _parse_with_retry(self) -> Iterator[Any]:
        """Yield record batches, resuming with a larger block size whenever a row does not fit in a block."""
        # Arrow uses about 20 bytes per cell to parse a batch, however short the cells are.
        cell_bytes = -(-len(self.text) // (self.max_row_count * self.column_count))
        batch_bytes = max(
            min(_BATCH_BYTES, cell_bytes * _BATCH_CELLS), _BATCH_BYTES_PER_COLUMN * self.column_count
        )
        yielded_count = 0
        while True:
            try:
                parsed_count = 0
                for batch in self._parse_batches(batch_bytes):
                    parsed_count += len(batch)
                    if parsed_count > yielded_count:
                        yield batch.slice(len(batch) - (parsed_count - yielded_count))
                        yielded_count = parsed_count
                return
            except pa.ArrowInvalid as error:
                if "straddl" not in str(error) or batch_bytes >= min(len(self.text), 2**28):
                    raise self._build_parse_error(error) from None
                batch_bytes *= 8

    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[list[Arrow]]:
        """Yield batches of the columns at `column_indices`, without empty rows and repeated headers."""
        if not self.text:
            return
        n_rows = 0
        for batch in self._parse_with_retry():
            columns = batch.columns
            if self._has_quotes and not self._quotes_checked and any(map(self._may_contain_rows, columns)):
                self._check_quotes()
            is_excluded = find_repeated_headers(columns, self.names)
            if is_excluded.any() and REPEATED_HEADER not in self.findings:
                self.findings.append(REPEATED_HEADER)
            # In a single-column table, a quoted empty cell is the only way to write a missing value.
            if self.column_count > 1 or not self._has_quotes:
                is_excluded |= compute_empty_row_mask(columns)
            if is_excluded.any():
                columns = batch.filter(pa.array(~is_excluded)).columns
            n_rows += len(columns[0])
            self.limits.check_shape(n_rows=n_rows)
            yield [columns[index] for index in column_indices]


def read_delimited(text: memoryview, options: ReadOptions, limits: IngestLimits) -> Grid:
    delimiter = options.delimiter or ("\t" if options.format == "tsv" else None)
    start = _find_line_offset(text, options.skip_rows or 0)
    if hint := _EXCEL_HINT.match(text, start):
        delimiter, start = delimiter or hint[1].decode(), hint.end()
    n_comments = _count_preamble_lines(text[start:]) if options.skip_rows is None else 0
    start += _find_line_offset(text[start:], n_comments)
    skipped_line_count = count_lines(text[:start])
    text = text[start : len(text) - (bytes(text[-1:]) == b"\x1a")]
    if delimiter != ";":
        text = strip_trailing_semicolons(text, _read_head(text, limits))
    dialect = detect_dialect(_read_head(text, limits), delimiter)
    text = dialect.strip_padding(text)
    records = list(dialect.iter_records(str(_read_head(text, limits), "utf-8")))
    rows = [row for row, _ in records]
    column_count = get_modal_column_count(rows)
    limits.check_shape(n_columns=column_count)
    header = detect_header(rows, options, column_count, skipped_line_count, n_comments)
    if column_count == 1 and re.search(r"[,;\t|]", header.names[0]):
        message = (
            f"The table has one column, {quote_text(header.names[0])}. If that is several, remove the quotes around "
            "whole lines, or set `delimiter`."
        )
        header.findings.append(Finding(code="one_column", message=message))

    header_bytes = "".join(source for _, source in records[: header.first_data_index]).encode()
    full_text, text = text, _strip_trailing_empty_rows(text[len(header_bytes) :], dialect.delimiter)
    row_bytes = max(len(source) for _, source in records)
    tail = _read_tail(text, dialect, TAIL_ROW_COUNT + (options.skip_footer or 0), row_bytes)
    footer = detect_footer([row for row, _ in tail], rows[header.first_data_index :], column_count, options)
    footer_byte_count = sum(len(source.encode()) for _, source in tail[len(tail) - footer.row_count :])
    body = DelimitedRows(
        text[: len(text) - footer_byte_count],
        dialect,
        header.names,
        skipped_line_count + count_lines(memoryview(header_bytes)),
        limits,
    )
    title_bytes = "".join(source for _, source in records[: header.start_index]).encode()
    read_as = ReadAs(
        format="tsv" if dialect.delimiter == "\t" else "csv",
        delimiter=dialect.delimiter,
        header=header.has_names,
        header_rows=header.joined_row_count,
        skip_rows=skipped_line_count + count_lines(memoryview(title_bytes)),
        units_row=header.units_row,
        skip_footer=footer.nonempty_row_count,
    )
    header_cells = next(dialect.create_reader(io.StringIO(records[header.start_index][1], newline="")))
    names = restore_padding(header.names, header_cells)
    grid = Grid(
        names, body.iter_batches, body.max_row_count, read_as, locate=body.locate_row, totals=footer.totals
    )
    start = len(header_bytes) if any(map(any, rows[: header.first_data_index])) else 0
    # The header's record stops at the first CR of a doubled line end.
    start += 2 * (bytes(full_text[start - 1 : start + 2]) == b"\r\r\n")
    stop = (
        len(header_bytes) + len(_strip_trailing_empty_rows(body.text, dialect.delimiter))
        if footer_byte_count
        else len(full_text)
    )
    grid.find_empty_rows = partial(body.find_empty_rows, full_text[start:stop])
    grid.findings = body.findings = header.findings + footer.findings
    return grid
