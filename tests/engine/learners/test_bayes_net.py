from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.metrics import mutual_info_score

from tests.support.engine import run_job
from tests.support.reference_preprocessing import (
    assert_matches_refits,
    get_output_matrix,
    get_target_matrix,
    make_mixed_table,
    preprocess_table,
)


def make_model_spec(**params):
    return {"learner": "bayes_net", "params": params}


def make_dependent_categories(n_rows, seed):
    rng = np.random.default_rng(seed)
    y, columns = rng.integers(0, 2, n_rows), []
    for size in (3, 2, 4, 3, 5, 2):
        source = columns[rng.integers(len(columns))] if columns else y
        columns.append(np.where(rng.random(n_rows) < 0.6, source + y, rng.integers(0, size, n_rows)) % size)
    frame = pd.DataFrame(
        {name: [f"v{code}" for code in codes] for name, codes in zip("abcdef", columns, strict=True)}
    )
    return frame.assign(y=np.where(y, "yes", "no"))


def compute_conditional_information(a, b, y):
    return sum((y == label).mean() * mutual_info_score(a[y == label], b[y == label]) for label in set(y))


@pytest.mark.parametrize("seed", range(3))
def test_edges_are_the_maximum_spanning_tree_of_conditional_information(seed):
    frame = make_dependent_categories(400, seed)
    codes, y = preprocess_table(frame, np.arange(400))[1], frame["y"].to_numpy()
    matrix = np.zeros((6, 6))
    for a, b in combinations(range(6), 2):
        matrix[a, b] = compute_conditional_information(codes[:, a], codes[:, b], y)
    tree = zip(*minimum_spanning_tree(-matrix).nonzero(), strict=True)
    edges = run_job(frame, kind="fit", model=make_model_spec()).result["model"]["edges"]
    actual = {frozenset((edge["parent"], edge["child"])): edge["information"] for edge in edges}
    assert actual == pytest.approx({frozenset(("abcdef"[a], "abcdef"[b])): matrix[a, b] for a, b in tree})


def test_posteriors_are_products_of_smoothed_weighted_tables():
    frame = make_mixed_table(300, 1)
    job_run = run_job(frame, kind="fit", model=make_model_spec(alpha=0.5, n_bins=4), weight="w")
    description = job_run.result["model"]
    numeric_features, codes, weights = preprocess_table(frame, np.arange(300), "w")
    column_codes = {
        name: np.digitize(values, description["bin_cuts"][name])
        for name, values in zip("abc", numeric_features.T, strict=True)
    }
    column_codes |= {"colour": codes[:, 0], "town": codes[:, 1], None: np.zeros(300)}
    parents = {edge["child"]: edge["parent"] for edge in description["edges"]}
    class_weights = get_target_matrix(frame) * weights[:, None]
    joint = np.tile(class_weights.sum(axis=0), (300, 1))
    for name in ("a", "b", "c", "colour", "town"):
        child_codes, parent_codes = column_codes[name], column_codes[parents.get(name)]
        same_parent = parent_codes[:, None] == parent_codes
        joint *= ((same_parent & (child_codes[:, None] == child_codes)) @ class_weights + 0.5) / (
            same_parent @ class_weights + 0.5 * len(set(child_codes))
        )
    np.testing.assert_allclose(
        get_output_matrix(job_run.predict(frame)), joint / joint.sum(axis=1, keepdims=True), atol=1e-10
    )
    assert np.bincount(column_codes["b"]).tolist() == [75] * 4
    assert description["bin_cuts"]["c"] == [0.5, 1.5, 2.5]


def test_cuts_of_many_ordered_rows_are_near_their_quantiles():
    columns = {"x": np.arange(120_000.0), "y": np.arange(120_000) % 2}
    cuts = run_job(columns, kind="fit", model=make_model_spec(n_bins=4), metrics=["accuracy"]).result[
        "model"
    ]["bin_cuts"]
    assert cuts["x"] == pytest.approx([30_000, 60_000, 90_000], abs=300)


def test_cuts_separate_rare_values_from_a_frequent_value():
    x = np.r_[np.zeros(90), np.arange(1.0, 11)]
    job_run = run_job(
        {"x": x, "y": np.where(x > 0, "some", "none")}, kind="fit", model=make_model_spec(n_bins=3)
    )
    assert job_run.result["model"]["bin_cuts"] == {"x": [0.5]}


def test_bins_and_tree_are_learned_inside_each_fold():
    frame = make_mixed_table(120, 2).drop(columns=["w", "town"])

    def refit_split(train, test):
        return get_output_matrix(
            run_job(frame.iloc[train], kind="fit", model=make_model_spec()).predict(frame.iloc[test])
        )

    assert_matches_refits(run_job(frame, model=make_model_spec(), resampling={"k": 3}), refit_split)


def test_bayes_net_outperforms_naive_bayes_when_columns_interact():
    a, b, c = np.random.default_rng(3).normal(size=(3, 1500))
    columns = {"a": a, "b": b, "c": c, "y": np.where(a * c > 0, "same", "opposite")}
    network, naive = (
        run_job(columns, model={"learner": name}, metrics=["accuracy"]).result["metrics"]["accuracy"][
            "estimate"
        ]
        for name in ("bayes_net", "naive_bayes")
    )
    assert network > 0.9
    assert naive < 0.6
    strongest = run_job(columns, kind="fit", model=make_model_spec()).result["model"]["edges"][0]
    assert {strongest["parent"], strongest["child"]} == {"a", "c"}


@pytest.mark.parametrize("alpha", [0, 1])
def test_predict_marginalizes_unseen_parent_level(alpha):
    frame = make_dependent_categories(200, 4)[["a", "b", "y"]]
    new_rows = {"a": ["never", "never"], "b": ["v0", "v1"]}
    network = run_job(frame, kind="fit", model=make_model_spec(alpha=alpha)).predict(new_rows)
    naive = run_job(
        frame[["b", "y"]], kind="fit", model={"learner": "naive_bayes", "params": {"alpha": alpha}}
    )
    np.testing.assert_allclose(get_output_matrix(network), get_output_matrix(naive.predict(new_rows)))
