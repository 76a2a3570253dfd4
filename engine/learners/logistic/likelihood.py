"""The weighted log loss of a linear model, with its derivatives, from passes that inline the `Loss`.

Parameters are one flat vector: for each output, an intercept and then the coefficients of the centered columns.
Two classes have one output, and more have one each.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from engine.learners.classes import softmax
from engine.learners.logistic import kernels
from engine.learners.losses import encode_classes, get_log_loss
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import map_slices, split_rows, sum_chunks


def to_read_only(array: Array) -> Array:
    """Return a read-only view, since numba compiles a kernel again for each mix of writable arguments."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


class Iterate(NamedTuple):
    parameters: Floats
    loss: float
    gradient: Floats
    fitted: Floats
    """(rows, outputs) probabilities. For two classes, the smaller one, negated where it is the true class's."""


class Likelihood:
    def __init__(
        self, x: Floats, y: Ints, weights: Floats, n_classes: int, moments: Floats | None = None
    ) -> None:
        """All `n_classes` classes must occur in `y`. `moments` are the columns' means and variances."""
        self.x, self.y, self.weights, self.n_classes = to_read_only(x), y, to_read_only(weights), n_classes
        self.n_rows, self.n_columns = len(x), int(x.shape[1])
        self.n_outputs = 1 if n_classes == 2 else n_classes
        self.loss = get_log_loss(n_classes)
        self.size = self.n_outputs * (1 + self.n_columns)
        if moments is None:
            moments = np.zeros((2, self.n_columns))
            kernels.compute_column_moments(self.x, moments[0], moments[1])
        self.moments, self.center, self.variance = moments, moments[0], moments[1]
        self.is_penalized = self.build_parameter_vector(0.0, 1.0)
        self.parameter_scales = self.build_parameter_vector(1.0, np.sqrt(self.variance))
        """The typical change in the scores per unit of each parameter."""

    def build_parameter_vector(self, intercept: float, coefficients: float | Floats) -> Floats:
        vector = np.empty((self.n_outputs, 1 + self.n_columns))
        vector[:, 0], vector[:, 1:] = intercept, coefficients
        return vector.ravel()

    def select_columns(self, columns: Ints) -> Likelihood:
        x, moments = self.x.take(columns, axis=1), self.moments.take(columns, axis=1)
        return Likelihood(x, self.y, self.weights, self.n_classes, moments)

    def fit_intercepts(self) -> Floats:
        """Return the best intercept-only parameters, which predict the class frequencies."""
        logs = np.log(np.bincount(self.y, self.weights))
        parameters = np.zeros(self.size)
        parameters[:: 1 + self.n_columns] = logs[1] - logs[0] if self.n_outputs == 1 else logs - logs.mean()
        return parameters

    def compute_step_norm(self, step: Floats) -> float:
        """Return the typical change in a row's log odds that `step` causes."""
        score_changes = step * self.parameter_scales
        return math.sqrt(score_changes.dot(score_changes))

    def center_across_classes(self, parameters: Floats) -> Floats:
        """Return parameters that give the probabilities of `parameters`, and sum to zero over the classes."""
        if self.n_outputs == 1:
            return parameters
        by_class = parameters.reshape(self.n_outputs, -1)
        return np.asarray((by_class - by_class.sum(axis=0) / self.n_outputs).ravel())

    def to_uncentered_coefficients(self, parameters: Floats) -> Floats:
        """Return the (..., size) `parameters` as (..., outputs, 1 + columns) for the uncentered columns."""
        coefficients = parameters.reshape(*parameters.shape[:-1], self.n_outputs, -1).copy()
        coefficients[..., 0] -= coefficients[..., 1:] @ self.center
        return coefficients

    def compute_scores(self, parameters: Floats) -> Floats:
        coefficients = self.to_uncentered_coefficients(parameters)
        return np.asarray(self.x @ coefficients[:, 1:].T + coefficients[:, 0])

    def evaluate(self, parameters: Floats) -> Iterate:
        fitted = np.empty((self.n_rows, self.n_outputs))
        passes = map_slices(partial(self._evaluate_rows, parameters, fitted), self.n_rows, self.x.size // 2)
        losses, gradients = zip(*passes, strict=True)
        return Iterate(parameters, sum(losses), sum(gradients[1:], gradients[0]), fitted)

    def _evaluate_rows(self, parameters: Floats, fitted: Floats, rows: slice) -> tuple[float, Floats]:
        gradient = np.zeros(self.size)
        data = self.x[rows], self.center, self.y[rows], self.weights[rows]
        if self.n_outputs == 1:
            return kernels.compute_binomial_loss(*data, parameters, gradient, fitted[rows].ravel()), gradient
        return _compute_multinomial_loss(*data, parameters, gradient, fitted[rows]), gradient

    def compute_gradient_magnitudes(self, point: Iterate) -> Floats:
        """Return each column's largest absolute gradient, at an iterate that may come from fewer columns."""
        if self.n_outputs == 1:
            residuals = (point.fitted[:, 0] + np.signbit(point.fitted[:, 0])) * (1 - 2 * self.y)
            residuals = residuals[None] * self.weights
        else:
            residuals = (
                self.loss.compute_gradient(encode_classes(self.y, self.n_classes), point.fitted.T)
                * self.weights
            )
        gradient = residuals @ self.x - residuals.sum(axis=1, keepdims=True) * self.center
        return np.asarray(np.abs(gradient).max(axis=0))

    def compute_hessian(self, point: Iterate) -> Floats:
        block_size = 1 + self.n_columns
        sqrt_hessians = np.sqrt(self._compute_row_hessians(point))
        if self.n_outputs == 1:
            return self._compute_weighted_gram(sqrt_hessians)
        hessian = -self._compute_weighted_gram(point.fitted * np.sqrt(self.weights)[:, None])
        for output in range(self.n_outputs):
            block = slice(output * block_size, (output + 1) * block_size)
            hessian[block, block] = self._compute_weighted_gram(sqrt_hessians[:, output : output + 1].copy())
        return hessian

    def approximate_hessian_diagonal(self, point: Iterate) -> Floats:
        """Return the Hessian's diagonal at `point`, assuming that the rows' Hessians are independent of `x`."""
        return np.asarray(
            self._compute_row_hessians(point).sum(axis=0).repeat(1 + self.n_columns)
            * self.parameter_scales**2
        )

    @property
    def hessian_cost(self) -> float:
        """The approximate cost of forming and factorizing the Hessian, in calls of `evaluate`."""
        pass_cost = 40_000 + self.n_rows * (4 * self.n_outputs + 0.2 * self.size)
        return float(self.n_rows * self.size * (0.8 + self.size / 60) + self.size**3 / 100) / pass_cost

    def _compute_row_hessians(self, point: Iterate) -> Floats:
        # The Hessian is the same for either of two classes' probabilities.
        return self.loss.compute_hessian(self.y, np.abs(point.fitted)) * self.weights[:, None]

    def _compute_weighted_gram(self, factors: Floats) -> Floats:
        size = factors.shape[1] * (1 + self.n_columns)

        def compute_chunk_gram(rows: slice) -> Floats:
            x = self.x[rows]
            weighted = np.empty((len(x), factors.shape[1], 1 + self.n_columns))
            kernels.write_weighted_rows(x, self.center, factors[rows], weighted)
            flat = weighted.reshape(len(x), size)
            return np.asarray(flat.T.dot(flat))

        return (
            sum_chunks(compute_chunk_gram, self.n_rows, size, 512)
            if self.n_rows > 512
            else compute_chunk_gram(slice(None))
        )


def _compute_multinomial_loss(
    x: Floats, center: Floats, y: Ints, weights: Floats, parameters: Floats, gradient: Floats, fitted: Floats
) -> float:
    """Return the loss, as `compute_binomial_loss` does. For several outputs, matrix products are faster."""
    n_classes = fitted.shape[1]
    parameters, gradient = parameters.reshape(n_classes, -1), gradient.reshape(n_classes, -1)
    loss = 0.0
    for rows in split_rows(len(x), len(center), min_row_count=64):
        centered = x[rows] - center
        probabilities = parameters[:, 1:] @ centered.T
        probabilities += parameters[:, :1]
        true_class_indices = y[rows] * len(centered) + np.arange(len(centered))
        true_class_scores = probabilities.take(true_class_indices)
        loss += weights[rows] @ (softmax(probabilities) - true_class_scores)
        fitted[rows] = probabilities.T
        probabilities.reshape(-1)[true_class_indices] -= 1
        probabilities *= weights[rows]
        gradient[:, 0] += probabilities.sum(axis=1)
        gradient[:, 1:] += probabilities @ centered
    return float(loss)
