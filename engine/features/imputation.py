"""Mean and median imputation of missing numeric values."""

import numpy as np

from engine.data.task_data import TaskData
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.parallel import map_threads

_TIE_TOLERANCE = 1e-12
_PARALLEL_ROW_THRESHOLD = 50_000
_BAND_ROW_THRESHOLD = 100_000
_SAMPLE_SIZE = 10_000
_BAND_QUANTILES = (0.47, 0.53)


def compute_weighted_median(sorted_values: Floats, cumulative_weights: Floats, total: Floats) -> Floats:
    """Return the value at which `cumulative_weights` (..., values) passes `total / 2`; the midpoint on a tie."""
    half = total[..., None] / 2
    lower = (cumulative_weights >= half * (1 - _TIE_TOLERANCE)).argmax(axis=-1)
    upper = (cumulative_weights > half * (1 + _TIE_TOLERANCE)).argmax(axis=-1)
    return np.asarray(sorted_values[lower] / 2 + sorted_values[upper] / 2)


def find_median_band(data: TaskData, column: int, weights: Floats) -> tuple[Bools, Ints]:
    """Return a mask of the rows below a band that contains the weighted median, and the band's rows by value.

    A long column's band is located from a sample, which avoids sorting the rest. `weights` must be 0 where the
    value is missing.
    """
    values = data.inputs.get_numeric_column(column)

    def sort_rows(is_inside: Bools) -> Ints:
        inside = np.flatnonzero(is_inside)
        return inside[np.argsort(values[inside])]

    sample = slice(None, None, max(len(values) // _SAMPLE_SIZE, 1))
    if len(values) > _BAND_ROW_THRESHOLD and weights[sample].any():
        bounds = np.nanquantile(
            values[sample], _BAND_QUANTILES, weights=weights[sample], method="inverted_cdf"
        )
        is_below, is_above = values < bounds[0], values > bounds[1]
        if max(weights @ is_below, weights @ is_above) < 0.495 * weights.sum():
            return is_below, sort_rows(~is_below & (values <= bounds[1]))
    sorted_rows = data.memo.get(("ascending rows", column), lambda: sort_rows(~np.isnan(values)))
    return np.zeros(len(values), dtype=bool), sorted_rows


def compute_imputation_values(data: TaskData, rows: Ints, columns: Ints, impute: str) -> Floats:
    """Return the imputation value of each of the numeric `columns` from `rows`, or 0 if all values are missing."""
    weights = data.weights
    if weights is not None and len(columns):
        weights = weights * np.bincount(rows, minlength=data.n_rows)

    def compute_value(column: int) -> float:
        values = data.inputs.get_numeric_column(column)
        if weights is None:
            values = values.take(rows)
            values = values[~np.isnan(values)] if data.inputs.has_missing_values[column] else values
            return (
                0.0
                if not len(values)
                else float(values.mean())
                if impute == "mean"
                else _compute_median_in_place(values)
            )
        is_present = ~np.isnan(values)
        present_weights = weights * is_present
        if not present_weights.any():
            return 0.0
        if impute == "mean":
            return float(np.average(values[is_present], weights=present_weights[is_present]))
        is_below, band = find_median_band(data, column, present_weights)
        return float(
            compute_weighted_median(
                values[band],
                present_weights @ is_below + np.cumsum(present_weights[band]),
                present_weights.sum(),
            )
        )

    column_indices = columns.tolist()
    return np.array(
        map_threads(compute_value, column_indices)
        if len(rows) > _PARALLEL_ROW_THRESHOLD
        else [compute_value(c) for c in column_indices]
    )


def _compute_median_in_place(values: Floats) -> float:
    """Return the median, reordering `values`. One partition is vectorized in NumPy; `np.median`'s two are not."""
    middle = len(values) // 2
    values.partition(middle)
    return float(values[middle] if len(values) % 2 else values[:middle].max() / 2 + values[middle] / 2)
