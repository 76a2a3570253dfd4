"""Scoring forecasts: which rows are history, and each scored row's origin, scale and naive forecasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from engine.data.backtest import Backtest, NaiveScales, SeriesHistory
from engine.data.raw_features import RawFeatures
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.job_types.score.sources import PredictionColumns
from engine.metrics.registry import METRICS
from engine.planning.backtest import find_periods_and_seasons, get_scale_lag, validate_series
from engine.planning.base_specs import Spec
from engine.planning.forecasting import list_forecast_metrics
from engine.runtime.arrays import Bools, Floats, Ints
from engine.schema import Finding
from engine.table import Column, Table

if TYPE_CHECKING:
    from engine.fitting.forecasting.model import ForecastModel


@dataclass(frozen=True, eq=False)
class ScoredForecasts:
    """The arrays have an entry for each scored row. `series` and `periods` are numbered as in `history`."""

    history: SeriesHistory
    seasons: tuple[int, ...]
    series: Ints
    periods: Ints
    origins: Ints
    """The last period that the row's forecast could know."""
    scale_ends: Ints
    """The last period of the rows that give its scale."""
    windows: Ints | None
    """None if each row is forecast from the period before it."""

    def add_to(self, data: TaskData) -> TaskData:
        """Return the scored rows' `data` with their scales and windows."""
        history, series = self.history, self.series
        lag = get_scale_lag(history, self.seasons, int(self.scale_ends.max()))
        scales = history.compute_scales(series, history.periods.min(keepdims=True), self.scale_ends, lag)
        units = data.series_or_zeros
        if self.windows is None:
            return replace(data, scales=NaiveScales(units, *scales))
        units = np.unique(self.windows * (np.int64(units.max()) + 1) + units, return_inverse=True)[1]
        backtest = Backtest(self.windows, self.periods - self.origins)
        return replace(data, scales=NaiveScales(units, *scales), backtest=backtest)

    def forecast_naive(self) -> dict[int, Floats]:
        """Return the naive forecast of each row, or NaN, by season. A season of 1 repeats the last value."""
        return {
            season: self.history.forecast_naive(self.series, self.periods, self.origins, season)
            for season in (1, *self.seasons)
        }

    def list_default_metrics(self, names: Sequence[str]) -> list[str]:
        """Return the default metrics of a forecast, followed by `names`."""
        return list(dict.fromkeys([*list_forecast_metrics(self.history.y), *names]))


def is_forecast(spec: Spec, data: TaskData, metric_names: Sequence[str]) -> bool:
    """Return whether `spec` asks to score its columns as forecasts of series."""
    has_scaled_metric = any(METRICS[name].needs_scales for name in metric_names)
    return data.target.task == "regression" and bool(spec.horizon or has_scaled_metric)


def find_history_rows(sources: Sequence[PredictionColumns], table: Table, data: TaskData) -> Bools:
    """Return the rows of `data` that precede their series' first prediction in any column of `sources`."""
    assert data.times is not None
    if not (names := [name for source in sources for name in source.columns]):
        return np.zeros(data.n_rows, bool)
    is_predicted = ~np.all([table.column(name, "predictions").missing[data.rows] for name in names], axis=0)
    series = data.series_or_zeros
    first_times = np.full(series.max() + 1, data.times.max() + 1)
    np.minimum.at(first_times, series[is_predicted], data.times[is_predicted])
    is_history = np.asarray(data.times < first_times[series])
    if (count := np.count_nonzero(~is_history)) < 2:
        raise InputError(f"predictions: at least two rows need a forecast and a target; {count} have both.")
    return is_history


def plan_column_forecasts(
    spec: Spec, table: Table, data: TaskData, is_history: Bools, scored_rows: Ints
) -> tuple[ScoredForecasts, Finding]:
    """Return the forecasts of the table's `scored_rows`, and a finding that says what was assumed.

    `data` has every row with a target. After the rows where `is_history`, a series has consecutive windows of
    `spec.horizon` periods.
    """
    validate_series(data, "predictions: scoring a forecast")
    has_history = bool(is_history.any())
    periods, seasons = find_periods_and_seasons(spec, data, table, is_history | (not has_history))
    history, scored = (
        SeriesHistory.from_rows(data.series_or_zeros, periods, data.y),
        data.rows.searchsorted(scored_rows),
    )
    starts = np.full(data.series_or_zeros.max() + 1, periods.max() + 1)
    np.minimum.at(starts, data.series_or_zeros[~is_history], periods[~is_history])
    series, periods = data.series_or_zeros[scored], periods[scored]
    if spec.horizon:
        windows = (periods - starts[series]) // spec.horizon
        origins = scale_ends = starts[series] - 1 + windows * spec.horizon
        message = (
            f"Each series' forecasts are taken as consecutive windows of {spec.horizon:,} steps, each made from the "
            "period before it."
        )
    else:
        windows, origins, scale_ends = None, periods - 1, starts[series] - 1
        message = "Each forecast is taken to be one step ahead. Otherwise, set `horizon`."
    if has_history:
        message += (
            f" The {np.count_nonzero(is_history):,} rows before the series' first forecasts are history, which gives "
            "the scale of mase and rmsse."
        )
    else:
        scale_ends = np.full(len(scored), periods.max())
        message += (
            " No row precedes the forecasts, so the scored rows themselves give the scale of mase and rmsse. For the "
            "usual scale, add the training rows with an empty prediction."
        )
    forecasts = ScoredForecasts(history, seasons, series, periods, origins, scale_ends, windows)
    return forecasts, Finding(code="forecast_origin", message=message)


def fill_forecast_roles[S: Spec](spec: S, forecasters: Mapping[int, ForecastModel]) -> S:
    """Return `spec` with the `time` and `series` of the first of `forecasters` as its defaults."""
    if not forecasters:
        return spec
    setup = next(iter(forecasters.values())).setup
    return spec.model_copy(
        update={"time": spec.time or setup.time_name, "series": spec.series or setup.series_name}
    )


def plan_model_forecasts(model: ForecastModel, inputs: RawFeatures) -> ScoredForecasts:
    """Return the forecasts of the rows `inputs`, from the history that `model` holds."""
    known = model.members.history
    history = SeriesHistory.from_rows(known.series, known.periods, known.y)
    series, periods = model.series_index.find_series(inputs), model.setup.get_periods(inputs)
    latest = history.find_latest(series, periods - 1)
    origins = np.where(latest >= 0, history.periods[latest], np.minimum(history.periods.max(), periods - 1))
    return ScoredForecasts(
        history, model.setup.seasons, series, periods, origins, origins, np.zeros_like(series)
    )


def describe_model_origin(model: ForecastModel, inputs: RawFeatures) -> Finding:
    """Return a finding that says from which time `model` forecasts the rows `inputs`."""
    forecasts, time_type = plan_model_forecasts(model, inputs), model.key_features[-1].type
    times = model.setup.grid.to_times(np.unique([forecasts.origins.min(), forecasts.origins.max()]))
    labels = Column.from_numbers(model.setup.time_name, times, time_type).to_labels(times)
    steps = forecasts.periods - forecasts.origins
    message = (
        f"The model forecasts from the last value that it knows of each series ({' to '.join(map(str, labels))}), "
        f"{steps.min():,} to {steps.max():,} steps ahead. It does not read the targets of these rows."
    )
    return Finding(code="forecast_origin", message=message)
