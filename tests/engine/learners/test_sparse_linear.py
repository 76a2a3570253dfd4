import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.linear_model import ElasticNet, lars_path
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from engine.learners.sparse_linear.paths import fit_rows
from tests.support.engine import run_job
from tests.support.linear_references import (
    compute_kkt_violation,
    compute_max_difference,
    get_roles,
    make_linear_table,
)


def make_reference_model(alpha, l1_ratio=1.0):
    return ElasticNet(alpha=alpha, l1_ratio=l1_ratio, tol=1e-13, max_iter=1_000_000)


class ExactLasso:
    """The lasso's residuals are a projection of y, which non-negative least squares finds from the rows.

    On these tables coordinate descent converges slowly, and least angle regression can leave the path.
    """

    def __init__(self, alpha):
        self.alpha = alpha

    def fit(self, x, y, sample_weight):
        assert (sample_weight == 1).all()
        signed, self.intercept = np.hstack([x, -x]), y.mean()
        correlations = (y - self.intercept) @ signed - self.alpha * len(y)
        z, _ = nnls(np.vstack([-signed, correlations]), np.append(np.zeros(len(y)), 1), maxiter=100_000)
        self.coefficients = np.subtract(*np.split(z, 2)) / (1 - correlations @ z)
        return self

    def predict(self, x):
        return self.intercept + x @ self.coefficients


def cross_validate(frame, resampling=None, **params):
    model = {"learner": "elastic_net" if "l1_ratio" in params else "lasso", "params": params}
    return run_job(frame, model=model, resampling=resampling or {"k": 3}, **get_roles(frame))


@pytest.mark.parametrize("params", [{"alpha": 0.05}, {"alpha": 0.3, "l1_ratio": 0.4}, {"alpha": 50}])
@pytest.mark.parametrize(
    "resampling", [{"k": 4}, {"method": "leave_one_out"}, {"method": "bootstrap", "repeats": 1}]
)
def test_fast_path_matches_scikit_learn_on_weighted_mixed_table(params, resampling):
    frame = make_linear_table(40, 5, mixed=True)
    job = cross_validate(frame, resampling, **params)
    assert compute_max_difference(job, make_reference_model(**params), frame) < 1e-7
    assert job.refit_count == 0


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "correlation", "alpha", "degree"),
    [(200, 12, 0.99999, 1e-5, 1), (120, 1, 0, 1e-5, 8), (150, 3, 0.9, 1e-4, 3), (60, 900, 0.5, 0.01, 1)],
)
def test_the_lasso_is_exact_on_correlated_polynomial_and_wide_columns(
    n_rows, n_columns, correlation, alpha, degree
):
    frame = make_linear_table(n_rows, n_columns, correlation=correlation)
    job = cross_validate(frame, alpha=alpha, degree=degree)
    assert compute_max_difference(job, ExactLasso(alpha), frame, degree=degree) < 1e-6
    assert "not_converged" not in job.finding_codes


@pytest.mark.parametrize(
    "params", [{"alpha": 0.1}, {"alpha": 0.1, "l1_ratio": 0.5}, {"alpha": 1, "l1_ratio": 0.02}]
)
def test_wide_weighted_tables_match_scikit_learn(params):
    frame = make_linear_table(45, 300, mixed=True)
    assert (
        compute_max_difference(cross_validate(frame, **params), make_reference_model(**params), frame) < 1e-6
    )


@pytest.mark.parametrize(("n_rows", "n_columns", "l1_ratio"), [(700, 600, 1), (50, 2000, 0.01), (30, 200, 0)])
def test_large_fits_are_optimal(n_rows, n_columns, l1_ratio):
    frame = make_linear_table(n_rows, n_columns)
    params = {"alpha": 0.1, "l1_ratio": l1_ratio, "scale": False}
    job = run_job(frame, kind="fit", model={"learner": "elastic_net", "params": params})
    residuals = (job.predict(frame)["predicted"] - frame["y"]).to_numpy()[:, None]
    l1, l2 = 0.1 * n_rows * l1_ratio, 0.1 * n_rows * (1 - l1_ratio)
    assert compute_kkt_violation(frame, job.result["model"], residuals, l1, l2) < 1e-7


def test_nested_selection_matches_grid_search():
    frame, alphas = make_linear_table(100, 20), [0.003, 0.03, 0.1, 0.3, 1]
    job = run_job(
        frame,
        kind="model_selection",
        models=[{"learner": "lasso", "grid": {"alpha": alphas}}],
        outer={"k": 4},
    )
    predictions = job.predictions().sort_values("row")
    x, y, folds = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy(), predictions["split"].to_numpy()
    for train, test in job.splits:
        model, inner = make_pipeline(StandardScaler(), make_reference_model(1)), PredefinedSplit(folds[train])
        search = GridSearchCV(
            model, {"elasticnet__alpha": alphas}, cv=inner, scoring="neg_mean_squared_error"
        )
        expected = search.fit(x[train], y[train]).predict(x[test])
        np.testing.assert_allclose(predictions["predicted"].to_numpy()[test], expected, atol=1e-7)
    assert job.refit_count == 0


@pytest.mark.parametrize("n_rows", [60, 6])
def test_zero_alpha_matches_least_squares(n_rows):
    frame = make_linear_table(n_rows, 5, mixed=True)
    linear = run_job(frame, model={"learner": "linear"}, resampling={"k": 3}, weight="w")
    job = cross_validate(frame, alpha=0, scale=False)
    np.testing.assert_allclose(job.predictions()["predicted"], linear.predictions()["predicted"], atol=1e-9)


@pytest.mark.parametrize("n_columns", [4, 100])
def test_predictions_are_invariant_to_duplicate_constant_and_shifted_columns(n_columns):
    frame = make_linear_table(50, n_columns)
    ill_conditioned = frame.assign(copy=frame["x0"], constant=0.1, x1=frame["x1"] + 1e8)
    original, job = (
        cross_validate(variant, alpha=0.05, scale=False).predictions() for variant in (frame, ill_conditioned)
    )
    np.testing.assert_allclose(job["predicted"], original["predicted"], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_default_grid_scales_with_target_units(unit):
    frame = make_linear_table(200, 30)
    job = run_job(
        frame.assign(y=frame["y"] * unit),
        kind="model_selection",
        models=[{"learner": "lasso", "grid": "auto"}],
    )
    alphas = [candidate["params"]["alpha"] for candidate in job.result["candidates"]]
    assert min(alphas) < job.result["model"]["params"]["alpha"] < max(alphas)
    assert 0 < np.count_nonzero(list(job.result["model"]["coefficients"].values())) < 30


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(4, 40), st.integers(1, 200), st.sampled_from([0, 0.9, 0.999]))
def test_every_point_of_a_path_matches_least_angle_regression(seed, n_rows, n_columns, correlation):
    frame = make_linear_table(n_rows, n_columns, correlation=correlation, seed=seed)
    frame -= frame.mean()
    x, y = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()
    knots, _, expected_coefficients = lars_path(x, y, method="lasso", alpha_min=1e-3)
    coefficients, _, converged = fit_rows(x, y, None, np.column_stack([knots, 0 * knots]))
    assert converged.all()
    np.testing.assert_allclose(coefficients[:, 1:] @ x.T, expected_coefficients.T @ x.T, atol=1e-6)
