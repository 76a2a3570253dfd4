"""Paired comparison of models on one search's validation rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import RegressionTarget, Target
from engine.data.task_data import GroundTruth, TaskData, get_weights_or_ones
from engine.fitting.search import to_error
from engine.metrics.base import Metric
from engine.metrics.registry import METRICS
from engine.resampling.sampling_units import SamplingUnits
from engine.runtime.arrays import Floats, Ints


def get_selection_loss(metric: Metric, target: Target) -> Metric:
    """Return `metric` if it is a smooth mean over rows, else a proper loss for the same prediction.

    Label counts, ranks and order statistics are too noisy to compare similar models.
    """
    if metric.prediction_type in ("numbers", "probabilities") and (
        metric.pooling == "sums" or metric.needs_scales
    ):
        return metric
    return METRICS["mae" if metric.name == "median_absolute_error" else target.proper_loss_name]


@dataclass(frozen=True, eq=False)
class ValidationSample:
    """The validation rows of all inner splits that one search has scored."""

    data: TaskData
    rows: Ints
    split_of_row: Ints

    @cached_property
    def ground_truth(self) -> GroundTruth:
        return self.data.truth.take(self.rows)

    @cached_property
    def truncated_ground_truth(self) -> GroundTruth:
        """`ground_truth`, reweighted so that no target's squared deviation exceeds sqrt(n) times the mean one.

        Otherwise one extreme target decides the selection by squared error, whatever happens on the other rows.
        """
        ground_truth = self.ground_truth
        if not isinstance(ground_truth.target, RegressionTarget) or not np.ptp(ground_truth.y):
            return ground_truth
        deviations = np.square((ground_truth.y - np.median(ground_truth.y)) / np.ptp(ground_truth.y))
        limit = np.sqrt(len(deviations)) * deviations.mean()
        factors = limit / np.maximum(deviations, limit)
        return replace(
            ground_truth, weights=get_weights_or_ones(ground_truth.weights, len(factors)) * factors
        )

    @cached_property
    def _units(self) -> SamplingUnits:
        """The independent sampling units: groups, runs of time, or rows."""
        return SamplingUnits.for_resampling(self.data, self.rows)

    def _get_parts(self, metric: Metric) -> tuple[Ints, int]:
        parts = np.zeros(len(self.rows), np.intp) if metric.pooling == "pooled" else self.split_of_row
        return parts, int(parts[-1]) + 1

    def compute_sums(self, metric: Metric, predictions: Predictions) -> Floats:
        """Return the (splits, totals) of `metric`, which are NaN unless `predictions` are finite."""
        sums = metric.compute_sums(self.ground_truth, predictions, *self._get_parts(metric))
        return sums if np.isfinite(predictions.expectations).all() else np.full_like(sums, np.nan)

    def is_worse(
        self,
        metric: Metric,
        predictions: Predictions,
        reference: Predictions,
        z_score: float,
        ground_truth: GroundTruth,
    ) -> bool:
        """Return True if `predictions` score worse than `reference` by over `z_score` standard errors.

        The standard error is paired and clustered by sampling unit. `z_score` is converted to the Student's t
        quantile of the same probability, since there may be few units.
        """
        from scipy.special import ndtr, stdtrit

        parts, unit_count = self._get_parts(metric), self._units.count
        scores = [
            metric.compute_from_sums(metric.compute_sums(ground_truth, compared, *parts).sum(axis=0))
            for compared in (reference, predictions)
        ]
        excess = np.diff(to_error(metric, np.array(scores))).item()
        if not excess > 0 or unit_count < 2:
            return False
        if not metric.has_interval:
            return True
        influence = metric.compute_influence(ground_truth, predictions, *parts) - metric.compute_influence(
            ground_truth, reference, *parts
        )
        # Relative to `excess`, so that the squares stay in range.
        totals = np.bincount(self._units.unit_indices, influence / excess)
        relative_error = np.sqrt(totals @ totals * unit_count / (unit_count - 1))
        return bool(stdtrit(unit_count - 1, ndtr(z_score)) * relative_error < 1)
