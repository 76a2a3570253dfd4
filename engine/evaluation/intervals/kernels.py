"""Numba kernels that score a bootstrap draw from its count of each unit, without sorting or copying rows."""

import numpy as np

from engine.metrics.kernels import compute_areas
from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.runtime.compiled import kernel


@kernel
def _accumulate_weights(counts: Array, units: Ints, weights: Floats, totals: Floats) -> None:
    """Set `totals[i]` to the drawn weight of the first i rows. Empty `weights` mean a weight of 1."""
    if len(weights):
        total = 0.0
        for row in range(len(units)):
            total += counts[units[row]] * weights[row]
            totals[row + 1] = total
    else:  # Integer sums are several times faster.
        count = np.int64(0)
        for row in range(len(units)):
            count += np.int64(counts[units[row]])
            totals[row + 1] = count


@kernel
def count_positive_runs(scores: Floats, is_positive: Bools) -> Ints:
    """Return (runs, 3) counts for each distinct score of a positive row. `scores` is sorted, best first.

    The columns are the positives at or above the score, the negatives above it, and the negatives at or above it.
    """
    runs = np.empty((len(scores) + 1, 3), np.uint32)
    n_runs = positives = positives_above = negatives_above = 0
    for row in range(len(scores)):
        positives += is_positive[row]
        if row + 1 == len(scores) or scores[row + 1] != scores[row]:
            runs[n_runs, 0], runs[n_runs, 1], runs[n_runs, 2] = (
                positives,
                negatives_above,
                row + 1 - positives,
            )
            n_runs += positives > positives_above
            positives_above, negatives_above = positives, row + 1 - positives
    return runs[:n_runs]


@kernel
def compute_draw_areas(
    counts: Array,
    positives: Ints,
    negatives: Ints,
    positive_weights: Floats,
    negative_weights: Floats,
    runs: Ints,
    out: Floats,
) -> None:
    """Write each draw's ROC AUC and average precision into `out` (2, draws).

    `positives` and `negatives` are the rows' unit indices by descending score. `runs` is from `count_positive_runs`.
    """
    cumulative_positives, cumulative_negatives = np.zeros(len(positives) + 1), np.zeros(len(negatives) + 1)
    true_positives, negatives_above, false_positives = (
        np.empty(len(runs)),
        np.empty(len(runs)),
        np.empty(len(runs)),
    )
    for draw in range(len(counts)):
        _accumulate_weights(counts[draw], positives, positive_weights, cumulative_positives)
        _accumulate_weights(counts[draw], negatives, negative_weights, cumulative_negatives)
        for run in range(len(runs)):
            true_positives[run], negatives_above[run], false_positives[run] = (
                cumulative_positives[runs[run, 0]],
                cumulative_negatives[runs[run, 1]],
                cumulative_negatives[runs[run, 2]],
            )
        out[0, draw], out[1, draw] = compute_areas(
            true_positives, negatives_above, false_positives, cumulative_negatives[-1]
        )


@kernel
def compute_cell_weights(counts: Array, units: Ints, weights: Floats, starts: Ints, out: Floats) -> None:
    """Write each draw's weight in each confusion cell into `out`. A cell's rows lie between consecutive `starts`."""
    totals = np.zeros(len(units) + 1)
    for draw in range(len(counts)):
        _accumulate_weights(counts[draw], units, weights, totals)
        for cell in range(len(starts) - 1):
            out[draw, cell] = totals[starts[cell + 1]] - totals[starts[cell]]
