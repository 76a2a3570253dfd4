"""Forecasts of a regression's residuals, which give a model of the calendar and the features a memory."""

import numpy as np

from engine.learners.forecasting.lag_features import get_covariate_lags
from engine.learners.forecasting.panel import Panel
from engine.learners.forecasting.windows import compute_row_means
from engine.runtime.arrays import Floats, Ints

_MEAN_LENGTHS = 4, 16, 64
_PAST_COVARIATE_LAG_COUNT = 6
_MAX_ORIGIN_COUNT = 5000
_PRIOR_ROW_COUNT = 10
"""The ridge penalty, as the number of further rows on which every coefficient would be zero."""


def _build_origin_regressors(panel: Panel, origins: Ints) -> Floats:
    """Return the last residual, its means over several lengths, and recent changes of the covariates."""
    lags = panel.get_lags(origins[:, None], np.arange(max(_MEAN_LENGTHS)))
    covariates = get_covariate_lags(panel, origins[:, None], np.arange(_PAST_COVARIATE_LAG_COUNT + 1))
    changes = np.diff(covariates, axis=1).reshape(
        len(origins), _PAST_COVARIATE_LAG_COUNT * covariates.shape[2]
    )
    means = [compute_row_means(lags[:, :length]) for length in _MEAN_LENGTHS]
    return np.asarray(np.nan_to_num(np.column_stack([lags[:, 0], *means, changes])))


def _build_seasonal_regressors(panel: Panel, origins: Ints, steps: Ints | int) -> Floats:
    """Return, for each season, the last residual at the phase of `steps` and the mean of the last four."""
    columns = [np.empty((len(origins), 0))]
    for season in panel.seasons:
        lags = panel.get_lags(origins[:, None], np.reshape(-steps % season, (-1, 1)) + season * np.arange(4))
        columns += [np.nan_to_num(lags[:, 0]), compute_row_means(lags)]
    return np.column_stack(columns)


def fit_residual_coefficients(panel: Panel, horizon: int) -> Floats:
    """Return the (horizon, regressors) coefficients of a ridge regression for each step, shared by all series.

    `panel` holds the residuals, and only the covariates that are not known in advance.
    """
    origins = panel.observed_positions[:: len(panel.observed_positions) // _MAX_ORIGIN_COUNT + 1]
    future, regressors = panel.get_future_values(origins, horizon), _build_origin_regressors(panel, origins)
    coefficients = []
    for step, y in enumerate(future.T, 1):
        is_observed = ~np.isnan(y)
        x = np.column_stack([regressors, _build_seasonal_regressors(panel, origins, step)])[is_observed]
        norms = np.linalg.norm(x, axis=0)
        x = x / (norms := np.where(norms > 0, norms, 1))
        penalty = _PRIOR_ROW_COUNT / max(len(x), 1) * np.eye(x.shape[1])
        coefficients.append(np.linalg.solve(x.T @ x + penalty, x.T @ y[is_observed]) / norms)
    return np.array(coefficients)


def forecast_residuals(panel: Panel, coefficients: Floats, origins: Ints, steps: Ints) -> Floats:
    """Return the residual expected `steps` after `origins`. Past the horizon, the last step's coefficients apply."""
    distinct, indices = np.unique(origins, return_inverse=True)
    regressors = (
        _build_origin_regressors(panel, distinct)[indices],
        _build_seasonal_regressors(panel, origins, steps),
    )
    return np.asarray(
        (np.hstack(regressors) * coefficients[np.minimum(steps, len(coefficients)) - 1]).sum(axis=1)
    )
