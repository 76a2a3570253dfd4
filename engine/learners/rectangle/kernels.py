"""The kernels of the rectangle learner. A box is a (2, columns) array of lower and upper bounds."""

import numpy as np

from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.runtime.compiled import kernel


@kernel
def expand_box(x: Floats, mask: Bools, box: Floats) -> None:
    """Expand `box` to contain the rows of `x` where `mask` is true."""
    for row in range(len(x)):
        if mask[row]:
            for column in range(x.shape[1]):
                box[0, column] = min(box[0, column], x[row, column])
                box[1, column] = max(box[1, column], x[row, column])


@kernel
def write_signed_distances(x: Floats, box: Floats, out: Floats) -> None:
    """Write the largest amount by which each row of `x` exceeds a bound of `box`. It is <= 0 inside."""
    for row in range(len(x)):
        max_distance = -np.inf
        for column in range(x.shape[1]):
            max_distance = max(
                max_distance, max(box[0, column] - x[row, column], x[row, column] - box[1, column])
            )
        out[row] = max_distance


@kernel
def expand_general_boundary(x: Floats, specific: Floats, negatives: Ints, general: Floats) -> None:
    """Expand all sides of `specific` at the same rate, each until it meets one of `negatives` (nearest first).

    `general` is unbounded on entry. On return it has exclusive bounds, none of which can be relaxed.
    """
    n_columns = x.shape[1]
    for row in negatives:
        max_distance, farthest_column, is_excluded = 0.0, 0, False
        for column in range(n_columns):
            value = x[row, column]
            is_excluded |= value <= general[0, column] or value >= general[1, column]
            distance = max(specific[0, column] - value, value - specific[1, column])
            if distance > max_distance:
                max_distance, farthest_column = distance, column
        if not is_excluded:
            general[int(x[row, farthest_column] > specific[1, farthest_column]), farthest_column] = x[
                row, farthest_column
            ]

    # A side that stopped at a row which a later side also excludes can be relaxed.
    exclusion_counts = np.zeros(len(negatives), np.int64)
    for index, row in enumerate(negatives):
        for column in range(n_columns):
            exclusion_counts[index] += (
                x[row, column] <= general[0, column] or x[row, column] >= general[1, column]
            )
    for column in range(n_columns):
        for side in range(2):
            sign = 2.0 * side - 1
            old_bound, new_bound = sign * general[side, column], np.inf
            for index in range(len(negatives) if old_bound < np.inf else 0):
                if exclusion_counts[index] == 1 and sign * x[negatives[index], column] >= old_bound:
                    new_bound = min(new_bound, sign * x[negatives[index], column])
                    if new_bound == old_bound:
                        break
            for index in range(len(negatives) if new_bound > old_bound else 0):
                exclusion_counts[index] -= old_bound <= sign * x[negatives[index], column] < new_bound
            general[side, column] = sign * new_bound


@kernel
def run_coordinate_ascent(
    sorted_values: Floats,
    sorted_rows: Array,
    gains: Floats,
    column_order: Ints,
    n_sweeps: int,
    intervals: Ints,
    violation_counts: Array,
) -> float:
    """Optimize one column's interval at a time until none changes, and return the total gain inside the box.

    `sorted_values` and `sorted_rows` are each column's ascending values and their rows. A column's interval is the
    slice `intervals[0, column] : intervals[1, column]` of those. `violation_counts` is a buffer with one entry per row.
    """
    n_columns, n_rows = sorted_values.shape
    violation_counts[:] = 0
    for column in range(n_columns):
        for position in range(intervals[0, column]):
            violation_counts[sorted_rows[column, position]] += 1
        for position in range(intervals[1, column], n_rows):
            violation_counts[sorted_rows[column, position]] += 1
    best_gain, n_unchanged, min_improvement = 0.0, 0, 1e-12 * n_rows
    for step in range(n_sweeps * n_columns):
        column = column_order[step % n_columns]
        old_start, old_stop = intervals[0, column], intervals[1, column]
        # Kadane's algorithm over the rows inside all other intervals, with bounds only between distinct values.
        best_gain, prefix_sum, min_prefix_sum, min_prefix_end, start, stop, old_start_sum, old_stop_sum = (
            -np.inf,
            0.0,
            0.0,
            0,
            0,
            0,
            0.0,
            0.0,
        )
        for position in range(n_rows):
            row = sorted_rows[column, position]
            prefix_sum += gains[row] * (
                violation_counts[row] == (position < old_start or position >= old_stop)
            )
            if position + 1 == old_start:
                old_start_sum = prefix_sum
            if position + 1 == old_stop:
                old_stop_sum = prefix_sum
            if (
                position + 1 == n_rows
                or sorted_values[column, position + 1] > sorted_values[column, position]
            ):
                if prefix_sum - min_prefix_sum > best_gain or (
                    prefix_sum - min_prefix_sum == best_gain and min_prefix_end == start
                ):
                    best_gain, start, stop = prefix_sum - min_prefix_sum, min_prefix_end, position + 1
                if prefix_sum < min_prefix_sum:
                    min_prefix_sum, min_prefix_end = prefix_sum, position + 1
        n_unchanged = 1 if best_gain > old_stop_sum - old_start_sum + min_improvement else n_unchanged + 1
        for position in range(min(start, old_start), max(start, old_start)):
            violation_counts[sorted_rows[column, position]] += 1 if start > old_start else -1
        for position in range(min(stop, old_stop), max(stop, old_stop)):
            violation_counts[sorted_rows[column, position]] += 1 if stop < old_stop else -1
        intervals[0, column], intervals[1, column] = start, stop
        if n_unchanged >= n_columns:
            break
    return best_gain


@kernel
def run_branch_and_bound(
    required_sides: Array, gains: Floats, best_gain: float, budget: int, stack: Ints, best_sides: Ints
) -> bool:
    """Write to `best_sides` the best box found whose gain exceeds `best_gain`. Return whether the search finished.

    A row is inside if every side is at least `required_sides[row, side]`. A node on `stack` is a range for each side.
    Rows that those ranges leave undecided are moved to the front of `required_sides` and `gains`.
    """
    n_sides, min_improvement = required_sides.shape[1], 1e-12 * len(gains)
    n_undecided, decided_gain = np.empty(len(stack), np.int64), np.empty(len(stack))
    counts, sums = np.empty(n_sides, np.int64), np.empty(n_sides, np.int64)
    top, n_undecided[0], decided_gain[0] = 0, len(gains), 0.0
    while top >= 0:
        budget -= n_undecided[top] + 8
        if budget < 0 or top + 1 == len(stack):
            return False
        counts[:], sums[:] = 0, 0
        undecided_count, inside_gain, max_additional_gain = 0, decided_gain[top], 0.0
        for row in range(n_undecided[top]):
            is_excluded, is_undecided = False, False
            for side in range(n_sides):
                is_excluded |= required_sides[row, side] > stack[top, 1, side]
                is_undecided |= required_sides[row, side] > stack[top, 0, side]
            if not is_undecided:
                inside_gain += gains[row]
            elif not is_excluded:
                max_additional_gain += max(gains[row], 0.0)
                for side in range(n_sides):
                    required_side = required_sides[row, side]
                    counts[side] += required_side > stack[top, 0, side]
                    sums[side] += required_side * (required_side > stack[top, 0, side])
                    required_sides[row, side], required_sides[undecided_count, side] = (
                        required_sides[undecided_count, side],
                        required_side,
                    )
                gains[row], gains[undecided_count] = gains[undecided_count], gains[row]
                undecided_count += 1
        if inside_gain > best_gain + min_improvement:
            best_gain = inside_gain
            for side in range(n_sides):
                best_sides[side] = stack[top, 0, side]
        if inside_gain + max_additional_gain <= best_gain + min_improvement:
            top -= 1
            continue
        branch_side = 0
        for side in range(n_sides):
            stack[top + 1, 0, side], stack[top + 1, 1, side] = stack[top, 0, side], stack[top, 1, side]
            branch_side = side if counts[side] > counts[branch_side] else branch_side
        middle = sums[branch_side] // counts[branch_side]
        stack[top, 1, branch_side], stack[top + 1, 0, branch_side] = middle - 1, middle
        n_undecided[top], n_undecided[top + 1] = undecided_count, undecided_count
        decided_gain[top], decided_gain[top + 1] = inside_gain, inside_gain
        top += 1
    return True
