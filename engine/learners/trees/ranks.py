"""Column ranks, computed once for all the splits of a job.

Ranks among all rows give a training set the same order as its own ranks. Only that order is used, so nothing leaks.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.learners.base import TrainingSet
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import split_rows
from engine.runtime.compiled import kernel
from engine.runtime.parallel import map_threads

_MISSING_RANK = np.uint32(2**32 - 1)


@kernel
def _write_dense_ranks(columns: Floats, orders: Ints, ranks: Array) -> None:
    for column in range(len(columns)):
        rank, previous = -1, np.nan
        for row in orders[column]:
            value = columns[column, row]
            rank += value != previous
            ranks[column, row] = rank
            previous = value


@dataclass(frozen=True, eq=False)
class _ColumnRanks:
    ranks: Array
    """(columns, rows). Equal values share a rank."""
    distinct_values: dict[int, Floats]
    """The value of each rank, for each column with missing values."""

    @classmethod
    def from_values(cls, values: Floats) -> Self:
        column_ranks = cls(np.empty(values.shape[::-1], np.uint32), {})

        def rank_batch(batch: slice) -> None:
            columns, ranks = values[:, batch].T.copy(), column_ranks.ranks[batch]
            is_missing = np.isnan(columns)
            columns[is_missing] = np.inf  # NaN would disable NumPy's vectorized sort.
            _write_dense_ranks(columns, np.argsort(columns, axis=1), ranks)
            for index in np.flatnonzero(is_missing.any(axis=1)).tolist():
                distinct_values = np.empty(int(ranks[index].max()) + 1)
                distinct_values[ranks[index]] = columns[index]
                column_ranks.distinct_values[batch.start + index] = distinct_values
                ranks[index, is_missing[index]] = _MISSING_RANK

        map_threads(rank_batch, split_rows(values.shape[1], len(values), min_row_count=1))
        return column_ranks

    def write_ranks(self, columns: Ints, rows: Ints, imputation_values: Floats, out: Array) -> None:
        """Write the ranks of `rows` in `columns` to `out`, ranking missing values as their `imputation_values`."""
        for column, imputation_value, ranks in zip(
            columns.tolist(), imputation_values.tolist(), out, strict=True
        ):
            self.ranks[column].take(rows, out=ranks, mode="clip")
            if (distinct_values := self.distinct_values.get(column)) is not None:
                is_missing, imputation_rank = (
                    ranks == _MISSING_RANK,
                    int(distinct_values.searchsorted(imputation_value)),
                )
                if distinct_values[imputation_rank] != imputation_value:
                    ranks += ranks >= imputation_rank
                ranks[is_missing] = imputation_rank


def count_ordered_columns(train: TrainingSet) -> int:
    """Return the number of columns of `train.x` that precede the category codes."""
    has_codes = train.transform.is_ordinal and len(train.transform.categorical_indices) > 0
    return train.transform.n_numeric_columns if has_codes else int(train.x.shape[1])


def compute_training_ranks(train: TrainingSet) -> Array:
    """Return the (columns, rows) ranks of `train.x`. Category codes and indicators are their own ranks."""
    transform, numeric_count = train.transform, train.transform.n_numeric_columns
    ranks = np.empty(train.x.shape[::-1], np.uint32)
    ranks[numeric_count:] = train.x[:, numeric_count:].T
    is_untransformed = transform.degree == 1 and not len(transform.offset) and not len(transform.center)
    n_shared = len(transform.numeric_indices) if is_untransformed else 0
    if n_shared:
        column_ranks = train.memo.get(
            "ranks", lambda: _ColumnRanks.from_values(train.data.inputs.numeric_matrix)
        )
        column_ranks.write_ranks(
            transform.numeric_indices, train.rows, transform.imputation_values, ranks[:n_shared]
        )
    if numeric_count > n_shared:
        ranks[n_shared:numeric_count] = _ColumnRanks.from_values(train.x[:, n_shared:numeric_count]).ranks
    return ranks
