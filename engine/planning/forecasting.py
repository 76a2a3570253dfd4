"""Whether a job forecasts regular series from their history, and with which frequency, seasons and horizon."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.data.targets import RegressionTarget
from engine.data.task_data import TaskData
from engine.data.time_grid import TimeGrid
from engine.data.timeline import ForecastSetup, Timeline, count_periods, find_duplicate_periods
from engine.errors import InputError
from engine.fitting.forecasting.schedule import has_many_series
from engine.learners.registry import ALL_LEARNERS
from engine.metrics.registry import METRICS
from engine.planning.backtest import find_grid_periods
from engine.planning.base_specs import ModelsSpec
from engine.planning.models import ModelSpec
from engine.planning.seasons import detect_seasons
from engine.resampling.spec import Resampling
from engine.runtime.arrays import Floats, Ints
from engine.schema import Finding
from engine.table import Table

_KINDS_WITH_FORECASTS = "model_selection", "cross_validation", "compare", "fit"
_MIN_FILLED_FRACTION = 0.4
_MAX_DUPLICATE_FRACTION = 0.05
"""With more duplicate times than this, the rows are transactions, not series with a few mistakes."""
_MIN_LENGTH = 4
_MIN_TRAINING_LENGTH = 8
_DEFAULT_HORIZONS = {(): 10, (4,): 8, (7, 364): 14, (5, 260): 10, (6, 312): 12, (52,): 13, (24, 168): 48}
"""By the calendar's seasons. Otherwise the default is the shortest season."""
_MAX_HORIZON = 2000
_MIN_INTERMITTENT_FRACTION = 0.25
"""Of the targets that are zero."""
_SPLIT_COUNTS = 3, 5
"""The default `k` with many series, and with few."""


class _NotForecastable(Exception):
    """The rows cannot be forecast from their history. The message completes a sentence that says why."""


def plan_timeline(
    spec: ModelsSpec,
    data: TaskData,
    table: Table,
    models: Mapping[str, ModelSpec],
    resampling: Resampling | None,
) -> tuple[TaskData, list[Finding]]:
    """Return `data` with a timeline if the job forecasts from history, and a finding that says what was assumed.

    The default search does so where it can. A job that names a forecaster or a field of forecasting must.
    """
    requirers = [
        f"{field}.learner: {model.learner}" for field, model in models.items() if _is_forecaster(model)
    ]
    has_default_search = not models or any(model.is_auto for model in models.values())
    named_fields = [name for name in ("use_history", "past_features", "seasons") if getattr(spec, name)]
    if requirers and spec.use_history is False:
        raise InputError(
            f"{requirers[0]} forecasts from history, and `use_history` is false. Remove one of them."
        )
    if not requirers and (spec.use_history is False or not has_default_search):
        if any(METRICS[name].needs_scales for name in spec.metrics or ()):
            named_fields = [name for name in named_fields if name != "seasons"]  # They set the scale's lag.
        if named_fields:
            raise InputError(
                f"{named_fields[0]}: no model of this job uses history. Use auto, or a forecaster such as theta."
            )
        return data, []
    try:
        return _add_timeline(spec, data, table, resampling or Resampling(), bool(requirers or named_fields))
    except _NotForecastable as reason:
        if requirers or named_fields:
            raise InputError(
                f"{[*requirers, *named_fields][0]} forecasts from history, but {reason}"
            ) from None
        if spec.horizon is None:
            return data, []
        message = f"The models do not use the target's history, because {reason}"
        return data, [Finding(code="history_not_used", message=message)]


def _is_forecaster(model: ModelSpec) -> bool:
    return model.learner in ALL_LEARNERS and ALL_LEARNERS[model.learner].uses_history


def _validate_job(spec: ModelsSpec, data: TaskData, resampling: Resampling) -> None:
    if data.times is None:
        raise _NotForecastable("`time` is not set. Name the column of dates or numbers that orders the rows.")
    if not isinstance(data.target, RegressionTarget):
        raise _NotForecastable(f"the task is {data.target.task}, and only a number can be forecast that way.")
    if data.exposure:
        raise _NotForecastable(
            "forecasters do not support `exposure`. Remove it, or use a learner such as glm."
        )
    if data.groups is not None:
        raise _NotForecastable("`group` tests on groups without a history. Name that column in `series`.")
    if spec.kind not in _KINDS_WITH_FORECASTS:
        raise _NotForecastable(
            f"a {spec.kind} job has no backtest. Use one of {', '.join(_KINDS_WITH_FORECASTS)}."
        )
    if resampling.method not in (None, "time_series", "holdout"):
        raise _NotForecastable(
            f"the method {resampling.method} does not test on later rows. Use time_series."
        )
    if spec.rule != "best" or getattr(spec, "needs_every_score", None) or spec.inner is not None:
        raise _NotForecastable(
            "forecasters are selected on rolling origins. Remove `inner`, `rule`, `final` and `stop_when_converged`."
        )


def _add_timeline(
    spec: ModelsSpec, data: TaskData, table: Table, resampling: Resampling, is_required: bool
) -> tuple[TaskData, list[Finding]]:
    _validate_job(spec, data, resampling)
    series = data.series_or_zeros
    grid, periods = _find_periods(data, table, series, is_required or bool(spec.horizon or spec.series))
    length = int(np.median(np.bincount(series)[series]))
    horizon = resampling.horizon or spec.horizon or _get_default_horizon(grid, length)
    if horizon > _MAX_HORIZON:
        raise _NotForecastable(f"the horizon is {horizon:,}, and may be at most {_MAX_HORIZON:,} steps.")
    past_columns = [table.column(name, "past_features") for name in dict.fromkeys(spec.past_features or ())]
    data = _add_key_features(data, table)
    seasons = tuple(sorted(set(spec.seasons))) if spec.seasons is not None else grid.seasons
    if spec.seasons is None and not seasons and table.column(data.role_names["time"]).type == "number":
        # Only the first training set may decide, since the seasons shape every split's forecasts.
        rows = find_first_training_rows(data, resampling, horizon)
        seasons = detect_seasons(series[rows], periods[rows], data.y[rows])
    time_name, series_name = data.role_names["time"], data.role_names.get("series")
    known_names = [name for name in (spec.features or ()) if name != time_name]
    setup = ForecastSetup(
        grid=grid,
        seasons=seasons,
        horizon=horizon,
        gap=resampling.gap or 0,
        time_name=time_name,
        series_name=series_name,
        known_names=tuple(known_names),
        static_names=tuple(
            dict.fromkeys(filter(None, [series_name, *_list_static_features(data, series, known_names)]))
        ),
        optional_names=tuple(name for name in known_names if table.column(name).missing[data.rows].any()),
        past_features=tuple(map(Feature.from_column, past_columns)),
    )
    timeline = Timeline(setup, periods, RawFeatures.from_columns(past_columns, table.n_rows, data.rows))
    return replace(data, timeline=timeline), [_describe_assumptions(setup, int(series.max()) + 1)]


def _find_periods(
    data: TaskData, table: Table, series: Ints, rejects_duplicates: bool
) -> tuple[TimeGrid, Ints]:
    """Return the grid of the job's times and each row's period, or raise `_NotForecastable`."""
    assert data.times is not None
    column = table.column(data.role_names["time"])
    grid, periods = find_grid_periods(column, data.rows, series)
    if grid is None:
        raise _NotForecastable(
            f"the times in {column.name!r} have no regular frequency. Aggregate the rows by day or month."
        )
    # The hour that repeats when summer time ends has two instants, and is no mistake.
    instants = (
        periods
        if column.utc_offsets is None
        else 2 * periods + (column.utc_offsets[data.rows] > np.nanmin(column.utc_offsets))
    )
    if (pair := find_duplicate_periods(series, instants)) is not None:
        first, second = data.rows[list(pair)]
        reason = (
            f"row {second} has the same {column.name!r} as row {first} ({column.to_labels(column.values[[second]])[0]})"
            f"{' in the same series' if data.series is not None else ''}. Keep one row for each series and time"
            f"{', or name the column that tells the series apart in `series`' if data.series is None else ''}."
        )
        distinct_count = len(np.unique(series * (np.ptp(instants) + 1) + instants))
        if rejects_duplicates and distinct_count >= (1 - _MAX_DUPLICATE_FRACTION) * data.n_rows - 1:
            raise InputError(f"time: {reason} To ignore the target's history, set `use_history` to false.")
        raise _NotForecastable(reason)
    if data.n_rows < _MIN_FILLED_FRACTION * count_periods(series, periods):
        raise _NotForecastable(
            f"most periods ({grid.frequency}) have no row. If those stand for zeros, add them."
        )
    if np.median(np.bincount(series)[series]) < _MIN_LENGTH:
        raise _NotForecastable(f"most series have fewer than {_MIN_LENGTH} rows.")
    return grid, periods


def _get_default_horizon(grid: TimeGrid, length: int) -> int:
    """Return a usual horizon for the frequency of `grid`, and at most a quarter of a series of `length` rows."""
    return max(min(_DEFAULT_HORIZONS.get(grid.seasons) or grid.seasons[0], length // 4, _MAX_HORIZON), 1)


def count_default_splits(data: TaskData, horizon: int) -> int:
    """Return the default number of outer splits, which leaves a typical series enough rows to train on."""
    length = data.n_rows if data.series is None else int(np.median(np.bincount(data.series)[data.series]))
    available = length - max(horizon, _MIN_TRAINING_LENGTH, length // 3)
    return int(np.clip(available // horizon, 1, _SPLIT_COUNTS[not has_many_series(data)]))


def find_first_training_rows(data: TaskData, resampling: Resampling | None, horizon: int) -> Ints:
    """Return the rows up to the first origin of `resampling`, before its splits are built."""
    assert data.times is not None
    resampling = resampling or Resampling()
    test_count = (resampling.k or count_default_splits(data, horizon)) * horizon + (resampling.gap or 0)
    if resampling.method == "holdout":
        test_count = int(np.ceil((resampling.test_fraction or 0.25) * (data.times.max() + 1)))
    return np.flatnonzero(data.times <= data.times.max() - test_count)


def list_forecast_metrics(y: Floats) -> list[str]:
    """Return the first default metrics of a forecast whose training targets are `y`.

    For intermittent demand `rmsse` leads, since the absolute error rewards forecasts of zero.
    """
    is_intermittent = np.count_nonzero(y == 0) > _MIN_INTERMITTENT_FRACTION * len(y) and y.min() == 0
    return ["rmsse", "mase"] if is_intermittent else ["mase", "rmsse"]


def _add_key_features(data: TaskData, table: Table) -> TaskData:
    """Return `data` with the time and the series among its features, which a forecast needs even if excluded."""
    keys = [data.role_names[role] for role in ("time", "series") if role in data.role_names]
    columns = [
        table.column(name)
        for name in dict.fromkeys([*(feature.name for feature in data.inputs.features), *keys])
    ]
    features = [
        Feature(column.name, column.type, column.levels)
        if column.name in keys
        else Feature.from_column(column)
        for column in columns
    ]
    return replace(data, inputs=RawFeatures.from_columns(columns, table.n_rows, data.rows, features))


def _list_static_features(data: TaskData, series: Ints, names: list[str]) -> list[str]:
    """Return those of `names` that have one value in each of `series`, such as a store's region."""
    first_rows = np.unique(series, return_index=True)[1][series]
    return [
        feature.name
        for feature, column in zip(data.inputs.features, data.inputs.columns, strict=True)
        if feature.name in names
        and not feature.is_text
        and np.array_equal(column, column[first_rows], equal_nan=True)
    ]


def _describe_assumptions(setup: ForecastSetup, series_count: int) -> Finding:
    seasons = (
        f"seasons of {' and '.join(map(str, setup.seasons))} periods"
        if len(setup.seasons) > 1
        else "no season"
    )
    seasons = f"a season of {setup.seasons[0]} periods" if len(setup.seasons) == 1 else seasons
    message = (
        f"Forecasts {series_count:,} series ({setup.grid.frequency}) from {'its' if series_count == 1 else 'their'} "
        f"history, with {seasons}, up to {setup.horizon:,} {'step' if setup.horizon == 1 else 'steps'} ahead. "
        "To change these, set `seasons` and `horizon`."
    )
    if varying := [repr(name) for name in setup.known_names if name not in setup.static_names]:
        message += (
            f" Taken as known in advance: {', '.join(varying[:20])}. Name any that is not in `past_features`, or the "
            "estimate will be too good."
        )
    return Finding(code="forecast_assumptions", message=message)
