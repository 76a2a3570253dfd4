"""Checks of a model's scores: no better than a baseline, overfitting, underfitting, leakage and inversion."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget, Target
from engine.data.task_data import TaskData
from engine.evaluation.baselines.naive import CONSTANT
from engine.evaluation.checks.target_leakage import LEAK_ADVICE, FeatureStrengths
from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.intervals.methods import infer_difference
from engine.metrics.base import Metric, get_scored_classes
from engine.metrics.registry import METRICS
from engine.runtime.arrays import Floats
from engine.schema import Finding

_CONFIDENCE = 0.7
_MAX_BRIER_RATIO = 0.95
_OVERFIT_RATIO, _OVERFIT_GAP = 0.5, 0.25
_MIN_UNDERFIT_FRACTION, _MIN_UNDERFIT_Z_SCORE = 0.3, 3.5
# A classifier that separates its classes has correlated residuals near the boundary, which is not underfitting.
_NEGLIGIBLE_ERROR_RATIO = 0.05
_MIN_INVERSION_Z_SCORE = 3.0
_MIN_NEAR_PERFECT_ROW_COUNT = 50


def _get_reference_metric(evaluation_input: EvaluationInput, for_regression: str, for_labels: str) -> Metric:
    """Return the metric `for_regression`, or for a classifier the Brier score, or `for_labels` if it has no
    probabilities."""
    match evaluation_input.data.target:
        case RegressionTarget():
            return METRICS[for_regression]
        case ClassificationTarget():
            return METRICS[
                for_labels if evaluation_input.scored.predictions.probabilities is None else "brier"
            ]


def _get_near_perfect_limits(target: Target) -> tuple[float, float]:
    """Return the maximum error relative to the baseline's, and the minimum strength of the dominant feature."""
    match target:
        case RegressionTarget():
            return 0.02, 0.96
        case ClassificationTarget():
            return 0.15, 0.75


def check_against_baselines(
    evaluation_input: EvaluationInput,
    metrics: Sequence[Metric],
    reported: Mapping[str, float | None] | None = None,
) -> list[Finding]:
    """Return a finding unless the model beats the strongest baseline by about one standard error.

    It is evaluated on the first of `metrics` that allows the comparison.
    `reported` maps metric names to the result's estimates, where those differ from the estimates of `evaluation_input`.
    """
    scored, fallback_metric = (
        evaluation_input.scored,
        _get_reference_metric(evaluation_input, "rmse", "roc_auc"),
    )
    for metric in (*metrics, fallback_metric) if evaluation_input.uses_features else ():
        if metric.name in evaluation_input.unavailable_metrics or not metric.has_interval:
            continue
        strongest = evaluation_input.baselines.find_strongest(metric)
        # A constant can be perfect, as on recall, and is then useless as a reference.
        if strongest is None or strongest.estimate == metric.higher_is_better:
            continue
        model = evaluation_input.baselines.restrict(scored, strongest.name)
        if not math.isfinite(model_estimate := model.get_estimate(metric)):
            continue
        estimate = (reported or {}).get(metric.name)
        estimate = model_estimate if estimate is None or not math.isfinite(estimate) else estimate
        sign = 1 if metric.higher_is_better else -1
        improvement = sign * (estimate - strongest.estimate)
        if improvement > 0 and sign * (model_estimate - strongest.estimate) > 0:
            baseline = evaluation_input.baselines.get_for_metric(metric)[strongest.name]
            interval = infer_difference(model, baseline, metric, "bayle", _CONFIDENCE).interval
            if interval is None or not interval[0] <= 0 <= interval[1]:
                return []
        subset = f", on the {strongest.n_rows:,} rows that have such a value" if strongest.n_rows else ""
        message = (
            f"The model is {'not clearly' if improvement > 0 else 'no'} better than predicting "
            f"{strongest.description}: "
            f"{metric.name} is {estimate:.4g} against {strongest.estimate:.4g}{subset}. Do not rely on it. "
            f"{_build_advice(evaluation_input, metric)}"
        )
        return [Finding(code="no_better_than_baseline", message=message, undermines_answer=True)]
    return []


def _build_advice(evaluation_input: EvaluationInput, metric: Metric) -> str:
    """Return advice for a weak model. Good probabilities can give poor labels at the wrong threshold."""
    scored, brier = evaluation_input.scored, METRICS["brier"]
    has_fixed_threshold = (
        isinstance(evaluation_input.threshold, int | float) and scored.predictions.probabilities is not None
    )
    if (
        has_fixed_threshold
        and metric.prediction_type == "labels"
        and brier.name not in evaluation_input.unavailable_metrics
    ):
        strongest = evaluation_input.baselines.find_strongest(brier, scored)
        if (
            strongest is not None
            and (strongest.model_estimate or scored.get_estimate(brier))
            < _MAX_BRIER_RATIO * strongest.estimate
        ):
            tuning = '{"costs": ...}' if metric.name == "cost" else f'{{"metric": "{metric.name}"}}'
            return (
                f"Its probabilities do beat the baseline, so the threshold of {evaluation_input.threshold:g} may be at "
                f"fault. Set `threshold` to {tuning}."
            )
    return "Try other features, another learner, or more rows."


def check_overfitting(evaluation_input: EvaluationInput, fits_closely_by_design: bool) -> list[Finding]:
    """Return a finding if the training error is far below the test error.

    If `fits_closely_by_design`, the test error must also be no lower than the constant baseline's.
    """
    metric = _get_reference_metric(evaluation_input, "mse", "error_rate")
    train_error, test_error = (
        evaluation_input.scored.compute_training_score(metric),
        evaluation_input.scored.get_estimate(metric),
    )
    constant_error = evaluation_input.baselines.get_for_metric(metric)[CONSTANT].get_estimate(metric)
    has_large_gap = (
        train_error < _OVERFIT_RATIO * test_error
        and test_error - train_error > _OVERFIT_GAP * constant_error > 0
    )
    if not has_large_gap or (fits_closely_by_design and test_error < constant_error):
        return []
    message = (
        f"The model fits its training rows far better than new ones: {metric.name} is {train_error:.4g} against "
        f"{test_error:.4g}. Make it simpler, give it a grid so that it tunes itself, or use more rows."
    )
    return [Finding(code="overfitting", message=message)]


def check_near_perfect_score(evaluation_input: EvaluationInput, strengths: FeatureStrengths) -> list[Finding]:
    """Return a `target_leak` finding if the model is nearly perfect, and one feature is far the strongest."""
    data = evaluation_input.data
    if len(strengths.strongest_indices) < 2 or data.n_rows < _MIN_NEAR_PERFECT_ROW_COUNT:
        return []
    first, second = strengths.explained[strengths.strongest_indices[:2]]
    name = data.inputs.features[strengths.strongest_indices[0]].name
    max_relative_error, min_strength = _get_near_perfect_limits(data.target)
    if first < max(min_strength, 2 * second) or name in data.role_names.values():
        return []
    metric = _get_reference_metric(evaluation_input, "mse", "error_rate")
    # The strongest baseline, since a smooth series is predicted well by its last value too.
    error, baseline = (
        evaluation_input.scored.get_estimate(metric),
        evaluation_input.baselines.find_strongest(metric),
    )
    if (
        baseline is None
        or not error < max_relative_error * baseline.estimate
        or strengths.check_target_leakage()
    ):
        return []
    message = (
        f"The score is nearly perfect ({metric.name} {error:.3g}, against the baseline's {baseline.estimate:.3g}) and "
        f"rests on {name!r}, which alone explains {first:.0%} of {data.role_names['target']!r}. No other feature "
        f"explains more than {second:.0%}. {LEAK_ADVICE}"
    )
    return [Finding(code="target_leak", message=message, undermines_answer=True)]


def _compute_residuals(data: TaskData, predictions: Predictions, strengths: FeatureStrengths) -> Floats:
    rows = strengths.rows
    predicted = predictions.expectations.take(rows, axis=0)
    actual = data.target.to_output_matrix(data.y[rows])
    return np.asarray((actual - predicted) * strengths.weights[:, None])


def _is_nearly_separable(evaluation_input: EvaluationInput) -> bool:
    """Return whether the training error rate is a negligible fraction of the constant baseline's."""
    metric = METRICS["error_rate"]
    constant = evaluation_input.baselines.get_for_metric(metric)[CONSTANT].get_estimate(metric)
    return evaluation_input.scored.compute_training_score(metric) < _NEGLIGIBLE_ERROR_RATIO * constant


def check_underfitting(evaluation_input: EvaluationInput, strengths: FeatureStrengths) -> list[Finding]:
    """Return a finding if the training residuals are autocorrelated when sorted by a strong feature."""
    data = evaluation_input.data
    if evaluation_input.scored.train_predictions is None or not strengths.strongest_indices:
        return []
    residuals = _compute_residuals(data, evaluation_input.scored.train_predictions, strengths)
    total = float(np.vdot(residuals, residuals))
    if not 1e-12 * len(residuals) * float(data.y[strengths.rows].var()) < total < math.inf:
        return []
    orders = np.array([strengths.get_sort_order(feature) for feature in strengths.strongest_indices])
    residuals /= math.sqrt(total / len(residuals))
    # A few huge residuals would hide the pattern from the significance test, so it uses clipped residuals.
    clipped = np.clip(residuals, -1, 1)
    sorted_residuals = np.array([residuals, clipped - clipped.mean(axis=0)]).take(orders, axis=1)
    products = np.einsum("sfik,sfik->sfi", sorted_residuals[:, :, 1:], sorted_residuals[:, :, :-1])
    if data.groups is not None:  # Residuals within a group are correlated for any model.
        groups = data.groups[strengths.rows].take(orders)
        products *= groups[:, 1:] != groups[:, :-1]
    is_significant = products[1].sum(axis=1) > _MIN_UNDERFIT_Z_SCORE * np.sqrt(
        np.square(products[1]).sum(axis=1)
    )
    explained_fractions = products[0].sum(axis=1) / len(residuals) * is_significant
    is_classifier = isinstance(data.target, ClassificationTarget)
    if explained_fractions.max() < _MIN_UNDERFIT_FRACTION or (
        is_classifier and _is_nearly_separable(evaluation_input)
    ):
        return []
    name = data.inputs.features[strengths.strongest_indices[int(explained_fractions.argmax())]].name
    message = (
        f"The model misses a pattern even in its training rows: {name!r} alone accounts for about "
        f"{explained_fractions.max():.0%} of its squared errors there. Use a more flexible learner, a "
        "higher `degree`, or a weaker "
        "penalty."
    )
    return [Finding(code="underfitting", message=message)]


def check_inverted_scores(data: TaskData, predictions: Predictions) -> list[Finding]:
    """Return a finding if `predictions` have a significantly negative correlation with the target."""
    match data.target:
        case RegressionTarget():
            pairs = [(data.y, predictions.predicted_values)]
        case ClassificationTarget():
            pairs = [
                (data.y == label, predictions.values[:, label]) for label in get_scored_classes(data.truth)
            ]
    correlations = []
    for actual, predicted in pairs:
        a, b = actual - actual.mean(), predicted - predicted.mean()
        norm_product = math.sqrt(a @ a) * math.sqrt(b @ b)
        correlations += [float(a @ b) / norm_product] if norm_product else []
    correlation = sum(correlations) / max(len(correlations), 1)
    if correlation > max(-_MIN_INVERSION_Z_SCORE / math.sqrt(data.n_rows), -0.9):
        return []
    match data.target:
        case RegressionTarget():
            advice = "Check their sign, and that they belong to these rows."
        case ClassificationTarget(classes=classes, positive_index=int(positive_index)):
            advice = (
                f"They are read as favouring {classes[positive_index]!r}. If they are for "
                f"{classes[1 - positive_index]!r}, set `positive_label` to that, or name the label in `probabilities`."
            )
        case ClassificationTarget():
            advice = "Check which label each column is for."
    message = f"The predictions run opposite to the target (correlation {correlation:.2f}). {advice}"
    return [Finding(code="inverted_scores", message=message, undermines_answer=True)]


def check_identical_predictions(
    first: EvaluationInput, second: EvaluationInput, is_critical: bool
) -> list[Finding]:
    """Return a finding, critical if `is_critical`, if `first` and `second` predict the same for every row."""
    a, b = first.scored.predictions, second.scored.predictions
    if not np.array_equal(a.values, b.values) or (
        isinstance(first.data.target, ClassificationTarget) and not np.array_equal(a.labels, b.labels)
    ):
        return []
    message = (
        f"Its predictions are those of {first.name!r} in every row, so the two cannot differ on any metric. Check that "
        "they are two models."
    )
    return [Finding(code="identical_predictions", message=message, undermines_answer=is_critical)]
