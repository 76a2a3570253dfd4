"""Trains a perceptron by backpropagation, with Adam (Kingma and Ba, 2015) or L-BFGS.

The loss, the order of the random draws and the stopping rule match scikit-learn, so that its
parameters keep their meanings and a seed gives the same network.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from engine.data.task_data import get_weights_or_ones
from engine.learners.base import TrainingSet
from engine.learners.classes import softmax
from engine.learners.mlp.params import MlpParams
from engine.runtime.arrays import Array, Floats
from engine.runtime.chunks import split_rows

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_EARLY_STOPPING_ROUNDS = 10
_MAX_EVALUATIONS = 15_000


def _activate(values: Array, activation: str) -> Array:
    if activation == "relu":
        return np.asarray(np.maximum(values, 0, out=values))
    return np.asarray(np.tanh(values) if activation == "tanh" else 0.5 + 0.5 * np.tanh(values / 2))


def _differentiate_activation(activated: Array, activation: str) -> Array:
    if activation == "relu":
        return activated > 0
    return np.asarray(1 - activated**2 if activation == "tanh" else activated * (1 - activated))


@dataclass(frozen=True, eq=False)
class Perceptron:
    layers: Sequence[Floats]
    """Each is (1 + inputs, outputs), biases first."""
    activation: str
    converged: bool = True

    def forward(self, x: Array) -> list[Array]:
        """Return the input of each layer, and then the last one's output."""
        values = [x]
        for layer in self.layers:
            summed = values[-1] @ layer[1:]
            summed += layer[0]
            values.append(summed if layer is self.layers[-1] else _activate(summed, self.activation))
        return values

    def compute_outputs(self, x: Floats) -> Floats:
        """Return regression predictions or log odds for `x`, shaped (outputs, rows)."""
        outputs = np.empty((self.layers[-1].shape[1], len(x)))
        for rows in split_rows(len(x), max(max(layer.shape) for layer in self.layers), min_row_count=64):
            outputs[:, rows] = self.forward(x[rows])[-1].T
        return outputs


class _Backpropagation:
    """A network whose layers are views of one vector, `parameters`, with the loss's `gradient` in the same layout."""

    def __init__(self, layer_sizes: Sequence[int], n_classes: int, params: MlpParams, dtype: type) -> None:
        self._n_classes, self._alpha = n_classes, params.alpha
        sizes = [(1 + inputs) * outputs for inputs, outputs in pairwise(layer_sizes)]
        self.parameters: Array = np.empty(sum(sizes), dtype)
        self.gradient: Array = np.empty_like(self.parameters)
        layers, self._gradients = (
            [
                part.reshape(-1, layer_size)
                for part, layer_size in zip(np.split(flat, np.cumsum(sizes)), layer_sizes[1:], strict=False)
            ]
            for flat in (self.parameters, self.gradient)
        )
        self.network = Perceptron(layers, params.activation)

    def initialize(self, rng: np.random.RandomState) -> None:
        """Draw each layer's weights uniformly, following Glorot and Bengio (2010)."""
        for layer in self.network.layers:
            bound = math.sqrt((2 if self.network.activation == "logistic" else 6) / (sum(layer.shape) - 1))
            layer[...] = np.roll(rng.uniform(-bound, bound, layer.shape), 1, axis=0)

    def compute_loss(self, x: Array, y: Array, weights: Array) -> float:
        """Return the penalized mean loss of `x` and `y`, and set `gradient`."""
        *inputs, scores = self.network.forward(x)
        losses, errors = self._compute_output_loss(scores, y)
        loss, total = float(weights @ losses), float(weights.sum())
        errors *= weights[:, None]
        for layer, gradient, values in zip(
            self.network.layers[::-1], self._gradients[::-1], inputs[::-1], strict=True
        ):
            errors.sum(axis=0, out=gradient[0])
            np.matmul(values.T, errors, out=gradient[1:])
            gradient[1:] += self._alpha * layer[1:]
            loss += 0.5 * self._alpha * float(np.vdot(layer[1:], layer[1:]))
            if values is not x:
                errors = np.dot(errors, layer[1:].T)
                errors *= _differentiate_activation(values, self.network.activation)
        self.gradient /= total
        return loss / total

    def _compute_output_loss(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Return each row's loss, and its gradient with respect to `scores`."""
        if self._n_classes > 2:
            true_class_indices, probabilities = (y, np.arange(len(y))), scores.T.copy()
            losses = -probabilities[true_class_indices] + softmax(probabilities)
            probabilities[true_class_indices] -= 1
            return losses, probabilities.T
        score = scores[:, 0]
        if self._n_classes:
            return np.logaddexp(0, score) - y * score, (_activate(score, "logistic") - y)[:, None]
        return 0.5 * (score - y) ** 2, (score - y)[:, None]


def _run_adam(
    model: _Backpropagation, data: Sequence[Array], params: MlpParams, rng: np.random.RandomState
) -> int:
    """Return the number of epochs run. It stops once over ten consecutive epochs improve by less than `tol`."""
    n_rows, gradient = len(data[0]), model.gradient
    first_moment, second_moment = np.zeros((2, len(gradient)), gradient.dtype)
    order, n_steps, best_loss, n_stalled = np.arange(n_rows), 0, math.inf, 0
    for epoch in range(1, params.max_iter + 1):
        order, loss = order[rng.permutation(n_rows)], 0.0
        for start in range(0, n_rows, params.batch_size):
            rows = order[start : start + params.batch_size]
            loss += model.compute_loss(*(array.take(rows, axis=0) for array in data)) * len(rows) / n_rows
            n_steps += 1
            first_moment += (1 - _BETA_1) * (gradient - first_moment)
            second_moment += (1 - _BETA_2) * (gradient * gradient - second_moment)
            learning_rate = (
                params.learning_rate_init * math.sqrt(1 - _BETA_2**n_steps) / (1 - _BETA_1**n_steps)
            )
            model.parameters -= learning_rate * first_moment / (np.sqrt(second_moment) + _EPSILON)
        n_stalled, best_loss = (0 if loss <= best_loss - params.tol else n_stalled + 1), min(best_loss, loss)
        if n_stalled > _EARLY_STOPPING_ROUNDS:
            return epoch
    return params.max_iter


def _run_lbfgs(model: _Backpropagation, data: Sequence[Array], params: MlpParams) -> int:
    """Return the number of iterations run."""
    from scipy.optimize import minimize

    def objective(parameters: Floats) -> tuple[float, Floats]:
        model.parameters[:] = parameters
        return model.compute_loss(*data), model.gradient.copy()

    options = {"maxiter": params.max_iter, "maxfun": _MAX_EVALUATIONS, "gtol": params.tol}
    result = minimize(objective, model.parameters.copy(), jac=True, method="L-BFGS-B", options=options)
    model.parameters[:] = result.x
    return int(result.nit)


def train_perceptron(train: TrainingSet, y: Array, n_classes: int, params: MlpParams) -> Perceptron:
    """Return a network fitted to `y`: values of about unit scale, or indices of `n_classes` that all occur.

    If the weights overflow, the network predicts NaN, which marks its candidate as failed.
    """
    if not np.ptp(y):
        return Perceptron([np.zeros((1 + train.x.shape[1], 1))], params.activation)
    # Batch noise far exceeds the error of single precision, which is faster. A line search needs double precision.
    dtype = np.float32 if params.solver == "adam" and params.scale else np.float64
    x, weights = (
        train.x.astype(dtype, copy=False),
        get_weights_or_ones(train.weights, len(y)).astype(dtype),
    )
    data = x, y if n_classes > 2 else y.astype(dtype), weights
    layer_sizes = [x.shape[1], *params.hidden_layer_sizes, n_classes if n_classes > 2 else 1]
    model, rng = _Backpropagation(layer_sizes, n_classes, params, dtype), np.random.RandomState(train.seed)
    model.initialize(rng)
    n_iterations = (
        _run_adam(model, data, params, rng) if params.solver == "adam" else _run_lbfgs(model, data, params)
    )
    if not np.isfinite(model.parameters).all():
        model.parameters[:] = np.nan
    layers = [layer.astype(np.float64) for layer in model.network.layers]
    return Perceptron(layers, params.activation, n_iterations < params.max_iter)
