"""The history, backtest and next forecast of a few series, which a report plots."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from engine.data.predictions import OutOfFold
from engine.data.task_data import TaskData
from engine.evaluation.backtest_scores import get_series_labels
from engine.metrics.base import divide_or_nan
from engine.runtime.arrays import Ints
from engine.schema import Label, Response, optional
from engine.table import Table

if TYPE_CHECKING:
    from engine.fitting.forecasting.model import ForecastModel

SeriesRole = Literal["only", "largest", "typical", "worst"]

_INTERVAL_LEVEL = 0.9
_MIN_HISTORY_COUNT, _MAX_POINT_COUNT = 36, 1000


class ForecastPath(Response):
    """The forecasts from one origin."""

    times: list[Label]
    predicted: list[float | None]
    low: list[float | None] | None = optional()
    high: list[float | None] | None = optional()
    """The ends of the 90% interval. Only the next forecast has them."""


class SeriesChart(Response):
    series: Label | None = optional()
    role: SeriesRole
    """`largest` has the largest total. `typical` and `worst` have the median and the largest backtest error, relative
    to the series' scale or, without `mase` and `rmsse`, to its size."""
    times: list[Label]
    actual: list[float]
    """The backtest's rows and some before them, and at most the last 1,000."""
    backtest: list[ForecastPath]
    forecast: ForecastPath | None = optional()
    """The next `horizon` steps, unless they need future values of features."""


def build_series_charts(
    data: TaskData, table: Table, model: ForecastModel, out_of_fold: OutOfFold | None
) -> list[SeriesChart]:
    """Return the charts of the series that `_select_series` picks. `out_of_fold` is None without a backtest."""
    assert data.timeline is not None
    series, setup, charts = data.series_or_zeros, data.timeline.setup, []
    time_column = table.column(setup.time_name)

    def get_times(rows: Ints) -> list[Label]:
        column = time_column.take(data.rows[rows])
        return column.to_labels(column.values)

    for index, role in _select_series(data, out_of_fold).items():
        rows = np.flatnonzero(series == index)
        rows, backtest, tested_count = rows[np.argsort(data.timeline.periods[rows], kind="stable")], [], 0
        if out_of_fold:
            entries = np.flatnonzero(np.isin(out_of_fold.rows, rows[-_MAX_POINT_COUNT:]))
            entries = entries[np.argsort(data.timeline.periods[out_of_fold.rows[entries]], kind="stable")]
            predicted, tested_count = out_of_fold.predictions.predicted_values, len(entries)
            backtest = [
                ForecastPath(times=get_times(out_of_fold.rows[window]), predicted=predicted[window].tolist())
                for window in np.split(entries, np.flatnonzero(np.diff(out_of_fold.splits[entries])) + 1)
                if len(window)
            ]
        rows = rows[-min(tested_count + max(2 * setup.horizon, _MIN_HISTORY_COUNT), _MAX_POINT_COUNT) :]
        charts.append(
            SeriesChart(
                series=None if data.series is None else get_series_labels(data, table, np.array([index]))[0],
                role=role,
                times=get_times(rows),
                actual=data.y[rows].tolist(),
                backtest=backtest,
                forecast=_forecast_next_steps(model, index),
            )
        )
    return charts


def _select_series(data: TaskData, out_of_fold: OutOfFold | None) -> dict[int, SeriesRole]:
    """Return up to three distinct series, each with its role."""
    series = data.series_or_zeros
    if not series.any():
        return {0: "only"}
    totals = np.bincount(series, np.abs(data.y))
    if out_of_fold is None:
        order = np.argsort(totals, kind="stable").tolist()
        return {order[-1]: "largest", order[(len(order) - 1) // 2]: "typical"}
    rows = out_of_fold.rows
    scales = (totals / np.bincount(series))[series] if data.scales is None else data.scales.mean_absolute
    errors = divide_or_nan(np.abs(out_of_fold.predictions.predicted_values - data.y[rows]), scales[rows])
    is_scored, tested = np.isfinite(errors), np.unique(series[rows])
    scored_series = series[rows[is_scored]]
    means = divide_or_nan(np.bincount(scored_series, errors[is_scored]), np.bincount(scored_series))
    order = np.argsort(means, kind="stable")[: np.count_nonzero(~np.isnan(means))].tolist()
    selected: dict[int, SeriesRole] = {int(tested[totals[tested].argmax()]): "largest"}
    if order:
        selected.setdefault(order[(len(order) - 1) // 2], "typical")
        selected.setdefault(order[-1], "worst")
    return selected


def _forecast_next_steps(model: ForecastModel, series: int) -> ForecastPath | None:
    """Return the next forecast of `series`, or None if it needs future values of features."""
    from engine.fitting.forecasting.next_steps import build_next_steps  # It imports kernels.

    if model.future_features:
        return None
    steps = build_next_steps(model, np.array([series]), model.setup.horizon, None, None)
    forecast, times = (
        model.predict_table(steps.inputs, _INTERVAL_LEVEL),
        steps.times,
    )
    return ForecastPath(
        times=times.to_labels(times.values),
        **{name: forecast.column(name).values.tolist() for name in ("predicted", "low", "high")},
    )
