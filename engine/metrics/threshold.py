"""The decision threshold: the probability from which a row is predicted positive."""

from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from engine.data.predictions import DEFAULT_THRESHOLD, Predictions
from engine.data.targets import ClassificationTarget, require_classification
from engine.data.task_data import GroundTruth
from engine.metrics.base import get_scored_classes
from engine.metrics.ranking import Ranking
from engine.metrics.registry import METRICS
from engine.runtime.arrays import Bools, Floats
from engine.schema import Request, optional

_TIE_TOLERANCE = 1e-12


def _validate_label_metric(name: str, is_objective: bool) -> str:
    """Return `name` if it is a label metric, with a direction if `is_objective`. Otherwise raise ValueError."""
    valid_names = [
        metric.name
        for metric in METRICS.values()
        if metric.prediction_type == "labels" and (metric.has_direction or not is_objective)
    ]
    if name not in valid_names:
        raise ValueError(f"a threshold cannot be tuned for {name!r}. Use one of {', '.join(valid_names)}")
    return name


class ThresholdCondition(Request):
    """What a threshold must achieve on the inner folds. Where none does, the one that comes nearest is taken."""

    metric: Annotated[str, AfterValidator(partial(_validate_label_metric, is_objective=False))] = Field(
        examples=["recall"]
    )
    """A metric of the predicted labels."""
    at_least: float | None = optional()
    at_most: float | None = optional()

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("give at_least, at_most or both")
        lower_bound, upper_bound = self.bounds
        min_value, max_value = METRICS[self.metric].limits
        if max(lower_bound, min_value) > min(upper_bound, max_value):
            raise ValueError(
                f"no value of {self.metric} meets this. It runs from {min_value:g} to {max_value:g}"
            )
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -np.inf if self.at_least is None else self.at_least,
            np.inf if self.at_most is None else self.at_most,
        )


class ThresholdSearch(Request):
    subject_to: ThresholdCondition | None = optional()
    """Only thresholds that meet this are considered."""

    @property
    def metrics(self) -> dict[str, str]:
        """The metrics that it names, by their field."""
        return {"threshold.subject_to.metric": self.subject_to.metric} if self.subject_to else {}


class ThresholdForMetric(ThresholdSearch):
    """The threshold with the best value of a metric, on inner folds."""

    metric: Annotated[str, AfterValidator(partial(_validate_label_metric, is_objective=True))] = Field(
        examples=["f1"]
    )
    """A metric of the predicted labels."""

    @property
    def metrics(self) -> dict[str, str]:
        return {"threshold.metric": self.metric} | super().metrics


class Costs(Request):
    """What each kind of mistake costs, in any one unit."""

    false_positive: float = Field(gt=0, le=1e15)
    false_negative: float = Field(gt=0, le=1e15)

    @property
    def pair(self) -> tuple[float, float]:
        return self.false_positive, self.false_negative


class ThresholdForCosts(ThresholdSearch):
    """The threshold with the lowest total cost, on inner folds."""

    costs: Costs


def _get_threshold_tag(value: Any) -> str:
    if isinstance(value, dict):
        return "for_costs" if "costs" in value else "for_metric"
    if isinstance(value, ThresholdForCosts):
        return "for_costs"
    return "for_metric" if isinstance(value, ThresholdForMetric) else "number"


Threshold = Annotated[
    Annotated[float, Field(ge=0, le=1), Tag("number")]
    | Annotated[ThresholdForMetric, Tag("for_metric")]
    | Annotated[ThresholdForCosts, Tag("for_costs")],
    Discriminator(_get_threshold_tag),
]


def find_best_threshold(rule: Threshold, truth: GroundTruth, probabilities: Floats) -> float:
    """Return the threshold that `rule` selects: midway between two `probabilities`. Rows at or above it are positive.

    Ties go to the threshold nearest to the one that is optimal for calibrated probabilities.
    """
    if isinstance(rule, int | float):
        return float(rule)
    name = "cost" if isinstance(rule, ThresholdForCosts) else rule.metric
    job_costs = require_classification(truth.target).costs
    costs = rule.costs.pair if isinstance(rule, ThresholdForCosts) else job_costs
    default_threshold = costs[0] / sum(costs) if costs and name == "cost" else DEFAULT_THRESHOLD
    is_positive = truth.y == get_scored_classes(truth)[0]
    if is_positive.all() or not is_positive.any() or np.isnan(probabilities).any():
        return default_threshold
    ranking = Ranking.from_scores(probabilities, is_positive, truth.weights)
    true_positives, false_positives = (
        np.append(0.0, ranking.true_positives),
        np.append(0.0, ranking.false_positives),
    )
    cell_counts = np.column_stack(
        [
            true_positives,
            false_positives,
            true_positives[-1] - true_positives,
            false_positives[-1] - false_positives,
        ]
    )
    upper_scores, lower_scores = np.append(1.0, ranking.scores), np.append(ranking.scores, 0.0)
    # Rounding can put the midpoint of two adjacent floats on the lower one.
    thresholds = np.maximum((upper_scores + lower_scores) / 2, np.nextafter(lower_scores, 2.0))
    thresholds[-1] = upper_scores[-1] / 2
    # Costs normalized to sum to 1 make ties independent of their unit.
    values = _score_thresholds(name, cell_counts, (default_threshold, 1 - default_threshold))
    utilities = values if METRICS[name].higher_is_better else -values
    is_allowed = thresholds <= 1
    if rule.subject_to is not None:
        lower_bound, upper_bound = rule.subject_to.bounds
        condition_values = _score_thresholds(rule.subject_to.metric, cell_counts, job_costs)
        is_allowed = _get_argmax_mask(
            -np.abs(condition_values - condition_values.clip(lower_bound, upper_bound)), is_allowed
        )
    best = thresholds[_get_argmax_mask(utilities, is_allowed)]
    return float(best[np.abs(best - default_threshold).argmin()])


def _get_argmax_mask(values: Floats, is_allowed: Bools) -> Bools:
    """Return the mask of `is_allowed` entries that tie for the maximum of `values`. NaN counts as the lowest."""
    values = np.where(is_allowed & ~np.isnan(values), values, -np.inf)
    return np.asarray(is_allowed & (values >= values.max() - _TIE_TOLERANCE))


def _score_thresholds(name: str, cell_counts: Floats, costs: tuple[float, float] | None) -> Floats:
    """Return the metric `name` at each threshold. `cell_counts` is (thresholds, 4): TP, FP, FN and TN."""
    cell_truth = GroundTruth(ClassificationTarget((0, 1), 1, costs), np.array([1, 0, 1, 0]))
    cell_predictions = Predictions(np.eye(2)[[1, 1, 0, 0]])
    return METRICS[name].compute_from_sums(
        cell_counts @ METRICS[name].compute_sums(cell_truth, cell_predictions, np.arange(4), 4)
    )
