"""Intervals for one model's metric, or for the difference between two models, by each `IntervalMethod`."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, PlainSerializer

from engine.evaluation.intervals.adaptive import (
    compute_adaptive_interval,
    estimate_difference_variance,
    get_interval_source,
    get_unstable_variance,
)
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.scored_predictions import Linearized, ScoredPredictions
from engine.evaluation.intervals.variance import SamplingVariance, compute_t_p_value, compute_t_quantile
from engine.metrics.base import Metric
from engine.runtime.arrays import Floats

IntervalMethod = Literal["adaptive", "nadeau_bengio", "bayle"]


def _replace_nulls_with_infinities(bounds: Any) -> tuple[float, float]:
    low, high = bounds
    return -math.inf if low is None else low, math.inf if high is None else high


def _replace_infinities_with_nulls(bounds: tuple[float, float]) -> tuple[float | None, float | None]:
    low, high = (bound if math.isfinite(bound) else None for bound in bounds)
    return low, high


Interval = Annotated[
    tuple[float, float],
    BeforeValidator(_replace_nulls_with_infinities),
    PlainSerializer(_replace_infinities_with_nulls),
]
"""A bound that the data cannot determine is infinite, and null in a result."""

_MAX_ERROR_REASON = "The largest error grows with the number of rows, so it has no interval."
_UNBOUNDED_REASON = (
    "The largest errors fall off so slowly that rare new rows could outweigh all of these, so the data set no limit "
    "on how bad this may be. Transform skewed columns, use a learner that does not extrapolate, or judge by mae."
)
_ONE_SPLIT_REASON = "The Nadeau-Bengio interval needs the metric on two or more splits."
_SINGLE_ROW_SPLITS_REASON = (
    "On single test rows this metric means something else, so it has no Nadeau-Bengio interval."
)
_MIN_TEST_ROW_COUNT = 2
_OVERFLOW_REASON = "The errors are too large to square."


class Inference(NamedTuple):
    estimate: float
    interval: Interval | None = None
    reason: str | None = None
    """Why there is no interval, or why it has an open end."""
    p_value: float = math.nan
    """For a difference: two-sided, against zero."""
    sampling_variance: SamplingVariance | None = None


def _infer_symmetric(
    estimate: float, center: float, variance: float, degrees: float, confidence: float
) -> Inference:
    standard_error = math.sqrt(variance)
    half_width = standard_error * compute_t_quantile(confidence, degrees)
    p_value = compute_t_p_value(center / standard_error, degrees) if standard_error else float(center == 0)
    return Inference(estimate, (center - half_width, center + half_width), None, p_value)


def _infer_nadeau_bengio(
    design: SamplingDesign, estimate: float, per_split: Floats, confidence: float
) -> Inference:
    """Return the corrected resampled t interval of Nadeau and Bengio (2003), from the `per_split` values."""
    values = per_split[np.isfinite(per_split)]
    if len(values) < 2:
        return Inference(estimate, reason=_ONE_SPLIT_REASON)
    if design.n_test < _MIN_TEST_ROW_COUNT and not math.isclose(values.mean(), estimate, abs_tol=1e-12):
        return Inference(estimate, reason=_SINGLE_ROW_SPLITS_REASON)
    correction = 1 / len(values) + design.test_train_ratio
    return _infer_symmetric(
        estimate, float(values.mean()), correction * values.var(ddof=1), len(values) - 1, confidence
    )


def _infer_without_variance(estimate: float, sampling_variance: SamplingVariance) -> Inference:
    too_few_units_reason = (
        f"An interval needs two or more {sampling_variance.units.unit_name} among those scored."
    )
    return Inference(
        estimate, reason=too_few_units_reason if sampling_variance.units.count < 2 else _OVERFLOW_REASON
    )


def _infer_bayle(estimate: float, sampling_variance: SamplingVariance, confidence: float) -> Inference:
    """Return the normal interval of Bayle, Bayle, Janson and Mackey (2020)."""
    count = sampling_variance.units.count
    return _infer_symmetric(
        estimate, estimate, sampling_variance.variance * (count - 1) / count, math.inf, confidence
    )


def infer_metric(
    scored: ScoredPredictions, metric: Metric, method: IntervalMethod, confidence: float
) -> Inference:
    estimate = scored.get_estimate(metric)
    if not math.isfinite(estimate):
        return Inference(math.nan)
    if not metric.has_interval:
        return Inference(estimate, reason=_MAX_ERROR_REASON)
    if method == "nadeau_bengio":
        return _infer_nadeau_bengio(
            scored.design, estimate, scored.score_splits_on_estimate_scale(metric), confidence
        )
    sampling_variance = scored.get_sampling_variance(
        get_interval_source(metric) if method == "adaptive" else metric
    )
    if math.isnan(sampling_variance.variance):
        return _infer_without_variance(estimate, sampling_variance)
    if method == "bayle":
        return _infer_bayle(estimate, sampling_variance, confidence)._replace(
            sampling_variance=sampling_variance
        )
    bounds = compute_adaptive_interval(scored, metric, confidence)
    return Inference(
        estimate,
        bounds,
        _UNBOUNDED_REASON if math.isinf(bounds[1] - bounds[0]) else None,
        sampling_variance=sampling_variance,
    )


def infer_difference(
    a: ScoredPredictions, b: ScoredPredictions, metric: Metric, method: IntervalMethod, confidence: float
) -> Inference:
    """Return the interval and p-value for `a` minus `b`, which were scored on the same entries."""
    design, estimate = a.design, a.get_estimate(metric) - b.get_estimate(metric)
    if not math.isfinite(estimate):
        return Inference(math.nan)
    if not metric.has_interval:
        return Inference(estimate, reason=_MAX_ERROR_REASON)
    if method == "nadeau_bengio":
        return _infer_nadeau_bengio(
            design,
            estimate,
            a.score_splits_on_estimate_scale(metric) - b.score_splits_on_estimate_scale(metric),
            confidence,
        )
    difference = a.linearize(metric) - b.linearize(metric)
    sampling_variance = SamplingVariance.from_design(design, difference.influence)
    if math.isnan(sampling_variance.variance):
        return _infer_without_variance(estimate, sampling_variance)
    if method == "bayle":
        return _infer_bayle(estimate, sampling_variance, confidence)
    return _infer_skewed(
        estimate,
        estimate_difference_variance(a, b, metric, difference, sampling_variance, confidence),
        sampling_variance,
        confidence,
    )


def infer_linearized(design: SamplingDesign, difference: Linearized, confidence: float) -> Inference:
    """Return the interval for any paired `difference`, with the variance that an unstable model would have."""
    sampling_variance = SamplingVariance.from_design(design, difference.influence)
    if math.isnan(sampling_variance.variance):
        return _infer_without_variance(difference.value, sampling_variance)
    return _infer_skewed(
        difference.value,
        get_unstable_variance(design, sampling_variance.variance),
        sampling_variance,
        confidence,
    )


def _infer_skewed(
    estimate: float, variance: float, sampling_variance: SamplingVariance, confidence: float
) -> Inference:
    """Return a t interval with fewer degrees of freedom only on the skewed side, where unobserved extremes lie."""
    standard_error, degrees = (
        math.sqrt(variance),
        (sampling_variance.units.count - 1, sampling_variance.degrees_of_freedom),
    )
    lower_degrees, upper_degrees = degrees if sampling_variance.skewness > 0 else degrees[::-1]
    bounds = (
        estimate - standard_error * compute_t_quantile(confidence, lower_degrees),
        estimate + standard_error * compute_t_quantile(confidence, upper_degrees),
    )
    p_value = (
        compute_t_p_value(estimate / standard_error, lower_degrees if estimate > 0 else upper_degrees)
        if standard_error
        else float(estimate == 0)
    )
    return Inference(estimate, bounds, None, p_value)
