"""Standard errors and intervals from replicates."""

from statistics import NormalDist
from typing import Literal

import numpy as np

from engine.runtime.arrays import Floats
from engine.schema import Response, optional

IntervalKind = Literal["percentile", "basic", "bca"]

_MAX_BIN_COUNT = 30
_NORMAL = NormalDist()


class Histogram(Response):
    edges: list[float]
    """One more than there are counts."""
    counts: list[int]

    @classmethod
    def from_values(cls, values: Floats) -> Histogram:
        values = values[np.isfinite(values)]
        if not len(values):
            return cls(edges=[], counts=[])
        low, high = float(values.min()), float(values.max())
        if high - low <= 1e-12 * max(abs(low), abs(high)):
            return cls(edges=[low, high], counts=[len(values)])
        counts, edges = np.histogram(values, min(_MAX_BIN_COUNT, len(values)), (low, high))
        return cls(edges=edges.tolist(), counts=counts.tolist())


class Estimate(Response):
    estimate: float | None
    """From the fit on all rows."""
    std_error: float | None
    interval: tuple[float, float] | None
    histogram: Histogram | None = optional()
    """Of the replicates. Left out beyond the first 200 coefficients, and where no resample could estimate it."""
    kept: float | None = optional()
    """For a coefficient, the share of resamples in which it is not zero: what the lasso or selection kept."""
    n_resamples: int | None = optional()
    """How many resamples could estimate it, where some could not."""
    reason: str | None = optional()
    """Why something here is null."""


def _compute_bca_levels(
    replicates: Floats, estimate: float, jackknife: Floats, levels: Floats
) -> Floats | None:
    """Return Efron's BCa adjustment of `levels`, or None if undefined. A replicate equal to `estimate` counts half."""
    tolerance = 1e-12 * np.abs(replicates).max()
    fraction_below = (
        np.mean(replicates < estimate - tolerance) + np.mean(np.abs(replicates - estimate) <= tolerance) / 2
    )
    influence = (
        np.nanmean(jackknife) - jackknife[np.isfinite(jackknife)]
        if np.isfinite(jackknife).any()
        else np.zeros(1)
    )
    if not 0 < fraction_below < 1 or np.abs(influence).max() <= tolerance:
        return None
    influence /= np.abs(influence).max()
    bias, acceleration = (
        _NORMAL.inv_cdf(fraction_below),
        np.sum(influence**3) / (6 * np.sum(influence**2) ** 1.5),
    )
    shifted = bias + np.array([_NORMAL.inv_cdf(level) for level in levels])
    if (acceleration * shifted >= 1).any():
        return None
    return np.array([_NORMAL.cdf(bias + z / (1 - acceleration * z)) for z in shifted])


def estimate_from_draws(
    estimate: float, replicates: Floats, kind: IntervalKind, confidence: float, jackknife: Floats | None
) -> Estimate:
    """Return the standard error and the bootstrap interval of `estimate` from `replicates`. BCa needs `jackknife`."""
    finite_replicates = replicates[np.isfinite(replicates)]
    if len(finite_replicates) < 2:
        return Estimate(
            estimate=estimate, std_error=None, interval=None, reason="Too few resamples could estimate it."
        )
    levels: Floats | None = np.array([1 - confidence, 1 + confidence]) / 2
    if kind == "bca":
        assert jackknife is not None and levels is not None
        levels = _compute_bca_levels(finite_replicates, estimate, jackknife, levels)
    interval, reason = (
        None,
        "BCa is undefined here: the resamples do not vary, or all fall on one side. Use percentile.",
    )
    if levels is not None:
        low, high = np.quantile(finite_replicates, levels).tolist()
        interval, reason = (2 * estimate - high, 2 * estimate - low) if kind == "basic" else (low, high), ""
    return Estimate(
        estimate=estimate,
        std_error=float(finite_replicates.std(ddof=1)),
        interval=interval,
        reason=reason or None,
        n_resamples=len(finite_replicates) if len(finite_replicates) < len(replicates) else None,
    )


def estimate_from_folds(estimate: float, replicates: Floats, confidence: float) -> Estimate:
    """Return the grouped jackknife interval of `estimate` from k fold `replicates`.

    Fits that share most of their rows vary too little, which the factor sqrt(k - 1) corrects.
    """
    from scipy.special import stdtrit

    k = len(replicates)
    if not np.isfinite(replicates).all():
        return Estimate(
            estimate=estimate, std_error=None, interval=None, reason="A fold could not estimate it."
        )
    standard_error = float(np.sqrt(k - 1) * replicates.std())
    half_width = float(stdtrit(k - 1, (1 + confidence) / 2)) * standard_error
    return Estimate(
        estimate=estimate, std_error=standard_error, interval=(estimate - half_width, estimate + half_width)
    )
