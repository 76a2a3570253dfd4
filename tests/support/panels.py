"""Generated monthly series, and scaled errors computed from their definitions."""

import numpy as np
import pandas as pd


def make_panel(series_count, length, seed=0):
    """Return `shop`, `month` and `y`: a random walk and a yearly season, at a different size in each shop."""
    rng = np.random.default_rng(seed)
    shape = series_count, length
    y = (
        50
        + 10 * np.sin(np.arange(length) * np.pi / 6)
        + 0.3 * rng.normal(size=shape).cumsum(axis=1)
        + rng.normal(size=shape)
    )
    return pd.DataFrame(
        {
            "shop": np.repeat([f"s{index}" for index in range(series_count)], length),
            "month": np.tile(pd.date_range("2015-01-01", periods=length, freq="MS"), series_count),
            "y": (y * rng.lognormal(size=(series_count, 1))).ravel(),
        }
    )


def compute_scaled_errors(train, test, lag):
    """Return `mase` and `rmsse` of `test.predicted` for each shop that has a scale in `train`."""
    earlier = train.assign(month=train.month + pd.DateOffset(months=lag))
    pairs = train.merge(earlier, on=["shop", "month"])
    naive, errors = pairs.y_x - pairs.y_y, test.predicted - test.y
    mase = errors.abs().groupby(test.shop).mean() / naive.abs().groupby(pairs.shop).mean()
    rmsse = np.sqrt((errors**2).groupby(test.shop).mean() / (naive**2).groupby(pairs.shop).mean())
    return pd.DataFrame({"mase": mase, "rmsse": rmsse}).replace(np.inf, np.nan).dropna()
