"""The least-squares fast path must equal a refit, and must not fall back to refitting."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import run_job
from tests.support.naive import predict_least_squares

KFOLD, LEAVE_ONE_OUT = {"k": 5}, {"method": "leave_one_out"}
RESAMPLINGS = {
    "kfold": {"resampling": KFOLD},
    "leave one out": {"resampling": LEAVE_ONE_OUT},
    "leave one group out": {"resampling": LEAVE_ONE_OUT, "group": "g"},
    "holdout": {"resampling": {"method": "holdout"}},
    "bootstrap": {"resampling": {"method": "bootstrap", "repeats": 1}},
    "time": {"resampling": {"k": 2, "gap": 1}, "time": "t"},
}
MODELS = {
    "linear": ("linear", {}),
    "quadratic": ("linear", {"degree": 2}),
    "ridge": ("ridge", {"alpha": 3.0, "scale": True}),
    "unscaled": ("ridge", {"alpha": 3.0, "scale": False, "impute": "mean"}),
    "quadratic ridge": ("ridge", {"alpha": 0.5, "scale": True, "degree": 2}),
    "first two": ("ridge", {"alpha": 0.1, "scale": True, "first_features": 2}),
}


def make_numeric_table(n_rows=80, n_columns=3, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_columns)) * np.geomspace(1, 20, n_columns) + 3
    table = pd.DataFrame(x).add_prefix("x")
    return table.assign(y=x @ np.geomspace(1, 0.05, n_columns) + noise * rng.normal(size=n_rows))


def make_mixed_table(n_rows=120, seed=0, has_missing=True):
    rng = np.random.default_rng(seed)
    table = make_numeric_table(n_rows, seed=seed)
    table.insert(1, "soil", rng.choice(["clay", "loam", "sand", None], n_rows))
    table["y"] += 2.0 * (table["soil"] == "clay")
    if has_missing:
        for name in ("x0", "x2"):
            table.loc[rng.random(n_rows) < 0.2, name] = np.nan
    return table.assign(
        w=rng.uniform(0.2, 3, n_rows), g=rng.integers(0, 40, n_rows), t=np.arange(n_rows) // 2
    )


def compute_refit_difference(table, learner, params, max_splits=25, **spec):
    features = [name for name in table if name not in ("y", "w", "g", "t")]
    job = run_job(
        table, model={"learner": learner, "params": params}, features=features, metrics=["mse"], **spec
    )
    predicted = job.predictions().set_index("row")["predicted"]
    table = table if "weight" in spec else table.drop(columns="w", errors="ignore")
    differences = [
        np.abs(
            predicted[test] - predict_least_squares(table, train, test, weight=spec.get("weight"), **params)
        ).max()
        for train, test in job.splits[:max_splits]
    ]
    return max(differences) / table["y"].std(), job


@pytest.mark.parametrize("resampling", RESAMPLINGS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("has_missing", "weight"), [(True, {"weight": "w"}), (True, {}), (False, {})])
def test_fast_path_matches_refit_on_mixed_tables(resampling, model, has_missing, weight):
    difference, job = compute_refit_difference(
        make_mixed_table(has_missing=has_missing),
        *MODELS[model],
        max_splits=6,
        **RESAMPLINGS[resampling],
        **weight,
    )
    assert difference < 1e-8
    assert job.refit_count == 0


@pytest.mark.parametrize("resampling", [KFOLD, LEAVE_ONE_OUT])
@pytest.mark.parametrize("model", ["linear", "ridge"])
def test_rare_levels_are_pooled_within_each_training_set(resampling, model):
    table = make_mixed_table(200)
    table["soil"] = [f"s{code:02}" for code in np.random.default_rng(1).geometric(0.12, 200)]
    difference, job = compute_refit_difference(table, *MODELS[model], resampling=resampling)
    assert difference < 1e-8
    assert job.refit_count == 0


@pytest.mark.parametrize("has_biased_subsample", [False, True])
def test_imputation_uses_exact_weighted_median_on_long_columns(has_biased_subsample):
    table = make_mixed_table(120_000).drop(columns=["soil", "g", "t"])
    table.loc[::12, "x0"] += 50 * has_biased_subsample
    difference, job = compute_refit_difference(
        table, "linear", {}, max_splits=1, resampling={"k": 2}, weight="w"
    )
    assert difference < 1e-8
    probe = pd.concat([table, table[:1].assign(x0=np.nan)], ignore_index=True)
    expected = predict_least_squares(probe, np.arange(120_000), [120_000], weight="w")
    assert job.predict(probe[-1:]).iloc[0, 0] == pytest.approx(expected[0], rel=1e-9)


def make_outlier_table(column):
    table = make_numeric_table()
    table.loc[3, column] = 1e9
    return table


def make_large_mean_table():
    return make_numeric_table().assign(x0=lambda table: table["x0"] + 1e9)


def make_collinear_table():
    table = make_numeric_table()
    return table.assign(x1=table["x0"] + 1e-7 * np.random.default_rng(1).normal(size=len(table)))


def make_high_leverage_table():
    table = make_numeric_table().assign(x1=lambda table: 1e-6 * table["x1"])
    table.loc[2, "x1"] = 1.0
    return table


ILL_CONDITIONED_TABLES = {
    "outlier in the target": lambda: make_outlier_table("y"),
    "mean of 1e9": make_large_mean_table,
    "columns 1e-7 apart": make_collinear_table,
    "tiny noise": lambda: make_numeric_table(noise=1e-9),
    "constant column": lambda: make_numeric_table().assign(x1=0.1),
    "more columns than rows": lambda: make_numeric_table(20, 50),
}


@pytest.mark.parametrize("case", ILL_CONDITIONED_TABLES)
@pytest.mark.parametrize("resampling", [KFOLD, LEAVE_ONE_OUT], ids=["kfold", "leave one out"])
@pytest.mark.parametrize("model", ["linear", "ridge", "unscaled"])
def test_fast_path_matches_refit_on_ill_conditioned_tables(case, resampling, model):
    assert (
        compute_refit_difference(ILL_CONDITIONED_TABLES[case](), *MODELS[model], resampling=resampling)[0]
        < 1e-8
    )


@pytest.mark.parametrize(
    "table", [make_outlier_table("x0"), make_high_leverage_table()], ids=["outlier", "leverage near one"]
)
@pytest.mark.parametrize("resampling", [KFOLD, LEAVE_ONE_OUT], ids=["kfold", "leave one out"])
@pytest.mark.parametrize("model", ["linear", "ridge", "unscaled"])
def test_fast_path_matches_refit_with_extreme_row(table, resampling, model):
    """The extreme row's prediction is so large that a double cannot hold it to 1e-8 of the target's SD."""
    learner, params = MODELS[model]
    job = run_job(table, model={"learner": learner, "params": params}, resampling=resampling)
    predicted = job.predictions()["predicted"]
    for train, test in job.splits[:10]:
        expected = predict_least_squares(table, train, test, **params)
        np.testing.assert_allclose(predicted[test], expected, rtol=1e-10, atol=1e-8 * table["y"].std())


@pytest.mark.parametrize("resampling", [KFOLD, LEAVE_ONE_OUT], ids=["kfold", "leave one out"])
def test_fast_path_matches_refit_at_high_degree(resampling):
    rng = np.random.default_rng(0)
    x = rng.uniform(2000, 2020, 150)
    table = pd.DataFrame({"x": x, "y": np.sin(x / 2) + rng.normal(size=150)})
    assert compute_refit_difference(table, "linear", {"degree": 12}, resampling=resampling)[0] < 1e-8


def predict_nested_reference(table, splits, grid, fixed, weight=None):
    """Return each outer split's predictions, from the candidate with the minimum error on the other folds."""
    y, weights = table["y"].to_numpy(), table[weight].to_numpy() if weight else np.ones(len(table))
    predictions = np.empty(len(y))
    for train, test in splits:
        inner = [(np.setdiff1d(train, other), other) for _, other in splits if other[0] != test[0]]
        errors = [
            sum(
                weights[b]
                @ (predict_least_squares(table, a, b, weight=weight, **fixed, **params) - y[b]) ** 2
                for a, b in inner
            )
            for params in grid
        ]
        predictions[test] = predict_least_squares(
            table, train, test, weight=weight, **fixed, **grid[np.argmin(errors)]
        )
    return predictions


@pytest.mark.parametrize(
    ("table", "weight", "outer"),
    [
        (make_mixed_table().drop(columns=["g", "t"]), "w", {"k": 4}),
        (make_numeric_table(noise=1e-7), None, {"k": 4}),
        (make_numeric_table(9), None, LEAVE_ONE_OUT),
    ],
    ids=["mixed", "tiny noise", "leave one out"],
)
@pytest.mark.parametrize("scale", [True, False])
def test_nested_ridge_matches_reference(table, weight, outer, scale):
    alphas = [1e-6, 0.1, 3.0, 10.0, 30.0]
    model = {"learner": "ridge", "params": {"scale": scale}, "grid": {"alpha": alphas}}
    job = run_job(table, kind="model_selection", models=[model], outer=outer, weight=weight)
    expected = predict_nested_reference(
        table, job.splits, [{"alpha": alpha} for alpha in alphas], {"scale": scale}, weight
    )
    assert np.abs(job.predictions()["predicted"] - expected).max() < 1e-8 * table["y"].std()
    assert job.refit_count == 0


@pytest.mark.parametrize("has_missing", [False, True])
def test_nested_leave_one_out_selects_reference_degree(has_missing):
    rng = np.random.default_rng(3)
    x = rng.uniform(-2, 2, 36)
    table = pd.DataFrame({"x": x, "y": 0.2 * x**2 + rng.normal(size=36), "w": rng.uniform(1, 2, 36)})
    table.loc[[4, 9] if has_missing else [], "x"] = np.nan
    model = {"learner": "linear", "grid": {"degree": [1, 2]}}
    job = run_job(
        table, kind="model_selection", models=[model], outer=LEAVE_ONE_OUT, inner=LEAVE_ONE_OUT, weight="w"
    )
    for train, test in job.splits[:4]:
        errors = [
            sum(
                table["w"][row]
                * (
                    predict_least_squares(table, train[train != row], [row], weight="w", degree=d)[0]
                    - table["y"][row]
                )
                ** 2
                for row in train
            )
            for d in (1, 2)
        ]
        assert job.result["outer_splits"][test[0]]["params"]["degree"] == 1 + np.argmin(errors)
    assert {split["params"]["degree"] for split in job.result["outer_splits"]} == {1, 2}
    assert job.refit_count == 0


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(0, 10**6),
    st.sampled_from(sorted(MODELS)),
    st.sampled_from(sorted(RESAMPLINGS)),
    st.integers(130, 300),
)
def test_fast_path_matches_refit_on_random_mixed_tables(seed, model, resampling, n_rows):
    table = make_mixed_table(n_rows, seed)
    assert (
        compute_refit_difference(
            table, *MODELS[model], max_splits=3, weight="w", seed=seed, **RESAMPLINGS[resampling]
        )[0]
        < 1e-8
    )
