import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from tests.support.engine import run_job
from tests.support.shared_data import get_shared_path

ROOT = Path(__file__).resolve().parents[3]
RIDGE, LOGISTIC = {"learner": "ridge"}, {"learner": "logistic"}


def make_clean_columns(n=200, p=3, seed=0, noise=0.7):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    signal = x @ rng.choice([-1, 1], p) / np.sqrt(p)
    return {f"x{index}": x[:, index] for index in range(p)} | {"y": signal + noise * rng.normal(size=n)}


def to_class_target(columns, bin_edges=(0,)):
    return columns | {"y": np.array(list("abc"))[np.digitize(columns["y"], bin_edges)]}


def get_finding_messages(columns, code, **spec):
    model = RIDGE if np.asarray(columns[spec.get("target", "y")]).dtype.kind == "f" else LOGISTIC
    spec = spec if spec.get("kind") in ("score", "compare") else {"model": model} | spec
    return [
        finding["message"]
        for finding in run_job(columns, **spec).result["findings"]
        if finding["code"] == code
    ]


def test_every_code_is_documented_and_every_documented_code_exists():
    calls = [
        node
        for path in (ROOT / "engine").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Finding"
    ]
    codes = {
        keyword.value.value
        for call in calls
        for keyword in call.keywords
        if keyword.arg == "code" and isinstance(keyword.value, ast.Constant)
    }
    documentation = (ROOT / "docs" / "checks.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(\w+)` \|", documentation, re.MULTILINE)) == codes


@pytest.mark.parametrize("seed", range(48))
def test_clean_data_has_no_finding(seed):
    rng = np.random.default_rng([seed, 1])
    n, p = rng.choice([100, 300, 1000, 6000]), rng.choice([1, 3, 10])
    columns = make_clean_columns(n, p, seed, rng.choice([0.4, 0.7, 1] if n > 100 else [0.4, 0.6]))
    columns |= {"colour": rng.choice(["red", "green", None], n), "age": rng.integers(18, 90, n)}
    columns["x0"] = np.where(rng.random(n) < 0.05, np.nan, columns["x0"].round(seed % 3 + 1))
    columns = [columns, to_class_target(columns), to_class_target(columns, (-0.5, 0.5))][seed % 3]
    learners = ["linear", "ridge", "lasso"] if seed % 3 == 0 else ["logistic", "naive_bayes"]
    learner = rng.choice(learners)
    model = {"learner": learner, "grid": "auto" if learner in ("ridge", "lasso") else None}
    assert run_job(columns, model=model).result["findings"] == []


def test_random_forest_gets_no_overfitting_finding():
    assert (
        run_job(
            make_clean_columns(), model={"learner": "random_forest", "params": {"n_estimators": 20}}
        ).finding_codes
        == []
    )


@pytest.mark.parametrize(
    ("name", "target", "model", "codes"),
    [
        ("auto", "mpg", RIDGE, []),
        ("penguins", "species", LOGISTIC, []),
        ("prostate", "lpsa", RIDGE, []),
        ("nist_norris", "y", {"learner": "linear"}, []),
        ("titanic", "survived", LOGISTIC, []),
    ],
)
def test_reference_data_is_clean(name, target, model, codes):
    assert (
        run_job(
            pd.read_csv(get_shared_path(f"reference/{name}.csv")), target=target, model=model
        ).finding_codes
        == codes
    )


def test_follow_up_time_is_strongest_feature_of_wpbc():
    frame = pd.read_csv(get_shared_path("reference/wpbc.csv"))
    first = run_job(frame, kind="fit", target="outcome", model=LOGISTIC).result["strongest_features"][0]
    assert first["feature"] == "time"
    assert first["roc_auc"] == pytest.approx(roc_auc_score(frame["outcome"] == "N", frame["time"]))


def test_strength_is_squared_rank_correlation_and_adjusts_for_level_count():
    columns = make_clean_columns(400) | {"code": np.array([f"c{index % 150}" for index in range(400)])}
    columns["x1"] = columns["x1"].round()
    strongest = run_job(columns, kind="fit", model=RIDGE).result["strongest_features"]
    explained = {feature["feature"]: feature["explained"] for feature in strongest}
    assert explained["x1"] == pytest.approx(spearmanr(columns["x1"], columns["y"])[0] ** 2)
    assert list(explained)[-1] == "code" and explained["code"] < 0.1


REGRESSION_COLUMNS, BINARY_COLUMNS, MULTICLASS_COLUMNS = (
    make_clean_columns(),
    to_class_target(make_clean_columns()),
    to_class_target(make_clean_columns(), (-0.5, 0.5)),
)
JITTER = np.random.default_rng(9).normal(size=200)


@pytest.mark.parametrize(
    ("columns", "leak"),
    [
        (REGRESSION_COLUMNS, 3 - 2 * REGRESSION_COLUMNS["y"] + 0.05 * JITTER),
        (REGRESSION_COLUMNS, np.exp(5 * REGRESSION_COLUMNS["y"])),
        (BINARY_COLUMNS, (BINARY_COLUMNS["y"] == "a") + 0.1 * JITTER),
        (BINARY_COLUMNS, np.where(BINARY_COLUMNS["y"] == "a", "closed", "open")),
        (BINARY_COLUMNS, np.where(BINARY_COLUMNS["y"] == "a", np.nan, JITTER)),
        (MULTICLASS_COLUMNS, (np.searchsorted(list("abc"), MULTICLASS_COLUMNS["y"]) + 1) % 3 + 0.05 * JITTER),
    ],
)
def test_target_leak_is_reported_for_derived_feature(columns, leak):
    [message] = get_finding_messages(columns | {"after": leak}, "target_leak")
    assert message.startswith("'after' alone") and "`exclude`" in message


def test_target_leak_is_found_in_wide_table_and_for_rare_class():
    wide = make_clean_columns(60, 3000)
    wide["x2718"] = np.where(np.arange(60) == 0, np.nan, 1e9 + wide["y"])
    result = run_job(wide, kind="fit", model=RIDGE).result
    assert result["strongest_features"][0]["feature"] == "x2718"
    assert "more_features_than_rows" in [finding["code"] for finding in result["findings"]]
    fraud = np.arange(100_000) % 2500 == 0
    tall = make_clean_columns(100_000, 1) | {"y": fraud, "refund": fraud * 20.0}
    assert get_finding_messages(tall, "target_leak", kind="fit", model={"learner": "naive_bayes"})


def test_target_leak_is_not_reported_for_table_sorted_by_target():
    order = np.argsort(BINARY_COLUMNS["y"])
    columns = {name: values[order] for name, values in BINARY_COLUMNS.items()} | {
        "flat": np.zeros(200),
        "all_missing": np.full(200, np.nan),
    }
    assert not get_finding_messages(columns, "target_leak")


def test_target_leak_ignores_time_trend_but_reports_copy_of_target():
    steps, rng = np.arange(400), np.random.default_rng(0)
    y = np.sin(steps / 30) + 0.03 * rng.normal(size=400)
    columns = {"day": steps.astype("datetime64[D]"), "population": 1000.0 + steps**1.2, "y": y}
    assert not get_finding_messages(columns, "target_leak", time="day")
    [message] = get_finding_messages(columns | {"after": 2 * y}, "target_leak", time="day")
    assert message.startswith("'after' alone")


def test_baseline_finding_suggests_threshold_when_probabilities_are_good():
    costs = {"false_positive": 1, "false_negative": 20}
    spec = {"metrics": ["cost"], "costs": costs}
    [message] = get_finding_messages(BINARY_COLUMNS, "no_better_than_baseline", **spec)
    assert "threshold of 0.5 may be at fault" in message
    [message] = get_finding_messages(
        BINARY_COLUMNS | {"y": BINARY_COLUMNS["y"][::-1]}, "no_better_than_baseline", **spec
    )
    assert "Try other features" in message


def test_target_leak_is_not_reported_for_chance_fit_on_few_rows():
    columns = make_clean_columns(12, 2000) | {"y": np.arange(12) % 2}
    assert not get_finding_messages(columns, "target_leak", kind="fit")


@pytest.mark.parametrize(
    "columns",
    [
        REGRESSION_COLUMNS,
        BINARY_COLUMNS,
        {name: values.round(1) for name, values in make_clean_columns(200, 6).items()},
    ],
)
def test_duplicate_rows_are_reported_unless_grouped(columns):
    source = np.append(np.arange(200), np.arange(10, 30))
    copied = {name: values[source] for name, values in columns.items()}
    [message] = get_finding_messages(copied, "duplicate_rows")
    assert re.search(r"rows 1\d and 20\d", message)
    assert not get_finding_messages(copied | {"source": source}, "duplicate_rows", group="source")


def test_duplicate_rows_are_not_reported_for_low_cardinality_columns():
    for p in (2, 6, 14):
        columns = to_class_target(make_clean_columns(1000, p))
        shared = columns["x0"].copy()
        columns |= {f"x{index}": columns[f"x{index}"] + 2 * shared > 0 for index in range(p)}
        assert not get_finding_messages(columns, "duplicate_rows", model={"learner": "naive_bayes"})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_id", np.arange(200) // 5),
        ("Subject", np.arange(200) % 8),
        ("store", [f"s{i % 20}" for i in range(200)]),
    ],
)
def test_undeclared_group_is_detected_by_name(name, values):
    [message] = get_finding_messages(REGRESSION_COLUMNS | {name: values}, "undeclared_group")
    assert f"set `group` to {name!r}" in message
    assert not get_finding_messages(REGRESSION_COLUMNS | {name: values}, "undeclared_group", group=name)


def test_undeclared_group_is_detected_by_group_effects():
    unit = np.arange(200) // 5
    columns = REGRESSION_COLUMNS | {"tag": [f"u{index}" for index in unit]}
    assert not get_finding_messages(columns, "undeclared_group")
    assert get_finding_messages(
        columns | {"y": REGRESSION_COLUMNS["y"] + 3 * JITTER[unit]}, "undeclared_group"
    )


def test_undeclared_time_is_reported_only_for_time_columns():
    dates = np.datetime64("2024-01-01") + np.random.default_rng(0).permutation(200)
    for name, values in {"ordered": dates, "week": np.arange(200) // 4}.items():
        [message] = get_finding_messages(REGRESSION_COLUMNS | {name: values}, "undeclared_time")
        assert f"set `time` to {name!r}" in message
        assert not get_finding_messages(REGRESSION_COLUMNS | {name: values}, "undeclared_time", time=name)
    counts = np.random.default_rng(0).integers(30, size=200)
    lookalikes = {
        "date_of_birth": dates,
        "time": JITTER,
        "patient_age": counts,
        "visits_per_patient": counts[::-1],
    }
    assert run_job(REGRESSION_COLUMNS | lookalikes, model=RIDGE).finding_codes == []


@pytest.mark.parametrize(
    ("name", "values", "is_sentinel"),
    [
        ("season", [92, 95, 99], False),
        ("year", [99, 0, 1, 2, 3], False),
        ("rating", [99, 0, 1, 2, 3], True),
        ("year", [1992, 1995, 9999], True),
        ("age", [18, 30, 45, 60, 70, 99], True),
        ("concentration", [0, 0.005, 0.05, 0.1875, 0.375, 0.75, 5], False),
        ("dose", [0, 0.1, 1, 10, 100, 1000], False),
        ("count", [1, 2, 3, 4, 5, 1000], True),
    ],
)
def test_missing_value_code_is_not_reported_for_years_or_log_scales(name, values, is_sentinel):
    columns = REGRESSION_COLUMNS | {name: np.resize(values, 200)}
    assert bool(get_finding_messages(columns, "missing_value_code", kind="fit")) == is_sentinel


def test_rare_class_is_reported_with_row_count():
    [message] = get_finding_messages(
        REGRESSION_COLUMNS | {"y": np.where(np.arange(200) < 6, "ill", "well")}, "rare_class"
    )
    assert "'ill' has 6" in message


def test_no_better_than_baseline_is_reported_for_noise_and_random_walk():
    for seed in range(10):
        assert get_finding_messages(make_clean_columns(seed=seed) | {"y": JITTER}, "no_better_than_baseline")
    assert not get_finding_messages(
        REGRESSION_COLUMNS, "no_better_than_baseline", model={"learner": "constant"}
    )
    walk = np.cumsum(JITTER + 0.5)
    columns = {"t": np.arange(200), "y": walk, "p": walk + 4 * REGRESSION_COLUMNS["x0"]}
    [message] = get_finding_messages(
        columns, "no_better_than_baseline", kind="score", predictions="p", time="t", resamples=2
    )
    assert "last known value" in message


def test_overfitting_and_underfitting_findings_name_their_model():
    columns = REGRESSION_COLUMNS | {"y": REGRESSION_COLUMNS["x1"] ** 2 + JITTER}
    curved = {"learner": "linear", "name": "curved", "params": {"degree": 2}}
    findings = run_job(columns, kind="compare", models=[RIDGE, curved, {"learner": "tree"}]).result[
        "findings"
    ]
    messages_by_code = {finding["code"]: finding["message"] for finding in findings}
    assert (
        messages_by_code["underfitting"].startswith("ridge: ") and "'x1'" in messages_by_code["underfitting"]
    )
    assert messages_by_code["overfitting"].startswith("tree: ")
    assert not any("curved" in finding["message"] for finding in findings)


def test_underfitting_is_not_reported_for_separable_classes_or_duplicates():
    assert not get_finding_messages(to_class_target(make_clean_columns(p=1, noise=0)), "underfitting")
    twice = {name: np.tile(column, 2) for name, column in make_clean_columns().items()}
    assert not get_finding_messages(twice, "underfitting")


def test_inverted_scores_are_reported_for_negative_correlation():
    probabilities = 1 / (1 + np.exp(-2 * REGRESSION_COLUMNS["y"] - JITTER))
    columns = BINARY_COLUMNS | {"p": probabilities, "amount": REGRESSION_COLUMNS["y"], "noise": JITTER}
    spec = {"kind": "score", "resamples": 2}
    [message] = get_finding_messages(columns, "inverted_scores", predictions="p", positive_label="a", **spec)
    assert "If they are for 'b'" in message
    assert not get_finding_messages(columns, "inverted_scores", predictions="p", positive_label="b", **spec)
    assert get_finding_messages(
        columns | {"p": -probabilities}, "inverted_scores", target="amount", predictions="p", **spec
    )
    assert not get_finding_messages(columns, "inverted_scores", target="amount", predictions="noise", **spec)


@pytest.mark.parametrize("kind", ["cross_validation", "fit"])
@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (RIDGE | {"grid": {"alpha": [300, 1000, 3000]}}, "Add smaller values"),
        ({"learner": "knn", "grid": {"n_neighbors": [1, 2, 3]}}, "Add larger values"),
        (RIDGE | {"grid": {"alpha": [0, 300, 1000]}}, None),
        (RIDGE | {"grid": {"alpha": [0.001, 0.01, 0.1]}}, None),
        (RIDGE | {"grid": {"degree": [1, 4, 5]}}, None),
        (RIDGE | {"grid": {"first_features": [1, 2, 3]}}, None),
    ],
)
def test_grid_edge_is_reported_only_when_extensible_and_improving(kind, model, advice):
    messages = get_finding_messages(make_clean_columns(400), "grid_edge", kind=kind, model=model)
    assert [advice in message for message in messages] == ([True] if advice else [])
