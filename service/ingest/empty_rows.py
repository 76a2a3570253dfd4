"""Restores the empty rows of a file to predict. A dataset omits them, but predictions must align with the file."""

from dataclasses import replace

import numpy as np

from engine.runtime.arrays import Ints
from engine.schema import Finding
from engine.table import MISSING_CODE, Column, describe_rows


def insert_empty_rows(column: Column, empty_rows: Ints) -> Column:
    """Return `column` with a missing value at each of `empty_rows`, which are sorted indices into the result."""
    if not len(empty_rows):
        return column
    indices = empty_rows - np.arange(len(empty_rows))
    values = (
        np.insert(column.values, indices, MISSING_CODE)
        if column.is_categorical
        else np.insert(column.values.astype(np.float64), indices, np.nan)
    )
    offsets = None if column.utc_offsets is None else np.insert(column.utc_offsets, indices, np.nan)
    missing_count = column.n_missing + len(empty_rows)
    return replace(column, values=values, n_missing=missing_count, spellings=None, utc_offsets=offsets)


def report_empty_rows(empty_rows: Ints) -> list[Finding]:
    """Return a finding that names `empty_rows`, or no finding if there are none."""
    if not len(empty_rows):
        return []
    message = (
        f"The file has empty rows ({describe_rows(empty_rows)}, counting from 0). Each was predicted with every "
        "feature missing, so that the predictions line up with the file."
    )
    return [Finding(code="empty_rows", message=message)]
