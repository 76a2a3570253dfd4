"""The default interval. docs/methods.md derives each term, and docs/validity.md has its measured coverage."""

import math
from functools import cached_property
from typing import cast

import numpy as np

from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.scored_predictions import Linearized, ScoredPredictions
from engine.evaluation.intervals.tails import compute_unobserved_count, estimate_unobserved_loss
from engine.evaluation.intervals.variance import SamplingVariance, compute_t_quantile
from engine.metrics.base import SOFT_CAP, Metric
from engine.metrics.losses import MeanLoss

Bounds = tuple[float, float]

DIFFERENCE_INSTABILITY_CAP = 1.5
RATIO_EXTRA_UNIT_COUNT = 5
MAX_POISSON_EVENT_COUNT = 3
_MAX_EXPONENT = 50.0


def estimate_instability_variance(
    scored: ScoredPredictions, metric: Metric, linearized: Linearized, refitted: Linearized | None
) -> float | None:
    """Return the uncapped variance that arises because each test row also trains the other splits' models.

    It is estimated from the difference between the influence values of `linearized` and of `refitted`, the fit on all
    rows. Return None if `refitted` is missing or undefined. See step 2 in docs/methods.md.
    """
    if refitted is None or not math.isfinite(refitted.value) or scored.design.window_clustering:
        return None
    design = scored.design
    shift_variance = max(
        units.compute_variance(linearized.influence - refitted.influence) for units in design.clusterings
    )
    if metric.prediction_type == "labels" and shift_variance:
        # Labels flip in proportion to a shift in the scores, not to its square.
        shift_variance *= shift_variance / max(
            shift_variance, *(units.compute_variance(linearized.influence) for units in design.clusterings)
        )
    return shift_variance * design.n_train / max(design.data.n_rows - design.n_train, 1.0)


def get_unstable_variance(design: SamplingDesign, fixed_variance: float) -> float:
    """Return the variance for a maximally unstable model, given the `fixed_variance` of a fixed one.

    Each window of a backtest has its own fit on earlier rows, so their spread already holds the instability.
    """
    return fixed_variance if design.n_splits == 1 or design.window_clustering else 2 * fixed_variance


def compute_wilson_interval(proportion: float, trial_count: float, quantile: float) -> Bounds:
    """Return Wilson's score interval for `proportion` of `trial_count` trials, at the critical value `quantile`."""
    shrinkage = quantile**2 / trial_count
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) / (1 + shrinkage)
    return max(min(center - half_width, proportion), 0.0), min(max(center + half_width, proportion), 1.0)


def _compute_poisson_lower_bound(proportion: float, trial_count: float, confidence: float) -> float:
    """Return the Poisson lower bound after under three events, where Wilson's is too high, else `proportion`.

    This is the modified Wilson interval of Brown, Cai and DasGupta (2001).
    """
    from scipy.special import gammaincinv

    events = proportion * trial_count
    return (
        float(gammaincinv(events, 1 - confidence)) / trial_count
        if 0 < events < MAX_POISSON_EVENT_COUNT
        else proportion
    )


class _AdaptiveInterval:
    def __init__(self, scored: ScoredPredictions, metric: Metric, confidence: float) -> None:
        self.scored, self.metric, self.confidence = scored, metric, confidence
        assert metric.interval_rule is not None
        self.rule = metric.interval_rule
        self.linearized, self.sampling_variance = (
            scored.linearize(metric),
            scored.get_sampling_variance(metric),
        )
        self.refitted = scored.linearize_refit(metric)

    @cached_property
    def standard_error(self) -> float:
        scored, fixed_variance = self.scored, self.sampling_variance.variance
        unstable = fixed_variance
        if (loss := self.metric.mean_loss) and (mse := scored.get_estimate(loss)) > 0:
            # The target's variance cancels out of R2's fixed-model variance. The model's instability does not.
            unstable = max(
                fixed_variance,
                scored.get_sampling_variance(loss).variance * ((1 - self.linearized.value) / mse) ** 2,
            )
        max_extra = (self.rule.cap.tuned_multiple if scored.is_tuned else 1.0) * unstable
        if self.rule.is_flat_without_signal:
            # With no signal the losses barely vary, and least where the estimate is most pessimistic.
            max_extra = max(
                max_extra, self._train_test_gap * self.linearized.value / self.sampling_variance.units.count
            )
        extra = estimate_instability_variance(scored, self.metric, self.linearized, self.refitted)
        variance = (
            get_unstable_variance(scored.design, fixed_variance)
            if extra is None
            else fixed_variance + self.rule.cap.apply(extra, max_extra)
        )
        if self.rule.is_ratio:
            variance += fixed_variance * RATIO_EXTRA_UNIT_COUNT / self.sampling_variance.units.count
        return math.sqrt(variance)

    @property
    def _train_test_gap(self) -> float:
        """How much better the all-rows fit scores on its own rows."""
        if self.refitted is None or not self.metric.has_direction:
            return 0.0
        gap = (self.refitted.value - self.linearized.value) * (1 if self.metric.higher_is_better else -1)
        return gap if gap > 0 else 0.0

    @property
    def refit_gain(self) -> float:
        """How much better the fit on all rows may be than the splits' fits, which use fewer rows."""
        design, gap, reducible_fraction = self.scored.design, self._train_test_gap, 0.5
        if gap and self.metric.uses_squared_errors:
            # If a model interpolates its training rows, all of its error may be reducible by more rows.
            reducible_fraction += (
                0.5
                * (gap / (1 - self.linearized.value if self.rule.shape == "skill" else self.linearized.value))
                ** 4
            )
        return reducible_fraction * min(design.data.n_rows / design.n_train - 1, 1.0) * gap if gap else 0.0

    @property
    def nominal_quantile(self) -> float:
        return compute_t_quantile(self.confidence, self.sampling_variance.units.count - 1)

    @property
    def conservative_quantile(self) -> float:
        degrees = self.sampling_variance.degrees_of_freedom
        # The degrees of freedom are lowered for kurtosis.
        # The density at a median is estimated from about 2 * sqrt(unit count) rows.
        if self.rule.shape == "median":
            degrees = min(degrees, math.sqrt(self.sampling_variance.units.count))
        return compute_t_quantile(self.confidence, degrees)

    def compute_proportion_bounds(self) -> Bounds:
        """Return Wilson's interval between the metric's limits, with the trial count that gives its variance."""
        scored, metric, value = self.scored, self.metric, self.linearized.value
        lower_limit, span = metric.limits[0], metric.limits[1] - metric.limits[0]
        proportion = min(max((value - lower_limit) / span, 0.0), 1.0)
        if self.sampling_variance.variance > 1e-18 and 1e-12 < proportion < 1 - 1e-12:
            trial_count = proportion * (1 - proportion) * (span / self.standard_error) ** 2
        else:
            count = scored.design.compute_effective_unit_count(
                metric.get_denominator_mask(scored.design.sample_truth, scored.sampled_predictions)
            )
            trial_count = max(count, 1.0) / get_unstable_variance(scored.design, 1.0)
        low, high = compute_wilson_interval(
            proportion,
            trial_count,
            self.conservative_quantile if self.rule.is_ratio else self.nominal_quantile,
        )
        low = lower_limit + span * min(
            low, _compute_poisson_lower_bound(proportion, trial_count, self.confidence)
        )
        high = lower_limit + span * max(
            high, 1 - _compute_poisson_lower_bound(1 - proportion, trial_count, self.confidence)
        )
        if metric.higher_is_better:
            return low, min(value + math.hypot(high - value, self.refit_gain), lower_limit + span)
        return max(value - math.hypot(value - low, self.refit_gain), lower_limit), high

    def compute_loss_bounds(self) -> Bounds:
        """Return a t interval on the log scale, whose upper bound allows for skew and for an unobserved tail."""
        is_skill = self.rule.shape == "skill"
        loss = 1 - self.linearized.value if is_skill else self.linearized.value
        if loss <= 0:
            return self.linearized.value, self.linearized.value
        relative_error, squared_quantile = (
            self.standard_error / loss,
            compute_t_quantile(self.confidence, math.inf) ** 2,
        )
        skewness = -self.sampling_variance.skewness if is_skill else self.sampling_variance.skewness
        skew_correction = max(
            skewness * (2 * squared_quantile + 1) / 6 - relative_error * squared_quantile / 2, 0.0
        )
        log_upper_margin = (self.conservative_quantile + skew_correction) * relative_error
        if windows := self.scored.design.window_clustering:
            # A few windows without a large shock are both low and alike, which their own spread does not show.
            segment_error = math.sqrt(self.scored.design.compute_segment_variance(self.linearized.influence))
            quantile = compute_t_quantile(self.confidence, windows.count - 1)
            log_upper_margin = max(log_upper_margin, quantile * segment_error / loss)
        log_lower_margin = (
            self.conservative_quantile if self.rule.shape == "median" else self.nominal_quantile
        ) * relative_error
        low = loss * math.exp(-math.hypot(log_lower_margin, self.refit_gain / loss))
        high = loss * math.exp(min(log_upper_margin, _MAX_EXPONENT))
        if self.rule.has_unbounded_loss:
            high = loss + math.hypot(high - loss, self._estimate_tail_allowance(loss))
        return (1 - high, 1 - low) if is_skill else (low, min(high, self._compute_bounded_loss_limit(loss)))

    def _compute_bounded_loss_limit(self, loss: float) -> float:
        """Return Wilson's upper bound for the mean `loss` of a bounded metric, or infinity if it has no bound.

        Of all losses with that mean and range, one that is either zero or maximal has the largest variance. This
        limits the log-scale bound, which diverges when a few rows hold nearly all of the loss.
        """
        design = self.scored.design
        maximum = self.metric.get_upper_bound(design.sample_truth)
        if not loss < maximum < math.inf or not self.standard_error:
            return math.inf
        trial_count = min(
            loss * (maximum - loss) / self.standard_error**2,
            design.compute_effective_unit_count() / get_unstable_variance(design, 1.0),
        )
        return maximum * compute_wilson_interval(loss / maximum, trial_count, self.nominal_quantile)[1]

    def _estimate_tail_allowance(self, loss: float) -> float:
        """Return what rare, unobserved rows may add to `loss`, which is the metric or one minus it.

        Such a row has an extreme target, or extreme features on which the model extrapolates. The second type is
        masked by the noise of the errors, but shows in how far the all-rows fit shifts each prediction.
        """
        scored, source = self.scored, cast(MeanLoss, self.metric.mean_loss or self.metric)
        design, mean = scored.design, scored.get_estimate(source)
        target_allowance = estimate_unobserved_loss(
            design, source.loss(design.sample_truth, scored.sampled_predictions), mean, self.confidence
        )
        feature_allowance = 0.0
        if source.uses_squared_errors and (refit := scored.refit) is not None:
            shifts = np.square(
                scored.sampled_predictions.predicted_values - refit.predictions.predicted_values
            )
            # With time, the all-rows fit has also seen later periods. That moves whole runs of predictions at once,
            # which Hill's test would take for independent evidence of a heavy tail.
            feature_allowance = estimate_unobserved_loss(
                design, shifts, mean, self.confidence, may_lack_mean=design.data.times is None
            )
        if self.rule.shape == "skill" and target_allowance:
            # An extreme target adds as much to the variance as to the error, which takes the skill towards zero.
            target_variance = mean / loss
            target_allowance = (target_variance - mean) / (1 + target_variance / target_allowance)
        return max(target_allowance, feature_allowance) * loss / mean

    def _extend_toward_refit(self, low: float, high: float) -> Bounds:
        """Return (`low`, `high`) extended toward the expected value of the all-rows fit."""
        scored, metric, value = self.scored, self.metric, self.linearized.value
        drift, bias = 2 * scored.estimate_drift(metric), scored.estimate_small_repeat_bias(metric)
        if not drift and not bias:
            return low, high
        low = value - math.hypot(value - low, min(drift, 0)) - max(bias, 0)
        high = value + math.hypot(high - value, max(drift, 0)) - min(bias, 0)
        lower_limit, upper_limit = {"proportion": metric.limits, "skill": (-math.inf, 1.0)}.get(
            self.rule.shape, (0.0, math.inf)
        )
        return max(low, lower_limit), min(high, upper_limit)

    def compute_bounds(self) -> Bounds:
        scored, metric, value = self.scored, self.metric, self.linearized.value
        if self.rule.shape == "symmetric":
            return (
                value - self.conservative_quantile * self.standard_error,
                value + self.conservative_quantile * self.standard_error,
            )
        low, high = self._extend_toward_refit(
            *(
                self.compute_proportion_bounds()
                if self.rule.shape == "proportion"
                else self.compute_loss_bounds()
            )
        )
        unobserved_fraction = compute_unobserved_count(
            self.confidence
        ) / scored.design.compute_effective_row_count(
            self.linearized.influence, self.sampling_variance.variance
        )
        unobserved_bounds = metric.compute_unobserved_bounds(
            scored.design.sample_truth, scored.sampled_predictions, value, min(unobserved_fraction, 1.0)
        )
        high = min(high, metric.get_upper_bound(scored.design.sample_truth))
        return min(low, value, *unobserved_bounds), max(high, value, *unobserved_bounds)


@np.errstate(over="ignore", invalid="ignore")
def compute_adaptive_interval(scored: ScoredPredictions, metric: Metric, confidence: float) -> Bounds:
    """Return the interval of `metric`. A root or a total of a mean loss transforms the interval of that mean."""
    source = get_interval_source(metric)
    low, high = scored.memo.get(
        (source, confidence), lambda: _AdaptiveInterval(scored, source, confidence).compute_bounds()
    )
    if metric.power is None:
        return low, high
    mean, value = scored.get_estimate(source), scored.get_estimate(metric)
    return (
        (value * (low / mean) ** metric.power, value * (high / mean) ** metric.power) if mean else (0.0, 0.0)
    )


def get_interval_source(metric: Metric) -> Metric:
    """Return the metric from whose interval that of `metric` is derived: its mean loss, or itself."""
    return metric.mean_loss if metric.mean_loss and metric.power else metric


def estimate_difference_variance(
    a: ScoredPredictions,
    b: ScoredPredictions,
    metric: Metric,
    linearized: Linearized,
    sampling_variance: SamplingVariance,
    confidence: float,
) -> float:
    """Return the variance of `a` minus `b`. A baseline has no fit on all rows, and counts as perfectly stable."""
    design, refitted, refits = a.design, None, (a.linearize_refit(metric), b.linearize_refit(metric))
    if any(refits):
        refitted = (refits[0] or a.linearize(metric)) - (refits[1] or b.linearize(metric))
    fixed_variance, extra = (
        sampling_variance.variance,
        estimate_instability_variance(a, metric, linearized, refitted),
    )
    max_extra = DIFFERENCE_INSTABILITY_CAP * fixed_variance
    variance = (
        get_unstable_variance(design, fixed_variance)
        if extra is None
        else fixed_variance + SOFT_CAP.apply(extra, max_extra)
    )
    if metric.prediction_type != "labels":
        return variance
    # Two models that agree on every label here may yet disagree on a few new rows.
    denominator_mask = metric.get_denominator_mask(design.sample_truth, a.sampled_predictions)
    unobserved_fraction = compute_unobserved_count(confidence) / design.compute_effective_row_count(
        linearized.influence, fixed_variance, denominator_mask
    )
    return max(variance, (min(unobserved_fraction, 1.0) / compute_t_quantile(confidence, math.inf)) ** 2)
