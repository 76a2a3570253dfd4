"""Every metric against scikit-learn, or against its definition where scikit-learn has none."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import GroundTruth
from engine.metrics.registry import METRICS


def make_sample(n_classes, weighted, n=120, seed=0, leading=(), positive=1):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.2, 3, n) if weighted else None
    if not n_classes:
        y = rng.normal(5, 1, n)
        return GroundTruth(RegressionTarget(0.8), y, weights), Predictions.from_predicted_values(
            y + rng.normal(0.1, 0.5, (*leading, n))
        )
    y = rng.integers(n_classes, size=n)
    votes = rng.integers(1, 6, (*leading, n, n_classes)) + 2 * np.eye(n_classes)[y]  # Few values: many ties.
    truth = GroundTruth(
        ClassificationTarget(range(n_classes), positive if n_classes == 2 else None, (2, 7)), y, weights
    )
    return truth, Predictions.from_probabilities(votes / votes.sum(axis=-1, keepdims=True))


def compute_lift(y, scores, sample_weight, top):
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    remaining_weight, captured_weight = top * weights.sum(), 0.0
    for score in sorted(set(scores), reverse=True):
        tied = scores == score
        taken = min(remaining_weight, weights[tied].sum())
        captured_weight, remaining_weight = (
            captured_weight + taken * np.average(y[tied], weights=weights[tied]),
            remaining_weight - taken,
        )
    return captured_weight / (top * weights[y].sum())


def compute_calibration_slope(y, probabilities, sample_weight):
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    return model.fit(logit(probabilities)[:, None], y, sample_weight).coef_[0, 0]


def compute_calibration_intercept(y, probabilities, sample_weight):
    return brentq(lambda a: np.average(y - expit(a + logit(probabilities)), weights=sample_weight), -9, 9)


def compute_gini(y, predicted, sample_weight):
    """Return 2 AUC - 1, where each row is a positive of weight `y` and also a negative of weight 1."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    labels, scores = np.repeat([1, 0], len(y)), np.tile(predicted, 2)
    return 2 * sk.roc_auc_score(labels, scores, sample_weight=np.append(weights * y, weights)) - 1


REGRESSION_REFERENCES = {
    "mse": sk.mean_squared_error,
    "rmse": sk.root_mean_squared_error,
    "sse": lambda y, p, sample_weight: np.sum((1 if sample_weight is None else sample_weight) * (y - p) ** 2),
    "mae": sk.mean_absolute_error,
    "r2": sk.r2_score,
    "mape": sk.mean_absolute_percentage_error,
    "mean_error": lambda y, p, sample_weight: np.average(p - y, weights=sample_weight),
    "median_absolute_error": sk.median_absolute_error,
    "rmsle": sk.root_mean_squared_log_error,
    "pinball_loss": partial(sk.mean_pinball_loss, alpha=0.8),
    "poisson_deviance": sk.mean_poisson_deviance,
    "tweedie_deviance": partial(sk.mean_tweedie_deviance, power=1.5),
    "gini": compute_gini,
    "max_error": lambda y, p, sample_weight: sk.max_error(y, p),
}
LABEL_REFERENCES = {
    "accuracy": sk.accuracy_score,
    "error_rate": sk.zero_one_loss,
    "balanced_accuracy": sk.balanced_accuracy_score,
    "mcc": sk.matthews_corrcoef,
    "kappa": sk.cohen_kappa_score,
}
ONE_VS_REST_LABEL_REFERENCES = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "specificity": partial(sk.recall_score, pos_label=False),
    "npv": partial(sk.precision_score, pos_label=False),
    "f1": sk.f1_score,
    "f2": partial(sk.fbeta_score, beta=2),
    "jaccard": sk.jaccard_score,
    "cost": lambda y, predicted, **weights: np.sum(
        sk.confusion_matrix(y, predicted, normalize="all", **weights) * [[0, 2], [7, 0]]
    ),
    "selection_rate": lambda y, predicted, sample_weight: np.average(predicted, weights=sample_weight),
}
PROBABILITY_REFERENCES = {"brier": sk.brier_score_loss, "log_loss": sk.log_loss}
ONE_VS_REST_SCORE_REFERENCES = {
    "roc_auc": sk.roc_auc_score,
    "average_precision": sk.average_precision_score,
    "calibration_slope": compute_calibration_slope,
    "calibration_intercept": compute_calibration_intercept,
    **{f"lift_at_{percent}": partial(compute_lift, top=percent / 100) for percent in (1, 5, 10, 20)},
}


def compute_reference(name, truth, predictions):
    y, weights = truth.y, {"sample_weight": truth.weights}
    if name in REGRESSION_REFERENCES:
        return REGRESSION_REFERENCES[name](y, predictions.predicted_values, **weights)
    labels, target = predictions.values.argmax(axis=1), truth.target
    classes = [target.positive_index] if target.class_count == 2 else range(target.class_count)
    if name in LABEL_REFERENCES:
        return LABEL_REFERENCES[name](y, labels, **weights)
    if name in PROBABILITY_REFERENCES:
        return PROBABILITY_REFERENCES[name](y, predictions.values, **weights)
    if name in ONE_VS_REST_LABEL_REFERENCES:
        return np.mean([ONE_VS_REST_LABEL_REFERENCES[name](y == c, labels == c, **weights) for c in classes])
    return np.mean(
        [ONE_VS_REST_SCORE_REFERENCES[name](y == c, predictions.values[:, c], **weights) for c in classes]
    )


CASES = [
    (name, n_classes)
    for name, metric in METRICS.items()
    for n_classes in ((0,) if metric.task == "regression" else (2, 3))
    if not metric.get_validation_error(make_sample(n_classes, False)[0])
]


@pytest.mark.parametrize(("name", "n_classes"), CASES)
def test_metric_matches_reference(name, n_classes):
    for weighted, positive in (False, 1), (True, 0):
        truth, predictions = make_sample(n_classes, weighted, positive=positive)
        expected = compute_reference(name, truth, predictions)
        assert METRICS[name].score(truth, predictions) == pytest.approx(expected, rel=1e-7)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.sampled_from(CASES), st.booleans(), st.booleans(), st.integers(1, 40), st.integers(0, 99))
def test_batched_scores_match_individual_scores(case, weighted, in_order, n_parts, seed):
    metric = METRICS[case[0]]
    truth, predictions = make_sample(case[1], weighted, 60, seed, leading=(2,))
    parts = np.random.default_rng(seed).integers(n_parts, size=60)
    parts = np.sort(parts) if in_order else parts
    batched = metric.compute_from_sums(metric.compute_sums(truth, predictions, parts, n_parts))
    individual = [metric.score(truth.take(parts == p), predictions.take(parts == p)) for p in range(n_parts)]
    np.testing.assert_allclose(batched, np.transpose(individual), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(("name", "n_classes"), CASES)
def test_failed_fit_gives_nan_only_in_its_part(name, n_classes):
    truth, predictions = make_sample(n_classes, False, leading=(2,))
    predictions.values[1, :60] = np.nan
    sums = METRICS[name].compute_sums(truth, predictions, np.arange(120) // 60, 2)
    assert np.isnan(METRICS[name].compute_from_sums(sums)).tolist() == [[False, False], [True, False]]
    assert np.isnan(METRICS[name].compute_from_sums(sums.sum(axis=1))).tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "n_classes"), [case for case in CASES if METRICS[case[0]].pooling != "sums"]
)
def test_draw_counts_match_repeated_rows(name, n_classes):
    truth, predictions = make_sample(n_classes, True)
    draws = np.random.default_rng(1).integers(120, size=(3, 120))
    counts = np.array([np.bincount(draw, minlength=120) for draw in draws], np.uint16)
    expected = [METRICS[name].score(truth.take(draw), predictions.take(draw)) for draw in draws]
    np.testing.assert_allclose(METRICS[name].score_draws(truth, predictions, counts), expected, rtol=1e-7)


DIFFERENTIABLE_CASES = [case for case in CASES if not case[0].startswith(("lift", "median", "max", "sse"))]


@pytest.mark.parametrize(("name", "n_classes"), DIFFERENTIABLE_CASES)
def test_influence_is_the_derivative_by_log_weight(name, n_classes):
    metric = METRICS[name]
    truth, predictions = make_sample(n_classes, True)
    direction = np.random.default_rng(2).normal(size=120)

    def value(step):
        return metric.score(replace(truth, weights=truth.weights * np.exp(step * direction)), predictions)

    influence = metric.compute_influence(truth, predictions, np.zeros(120, int), 1)
    assert influence @ direction == pytest.approx((value(1e-4) - value(-1e-4)) / 2e-4, rel=1e-3)


def test_auc_variance_with_one_positive_per_split_matches_split_variance():
    rng = np.random.default_rng(0)
    y, splits = np.tile([1] + [0] * 49, 10), np.arange(500) // 50
    scores = expit(rng.normal(size=500) + y)
    predictions = Predictions(np.column_stack([1 - scores, scores]))
    areas = [sk.roc_auc_score(y[splits == split], scores[splits == split]) for split in range(10)]
    influence = METRICS["roc_auc"].compute_influence(
        GroundTruth(ClassificationTarget((0, 1), 1), y), predictions, splits, 10
    )
    assert influence @ influence == pytest.approx(np.var(areas) / 10, rel=0.1)


def test_r2_keeps_precision_with_large_offset():
    truth, predictions = make_sample(0, False)
    expected = sk.r2_score(truth.y, predictions.predicted_values)
    shifted = GroundTruth(truth.target, truth.y + 1e9, center=1e9 + 4), Predictions(predictions.values + 1e9)
    in_parts = METRICS["r2"].compute_sums(*shifted, np.arange(120) // 7, 18).sum(axis=0)
    assert METRICS["r2"].compute_from_sums(in_parts) == pytest.approx(expected, abs=1e-6)
    assert METRICS["r2"].score(GroundTruth(truth.target, shifted[0].y), shifted[1]) == pytest.approx(
        expected, abs=1e-6
    )
    assert np.isnan(
        METRICS["r2"].score(
            GroundTruth(truth.target, np.full(3, 0.1)), Predictions.from_predicted_values(np.ones(3))
        )
    )


def test_negative_count_prediction_has_finite_loss():
    truth, predictions = (
        GroundTruth(RegressionTarget(), np.array([0.0, 3.0])),
        Predictions.from_predicted_values(np.array([-2.0, -2.0])),
    )
    assert METRICS["rmsle"].score(truth, predictions) == pytest.approx(
        sk.root_mean_squared_log_error([0, 3], [0, 0])
    )
    floored = sk.mean_poisson_deviance([0, 3], [np.finfo(float).eps] * 2)
    assert METRICS["poisson_deviance"].score(truth, predictions) == pytest.approx(floored)
