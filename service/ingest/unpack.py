"""Decompresses an upload, detects its format, and decodes text formats to UTF-8."""

import codecs
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Literal

import charset_normalizer
import pyarrow as pa

from engine.errors import InputError
from engine.schema import Finding
from service.ingest.cells import quote_text
from service.ingest.limits import IngestLimits
from service.ingest.options import Format

BLOCK_SIZE = 1 << 20
"""The number of bytes to process in one call, which bounds the time for which the GIL is held."""

type Bytes = bytes | bytearray
Compression = Literal["gzip", "zip"]
CORRUPT_ARCHIVE_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    zipfile.BadZipFile,
    NotImplementedError,
    RuntimeError,
)

_UNICODE_ENCODINGS = ["utf_8", "utf_16", "utf_32"]
_ENCODING_ADVICE = "If it is text, name its encoding with the option `encoding`, such as encoding=cp1250."
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
_DECOMPRESSED_SUBJECT = "Decompressed, the file"
_FORMAT_ADVICE = (
    "Send CSV, TSV, JSON, JSON Lines, Parquet, Excel, ARFF, Stata, SPSS or SAS, as it is or in gzip or zip."
)
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_STATISTICAL_SIGNATURES: dict[Format, bytes] = {
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "sav": rb"\$FL[23]",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xpt": rb"HEADER RECORD\*{7}LIB",
}
_UNSUPPORTED_SIGNATURES = {
    "a PDF document": rb"%PDF-",
    "a PNG image": rb"\x89PNG",
    "a JPEG image": rb"\xff\xd8\xff",
    "a GIF image": rb"GIF8[79]a",
    "an SQLite database": rb"SQLite format 3\0",
    "compressed with bzip2": rb"BZh\d1AY",
    "compressed with xz": rb"\xfd7zXZ",
    "compressed with Zstandard": rb"\x28\xb5\x2f\xfd",
    "a 7-Zip archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "in HDF5": rb"\x89HDF",
    "a NumPy array": rb"\x93NUMPY",
    "in Feather": rb"ARROW1",
    "saved R data": rb"(RD[AX]\d\n)?X\n\0\0",
    "a web page or an XML document": rb"(?i:\s*<(?:!doctype|html|\?xml))",
}
_NON_ASCII_CELL = re.compile(rb'[^\r\n,;\t|"\x80-\xff]{0,30}[\x80-\xff][^\r\n,;\t|"]{0,90}')
_JSON_START = re.compile(
    rb'\s*+(?:(?:```|//).*+\s*+)*+(?:\{\s*["}\']|\[\s*[\[{\]]|\[[^\]\r\n]*(?:\]\s*(?:\[|\Z)|[\r\n]))'
)
_ARFF_START = re.compile(rb"(?:\s|%[^\r\n]*+)*+@relation\b", re.IGNORECASE)


def iter_blocks(content: memoryview, size: int = BLOCK_SIZE) -> Iterator[memoryview]:
    return (content[start : start + size] for start in range(0, len(content), size))


def open_zip(content: Bytes | memoryview) -> zipfile.ZipFile:
    return zipfile.ZipFile(pa.BufferReader(content))


def _inflate(stream: io.BufferedIOBase | IO[bytes], declared_size: int, limits: IngestLimits) -> bytearray:
    """Return the bytes of `stream`. They are counted as they are read, since `declared_size` may be too low."""
    limits.check_bytes(declared_size, _DECOMPRESSED_SUBJECT)
    content = bytearray()
    with stream:
        while block := stream.read(BLOCK_SIZE):
            content += block
            limits.check_bytes(len(content), _DECOMPRESSED_SUBJECT)
    return content


def _gunzip(content: Bytes, limits: IngestLimits) -> bytearray:
    # The last four bytes hold the size, unless the file is truncated. Deflate's maximum ratio is 1032 to 1.
    size = int.from_bytes(content[-4:], "little")
    stream = gzip.GzipFile(fileobj=pa.BufferReader(content))
    return _inflate(stream, size if size <= 1032 * len(content) else 0, limits)


def decompress(content: Bytes, limits: IngestLimits) -> tuple[Bytes, Compression | None]:
    try:
        if content.startswith(b"\x1f\x8b"):
            return _gunzip(content, limits), "gzip"
        if not content.startswith(b"PK\x03\x04"):
            return content, None
        archive = open_zip(content)
        if _WORKBOOK_PARTS.intersection(archive.namelist()):
            return content, None
        files = [item for item in archive.infolist() if not re.search(r"(^|/)(\.|__MACOSX|$)", item.filename)]
        if "[Content_Types].xml" in archive.namelist():
            raise InputError(f"The file is an Office document, but not a workbook. {_FORMAT_ADVICE}")
        if len(files) != 1:
            raise InputError(f"The zip archive holds {len(files)} files. Send the one that is the table.")
        return _inflate(archive.open(files[0]), files[0].file_size, limits), "zip"
    except InputError:
        raise
    except (*CORRUPT_ARCHIVE_ERRORS, ValueError) as error:
        raise InputError(f"The compressed file is damaged or cut short ({error}). Send it again.") from None


def detect_binary_format(content: memoryview) -> Format | None:
    start = bytes(content[:100])
    if start.startswith(b"PAR1") and (bytes(content[-4:]) == b"PAR1" or b"\x15" in start[4:6]):
        return "parquet"
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "xlsx"
    for format, signature in _STATISTICAL_SIGNATURES.items():
        if re.match(signature, start):
            return format
    for description, signature in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, start):
            raise InputError(f"The file is {description}, which cannot be read as a table. {_FORMAT_ADVICE}")
    return None


def detect_text_format(text: memoryview) -> Format:
    start = bytes(text[:BLOCK_SIZE]).rstrip(b"\0")
    if 20 * len(_CONTROL.findall(start, 0, 2000)) > len(start[:2000]):
        raise InputError(f"The file is not text. {_FORMAT_ADVICE} {_ENCODING_ADVICE}")
    return "json" if _JSON_START.match(start[:4096]) else "arff" if _ARFF_START.match(start) else "csv"


def to_utf8(content: Bytes, encoding: str | None, legacy_encoding: str | None) -> tuple[memoryview, str]:
    """Return `content` as UTF-8 without a byte order mark, and the name of its original encoding."""
    if encoding is None:
        # Language heuristics do not suit tables. With a one-character sample, the first valid encoding is chosen.
        candidates = [*_UNICODE_ENCODINGS, legacy_encoding or "cp1252"]
        match = charset_normalizer.from_bytes(
            content, steps=1, chunk_size=1, threshold=100, cp_isolation=candidates, preemptive_behaviour=False
        ).best()
        if match is None:
            raise InputError(
                f"The file is not text in UTF-8, UTF-16 or {legacy_encoding or 'Windows-1252'}. {_FORMAT_ADVICE} "
                f"{_ENCODING_ADVICE}"
            )
        encoding = codecs.lookup(match.encoding).name
        utf8 = content if encoding == "utf-8" else str(match).encode()
    else:
        try:
            utf8 = content.decode(encoding).encode()
        except UnicodeError as error:
            line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(
                f"encoding: line {line} of the file is not {encoding} text. Name its true encoding."
            ) from None
    return memoryview(utf8)[3 * utf8.startswith(codecs.BOM_UTF8) :], encoding


def report_assumed_encoding(text: memoryview) -> list[Finding]:
    """Return a finding for `text` that was assumed to be Windows-1252, quoting its first non-ASCII cell."""
    first = re.search(rb"[\x80-\xff]", text)
    cell = first and _NON_ASCII_CELL.search(text, max(first.start() - 30, 0))
    if not cell:
        return []
    message = (
        "The file is not UTF-8, so it was read as Windows-1252, which gives text such as "
        f"{quote_text(cell[0].decode(errors='ignore'))}. If that looks wrong, set `encoding`, such as "
        "encoding=cp1250, cp1251, gbk or shift_jis."
    )
    return [Finding(code="encoding_assumed", message=message)]
