import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from sklearn import metrics as sk

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import GroundTruth
from engine.errors import InputError
from engine.evaluation.intervals.replicates import compute_replicates
from engine.metrics.registry import METRICS
from engine.resampling.splits import BootstrapSplits, Partition
from tests.support.engine import plan_job, run_job


def run_score(columns, predictions, **spec):
    return run_job(columns, kind="score", predictions=predictions, **{"resamples": 200} | spec)


def get_estimates(job, model=0):
    return {name: metric["estimate"] for name, metric in job.result["models"][model]["metrics"].items()}


def make_binary_table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    odds = 2 * rng.normal(size=n)
    good = 1 / (1 + np.exp(-odds))
    poor = 1 / (1 + np.exp(-odds / 2 - 1.5 * rng.normal(size=n)))
    y = np.where(rng.random(n) < good, "yes", "no")
    return {"y": y, "good": good, "poor": poor, "odds": odds, "label": np.where(odds > 0, "Yes", "NO")}


def make_three_class_table(n=90):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.6] * 3, n)
    y = np.array([rng.choice(list("abc"), p=row_probabilities) for row_probabilities in probabilities])
    return {"y": y, "pa": probabilities[:, 0], "pb": probabilities[:, 1], "pc": probabilities[:, 2]}


CLASS_PROBABILITIES = {"name": "net", "probabilities": {"c": "pc", "a": "pa", "b": "pb"}}


def test_each_binary_prediction_form_matches_sklearn():
    columns = make_binary_table() | {"w": np.arange(300) % 3 + 1}
    columns["bad"] = 1 - columns["good"]
    forms = [
        "good",
        {"name": "one", "probabilities": {"no": "bad"}},
        {"name": "both", "probabilities": {"no": "bad", "YES": "good"}},
        "label",
        {"scores": "odds"},
    ]
    job = run_score(columns, forms, weight="w")
    y, p, weighted = columns["y"] == "yes", columns["good"], {"sample_weight": columns["w"]}
    label_metrics = {
        "accuracy": sk.accuracy_score(y, p > 0.5, **weighted),
        "f1": sk.f1_score(y, p > 0.5, **weighted),
    }
    rank_metrics = {
        "roc_auc": sk.roc_auc_score(y, p, **weighted),
        "average_precision": sk.average_precision_score(y, p, **weighted),
    }
    probability_metrics = {
        "brier": sk.brier_score_loss(y, p, **weighted),
        "log_loss": sk.log_loss(y, p, **weighted),
    }
    all_metrics = label_metrics | rank_metrics | probability_metrics
    for index, expected in enumerate([all_metrics, all_metrics, all_metrics, label_metrics, rank_metrics]):
        assert {name: get_estimates(job, index)[name] for name in all_metrics} == pytest.approx(
            dict.fromkeys(all_metrics) | expected
        )
    names = [model["name"] for model in job.result["models"]]
    assert names == ["good", "one", "both", "label", "odds"]
    assert "only labels" in job.result["models"][3]["metrics"]["roc_auc"]["reason"]
    assert {"roc", "precision_recall", "calibration"} <= job.result["models"][0]["curves"].keys()
    assert job.predictions("one")["p_yes"].to_numpy() == pytest.approx(p)
    assert set(job.finding_codes) == {"identical_predictions"}


def test_multiclass_and_regression_metrics_match_sklearn():
    columns = make_three_class_table()
    probabilities = np.column_stack([columns[name] for name in ("pa", "pb", "pc")])
    actual = get_estimates(run_score(columns, CLASS_PROBABILITIES))
    assert actual["log_loss"] == pytest.approx(sk.log_loss(columns["y"], probabilities))
    assert actual["roc_auc"] == pytest.approx(
        sk.roc_auc_score(columns["y"], probabilities, multi_class="ovr")
    )
    metrics = run_score(columns, "pa", target="pb").result["models"][0]["metrics"]
    assert metrics["mae"]["estimate"] == pytest.approx(sk.mean_absolute_error(columns["pb"], columns["pa"]))
    assert metrics["mse"]["baseline"] == pytest.approx(columns["pb"].var())


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(2, 30), st.sampled_from([0, 2, 3]), st.booleans(), st.booleans())
def test_each_replicate_equals_metric_on_resampled_rows(seed, n, n_classes, is_weighted, is_grouped):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.2, 3, n) if is_weighted else None
    if n_classes:
        tied = rng.integers(1, 4, (n, n_classes))
        predictions = Predictions.from_probabilities(tied / tied.sum(axis=1, keepdims=True))
        target = ClassificationTarget(range(n_classes), seed % 2 if n_classes == 2 else None, costs=(1, 5))
        truth = GroundTruth(target, rng.integers(n_classes, size=n), weights)
    else:
        predictions, truth = (
            Predictions.from_predicted_values(rng.normal(size=n)),
            GroundTruth(RegressionTarget(), rng.integers(1, 4, n) * 1.0, weights),
        )
    units = (
        np.unique(rng.integers(n // 2 + 1, size=n), return_inverse=True)[1] if is_grouped else np.arange(n)
    )
    draws = BootstrapSplits(Partition.from_block_indices(units), np.arange(3), units.max() + 1)
    task = truth.target.task
    metrics = [m for m in METRICS.values() if m.task == task and not m.name.startswith("calibration")]
    metrics = [metric for metric in metrics if not metric.get_validation_error(truth)]
    with np.errstate(all="ignore"):
        [actual] = compute_replicates(truth, [(predictions, metrics)], draws)
        for index in range(3):
            rows = draws.get_training_rows(index)
            for metric in metrics:
                expected = metric.score(truth.take(rows), predictions.take(rows))
                assert actual[metric.name][index] == pytest.approx(
                    expected, rel=1e-13, abs=1e-9, nan_ok=True
                ), metric.name


def test_interval_matches_independent_bootstrap():
    columns, rng = make_binary_table(600), np.random.default_rng(5)
    y, p = columns["y"] == "yes", columns["good"]
    above = (p[y, None] > p[~y]).astype(float)
    counts = rng.multinomial(600, np.full(600, 1 / 600), 3000)
    aucs = (
        ((counts[:, y] @ above) * counts[:, ~y]).sum(axis=1)
        / counts[:, y].sum(axis=1)
        / counts[:, ~y].sum(axis=1)
    )
    metric = run_score(columns, "good", metrics=["roc_auc"], resamples=2000).result["models"][0]["metrics"][
        "roc_auc"
    ]
    assert metric["interval"] == pytest.approx(np.quantile(aucs, [0.025, 0.975]), abs=0.005)
    assert metric["interval_method"] == "bootstrap"


def test_perfect_score_has_nonzero_interval_width():
    columns = {"y": np.arange(30) % 2, "p": np.arange(30) % 2 * 0.5 + 0.25}
    for metric in (
        run_score(columns, "p", metrics=["accuracy", "roc_auc"]).result["models"][0]["metrics"].values()
    ):
        assert metric["estimate"] == 1 and metric["interval"][0] < 0.92


@pytest.mark.parametrize(("role", "resampled"), [("group", "groups"), ("time", "runs of time")])
def test_declaring_dependent_rows_widens_interval(role, resampled):
    columns = {name: np.repeat(values, 25) for name, values in make_binary_table(40).items()} | {
        "u": np.arange(1000) // 25
    }
    undeclared, declared = (
        run_score(columns, "good", metrics=["brier"], **spec).result for spec in ({}, {role: "u"})
    )
    widths = [
        np.ptp(result["models"][0]["metrics"]["brier"]["interval"]) for result in (undeclared, declared)
    ]
    assert declared["resampled"] == resampled and widths[1] > 3.5 * widths[0]


def test_pairs_and_requirements():
    columns = make_binary_table()
    rules = [
        {"metric": "roc_auc", "model": "good", "over": "poor", "at_least": 0.01},
        {"metric": "brier", "model": "good", "over": "baseline", "at_most": 0},
        {"metric": "brier", "model": "poor", "at_most": 0.05},
    ]
    spec = {"metrics": ["roc_auc", "brier"], "require": rules}
    job = run_score(columns | {"same": columns["good"]}, ["good", "poor", "same"], **spec)
    better, same, _ = (pair for pair in job.result["pairs"] if pair["metric"] == "roc_auc")
    assert better["difference"] == pytest.approx(
        get_estimates(job, 0)["roc_auc"] - get_estimates(job, 1)["roc_auc"]
    )
    assert better["better"] == "good" and better["interval"][0] > 0
    assert better["p_value"] == pytest.approx(3 * better["unadjusted_p_value"])
    assert (same["difference"], same["interval"], same["p_value"]) == (0, [0, 0], 1)
    assert [rule["verdict"] for rule in job.result["requirements"]] == ["pass", "pass", "fail"]
    assert job.result["requirements"][0]["interval"] == better["interval"] and job.result["verdict"] == "fail"


def test_slices_and_a_fixed_threshold():
    columns = make_binary_table() | {"site": np.array(["north", "south"] * 150)}
    model = run_score(columns, "good", threshold=0.2, slice_by="site", metrics=["recall"]).result["models"][0]
    y, is_predicted_positive = columns["y"] == "yes", columns["good"] >= 0.2
    assert model["metrics"]["recall"]["estimate"] == pytest.approx(sk.recall_score(y, is_predicted_positive))
    assert model["slices"][1]["metrics"]["recall"]["estimate"] == pytest.approx(
        sk.recall_score(y[1::2], is_predicted_positive[1::2])
    )


def test_tuned_threshold_is_not_optimistic_on_noise():
    accuracies = []
    for seed in range(20):
        columns = {"y": np.arange(40) % 2, "p": np.random.default_rng(seed).random(40)}
        job = run_score(columns, "p", threshold={"metric": "accuracy"}, metrics=["accuracy"], resamples=2)
        accuracies.append(get_estimates(job)["accuracy"])
    assert np.mean(accuracies) < 0.54  # The best threshold on the scored rows themselves averages 0.6.
    costs = {"costs": {"false_positive": 1, "false_negative": 9}}
    assert run_score(make_binary_table(2000), "good", threshold=costs).result["models"][0][
        "threshold"
    ] == pytest.approx(0.1, abs=0.05)


def test_last_value_baseline_is_per_group():
    columns = {
        "t": [1, 1, 2, 2, 3, 3],
        "g": list("ababab"),
        "y": [1.0, 11, 2, 13, 4, 17],
        "p": [1.5, 12, 2, 12, 4, 15],
    }
    metric = run_score(columns, "p", time="t", group="g", metrics=["mae"]).result["models"][0]["metrics"][
        "mae"
    ]
    assert metric["last_value"] == pytest.approx((1 + 2 + 2 + 4) / 4)


@pytest.mark.parametrize(
    ("y", "p", "classes", "positive", "accuracy"),
    [
        ([1, 1, 1, 1], [0.9, 0.8, 0.7, 0.2], [0, 1], 1, 0.75),
        ([0, 0, 0, 0], [0, 0, 1, 0], [0, 1], 1, 0.75),
        ([False] * 4, [0.9, 0.8, 0.7, 0.2], [False, True], True, 0.25),
        (["cat"] * 4, ["cat", "dog", "cat", "cat"], ["cat", "dog"], "cat", 0.75),
        (["cat"] * 4, [0.9, 0.8, 0.7, 0.2], ["cat", "not cat"], "cat", 0.75),
    ],
)
def test_single_class_target_infers_second_class(y, p, classes, positive, accuracy):
    job = run_score({"y": y, "p": p}, "p")
    assert (job.result["classes"], job.result["positive_label"]) == (classes, positive)
    assert get_estimates(job)["accuracy"] == accuracy


def test_class_with_probability_column_may_be_absent_from_target():
    columns = make_three_class_table()
    filtered_columns = {name: values[columns["y"] != "a"] for name, values in columns.items()}
    job = run_score(filtered_columns, CLASS_PROBABILITIES)
    assert job.result["classes"] == ["a", "b", "c"]
    assert get_estimates(job)["log_loss"] == pytest.approx(
        -np.log(np.where(filtered_columns["y"] == "b", filtered_columns["pb"], filtered_columns["pc"])).mean()
    )


def test_probabilities_saved_with_two_decimals_are_accepted():
    columns = make_three_class_table()
    rounded = columns | {name: columns[name].round(2) for name in ("pa", "pb", "pc")}
    exact, near = (
        get_estimates(run_score(table, CLASS_PROBABILITIES, metrics=["brier"]))
        for table in (columns, rounded)
    )
    assert near == pytest.approx(exact, abs=0.003)


def replace_value(columns, name, row, value):
    values = list(columns[name])
    values[row] = value
    return columns | {name: list(map(str, values)) if isinstance(value, str) else values}


BINARY_TABLE, THREE_CLASS_TABLE = make_binary_table(20), make_three_class_table(20)
INTEGER_LABEL_TABLE = {"y": [1, 2, 3, 1, 2, 3, 1, 2], "p": [1, 2, 3, 1, 2, 4, 1, 2]}


@pytest.mark.parametrize(
    ("columns", "spec", "message"),
    [
        (
            replace_value(BINARY_TABLE, "good", 7, 1.2),
            {},
            r"predictions\[0\]: 'good' holds 1.2 in row 7, and a probability",
        ),
        (
            replace_value(replace_value(BINARY_TABLE, "y", 0, None), "good", 7, -0.1),
            {},
            "'good' holds -0.1 in row 7",
        ),
        (replace_value(BINARY_TABLE, "good", 3, None), {}, "'good' is empty in row 3"),
        (
            replace_value(BINARY_TABLE, "label", 5, "maybe"),
            {"predictions": "label"},
            "'label' holds 'maybe' in row 5, a label that 'y' never",
        ),
        (replace_value(BINARY_TABLE, "good", 9, "oops"), {}, "'good' holds 'oops' in row 9"),
        (
            replace_value(BINARY_TABLE, "good", 9, "oops"),
            {"target": "odds"},
            "'good' holds 'oops' in row 9, which is not read as a number",
        ),
        (
            INTEGER_LABEL_TABLE,
            {"predictions": "p", "task": "classification"},
            "'p' holds 4 in row 5, a label",
        ),
        (replace_value(BINARY_TABLE, "poor", 4, -1), {"weight": "poor"}, "'poor' is negative in row 4"),
        (
            replace_value(THREE_CLASS_TABLE, "pb", 6, 1.5),
            {"predictions": CLASS_PROBABILITIES},
            "'pb' holds 1.5 in row 6",
        ),
        (
            replace_value(THREE_CLASS_TABLE, "pb", 6, 0.999),
            {"predictions": CLASS_PROBABILITIES},
            "add up to .* in row 6",
        ),
        (
            THREE_CLASS_TABLE,
            {"predictions": {"probabilities": {"a": "pa", "b": "pb"}}},
            "no column is named for the label 'c'",
        ),
        (THREE_CLASS_TABLE, {"predictions": {"probabilities": {"a": "pa", "z": "pb"}}}, "'z' is not one of"),
        (THREE_CLASS_TABLE, {"predictions": "pa"}, "name a column for each in `probabilities`"),
        (BINARY_TABLE, {"predictions": "y"}, "is the target"),
        (BINARY_TABLE, {"predictions": "god"}, "Did you mean 'good'"),
        (BINARY_TABLE, {"predictions": ["good", "GOOD"]}, "duplicate name 'good'"),
        (
            BINARY_TABLE,
            {"predictions": "label", "metrics": ["roc_auc"]},
            "roc_auc needs probabilities or scores",
        ),
        (BINARY_TABLE, {"predictions": "label", "threshold": 0.3}, "threshold applies to probabilities"),
        (BINARY_TABLE, {"importance": True}, "importance needs a model"),
        (BINARY_TABLE, {"interval_method": "nadeau_bengio"}, "needs several splits"),
        (BINARY_TABLE, {"resamples": 10**6}, "max_resamples"),
    ],
)
def test_validation_errors_name_column_and_row(columns, spec, message):
    with pytest.raises(InputError, match=message):
        plan_job(columns, kind="score", **{"predictions": "good"} | spec)


def test_prediction_entry_requires_exactly_one_source():
    with pytest.raises(ValidationError, match="exactly one") as raised:
        plan_job(BINARY_TABLE, kind="score", predictions=[{"name": "new"}])
    assert raised.value.error_count() == 1


def test_too_few_groups_error_names_column():
    with pytest.raises(InputError, match="only 3 groups in the column 'site'"):
        plan_job(
            BINARY_TABLE | {"site": np.arange(20) % 3},
            group="site",
            model={"learner": "logistic"},
            resampling={"k": 5},
        )


@pytest.mark.parametrize(("option", "accuracies"), [("wrong", [5 / 8, 7 / 8]), ("leave_out", [5 / 6, 1])])
def test_unusable_predictions_are_counted_wrong_or_excluded(option, accuracies):
    columns = {
        "y": list("abcabcab"),
        "p": [None, "unsure", *"cabcaa"],
        "q": list("bbcabcab"),
        "g": [0, 0, 1, 1, 2, 2, 3, 3],
    }
    spec = {"kind": "score", "predictions": ["p", "q"], "group": "g", "resamples": 20}
    with pytest.raises(InputError, match="unusable_predictions"):
        plan_job(columns, **spec)
    job = run_job(columns, unusable_predictions=option, **spec)
    assert [model["metrics"]["accuracy"]["estimate"] for model in job.result["models"]] == pytest.approx(
        accuracies
    )
    assert "unusable_predictions" in job.finding_codes
