"""Detects header rows repeated among the data, as in concatenated files or paginated output."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from engine.runtime.arrays import Bools
from engine.schema import Finding
from service.ingest.arrow import Arrow, get_string_bytes, to_numpy

REPEATED_HEADER = Finding(
    code="repeated_header",
    message="Rows that repeat the column names were left out. To keep them, set header=false.",
)


def find_repeated_headers(columns: Sequence[Arrow], names: Sequence[str]) -> Bools:
    """Return a mask of the rows of `columns` that equal `names`. Two names are required, as one may be a label."""
    named = [(column, name) for column, name in zip(columns, names, strict=True) if name]
    is_repeated_header = np.full(len(columns[0]), len(named) > 1)
    for column, name in named:
        if not is_repeated_header.any() or name.encode() not in get_string_bytes(column):
            return np.zeros_like(is_repeated_header)
        # A concatenated file keeps its byte order mark.
        is_repeated_header &= to_numpy(pc.equal(pc.utf8_trim(column, " \ufeff"), name), False)
    return is_repeated_header
