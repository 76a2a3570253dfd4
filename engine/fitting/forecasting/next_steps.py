"""The next steps of every series, for a user who has not built the future rows."""

from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np

from engine.data.new_rows import LevelIndex, read_table_features
from engine.data.raw_features import Feature, RawFeatures
from engine.data.timeline import to_grid_times
from engine.errors import InputError
from engine.fitting.forecasting.given_rows import GivenRows, describe_key
from engine.fitting.forecasting.local_clock import MAX_CLOCK_TIME, compute_clock_offsets
from engine.fitting.forecasting.model import ForecastModel
from engine.runtime.arrays import Bools, Floats, Ints
from engine.schema import Finding
from engine.table import Column, Table

_TIME_DECIMALS = 10
"""Of a numeric time, so that a step of 0.1 gives 4.1 and not 4.1000000000000005."""


@dataclass(frozen=True, eq=False)
class NextSteps:
    series: Column | None
    """None for a single series."""
    times: Column
    steps: Column
    inputs: RawFeatures
    findings: list[Finding]


@dataclass(frozen=True, eq=False)
class _Schedule:
    """One entry for each row to forecast."""

    series: Ints
    periods: Ints
    steps: Ints
    clock_times: Floats

    def filter(self, mask: Bools) -> _Schedule:
        return _Schedule(self.series[mask], self.periods[mask], self.steps[mask], self.clock_times[mask])


def find_requested_series(model: ForecastModel, labels: Column) -> Ints:
    """Return the distinct series of `model` that `labels` name, in their order. Raise `InputError` for any other."""
    features = model.series_index.extend_features(model.key_features[:1])
    inputs, _ = read_table_features(Table([labels], len(labels.values)), LevelIndex(features))
    if labels.n_missing:
        raise InputError(f"series: expected values of {labels.name!r}; got an empty one.")
    if ((series := model.series_index.find_series(inputs)) < 0).any():
        raise InputError(
            f"series: the model has no history of {describe_key([labels], int(series.argmin()))}. Check its "
            "spelling, or send its rows as `history`."
        )
    return np.array(list(dict.fromkeys(series.tolist())))


def build_next_steps(
    model: ForecastModel, series: Ints, horizon: int, future: GivenRows | None, zone: tzinfo | None
) -> NextSteps:
    """Return the rows for steps 1 to `horizon` after the last known value of each of `series`.

    `future` has the keys and `model.future_features` of those rows, in any order. Raise `InputError` that names the
    first row for which it has none, or several. `zone` is the time column's, if its values had UTC offsets.
    """
    schedule = _build_schedule(model, series, horizon, zone)
    future_columns, findings = [], list[Finding]()
    if model.future_features:
        schedule, future, findings = _match_future_rows(model, schedule, future, zone)
        future_columns = [future.table.column(feature.name) for feature in model.future_features]
    times, *static_columns = _build_columns(model, schedule)
    inputs, input_findings = model.read_features(
        Table([times, *static_columns, *future_columns], len(schedule.steps))
    )
    if zone is not None:
        offsets = compute_clock_offsets(schedule.clock_times, zone)[0]
        times = replace(times, values=times.values - offsets, utc_offsets=offsets.astype(np.float32))
    series_column = static_columns[0] if model.setup.series_name else None
    steps = Column.from_numbers("step", schedule.steps.astype(np.float64))
    return NextSteps(series_column, times, steps, inputs, findings + input_findings)


def _build_schedule(model: ForecastModel, series: Ints, horizon: int, zone: tzinfo | None) -> _Schedule:
    history, grid = model.members.history, model.setup.grid
    row_series, steps = np.repeat(series, horizon), np.tile(np.arange(1, horizon + 1), len(series))
    periods = history.periods[history.last_rows[row_series]] + steps
    clock_times = grid.to_times(periods) + model.series_index.time_offsets[row_series]
    if model.key_features[-1].type != "datetime":
        clock_times = np.round(clock_times, _TIME_DECIMALS)
    elif clock_times.max() > MAX_CLOCK_TIME:
        raise InputError(f"horizon: {horizon:,} steps ({grid.frequency}) end after the year 9999. Lower it.")
    schedule = _Schedule(row_series, periods, steps, clock_times)
    if zone is None:
        return schedule
    # A period that lies wholly in the hour that the clock skips does not exist.
    before, after = compute_clock_offsets(clock_times, zone)
    exists = after - before < grid.to_times(periods + 1) - grid.to_times(periods)
    return schedule.filter(exists) if exists.any() else _build_schedule(model, series, horizon + 1, zone)


def _build_columns(model: ForecastModel, schedule: _Schedule) -> list[Column]:
    """Return the time of each row of `schedule`, then its series, if any, and its other static features."""
    setup, index = model.setup, model.series_index
    features = {feature.name: feature for feature in index.extend_features(model.features)}
    static_values = zip(setup.static_names, index.static_values[schedule.series].T, strict=True)
    return [
        Column.from_numbers(setup.time_name, schedule.clock_times, features[setup.time_name].type),
        *(_to_column(features[name], values) for name, values in static_values),
    ]


def _to_column(feature: Feature, values: Floats) -> Column:
    """Return the column whose values, as `feature`, are the numbers or level codes `values`."""
    if feature.is_categorical:
        codes = np.where(values < len(feature.levels), values, -1)
        return Column.from_codes(feature.name, codes, feature.levels, feature.type)
    return Column.from_numbers(feature.name, to_grid_times(values, feature.type != "number"), feature.type)


def _describe_row(model: ForecastModel, schedule: _Schedule, mask: Bools) -> str:
    """Return the series and time of the first row of `schedule` in `mask`, and the number of the others."""
    times, *static_columns = _build_columns(model, schedule.filter(mask))
    keys = [static_columns[0], times] if model.setup.series_name else [times]
    return describe_key(keys, 0) + (f" and {mask.sum() - 1:,} more" if mask.sum() > 1 else "")


def _match_future_rows(
    model: ForecastModel, schedule: _Schedule, future: GivenRows | None, zone: tzinfo | None
) -> tuple[_Schedule, GivenRows, list[Finding]]:
    """Return `schedule` without the past steps that `future` omits, the row of `future` for each step, and findings."""
    if future is None or not future.table.n_rows:
        raise _build_missing_row_error(model, schedule, np.ones(len(schedule.steps), bool))
    setup, history = model.setup, model.members.history
    future.validate_keys(setup)
    features = model.series_index.extend_features(model.key_features)
    inputs, _ = read_table_features(future.table, LevelIndex(features))
    series, periods = model.series_index.find_series(inputs), setup.get_periods(inputs)
    last_periods = history.periods[history.last_rows]
    rows = np.flatnonzero((series >= 0) & (periods > last_periods[series]))
    future, series, periods = future.take(rows), series[rows], periods[rows]
    future.validate_periods(setup, series, inputs.take(rows), zone)

    row_by_key = {key: row for row, key in enumerate(zip(series.tolist(), periods.tolist(), strict=True))}
    keys = zip(schedule.series.tolist(), schedule.periods.tolist(), strict=True)
    matches = np.array([row_by_key.get(key, -1) for key in keys])
    # A series that stops before the others needs no rows for the periods that have passed, and none if it has ended.
    latest_period = last_periods.max()
    has_ended = (last_periods[schedule.series] < latest_period) & ~np.isin(schedule.series, series)
    is_omitted = has_ended | (schedule.periods < periods.min(initial=latest_period + 1))
    if (is_absent := (matches < 0) & (~is_omitted | is_omitted.all())).any():
        raise _build_missing_row_error(model, schedule, is_absent)
    future = future.take(matches[~is_omitted])
    _validate_future_values(model, future)
    findings = []
    if is_omitted.any():
        message = (
            f"No forecast was made for {_describe_row(model, schedule, is_omitted)}: their series stop before the "
            "others, and no future values were given for them."
        )
        findings.append(Finding(code="steps_omitted", message=message))
    return schedule.filter(~is_omitted), future, findings


def _build_missing_row_error(model: ForecastModel, schedule: _Schedule, is_absent: Bools) -> InputError:
    names = ", ".join(repr(feature.name) for feature in model.future_features[:20])
    return InputError(
        f"rows: the forecast needs future values of {names}, and has none for "
        f"{_describe_row(model, schedule, is_absent)}. Send those rows as `rows`, or narrow `horizon` or `series`. "
        "If a column is not known in advance, run the job again with it in `past_features`."
    )


def _validate_future_values(model: ForecastModel, future: GivenRows) -> None:
    """Raise `InputError` if a feature that was never missing in training is missing in `future`."""
    for feature in model.future_features:
        column = future.table.column(feature.name, future.field)
        if column.n_missing and feature.name not in model.setup.optional_names:
            row = int(column.missing.argmax())
            raise InputError(
                f"{future.field}: {feature.name!r} is empty in row {future.row_numbers[row]} "
                f"({describe_key(future.get_keys(model.setup), row)}). Give its future value. If it is not known in "
                "advance, run the job again with it in `past_features`."
            )
