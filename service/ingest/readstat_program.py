"""A subprocess that decodes one Stata, SPSS or SAS file from standard input to a pickle on standard output.

A corrupt file can crash the C library, which must not terminate the server or a worker. This script imports no
project module, so that it starts quickly.
"""

import io
import pickle
import sys
from functools import partial
from typing import Any

import pyreadstat


def decode_file(
    file: io.BytesIO, format: str, encoding: str | None, max_rows: int, max_cells: int
) -> dict[str, Any]:
    """Return the values and metadata of `file`, or only its shape if it exceeds `max_rows` or `max_cells`.

    User-defined missing values are returned as missing.
    """
    reader = getattr(pyreadstat, "read_xport" if format == "xpt" else f"read_{format}")
    read = partial(reader, output_format="dict", encoding=encoding, disable_datetime_conversion=True)
    _, header = read(file, metadataonly=True, **({"user_missing": True} if format == "sav" else {}))
    row_limit = min(max_rows, max_cells // max(header.number_columns, 1))
    if (header.number_rows or 0) > row_limit:
        return {"shape": (header.number_rows, header.number_columns)}
    file.seek(0)
    values_by_name, metadata = read(file, row_limit=0 if header.number_rows else row_limit + 1)
    return {
        "shape": (metadata.number_rows, metadata.number_columns),
        "cells": values_by_name,
        "display_formats": metadata.original_variable_types,
        "labels": metadata.variable_value_labels,
        "missing": header.missing_ranges,
    }


if __name__ == "__main__":
    format, encoding, max_rows, max_cells = sys.argv[1:]
    try:
        decoded = decode_file(
            io.BytesIO(sys.stdin.buffer.read()), format, encoding or None, int(max_rows), int(max_cells)
        )
    except Exception as error:  # The library raises many exception types for a corrupt file.
        decoded = {"error": str(error)}
    pickle.dump(decoded, sys.stdout.buffer)
