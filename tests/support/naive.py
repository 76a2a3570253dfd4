"""A reference implementation of preprocessing and least squares, refitted from scratch with pandas and SciPy."""

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.preprocessing import PolynomialFeatures


def compute_weighted_median(values, weights):
    order = np.argsort(values)
    values, cumulative_fraction = values[order], np.cumsum(weights[order]) / weights.sum()
    return (
        values[np.argmax(cumulative_fraction >= 0.5 - 1e-13)]
        + values[np.argmax(cumulative_fraction > 0.5 + 1e-13)]
    ) / 2


def encode_one_hot(column, train, drop_first):
    column = column.astype(object).where(column.notna(), "~missing")
    counts = column.iloc[train].value_counts()
    retained_levels = sorted(counts.index if len(counts) <= 12 else counts.index[counts >= 5])
    columns = [(column == level).to_numpy(float) for level in retained_levels]
    if len(retained_levels) < len(counts):
        columns.append((~column.isin(retained_levels)).to_numpy(float))
    return columns[drop_first:]


def build_design_matrix(
    features, train, weights, impute="median", degree=1, scale=False, first_features=None, drop_first=False
):
    """Return the design matrix of all rows of `features`, with preprocessing fitted on the `train` rows."""
    features = features.iloc[:, :first_features]
    numeric = features.select_dtypes("number").to_numpy(float, copy=True)
    for column in numeric.T:
        is_observed = ~np.isnan(column[train])
        values, observed_weights = column[train][is_observed], weights[is_observed]
        if is_observed.any():
            column[np.isnan(column)] = (
                compute_weighted_median(values, observed_weights)
                if impute == "median"
                else np.average(values, weights=observed_weights)
            )
        column[np.isnan(column)] = 0
    if degree > 1:
        if drop_first:  # Without a penalty, any basis gives the same fit.
            numeric = (numeric - numeric[train].mean(axis=0)) / numeric[train].std(axis=0)
        numeric = PolynomialFeatures(degree, include_bias=False).fit_transform(numeric)
    numeric = numeric - numeric[train[0]]
    if scale and numeric.size:
        numeric = numeric - np.average(numeric[train], axis=0, weights=weights)
        sd = np.sqrt(np.average(numeric[train] ** 2, axis=0, weights=weights))
        numeric = numeric / np.where(sd > 0, sd, np.inf)
    levels = [
        c
        for name in features.select_dtypes(exclude="number")
        for c in encode_one_hot(features[name], train, drop_first)
    ]
    return np.column_stack([numeric, *levels])


def predict_least_squares(table, train, test, alpha=0.0, weight=None, **preprocessing):
    """Return predictions for the `test` rows of `table`. The target is `y`; `g` and `t` are not features."""
    table = pd.DataFrame(table)
    weights = np.ones(len(train)) if weight is None else table[weight].to_numpy()[train]
    weights = weights / weights.mean()
    features = table.drop(columns=["y", "g", "t", weight], errors="ignore")
    x, y = (
        build_design_matrix(features, train, weights, drop_first=alpha == 0, **preprocessing),
        table["y"].to_numpy(),
    )
    x, y_mean = x - np.average(x[train], axis=0, weights=weights), np.average(y[train], weights=weights)
    a = np.vstack([x[train] * np.sqrt(weights)[:, None], np.sqrt(alpha) * np.eye(x.shape[1])])
    b = np.append((y[train] - y_mean) * np.sqrt(weights), np.zeros(x.shape[1]))
    column_norms = np.linalg.norm(a, axis=0) if len(train) > x.shape[1] else np.ones(x.shape[1])
    column_norms[column_norms == 0] = 1
    return y_mean + x[test] @ (linalg.lstsq(a / column_norms, b, cond=1e-13)[0] / column_norms)
