import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.svm import SVC, SVR

from engine.errors import InputError
from engine.learners.svm import calibration, limits, machines
from tests.support.engine import plan_job, run_job
from tests.support.linear_references import (
    compute_max_difference,
    fit_reference,
    get_roles,
    make_linear_table,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

KERNELS = [
    {"kernel": "rbf"},
    {"kernel": "rbf", "gamma": 0.5, "C": 10},
    {"kernel": "poly", "kernel_degree": 2, "coef0": 1, "gamma": "auto"},
    {"kernel": "linear", "C": 0.3},
]


def run_svm_job(frame, params, **spec):
    return run_job(frame, model={"learner": "svm", "params": params}, **get_roles(frame), **spec)


def make_precise_reference(estimator, params, **options):
    return estimator(
        **{name.removeprefix("kernel_"): value for name, value in params.items()}, tol=1e-6, **options
    )


@pytest.fixture(params=["precomputed", "computed by libsvm"])
def kernel_matrix(request, monkeypatch):
    if request.param != "precomputed":
        monkeypatch.setattr(
            f"engine.learners.svm.training.{limits.should_precompute_kernel.__name__}", lambda *_: False
        )


@pytest.mark.parametrize("params", KERNELS)
def test_regression_matches_scikit_learn(params, kernel_matrix):
    frame = make_linear_table(150, 4, mixed=True)
    assert (
        compute_max_difference(
            run_svm_job(frame, params, resampling={"k": 3}), make_precise_reference(SVR, params), frame
        )
        < 1e-2
    )


@pytest.mark.parametrize("params", KERNELS)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_labels_match_scikit_learn(params, n_classes, kernel_matrix):
    frame = make_linear_table(300, 4, n_classes, mixed=True)
    job = run_svm_job(frame, params, kind="fit")
    reference, x = fit_reference(make_precise_reference(SVC, params, break_ties=True), frame, np.arange(300))
    assert (job.predict(frame)["predicted"] != reference.predict(x)).sum() <= 1


def test_roc_auc_uses_decision_values_without_calibration(monkeypatch):
    frame = make_linear_table(200, 4, 2)
    calls = []
    monkeypatch.setattr(
        calibration, calibration.build_calibration_folds.__name__, lambda *_: calls.append(None) or []
    )
    job = run_svm_job(frame, {}, metrics=["roc_auc"], resampling={"k": 4}, positive_label=1)
    for (train, test), score in zip(job.splits, job.result["metrics"]["roc_auc"]["per_split"], strict=True):
        reference, x = fit_reference(make_precise_reference(SVC, {}), frame, train)
        assert score == pytest.approx(
            roc_auc_score(frame["y"][test], reference.decision_function(x[test])), abs=2e-3
        )
    assert len(calls) == 1  # For the stored model alone.


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("cost", [1e-4, 1.0])
def test_primal_solver_matches_libsvm(n_classes, cost):
    frame, params = make_linear_table(900, 4, n_classes, mixed=True), {"kernel": "linear", "C": cost}
    job = run_svm_job(frame, params, kind="fit")
    estimator = (
        make_precise_reference(SVC, params, break_ties=True)
        if n_classes
        else make_precise_reference(SVR, params)
    )
    reference, x = fit_reference(estimator, frame, np.arange(900))
    np.testing.assert_allclose(job.predict(frame)["predicted"], reference.predict(x), atol=2e-3)
    assert "not_converged" not in job.finding_codes


@pytest.mark.parametrize("n_classes", [0, 3])
def test_linear_kernel_on_wide_table_matches_scikit_learn(n_classes, kernel_matrix):
    frame, params = make_linear_table(90, 150, n_classes), {"kernel": "linear"}
    estimator = (
        make_precise_reference(SVC, params, break_ties=True)
        if n_classes
        else make_precise_reference(SVR, params)
    )
    reference, x = fit_reference(estimator, frame, np.arange(60))
    predicted = run_svm_job(frame[:60], params, kind="fit").predict(frame)["predicted"]
    np.testing.assert_allclose(predicted, reference.predict(x), atol=1e-2)


def test_linear_coefficients_give_decision_values_in_original_units():
    frame, params = make_linear_table(600, 3, 2), {"kernel": "linear"}
    model = run_svm_job(frame, params, kind="fit").result["model"]
    reference, x = fit_reference(make_precise_reference(SVC, params), frame, np.arange(600))
    decisions = model["intercept"] + frame.drop(columns="y").to_numpy() @ list(model["coefficients"].values())
    np.testing.assert_allclose(decisions, reference.decision_function(x), atol=2e-3)


@pytest.mark.parametrize("n_rows", [60, 30_000])
def test_linear_kernel_minimizes_hinge_loss_on_unscaled_columns(n_rows):
    frame = make_linear_table(n_rows, 3, 2, strength=1)
    x, signs = frame.drop(columns="y").to_numpy() * [1, 1e3, 1e5], 2 * frame["y"].to_numpy() - 1
    frame[["x0", "x1", "x2"]] = x
    job = run_svm_job(frame, {"kernel": "linear", "C": 100, "scale": False}, kind="fit", metrics=["accuracy"])
    best = np.array([job.result["model"]["intercept"], *job.result["model"]["coefficients"].values()])
    coefficient_sets = np.vstack([best, best * (1 + 1e-2 * np.random.default_rng(0).normal(size=(50, 4)))])
    hinge = np.maximum(1 - signs * (coefficient_sets[:, :1] + coefficient_sets[:, 1:] @ x.T), 0).sum(axis=1)
    assert (100 * hinge + (coefficient_sets[:, 1:] ** 2).sum(axis=1) / 2).argmin() == 0
    assert "not_converged" not in job.finding_codes


@pytest.mark.parametrize("n_classes", [2, 4])
def test_log_loss_matches_scikit_learn_calibration(n_classes):
    frame = make_linear_table(2400, 5, n_classes)
    reference, x = fit_reference(CalibratedClassifierCV(SVC(C=10), ensemble=False), frame, np.arange(400))
    probabilities = (
        run_svm_job(frame[:400], {"C": 10}, kind="fit").predict(frame[400:]).filter(like="p_").to_numpy()
    )
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert log_loss(frame["y"][400:], probabilities) < 1.02 * log_loss(
        frame["y"][400:], reference.predict_proba(x[400:])
    )


def make_triplicated_noise():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(80, 5))).add_prefix("x").assign(y=rng.integers(2, size=80))
    return frame.assign(g=np.arange(80)).loc[np.arange(80).repeat(3)].reset_index(drop=True)


@pytest.mark.parametrize("role", ["group", "time"])
def test_calibration_does_not_train_on_duplicates_of_held_out_rows(role):
    frame, overfitting_params = make_triplicated_noise(), {"C": 100, "gamma": 1}
    grouped = run_svm_job(frame, overfitting_params, kind="fit", **{role: "g"}).predict(frame)["p_1"]
    undeclared = frame.drop(columns="g")
    exact = run_svm_job(undeclared, overfitting_params, kind="fit").predict(frame)["p_1"]
    # Approximate copies are not detected as duplicates, so calibration does learn from them.
    approximate = undeclared.assign(x0=frame["x0"] + 1e-9 * frame.index)
    leaked = run_svm_job(approximate, overfitting_params, kind="fit").predict(frame)["p_1"]
    assert np.abs(exact - 0.5).mean() < 0.25
    assert np.abs(grouped - 0.5).mean() < 0.25 < 0.4 < np.abs(leaked - 0.5).mean()


def test_calibration_folds_respect_time_order_and_bootstrap_duplicates(monkeypatch):
    recorded_folds, original = [], calibration.build_calibration_folds

    def spy(training, rows, y):
        folds = original(training, rows, y)
        recorded_folds.extend(
            (len(rows) < len(training.rows), rows[train_rows], rows[held_out_rows])
            for train_rows, held_out_rows in folds
        )
        return folds

    monkeypatch.setattr(calibration, original.__name__, spy)
    frame = make_linear_table(90, 3, 2)
    run_svm_job(frame.assign(t=np.arange(90)), {}, kind="fit", time="t")
    assert recorded_folds and all(
        train_rows.max() < held_out_rows.min() for _, train_rows, held_out_rows in recorded_folds
    )
    run_svm_job(frame, {}, resampling={"method": "bootstrap", "repeats": 2})
    assert any(has_duplicates for has_duplicates, _, _ in recorded_folds)
    assert not any(set(train_rows) & set(held_out_rows) for _, train_rows, held_out_rows in recorded_folds)


def test_bootstrap_fit_matches_fit_on_repeated_rows():
    frame = make_linear_table(120, 3, mixed=True)
    job = run_svm_job(frame, {}, resampling={"method": "bootstrap", "repeats": 1})
    assert compute_max_difference(job, make_precise_reference(SVR, {}), frame) < 1e-2


def test_kernel_matrix_is_shared_across_c_values(monkeypatch):
    is_square_call, original = [], machines.SvmKernel.compute_matrix
    monkeypatch.setattr(
        machines.SvmKernel,
        original.__name__,
        lambda k, a, b: is_square_call.append(a is b) or original(k, a, b),
    )
    grid = {"C": [0.1, 1, 10], "gamma": [0.1, 1]}
    run_job(
        make_linear_table(80, 3, 2),
        kind="model_selection",
        models=[{"learner": "svm", "grid": grid}],
        outer={"k": 4},
    )
    # For each gamma: six pairs of folds, four folds, and all rows. Then the stored model.
    assert sum(is_square_call) == 2 * (6 + 4 + 1) + 1


def test_reaching_max_iter_reports_not_converged():
    assert (
        "not_converged"
        in run_svm_job(make_linear_table(100, 3, 2), {"max_iter": 3}, kind="fit").finding_codes
    )


def test_plan_accepts_only_linear_kernel_on_million_rows():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=10**6), "y": rng.integers(2, size=10**6)}
    with pytest.raises(InputError, match=r"GB of memory.*linear"):
        plan_job(columns, model={"learner": "svm"})
    assert plan_job(columns, model={"learner": "svm", "params": {"kernel": "linear"}}).seconds < 600


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize("scale", [1e8, 1e30])
def test_linear_kernel_converges_on_huge_unscaled_columns(n_classes, scale):
    """Scaling up the columns is equivalent to raising C, and beyond some C the solution no longer changes."""
    frame = make_linear_table(200, 3, n_classes)
    columns, model = ["x0", "x1", "x2"], {"learner": "svm", "params": {"kernel": "linear", "scale": False}}
    metric = "roc_auc" if n_classes else "rmse"
    moderate, huge = (
        run_job(frame.assign(**frame[columns] * factor), model=model, metrics=[metric], **get_roles(frame))
        for factor in (1e3, scale)
    )
    assert "not_converged" not in huge.finding_codes
    estimates = [job.result["metrics"][metric]["estimate"] for job in (moderate, huge)]
    assert estimates[1] == pytest.approx(estimates[0], rel=1e-3)
