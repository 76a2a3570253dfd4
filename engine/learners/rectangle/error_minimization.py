"""Finds the box of minimum training error, when no box is consistent.

That box maximizes the gain: the weight of its positive rows minus that of its negative rows. The problem is NP-hard
in general, so a local search runs first, followed by an exact search if the problem is small enough.
"""

import numpy as np

from engine.learners.rectangle import kernels
from engine.learners.rectangle.boxes import is_inside
from engine.runtime.arrays import Bools, Floats, Ints

_MAX_SWEEP_COUNT = 12
_RESTART_ELEMENT_BUDGET = 2**18
_MAX_RESTART_COUNT = 24
_MAX_EXACT_SEARCH_BITS = 44
_EXACT_SEARCH_ROW_BUDGET = 3_000_000
_MAX_EXACT_SEARCH_DEPTH = 256


def find_best_box_rows(x: Floats, gains: Floats) -> tuple[Bools, bool]:
    """Return the mask of the rows of `x` inside the best box found, and whether that box is proven optimal."""
    inside = _run_multistart_search(x, gains)
    if x.shape[1] == 1:
        return inside, True
    return _run_exact_search(x, gains, inside)


def _run_multistart_search(x: Floats, gains: Floats) -> Bools:
    n_rows, n_columns = x.shape
    sorted_values, sorted_rows = np.empty((n_columns, n_rows)), np.empty((n_columns, n_rows), np.uint32)
    for column in range(n_columns):
        values = np.ascontiguousarray(x[:, column])
        sorted_rows[column] = order = np.argsort(values)
        sorted_values[column] = values[order]
    is_positive, violation_counts = gains > 0, np.empty(n_rows, np.uint16)
    full_intervals = np.repeat([[0], [n_rows]], n_columns, axis=1)

    def run_ascent(
        intervals: Ints, column_order: Ints, row_gains: Floats = gains, n_sweeps: int = _MAX_SWEEP_COUNT
    ) -> tuple[float, Ints]:
        intervals = intervals.copy()
        return kernels.run_coordinate_ascent(
            sorted_values, sorted_rows, row_gains, column_order, n_sweeps, intervals, violation_counts
        ), intervals

    # With rare positives, `gains` collapse the first column's interval. Class-balanced gains avoid that.
    balanced_gains = np.where(
        is_positive, gains * -gains[~is_positive].sum() / gains[is_positive].sum(), gains
    )
    all_columns = np.arange(n_columns)
    results = [
        run_ascent(run_ascent(full_intervals, all_columns, balanced_gains, 2)[1], all_columns),
        run_ascent(full_intervals, all_columns),
    ]

    rng = np.random.default_rng(0)  # Fixed, so that the learner is deterministic.
    n_restarts = (
        min(_RESTART_ELEMENT_BUDGET // x.size, _MAX_RESTART_COUNT, n_rows // 8) if n_columns > 1 else 0
    )
    seed_rows = x[rng.choice(np.flatnonzero(is_positive), (n_restarts, 3))]
    starts = np.empty((n_restarts, 2, n_columns), np.intp)
    for column in range(n_columns if n_restarts else 0):
        starts[:, 0, column] = sorted_values[column].searchsorted(seed_rows[..., column].min(axis=1), "left")
        starts[:, 1, column] = sorted_values[column].searchsorted(seed_rows[..., column].max(axis=1), "right")
    # A box around a few positive rows is nearly empty in high dimensions, so each start bounds only a few columns.
    is_unbounded = rng.random((n_restarts, 1, n_columns)) > 3 / n_columns
    results += [
        run_ascent(start, rng.permutation(n_columns))
        for start in np.where(is_unbounded, full_intervals, starts)
    ]

    gain, intervals = max(results, key=lambda result: result[0])
    box = np.stack([sorted_values[all_columns, intervals[0]], sorted_values[all_columns, intervals[1] - 1]])
    return is_inside(x, box) & (gain > 0)


def _run_exact_search(x: Floats, gains: Floats, inside: Bools) -> tuple[Bools, bool]:
    """Return `inside` improved by branch and bound over the positive rows' values, and whether it is optimal."""
    positives, candidate_bounds, search_space_bits = x[gains > 0], [], 0.0
    for values in positives.T:
        candidate_bounds.append(np.unique(values))
        search_space_bits += np.log2(len(candidate_bounds[-1]) * (len(candidate_bounds[-1]) + 1) / 2)
        if search_space_bits > _MAX_EXACT_SEARCH_BITS:
            return inside, False
    required_lower = [
        len(column_bounds) - column_bounds.searchsorted(values, "right")
        for column_bounds, values in zip(candidate_bounds, x.T, strict=True)
    ]
    required_upper = [
        column_bounds.searchsorted(values, "left")
        for column_bounds, values in zip(candidate_bounds, x.T, strict=True)
    ]
    required_sides = np.column_stack(required_lower + required_upper)
    stack, best_sides = (
        np.zeros((_MAX_EXACT_SEARCH_DEPTH, 2, required_sides.shape[1]), np.intp),
        np.full(required_sides.shape[1], -1),
    )
    stack[0, 1] = [len(column_bounds) - 1 for column_bounds in candidate_bounds * 2]
    budget = _EXACT_SEARCH_ROW_BUDGET * 4 // required_sides.shape[1]
    is_complete = kernels.run_branch_and_bound(
        required_sides.copy(), gains.copy(), gains[inside].sum(), budget, stack, best_sides
    )
    return (
        inside if best_sides[0] < 0 else np.asarray((required_sides <= best_sides).all(axis=1))
    ), is_complete
