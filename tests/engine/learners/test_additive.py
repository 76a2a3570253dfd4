"""The additive learner, on tables with a known generating function."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from tests.support.engine import run_job

ADDITIVE = {"learner": "additive"}


def make_curved_signal(n_rows, n_columns, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(-2, 2, (n_rows, n_columns))).add_prefix("x")
    return x, np.sin(3 * x["x0"]) + x["x1"] ** 2 / 2 + x["x2"], rng


def test_additive_beats_uniformly_penalized_splines_on_sparse_signal():
    (x, signal, rng), (x_test, expected, _) = make_curved_signal(400, 20, 0), make_curved_signal(2000, 20, 1)
    y = signal + rng.normal(size=400)
    error = np.mean(
        (run_job(x.assign(y=y), kind="fit", model=ADDITIVE).predict(x_test)["predicted"] - expected) ** 2
    )
    reference = make_pipeline(SplineTransformer(8), RidgeCV(np.logspace(-2, 3, 20))).fit(x, y)
    assert error < 0.7 * np.mean((reference.predict(x_test) - expected) ** 2)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_additive_probabilities_approximate_true_probabilities(n_classes):
    def draw_sample(seed):
        x, signal, rng = make_curved_signal(3000, 4, seed)
        probabilities = softmax(np.outer(signal, np.linspace(-0.5, 0.5, n_classes)), axis=1)
        return x, probabilities, (rng.random((3000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)

    (x, _, y), (x_test, expected, _) = draw_sample(0), draw_sample(1)
    job = run_job(x.assign(y=np.array(list("abcd"))[y]), kind="fit", model=ADDITIVE)
    assert np.abs(job.predict(x_test).filter(regex="^p_").to_numpy() - expected).mean() < 0.04


def test_additive_is_invariant_to_feature_and_target_units():
    x, signal, rng = make_curved_signal(200, 3, 0)
    y = signal + rng.normal(size=200)
    original = run_job(x.assign(y=y), kind="fit", model=ADDITIVE).predict(x)["predicted"]
    rescaled = run_job((x * 1e-9).assign(y=1e12 * y + 1e13), kind="fit", model=ADDITIVE).predict(x * 1e-9)[
        "predicted"
    ]
    np.testing.assert_allclose(rescaled, 1e12 * original + 1e13, rtol=1e-7)


def test_additive_converges_on_separable_classes_and_wide_tables():
    x, _, _ = make_curved_signal(80, 1100, 0)
    frame = x.assign(y=np.where(x["x0"] > 0, "yes", "no"))
    for table in (frame, frame[["x0", "y"]]):
        job = run_job(table, kind="fit", model=ADDITIVE)
        assert "not_converged" not in job.finding_codes
        assert (job.predict(table)["predicted"] == table["y"]).mean() > 0.95
