"""Steps of AdamW for a network of two hidden layers, in single precision.

No sum here may be reordered. Training magnifies rounding, and freshly compiled code would then differ from cached code.
"""

from typing import NamedTuple

import numpy as np

from engine.runtime.arrays import Array, Ints
from engine.runtime.compiled import kernel

IDENTITY, LOGISTIC, SOFTMAX = range(3)
_WARM_UP_STEPS = 10


class Layers(NamedTuple):
    """Views of one vector. The last row of each matrix holds the biases."""

    first: Array
    second: Array
    last: Array
    gains: Array
    """The multiplier of each design-matrix column, shared by all of its piecewise-linear segments."""


class AdamState(NamedTuple):
    weights: Array
    gradient: Array
    first_moment: Array
    second_moment: Array
    average: Array
    """A running average of the weights that favors later steps. Predictions use it."""
    learning_rate: float
    weight_decay: float


class NetworkRows(NamedTuple):
    inputs: Array
    """With a last column of ones."""
    targets: Array
    weights: Array
    source_columns: Ints
    """The design-matrix column of each input."""
    link: int


@kernel
def _activate(values: Array, derivatives: Array, out: Array) -> None:
    """Write z (1 + z / sqrt(z^2 + 4)) / 2 to `out`, which has one extra column, and its `derivatives`.

    This is close to SiLU and needs no exponential.
    """
    half = np.float32(0.5)
    for row in range(len(values)):
        for unit in range(values.shape[1]):
            z = values[row, unit]
            root = np.float32(1) / np.sqrt(z * z + np.float32(4))
            gate = half + half * z * root
            out[row, unit], derivatives[row, unit] = z * gate, gate + np.float32(2) * z * root * root * root


@kernel
def _to_score_gradients(scores: Array, rows: NetworkRows, batch: Ints) -> None:
    """Replace `scores` by the gradient of the batch's mean loss with respect to them."""
    for position in range(len(batch)):
        row_scores, row = scores[position], batch[position]
        if rows.link == LOGISTIC:
            row_scores[0] = 1 / (1 + np.exp(-min(max(row_scores[0], -30), 30)))
        elif rows.link == SOFTMAX:
            max_score, total = row_scores.max(), np.float32(0)
            for score in range(len(row_scores)):
                row_scores[score] = np.exp(max(row_scores[score] - max_score, np.float32(-30)))
                total += row_scores[score]
            for score in range(len(row_scores)):
                row_scores[score] /= total
        for score in range(len(row_scores)):
            row_scores[score] = (
                (row_scores[score] - rows.targets[row, score]) * rows.weights[row] / len(batch)
            )


@kernel
def _multiply_in_place(values: Array, multipliers: Array) -> None:
    flat, factors = values.reshape(-1), multipliers.reshape(-1)
    for index in range(len(flat)):
        flat[index] *= factors[index]


@kernel
def _apply_adam_step(adam: AdamState, step: int) -> None:
    weights, gradient, first_moment, second_moment, average = adam[:5]
    rate, weight_decay = (
        np.float32(adam.learning_rate * min(step / _WARM_UP_STEPS, 1)),
        np.float32(adam.weight_decay),
    )
    first_correction, second_correction, averaging_rate = (
        np.float32(1 / (1 - 0.9**step)),
        np.float32(1 / (1 - 0.98**step)),
        np.float32(4 / (step + 3)),
    )
    # Without these, an unused input's values would decay into subnormal numbers, which are very slow.
    floor, tiny = np.float32(1e-16), np.float32(1e-20)
    for index in range(len(weights)):
        first_moment[index] += np.float32(0.1) * (gradient[index] + tiny - first_moment[index])
        second_moment[index] += np.float32(0.02) * (
            gradient[index] * gradient[index] + floor - second_moment[index]
        )
        weights[index] -= rate * (
            first_correction * first_moment[index] / np.sqrt(second_correction * second_moment[index])
            + weight_decay * weights[index]
        )
        average[index] += averaging_rate * (weights[index] - average[index])


@kernel
def run_training_steps(
    rows: NetworkRows, layers: Layers, gradients: Layers, adam: AdamState, batches: Ints, completed_steps: int
) -> None:
    """Take one step for each row of `batches`."""
    batch_size, hidden_size, n_inputs = batches.shape[1], layers.second.shape[1], len(rows.source_columns)
    x, scaled = np.empty((batch_size, n_inputs + 1), np.float32), layers.first.copy()
    hidden, derivatives = (
        np.ones((2, batch_size, hidden_size + 1), np.float32),
        np.empty((2, batch_size, hidden_size), np.float32),
    )
    sums, errors = (
        np.empty((batch_size, hidden_size), np.float32),
        np.empty((batch_size, hidden_size), np.float32),
    )
    scores = np.empty((batch_size, layers.last.shape[1]), np.float32)
    for step in range(len(batches)):
        batch = batches[step]
        for position in range(batch_size):
            source = rows.inputs[batch[position]]
            for column in range(n_inputs + 1):
                x[position, column] = source[column]
        for column in range(n_inputs + 1):
            gain = layers.gains[rows.source_columns[column]] if column < n_inputs else np.float32(1)
            for unit in range(hidden_size):
                scaled[column, unit] = gain * layers.first[column, unit]
        _activate(np.dot(x, scaled, sums), derivatives[0], hidden[0])
        _activate(np.dot(hidden[0], layers.second, sums), derivatives[1], hidden[1])
        _to_score_gradients(np.dot(hidden[1], layers.last, scores), rows, batch)
        np.dot(hidden[1].T, scores, gradients.last)
        _multiply_in_place(np.dot(scores, layers.last[:hidden_size].T, errors), derivatives[1])
        np.dot(hidden[0].T, errors, gradients.second)
        _multiply_in_place(np.dot(errors, layers.second[:hidden_size].T, sums), derivatives[0])
        np.dot(x.T, sums, gradients.first)
        gradients.gains[:] = 0
        for column in range(n_inputs):
            gain, total = layers.gains[rows.source_columns[column]], np.float32(0)
            for unit in range(hidden_size):
                total += gradients.first[column, unit] * layers.first[column, unit]
                gradients.first[column, unit] *= gain
            gradients.gains[rows.source_columns[column]] += total
        _apply_adam_step(adam, completed_steps + step + 1)


@kernel
def activate_in_place(values: Array, biases: Array) -> Array:
    """Return the activation of `values + biases`, computed in place and in the precision of `values`."""
    for row in range(len(values)):
        for unit in range(values.shape[1]):
            z = values[row, unit] + biases[unit]
            values[row, unit] = z * (1 + z / np.sqrt(z * z + 4)) / 2
    return values
