"""Mixed tables, and a straightforward reference implementation of their preprocessing."""

import numpy as np
import pandas as pd


def make_mixed_table(n_rows, seed, n_classes=3):
    """Return a table with missing values, an integer column, a category with rare levels, and weights in `w`."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, n_rows))
    color = rng.choice(["red", "green", "blue"], n_rows)
    signal = a - b + (color == "red") + 0.7 * noise
    frame = pd.DataFrame(
        {
            "a": np.where(rng.random(n_rows) < 0.15, np.nan, a),
            "colour": np.where(rng.random(n_rows) < 0.1, None, color),
            "b": 1000 + 50 * b,
            "town": [f"town {index}" for index in rng.geometric(0.15, n_rows)],
            "c": np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(0, 4, n_rows)),
            "w": rng.uniform(0.2, 3, n_rows),
        }
    )
    if not n_classes:
        return frame.assign(y=signal)
    cuts = np.quantile(signal, np.arange(1, n_classes) / n_classes)
    return frame.assign(y=[f"k{index}" for index in np.digitize(signal, cuts)])


def impute_missing(values, weights, train, impute):
    observed_rows = train[~np.isnan(values[train])]
    if impute == "mean":
        imputed_value = np.average(values[observed_rows], weights=weights[observed_rows])
    else:
        observed_rows = observed_rows[np.argsort(values[observed_rows])]
        cumulative_weight = np.cumsum(weights[observed_rows]) / weights[observed_rows].sum()
        imputed_value = (
            values[observed_rows][cumulative_weight >= 0.5 - 1e-13][0]
            + values[observed_rows][cumulative_weight > 0.5 + 1e-13][0]
        ) / 2
    return np.where(np.isnan(values), imputed_value, values)


def encode_levels(labels, train):
    """Return codes from 0 for `labels`, with rare levels pooled, and -1 for a level that is unknown in `train`."""
    levels, codes = np.unique(labels, return_inverse=True)
    counts = np.bincount(codes[train], minlength=len(levels))
    is_retained = counts >= (5 if np.count_nonzero(counts) > 12 else 1)
    return np.where(
        is_retained, np.cumsum(is_retained) - 1, is_retained.sum() if counts[~is_retained].any() else -1
    )[codes]


def preprocess_table(frame, train, weight=None, impute="median", scale=False, first_features=None, **_):
    """Return numeric features, codes and weights for all rows of `frame`, preprocessed as learned from `train`."""
    names = [name for name in frame if name not in ("y", "w")][:first_features]
    weights = frame[weight].to_numpy() if weight else np.ones(len(frame))
    weights = weights / weights[train].mean()
    numeric_features, codes = [], []
    for name in names:
        column = frame[name].to_numpy()
        if column.dtype.kind not in "if":
            codes.append(encode_levels(column.astype(str), train))
            continue
        values = impute_missing(column.astype(float), weights, train, impute)
        if scale:
            values = values - np.average(values[train], weights=weights[train])
            sd = np.average(values[train] ** 2, weights=weights[train]) ** 0.5
            values = values / sd if np.ptp(values[train]) else 0 * values
        numeric_features.append(values)
    return (
        np.reshape(numeric_features, (-1, len(frame))).T,
        np.reshape(codes, (-1, len(frame))).T.astype(int),
        weights,
    )


def encode_one_hot(numeric_features, codes):
    return np.hstack(
        [numeric_features, *(column[:, None] == np.arange(column.max() + 1) for column in codes.T)]
    )


def get_target_matrix(frame):
    """Return the (rows, outputs) numeric target of `frame`, or an indicator of each class."""
    y = frame["y"].to_numpy()
    return y[:, None] if y.dtype.kind == "f" else (y[:, None] == np.unique(y)).astype(float)


def get_output_matrix(predictions):
    """Return the (rows, outputs) probabilities in the table `predictions`, or else its predicted values."""
    columns = sorted(name for name in predictions if name.startswith("p_"))
    return predictions[columns or ["predicted"]].to_numpy(dtype=float)


def assert_matches_refits(job, refit, atol=1e-9):
    """Assert that `refit(train, test)` equals the stored predictions of each split of `job`."""
    predictions = job.predictions()
    stored, rows, splits = (
        get_output_matrix(predictions),
        predictions["row"].to_numpy(),
        predictions["split"].to_numpy(),
    )
    assert len(rows)
    for split in np.unique(splits):
        expected = refit(job.splits[split][0], rows[splits == split])
        np.testing.assert_allclose(
            stored[splits == split], expected, rtol=0, atol=atol, err_msg=f"split {split}"
        )
