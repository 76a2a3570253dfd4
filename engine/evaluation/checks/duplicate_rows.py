"""Duplicate rows: finding them, and reporting whether the splits keep them together."""

from collections.abc import Iterable, Sequence

import numpy as np

from engine.data.task_data import TaskData
from engine.resampling.splits import Partition
from engine.runtime.arrays import Array, Bools, Ints
from engine.schema import Finding
from engine.table import Column, Table

_MIN_DUPLICATE_FRACTION = 0.02
_MIN_DUPLICATE_COUNT = 4
_PREFILTER_COLUMN_COUNTS = 4, 64
_MAX_COPIES_PER_ROW = 30
_SAMPLE_SIZE = 1000


def hash_rows(columns: Iterable[Array], n_rows: int) -> Array:
    """Return a 64-bit hash of each of the `n_rows` rows of `columns`."""
    hashes = np.zeros(n_rows, dtype=np.uint64)
    for values in columns:
        hashes += values.view(f"u{values.itemsize}")
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0xBF58476D1CE4E5B9)
    return hashes


def _hash_table_rows(columns: Sequence[Column], rows: Ints | None) -> Array:
    if rows is None:
        return hash_rows((column.values for column in columns), len(columns[0].values))
    return hash_rows((column.values.take(rows) for column in columns), len(rows))


def _count_duplicates(hashes: Array) -> int:
    sorted_hashes = np.sort(hashes)
    return int(np.count_nonzero(sorted_hashes[1:] == sorted_hashes[:-1]))


def _count_equal_pairs(values: Array) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1.0)) / 2


def _are_equal_by_chance(columns: Sequence[Column], rows: Ints, hashes: Array) -> bool:
    """Return whether low-cardinality `columns` explain the equal `hashes` of `rows` by chance.

    In that case many more rows agree once a few columns are ignored. `columns` is in descending order of cardinality.
    """
    duplicate_count, step = _count_duplicates(hashes), len(rows) // _SAMPLE_SIZE + 1
    expected = len(rows) * (len(rows) - 1) / 2
    for column in columns[:64]:
        sample = column.values[rows[::step]]
        expected *= max(_count_equal_pairs(sample), 1) / (len(sample) * (len(sample) - 1) / 2)
    if (
        expected > 0.1 * duplicate_count
        or _count_equal_pairs(hashes) > _MAX_COPIES_PER_ROW / 2 * duplicate_count
    ):
        return True
    if columns[0].n_distinct >= 0.95 * (len(rows) - duplicate_count) and not columns[0].is_categorical:
        return False
    column_subsets = columns[1:], columns[: (2 * len(columns) + 1) // 3]
    return any(
        _count_equal_pairs(_hash_table_rows(subset, rows)) > 1.25 * _count_equal_pairs(hashes)
        for subset in column_subsets
    )


def _get_min_duplicate_count(data: TaskData) -> float:
    return max(_MIN_DUPLICATE_FRACTION * data.n_rows, _MIN_DUPLICATE_COUNT)


def find_duplicate_rows(data: TaskData, table: Table) -> Ints | None:
    """Return, for each row of `data`, the index of the first row with the same features and target.

    Return None if few rows repeat, or if the columns are coarse enough for rows to agree by chance.
    """
    min_count = _get_min_duplicate_count(data)
    if not data.inputs.features:
        return None
    columns = []
    role_names = [data.role_names[role] for role in ("target", "exposure") if role in data.role_names]
    for name in (*role_names, *(feature.name for feature in data.inputs.features)):
        columns.append(table.column(name))
        if 2 * (table.n_rows - columns[-1].n_distinct) < min_count:
            return None
    columns.sort(key=lambda column: -column.n_distinct)
    rows = None if data.n_rows == table.n_rows else data.rows
    # A few columns are usually enough to distinguish the rows.
    for count in (*(count for count in _PREFILTER_COLUMN_COUNTS if count < len(columns)), len(columns)):
        hashes = _hash_table_rows(columns[:count], rows)
        if 2 * _count_duplicates(hashes) < min_count:
            return None
    if _are_equal_by_chance(columns, data.rows, hashes):
        return None
    _, first_rows, hash_indices = np.unique(hashes, return_index=True, return_inverse=True)
    return np.asarray(first_rows[hash_indices])


def check_duplicate_rows(data: TaskData, original_rows: Ints, partition: Partition | None) -> list[Finding]:
    """Return a critical finding if `partition` separates duplicates, or a note if `data.groups` holds them together.

    `original_rows` is the result of `find_duplicate_rows`.
    """
    min_count = _get_min_duplicate_count(data)

    def describe_rows(is_selected: Bools, description: str) -> str:
        first, second = data.rows[original_rows == original_rows[is_selected.argmax()]][:2]
        return (
            f"{is_selected.sum():,} of {data.n_rows:,} rows have {description} "
            f"(rows {first} and {second} are the same)"
        )

    if partition is not None:
        blocks = partition.block_indices
        is_separated = np.bincount(original_rows, blocks[original_rows] != blocks)[original_rows] > 0
        if is_separated.sum() >= min_count:
            message = (
                f"{describe_rows(is_separated, 'an exact copy on the other side of a split')}, so a model can "
                "score by remembering them. The job's `time`, `group` or resampling does not allow keeping them "
                "together. Remove the copies."
            )
            return [Finding(code="duplicate_rows", message=message, undermines_answer=True)]
    if not data.has_duplicate_groups:
        return []
    assert data.groups is not None
    is_duplicate = np.bincount(original_rows)[original_rows] > 1
    outcome = (
        f"Groups of {data.role_names['group']!r} that share such a row were merged"
        if "group" in data.role_names
        else "Each row and its copies were treated as one group"
    )
    message = (
        f"{describe_rows(is_duplicate, 'an exact copy')}. {outcome}, so splits and intervals rest on "
        f"{data.groups.max() + 1:,} groups. Every copy still counts in fits and metrics: remove any that are mistakes."
    )
    return [Finding(code="duplicate_rows", message=message)]
