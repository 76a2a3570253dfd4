from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from engine import jobs
from engine.errors import InputError
from engine.job_types.permutation_test import permutation
from engine.job_types.permutation_test.permutation import TargetPermuter
from engine.limits import Limits
from engine.planning.roles import prepare_data
from engine.resampling.schemes import create_rng
from engine.resampling.shuffles import generate_permutations
from engine.runtime import parallel
from tests.support.engine import plan_job, run_job, to_table

RIDGE = {"learner": "ridge"}


def run_permutation_test(columns, **spec):
    return run_job(columns, **{"kind": "permutation_test", "model": RIDGE, "resampling": {"k": 4}} | spec)


def make_weak_signal_table(seed=0, n=48):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    return {"a": a, "b": b, "y": 0.25 * a + rng.normal(size=n)}


def permute_targets(y, count):
    return y[generate_permutations(create_rng(0, 3).randint(0, 2**62, count, dtype=np.int64), [0, len(y)])]


def build_permuter(columns, **spec):
    data = prepare_data(
        plan_job(columns, kind="permutation_test", model=RIDGE, **spec).spec, to_table(columns), {}
    ).data
    return data, TargetPermuter.from_data(data)


def test_permutations_are_uniform_and_stay_within_ranges():
    orders = generate_permutations(np.arange(7200), [0, 3, 4, 7])
    assert (np.sort(orders[:, :3]) == [0, 1, 2]).all() and (orders[:, 3] == 3).all()
    counts = Counter(map(tuple, orders))
    assert len(counts) == 36 and stats.chisquare(list(counts.values())).pvalue > 0.001


def test_p_value_matches_sklearn_refits():
    columns = make_weak_signal_table()
    job = run_permutation_test(columns, permutations=15)
    x, model = np.column_stack([columns["a"], columns["b"]]), make_pipeline(StandardScaler(), Ridge())
    observed, *others = (
        np.sqrt(np.mean((cross_val_predict(model, x, y, cv=job.splits) - y) ** 2))
        for y in (columns["y"], *permute_targets(columns["y"], 15))
    )
    assert job.result["observed"] == pytest.approx(observed)
    assert job.result["chance"] == pytest.approx(np.mean(others))
    assert job.result["p_value"] == (1 + sum(other <= observed for other in others)) / 16
    assert sum(job.result["histogram"]["counts"]) == 15
    assert job.refit_count == 0


def test_tuning_is_repeated_for_each_permutation():
    columns, alphas = make_weak_signal_table(), [0.1, 300.0]
    job = run_permutation_test(
        columns, model=RIDGE | {"grid": {"alpha": alphas}}, metrics=["mse"], permutations=3
    )
    x, folds = np.column_stack([columns["a"], columns["b"]]), job.predictions()["split"].to_numpy()

    def compute_nested_mse(y):
        errors = []
        for train, test in job.splits:
            model, inner = make_pipeline(StandardScaler(), Ridge()), PredefinedSplit(folds[train])
            search = GridSearchCV(model, {"ridge__alpha": alphas}, scoring="neg_mean_squared_error", cv=inner)
            errors += list(search.fit(x[train], y[train]).predict(x[test]) - y[test])
        return np.mean(np.square(errors))

    assert job.result["chance"] == pytest.approx(
        np.mean([compute_nested_mse(y) for y in permute_targets(columns["y"], 3)])
    )


@pytest.mark.parametrize(
    "resampling", [{"k": 3, "repeats": 2}, {"method": "holdout"}, {"method": "subsample"}]
)
@pytest.mark.parametrize("weight", [None, "w"])
def test_multi_target_fast_path_equals_refitting(resampling, weight, monkeypatch):
    rng = np.random.default_rng(1)
    columns = make_weak_signal_table() | {"c": rng.choice(["p", "q", "r"], 48), "g": np.arange(48) // 4}
    if weight:
        columns["w"] = rng.uniform(0.1, 5, 48)
    else:
        columns["b"][::7] = np.nan
    spec = {
        "group": "g",
        "weight": weight,
        "resampling": resampling,
        "metrics": ["r2", "sse", "mae", "median_absolute_error"],
        "permutations": 9,
    }
    with monkeypatch.context() as patch:
        patch.setattr(permutation, "_score_by_refitting", None)
        fast = run_permutation_test(columns, **spec).result
    monkeypatch.setattr("engine.fitting.evaluator.Evaluator.predict_targets", lambda *_: None)
    refitted = run_permutation_test(columns, **spec).result
    for actual, expected in [
        (fast, refitted),
        *zip(*(r["other_metrics"].values() for r in (fast, refitted)), strict=True),
    ]:
        assert (actual["chance"], actual["p_value"]) == pytest.approx(
            (expected["chance"], expected["p_value"])
        )


def test_p_values_are_uniform_under_null_hypothesis():
    noise = [
        make_weak_signal_table(seed, 24) | {"y": np.random.default_rng([seed, 1]).normal(size=24)}
        for seed in range(80)
    ]
    p_values = [
        run_permutation_test(columns, permutations=99, seed=seed).result["p_value"]
        for seed, columns in enumerate(noise)
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_folds_are_independent_of_labels():
    columns, spec = make_weak_signal_table(), {"model": {"learner": "naive_bayes"}, "permutations": 1}
    first, second = (run_permutation_test(columns | {"y": columns[name] > 0}, **spec) for name in "ab")
    assert first.spec["resampling"]["stratify"] is False
    assert [list(test) for _, test in first.splits] == [list(test) for _, test in second.splits]


def test_ties_count_against_the_model():
    result = run_permutation_test(
        make_weak_signal_table(),
        model={"learner": "constant"},
        resampling={"method": "leave_one_out"},
        permutations=19,
    )
    assert result.result["p_value"] == 1


def test_targets_are_permuted_within_or_between_groups():
    group = np.tile(np.arange(8), 6)
    _, within = build_permuter(make_weak_signal_table() | {"g": group}, group="g")
    sources = within.get_source_rows(np.arange(5))
    assert within.permuted == "within groups" and (group[sources] == group).all()
    assert (np.sort(sources) == np.arange(48)).all() and (sources != np.arange(48)).mean() > 0.7
    _, between = build_permuter(make_weak_signal_table() | {"g": group, "y": group * 1.5}, group="g")
    moved = group[between.get_source_rows(np.arange(5))]
    assert between.permuted == "whole groups" and (moved == moved[:, group]).all()
    assert (np.sort(moved[:, :8]) == np.arange(8)).all() and (moved != group).any()


def test_between_group_effect_alone_is_not_significant():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(12), 5)
    level = rng.normal(size=12)[group]
    columns = {"g": group, "a": level, "y": level + 0.3 * rng.normal(size=60)}
    assert run_permutation_test(columns, group="g", permutations=99).result["p_value"] > 0.5


def test_variance_weights_do_not_cause_false_positives():
    p_values = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        exposure = rng.choice([1.0, 100.0], 48)
        columns = make_weak_signal_table(seed + 10) | {
            "w": exposure,
            "y": rng.normal(size=48) / np.sqrt(exposure),
        }
        p_values.append(run_permutation_test(columns, weight="w", permutations=19).result["p_value"])
    assert np.mean(p_values) > 0.25


def test_nearly_constant_group_targets_are_reported():
    group = np.repeat(np.arange(12), 4)
    y = group % 2
    y[0] = 1
    job = run_permutation_test(
        make_weak_signal_table() | {"g": group, "y": y},
        group="g",
        model={"learner": "naive_bayes"},
        permutations=9,
    )
    assert "targets_barely_shuffled" in job.finding_codes


def test_undefined_metric_has_no_p_value():
    columns = make_weak_signal_table() | {"y": np.arange(48) < 5}
    result = run_permutation_test(
        columns, model={"learner": "constant"}, metrics=["precision"], permutations=3
    ).result
    assert (
        result["observed"] is None and result["p_value"] is None and "predicted positive" in result["reason"]
    )


def test_result_is_independent_of_thread_count_and_progress_completes():
    table = to_table(make_weak_signal_table())
    spec = plan_job(
        table,
        kind="permutation_test",
        model={"learner": "lasso", "grid": {"alpha": [0.1, 1]}},
        permutations=30,
    ).spec
    results, steps = [], []
    for threads in (1, 3):
        with parallel.use_resources(threads):
            results.append(jobs.run(spec, table, lambda done, total: steps.append(done / total)).result)
    assert results[0].chance == pytest.approx(results[1].chance) and results[0].p_value == results[1].p_value
    assert 0.8 < steps[-2] < steps[-1] == 1


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"time": "b"}, "time: .*cannot be shuffled"),
        ({"resampling": {"stratify": True}}, "resampling.stratify"),
        ({"metrics": ["mean_error"]}, "neither minimised nor maximised"),
        ({"metrics": []}, "at least one"),
        ({"permutations": 10**6}, "max_resamples"),
        ({"limits": replace(Limits(), max_fits=5000)}, "max_fits"),
    ],
)
def test_plan_rejects_invalid_spec(spec, message):
    with pytest.raises(InputError, match=message):
        plan_job(make_weak_signal_table(), kind="permutation_test", model=RIDGE, **spec)
