import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from engine.errors import InputError
from engine.resampling.schemes import create_rng
from engine.resampling.subsets import build_subset_splits
from tests.support.engine import plan_job, run_job, to_table

RIDGE = {"learner": "ridge"}


def make_linear_table(n=100, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    return {f"x{index}": x[:, index] for index in range(4)} | {"y": x.sum(axis=1) + rng.normal(size=n)}


def run_learning_curve(columns, **spec):
    return run_job(columns, **{"kind": "learning_curve", "model": RIDGE} | spec)


def get_training_sets(columns, **spec):
    """Return the outer splits, and the (train, test) rows that are fitted at each size."""
    table = to_table(columns)
    job = plan_job(table, **{"kind": "learning_curve", "model": {"learner": "constant"}} | spec)
    resolved_spec, outer = job.spec, job.outer.first_repeat
    subset_splits = build_subset_splits(
        job.data, outer, resolved_spec.sizes, bool(resolved_spec.resampling.shuffle), create_rng(0, 4)
    )
    pairs = [
        (subset_splits.get_training_rows(index), subset_splits.get_test_rows(index))
        for index in range(len(subset_splits))
    ]
    return outer, dict(zip(resolved_spec.sizes, zip(*[iter(pairs)] * len(outer), strict=True), strict=True))


@pytest.mark.parametrize(("learner", "reference"), [("ridge", Ridge()), ("knn", KNeighborsRegressor())])
def test_points_match_sklearn_refits_on_each_subset(learner, reference):
    columns, spec = make_linear_table(), {"sizes": [12, 0.5, 1], "resampling": {"k": 4}}
    job = run_learning_curve(columns, model={"learner": learner}, metrics=["mse", "mae"], **spec)
    x, y = np.column_stack(list(columns.values())[:4]), columns["y"]
    assert [point["n_rows"] for point in job.result["points"]] == job.spec["sizes"] == [12, 38, 75]
    for point, splits in zip(
        job.result["points"], get_training_sets(columns, **spec)[1].values(), strict=True
    ):
        training_errors, held_out = [], []
        for train, test in splits:
            errors = make_pipeline(StandardScaler(), reference).fit(x[train], y[train]).predict(x) - y
            training_errors.append(np.mean(errors[train] ** 2))
            held_out += list(errors[test])
        assert (point["train"], point["validation"]) == pytest.approx(
            (np.mean(training_errors), np.mean(np.square(held_out)))
        )
        assert point["other_metrics"]["mae"]["validation"] == pytest.approx(np.mean(np.abs(held_out)))
        assert point["interval"][0] < point["validation"] < point["interval"][1]


def test_default_curve_ends_at_cross_validation_without_refits():
    columns, spec = make_linear_table(200), {"resampling": {"k": 5, "repeats": 2}}
    job = run_learning_curve(columns, **spec)
    first, *_, last = job.result["points"]
    assert len(job.result["points"]) == 8 and job.refit_count == 0
    assert first["train"] < last["train"] < last["validation"] < first["validation"]
    assert last["validation"] == pytest.approx(
        run_job(columns, model=RIDGE, **spec).result["metrics"]["rmse"]["estimate"]
    )


METHODS = [{"k": 3}, {"k": 4, "shuffle": False}, {"method": "holdout"}, {"method": "leave_one_out"}]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(24, 60), st.sampled_from(METHODS), st.booleans(), st.booleans())
def test_subsets_are_nested_and_do_not_divide_groups(seed, n, resampling, is_grouped, has_classes):
    columns = make_linear_table(n, seed) | {"g": np.random.default_rng(seed).permutation(n) // 3}
    columns |= {"y": columns["y"] > 0} if has_classes else {}
    outer, by_size = get_training_sets(columns, resampling=resampling, **{"group": "g"} if is_grouped else {})
    for index in range(len(outer)):
        smaller = set()
        for size, splits in by_size.items():
            train, test = splits[index]
            assert smaller <= set(train) <= set(outer.get_training_rows(index))
            assert set(test) == set(outer.get_test_rows(index))
            assert abs(len(train) - size) <= is_grouped
            assert not is_grouped or np.isin(columns["g"], columns["g"][train]).sum() == len(train)
            smaller = set(train)


def test_small_subsets_are_stratified_and_disjoint():
    _, by_size = get_training_sets(
        make_linear_table(200) | {"y": np.arange(200) < 40}, sizes=[5, 20, 50], resampling={"k": 5}
    )
    for size, splits in by_size.items():
        assert [np.count_nonzero(train < 40) for train, _ in splits] == [size // 5] * 5
    assert len({row for train, _ in by_size[20] for row in train}) == 100


def test_time_subsets_use_latest_times():
    times = np.random.default_rng(0).permutation(120) // 3
    _, by_size = get_training_sets(make_linear_table(120) | {"t": times}, time="t", sizes=[9, 60])
    for size, splits in by_size.items():
        for train, test in splits:
            start = times[test].min()
            assert sorted(times[train]) == list(np.repeat(np.arange(start - size // 3, start), 3))


def test_classifier_is_tuned_inside_each_subset():
    columns = make_linear_table() | {"y": make_linear_table()["y"] > 0}
    model = {"learner": "logistic", "grid": {"C": [1e-4, 1]}}
    job = run_learning_curve(
        columns,
        model=model,
        sizes=[20, 60],
        resampling={"k": 3},
        threshold={"metric": "f1"},
        metrics=["brier", "f1"],
    )
    assert job.spec["inner"]["method"] == "kfold"
    assert (
        job.result["points"][1]["validation"] < 0.17
        and job.result["points"][1]["other_metrics"]["f1"]["train"] > 0.75
    )


def test_subset_has_at_least_two_groups():
    columns = make_linear_table() | {"g": np.arange(100) // 10}
    job = run_learning_curve(columns, model=RIDGE | {"grid": {"alpha": [1, 10]}}, group="g", sizes=[3])
    assert job.result["points"][0]["n_rows"] == 20


def test_subsets_exclude_test_rows_when_folds_divide_a_time():
    columns = make_linear_table() | {"t": np.arange(100) // 4, "part": np.arange(100) % 2}
    outer, by_size = get_training_sets(
        columns, time="t", resampling={"method": "predefined", "column": "part"}
    )
    for index, (train, test) in enumerate(by_size[50]):
        assert list(train) == list(outer.get_training_rows(index)) and not set(train) & set(test)


def test_default_sizes_start_at_model_minimum():
    spec = plan_job(
        make_linear_table(), kind="learning_curve", model={"learner": "knn", "params": {"n_neighbors": 30}}
    ).spec
    assert 30 <= spec.sizes[0] < 45 and spec.sizes[-1] == 90


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"sizes": [91]}, "sizes: .* <= 90 .*got 91"),
        ({"sizes": [2.5]}, "sizes: .*got 2.5"),
        ({"sizes": [3], "model": {"learner": "knn"}}, "n_neighbors is 5.*smallest of `sizes` is 3"),
        ({"resampling": {"method": "bootstrap"}}, "without replacement"),
    ],
)
def test_plan_rejects_invalid_spec(spec, message):
    with pytest.raises(InputError, match=message):
        plan_job(make_linear_table(), **{"kind": "learning_curve", "model": RIDGE} | spec)


@pytest.mark.parametrize("metric", ["mae", "r2"])
def test_gain_is_positive_where_the_largest_size_is_better(metric):
    *earlier, last = run_learning_curve(make_linear_table(), sizes=[8, 85, 1], metrics=[metric]).result[
        "points"
    ]
    sign = 1 if metric == "r2" else -1
    for point in earlier:
        assert point["gain"]["estimate"] == pytest.approx(sign * (last["validation"] - point["validation"]))
    assert "gain" not in last and earlier[0]["gain"]["interval"][0] > 0
    low, high = earlier[1]["gain"]["interval"]
    assert low < 0 < high and high - low < np.ptp(last["interval"]) / 2
