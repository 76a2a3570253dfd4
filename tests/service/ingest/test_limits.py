"""A file that exceeds a limit raises an error that names the limit, before the memory is allocated."""

import gzip
import io
import json
import pickle
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from service.ingest import IngestLimits, TooLarge
from tests.support.tables import parse_columns, parse_file

SMALL_LIMITS = IngestLimits(max_bytes=2_000_000, max_rows=1000, max_columns=50, max_json_depth=4)


def build_csv(n_rows, n_columns):
    return ",".join(f"c{n}" for n in range(n_columns)) + "\n" + (",".join("1" * n_columns) + "\n") * n_rows


def build_workbook_with_distant_cell():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "x", 1
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def build_constant_parquet(n_rows, n_columns):
    buffer = pa.BufferOutputStream()
    parquet.write_table(pa.table({f"c{n}": pa.repeat(1, n_rows) for n in range(n_columns)}), buffer)
    return bytes(buffer.getvalue())


GZIP_BOMB = gzip.compress(b"1" * 30_000_000, 1)
TOO_LARGE = {
    "bytes": (b"x\n" + b"1" * 2_000_000, "max_upload_bytes"),
    "gzip": (GZIP_BOMB, "max_upload_bytes"),
    "gzip that understates its size": (GZIP_BOMB + gzip.compress(b"1"), "max_upload_bytes"),
    "rows": (build_csv(1001, 2), "max_rows"),
    "many rows": (build_csv(400_000, 2), "max_rows"),
    "columns": (build_csv(2, 51), "max_columns"),
    "many columns": ("," * 1_900_000, "max_columns"),
    "JSON rows": (json.dumps([{"x": 1}] * 100_000), "max_rows"),
    "JSON keys": (json.dumps([{f"k{n}": 1} for n in range(51)]), "max_columns"),
    "JSON depth": ('[{"a":' * 100_000, "max_json_depth"),
    "Parquet rows": (build_constant_parquet(1001, 1), "max_rows"),
    "Parquet columns": (build_constant_parquet(1, 51), "max_columns"),
    "a far cell in a sheet": (build_workbook_with_distant_cell(), "max_rows"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_too_large_error_names_limit(name):
    content, limit = TOO_LARGE[name]
    with pytest.raises(TooLarge, match=limit):
        parse_file(content, SMALL_LIMITS)


PEAK_MEMORY_SCRIPT = """
import pickle, resource, sys
from service.ingest import ReadOptions, TooLarge, read_table
for content, limits in pickle.load(sys.stdin.buffer):
    try:
        read_table(content, ReadOptions(), limits)
    except TooLarge:
        print("rejected", end=" ")
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def test_oversized_file_is_rejected_before_allocation():
    """Each file would need at least 100 MB. A subprocess's peak RSS includes Arrow's and Rust's allocations."""
    strict_limits = IngestLimits(max_bytes=10_000_000, max_rows=1000, max_columns=50)
    long_parquet = build_constant_parquet(4_000_000, 4)
    oversized_files = [
        GZIP_BOMB * 4 + gzip.compress(b"1"),
        build_csv(2_400_000, 2).encode(),
        b"," * 9_000_000,
        json.dumps([{"x": 1}] * 600_000).encode(),
        b'{"x": 1}\n' * 1_000_000,
        long_parquet,
        build_workbook_with_distant_cell(),
    ]
    warm_up = [build_csv(2, 2).encode(), b'[{"x": 1}]', build_constant_parquet(1, 1)]
    files = [
        *((content, strict_limits) for content in warm_up + oversized_files),
        (long_parquet, IngestLimits()),
    ]
    # Started through a shell, since a direct child inherits this process's peak RSS.
    command = ["sh", "-c", '"$0" -c "$1"; exit', sys.executable, PEAK_MEMORY_SCRIPT]
    lines = subprocess.check_output(command, input=pickle.dumps(files)).decode().splitlines()
    initial_peak, *peaks_after_rejection, peak_after_read = (
        int(line.split()[-1]) for line in lines[len(warm_up) - 1 :]
    )
    assert sum("rejected" in line for line in lines) == len(oversized_files)
    assert max(peaks_after_rejection) - initial_peak < 60_000_000 < peak_after_read - initial_peak


def test_table_at_limits_is_accepted():
    table = parse_file(build_csv(1000, 50).replace("\n", "\n\n"), SMALL_LIMITS).table
    assert (table.n_rows, len(table.columns)) == (1000, 50)


def test_brackets_in_json_strings_do_not_count_as_depth():
    assert parse_columns(json.dumps([{"x": '\\"[[[[[[{{{{'}]), limits=SMALL_LIMITS) == {
        "x": ['\\"[[[[[[{{{{']
    }


def test_default_limits_accept_long_and_wide_tables():
    IngestLimits().check_cells(2_000_000, 50)
    assert len(parse_file(build_csv(3, 20_000)).table.columns) == 20_000
