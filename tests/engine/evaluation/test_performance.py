"""A job's reported performance, checked against its stored predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import GroundTruth
from engine.errors import InputError
from engine.metrics.registry import METRICS
from tests.support.engine import plan_job, run_job

LINEAR, LOGISTIC = {"learner": "linear"}, {"learner": "logistic"}
LEAVE_ONE_OUT = {"method": "leave_one_out"}


def make_columns(n=200, bin_edges=(), seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    y = x + rng.normal(size=n)
    return {"x": x, "y": np.digitize(y, bin_edges) if bin_edges else y}


def find_nulls_without_reason(value, path=""):
    if isinstance(value, list):
        return [null_path for item in value for null_path in find_nulls_without_reason(item, path)]
    if not isinstance(value, dict):
        return []
    nulls = [key for key, item in value.items() if item is None or (isinstance(item, list) and None in item)]
    null_paths = [] if value.get("reason") else [f"{path}.{key}" for key in nulls]
    return null_paths + [
        null_path
        for key, item in value.items()
        for null_path in find_nulls_without_reason(item, f"{path}.{key}")
    ]


def test_losses_pool_and_auc_averages_over_splits():
    job = run_job(make_columns(bin_edges=[0.8]), model=LOGISTIC)
    rows, metrics = job.predictions(), job.result["metrics"]
    folds = [fold for _, fold in rows.groupby("split")]
    f1 = [sk.f1_score(fold.actual, fold.predicted) for fold in folds]
    assert metrics["f1"]["estimate"] == pytest.approx(sk.f1_score(rows.actual, rows.predicted))
    assert metrics["f1"]["per_split"] == pytest.approx(f1)
    assert metrics["f1"]["split_mean"] == pytest.approx(np.mean(f1))
    assert metrics["average_precision"]["estimate"] == pytest.approx(
        sk.average_precision_score(rows.actual, rows.p_1)
    )
    areas = [sk.roc_auc_score(fold.actual, fold.p_1) for fold in folds]
    assert metrics["roc_auc"]["estimate"] == pytest.approx(np.mean(areas))
    assert metrics["roc_auc"]["baseline"] == 0.5


def test_estimate_pools_within_repeats_then_averages():
    columns = make_columns(60)
    x, y = columns["x"], columns["y"]
    job = run_job(columns, model=LINEAR, resampling={"k": 3, "repeats": 2})
    errors = [np.polyval(np.polyfit(x[train], y[train], 1), x[test]) - y[test] for train, test in job.splits]
    totals = np.array([np.sum(np.concatenate(errors[first : first + 3]) ** 2) for first in (0, 3)])
    metrics = job.result["metrics"]
    assert metrics["rmse"]["estimate"] == pytest.approx(np.sqrt(totals / 60).mean())
    assert metrics["sse"]["estimate"] == pytest.approx(totals.mean())
    assert metrics["sse"]["interval"] == pytest.approx(np.multiply(metrics["mse"]["interval"], 60))
    assert metrics["mse"]["train"] == pytest.approx(np.mean((np.polyval(np.polyfit(x, y, 1), x) - y) ** 2))


def test_batched_split_scoring_matches_unbatched(monkeypatch):
    spec = {"model": LOGISTIC, "resampling": {"repeats": 2}}
    unbatched = run_job(make_columns(bin_edges=[-1, 1]), **spec).result["metrics"]
    monkeypatch.setattr("engine.evaluation.intervals.scored_predictions.BATCH_ELEMENT_COUNT", 27)
    for name, metric in run_job(make_columns(bin_edges=[-1, 1]), **spec).result["metrics"].items():
        for field in "estimate", "per_split", "interval":
            assert metric[field] == pytest.approx(unbatched[name][field])


def test_class_tables_match_scikit_learn():
    weights = np.tile([0.5, 1.5], 100)
    job = run_job(make_columns(bin_edges=[-1, 1]) | {"w": weights}, model=LOGISTIC, weight="w")
    rows = job.predictions()
    scored = {"y_true": rows.actual, "y_pred": rows.predicted, "sample_weight": weights[rows.row]}
    np.testing.assert_allclose(job.result["confusion_matrix"]["counts"], sk.confusion_matrix(**scored))
    per_class = pd.DataFrame(job.result["per_class"])[["precision", "recall", "f1", "support"]]
    np.testing.assert_allclose(per_class.T, sk.precision_recall_fscore_support(**scored))
    curves = job.result["curves"]
    assert [item["label"] for item in curves["per_class"]] == [0, 1, 2]
    area = sk.roc_auc_score(
        rows.actual, rows[["p_0", "p_1", "p_2"]], multi_class="ovr", sample_weight=weights[rows.row]
    )
    assert sk.auc(curves["roc"]["false_positive_rate"], curves["roc"]["true_positive_rate"]) == pytest.approx(
        area, abs=0.01
    )


@pytest.mark.parametrize("n", [60, 6000])
def test_curve_points_match_their_thresholds(n):
    names = ["brier", "calibration_slope", "calibration_intercept", "lift_at_10"]
    job = run_job(make_columns(n, [0.5]), model=LOGISTIC, metrics=names)
    rows, curves, metrics = job.predictions(), job.result["curves"], job.result["metrics"]
    actual, roc, precision_recall = rows.actual.to_numpy() == 1, curves["roc"], curves["precision_recall"]
    is_predicted_positive = rows.p_1.to_numpy() >= np.array(roc["thresholds"])[:, None]
    assert roc["true_positive_rate"] == pytest.approx(is_predicted_positive[:, actual].mean(axis=1))
    assert roc["false_positive_rate"] == pytest.approx(is_predicted_positive[:, ~actual].mean(axis=1))
    assert (roc["false_positive_rate"][-1], roc["true_positive_rate"][-1]) == (1, 1)
    is_predicted_positive = rows.p_1.to_numpy() >= np.array(precision_recall["thresholds"])[:, None]
    assert precision_recall["precision"] == pytest.approx(
        is_predicted_positive[:, actual].sum(axis=1) / is_predicted_positive.sum(axis=1)
    )
    assert len(roc["thresholds"]) <= 101 >= len(precision_recall["recall"])
    deciles = rows.groupby(pd.qcut(rows.p_1, 10), observed=True)
    assert curves["calibration"]["observed"] == pytest.approx(deciles.actual.mean().tolist())
    for name in "slope", "intercept":
        assert curves["calibration"][name] == pytest.approx(
            metrics[f"calibration_{name}"]["estimate"], abs=1e-4
        )
    assert curves["lift"]["lift"][curves["lift"]["top"].index(0.1)] == pytest.approx(
        metrics["lift_at_10"]["estimate"]
    )


def test_slice_metrics_use_only_slice_rows():
    shop = np.array(["north", "south", None, "south"] * 50, dtype=object)
    job = run_job(make_columns() | {"shop": shop}, model=LINEAR, features=["x"], slice_by=[" SHOP", "x"])
    rows = job.predictions().sort_values("row")
    errors = np.abs(rows.actual - rows.predicted).to_numpy()
    by_shop, by_x = job.result["slices"][:3], job.result["slices"][3:]
    assert job.spec["slice_by"] == ["shop", "x"]
    assert [(item["value"], item["n_rows"]) for item in by_shop] == [
        ("north", 50),
        ("south", 100),
        (None, 50),
    ]
    for item in by_shop:
        mae = item["metrics"]["mae"]
        assert mae["estimate"] == pytest.approx(errors[shop == item["value"]].mean())
        assert mae["interval"][0] < mae["estimate"] < mae["interval"][1]
    quintile_errors = errors[np.argsort(make_columns()["x"])].reshape(5, 40).mean(axis=1)
    assert [item["metrics"]["mae"]["estimate"] for item in by_x] == pytest.approx(quintile_errors)


def test_result_lists_are_truncated():
    columns = make_columns(3000) | {"key": np.array([f"k{index % 150}" for index in range(3000)])}
    result = run_job(
        columns, model=LINEAR, features=["x"], resampling=LEAVE_ONE_OUT, slice_by="key", metrics=["mse"]
    ).result
    mse = result["metrics"]["mse"]
    assert len(mse["per_split"]) == len(result["residuals"]["rows"]) == 500
    assert mse["split_mean"] == pytest.approx(mse["estimate"])
    assert result["residuals"]["actual"] == columns["y"][result["residuals"]["rows"]].tolist()
    assert (len(result["slices"]), result["slices"][-1]["value"]) == (101, "(50 other values)")
    assert sum(item["n_rows"] for item in result["slices"]) == 3000


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ({"at_most": 2}, "pass"),
        ({"at_most": 1}, "inconclusive"),
        ({"at_most": 0.5}, "fail"),
        ({"at_least": 2}, "fail"),
        ({"at_least": 0.5, "at_most": 2}, "pass"),
        ({"over": "baseline", "at_most": -0.1}, "pass"),
        ({"over": "baseline", "at_least": 0}, "fail"),
    ],
)
def test_verdict_is_worst_requirement_result(rule, verdict):
    result = run_job(
        make_columns(), model=LINEAR, require=[{"metric": "r2", "at_least": 0}, {"metric": "rmse"} | rule]
    ).result
    assert [item["verdict"] for item in result["requirements"]] == ["pass", verdict]
    assert result["verdict"] == verdict


def test_auc_under_leave_one_out_is_null_and_never_passes():
    job = run_job(
        make_columns(40, [0]),
        model=LOGISTIC,
        resampling=LEAVE_ONE_OUT,
        require=[{"metric": "roc_auc", "at_least": 0}],
    )
    auc = job.result["metrics"]["roc_auc"]
    assert auc["estimate"] is None and "Use kfold" in auc["reason"]
    assert job.result["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"slice_by": "z"}, "slice_by: there is no column 'z'"),
        ({"require": [{"metric": "f1", "at_least": 0}]}, r"require\[0\].metric: 'f1' is not a metric"),
        ({"require": [{"metric": "r2", "model": "new", "at_least": 0}]}, "no model is named 'new'"),
        (
            {"require": [{"metric": "r2", "over": "last_value", "at_least": 0}]},
            "'last_value' is not one of 'baseline'",
        ),
    ],
)
def test_invalid_spec_is_rejected_at_planning(fields, expected_message):
    with pytest.raises(InputError, match=expected_message):
        plan_job(make_columns(), model=LINEAR, **fields)


@pytest.mark.parametrize("method", ["adaptive", "nadeau_bengio", "bayle"])
@pytest.mark.parametrize(
    "resampling", [{"k": 2}, LEAVE_ONE_OUT, {"method": "holdout"}, {"method": "bootstrap", "repeats": 9}]
)
@pytest.mark.parametrize(
    "y", [[0.0, 1.5, 2.5, 9], [3.5, 3.5, 3.5, 4], [1e74, -1e74, 0.5, 3e73], [0, 0, 0, 1], [0, 1, 2, 2]]
)
@pytest.mark.filterwarnings("error")
def test_degenerate_data_gives_values_or_reasons(y, resampling, method):
    is_regression = isinstance(y[0], float)
    target = RegressionTarget() if is_regression else ClassificationTarget(sorted(set(y)), costs=(1, 5))
    task, truth = target.task, GroundTruth(target, np.array(y))
    names = [
        name
        for name, metric in METRICS.items()
        if metric.task == task and not metric.get_validation_error(truth)
    ]
    spec = {"task": task, "metrics": names, "resampling": resampling, "interval_method": method}
    spec |= {"costs": {"false_positive": 1, "false_negative": 5}} if "cost" in names else {}
    result = run_job({"x": [1, 1, 1, 2], "y": y}, model={"learner": "constant"}, slice_by="x", **spec).result
    fields = {name: result.get(name, []) for name in ("metrics", "slices", "curves", "per_class")}
    assert find_nulls_without_reason(fields) == []
    for metric in result["metrics"].values():
        if metric["interval"] and method != "nadeau_bengio":
            assert metric["interval"][0] - 1e-12 <= metric["estimate"] <= metric["interval"][1] + 1e-12


def make_binary_case(y, probabilities, positive=1, weights=None):
    probabilities = np.array(probabilities, float)
    truth = GroundTruth(
        ClassificationTarget((0, 1), positive), np.array(y), weights and np.array(weights, float)
    )
    return truth, Predictions.from_probabilities(np.column_stack([1 - probabilities, probabilities]))


@pytest.mark.parametrize(
    ("name", "scored", "expected"),
    [
        ("roc_auc", make_binary_case([1, 1, 1], [0.2, 0.5, 0.9]), np.nan),
        ("average_precision", make_binary_case([0, 0, 1, 1], [0.1, 0.2, 0.8, 0.9], positive=0), 1),
        ("average_precision", make_binary_case([1] + [0] * 9, [0.3] * 10), 0.1),
        ("accuracy", make_binary_case([1, 0], [1, 1], weights=[9, 1]), 0.9),
        (
            "r2",
            (
                GroundTruth(RegressionTarget(), np.array([1.0, 2, 3])),
                Predictions.from_predicted_values(np.array([3.0, 2, 1])),
            ),
            -3,
        ),
    ],
)
def test_metric_edge_cases(name, scored, expected):
    assert METRICS[name].score(*scored) == pytest.approx(expected, nan_ok=True)


def test_r2_of_an_exact_line_is_one_under_leave_one_out():
    result = run_job(
        {"x": [1, 2, 3, 4, 5], "y": [2, 4, 6, 8, 10]}, model=LINEAR, resampling=LEAVE_ONE_OUT
    ).result
    assert result["metrics"]["r2"]["estimate"] == pytest.approx(1)


def test_log_loss_is_finite_with_single_row_class():
    columns = {"x": np.linspace(0, 1, 10), "y": list("aaaaabbbbc")}
    result = run_job(columns, model=LOGISTIC, resampling={"k": 5}).result
    assert result["confusion_matrix"]["labels"] == ["a", "b", "c"]
    assert 0 < result["metrics"]["log_loss"]["estimate"] < 37
    assert result["metrics"]["roc_auc"]["estimate"] is not None
