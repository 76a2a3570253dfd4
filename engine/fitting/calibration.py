"""Probability calibration, learned from held-out predictions.

A binary target has one curve, for the second class. Otherwise each class has a one-vs-rest curve, and the outputs
are normalised to sum to one.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from engine.learners.logistic.platt import compute_platt_targets, fit_sigmoid
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.stored_keys import Key

_PADDINGS = 1e-9, 1e-4, 1e-2, 1.0
_KNOT_DECIMALS = 9


class Calibrator(ABC):
    @abstractmethod
    def apply_curves(self, probabilities: Floats) -> Floats:
        """Return (rows, curves) `probabilities` with each curve applied to its column."""

    def apply(self, probabilities: Floats) -> Floats:
        if probabilities.shape[1] == 2:
            second = self.apply_curves(probabilities[:, 1:])
            return np.hstack([1 - second, second])
        unnormalized = np.maximum(self.apply_curves(probabilities), np.finfo(float).tiny)
        return np.asarray(unnormalized / unnormalized.sum(axis=1, keepdims=True))


def split_one_vs_rest(probabilities: Floats, y: Ints) -> list[tuple[Floats, Bools]]:
    """Return, for each class that has a curve, its column of `probabilities` and the mask of its rows in `y`."""
    n_classes = probabilities.shape[1]
    return [(probabilities[:, label], y == label) for label in range(int(n_classes == 2), n_classes)]


def _has_both_classes(is_positive: Bools) -> bool:
    return bool(is_positive.any() and not is_positive.all())


def _compute_log_odds(probabilities: Floats, padding: float | Floats) -> Floats:
    return np.asarray(np.log((probabilities + padding) / (1 - probabilities + padding)))


@dataclass(frozen=True, eq=False)
class SigmoidCalibrator(Calibrator):
    """Platt scaling: the calibrated log odds are intercept + slope * log((p + padding) / (1 - p + padding)).

    The padding is selected by maximum likelihood. A small one fits a model's log odds, and a large one fits vote
    fractions, which can be exactly 0 or 1.
    """

    intercepts: Annotated[Floats, Key("intercepts")]
    slopes: Annotated[Floats, Key("slopes")]
    paddings: Annotated[Floats, Key("paddings")]

    @classmethod
    def learn(cls, probabilities: Floats, y: Ints, weights: Floats) -> Self:
        curves = [
            _fit_padded_sigmoid(*binary_problem, weights)
            for binary_problem in split_one_vs_rest(probabilities, y)
        ]
        return cls(*np.array(curves).T)

    def apply_curves(self, probabilities: Floats) -> Floats:
        log_odds = self.intercepts + self.slopes * _compute_log_odds(probabilities, self.paddings)
        return np.asarray(1 / (1 + np.exp(-log_odds)))


def _fit_padded_sigmoid(probabilities: Floats, is_positive: Bools, weights: Floats) -> tuple[float, ...]:
    """Return the maximum-likelihood (intercept, slope, padding), or the identity if only one class is present."""
    if not _has_both_classes(is_positive):
        return 0.0, 1.0, _PADDINGS[0]
    targets, fits = compute_platt_targets(is_positive), []
    for padding in _PADDINGS:
        scores = _compute_log_odds(probabilities, padding)
        intercept, slope = fit_sigmoid(scores, is_positive, weights)
        log_odds = intercept + slope * scores
        fits.append((weights @ (np.logaddexp(0, log_odds) - targets * log_odds), intercept, slope, padding))
    return min(fits)[1:]


@dataclass(frozen=True, eq=False)
class IsotonicCalibrator(Calibrator):
    """A non-decreasing piecewise-linear function, which is constant beyond its outer knots."""

    knots: Annotated[Floats, Key("knots")]
    knot_values: Annotated[Floats, Key("heights")]
    curve_offsets: Annotated[Ints, Key("starts")]
    """The offset of each curve in `knots`, followed by the length of `knots`."""

    @classmethod
    def learn(cls, probabilities: Floats, y: Ints, weights: Floats) -> Self:
        curves = [
            _fit_isotonic_curve(*binary_problem, weights)
            for binary_problem in split_one_vs_rest(probabilities, y)
        ]
        knots, knot_values = np.hstack(curves)
        return cls(knots, knot_values, np.cumsum([0, *(curve.shape[1] for curve in curves)]))

    @property
    def curves(self) -> list[tuple[Floats, Floats]]:
        """The knots of each curve, and its values at them."""
        ends = self.curve_offsets[1:-1]
        return list(zip(np.split(self.knots, ends), np.split(self.knot_values, ends), strict=True))

    def apply_curves(self, probabilities: Floats) -> Floats:
        pairs = zip(probabilities.T, self.curves, strict=True)
        # With a single knot, interpolation would turn a failed fit's NaN into a number; the second term retains it.
        return np.column_stack([np.interp(column, *curve) + 0 * column for column, curve in pairs])


def _fit_isotonic_curve(probabilities: Floats, is_positive: Bools, weights: Floats) -> Floats:
    """Return (2, knots): the knots and values of the isotonic regression of `is_positive` on `probabilities`.

    Probabilities that differ only by rounding are pooled, so that no step lies between them.
    """
    from scipy.optimize import isotonic_regression

    if not _has_both_classes(is_positive):
        return np.array([[0.0, 1.0], [0.0, 1.0]])
    knots, knot_indices = np.unique(probabilities.round(_KNOT_DECIMALS), return_inverse=True)
    totals = np.bincount(knot_indices, weights)
    fit = isotonic_regression(
        np.bincount(knot_indices, weights * compute_platt_targets(is_positive)) / totals, weights=totals
    )
    corners = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    return np.array([knots[corners], fit.x[corners]])
