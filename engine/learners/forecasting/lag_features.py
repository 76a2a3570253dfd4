"""The features of the global models. All are free of a series' unit, so that series can share one model."""

import numpy as np

from engine.learners.forecasting.panel import Panel
from engine.learners.forecasting.windows import ForecastRows, Windows, compute_row_means
from engine.runtime.arrays import Floats, Ints

_MAX_CYCLE_COUNT = 8
_LISTED_CYCLE_COUNT = 4
_COVARIATE_LAG_COUNT = 8
_MISSING = -1e30
"""Stands for a missing covariate. It is below every value, so one split isolates it."""


def describe_scales(windows: Windows) -> list[Floats]:
    """Return the log age of each window, and its log level and long-run scale in units of its scale."""
    indices, long_run = np.arange(len(windows.origins)), windows.panel.naive_errors[windows.origins]
    return [
        np.log1p(np.minimum(windows.ages, 3 * windows.lags.shape[1])),
        np.log(windows.scale(indices, np.abs(windows.levels)) + 0.1),
        np.log(windows.scale(indices, long_run) + 0.01),
    ]


def compute_seasonal_changes(windows: Windows, indices: Ints, steps: Ints, season: int) -> Floats:
    """Return how the series changed one `season` ago, from the origin's phase to that of `steps`. NaN if too short."""
    panel = windows.panel
    lag = panel.naive_lag if panel.naive_lag < season else 1
    lags_back = -steps % lag + -steps % season + steps
    return windows.get_seasonal_lags(indices, steps, season) - panel.get_lags(
        windows.origins[indices], lags_back
    )


def build_row_features(rows: ForecastRows, local_forecasts: Floats, base: Floats) -> Floats:
    """Return a matrix with one row for each of `rows`. Values of the target are relative to the `base` forecast."""
    windows, indices, steps = rows.windows, rows.indices, rows.steps
    panel, levels = windows.panel, rows.windows.levels[rows.indices]
    forecasts = [*local_forecasts.T, windows.lags[indices, 0], levels]
    for season in panel.seasons:
        forecasts.append(windows.get_seasonal_lags(indices, steps, season))
        anchor = local_forecasts[:, 2] if panel.naive_lag < season else windows.lags[indices, 0]
        forecasts.append(anchor + compute_seasonal_changes(windows, indices, steps, season))
    columns = [steps, *(windows.scale(indices, forecast - base) for forecast in forecasts)]
    if panel.seasons:
        columns += _describe_seasonal_profile(rows, windows.scale(indices, base - levels))
    columns += [(panel.periods[rows.origins] + steps) % season for season in panel.seasons]
    origin_columns = np.column_stack([*_summarize_windows(windows), *describe_scales(windows)])
    return np.column_stack([*columns, origin_columns[indices], _build_covariate_features(rows)])


def _summarize_windows(windows: Windows) -> list[Floats]:
    lags, season = windows.scaled_lags, min((*windows.panel.seasons, windows.lags.shape[1] - 2))
    season = season if windows.panel.seasons else 1
    counts = np.minimum(np.arange(1, lags.shape[1] + 1), windows.ages[:, None] + 1)
    means = lags.cumsum(axis=1) / counts
    lengths = np.unique(
        np.minimum([2, 3, 6, max(season, 4), 2 * max(season, 4), lags.shape[1]], lags.shape[1])
    )
    return [
        lags[:, :3],
        means[:, lengths - 1],
        lags[:, :2] - lags[:, season : season + 2],
        np.sqrt(np.maximum((lags**2).sum(axis=1) / counts[:, -1] - means[:, -1] ** 2, 0)),
        np.abs(np.diff(lags[:, :7], axis=1)).mean(axis=1),
        lags.max(axis=1),
        lags.min(axis=1),
        compute_row_means(np.where(np.isnan(windows.lags), np.nan, windows.lags == 0)),
    ]


def _describe_seasonal_profile(rows: ForecastRows, scaled_base: Floats) -> list[Floats]:
    """Return each recent cycle's value at the row's phase, less that cycle's mean, and their mean and median."""
    windows, season = rows.windows, rows.windows.panel.seasons[0]
    cycle_count = min(windows.lags.shape[1] // season, _MAX_CYCLE_COUNT)
    if not cycle_count:
        return []
    cycles = windows.scaled_lags[:, : cycle_count * season].reshape(-1, cycle_count, season)
    profiles = cycles - cycles.mean(axis=2, keepdims=True)
    # A cycle that precedes the series takes the profile of the earliest whole one.
    last_cycles = np.maximum((windows.ages + 1) // season - 1, 0)
    cycle_indices = np.minimum(np.arange(cycle_count), last_cycles[rows.indices, None])
    effects = (
        profiles[rows.indices[:, None], cycle_indices, (-rows.steps % season)[:, None]] - scaled_base[:, None]
    )
    return [effects[:, :_LISTED_CYCLE_COUNT], effects.mean(axis=1), np.median(effects, axis=1)]


def get_covariate_lags(panel: Panel, origins: Ints, lags: Ints) -> Floats:
    """Return the covariates `lags` periods before `origins` along a new last axis, or their series' first."""
    return np.asarray(panel.covariates[origins - np.minimum(lags, panel.ages[origins])])


def _build_covariate_features(rows: ForecastRows) -> Floats:
    """Return each known covariate and its changes, and the recent changes of each covariate that is not known."""
    panel, known_count = rows.windows.panel, rows.windows.panel.known_count
    lags = get_covariate_lags(panel, rows.windows.origins[:, None], np.arange(_COVARIATE_LAG_COUNT))
    latest, means = lags[:, 0], compute_row_means(lags.transpose(0, 2, 1))
    seasonal = get_covariate_lags(panel, rows.origins, -rows.steps % panel.naive_lag)
    past = np.hstack(
        [
            latest[:, known_count:],
            *((latest - other)[:, known_count:] for other in (*lags[:, 1:5].transpose(1, 0, 2), means)),
        ]
    )
    known = rows.known_covariates
    columns = np.hstack(
        [
            known,
            known - means[rows.indices, :known_count],
            known - seasonal[:, :known_count],
            past[rows.indices],
        ]
    )
    return np.where(np.isnan(columns), _MISSING, columns)
