from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest

from tests.support.engine import run_job

CARS = {
    "price": [10.0, 14.0, 12.0, 6.0, 20.0, 12.0, 12.0],
    "power": [100.0, 150.0, 120.0, 120.0, 130.0, 60.0, 210.0],
    "y": ["yes"] * 3 + ["no"] * 4,
}


def run_fit_job(columns, boundary="max_margin", scale=False, **spec):
    model = {"learner": "rectangle", "params": {"boundary": boundary, "scale": scale}}
    return run_job(columns, kind="fit", model=model, **spec)


def make_table(x, is_positive):
    return pd.DataFrame(x).add_prefix("x").assign(y=np.where(is_positive, "yes", "no"))


def to_bounds(spans):
    low = [-np.inf if span["low"] is None else span["low"] for span in spans.values()]
    return np.array([low, [np.inf if span["high"] is None else span["high"] for span in spans.values()]])


def compute_min_error(x, is_positive, weights):
    """Return the minimum weighted error over all rectangles, by exhaustive search."""
    inside = np.ones((1, len(x)), dtype=bool)
    for column in x.T:
        pairs = combinations_with_replacement(np.unique(column[is_positive]), 2)
        within = np.array([(low <= column) & (column <= high) for low, high in pairs])
        inside = (inside[:, None] & within).reshape(-1, len(x))
    return min(((inside != is_positive) @ weights).min(), weights[is_positive].sum()) / weights.sum()


@pytest.mark.parametrize("scale", [False, True])
def test_version_space_is_reported_in_original_units(scale):
    description = run_fit_job(CARS, scale=scale).result["model"]
    (rectangle,) = description["rectangles"]
    np.testing.assert_allclose(to_bounds(rectangle["specific"]), [[10, 100], [14, 150]])
    np.testing.assert_allclose(to_bounds(rectangle["general"]), [[6, 60], [20, 210]])
    np.testing.assert_allclose(to_bounds(rectangle["max_margin"]), [[8, 80], [17, 180]])
    assert (rectangle["label"], rectangle["consistent"], rectangle["training_error"]) == ("yes", True, 0)
    assert description["vc_dimension"] == 4


@pytest.mark.parametrize(("boundary", "n_inside"), [("specific", 1), ("max_margin", 3), ("general", 4)])
def test_predict_marks_the_rows_between_s_and_g(boundary, n_inside):
    predictions = run_fit_job(CARS, boundary).predict(
        {"price": [14.0, 15.0, 17.0, 19.9, 20.0, 30.0], "power": [120.0] * 6}
    )
    assert predictions["predicted"].tolist() == ["yes"] * n_inside + ["no"] * (6 - n_inside)
    assert predictions["in_doubt"].tolist() == [False, True, True, True, False, False]


def test_positive_label_selects_the_concept():
    job_run = run_fit_job(CARS, positive_label="no")
    (rectangle,) = job_run.result["model"]["rectangles"]
    assert (rectangle["label"], rectangle["consistent"]) == ("no", False)
    assert "no_consistent_rectangle" in job_run.finding_codes


@pytest.mark.parametrize("n_columns", [1, 2, 3, 6])
@pytest.mark.parametrize("is_on_lattice", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_general_boundary_and_margin_are_maximal(n_columns, is_on_lattice, seed):
    x = np.random.default_rng(seed).uniform(-4.5, 4.5, (80, n_columns))
    x = x.round() if is_on_lattice else x
    is_positive = (np.abs(x) < 4.4 * 0.2 ** (1 / n_columns)).all(axis=1)
    frame, negatives = make_table(x, is_positive), x[~is_positive]
    job_run = run_fit_job(frame, "general")
    (rectangle,) = job_run.result["model"]["rectangles"]
    specific, general = to_bounds(rectangle["specific"]), to_bounds(rectangle["general"])
    np.testing.assert_array_equal(specific, [x[is_positive].min(axis=0), x[is_positive].max(axis=0)])
    assert job_run.predict(frame)["predicted"].tolist() == frame["y"].tolist()
    within = (general[0] < negatives) & (negatives < general[1])
    for side, column in zip(*np.nonzero(np.isfinite(general)), strict=True):
        is_on_boundary = negatives[:, column] == general[side, column]
        assert (is_on_boundary & np.delete(within, column, axis=1).all(axis=1)).any()
    nearest = np.maximum(specific[0] - negatives, negatives - specific[1]).max(axis=1).min()
    assert rectangle["margin"] == pytest.approx(nearest / 2)


@pytest.mark.parametrize(("n_rows", "n_columns"), [(60, 1), (50, 2), (20, 3)])
@pytest.mark.parametrize("seed", range(6))
def test_fit_minimizes_error_when_no_rectangle_is_consistent(n_rows, n_columns, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 9, (n_rows, n_columns)).round(seed % 3)
    is_positive, weights = rng.random(n_rows) < 0.45, rng.uniform(0.5, 2, n_rows) ** (seed % 2)
    frame = make_table(x, is_positive).assign(w=weights)
    job_run = run_fit_job(frame, "specific", weight="w")
    (rectangle,) = job_run.result["model"]["rectangles"]
    is_misclassified = (job_run.predict(frame)["predicted"] != frame["y"]).to_numpy()
    assert rectangle["training_error"] == pytest.approx(compute_min_error(x, is_positive, weights))
    assert rectangle["training_error"] == pytest.approx(weights[is_misclassified].sum() / weights.sum())
    assert rectangle["proven_least"]
    assert "no_consistent_rectangle" in job_run.finding_codes


@pytest.mark.parametrize(("n_columns", "half_width"), [(2, 0.5), (12, 0.35), (12, 0.8)])
def test_error_under_label_noise_is_at_most_that_of_true_rectangle(n_columns, half_width):
    rng = np.random.default_rng(n_columns)
    x = rng.uniform(-1, 1, (5000, n_columns))
    flipped = rng.random(5000) < 0.08
    job_run = run_fit_job(make_table(x, (np.abs(x[:, -3:]) < half_width).all(axis=1) ^ flipped))
    (rectangle,) = job_run.result["model"]["rectangles"]
    assert rectangle["training_error"] <= flipped.mean() + 1e-12
    if n_columns > 2:
        assert not rectangle["proven_least"]
        assert any("a better one may exist" in finding["message"] for finding in job_run.result["findings"])


def test_multiclass_fit_returns_one_rectangle_per_class():
    job_run = run_fit_job({"x": [0.0, 1, 4, 5, 8, 9], "z": [0.0, 1] * 3, "y": list("aabbcc")}, "specific")
    rectangles = job_run.result["model"]["rectangles"]
    assert {rectangle["label"]: rectangle["general"]["x"] for rectangle in rectangles} == {
        "a": {"low": None, "high": 4},
        "b": {"low": 1, "high": 8},
        "c": {"low": 5, "high": None},
    }
    predictions = job_run.predict({"x": [0.5, 2, 3, 4.5, 20], "z": [0.5] * 5})
    assert predictions["predicted"].tolist() == list("aabbc")
    assert predictions["in_doubt"].tolist() == [False, True, True, False, True]


def test_background_class_is_predicted_outside_other_rectangles():
    x = np.random.default_rng(0).uniform(0, 5, (600, 2))
    y = np.select([(np.abs(x - 1.5) < 1).all(axis=1), (np.abs(x - 3.7) < 1).all(axis=1)], ["p", "q"], "rest")
    job_run = run_job(
        {"a": x[:, 0], "b": x[:, 1], "y": y}, model={"learner": "rectangle"}, resampling={"k": 3}
    )
    assert job_run.result["metrics"]["accuracy"]["estimate"] > 0.93


def test_category_bounds_select_a_set_of_levels():
    columns = {"soil": ["clay", "loam", "sand"] * 4, "y": ["yes", "yes", "no"] * 4}
    predictions = run_fit_job(columns).predict({"soil": ["loam", "sand", "clay"]})
    assert predictions["predicted"].tolist() == ["yes", "no", "yes"]


def test_contradictory_rows_give_empty_rectangle():
    job_run = run_fit_job({"x": [1.0, 1.0, 1.0, 2.0], "y": ["yes", "no", "no", "no"]})
    (rectangle,) = job_run.result["model"]["rectangles"]
    assert (rectangle["specific"], rectangle["training_error"]) == (None, 0.25)
    assert job_run.predict({"x": [1.0]})[["predicted", "in_doubt"]].to_numpy().tolist() == [["no", False]]
