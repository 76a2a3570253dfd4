"""The encoders' numba kernels."""

import numpy as np

from engine.runtime.arrays import Floats, Ints
from engine.runtime.compiled import kernel


@kernel
def compute_knots(sorted_values: Floats, quantiles: Floats) -> tuple[Floats, Floats]:
    """Return the `quantiles` of each row of `sorted_values`, and their fractional mid-ranks. Missing values are inf."""
    knots, rank_fractions = (
        np.zeros((len(sorted_values), len(quantiles))),
        np.full((len(sorted_values), len(quantiles)), 0.5),
    )
    for column in range(len(sorted_values)):
        values = sorted_values[column]
        count = np.searchsorted(values, np.inf)
        for knot in range(len(quantiles) if count else 0):
            value = knots[column, knot] = values[int(quantiles[knot] * (count - 1) + 0.5)]
            twice_below = np.searchsorted(values, value) + np.searchsorted(values, value, side="right")
            rank_fractions[column, knot] = twice_below / (2 * count)
    return knots, rank_fractions


@kernel
def interpolate_columns(
    x: Floats, knots: Floats, knot_values: Floats, function_counts: Ints, missing_outputs: Floats
) -> Floats:
    """Return each column of `x` mapped through its first `function_counts` piecewise-linear functions.

    `knot_values` is (columns, knots, functions). `missing_outputs` is (columns, functions), for missing values.
    """
    out, last = np.empty((len(x), function_counts.sum())), knots.shape[1] - 1
    for row in range(len(x)):
        offset = 0
        for column in range(x.shape[1]):
            value, segment = x[row, column], 0
            # A linear count has no branch to mispredict, and is faster than a binary search over so few knots.
            for knot in range(1, last):
                segment += knots[column, knot] <= value
            low, high = knots[column, segment] / 2, knots[column, segment + 1] / 2
            fraction = min(max((value / 2 - low) / max(high - low, 1e-300), 0.0), 1.0)
            for function in range(function_counts[column]):
                start, end = (
                    knot_values[column, segment, function],
                    knot_values[column, segment + 1, function],
                )
                out[row, offset + function] = (
                    missing_outputs[column, function] if np.isnan(value) else start + (end - start) * fraction
                )
            offset += function_counts[column]
    return out


@kernel
def sum_by_level(codes: Ints, values: Floats, n_levels: int) -> Floats:
    """Return (global level codes, columns of `values`): the sums over the rows that have each level."""
    sums = np.zeros((n_levels, values.shape[1]))
    for row in range(len(codes)):
        for category in range(codes.shape[1]):
            for column in range(values.shape[1]):
                sums[codes[row, category], column] += values[row, column]
    return sums


@kernel
def sum_earlier_rows(
    codes: Ints, values: Floats, times: Ints, is_known: Ints, is_query: Ints, n_levels: int, out: Floats
) -> None:
    """Write to `out` (rows, features, values) each query row's level sums over the known rows of earlier times."""
    order = np.argsort(times, kind="mergesort")
    sums, n_added = np.zeros((n_levels, values.shape[1])), 0
    for row in order:
        while times[order[n_added]] < times[row]:
            earlier = order[n_added]
            n_added += 1
            for category in range(codes.shape[1] if is_known[earlier] else 0):
                for column in range(values.shape[1]):
                    sums[codes[earlier, category], column] += values[earlier, column]
        for category in range(codes.shape[1] if is_query[row] else 0):
            for column in range(values.shape[1]):
                out[row, category, column] = sums[codes[row, category], column]


@kernel
def sum_other_folds(codes: Ints, values: Floats, folds: Ints, totals: Floats) -> Floats:
    """Return (rows, features, values): each row's level sums over the rows of the other folds."""
    out = np.empty((len(codes), codes.shape[1], values.shape[1]))
    for fold in range(folds.max() + 1):
        rows = np.flatnonzero(folds == fold)
        fold_sums = sum_by_level(codes[rows], values[rows], len(totals))
        for row in rows:
            for category in range(codes.shape[1]):
                level = codes[row, category]
                for column in range(values.shape[1]):
                    out[row, category, column] = totals[level, column] - fold_sums[level, column]
    return out


@kernel
def count_document_frequencies(starts: Ints, terms: Ints, documents: Ints, n_terms: int) -> Ints:
    """Return, for each term, the number of `documents` that contain it."""
    counts = np.zeros(n_terms, np.int32)
    for document in documents:
        for entry in range(starts[document], starts[document + 1]):
            counts[terms[entry]] += 1
    return counts


@kernel
def build_tf_idf_rows(
    starts: Ints, terms: Ints, frequencies: Floats, documents: Ints, column_of_term: Ints, idf: Floats
) -> tuple[Floats, Ints, Ints]:
    """Return the data, indices and indptr of a CSR matrix whose rows have unit norm or are empty."""
    size = 0
    for document in documents:
        size += starts[document + 1] - starts[document]
    values, columns = np.empty(size), np.empty(size, np.int32)
    row_starts, end = np.zeros(len(documents) + 1, np.int32), 0
    for row, document in enumerate(documents):
        # Every term is written, and the next overwrites an unknown one, which avoids an unpredictable branch.
        for entry in range(starts[document], starts[document + 1]):
            values[end], columns[end] = frequencies[entry], column_of_term[terms[entry]]
            end += columns[end] >= 0
        squares = 0.0
        for entry in range(row_starts[row], end):
            values[entry] *= idf[columns[entry]]
            squares += values[entry] ** 2
        scale = 1 / np.sqrt(squares)
        for entry in range(row_starts[row], end):
            values[entry] *= scale
        row_starts[row + 1] = end
    return values[:end], columns[:end], row_starts
