"""Ridge, polynomial regression and the bootstrap of least squares."""

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.workload import (
    Peer,
    PeerInput,
    PeerMeasurement,
    Workload,
    generate_synthetic_table,
    time_call,
    to_table,
)

ALPHAS = np.logspace(-2, 5, 50)
DEGREES = list(range(1, 11))
RESAMPLE_COUNT = 2000


def _compute_max_difference(case: PeerInput, predictions: np.ndarray) -> float:
    return float(np.abs(predictions - case.predictions["predicted"]).max() / case.y.std())


def time_ridge_cv(case: PeerInput) -> PeerMeasurement:
    """RidgeCV tunes by closed-form leave-one-out, its fastest setting, so it may select an adjacent alpha."""
    model = make_pipeline(StandardScaler(), RidgeCV(alphas=ALPHAS))

    def run_workload() -> np.ndarray:
        predictions = cross_val_predict(model, case.x, case.y, cv=case.splits, n_jobs=-1)
        model.fit(case.x, case.y)
        return predictions

    predictions, seconds = time_call(run_workload)
    rmse = np.sqrt(np.mean((predictions - case.y) ** 2))
    return PeerMeasurement(seconds, abs(rmse / case.result["metrics"]["rmse"]["estimate"] - 1))


def time_cvmatrix(case: PeerInput) -> PeerMeasurement:
    """Fold-wise X'X from cvmatrix, one eigendecomposition for all alphas, and each pair of folds fitted once."""
    from cvmatrix.cvmatrix import CVMatrix

    x, y, tests = case.x, case.y, [test for _, test in case.splits]

    def run_workload() -> np.ndarray:
        matrices = CVMatrix(center_X=True, center_Y=True, scale_X=True, scale_Y=False, ddof=0, copy=False)
        matrices.fit(x, y[:, None])

        def predict(rows: np.ndarray) -> np.ndarray:
            (xtx, xty), (x_mean, x_sd, y_mean, _) = matrices.training_XTX_XTY(rows)
            eigenvalues, eigenvectors = np.linalg.eigh(xtx)
            coefficients = eigenvectors @ (eigenvectors.T @ xty / (eigenvalues[:, None] + ALPHAS)) / x_sd.T
            return x[rows] @ coefficients + (y_mean - x_mean @ coefficients)

        def score_fold_pair(i: int, j: int) -> tuple[np.ndarray, np.ndarray]:
            rows = np.concatenate([tests[i], tests[j]])
            errors = np.square(predict(rows) - y[rows, None])
            return errors[: len(tests[i])].sum(axis=0), errors[len(tests[i]) :].sum(axis=0)

        pairs = [(i, j) for i in range(len(tests)) for j in range(i)]
        inner_errors, predictions = np.zeros((len(tests), len(ALPHAS))), np.empty(len(y))
        with threadpool_limits(1), Parallel(n_jobs=-1, prefer="threads") as parallel:
            for (i, j), (errors_i, errors_j) in zip(
                pairs, parallel(delayed(score_fold_pair)(*p) for p in pairs), strict=True
            ):
                inner_errors[j] += errors_i
                inner_errors[i] += errors_j
            outer_predictions = parallel(delayed(predict)(test) for test in tests)
        final_errors = np.zeros(len(ALPHAS))
        for fold, (test, alpha_predictions) in enumerate(zip(tests, outer_predictions, strict=True)):
            predictions[test] = alpha_predictions[:, inner_errors[fold].argmin()]
            final_errors += np.square(alpha_predictions - y[test, None]).sum(axis=0)
        (xtx, xty), _ = matrices.training_XTX_XTY(np.array([], dtype=int))
        np.linalg.solve(xtx + ALPHAS[final_errors.argmin()] * np.eye(len(xtx)), xty)
        return predictions

    predictions, seconds = time_call(run_workload, repeats=3)
    return PeerMeasurement(seconds, _compute_max_difference(case, predictions))


def time_nested_grid_search(case: PeerInput) -> PeerMeasurement:
    model = make_pipeline(
        StandardScaler(), PolynomialFeatures(include_bias=False), LinearRegression(tol=1e-14)
    )
    grid = {"polynomialfeatures__degree": DEGREES}
    search = GridSearchCV(model, grid, scoring="neg_mean_squared_error", cv=LeaveOneOut(), n_jobs=-1)
    differences, seconds, sample = [], 0.0, case.splits[:2]
    for train, test in sample:
        seconds += time_call(lambda rows=train: search.fit(case.x[rows], case.y[rows]))[1]
        differences.append(
            abs(search.predict(case.x[test]) - case.predictions["predicted"][test])[0] / case.y.std()
        )
    search_count = len(case.splits) + 1
    return PeerMeasurement(
        seconds * search_count / len(sample), max(differences), f"{len(sample)} of {search_count} searches"
    )


def time_normal_equations(case: PeerInput) -> PeerMeasurement:
    """Use all cores. The resamples differ from the job's, so standard errors agree only within Monte Carlo error."""
    z = np.column_stack([np.ones(len(case.y)), case.x, case.y])

    def fit_resamples(seed: int, count: int) -> list[np.ndarray]:
        rng, coefficients = np.random.default_rng(seed), []
        for _ in range(count):
            resample = z.take(rng.integers(len(z), size=len(z)), axis=0)
            products = resample.T @ resample
            coefficients.append(np.linalg.solve(products[:-1, :-1], products[:-1, -1]))
        return coefficients

    def run_workload() -> np.ndarray:
        with threadpool_limits(1):
            coefficients = np.vstack(
                Parallel(n_jobs=-1, prefer="threads")(
                    delayed(fit_resamples)(s, RESAMPLE_COUNT // 4) for s in range(4)
                )
            )
        np.quantile(coefficients, [0.025, 0.975], axis=0)
        return coefficients.std(axis=0, ddof=1)[1:]

    errors, seconds = time_call(run_workload, repeats=3)
    job_errors = np.array([coefficient["std_error"] for coefficient in case.result["coefficients"].values()])
    return PeerMeasurement(seconds, float(np.abs(job_errors / errors - 1).max()))


def _generate_sine_table() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(500)
    x = rng.uniform(-3, 3, size=(500, 1))
    return to_table(x, np.sin(x[:, 0]) + 0.3 * rng.normal(size=500))


_LEAVE_ONE_OUT = {"method": "leave_one_out"}

WORKLOADS = [
    Workload(
        "ridge",
        "Ridge, nested 10-fold, 50 alphas, 100,000 x 100",
        lambda: generate_synthetic_table(100_000, 100),
        {"kind": "model_selection", "models": [{"learner": "ridge", "grid": {"alpha": ALPHAS.tolist()}}]},
        [
            Peer("`RidgeCV` in an outer loop", time_ridge_cv, 60, "RMSE, relative", 1e-4),
            Peer("cvmatrix with NumPy", time_cvmatrix, 2, "prediction, in SDs", 1e-8),
        ],
    ),
    Workload(
        "degree",
        "Degree 1-10, nested leave-one-out, 500 rows",
        _generate_sine_table,
        {
            "kind": "model_selection",
            "models": [{"learner": "linear", "grid": {"degree": DEGREES}}],
            "outer": _LEAVE_ONE_OUT,
            "inner": _LEAVE_ONE_OUT,
        },
        [Peer("nested `GridSearchCV`", time_nested_grid_search, 50_000, "prediction, in SDs", 1e-8)],
    ),
    Workload(
        "bootstrap",
        "Bootstrap of OLS coefficients, 2,000 draws, 20,000 x 20",
        lambda: generate_synthetic_table(20_000, 20),
        {"kind": "bootstrap", "model": {"learner": "linear"}, "resamples": RESAMPLE_COUNT, "metrics": []},
        [Peer("a NumPy normal-equations loop", time_normal_equations, 2, "standard error, relative", 0.1)],
    ),
]
