import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from engine.errors import InputError
from engine.learners.neighbors.search import NeighborSearch
from tests.support.engine import plan_job, run_job
from tests.support.reference_preprocessing import (
    assert_matches_refits,
    encode_one_hot,
    get_output_matrix,
    get_target_matrix,
    make_mixed_table,
    preprocess_table,
)

LEAVE_ONE_OUT = {"method": "leave_one_out"}


def make_model(**params):
    return {"learner": "knn", "params": params}


def make_reference(frame, weight=None, n_neighbors=5, weights="uniform", scale=True, **preprocessing):
    y = get_target_matrix(frame)

    def refit(train, test):
        numeric_values, codes, row_weights = preprocess_table(
            frame, train, weight, scale=scale, **preprocessing
        )
        x = encode_one_hot(numeric_values, codes)
        squared_distances = cdist(x[test], x[train], "sqeuclidean")
        kth_distance = np.sort(squared_distances, axis=1)[:, [n_neighbors - 1]]
        tied = np.isclose(squared_distances, kth_distance, rtol=1e-10, atol=0)
        nearer = (squared_distances < kth_distance) & ~tied
        votes = nearer + tied * ((n_neighbors - nearer.sum(axis=1)) / tied.sum(axis=1))[:, None]
        if weights == "distance":
            matched = squared_distances == 0
            inverse_distances = np.where(matched, 1, squared_distances) ** -0.5
            votes = votes * np.where(matched.any(axis=1, keepdims=True), matched, inverse_distances)
        votes = votes * row_weights[train]
        return votes @ y[train] / votes.sum(axis=1, keepdims=True)

    return refit


def make_numeric_table(n_rows, n_columns, task):
    rng = np.random.default_rng(n_columns)
    x = rng.normal(size=(n_rows, n_columns)) * rng.uniform(0.1, 30, n_columns)
    y = x[:, 0] / x[:, 0].std() + rng.normal(size=n_rows)
    y = y if task == "regression" else np.array(["p", "q", "r"])[np.digitize(y, [-0.5, 0.5])]
    return pd.DataFrame(x).add_prefix("x").assign(y=y), x, y


@pytest.mark.parametrize(
    ("task", "n_rows", "n_columns", "params", "resampling"),
    [
        ("classification", 300, 8, {"n_neighbors": 4}, {"k": 3}),
        ("classification", 200, 30, {"weights": "distance"}, {"method": "bootstrap", "repeats": 2}),
        ("regression", 200, 3, {"n_neighbors": 7}, {"method": "bootstrap", "repeats": 2}),
        ("regression", 12_000, 2, {"weights": "distance"}, {"k": 2}),
        ("regression", 6000, 20, {"n_neighbors": 40}, {"method": "holdout", "test_fraction": 0.05}),
        ("classification", 40, 4, {"n_neighbors": 2}, LEAVE_ONE_OUT),
    ],
)
def test_predictions_match_scikit_learn(task, n_rows, n_columns, params, resampling):
    frame, x, y = make_numeric_table(n_rows, n_columns, task)
    job = run_job(frame, model=make_model(**params), resampling=resampling)
    predictions = job.predictions()

    def predict_reference(train, test):
        if task == "regression":
            fitted = make_pipeline(StandardScaler(), KNeighborsRegressor(**params)).fit(x[train], y[train])
            return fitted.predict(x[test])[:, None]
        fitted = make_pipeline(StandardScaler(), KNeighborsClassifier(**params)).fit(x[train], y[train])
        if len(set(predictions["row"])) == len(predictions):
            assert (
                predictions.set_index("row")["predicted"][test].tolist() == fitted.predict(x[test]).tolist()
            )
        return fitted.predict_proba(x[test])

    assert_matches_refits(job, predict_reference, atol=1e-8)


@pytest.mark.parametrize("resampling", [{"k": 4}, LEAVE_ONE_OUT], ids=["kfold", "each row"])
@pytest.mark.parametrize(
    ("n_classes", "weight", "params"),
    [
        (3, None, {}),
        (0, "w", {"impute": "mean", "n_neighbors": 11}),
        (2, "w", {"weights": "distance"}),
        (0, None, {"first_features": 2, "n_neighbors": 1}),
        (0, None, {"scale": False, "n_neighbors": 60}),
    ],
)
def test_mixed_table_predictions_match_refits(resampling, n_classes, weight, params):
    frame = make_mixed_table(100, 1, n_classes)
    frame = frame if weight else frame.drop(columns="w")
    job = run_job(frame, model=make_model(**params), resampling=resampling, weight=weight)
    assert_matches_refits(job, make_reference(frame, weight, **params))
    # Only a row whose level would lose its column, at exactly five rows, needs a fit of its own.
    assert job.refit_count <= max(5 * (frame["town"].value_counts() == 5).sum(), 4) < 20


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_leave_one_out_is_exact_among_ties_and_duplicates(weights):
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(5 + rng.integers(0, 4, (120, 3)) / 10, columns=list("abc"))
    frame = frame.assign(a=frame["a"].mask(rng.random(120) < 0.1), y=rng.normal(size=120))
    job = run_job(frame, model=make_model(n_neighbors=6, weights=weights), resampling=LEAVE_ONE_OUT)
    assert_matches_refits(job, make_reference(frame, n_neighbors=6, weights=weights))
    assert job.refit_count == 0


def test_large_mixed_table_predictions_match_refits():
    frame = make_mixed_table(6000, 4).drop(columns="town")
    job = run_job(
        frame, model=make_model(), resampling={"method": "holdout", "test_fraction": 0.1}, weight="w"
    )
    assert_matches_refits(job, make_reference(frame, "w"))


def test_leave_one_out_uses_each_splits_scaling():
    frame = make_numeric_table(60, 3, "regression")[0].assign(lone=0.1, steady=0.1)
    frame.loc[0, "x0"], frame.loc[1, "x1"], frame.loc[2, "lone"] = 25 * frame["x0"].std(), 1e9, 3
    job = run_job(frame, model=make_model(), resampling=LEAVE_ONE_OUT)
    assert_matches_refits(job, make_reference(frame))
    assert job.refit_count == 2


def test_nested_leave_one_out_selection_matches_refits():
    frame, k_values = make_mixed_table(16, 3, n_classes=0)[["a", "b", "y"]], [9, 4, 2, 1]
    spec = {"kind": "model_selection", "outer": LEAVE_ONE_OUT, "inner": LEAVE_ONE_OUT}
    job = run_job(frame, models=[{"learner": "knn", "grid": {"n_neighbors": k_values}}], **spec)
    y, refits = frame["y"].to_numpy(), [make_reference(frame, n_neighbors=k) for k in k_values]

    def tuned(train, test):
        def error(refit):
            return sum((refit(train[train != row], [row])[0, 0] - y[row]) ** 2 for row in train)

        return min(refits, key=error)(train, test)

    assert_matches_refits(job, tuned)
    assert job.refit_count == 1  # On all rows, for the candidates' training error.


def test_tied_rows_share_votes_regardless_of_order():
    columns = {"x": [5.0, 4.9, 5.1, 5.1, 9.0], "y": [0.0, 30.0, 60.0, 90.0, 1000.0]}
    for table in (columns, {name: values[::-1] for name, values in columns.items()}):
        job = run_job(table, kind="fit", task="regression", model=make_model(n_neighbors=2))
        assert job.predict({"x": [5.0]})["predicted"][0] == pytest.approx((0 + (30 + 60 + 90) / 3) / 2)


@pytest.mark.parametrize("scale", [False, True])
def test_imputed_mean_ties_with_equal_value(scale):
    columns = {"x": [0.1, 0.2, 0.3, None, 0.2], "y": [0.0, 10.0, 0.0, 40.0, 70.5]}
    spec = {"model": make_model(n_neighbors=1, impute="mean", scale=scale)}
    assert run_job(columns, kind="fit", **spec).predict({"x": [0.2]})["predicted"][0] == pytest.approx(
        120.5 / 3
    )
    held_out_predictions = (
        run_job(columns, resampling=LEAVE_ONE_OUT, **spec).predictions().set_index("row")["predicted"]
    )
    assert held_out_predictions[[1, 3, 4]].tolist() == pytest.approx([55.25, 40.25, 25])


def test_tied_vote_selects_first_class_despite_rounding():
    columns = {"x": [1.0, 2.0, 3.0], "w": [0.1, 0.2, 0.3], "y": ["b", "b", "a"]}
    predictions = run_job(columns, kind="fit", model=make_model(n_neighbors=3), weight="w").predict(
        {"x": [0.0]}
    )
    assert predictions["predicted"][0] == "a"
    assert get_output_matrix(predictions).tolist() == [[0.5, 0.5]]


def test_plan_rejects_k_above_training_row_count():
    with pytest.raises(InputError, match="1 to 18"):
        plan_job(make_numeric_table(20, 2, "regression")[0], model=make_model(n_neighbors=19))


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(
    n_points=st.sampled_from([1, 7, 130, 700, 4100]),
    n_columns=st.sampled_from([1, 3, 5, 40]),
    width=st.sampled_from([1, 6, 70, 1100]),
    size=st.sampled_from([1e-60, 1.0, 1e60]),
    far=st.sampled_from([0, 1e5, 1e12, 1e40]),
)
def test_search_is_exact_at_any_scale(n_points, n_columns, width, size, far):
    rng, width = np.random.default_rng(n_points), min(width, n_points)
    points, queries = (rng.normal(size=(n, n_columns)) for n in (n_points, 9))
    points[::3, 0] += min(far, 1e12)
    queries[::2, 0] += far
    points, queries = points * size, queries * size
    with np.errstate(all="ignore"):
        neighbor_indices, squared_distances = NeighborSearch(points).find_nearest(queries, width)
    expected_distances = cdist(queries, points, "sqeuclidean")
    np.testing.assert_allclose(squared_distances, np.sort(expected_distances, axis=1)[:, :width], rtol=1e-12)
    np.testing.assert_allclose(
        squared_distances, np.take_along_axis(expected_distances, neighbor_indices, axis=1), rtol=1e-12
    )
    assert all(len(set(row)) == width for row in neighbor_indices.tolist())
