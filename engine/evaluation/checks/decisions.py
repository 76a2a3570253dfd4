"""Checks of the labels that a decision threshold produces."""

from collections.abc import Sequence

import numpy as np

from engine.data.targets import get_positive_index, require_classification
from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.results import Performance
from engine.metrics.base import Metric
from engine.metrics.threshold import Threshold, ThresholdSearch
from engine.schema import Finding


def check_single_predicted_class(
    evaluation_input: EvaluationInput, metrics: Sequence[Metric], threshold: Threshold | None
) -> list[Finding]:
    """Return a finding if a fixed `threshold` predicts one class for all rows, and a label metric is reported."""
    data, predictions = evaluation_input.data, evaluation_input.scored.predictions
    positive_index = get_positive_index(data.target)
    if positive_index is None or not isinstance(threshold, int | float) or not evaluation_input.uses_features:
        return []
    labels, y = predictions.labels, evaluation_input.design.truth.y
    if predictions.probabilities is None or (labels != labels[0]).any() or (y == labels[0]).all():
        return []
    probabilities = predictions.probabilities[:, positive_index]
    if np.isnan(probabilities).any() or all(metric.prediction_type != "labels" for metric in metrics):
        return []
    classes = require_classification(data.target).classes
    message = (
        f"At the threshold {threshold:g} every row is predicted as {classes[labels[0]]!r}: the probability of "
        f"{classes[positive_index]!r} runs from {probabilities.min():.3g} to {probabilities.max():.3g}. "
        "Accuracy, recall and "
        'the like then say nothing about the model. Set `threshold` from your costs, or to {"metric": "f1"}.'
    )
    return [
        Finding(
            code="one_class_predicted",
            message=message,
            undermines_answer=metrics[0].prediction_type == "labels",
        )
    ]


def check_threshold_condition(performance: Performance, threshold: Threshold | None) -> list[Finding]:
    """Return a finding if the whole interval in `performance` violates the `subject_to` of `threshold`."""
    condition = threshold.subject_to if isinstance(threshold, ThresholdSearch) else None
    summary = performance.metrics.get(condition.metric) if condition else None
    if condition is None or summary is None or summary.interval is None:
        return []
    (lower_bound, upper_bound), (low, high) = condition.bounds, summary.interval
    if high >= lower_bound and low <= upper_bound:
        return []
    violated_bound = f"at least {lower_bound:g}" if high < lower_bound else f"at most {upper_bound:g}"
    message = (
        f"The threshold was tuned for {condition.metric} of {violated_bound}, but on rows that it was "
        "not tuned on that is "
        f"{summary.estimate:.3g} ({low:.3g} to {high:.3g}). Loosen the condition, or use a better model."
    )
    return [Finding(code="threshold_condition_missed", message=message, undermines_answer=True)]
