"""Numba kernels over rows that are sorted by descending score."""

import numpy as np

from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.compiled import kernel, reordering_kernel


@kernel
def group_tied_scores(
    order: Ints, is_new: Bools, is_positive: Bools, weights: Floats, parts: Ints, part_starts: Ints
) -> tuple[Floats, Ints, Ints]:
    """Group the tied rows of each part into runs, for each score vector of `is_positive` (vectors, rows).

    `order`, `is_new` and `weights` may hold one vector that applies to all. Empty weights mean a weight of 1.
    Return each run's negative and positive weight with their cumulative sums, the index of the first run of each
    (vector, part), and for each row twice its run index, plus one if it is positive.
    """
    (n_vectors, n_rows), n_parts = is_positive.shape, len(part_starts)
    runs, scratch = np.empty((4, n_vectors * n_rows)), np.zeros(2 * n_rows)
    segment_starts, row_bins = (
        np.zeros(n_vectors * n_parts + 1, np.int64),
        np.empty((n_vectors, n_rows), np.uint32),
    )
    for vector in range(n_vectors):
        rows, starts, weight = (
            order[vector % len(order)],
            is_new[vector % len(order)],
            weights[vector % len(weights)],
        )
        ends, last_ranks, rank = part_starts.copy(), np.zeros(n_parts, np.int64), 0
        for position in range(n_rows):
            row, rank = rows[position], rank + starts[position]
            part = parts[row]
            ends[part] += last_ranks[part] != rank
            last_ranks[part] = rank
            bin_index = row_bins[vector, row] = 2 * (ends[part] - 1) + is_positive[vector, row]
            scratch[bin_index] += weight[row] if len(weight) else 1.0
        vector_starts = segment_starts[vector * n_parts :]
        for part in range(n_parts):
            run, negatives, positives = vector_starts[part], 0.0, 0.0
            for slot in range(part_starts[part], ends[part]):
                runs[0, run], runs[1, run] = scratch[2 * slot], scratch[2 * slot + 1]
                negatives, positives = negatives + runs[0, run], positives + runs[1, run]
                runs[2, run], runs[3, run] = negatives, positives
                scratch[2 * slot] = scratch[2 * slot + 1] = 0.0
                run += 1
            vector_starts[part + 1] = run
        shifts = 2 * (vector_starts[:n_parts] - part_starts)
        for row in range(n_rows):
            row_bins[vector, row] += shifts[parts[row]]
    return runs[:, : segment_starts[-1]], segment_starts, row_bins


@reordering_kernel
def compute_areas(
    true_positives: Floats, negatives_above: Floats, false_positives: Floats, total_negatives: float
) -> tuple[float, float]:
    """Return ROC AUC and average precision, from descending thresholds that include every positive row's score.

    At each threshold, `true_positives` is the positive weight at or above it, `negatives_above` the negative weight
    strictly above it, and `false_positives` the negative weight at or above it.
    """
    if not len(true_positives):
        return np.nan, np.nan
    discordant_pairs = true_positives[0] * (negatives_above[0] + false_positives[0])
    precisions = true_positives[0] * true_positives[0] / (true_positives[0] + false_positives[0] + 1e-300)
    for run in range(1, len(true_positives)):
        gained = true_positives[run] - true_positives[run - 1]
        discordant_pairs += gained * (negatives_above[run] + false_positives[run])
        precisions += gained * true_positives[run] / (true_positives[run] + false_positives[run] + 1e-300)
    return 1 - 0.5 * discordant_pairs / (true_positives[-1] * total_negatives), precisions / true_positives[
        -1
    ]


@kernel
def compute_segment_areas(
    true_positives: Floats, negatives_above: Floats, false_positives: Floats, segment_starts: Ints
) -> Floats:
    """Return (2, segments): `compute_areas` of the runs between consecutive `segment_starts`."""
    out = np.empty((2, len(segment_starts) - 1))
    for index in range(len(segment_starts) - 1):
        segment = slice(segment_starts[index], segment_starts[index + 1])
        out[0, index], out[1, index] = compute_areas(
            true_positives[segment],
            negatives_above[segment],
            false_positives[segment],
            false_positives[segment.stop - 1],
        )
    return out
