"""Reads metadata that the spreadsheet library does not expose directly from the XML parts of an .xlsx file."""

import io
import posixpath
import re
import zipfile
from collections import Counter, defaultdict
from xml.etree import ElementTree

from service.ingest.limits import IngestLimits
from service.ingest.unpack import BLOCK_SIZE, open_zip

_NONEMPTY_CELL = re.compile(rb"""c\s[^<>]*?\br=["']([A-Z]{1,7})(\d{1,10})["'][^<>]*(?<!/)>""")
_STYLED_CELL = re.compile(rb"""<(?:\w+:)?c r="([A-Z]{1,3})\d+"(?: s="(\d+)")?(?: t="n")?>""")
_ERROR_VALUE = re.compile(
    rb"(?<=v>)#(?:SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|PYTHON|EXTERNAL|TIMEOUT|ERROR)!(?=</)"
)
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%", "45": "mm:ss", "46": "[h]:mm:ss", "47": "mm:ss.0"}
_RELATION_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def _parse_column_letters(letters: bytes) -> int:
    """Return the 1-based number of the column `letters`: A is 1, and AA is 27."""
    return sum((letter - ord("A") + 1) * 26**index for index, letter in enumerate(letters[::-1]))


def check_size(content: memoryview, limits: IngestLimits) -> None:
    """Raise `TooLarge` if `content` exceeds `limits`. The library allocates every cell up to the last one used."""
    archive = open_zip(content)
    limits.check_bytes(sum(item.file_size for item in archive.infolist()), "Decompressed, the workbook")
    for item in archive.infolist():
        row_count, column_count, overlap = 0, 0, b""
        with archive.open(item) as part:
            while block := part.read(BLOCK_SIZE):
                if cells := _NONEMPTY_CELL.findall(overlap + block):
                    letters, digits = map(set, zip(*cells, strict=True))
                    column_count = max(column_count, *map(_parse_column_letters, letters))
                    row_count = max(row_count, *map(int, digits))
                    limits.check_cells(row_count - 1, column_count)
                overlap = block[-200:]


def replace_unsupported_errors(content: memoryview) -> bytes:
    """Return the workbook `content` with the newer error values, which the library rejects, replaced by #N/A."""
    archive, rewritten = open_zip(content), io.BytesIO()
    with zipfile.ZipFile(rewritten, "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, _ERROR_VALUE.sub(b"#N/A", archive.read(name)))
    return rewritten.getvalue()


def _infer_unit(number_format: str) -> str | None:
    codes = re.sub(r'"[^"]*"|[\\_*].', "", number_format).lower()
    return "fraction" if "%" in codes else "duration" if re.search(r"\[[hms]+\]|^m+:s", codes) else None


def _list_style_units(styles: ElementTree.Element) -> list[str | None]:
    custom = {
        element.get("numFmtId"): element.get("formatCode", "") for element in styles.iterfind("{*}numFmts/*")
    }
    ids = (style.get("numFmtId", "") for style in styles.iterfind("{*}cellXfs/*"))
    return [_infer_unit(custom.get(id) or _BUILT_IN_FORMATS.get(id, "")) for id in ids]


def read_column_units(content: memoryview, sheet: str) -> dict[int, str]:
    """Return `fraction` or `duration`, by column index, where most of a column's first numbers have that format."""
    archive = open_zip(content)
    parts = ("xl/styles.xml", "xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    try:
        styles, book, relations = (ElementTree.fromstring(archive.read(part)) for part in parts)
        ids = {element.get("name"): element.get(_RELATION_ID) for element in book.iterfind("{*}sheets/*")}
        targets = {element.get("Id"): element.get("Target", "") for element in relations}
        with archive.open(posixpath.join("/xl", targets[ids[sheet]])[1:]) as part:
            start = part.read(BLOCK_SIZE)
    except KeyError, ElementTree.ParseError:  # It is an .ods or .xlsb file, or has no styles.
        return {}
    units = dict(enumerate(_list_style_units(styles)))
    unit_counts_by_column = defaultdict[bytes, Counter[str | None]](Counter)
    for (letters, style), count in Counter(_STYLED_CELL.findall(start)).items():
        unit_counts_by_column[letters][units.get(int(style or 0))] += count
    unit_by_column = {
        _parse_column_letters(letters) - 1: unit_counts.most_common(1)[0][0]
        for letters, unit_counts in unit_counts_by_column.items()
    }
    return {index: unit for index, unit in unit_by_column.items() if unit}
