"""The losses that learners minimize, as functions of the raw prediction.

`y_true` is shaped (outputs, rows), and holds indicators for classes. Predictions are (..., outputs, rows). An `offset`,
such as the logarithm of an exposure, is a known term of the raw prediction, and is shaped (rows,) or like `y_true`.
Terms that do not depend on the prediction are omitted. Compiled kernels that inline a loss are tested against these.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from engine.learners.classes import softmax
from engine.learners.links import IdentityLink, Link, LogitLink, LogLink, MultinomialLogitLink
from engine.runtime.arrays import Floats, Ints

_MAX_INTERCEPT_ITERATIONS, _INTERCEPT_TOLERANCE = 500, 1e-12
_TINY, _EPSILON = np.finfo(float).tiny, np.finfo(float).epsneg


def add_offset(raw_prediction: Floats, offset: Floats | None) -> Floats:
    """Return `raw_prediction + offset` as a new array. An `offset` of None counts as zero."""
    return raw_prediction.copy() if offset is None else raw_prediction + offset


def _compute_mean(values: Floats, weights: Floats) -> Floats:
    """Return the (outputs,) means of (outputs, rows) `values`, for `weights` with mean one."""
    return np.asarray(values @ weights / len(weights))


class Loss(ABC):
    """Derivatives are with respect to the raw prediction. They take `y_pred`, which solvers keep between steps.

    The default gradient is that of a deviance with its canonical link.
    """

    link: ClassVar[Link]

    def predict(self, raw_prediction: Floats, offset: Floats | None = None) -> Floats:
        """Return `y_pred`: the inverse link of `raw_prediction + offset`."""
        return self.link.invert(add_offset(raw_prediction, offset))

    def compute_loss(self, y_true: Floats, raw_prediction: Floats, offset: Floats | None = None) -> Floats:
        """Return the (..., rows) unweighted losses at `raw_prediction + offset`."""
        return np.asarray(self._compute_terms(y_true, add_offset(raw_prediction, offset)).sum(axis=-2))

    @abstractmethod
    def _compute_terms(self, y_true: Floats, raw_prediction: Floats) -> Floats:
        """Return terms whose sum over the outputs is each row's loss."""

    def compute_gradient(self, y_true: Floats, y_pred: Floats) -> Floats:
        """Return the first derivatives as a new array, shaped like `y_pred`."""
        return y_pred - y_true

    @abstractmethod
    def compute_hessian(self, y_true: Floats, y_pred: Floats) -> Floats:
        """Return the diagonal of each row's Hessian, shaped like `y_pred`."""

    def compute_curvature(self, y_true: Floats, y_pred: Floats, direction: Floats, weights: Floats) -> Floats:
        """Return the (...) second derivatives of the weighted total loss along `direction`."""
        weighted = self.compute_hessian(y_true, y_pred) * weights * direction
        return np.asarray(np.einsum("...ij,...ij->...", weighted, direction))

    @abstractmethod
    def fit_intercept(self, y_true: Floats, weights: Floats, offset: Floats | None = None) -> Floats:
        """Return the (outputs,) constant raw predictions that minimize the loss. `weights` have mean one."""


class HalfSquaredError(Loss):
    link = IdentityLink()

    def _compute_terms(self, y_true: Floats, raw_prediction: Floats) -> Floats:
        return np.asarray(np.square(raw_prediction - y_true) / 2)

    def compute_hessian(self, y_true: Floats, y_pred: Floats) -> Floats:
        return np.broadcast_to(1.0, y_pred.shape)

    def fit_intercept(self, y_true: Floats, weights: Floats, offset: Floats | None = None) -> Floats:
        return _compute_mean(y_true if offset is None else y_true - offset, weights)


@dataclass(frozen=True)
class PinballLoss(Loss):
    link = IdentityLink()
    quantile: float

    def _compute_terms(self, y_true: Floats, raw_prediction: Floats) -> Floats:
        return np.asarray((raw_prediction - y_true) * self.compute_gradient(y_true, raw_prediction))

    def compute_gradient(self, y_true: Floats, y_pred: Floats) -> Floats:
        return np.asarray((y_pred > y_true) - self.quantile)

    def compute_hessian(self, y_true: Floats, y_pred: Floats) -> Floats:
        return np.zeros_like(y_pred)

    def fit_intercept(self, y_true: Floats, weights: Floats, offset: Floats | None = None) -> Floats:
        [residuals] = y_true if offset is None else y_true - offset
        return np.array([np.quantile(residuals, self.quantile, weights=weights, method="inverted_cdf")])


@dataclass(frozen=True)
class HuberLoss(Loss):
    """Half the squared error up to `delta`, and linear beyond."""

    link = IdentityLink()
    delta: float

    def _compute_terms(self, y_true: Floats, raw_prediction: Floats) -> Floats:
        gradients = self.compute_gradient(y_true, raw_prediction)
        return np.asarray(gradients * (raw_prediction - y_true - gradients / 2))

    def compute_gradient(self, y_true: Floats, y_pred: Floats) -> Floats:
        return np.asarray(np.clip(y_pred - y_true, -self.delta, self.delta))

    def compute_hessian(self, y_true: Floats, y_pred: Floats) -> Floats:
        return np.asarray(np.abs(y_pred - y_true) <= self.delta, np.float64)

    def fit_intercept(self, y_true: Floats, weights: Floats, offset: Floats | None = None) -> Floats:
        from scipy.optimize import brentq

        [residuals] = y_true if offset is None else y_true - offset
        bounds = residuals.min() - self.delta, residuals.max() + self.delta
        return np.array([brentq(lambda value: self.compute_gradient(residuals, value) @ weights, *bounds)])


class HalfPoissonLoss(Loss):
    link = LogLink()

    def _compute_terms(self, y_true: Floats, raw_prediction: Floats) -> Floats:
        return np.asarray(np.exp(raw_prediction) - y_true * raw_prediction)

    def compute_hessian(self, y_true: Floats, y_pred: Floats) -> Floats:
        return y_pred

    def fit_intercept(self, y_true: Floats, weights: Floats, offset: Floats | None = None) -> Floats:
        exposure = 1.0 if offset is None else _compute_mean(np.exp(offset), weights)
        return self.link.apply(np.maximum(_compute_mean(y_true, weights) / exposure, _TINY))


class HalfGammaLoss(Loss):
    link = LogLink()

    def _compute_terms(self, y_true: Floats, raw_prediction: Floats) -> Floats:
        return np.asarray(raw_prediction + y_true * np.exp(-raw_prediction))

    def compute_gradient(self, y_true: Floats, y_pred: Floats) -> Floats:
        return np.asarray(1 - y_true / y_pred)

    def compute_hessian(self, y_true: Floats, y_pred: Floats) -> Floats:
        return y_true / y_pred

    def fit_intercept(self, y_true: Floats, weights: Floats, offset: Floats | None = None) -> Floats:
        return self.link.apply(_compute_mean(y_true if offset is None else y_true * np.exp(-offset), weights))


@dataclass(frozen=True)
class HalfTweedieLoss(Loss):
    """For a variance that is proportional to the mean to `power`, strictly between 1 and 2."""

    link = LogLink()
    power: float

    def _compute_terms(self, y_true: Floats, raw_prediction: Floats) -> Floats:
        first, second = 1 - self.power, 2 - self.power
        return np.asarray(
            np.exp(second * raw_prediction) / second - y_true * np.exp(first * raw_prediction) / first
        )

    def compute_gradient(self, y_true: Floats, y_pred: Floats) -> Floats:
        return np.asarray(y_pred ** (1 - self.power) * (y_pred - y_true))

    def compute_hessian(self, y_true: Floats, y_pred: Floats) -> Floats:
        return np.asarray(
            y_pred ** (1 - self.power) * ((2 - self.power) * y_pred + (self.power - 1) * y_true)
        )

    def fit_intercept(self, y_true: Floats, weights: Floats, offset: Floats | None = None) -> Floats:
        exposures = np.ones(y_true.shape) if offset is None else np.exp(offset)
        numerator = _compute_mean(y_true * exposures ** (1 - self.power), weights)
        return self.link.apply(
            np.maximum(numerator / _compute_mean(exposures ** (2 - self.power), weights), _TINY)
        )


def get_tweedie_loss(power: float) -> Loss:
    """Return the log-link loss for a variance `power` from 1 (Poisson) to 2 (gamma)."""
    return HalfPoissonLoss() if power == 1 else HalfGammaLoss() if power == 2 else HalfTweedieLoss(power)


class _LogLoss(Loss):
    def compute_hessian(self, y_true: Floats, y_pred: Floats) -> Floats:
        return np.asarray(y_pred * (1 - y_pred))

    def fit_intercept(self, y_true: Floats, weights: Floats, offset: Floats | None = None) -> Floats:
        def compute_linked_mean(values: Floats) -> Floats:
            return self.link.apply(_compute_mean(values, weights).clip(_TINY, 1 - _EPSILON))

        intercept = observed = compute_linked_mean(y_true)
        # An offset leaves no closed form. Iterative scaling matches the predicted class fractions to the observed.
        for _ in range(0 if offset is None else _MAX_INTERCEPT_ITERATIONS):
            step = observed - compute_linked_mean(self.predict(intercept[:, None], offset))
            intercept = intercept + step
            if np.abs(step).max() < _INTERCEPT_TOLERANCE:
                break
        return intercept


class HalfBinomialLoss(_LogLoss):
    link = LogitLink()

    def _compute_terms(self, y_true: Floats, raw_prediction: Floats) -> Floats:
        return np.asarray(np.logaddexp(0, raw_prediction) - y_true * raw_prediction)


class HalfMultinomialLoss(_LogLoss):
    link = MultinomialLogitLink()

    def _compute_terms(self, y_true: Floats, raw_prediction: Floats) -> Floats:
        log_normalizer = softmax(raw_prediction.copy())
        return np.asarray(y_true * (log_normalizer[..., None, :] - raw_prediction))

    def compute_curvature(self, y_true: Floats, y_pred: Floats, direction: Floats, weights: Floats) -> Floats:
        weighted = y_pred * direction
        variances = np.einsum("...ij,...ij->...j", weighted, direction) - weighted.sum(axis=-2) ** 2
        return np.asarray(variances @ weights)


def get_log_loss(class_count: int) -> Loss:
    """Return the loss for `class_count` classes."""
    return HalfBinomialLoss() if class_count == 2 else HalfMultinomialLoss()


def encode_classes(y: Ints, class_count: int) -> Floats:
    """Return the (outputs, rows) indicators of the class indices `y`. Two classes have only that of the second."""
    return np.asarray(np.arange(class_count == 2, class_count)[:, None] == y, dtype=np.float64)
