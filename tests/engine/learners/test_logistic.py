import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from engine.learners.logistic.likelihood import Likelihood
from engine.learners.logistic.paths import fit_penalties
from tests.support.engine import run_job
from tests.support.linear_references import (
    compute_kkt_violation,
    compute_max_difference,
    fit_reference,
    get_roles,
    make_linear_table,
)


def run_logistic(frame, kind="cross_validation", grid=None, **params):
    model = {"learner": "logistic", "params": params} | ({"grid": grid} if grid else {})
    extra = {"resampling": {"k": 3}} if kind == "cross_validation" else {}
    return run_job(frame, kind=kind, model=model, **get_roles(frame), **extra)


def make_reference_model(C=1.0, l1_ratio=0.0, solver="newton-cholesky"):
    solver = "saga" if l1_ratio else solver
    return LogisticRegression(C=C or np.inf, l1_ratio=l1_ratio, solver=solver, tol=1e-11, max_iter=100_000)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "params", [{}, {"C": 0.01}, {"C": None}, {"C": 0.2, "l1_ratio": 1}, {"l1_ratio": 0.5}]
)
def test_probabilities_match_scikit_learn_on_a_weighted_mixed_table(n_classes, params):
    frame = make_linear_table(300, 6, n_classes, strength=1, mixed=True)
    job = run_logistic(frame, **params)
    assert (
        compute_max_difference(
            job, make_reference_model(**params), frame, drop_first=params.get("C", 1) is None
        )
        < 1e-5
    )
    assert not {"separation", "not_converged"} & set(job.finding_codes)


def test_threaded_fit_and_chunked_prediction_match_scikit_learn():
    frame = make_linear_table(75_000, 60, 2)
    resampling = {"method": "holdout", "test_fraction": 0.95}
    job = run_job(frame, model={"learner": "logistic"}, resampling=resampling, metrics=["brier"])
    assert compute_max_difference(job, make_reference_model(), frame) < 1e-5
    coefficients = (
        make_reference_model()
        .fit(StandardScaler().fit_transform(frame.drop(columns="y")), frame["y"])
        .coef_[0]
    )
    actual = np.array(list(job.result["model"]["coefficients"].values())) * frame.drop(columns="y").std(
        ddof=0
    )
    np.testing.assert_allclose(np.abs(actual), np.abs(coefficients), atol=1e-5)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_classes", "correlation"),
    [(60, 400, 2, 0.3), (45, 150, 3, 0.3), (3000, 60, 2, 0.999), (900, 300, 2, 0.2), (15_000, 4, 3, 0.5)],
)
def test_l2_matches_scikit_learn_for_all_shapes(n_rows, n_columns, n_classes, correlation):
    frame = make_linear_table(n_rows, n_columns, n_classes, correlation)
    assert compute_max_difference(run_logistic(frame, C=10), make_reference_model(10), frame) < 1e-5


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_classes", "l1_ratio"),
    [(80, 1500, 2, 1), (80, 300, 3, 1), (80, 600, 2, 0.5), (40, 2500, 2, 0.005), (12_000, 5, 2, 1)],
)
def test_l1_fits_are_optimal_for_all_shapes(n_rows, n_columns, n_classes, l1_ratio):
    frame = make_linear_table(n_rows, n_columns, n_classes)
    job = run_logistic(frame, "fit", C=2, l1_ratio=l1_ratio, scale=False)
    residuals = job.predict(frame).filter(like="p_").to_numpy() - np.eye(n_classes)[frame["y"]]
    residuals = residuals[:, 1:] if n_classes == 2 else residuals
    assert (
        compute_kkt_violation(frame, job.result["model"], residuals, l1_ratio / 2, (1 - l1_ratio) / 2) < 1e-6
    )


def test_coefficients_are_in_the_users_units_and_l1_gives_exact_zeros():
    frame = make_linear_table(400, 10, 2)
    reference, x = fit_reference(make_reference_model(0.05, 1), frame, np.arange(400))
    model = run_logistic(frame, "fit", C=0.05, l1_ratio=1).result["model"]
    coefficients = np.array(list(model["coefficients"].values()))
    scores = model["intercept"] + frame.drop(columns="y").to_numpy() @ coefficients
    np.testing.assert_allclose(scores, reference.decision_function(x), atol=1e-6)
    assert 0 < np.count_nonzero(coefficients) == np.count_nonzero(reference.coef_) < 10


@pytest.mark.parametrize("n_classes", [2, 3])
def test_complete_separation_is_a_finding_only_without_a_penalty(n_classes):
    frame = make_linear_table(90, 3, n_classes)
    frame["x0"] = frame["y"] + np.linspace(0, 0.5, 90)
    job = run_logistic(frame, "fit", C=None)
    assert "separation" in job.finding_codes
    assert (job.predict(frame)["predicted"] == frame["y"]).all()
    assert "separation" not in run_logistic(frame, "fit", C=1000).finding_codes


@pytest.mark.parametrize("level", ["aaa", "zzz"])
def test_single_class_level_reports_separation(level):
    frame = make_linear_table(300, 3, 2, strength=1, mixed=True)
    frame.loc[frame.index[frame["y"] == 1][:8], "soil"] = level
    assert "separation" in run_logistic(frame, "fit", C=None).finding_codes


def test_outlier_duplicate_column_and_large_mean_do_not_report_separation():
    frame = make_linear_table(300, 3, 2, strength=1)
    frame.loc[0, "x0"] = 1e5
    original = run_logistic(frame, "fit", C=None, scale=False)
    ill_conditioned = frame.assign(copy=frame["x1"], x2=frame["x2"] + 1e8, constant=0.1)
    job = run_logistic(ill_conditioned, "fit", C=None, scale=False)
    assert not {"separation", "not_converged"} & {*job.finding_codes, *original.finding_codes}
    np.testing.assert_allclose(job.predict(ill_conditioned)["p_1"], original.predict(frame)["p_1"], atol=1e-6)


def test_iteration_limit_reports_not_converged(monkeypatch):
    monkeypatch.setattr("engine.learners.logistic.newton._MAX_ITERATIONS", 1)
    assert "not_converged" in run_logistic(make_linear_table(100, 3, 2), "fit").finding_codes


def test_fit_penalties_does_not_copy_the_matrix():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 50))
    y = (x[:, 0] + rng.logistic(size=len(x)) > 0).astype(np.intp)
    penalties = np.array([[0, 1.0], [1.0, 0]])
    fit_penalties(Likelihood(x[:200], y[:200], np.ones(200), 2), penalties)  # Compiling allocates too.
    tracemalloc.start()
    fit_penalties(Likelihood(x, y, np.ones(len(x)), 2), penalties)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(0, 999),
    st.sampled_from([6, 40, 200]),
    st.sampled_from([1, 8, 120]),
    st.integers(2, 3),
    st.sampled_from([0, 0.3, 1]),
)
def test_penalty_path_matches_separate_fits(seed, n_rows, n_columns, n_classes, l1_ratio):
    frame = make_linear_table(n_rows, n_columns, n_classes, seed=seed)
    x, y = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy(copy=True)
    y[:n_classes] = range(n_classes)
    likelihood = Likelihood(x, y, np.random.default_rng(seed).uniform(0.2, 1.8, n_rows), n_classes)
    penalties = np.outer([1, 100, 0.01, 1, 7], [l1_ratio, 1 - l1_ratio])

    def compute_log_odds(coefficients):
        scores = coefficients[..., :1] + coefficients[..., 1:] @ x.T
        return scores if n_classes == 2 else scores - scores[:, :1]

    path_coefficients, statuses = fit_penalties(likelihood, penalties)
    separate_coefficients = np.concatenate(
        [fit_penalties(likelihood, penalty[None])[0] for penalty in penalties]
    )
    assert set(statuses) == {"converged"}
    np.testing.assert_allclose(
        compute_log_odds(path_coefficients), compute_log_odds(separate_coefficients), atol=4e-5
    )


def test_solver_stops_early_when_rounding_stalls_it(monkeypatch):
    rng = np.random.default_rng(0)
    a, b = 1e12 + rng.normal(size=100), 1e30 * rng.normal(size=100)
    x = np.column_stack([a**i * b**j for i in range(4) for j in range(4 - i)][1:])
    passes, evaluate = [], Likelihood.evaluate
    monkeypatch.setattr(Likelihood, "evaluate", lambda self, at: passes.append(1) or evaluate(self, at))
    with np.errstate(all="ignore"):
        _, statuses = fit_penalties(
            Likelihood(x, np.arange(100) % 10, np.ones(100), 10), np.array([[0, 10.0]])
        )
    assert statuses == ["stopped"] and len(passes) < 1000
