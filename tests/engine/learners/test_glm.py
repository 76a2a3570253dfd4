"""The `glm` learner, against scikit-learn and a general optimizer."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from engine.errors import InputError
from tests.support.engine import plan_job, run_job

FAMILIES = [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)]
FEATURES = ["a", "b"]


def generate_amounts(power):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(2, 3, 200), "b": rng.normal(size=200)})
    frame["years"], frame["w"] = rng.uniform(0.1, 3, (2, 200))
    amounts = rng.gamma(2, 50 * frame.years * np.exp(0.1 * frame.a - 0.5 * frame.b))
    return frame.assign(y=amounts * (power == 2 or rng.random(200) < 0.6))


def fit_glm(frame, params, **spec):
    return run_job(frame, kind="fit", model={"learner": "glm", "params": params}, **spec)


@pytest.mark.parametrize("alpha", [0, 40])
@pytest.mark.parametrize(("family", "power"), FAMILIES)
def test_coefficients_match_scikit_learn(family, power, alpha):
    frame = generate_amounts(power)
    params = {"family": family, "power": 1.3, "alpha": alpha, "scale": False}
    model = fit_glm(frame, params, features=FEATURES, weight="w").result["model"]
    penalty = alpha * np.average(frame.y, weights=frame.w) ** (2 - power) / len(frame)
    expected = TweedieRegressor(power=power, alpha=penalty, link="log", solver="newton-cholesky", tol=1e-10)
    expected.fit(frame[FEATURES], frame.y, frame.w)
    assert model["intercept"] == pytest.approx(expected.intercept_, abs=1e-6)
    assert list(model["coefficients"].values()) == pytest.approx(expected.coef_, abs=1e-6)
    assert list(model["rate_ratios"].values()) == pytest.approx(np.exp(expected.coef_), rel=1e-6)


@pytest.mark.parametrize(("family", "power"), FAMILIES)
def test_exposure_is_an_offset(family, power):
    frame = generate_amounts(power)
    params = {"family": family, "power": 1.3, "alpha": 0}
    job = fit_glm(frame, params, features=FEATURES, exposure="years", weight="w")

    def predict_totals(coefficients):
        return np.exp(np.log(frame.years) + coefficients[0] + frame[FEATURES] @ coefficients[1:])

    optimum = minimize(
        lambda b: np.log(
            mean_tweedie_deviance(frame.y, predict_totals(b), sample_weight=frame.w, power=power)
        ),
        [4, 0, 0],
        tol=1e-9,
    )
    np.testing.assert_allclose(job.predict(frame).predicted, predict_totals(optimum.x), rtol=1e-4)


def test_rate_ratio_of_a_level_is_relative_to_the_first_level():
    frame = pd.DataFrame({"region": list("aabb") * 5, "years": [1, 3, 2, 4] * 5, "y": [1, 1, 4, 5] * 5})
    model = fit_glm(frame, {"alpha": 0}, exposure="years").result["model"]
    assert model["rate_ratios"] == pytest.approx({"region=b": (9 / 6) / (2 / 4)})


@pytest.mark.parametrize(("family", "shift"), [("gamma", 0), ("poisson", -1)])
def test_target_outside_the_family_is_rejected(family, shift):
    frame = generate_amounts(1)
    with pytest.raises(InputError, match=f"family: {family} needs targets .* in row"):
        plan_job(frame.assign(y=frame.y + shift), model={"learner": "glm", "params": {"family": family}})
