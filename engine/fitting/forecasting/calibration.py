"""Prediction intervals of forecasts, calibrated on the errors of the backtest."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from scipy import special

from engine.runtime.arrays import Floats, Ints
from engine.runtime.stored_keys import Key

if TYPE_CHECKING:
    from engine.learners.forecasting.windows import ForecastRows

_LEVELS = np.concatenate([np.arange(1, 100) / 100, [0.995, 0.999]])
_MIN_AGE = 4
"""A series with fewer earlier periods says too little about its own errors."""
_SHORT_SERIES_RELATIVE_ERROR = 0.25
_PRIOR_EXPONENT, _MAX_EXPONENT, _PRIOR_SAMPLE_SIZE = 0.1, 0.6, 10
_MIN_DEGREES_OF_FREEDOM = 3


def estimate_error_scales(rows: ForecastRows) -> Floats:
    """Return a number for each of `rows` to which its error is taken to be proportional, apart from the step.

    It is the geometric mean of exponential smoothing's standard deviation and the recent seasonal naive error.
    """
    windows = rows.windows
    deviations = windows.exponential_smoothing.estimate_deviations(rows.indices, rows.steps)
    scales = np.sqrt(deviations * windows.scales[rows.indices])
    floors = _SHORT_SERIES_RELATIVE_ERROR * np.abs(windows.levels[rows.indices])
    return np.where(windows.ages[rows.indices] < _MIN_AGE, np.maximum(scales, floors), scales)


@dataclass(frozen=True, eq=False)
class ErrorCalibration:
    """The distribution of a forecast's error over `scale * step ** exponent`."""

    exponent: Annotated[float, Key("exponent")]
    absolute_quantiles: Annotated[Floats, Key("absolute_quantiles")]
    """At `_LEVELS`."""
    signed_quantiles: Annotated[Floats, Key("signed_quantiles")]
    sample_size: Annotated[float, Key("sample_size")]
    """The number of independent errors that the backtest is worth."""

    @classmethod
    def fit(cls, errors: Floats, scales: Floats, steps: Ints, weights: Floats, sample_size: float) -> Self:
        """Return the calibration for `errors`, each the actual value less its forecast.

        With few errors it approaches a normal distribution whose standard deviation is the scale.
        """
        is_usable = (scales > 0) & np.isfinite(errors)
        ratios, steps, weights = errors[is_usable] / scales[is_usable], steps[is_usable], weights[is_usable]
        if not np.any(ratios):
            return cls(_PRIOR_EXPONENT, special.ndtri((1 + _LEVELS) / 2), special.ndtri(_LEVELS), 0)
        exponent = _fit_exponent(np.abs(ratios), steps, weights)
        exponent += (_PRIOR_EXPONENT - exponent) * _PRIOR_SAMPLE_SIZE / (_PRIOR_SAMPLE_SIZE + sample_size)
        ratios = ratios / steps**exponent
        absolute, signed = (
            np.quantile(values, _LEVELS, weights=weights, method="inverted_cdf")
            for values in (np.abs(ratios), ratios)
        )
        return cls(exponent, absolute, signed, sample_size)

    def compute_half_widths(self, scales: Floats, steps: Ints, level: float) -> Floats:
        """Return the distance from each forecast that holds the fraction `level` of outcomes.

        It is widened by the ratio of Student's quantile to the normal one, for the uncertainty of the calibration.
        """
        nearest = np.clip(level, _LEVELS[0], _LEVELS[-1])
        student = special.stdtrit(max(self.sample_size, _MIN_DEGREES_OF_FREEDOM), (1 + level) / 2)
        quantile = (
            np.interp(nearest, _LEVELS, self.absolute_quantiles) * student / special.ndtri((1 + nearest) / 2)
        )
        return np.asarray(quantile * scales * steps**self.exponent)

    def compute_quantile_shifts(self, scales: Floats, steps: Ints, quantile: float) -> Floats:
        """Return what to add to each forecast for it to estimate that `quantile` of the outcome."""
        return np.asarray(np.interp(quantile, _LEVELS, self.signed_quantiles) * scales * steps**self.exponent)


def _fit_exponent(sizes: Floats, steps: Ints, weights: Floats) -> float:
    """Return the slope of the log of the mean of `sizes` on the log of `steps`. The largest sizes are winsorized."""
    totals = np.bincount(steps, weights)
    means = np.bincount(steps, weights * np.minimum(sizes, np.quantile(sizes, 0.98))) / np.where(
        totals > 0, totals, 1
    )
    observed = np.flatnonzero(means > 0)
    if len(observed) < 2:
        return _PRIOR_EXPONENT
    slope = np.polyfit(np.log(observed), np.log(means[observed]), 1, w=np.sqrt(totals[observed]))[0]
    return float(np.clip(slope, 0, _MAX_EXPONENT))
