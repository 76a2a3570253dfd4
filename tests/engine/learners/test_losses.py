"""The losses against scikit-learn and finite differences, the kernels against the losses, and solvers' offsets."""

from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn import metrics

from engine.data.raw_features import RawFeatures
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import TaskData
from engine.features.mixed_matrix import MixedMatrix
from engine.features.preprocessor import Preprocessor
from engine.fitting.candidates import Candidate
from engine.learners import losses
from engine.learners.base import TrainingSet
from engine.learners.boosting.fitting import fit_boosted_trees
from engine.learners.conjugate_gradient.objective import Objective
from engine.learners.conjugate_gradient.solver import CenteredColumns, PenalizedProblem
from engine.learners.logistic.likelihood import Likelihood
from engine.learners.registry import LEARNERS
from engine.learners.stochastic_boosting.model import Booster
from tests.support.engine import to_table

ROW_COUNT = 400
LOSSES = {
    "squared_error": losses.HalfSquaredError(),
    "poisson": losses.HalfPoissonLoss(),
    "gamma": losses.HalfGammaLoss(),
    "quantile": losses.PinballLoss(0.8),
    "binomial": losses.HalfBinomialLoss(),
    "multinomial": losses.HalfMultinomialLoss(),
}
SMOOTH_LOSSES = [name for name in LOSSES if name != "quantile"]
CLASS_COUNTS = {"binomial": 2, "multinomial": 3}


class Problem:
    """Targets that depend on one binary column and on an offset, which is correlated with that column."""

    def __init__(self, name):
        self.rng = rng = np.random.default_rng(0)
        self.loss, self.class_count = LOSSES[name], CLASS_COUNTS.get(name, 0)
        self.output_count = 3 if name == "multinomial" else 1
        self.x = rng.integers(2, size=ROW_COUNT).astype(float)
        self.offset = rng.normal(0, 0.7, (self.output_count, ROW_COUNT)) + self.x
        means = self.loss.predict(
            0.8 * self.x * np.arange(1, self.output_count + 1)[:, None] - 0.5, self.offset
        )
        self.y = {
            "poisson": lambda: rng.poisson(means[0]).astype(float),
            "gamma": lambda: rng.gamma(3, means[0] / 3),
            "binomial": lambda: rng.binomial(1, means[0]),
            "multinomial": lambda: rng.multinomial(1, means.T).argmax(axis=1),
        }.get(name, lambda: rng.normal(means[0], 3))()
        self.y_true = losses.encode_classes(self.y, self.class_count) if self.class_count else self.y[None]
        weights = rng.uniform(0.5, 2, ROW_COUNT)
        self.weights = weights / weights.mean()

    def compute_total(self, raw_prediction, offset=None):
        return self.loss.compute_loss(self.y_true, raw_prediction + 0 * self.y_true, offset) @ self.weights

    def minimize_total(self, design):
        """Return the raw predictions of the best linear model in the rows of `design`, by a general optimiser."""

        def predict_raw(flat):
            return flat.reshape(self.output_count, -1) @ design

        result = minimize(
            lambda flat: self.compute_total(predict_raw(flat), self.offset),
            np.zeros(self.output_count * len(design)),
            method="Powell",
            options={"xtol": 1e-8, "ftol": 1e-12},
        )
        return predict_raw(result.x)

    def make_training_set(self, candidate):
        rows, inputs = (
            np.arange(ROW_COUNT),
            RawFeatures.from_columns(to_table({"x": self.x}).columns, ROW_COUNT),
        )
        target = ClassificationTarget(range(self.class_count)) if self.class_count else RegressionTarget()
        data = TaskData(target, inputs, self.y, rows, weights=self.weights)
        transform, x = Preprocessor(data, rows).fit_transform(candidate.preprocessing)
        return TrainingSet(x, self.y, self.weights, transform, data, rows, 0, data.memo)


@pytest.mark.parametrize(
    ("name", "metric", "factor"),
    [
        ("squared_error", metrics.mean_squared_error, 0.5),
        ("poisson", metrics.mean_poisson_deviance, 0.5),
        ("gamma", metrics.mean_gamma_deviance, 0.5),
        ("quantile", partial(metrics.mean_pinball_loss, alpha=0.8), 1),
        ("binomial", metrics.log_loss, 1),
        ("multinomial", metrics.log_loss, 1),
    ],
)
def test_compute_loss_matches_scikit_learn_metric_up_to_a_constant(name, metric, factor):
    problem, differences = Problem(name), []
    for raw_prediction in problem.rng.normal(size=(2, *problem.y_true.shape)):
        y_pred = problem.loss.predict(raw_prediction, problem.offset)
        assert np.array_equal(problem.loss.link.y_pred_range.clip(y_pred), y_pred)
        expected = factor * metric(problem.y, y_pred.T.squeeze(), sample_weight=problem.weights)
        differences.append(problem.compute_total(raw_prediction, problem.offset) / ROW_COUNT - expected)
    assert differences[0] == pytest.approx(differences[1], abs=1e-10)


@pytest.mark.parametrize("name", SMOOTH_LOSSES)
def test_derivatives_match_finite_differences(name):
    problem, step = Problem(name), 1e-3
    raw_prediction, direction = problem.rng.normal(size=(2, *problem.y_true.shape))
    loss, y_pred = problem.loss, problem.loss.predict(raw_prediction)
    np.testing.assert_allclose(loss.predict(loss.link.apply(y_pred)), y_pred)
    first_output = direction * (np.arange(problem.output_count) == 0)[:, None]
    for change, expected_curvature in [
        (direction, loss.compute_curvature(problem.y_true, y_pred, direction, problem.weights)),
        (
            first_output,
            np.sum(loss.compute_hessian(problem.y_true, y_pred) * first_output**2 * problem.weights),
        ),
    ]:
        before, central, after = (
            problem.compute_total(raw_prediction + sign * step * change) for sign in (-1, 0, 1)
        )
        slope = np.sum(loss.compute_gradient(problem.y_true, y_pred) * change * problem.weights)
        assert slope == pytest.approx((after - before) / (2 * step), rel=1e-4)
        assert expected_curvature == pytest.approx((after - 2 * central + before) / step**2, rel=1e-4)


@pytest.mark.parametrize("name", LOSSES)
def test_fit_intercept_minimizes_loss_with_offset(name):
    problem = Problem(name)
    intercept = problem.loss.fit_intercept(problem.y_true, problem.weights, problem.offset)
    expected = problem.compute_total(problem.minimize_total(np.ones((1, ROW_COUNT))), problem.offset)
    assert problem.compute_total(intercept[:, None], problem.offset) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("name", CLASS_COUNTS)
def test_logistic_kernels_match_loss(name):
    problem = Problem(name)
    likelihood = Likelihood(problem.x[:, None], problem.y, problem.weights, problem.class_count)
    parameters, direction = problem.rng.normal(size=(2, likelihood.size))
    point, raw_prediction = likelihood.evaluate(parameters), likelihood.compute_scores(parameters).T
    y_pred, change = problem.loss.predict(raw_prediction), likelihood.compute_scores(direction).T
    gradients = problem.loss.compute_gradient(problem.y_true, y_pred) * problem.weights
    assert point.loss == pytest.approx(problem.compute_total(raw_prediction))
    assert point.gradient @ direction == pytest.approx(np.sum(gradients * change))
    assert direction @ likelihood.compute_hessian(point) @ direction == pytest.approx(
        problem.loss.compute_curvature(problem.y_true, y_pred, change, problem.weights)
    )


def assert_minimizes_loss(problem, y_pred, tolerance):
    """`y_pred` is (outputs, rows). With one binary column, trees and a line have the same optimum."""
    optimum = problem.minimize_total(np.array([1 - problem.x, problem.x]))
    expected = problem.loss.predict(optimum, problem.offset)
    np.testing.assert_allclose(y_pred[-problem.output_count :], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", SMOOTH_LOSSES)
def test_conjugate_gradient_minimizes_loss_with_offset(name):
    problem = Problem(name)
    objective = Objective(problem.loss, problem.y_true, problem.weights, problem.offset)
    columns = CenteredColumns(MixedMatrix.from_matrix(problem.x[:, None]), problem.weights)
    solver = PenalizedProblem(columns, objective, np.array([0.0, 1.0]), objective.variance, 1e-15)
    [coefficients], [has_converged] = solver.solve(np.array([1e-9]))
    raw_prediction = coefficients[:, :1] + coefficients[:, 1:] * problem.x
    assert has_converged
    assert_minimizes_loss(problem, problem.loss.predict(raw_prediction, problem.offset), 1e-4)


@pytest.mark.parametrize("start", ["constant", "additive"])
@pytest.mark.parametrize("name", SMOOTH_LOSSES)
def test_stochastic_boosting_minimizes_loss_with_offset(name, start):
    problem, learner = Problem(name), LEARNERS["stochastic_boosting"]
    params = learner.params(
        loss="squared_error" if problem.class_count else name, start=start, learning_rate=0.3
    )
    train = problem.make_training_set(Candidate(learner, params))
    fitted = Booster(train, params, problem.offset.T).fit([100])
    assert_minimizes_loss(problem, fitted.predict(train.x, problem.offset.T).values[0].T, 3e-3)


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "gamma"])
def test_boosting_minimizes_loss_with_offset(name):
    problem, learner = Problem(name), LEARNERS["boosting"]
    options = {"poisson": {"loss": "poisson"}, "quantile": {"loss": "quantile", "quantile": 0.8}}.get(
        name, {}
    )
    params = learner.params(learning_rate=0.3, **options)
    train = problem.make_training_set(Candidate(learner, params))
    fitted = fit_boosted_trees(train, [params], [None], problem.offset.T)
    tolerance = 0.1 if name == "quantile" else 1e-3  # LightGBM interpolates between neighbouring targets.
    assert_minimizes_loss(problem, fitted.predict(train.x, problem.offset.T).values[0].T, tolerance)
