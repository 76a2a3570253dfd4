"""Numba kernels for the nearest-neighbor search and vote."""

from typing import NamedTuple

import numpy as np

from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.compiled import kernel, reordering_kernel

TIE_TOLERANCE = 1e-10
"""Squared distances within this relative difference are equal: 5.1 - 5.0 ties with 5.0 - 4.9."""


class DistancePrefilter(NamedTuple):
    """The points of a brute-force search, and how its single-precision scores bound their exact distances."""

    points: Floats
    tolerance: float
    """The relative rounding error of a score."""
    score_scale: float
    """The factor that converts a score to a squared distance between `points`."""
    minima: Array
    """A buffer for the minimum score of each group."""


class NeighborTargets(NamedTuple):
    """Target sums, whose columns are the weighted outputs, the weight and the row count."""

    point_sums: Floats
    held_out_points: Ints
    """For each query, the points of the rows that are held out of its training set."""
    held_out_sums: Floats


class NeighborCounts(NamedTuple):
    """Candidates with the same `weights` parameter, by ascending neighbor count."""

    k_values: Ints
    candidates: Ints
    by_distance: bool


@kernel
def index_distinct_rows(bits: Array, table: Ints, point_indices: Ints, first_rows: Ints) -> int:
    """Index the distinct rows of `bits` by first occurrence, and return their count.

    `bits` holds the floats' bit patterns. `table` is a hash table filled with -1, whose length is a power of two.
    `point_indices` receives each row's index, and `first_rows` each index's first row.
    """
    n_points, mask = 0, len(table) - 1
    for row in range(len(bits)):
        key = np.uint64(0)
        for column in range(bits.shape[1]):
            key = (key ^ bits[row, column]) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
            key ^= key >> np.uint64(32)
        slot = np.int64(key >> np.uint64(1)) & mask
        while table[slot] >= 0:
            other, column = first_rows[table[slot]], 0
            while column < bits.shape[1] and bits[row, column] == bits[other, column]:
                column += 1
            if column == bits.shape[1]:
                break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], first_rows[n_points] = n_points, row
            n_points += 1
        point_indices[row] = table[slot]
    return n_points


@kernel
def insert_neighbor(
    neighbor_indices: Ints,
    squared_distances: Floats,
    query: int,
    last: int,
    point: int,
    squared_distance: float,
) -> None:
    """Insert `point` into a query's neighbors, which ascend by distance, overwriting index `last`."""
    index, one = np.uint64(last), np.uint64(1)
    while index > 0 and squared_distances[query, index - one] > squared_distance:
        squared_distances[query, index], neighbor_indices[query, index] = (
            squared_distances[query, index - one],
            neighbor_indices[query, index - one],
        )
        index -= one
    squared_distances[query, index], neighbor_indices[query, index] = squared_distance, point


@reordering_kernel
def update_nearest(
    scores: Array,
    first_point: int,
    prefilter: DistancePrefilter,
    queries: Floats,
    norms: Floats,
    neighbor_indices: Ints,
    squared_distances: Floats,
) -> None:
    """Update each query's nearest neighbors with one tile of single-precision `scores`.

    `scores[query, point]` approximates |point|² - 2 query·point, and `norms` holds |query|². The product
    score_scale * (score + (1 - tolerance) * norm) never exceeds the true squared distance, so the scores only
    select which distances to compute. Minima over strided groups of scores skip most of them at once.
    """
    points, tolerance, score_scale, minima = prefilter
    n_scores, neighbor_count, n_groups = scores.shape[1], neighbor_indices.shape[1], len(minima)
    for query in range(len(queries)):
        minima[:] = np.inf
        for start in range(0, n_scores, n_groups):
            for group in range(min(n_groups, n_scores - start)):
                score = scores[query, np.uint64(start + group)]
                minima[group] = score if score < minima[group] else minima[group]

        offset = (1 - tolerance) * norms[query] - 1e-36 if norms[query] < np.inf else -np.inf
        limit, n_neighbors = (
            squared_distances[query, neighbor_count - 1] / score_scale - offset,
            neighbor_count,
        )
        if first_point == 0:
            n_neighbors = 0
            # Any `neighbor_count` groups contain that many points, which bounds the last neighbor's distance.
            low, high = np.float32(np.inf), np.float32(-np.inf)
            for group in range(min(n_groups, n_scores)):
                low, high = min(low, minima[group]), max(high, minima[group])
            for _ in range(24):  # Bisect for a score that about `neighbor_count` minima do not exceed.
                middle, count = np.float32(0.5) * (low + high), np.int32(0)
                for group in range(n_groups):
                    count = np.int32(count + (minima[group] <= middle))
                low, high = (middle, high) if count < neighbor_count else (low, middle)
                if neighbor_count <= count <= neighbor_count + neighbor_count // 16:
                    break
            bound = (high + offset + 6 * tolerance * norms[query] + 2e-36) / (1 - 4 * tolerance) - offset
            limit = bound if bound < limit else limit

        for group in range(min(n_groups, n_scores)):
            if minima[group] > limit:
                continue
            for position in range(group, n_scores, n_groups):
                if scores[query, np.uint64(position)] > limit:
                    continue
                point, squared_distance = np.uint64(first_point + position), 0.0
                for column in range(points.shape[1]):
                    squared_distance += (points[point, column] - queries[query, column]) ** 2
                if (
                    n_neighbors < neighbor_count
                    or squared_distance < squared_distances[query, neighbor_count - 1]
                ):
                    n_neighbors = min(n_neighbors + 1, neighbor_count)
                    insert_neighbor(
                        neighbor_indices,
                        squared_distances,
                        query,
                        n_neighbors - 1,
                        first_point + position,
                        squared_distance,
                    )
                    limit = min(limit, squared_distances[query, neighbor_count - 1] / score_scale - offset)


@reordering_kernel
def rerank_neighbors(
    points: Floats,
    queries: Ints,
    splits: Ints,
    imputation_values: Floats,
    multipliers: Floats,
    neighbor_indices: Ints,
    squared_distances: Floats,
) -> None:
    """Sort each query's `neighbor_indices` by distance under its own split's imputation and scaling."""
    for entry in range(len(queries)):
        query, split = queries[entry], splits[entry]
        for position in range(neighbor_indices.shape[1]):
            point, squared_distance = neighbor_indices[entry, position], 0.0
            for column in range(points.shape[1]):
                a, b, imputation_value = (
                    points[query, column],
                    points[point, column],
                    imputation_values[split, column],
                )
                difference = (imputation_value if np.isnan(a) else a) - (
                    imputation_value if np.isnan(b) else b
                )
                squared_distance += (difference * multipliers[split, column]) ** 2
            insert_neighbor(neighbor_indices, squared_distances, entry, position, point, squared_distance)


@kernel
def compute_votes(
    neighbor_indices: Ints,
    squared_distances: Floats,
    targets: NeighborTargets,
    counts: NeighborCounts,
    output_rows: Ints,
    out: Floats,
    radii: Floats,
) -> None:
    """Set `out[candidate, output_rows[query]]` to the mean target of that candidate's number of neighbors.

    `radii` receives, for each query, the squared distance up to which a point could affect the result.
    """
    (point_sums, held_out_points, held_out_sums), (k_values, candidates, by_distance) = targets, counts
    neighbor_count, n_outputs = neighbor_indices.shape[1], out.shape[2]
    nearer_sums, tied_sums, current_sums = (
        np.empty(n_outputs + 2),
        np.empty(n_outputs + 2),
        np.empty(n_outputs + 2),
    )
    for query in range(len(neighbor_indices)):
        nearer_sums[:] = 0
        position, k_index, n_nearer, has_exact_match, limit = 0, 0, 0.0, False, 0.0
        while k_index < len(k_values):
            squared_distance = squared_distances[query, position]
            limit = squared_distance * (1 + TIE_TOLERANCE)
            for column in range(n_outputs + 2):
                tied_sums[column] = 0
            while position < neighbor_count and not squared_distances[query, position] > limit:
                point = neighbor_indices[query, position]
                for column in range(n_outputs + 2):
                    current_sums[column] = point_sums[point, column]
                for held_out in range(held_out_points.shape[1]):
                    if held_out_points[query, held_out] == point:
                        for column in range(n_outputs + 2):
                            current_sums[column] -= held_out_sums[query, held_out, column]
                if current_sums[n_outputs + 1] > 0:
                    for column in range(n_outputs + 2):
                        tied_sums[column] += current_sums[column]
                position += 1
            n_tied, distance_weight = tied_sums[n_outputs + 1], 1.0
            if by_distance and n_tied > 0:
                distance_weight = (
                    1.0
                    if squared_distance == 0
                    else 0.0
                    if has_exact_match
                    else 1 / np.sqrt(squared_distance)
                )
                has_exact_match |= squared_distance == 0
            while k_index < len(k_values) and (
                n_nearer + n_tied >= k_values[k_index] or position == neighbor_count
            ):
                # Tied rows share the remaining votes equally. Multiplying through keeps integer votes exact.
                tied_weight, denominator = (
                    min(k_values[k_index] - n_nearer, n_tied) * distance_weight,
                    max(n_tied, 1.0),
                )
                total = nearer_sums[n_outputs] * denominator + tied_weight * tied_sums[n_outputs]
                for column in range(n_outputs):
                    out[candidates[k_index], output_rows[query], column] = (
                        nearer_sums[column] * denominator + tied_weight * tied_sums[column]
                    ) / total
                k_index += 1
            for column in range(n_outputs + 1):
                nearer_sums[column] += distance_weight * tied_sums[column]
            n_nearer += n_tied
        radii[query] = limit
