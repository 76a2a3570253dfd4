"""Detects the dialect of delimited text: its delimiter, quote character and escape character.

Sniffing libraries split `New York` and `1,5` in files of one column, and misread columns aligned with spaces.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from service.ingest.arrow import from_bytes, get_string_bytes
from service.ingest.cells import clean_text, parse_number_or_nan
from service.ingest.options import WHITESPACE
from service.ingest.row_sample import Row, get_modal_column_count, is_comment
from service.ingest.unpack import BLOCK_SIZE

csv.field_size_limit(2**31 - 1)

LINE_END = re.compile(rb"\r\n?|\n")
_DELIMITERS = "\t;|,"
_SAMPLE_ROW_COUNT = 50


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None

    def create_reader(self, lines: Iterable[str], strict: bool = False) -> csv.Reader:  # type: ignore[name-defined]
        return csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, escapechar=self.escape, strict=strict
        )

    def iter_records(self, text: str) -> Iterator[tuple[Row, str]]:
        """Yield the cleaned cells and the source text of each row of `text`, which `strip_padding` has processed."""
        lines = io.StringIO(text, newline="").readlines()
        reader, start = self.create_reader(lines), 0
        for row in reader:
            yield list(map(clean_text, row)), "".join(lines[start : reader.line_num])
            start = reader.line_num

    def strip_padding(self, text: memoryview) -> memoryview:
        """Return `text` without the padding that would hide a quote or count as a delimiter."""
        if self.delimiter == WHITESPACE:
            return _collapse_whitespace(text, ord(self.quote))
        if not _has_padded_quote(text, self):
            return text
        delimiter, quote = re.escape(self.delimiter).replace("\\\t", "\t"), self.quote
        inside = rf"[^{quote}\\]|\\." if self.escape else f"[^{quote}]"
        cell = rf"(^|[{delimiter}\r\n]) *({quote}(?:{inside}|{quote}{quote})*{quote}) *"
        stripped = bytearray()
        for block in iter_line_blocks(text):
            stripped += get_string_bytes(pc.replace_substring_regex(from_bytes(block), cell, r"\1\2"))
        return memoryview(stripped)


def iter_line_blocks(text: memoryview, size: int = BLOCK_SIZE) -> Iterator[memoryview]:
    """Yield consecutive blocks of `text` of about `size` bytes, each ending at a line ending."""
    start = 0
    while start < len(text):
        line_end = LINE_END.search(text, start + size)
        end = line_end.end() if line_end else len(text)
        yield text[start:end]
        start = end


def _has_padded_quote(text: memoryview, dialect: Dialect) -> bool:
    """Return True if a cell of `text` has spaces before its opening quote."""
    quote, starts = dialect.quote.encode(), np.zeros(256, bool)
    starts[list(f"{dialect.delimiter} \r\n".encode())] = True
    for block in map(bytes, iter_line_blocks(text, BLOCK_SIZE // 8)):
        if quote in block and b" " in block:
            data = np.frombuffer(block, np.uint8)
            spaces = np.flatnonzero((data[:-1] == ord(" ")) & (data[1:] == ord(quote)))
            if starts[data[spaces - 1]].any():
                return True
    return False


def _collapse_whitespace(text: memoryview, quote: int) -> memoryview:
    """Return `text` with one space between the cells of a line, and none at its ends."""
    collapsed = bytearray()
    for block in iter_line_blocks(text, BLOCK_SIZE // 8):
        data = np.frombuffer(block, np.uint8)
        blank, line_end = (data == ord(" ")) | (data == ord("\t")), (data == ord("\n")) | (data == ord("\r"))
        if (quotes := data == quote).any():
            in_quotes = np.logical_xor.accumulate(quotes)
            # The quote state is reset on each line, so that an unmatched quote affects only its own.
            in_quotes ^= np.concatenate([[False], in_quotes[line_end]])[np.cumsum(line_end, dtype=np.int32)]
            blank &= ~in_quotes
        keep = ~blank | np.concatenate([[False], ~(blank | line_end)[:-1]])
        if (tabs := blank & (data == ord("\t"))).any():
            data = np.where(tabs, np.uint8(ord(" ")), data)
        data = data if keep.all() else data.compress(keep)
        ends_line = np.concatenate([(data[1:] == ord("\n")) | (data[1:] == ord("\r")), [True]])[: len(data)]
        trailing = (data == ord(" ")) & ends_line
        collapsed += (data.compress(~trailing) if trailing.any() else data).data
    return memoryview(collapsed)


def _is_number(cell: str) -> bool:
    return not np.isnan(parse_number_or_nan(cell.strip())) and not cell.endswith(",")


class _ParsedSample:
    """The first rows parsed with one dialect. `consistency` is the fraction that have the modal cell count."""

    def __init__(self, head: memoryview, dialect: Dialect) -> None:
        lines = io.StringIO(str(dialect.strip_padding(head), "utf-8"), newline="")
        rows = [
            row for row in islice(dialect.create_reader(lines), _SAMPLE_ROW_COUNT) if any(map(str.strip, row))
        ]
        self.dialect = dialect
        self.rows = [row for row in rows if not is_comment(row)] or rows
        self.column_count = get_modal_column_count(self.rows)
        self.body = [row for row in self.rows if len(row) == self.column_count]
        matching_count = sum(
            len(row) == self.column_count or (len(row) > 1 and row is self.rows[0]) for row in self.rows
        )
        self.consistency = (
            (matching_count + len(self.body)) / (2 * len(self.rows)) if self.column_count > 1 else 0
        )

    def iter_cells(self) -> Iterator[str]:
        return (cell for row in self.body[-10:] for cell in row[:20])


def _prefers_whitespace(whitespace_sample: _ParsedSample, delimited_sample: _ParsedSample) -> bool:
    """Return True if splitting at whitespace fits the sample better than the best explicit delimiter does."""
    if whitespace_sample.consistency < max(delimited_sample.consistency, 0.5):
        return False
    if whitespace_sample.consistency == delimited_sample.consistency:
        return all(map(_is_number, whitespace_sample.iter_cells())) and not all(
            map(_is_number, delimited_sample.iter_cells())
        )
    if delimited_sample.consistency < 0.3:
        has_names = (
            len(whitespace_sample.rows[0]) > 1
            or len(whitespace_sample.rows) - len(whitespace_sample.body) > 1
            or whitespace_sample.column_count > 2
        )
        return whitespace_sample.consistency == 1 or (
            has_names and any(map(_is_number, whitespace_sample.iter_cells()))
        )
    if delimited_sample.dialect.delimiter == "\t":
        return any(
            sum(map(_is_number, cell.split()[:9])) > 1 and not _is_number(cell)
            for cell in delimited_sample.iter_cells()
        )
    return all(
        _is_number(cell)
        for cell in whitespace_sample.iter_cells()
        if delimited_sample.dialect.delimiter in cell
    )


def _detect_delimiter(head: memoryview, text: str) -> str:
    samples = [_ParsedSample(head, Dialect(delimiter)) for delimiter in _DELIMITERS if delimiter in text]
    best = max(samples, key=lambda sample: sample.consistency, default=None) or _ParsedSample(
        head, Dialect(",")
    )
    may_use_whitespace = best.consistency < 1 or (best.dialect.delimiter == "," and " " in best.body[0][1])
    if may_use_whitespace and _prefers_whitespace(_ParsedSample(head, Dialect(WHITESPACE)), best):
        return WHITESPACE
    one_name = best.dialect.delimiter == "," and len(best.rows) > 1 and len(best.rows[0]) == 1
    if one_name and all(_is_number(",".join(row)) for row in best.rows[1:]):
        return ";"  # One column of numbers with decimal commas.
    if not best.consistency:
        return ","
    tied = [sample for sample in samples if sample.consistency == best.consistency]
    if all(_is_number(cell) for cell in best.iter_cells() if "," in cell):
        return best.dialect.delimiter
    # The correct delimiter leaves numbers intact and no unmatched quotes.
    return max(
        tied, key=lambda sample: sum(_is_number(cell) - ('"' in cell) for cell in sample.iter_cells())
    ).dialect.delimiter


def strip_trailing_semicolons(text: memoryview, head: memoryview) -> memoryview:
    """Return `text` without the semicolons of lines such as `a,b,c;;`, each saved as one spreadsheet cell."""
    lines = [line for line in str(head, "utf-8").splitlines() if line.strip(";")]
    has_trailing_semicolons = all(line.endswith(";") and ";" not in line.rstrip(";") for line in lines)
    if not (lines and has_trailing_semicolons and "," in lines[0]) or _is_number(lines[0].rstrip(";")):
        return text
    return memoryview(
        b"".join(re.sub(rb"(?<!;);++(?![^\r\n])", b"", block) for block in iter_line_blocks(text))
    )


def _is_well_quoted(text: str, dialect: Dialect) -> bool:
    try:
        list(dialect.create_reader(io.StringIO(text, newline=""), strict=True))
    except csv.Error as error:
        return "end of data" in str(error)  # The sample may end inside a cell.
    return True


def detect_dialect(head: memoryview, delimiter: str | None) -> Dialect:
    """Return the dialect of a file that starts with `head`. `delimiter` is detected if it is None."""
    text = str(head, "utf-8")
    dialect = Dialect(delimiter or _detect_delimiter(head, text))
    delimiter_pattern = re.escape(dialect.delimiter)
    single_quoted = "'" in text and re.search(
        rf"(?m)(^|{delimiter_pattern}) *'[^'\r\n]*' *({delimiter_pattern}|\r|$)", text
    )
    if single_quoted and '"' not in text and dialect.delimiter != "'":
        quoted = replace(dialect, quote="'")
        if _ParsedSample(head, quoted).consistency >= _ParsedSample(head, dialect).consistency:
            return quoted
    if re.search(rf'\\"(?![{delimiter_pattern}\r\n]|$)', text):
        escaped = replace(dialect, escape="\\")
        # Where a backslash is literal, adjacent quotes are doubled or are inside an unquoted cell.
        if (
            not _is_well_quoted(text, dialect)
            and _ParsedSample(head, escaped).consistency >= _ParsedSample(head, dialect).consistency
        ):
            return escaped
    return dialect
