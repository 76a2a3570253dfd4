"""Prediction intervals for new rows, from a model's out-of-fold errors. Nothing is refitted.

This is conformal prediction on scaled errors. Their quantiles are taken among rows with similar predictions, since
errors are skewed one way near a floor and the other way near a ceiling.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.data.valid_range import ValidRange, learn_valid_range
from engine.errors import InputError
from engine.fitting.error_scale import N_FOLDS, ErrorScale
from engine.fitting.extrapolation import LinearTrend
from engine.resampling.sampling_units import renumber_labels
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT

_MISSES_PER_WINDOW = 40
"""A window of predictions has enough rows that this many are expected to fall outside their intervals."""
_MAX_WINDOW_COUNT = 10
_LOWER_TAIL_FRACTIONS = np.linspace(0.1, 0.9, 9)
_RELATIVE_SLOPE_ERROR = 0.1


@dataclass(frozen=True, eq=False)
class HeldOutErrors:
    """Out-of-fold predictions for some of the training rows. They are rates if `inputs` has exposures."""

    inputs: RawFeatures
    predicted: Floats
    actual: Floats
    weights: Floats
    splits: Ints

    @staticmethod
    def get_max_row_count(n_features: int) -> int:
        """Return the sample size beyond which more rows would cost time and barely change the intervals."""
        return int(np.clip(BATCH_ELEMENT_COUNT // (n_features + 1), 2000, 50_000))


def _compute_quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    return np.asarray(np.quantile(values, levels, weights=weights, method="inverted_cdf"))


@dataclass(frozen=True, eq=False)
class PredictionIntervals:
    scale: ErrorScale
    centers: Floats
    """The median prediction of each window."""
    offsets: Floats
    """(2, windows): the lower and upper offsets from the prediction, in units of the error scale."""
    trend: LinearTrend
    valid_range: ValidRange
    nonnegative_from: float
    """The smallest target, or infinity if it is negative. From this prediction up, intervals stop at zero."""

    @classmethod
    def learn(cls, held_out: HeldOutErrors, level: float, model_range: ValidRange | None = None) -> Self:
        """Return intervals that cover the fraction `level` of outcomes. Raise `InputError` for too few `held_out`.

        `model_range` is the valid range of a model that clips its predictions. Otherwise it is learned from `held_out`.
        """
        n_rows, min_row_count = len(held_out.actual), math.ceil(level / (1 - level) - 1e-9)
        if n_rows < min_row_count:
            raise InputError(
                f"interval: {level:g} needs {min_row_count:,} out-of-fold errors, and this model has {n_rows:,}. "
                "Lower `interval`, or cross-validate on more rows."
            )
        # In a job with `time`, the split indices give the order of the rows in time.
        valid_range = model_range or learn_valid_range(
            held_out.actual, held_out.inputs, np.arange(n_rows), held_out.splits
        )
        # The distribution of a count depends on its expected total, so errors are compared as totals.
        predicted = held_out.inputs.to_totals(valid_range.clip(held_out.predicted))
        errors, weights = (
            held_out.inputs.to_totals(held_out.actual) - predicted,
            held_out.weights / held_out.weights.mean(),
        )
        folds = (
            renumber_labels(held_out.splits.astype(np.intp)) if np.ptp(held_out.splits) else np.arange(n_rows)
        )
        scale, scales = ErrorScale.learn(
            _list_scale_columns(predicted, held_out.inputs), errors, weights, folds % N_FOLDS
        )
        scaled_errors = errors / scales
        centers, offsets = _compute_local_quantiles(predicted, scaled_errors, weights, level)
        low, high = (np.interp(predicted, centers, side) for side in offsets)
        # The conformal finite-sample correction: a new row is one of n + 1 exchangeable rows.
        corrected_level = np.array(min(level * (n_rows + 1) / n_rows, 1))
        margin = _compute_quantiles(
            np.maximum(low - scaled_errors, scaled_errors - high), weights, corrected_level
        )
        offsets = offsets + margin * np.array([[-1], [1]])
        trend, minimum = LinearTrend.learn(held_out.inputs, held_out.actual), float(held_out.actual.min())
        return cls(scale, centers, offsets, trend, valid_range, minimum if minimum >= 0 else math.inf)

    def predict_bounds(
        self, predicted: Floats, inputs: RawFeatures, predict: Callable[[RawFeatures], Floats]
    ) -> Floats:
        """Return the (2, rows) low and high ends for `inputs`, for which the model `predict` gave `predicted`.

        Each interval lies in the valid range, and contains its prediction if that does.
        """
        bounds = self._compute_bounds(predicted, inputs)
        rows, projected, changes = self.trend.project(inputs)
        if len(rows):
            # Beyond the training range the target may follow the model, or continue its linear trend.
            continued = self._compute_bounds(predict(projected) + changes, inputs.take(rows))
            slope_errors = _RELATIVE_SLOPE_ERROR * np.abs(changes)
            bounds[0, rows] = np.minimum(bounds[0, rows], continued[0]) - slope_errors
            bounds[1, rows] = np.maximum(bounds[1, rows], continued[1]) + slope_errors
        drifts = self.trend.compute_unmodelled_drift(inputs, predicted, predict)
        bounds = self.valid_range.clip(bounds + np.array([np.fmin(drifts, 0), np.fmax(drifts, 0)]))
        # Zero limits a target that was never negative, except where a trend leads below all its observed values.
        return np.where(predicted >= self.nonnegative_from, np.maximum(bounds, 0), bounds)

    def _compute_bounds(self, predicted: Floats, inputs: RawFeatures) -> Floats:
        predicted = inputs.to_totals(self.valid_range.clip(predicted))
        scales = self.scale.predict(_list_scale_columns(predicted, inputs))
        low, high = (predicted + scales * np.interp(predicted, self.centers, side) for side in self.offsets)
        return inputs.to_rates(np.array([np.minimum(low, predicted), np.maximum(high, predicted)]))


def _list_scale_columns(predicted: Floats, inputs: RawFeatures) -> list[Array]:
    """Return the columns on which the scale of an error may depend."""
    return [predicted, *inputs.columns, *([] if inputs.exposures is None else [inputs.exposures])]


def _compute_local_quantiles(
    predicted: Floats, scaled_errors: Floats, weights: Floats, level: float
) -> tuple[Floats, Floats]:
    """Return the median of `predicted` in each window, and the (2, windows) quantiles of `scaled_errors`."""
    n_windows = int(np.clip(len(scaled_errors) * (1 - level) // _MISSES_PER_WINDOW, 1, _MAX_WINDOW_COUNT))
    cuts = np.quantile(predicted, np.arange(1, n_windows) / n_windows, method="lower")
    window_indices = renumber_labels(np.searchsorted(cuts, predicted))
    windows = [window_indices == window for window in range(window_indices.max() + 1)]
    # The miscoverage is divided between the two tails so as to minimise the width.
    lower = (1 - level) * (_LOWER_TAIL_FRACTIONS if n_windows > 1 else np.array([0.5]))
    bounds = np.array(
        [
            _compute_quantiles(scaled_errors[mask], weights[mask], np.array([lower, lower + level]))
            for mask in windows
        ]
    )
    shortest = (bounds[:, 1] - bounds[:, 0]).argmin(axis=1)
    return np.array([np.median(predicted[mask]) for mask in windows]), bounds[
        np.arange(len(bounds)), :, shortest
    ].T
