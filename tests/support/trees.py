"""Tables for the tree tests, and their encoding for scikit-learn."""

import numpy as np
import pandas as pd

from tests.support.engine import run_job

SOILS = [f"soil{level:02}" for level in range(40)]


def make_mixed_table(n_rows, n_classes, seed=0):
    """Return a table with missing values, two categories, and numbers exact in float32, as scikit-learn needs."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 4)).astype(np.float32).astype(float), columns=list("abcd"))
    table["rooms"] = 2.0 ** rng.integers(0, 7, n_rows)
    table["colour"] = rng.choice(["blue", "green", "red"], n_rows)
    table["soil"] = rng.choice(SOILS[-min(n_rows // 50 + 2, 40) :], n_rows)
    signal = table.a * table.b + table.c + (table.rooms > 4) + (table.colour == "red")
    signal += 3 * (table.soil == SOILS[-1]) + rng.normal(scale=0.5, size=n_rows)
    table["y"] = pd.qcut(signal, n_classes, labels=False) if n_classes else signal
    table.loc[rng.random(n_rows) < 0.1, "c"] = np.nan
    table["w"] = rng.uniform(0.2, 3, n_rows)
    return table


def encode_features(table, train=slice(None), weighted=False, impute="median"):
    features, complete_rows = table.drop(columns=["y", "w"]), table.iloc[train].dropna()
    imputation_value = (
        np.quantile(complete_rows.c, 0.5, weights=complete_rows.w, method="inverted_cdf")
        if weighted
        else complete_rows.c.agg(impute)
    )
    features["c"] = features.c.fillna(imputation_value)
    return pd.get_dummies(features).to_numpy(float)


def get_task(n_classes):
    return "classification" if n_classes else "regression"


def cross_validate(table, learner, n_classes, params, weighted=False, **spec):
    return run_job(
        table if weighted else table.drop(columns="w"),
        kind="cross_validation",
        target="y",
        task=get_task(n_classes),
        model={"learner": learner, "params": params},
        resampling={"k": 3},
        **({"weight": "w"} if weighted else {}),
        **spec,
    )


def run_fit_job(table, learner, params=None, **spec):
    return run_job(table, kind="fit", target="y", model={"learner": learner, "params": params or {}}, **spec)


def to_output_matrix(predictions, n_classes):
    """Return `predictions` as a (rows, outputs) array in the table's row order."""
    if "row" in predictions:
        predictions = predictions.sort_values("row")
    return predictions[[f"p_{label}" for label in range(n_classes)] or ["predicted"]].to_numpy(float)


def predict_out_of_fold(model, table, splits, n_classes, weighted=False, impute="median"):
    """Return the out-of-fold predictions of the scikit-learn `model` on `splits`."""
    predicted = np.empty((len(table), n_classes or 1))
    for train, test in splits:
        x, weights = encode_features(table, train, weighted, impute), table.w.to_numpy()[train]
        model.fit(x[train], table.y.to_numpy()[train], weights / weights.mean() if weighted else None)
        predicted[test] = model.predict_proba(x[test]) if n_classes else model.predict(x[test])[:, None]
    return predicted


def compute_squared_error(predicted, table, n_classes):
    actual = np.eye(n_classes)[table.y] if n_classes else table.y.to_numpy()[:, None]
    return ((predicted - actual) ** 2).sum(axis=1).mean()
