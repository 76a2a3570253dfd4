"""The Tweedie deviance and the Gini index."""

import numpy as np
import pytest
from sklearn.metrics import auc, mean_tweedie_deviance

from engine.data.predictions import Predictions
from engine.data.targets import RegressionTarget
from engine.data.task_data import GroundTruth
from engine.metrics.registry import METRICS

GINI = METRICS["gini"]


def generate_rates(seed, row_count=60):
    """Return targets, tied predictions and weights."""
    rng = np.random.default_rng(seed)
    predicted, weights = rng.integers(1, 9, row_count) / 4, rng.uniform(0.2, 2, row_count)
    return rng.poisson(predicted * weights) / weights, predicted, weights


def compute_lorenz_gini(y, predicted, weights):
    masks = [predicted <= value for value in [-np.inf, *np.unique(predicted)]]
    curve = [
        (weights[mask].sum() / weights.sum(), (weights * y)[mask].sum() / (weights @ y)) for mask in masks
    ]
    return 1 - 2 * auc(*zip(*curve, strict=True))


@pytest.mark.parametrize("power", [1, 1.2, 1.5, 1.9, 2])
def test_tweedie_deviance_matches_scikit_learn(power):
    y, predicted, weights = generate_rates(0)
    y += power == 2
    truth = GroundTruth(RegressionTarget(tweedie_power=power), y, weights)
    actual = METRICS["tweedie_deviance"].score(truth, Predictions.from_predicted_values(predicted))
    assert actual == pytest.approx(mean_tweedie_deviance(y, predicted, sample_weight=weights, power=power))


@pytest.mark.parametrize("seed", range(5))
def test_gini_and_its_influence_match_the_lorenz_curve(seed):
    y, predicted, weights = generate_rates(seed)
    truth, predictions = (
        GroundTruth(RegressionTarget(), y, weights),
        Predictions.from_predicted_values(predicted),
    )
    parts = np.arange(len(y)) % 2

    def compute_mean_gini(weights):
        masks = parts == 0, parts == 1
        return np.mean([compute_lorenz_gini(y[mask], predicted[mask], weights[mask]) for mask in masks])

    expected = compute_mean_gini(weights)
    assert GINI.compute_from_sums(
        GINI.compute_sums(truth, predictions, parts, 2).sum(axis=0)
    ) == pytest.approx(expected)
    derivatives = [
        (compute_mean_gini(weights * (1 + 1e-6 * row)) - expected) / 1e-6 for row in np.eye(len(y))[:8]
    ]
    assert GINI.compute_influence(truth, predictions, parts, 2)[:8] == pytest.approx(derivatives, abs=1e-6)
    counts = np.random.default_rng(seed).poisson(1, (2, len(y)))
    expected_draws = [compute_lorenz_gini(y, predicted, weights * draw) for draw in counts]
    assert GINI.score_draws(truth, predictions, counts) == pytest.approx(expected_draws)


def test_gini_of_a_constant_prediction_is_zero():
    y, _, weights = generate_rates(0)
    assert (
        GINI.score(GroundTruth(RegressionTarget(), y, weights), Predictions.from_predicted_values(y * 0 + 1))
        == 0
    )
