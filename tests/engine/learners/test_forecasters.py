"""The local forecasters against references that are written from their definitions."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import solve_triangular, toeplitz

from engine.learners.forecasting import smoothing
from tests.support.engine import run_job

LENGTH, HORIZON = 40, 6
TIMES = np.arange(LENGTH + HORIZON)


def forecast(y, learner, **spec):
    job = run_job({"t": TIMES[:LENGTH], "y": y}, kind="fit", time="t", model={"learner": learner}, **spec)
    return job.predict({"t": TIMES[LENGTH:]}).predicted.to_numpy()


def compute_gaussian_forecast(y, alpha, trend, gamma, seasonal_variance, season, forgetting):
    """Return the conditional mean and the discounted log likelihood, from the covariance of the whole series."""
    damped_steps = np.cumsum(trend.damping ** (TIMES + 1.0))
    impulse = alpha + alpha * trend.beta * damped_steps + gamma * (1 - alpha) * ((TIMES + 1) % season == 0)
    loadings = np.tril(toeplitz(np.r_[1, impulse[:-1]]))
    covariance = 1e7 + trend.initial_variance * np.outer(damped_steps, damped_steps) + loadings @ loadings.T
    covariance += seasonal_variance * ((TIMES[:, None] % season == TIMES % season) - 1 / season)
    factor = np.linalg.cholesky(covariance)
    innovations = solve_triangular(factor[:LENGTH, :LENGTH], y - y[0], lower=True)
    discounts = forgetting ** np.arange(LENGTH - 2, -1, -1)
    deviance = discounts.sum() * np.log(discounts @ innovations[1:] ** 2)
    deviance += discounts @ np.log(np.diag(factor)[1:LENGTH] ** 2)
    return y[0] + factor[LENGTH:, :LENGTH] @ innovations, -deviance / 2


@pytest.mark.parametrize("season", [1, 4])
@pytest.mark.parametrize(
    ("learner", "family"),
    [("theta", smoothing.THETA), ("exponential_smoothing", smoothing.EXPONENTIAL_SMOOTHING)],
)
def test_smoothing_equals_the_likelihood_weighted_gaussian_conditional_means(learner, family, season):
    rng = np.random.default_rng(season)
    y = rng.normal(0.2, 1, LENGTH).cumsum() + 2 * np.resize(rng.normal(size=season), LENGTH) - 10
    grid = product(smoothing._ALPHAS, family.trends, smoothing._SEASONALITIES[: 1 if season == 1 else None])
    means, log_likelihoods = zip(
        *(
            compute_gaussian_forecast(y, alpha, trend, *seasonal, season, family.forgetting)
            for alpha, trend, seasonal in grid
        ),
        strict=True,
    )
    weights = np.exp((np.array(log_likelihoods) - max(log_likelihoods)) / smoothing._TEMPERATURE)
    expected = np.average(means, axis=0, weights=weights)
    assert forecast(y, learner, seasons=[season] * (season > 1)) == pytest.approx(expected, abs=1e-4)


def test_exponential_smoothing_continues_multiplicative_growth_and_season():
    actual = 100 * 1.04**TIMES * np.resize([1.3, 0.7, 1.1, 0.9], len(TIMES))
    y = actual[:LENGTH] * np.random.default_rng(0).normal(1, 0.005, LENGTH)
    assert forecast(y, "exponential_smoothing", seasons=[4]) == pytest.approx(actual[LENGTH:], rel=0.02)


def test_naive_rules_repeat_the_history():
    y = np.random.default_rng(0).normal(size=LENGTH)
    assert forecast(y, "naive") == pytest.approx([y[-1]] * HORIZON)
    assert forecast(y, "seasonal_naive", seasons=[4]) == pytest.approx(np.resize(y[-4:], HORIZON))
    assert forecast(y, "drift") == pytest.approx(
        y[-1] + (y[-1] - y[0]) / (LENGTH - 1) * np.arange(1, HORIZON + 1)
    )


def test_intermittent_demand_methods_smooth_size_interval_and_probability():
    rng = np.random.default_rng(0)
    y = (rng.random(LENGTH) < 0.45) * rng.integers(1, 9, LENGTH).astype(float)

    def smooth(values, alpha):
        count = round(1 / alpha)
        return (
            pd.Series([np.mean(values[:count]), *values[count:]])
            .ewm(alpha=alpha, adjust=False)
            .mean()
            .iloc[-1]
        )

    size, interval = smooth(y[y > 0], 0.1), smooth(np.diff(np.flatnonzero(y), prepend=-1), 0.1)
    assert forecast(y, "croston") == pytest.approx([0.95 * size / interval] * HORIZON)
    assert forecast(y, "tsb") == pytest.approx([size * smooth(1.0 * (y > 0), 0.05)] * HORIZON)


@pytest.mark.parametrize("learner", ["lag_boosting", "lag_network"])
def test_global_models_learn_mean_reversion_that_smoothing_lacks(learner):
    rng = np.random.default_rng(0)
    y = np.zeros((150, 40))
    for time in range(1, 40):
        y[:, time] = -0.8 * y[:, time - 1] + rng.normal(size=150)
    scales = 10 ** rng.uniform(-2, 4, (150, 1))
    table = {
        "s": np.repeat(np.arange(150), 40),
        "t": np.tile(np.arange(40), 150),
        "y": (scales * (y + 20)).ravel(),
    }
    spec = {"time": "t", "series": "s", "horizon": 1, "seasons": []}
    job = run_job(table, kind="fit", model={"learner": learner}, **spec)
    predicted = job.predict({"s": np.arange(150), "t": np.full(150, 40)}).predicted / scales[:, 0] - 20
    best = -0.8 * y[:, -1]
    assert np.mean((predicted - best) ** 2) < 0.3 * np.mean(best**2)
