"""Intervals against their published forms, and against simulated truths."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from benchmarks.validity import populations, replications, scenarios
from benchmarks.validity.__main__ import main
from benchmarks.validity.tables import Coverage
from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import TaskData
from engine.evaluation.intervals.adaptive import compute_wilson_interval
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.methods import infer_difference, infer_metric
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.metrics.registry import METRICS
from tests.support.engine import run_job

LINEAR = {"learner": "linear"}


def score_holdout(y, predicted, **roles):
    """Return a fixed model's predictions, scored as one split."""
    n, is_classification = len(y), y.dtype.kind == "i"
    target = ClassificationTarget((0, 1), 1, (1, 5)) if is_classification else RegressionTarget()
    data = TaskData(target, None, y, np.arange(n), **roles)
    predictions = Predictions.from_predicted_values(predicted)
    if is_classification:
        predictions = Predictions.from_probabilities(np.column_stack([1 - predicted, predicted]))
    return ScoredPredictions(
        SamplingDesign(data, np.arange(n), np.zeros(n, int), np.zeros(1, int), np.inf, n), predictions
    )


def compute_interval(scored, name, confidence=0.95):
    return infer_metric(scored, METRICS[name], "adaptive", confidence).interval


def get_width(bounds):
    return bounds[1] - bounds[0]


def make_columns(n=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return {"x": x, "y": x + rng.normal(size=n)}


def compute_mse_width(table, model=LINEAR, **spec):
    return get_width(run_job(table, model=model, features=["x"], **spec).result["metrics"]["mse"]["interval"])


def test_wilson_interval_matches_scipy():
    expected = stats.binomtest(7, 40).proportion_ci(0.9, "wilson")
    assert compute_wilson_interval(7 / 40, 40, stats.norm.ppf(0.95)) == pytest.approx(tuple(expected))


def test_bayle_and_nadeau_bengio_intervals_match_formulas():
    spec = {"model": LINEAR, "resampling": {"k": 5}, "confidence": 0.9}
    job = run_job(make_columns(), interval_method="bayle", **spec)
    losses = (job.predictions().actual - job.predictions().predicted).to_numpy() ** 2
    expected = stats.norm.interval(0.9, losses.mean(), losses.std() / np.sqrt(200))
    assert job.result["metrics"]["mse"]["interval"] == pytest.approx(expected)
    mse = run_job(make_columns(), interval_method="nadeau_bengio", **spec).result["metrics"]["mse"]
    error = np.sqrt((1 / 5 + 1 / 4) * np.var(mse["per_split"], ddof=1))
    assert mse["interval"] == pytest.approx(stats.t.interval(0.9, 4, mse["split_mean"], error))
    assert mse["interval_method"] == "nadeau_bengio"


def test_nadeau_bengio_has_no_rmse_interval_under_leave_one_out():
    spec = {"resampling": {"method": "leave_one_out"}, "interval_method": "nadeau_bengio"}
    metrics = run_job(make_columns(30), model=LINEAR, **spec).result["metrics"]
    assert metrics["rmse"]["interval"] is None and "single test rows" in metrics["rmse"]["reason"]
    assert metrics["mse"]["interval"][0] < metrics["mse"]["estimate"] < metrics["mse"]["interval"][1]


def test_auc_variance_matches_delong():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=80)
    scores = expit(y + rng.normal(size=80)).round(1)
    wins = (np.sign(scores[y == 1][:, None] - scores[y == 0]) + 1) / 2
    variance = wins.mean(axis=1).var() / wins.shape[0] + wins.mean(axis=0).var() / wins.shape[1]
    bounds = infer_metric(score_holdout(y, scores), METRICS["roc_auc"], "bayle", 0.95).interval
    assert bounds == pytest.approx(stats.norm.interval(0.95, wins.mean(), np.sqrt(variance)))


@pytest.mark.parametrize(
    "name", [name for name, metric in METRICS.items() if metric.has_interval and not metric.needs_scales]
)
def test_fixed_model_interval_has_coverage_and_moderate_width(name):
    rng, metric = np.random.default_rng(1), METRICS[name]
    n = 3000 if name == "lift_at_1" else 600  # So that every top holds thirty rows.
    x = rng.normal(size=(100, n))
    if metric.task == "regression":
        y, predicted = 9 + x + rng.normal(size=x.shape), 9.1 + x
    else:
        y, predicted = (rng.random(x.shape) < expit(x - 0.5)).astype(int), expit(1.2 * x - 0.4)
    true = score_holdout(y.ravel(), predicted.ravel()).get_estimate(metric) / (100 if name == "sse" else 1)
    samples = [score_holdout(*sample) for sample in zip(y, predicted, strict=True)]
    low, high = np.transpose([compute_interval(sample, name) for sample in samples])
    assert np.mean((low <= true) & (true <= high)) >= 0.89
    assert np.median(high - low) < 1.4 * 3.92 * np.std([sample.get_estimate(metric) for sample in samples])


def test_perfect_score_interval_has_positive_width():
    y = np.arange(40) % 2
    scored = score_holdout(y, np.where(y, 1 - 1e-9, 1e-9))
    assert compute_interval(scored, "accuracy") == pytest.approx((0.907, 1), abs=0.001)
    assert compute_interval(scored, "roc_auc")[0] < 0.9
    assert compute_interval(scored, "brier")[1] > 0.05 < compute_interval(scored, "log_loss")[1]
    same = infer_difference(scored, scored, METRICS["accuracy"], "adaptive", 0.95)
    assert same.interval[0] < -0.05 and same.p_value == 1


def test_interval_allows_for_rare_class_with_zero_recall():
    y = (np.arange(300) < 10).astype(int)
    scored = score_holdout(y, np.where(np.arange(300) < 298, 0.1, 0.9))
    assert compute_interval(scored, "balanced_accuracy")[1] > 0.65
    assert compute_interval(scored, "mcc")[1] > 0.4


def test_lift_interval_is_wide_for_three_top_rows():
    y = (np.arange(300) < 100).astype(int)
    assert compute_interval(score_holdout(y, np.linspace(0.9, 0.1, 300)), "lift_at_1")[0] < 1


def test_interval_is_unchanged_when_final_fit_metric_is_undefined():
    y = np.arange(40) % 2
    scored = score_holdout(y, np.linspace(0.1, 0.9, 40))
    never_positive = ScoredPredictions(
        replace(scored.design, n_train=30), scored.predictions, score_holdout(y, np.zeros(40)).predictions
    )
    assert compute_interval(never_positive, "precision") == compute_interval(scored, "precision")


def score_with_final_fit(y, tested, final):
    scored = score_holdout(y, tested)
    return ScoredPredictions(
        replace(scored.design, n_train=0.9 * len(y)), scored.predictions, score_holdout(y, final).predictions
    )


def test_interval_covers_final_model_with_more_positive_predictions():
    y = np.arange(400) % 2
    scores = y + np.random.default_rng(0).normal(size=400)
    scored = score_with_final_fit(y, expit(scores - 1), expit(scores))
    assert (
        compute_interval(scored, "recall")[1]
        > stats.norm.cdf(1)
        > scored.get_estimate(METRICS["recall"]) + 0.25
    )


def test_interval_covers_final_model_without_zero_probabilities():
    y = np.arange(400) % 2
    tested = np.where(np.arange(400) < 40, 1.0 - y, np.where(np.arange(400) < 200, y, 0.5))
    assert compute_interval(score_with_final_fit(y, tested, np.full(400, 0.5)), "log_loss")[0] < np.log(2)


def test_r2_of_tiny_test_sets_is_covered_despite_its_bias():
    resampling = {"method": "subsample", "test_fraction": 0.004, "repeats": 300}
    r2 = run_job(make_columns(2000), model=LINEAR, resampling=resampling).result["metrics"]["r2"]
    assert r2["estimate"] < 0.35 and r2["interval"][0] < 0.5 < r2["interval"][1]


def test_duplicates_within_groups_do_not_narrow_interval():
    y, predicted = make_columns(50).values()
    copied = score_holdout(y.repeat(8), predicted.repeat(8), groups=np.arange(400) // 8)
    assert compute_interval(copied, "mae") == pytest.approx(
        compute_interval(score_holdout(y, predicted), "mae")
    )


def test_zero_weight_rows_do_not_narrow_interval():
    y, predicted = make_columns(400).values()
    weighted = score_holdout(y, predicted, weights=np.where(np.arange(400) < 50, 8, 1e-9))
    assert get_width(compute_interval(weighted, "mae")) == pytest.approx(
        get_width(compute_interval(score_holdout(y[:50], predicted[:50]), "mae")), rel=0.06
    )


@pytest.mark.parametrize("roles", [{}, {"group": "g"}])
def test_repeats_do_not_narrow_interval(roles):
    table = make_columns() | {"g": np.arange(200) // 4}
    assert compute_mse_width(table, resampling={"repeats": 8}, **roles) == pytest.approx(
        compute_mse_width(table, **roles), rel=0.05
    )


def test_errors_that_drift_in_time_widen_the_interval():
    table = make_columns(600) | {"t": np.arange(600)}
    table["y"] = table["y"] * np.exp(np.sin(table["t"] / 40)) - table["x"] * (
        np.exp(np.sin(table["t"] / 40)) - 1
    )
    assert compute_mse_width(table, time="t") > 2 * compute_mse_width(table)


def test_interval_widens_only_for_unstable_model():
    table, tree = make_columns(2000), {"learner": "knn", "params": {"n_neighbors": 1}}
    assert 1 < compute_mse_width(table) / compute_mse_width(table, interval_method="bayle") < 1.1
    assert compute_mse_width(table, tree) / compute_mse_width(table, tree, interval_method="bayle") > 1.4


@pytest.mark.parametrize(
    ("extra", "spec", "expected_message"),
    [
        ({"g": np.arange(200) % 6}, {"group": "g"}, "only 6 groups"),
        ({"w": np.where(np.arange(200) < 5, 1000, 1)}, {"weight": "w"}, "count as about 5"),
        ({"g": np.maximum(np.arange(200) - 160, 0)}, {"group": "g"}, "more groups of similar size"),
        ({"y": np.append(make_columns()["y"][1:], 80)}, {}, "outweigh all the rest"),
        ({}, {}, None),
    ],
)
def test_unreliable_interval_is_reported(extra, spec, expected_message):
    findings = run_job(make_columns() | extra, model=LINEAR, **spec).result["findings"]
    messages = [finding["message"] for finding in findings if finding["code"] == "unreliable_interval"]
    assert [expected_message in message for message in messages] == [True] * bool(expected_message)


def test_adaptive_interval_covers_where_bayle_undercovers():
    scenario = next(scenario for scenario in scenarios.SIMULATED if scenario.name == "Linear, 100 x 20")
    coverages = Coverage.from_replications(
        np.array([replications.replicate_coverage(scenario, seed)[0] for seed in range(120)])
    ).rates
    assert coverages[0] >= 0.93 > coverages[2]


def test_adaptive_interval_covers_wages_where_published_intervals_undercover():
    scenario = scenarios.build_real_scenario(populations.WAGES, "ridge")
    coverage = Coverage.from_replications(
        np.array([replications.replicate_coverage(scenario, seed)[0] for seed in range(100)])
    )
    assert coverage.rates[0] >= 0.85 > 0.75 > coverage.rates[1:].max() and coverage.open_fraction < 0.05


def test_validity_benchmark_prints_all_sections(capsys):
    main(["--only", "Linear, t(4)", "--replications", "3", "--processes", "1"])
    printed = capsys.readouterr().out
    assert all(title in printed for title in ("### Regression", "## Comparisons", "## Permutation tests"))


def test_brier_interval_after_one_confident_error_is_no_wider_than_for_a_rare_event():
    y = np.arange(200) % 2
    probabilities = np.where(y, 0.999, 0.001)
    probabilities[0] = 0.999
    job = run_job({"y": y, "p": probabilities}, kind="score", predictions=["p"], metrics=["brier"])
    high = job.result["models"][0]["metrics"]["brier"]["interval"][1]
    assert high == pytest.approx(stats.binomtest(1, 200).proportion_ci(method="wilson").high, rel=0.05)
