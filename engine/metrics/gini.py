"""The Gini index: how well predictions rank a non-negative target."""

from typing import ClassVar

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import GroundTruth, get_weights_or_ones
from engine.metrics.base import IntervalRule, NonAdditiveMetric, apply_weights, divide_or_nan
from engine.metrics.losses import find_negative_target_error
from engine.runtime.arrays import Array, Bools, Floats, Ints


class _TiedRuns:
    """Rows in runs of equal predictions, ordered by part and then by ascending prediction."""

    def __init__(self, predicted: Floats, parts: Ints, part_count: int) -> None:
        order = np.lexsort((predicted, parts))
        sorted_parts, sorted_predicted = parts[order], predicted[order]
        is_new = np.append(
            True, (sorted_parts[1:] != sorted_parts[:-1]) | (sorted_predicted[1:] != sorted_predicted[:-1])
        )
        self._run_indices = np.empty(len(order), np.intp)
        self._run_indices[order] = is_new.cumsum() - 1
        self._run_parts, self._parts, self._part_count = sorted_parts[is_new], parts, part_count

    def sum_by_part(self, values: Floats) -> Floats:
        return np.bincount(self._parts, values, self._part_count)

    def compute_centered_ranks(self, masses: Floats) -> Floats:
        """Return, for each row, the fraction of its part's `masses` in lower runs minus that in higher runs."""
        run_masses = np.bincount(self._run_indices, masses)
        totals = np.bincount(self._run_parts, run_masses, self._part_count)
        lower = run_masses.cumsum() - run_masses - (totals.cumsum() - totals)[self._run_parts]
        ranks = divide_or_nan(2 * lower + run_masses, totals[self._run_parts]) - 1
        is_only_run = np.bincount(self._run_parts)[self._run_parts] == 1  # Exactly zero, without rounding.
        return np.asarray(np.where(is_only_run, 0.0, ranks)[self._run_indices])

    def compute_gini(self, y: Floats, weights: Floats, counts: Array | int = 1) -> Floats:
        """Return each part's Gini index, or NaN if it has one row or a total of zero. Rows repeat `counts` times."""
        amounts = weights * y
        values = divide_or_nan(
            self.sum_by_part(amounts * self.compute_centered_ranks(weights)), self.sum_by_part(amounts)
        )
        return np.where(self.sum_by_part((weights > 0) * counts) > 1, values, np.nan)


class GiniIndex(NonAdditiveMetric):
    """One minus twice the area under the Lorenz curve: the cumulative fraction of the weighted target against that of
    the weight, in ascending order of prediction. The curve is linear across a tie."""

    task, prediction_type, pooling = "regression", "numbers", "per_split"
    interval_rule: ClassVar[IntervalRule] = IntervalRule("proportion", is_ratio=True)

    def get_validation_error(self, truth: GroundTruth) -> str | None:
        return find_negative_target_error(truth)

    def get_denominator_mask(self, truth: GroundTruth, predictions: Predictions) -> Bools:
        return np.asarray(truth.y > 0)

    def score_parts(self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int) -> Floats:
        weights = get_weights_or_ones(truth.weights, len(parts))
        return np.array(
            [
                _TiedRuns(predicted, parts, n_parts).compute_gini(truth.y, weights)
                for predicted in predictions.predicted_values.reshape(-1, len(parts))
            ]
        )

    def score_draws(self, truth: GroundTruth, predictions: Predictions, counts: Array) -> Floats:
        runs = _TiedRuns(predictions.predicted_values, np.zeros(len(truth.y), np.intp), 1)
        return np.concatenate(
            [
                runs.compute_gini(truth.y, apply_weights(draw.astype(np.float64), truth), draw)
                for draw in counts
            ]
        )

    def compute_influence(
        self, truth: GroundTruth, predictions: Predictions, parts: Ints, n_parts: int
    ) -> Floats:
        """A row's weight enters twice: in the target's total, and in the ranks of the other rows."""
        runs = _TiedRuns(predictions.predicted_values, parts, n_parts)
        weights = get_weights_or_ones(truth.weights, len(parts))
        amounts, values = weights * truth.y, runs.compute_gini(truth.y, weights)
        amount_fractions, weight_fractions = (
            divide_or_nan(masses, runs.sum_by_part(masses)[parts]) for masses in (amounts, weights)
        )
        influence = amount_fractions * (runs.compute_centered_ranks(weights) - values[parts])
        influence -= weight_fractions * (runs.compute_centered_ranks(amounts) + values[parts])
        return np.asarray(np.nan_to_num(influence) / max(np.count_nonzero(~np.isnan(values)), 1))
