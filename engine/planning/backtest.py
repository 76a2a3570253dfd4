"""Each row's test window and step, and the scales of `mase` and `rmsse`, from a job's splits."""

from dataclasses import replace

import numpy as np

from engine.data.backtest import Backtest, NaiveScales, SeriesHistory
from engine.data.raw_features import to_feature_values
from engine.data.task_data import TaskData
from engine.data.time_grid import TimeGrid, get_naive_lag, infer_time_grid
from engine.data.timeline import to_grid_times
from engine.errors import InputError
from engine.planning.base_specs import Spec
from engine.planning.outer import ForwardSplits, OuterSplits
from engine.planning.plan import Plan
from engine.planning.seasons import detect_seasons
from engine.runtime.arrays import Bools, Ints
from engine.table import Column, Table


def with_backtest[S: Spec](plan: Plan[S], outer: OuterSplits | None) -> Plan[S]:
    """Return `plan` with the windows of `outer` if it has a horizon, and with scales if a metric needs them.

    A tested row has the scale of its own split. Every other row has that of the first training set, so no search
    reads a scale from beyond its training rows. Unless `outer` tests on later rows, the scale is from all rows.
    """
    data, spec = plan.data, plan.spec
    scaled_name = next((metric.name for metric in plan.metrics if metric.needs_scales), None)
    if data.times is None or not (scaled_name or spec.horizon):
        return plan
    forward = None if outer is None else outer.find_forward_splits(data.times)
    splits = forward or ForwardSplits(
        np.zeros(data.n_rows, np.intp), np.zeros(1, np.intp), data.times.max(keepdims=True)
    )
    periods, seasons = find_periods_and_seasons(spec, data, plan.table, data.times <= splits.last_times[0])
    if scaled_name:
        validate_series(data, f"metrics: {scaled_name}")
        data = replace(data, scales=_compute_scales(data, periods, seasons, splits))
    if forward and spec.horizon and data.groups is None and data.target.task == "regression":
        assert data.times is not None and outer is not None and outer.resampler is not None
        period_of_time = np.empty(int(data.times.max()) + 1, np.int64)
        period_of_time[data.times] = periods
        resampling, origins = outer.resampler.spec, period_of_time[forward.last_times]
        backtest = Backtest(
            forward.split_of_row,
            np.maximum(periods - origins[forward.split_of_row], 1),
            1 + (resampling.gap or 0) / (resampling.horizon or spec.horizon),
        )
        data = replace(data, backtest=backtest)
    return replace(plan, data=data)


def validate_series(data: TaskData, subject: str) -> None:
    """Raise `InputError` if `data` does not say which series a row continues, which `subject` needs."""
    if data.groups is not None and "group" in data.role_names:
        raise InputError(
            f"{subject} needs each tested series' own past, and `group` tests on groups without one. "
            "Name that column in `series`."
        )
    if data.has_unidentified_series:
        raise InputError(
            f"{subject} follows each series, and times repeat in {data.role_names['time']!r}. Name the "
            "column that says which series a row continues in `series`."
        )


def find_grid_periods(column: Column, rows: Ints, series: Ints) -> tuple[TimeGrid | None, Ints]:
    """Return the grid of the times in `rows` of `column`, and their periods: without a grid, their ranks."""
    is_date = column.type == "datetime"
    times = to_grid_times(to_feature_values(column.take(rows)), is_date)
    grid = None if column.type == "time" else infer_time_grid(times, series, is_date)
    return grid, np.unique(times, return_inverse=True)[1] if grid is None else grid.to_periods(times)


def find_periods_and_seasons(
    spec: Spec, data: TaskData, table: Table, is_training: Bools
) -> tuple[Ints, tuple[int, ...]]:
    """Return each row's period, and the job's seasons. Only the rows where `is_training` may reveal a season."""
    if data.timeline:
        return data.timeline.periods, data.timeline.setup.seasons
    column, series = table.column(data.role_names["time"]), data.series_or_zeros
    grid, periods = find_grid_periods(column, data.rows, series)
    if spec.seasons is not None or grid is None:
        return periods, tuple(sorted(set(spec.seasons or ())))
    if grid.seasons or column.type != "number":
        return periods, grid.seasons
    return periods, detect_seasons(series[is_training], periods[is_training], data.y[is_training])


def get_scale_lag(history: SeriesHistory, seasons: tuple[int, ...], last_period: int) -> int:
    """Return the lag of the seasonal naive forecast, or 1 if no series has two values so far apart by `last_period`."""
    lag = get_naive_lag(seasons)
    return 1 if np.isnan(history.compute_lag_errors(lag)[history.periods <= last_period]).all() else lag


def _compute_scales(
    data: TaskData, periods: Ints, seasons: tuple[int, ...], splits: ForwardSplits
) -> NaiveScales:
    assert data.times is not None
    series = data.series_or_zeros
    history = SeriesHistory.from_rows(series, periods, data.y)
    # Series may differ in phase, so the period of a training set's first and last time depends on the series.
    by_time = SeriesHistory.from_rows(series, data.times, data.y)
    before, last = (
        by_time.find_latest(series, times[splits.split_of_row])
        for times in (splits.first_times - 1, splits.last_times)
    )
    firsts = np.where(before >= 0, history.periods[before] + 1, periods.min())
    lasts = np.where(last >= 0, history.periods[last], periods.min() - 1)
    lag = get_scale_lag(history, seasons, int(periods[data.times <= splits.last_times[0]].max()))
    return NaiveScales(series, *history.compute_scales(series, firsts, lasts, lag))
