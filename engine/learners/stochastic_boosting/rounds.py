"""Boosting rounds. Each computes the loss derivatives, a tree, its leaf values and the updated predictions.

Predictions are stored as means, not raw predictions. Under a nonlinear link they are multiplied by a factor per
leaf, so that no round evaluates an exponential.
"""

from typing import NamedTuple

import numpy as np

from engine.learners.stochastic_boosting.splitting import SplitWorkspace, TreeSettings, split_tree
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.compiled import reordering_kernel

SQUARED, POISSON, GAMMA, LOGISTIC, SOFTMAX = range(5)

# Bounds the Newton step of a leaf whose probabilities are all near 0 or 1.
_MIN_CLASSIFICATION_PENALTY = 0.3
_MIN_PROBABILITY = 1e-12


class BoostingState(NamedTuple):
    bins: Array
    y: Floats
    """The scaled target or, with more than two classes, the class index."""
    weights: Floats
    means: Floats
    """(rows, outputs), updated by every round."""
    loss: int


def count_uniforms_per_round(settings: TreeSettings, n_outputs: int) -> int:
    """Return the count of uniform numbers per round: for its row window, class projection, columns and cuts."""
    return 1 + n_outputs + 2 * settings.depth * settings.columns_per_level


@reordering_kernel
def _compute_derivatives(state: BoostingState, gradients: Floats, hessians: Floats) -> None:
    y, weights, means = state.y, state.weights, state.means.reshape(-1)
    if state.loss == GAMMA:
        for row in range(len(y)):
            ratio = y[row] / means[row]
            # The mean of the observed and expected Hessians, which bounds a leaf's step.
            gradients[row], hessians[row] = weights[row] * (ratio - 1), weights[row] * (ratio + 1) / 2
        return
    for row in range(len(y)):
        mean = means[row]
        variance = 1.0 if state.loss == SQUARED else mean if state.loss == POISSON else mean * (1 - mean)
        gradients[row], hessians[row] = weights[row] * (y[row] - mean), weights[row] * variance


@reordering_kernel
def _compute_projected_derivatives(
    state: BoostingState, projection: Floats, row_ranges: Ints, gradients: Floats, hessians: Floats
) -> None:
    """Write the softmax derivatives along `projection`, so that split search costs as much as for two classes."""
    y, weights, means = state.y, state.weights, state.means
    for range_index in range(2):
        for row in range(row_ranges[range_index, 0], row_ranges[range_index, 1]):
            expected, second_moment = 0.0, 0.0
            for output in range(len(projection)):
                term = means[np.uint64(row), output] * projection[output]
                expected += term
                second_moment += term * projection[output]
            gradients[row] = weights[row] * (projection[int(y[row])] - expected)
            hessians[row] = weights[row] * max(second_moment - expected * expected, 0.0)


@reordering_kernel
def _sum_by_leaf(
    state: BoostingState,
    derivatives: tuple[Floats, Floats],
    leaves: Array,
    gradient_sums: Floats,
    hessian_sums: Floats,
) -> None:
    """Accumulate the gradients and Hessians of each (leaf, output)."""
    y, weights, means = state.y, state.weights, state.means
    if state.loss != SOFTMAX:
        (gradients, hessians), flat_gradient_sums, flat_hessian_sums = (
            derivatives,
            gradient_sums.reshape(-1),
            hessian_sums.reshape(-1),
        )
        for row in range(len(y)):
            leaf = leaves[row]
            flat_gradient_sums[leaf] += gradients[row]
            flat_hessian_sums[leaf] += hessians[row]
        return
    for row in range(len(y)):
        leaf, weight = leaves[row], weights[row]
        for output in range(means.shape[1]):
            probability = means[row, output]
            gradient_sums[leaf, output] -= weight * probability
            hessian_sums[leaf, output] += weight * probability * (1 - probability)
        gradient_sums[leaf, int(y[row])] += weight


@reordering_kernel
def _shrink_to_parents(gradient_sums: Floats, hessian_sums: Floats, penalty: float) -> None:
    """Replace each node's gradient sum by its Newton step, shrunk toward its parent's by `penalty`.

    Level k starts at index 2^k. On entry, only the leaves' sums are set.
    """
    n_leaves, n_outputs = len(gradient_sums) // 2, gradient_sums.shape[1]
    level_size = n_leaves // 2
    while level_size:
        for node in range(level_size, 2 * level_size):
            for output in range(n_outputs):
                gradient_sums[node, output] = (
                    gradient_sums[node + level_size, output] + gradient_sums[node + 2 * level_size, output]
                )
                hessian_sums[node, output] = (
                    hessian_sums[node + level_size, output] + hessian_sums[node + 2 * level_size, output]
                )
        level_size //= 2
    level_size = 1
    while level_size <= n_leaves:
        for node in range(level_size, 2 * level_size):
            parent = level_size // 2 + (node - level_size) % max(level_size // 2, 1)
            for output in range(n_outputs):
                gradient_sums[node, output] += penalty * gradient_sums[parent, output]
                gradient_sums[node, output] /= hessian_sums[node, output] + penalty
        level_size *= 2


@reordering_kernel
def _update_means(state: BoostingState, leaves: Array, leaf_updates: Array) -> None:
    means, flat_means, flat_updates = state.means, state.means.reshape(-1), leaf_updates.reshape(-1)
    if state.loss == SQUARED:
        for row in range(len(leaves)):
            flat_means[row] += flat_updates[leaves[row]]
    elif state.loss == LOGISTIC:
        for row in range(len(leaves)):
            odds = flat_means[row] * flat_updates[leaves[row]]
            flat_means[row] = min(
                max(odds / (odds + 1 - flat_means[row]), _MIN_PROBABILITY), 1 - _MIN_PROBABILITY
            )
    elif state.loss != SOFTMAX:
        for row in range(len(leaves)):
            flat_means[row] *= flat_updates[leaves[row]]
    else:
        for row in range(len(leaves)):
            leaf, total = leaves[row], 0.0
            for output in range(means.shape[1]):
                means[row, output] *= leaf_updates[leaf, output]
                total += means[row, output]
            for output in range(means.shape[1]):
                means[row, output] = max(means[row, output] / total, _MIN_PROBABILITY)


@reordering_kernel
def run_rounds(
    state: BoostingState,
    settings: TreeSettings,
    workspace: SplitWorkspace,
    uniforms: Floats,
    trees: tuple[Array, Array, Array],
) -> None:
    """Grow one tree per row of `uniforms`. Under a nonlinear link, leaf values are written exponentiated."""
    columns, cuts, leaf_updates = trees
    (n_rows, n_outputs), n_leaves = state.means.shape, 1 << settings.depth
    derivatives, leaves = (np.zeros(n_rows), np.zeros(n_rows)), np.zeros(n_rows, np.uint8)
    gradient_sums, hessian_sums = np.zeros((2 * n_leaves, n_outputs)), np.zeros((2 * n_leaves, n_outputs))
    row_ranges = np.zeros((2, 2), np.int64)
    for tree in range(len(uniforms)):
        # The rows are shuffled, so a circular window is a random sample that needs no gather.
        row_ranges[0, 0] = int(uniforms[tree, 0] * n_rows)
        row_ranges[0, 1] = min(row_ranges[0, 0] + settings.window_size, n_rows)
        row_ranges[1, 1] = row_ranges[0, 0] + settings.window_size - row_ranges[0, 1]
        if state.loss == SOFTMAX:
            _compute_projected_derivatives(
                state, uniforms[tree, 1 : 1 + n_outputs], row_ranges, derivatives[0], derivatives[1]
            )
        else:
            _compute_derivatives(state, derivatives[0], derivatives[1])
        split_uniforms = uniforms[tree, 1 + n_outputs :]
        split_tree(
            state.bins,
            derivatives,
            row_ranges,
            settings,
            workspace,
            split_uniforms,
            (columns[tree], cuts[tree]),
            leaves,
        )
        gradient_sums[:], hessian_sums[:] = 0, 0
        _sum_by_leaf(state, derivatives, leaves, gradient_sums[n_leaves:], hessian_sums[n_leaves:])
        penalty = settings.l2 * hessian_sums.sum() / n_rows / min(n_outputs, 2)
        _shrink_to_parents(
            gradient_sums,
            hessian_sums,
            penalty + (_MIN_CLASSIFICATION_PENALTY if state.loss >= LOGISTIC else 1e-12),
        )
        steps, out = gradient_sums[n_leaves:].reshape(-1), leaf_updates[tree].reshape(-1)
        for index in range(len(steps)):
            step = settings.learning_rate * steps[index]
            clipped_step = min(max(step, -1.0), 1.0)
            out[index] = (
                step if state.loss == SQUARED else (2 + clipped_step) / (2 - clipped_step)
            )  # Approximates exp(step).
        _update_means(state, leaves, leaf_updates[tree])
