"""Sentinel values, such as -200, 9999 or 9999-12-31, that stand for a missing value."""

import re

import numpy as np

from engine.data.identifiers import split_name
from engine.data.raw_features import SECONDS_PER_DAY
from engine.data.targets import RegressionTarget
from engine.data.task_data import TaskData
from engine.runtime.arrays import Floats
from engine.runtime.chunks import split_rows
from engine.schema import Finding

_SAMPLE_SIZE = 2000
_MIN_ROW_COUNT, _MIN_ROW_FRACTION = 3, 0.01
_MIN_DISTINCT_COUNT = 5
_MAX_LISTED_COUNT = 5
_MIN_MAGNITUDE = 9
_MAX_SCALE_VALUE_COUNT = 30
# The epochs and the range limits of common databases, spreadsheets and statistics packages.
_SENTINEL_DAYS = np.array(
    [
        *("1582-10-14", "1601-01-01", "1677-09-21", "1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31"),
        *("1900-01-01", "1901-01-01", "1904-01-01", "1960-01-01", "1969-12-31", "1970-01-01", "2038-01-19"),
        *("2079-06-06", "2099-12-31", "2100-01-01", "2262-04-11"),
    ],
    "datetime64[D]",
).astype(np.float64)
_MIN_PLAUSIBLE_DAY, _MAX_PLAUSIBLE_DAY = np.array(["0002", "2900"], "datetime64[D]").astype(np.float64)
_MIN_GAP_DAYS = 3650


def _continues_log_scale(value: float, distinct: Floats) -> bool:
    """Return whether `value` is a plausible next step above the few ascending `distinct` values, as in a dose series.

    Its ratio to the largest of them must be at most twice the largest ratio between two consecutive ones.
    """
    positive = distinct[distinct > 0]
    if distinct[0] < 0 or value < distinct[-1] or not 2 <= len(positive) <= _MAX_SCALE_VALUE_COUNT:
        return False
    log_steps = np.diff(np.log2(np.append(positive, value)))
    return bool(log_steps[-1] <= 1 + log_steps[:-1].max())


def _is_sentinel(name: str, value: float, column: Floats) -> bool:
    """Return whether the extreme `value` of `column` is too far from the other values to be a measurement.

    A run of nines, or the only negative value, needs a smaller distance.
    """
    other_values = column[(column != value) & ~np.isnan(column)]
    distinct, is_nines = np.unique(other_values), bool(re.fullmatch(r"-?9+[89]", f"{value:.0f}"))
    if len(distinct) < (2 if is_nines else _MIN_DISTINCT_COUNT):
        return False
    distance, extent = np.abs(other_values - value).min(), np.ptp(other_values)
    if value < 0 <= other_values.min():
        return bool(value <= -_MIN_MAGNITUDE and distance > other_values.std() / 2) or bool(
            distance > 2 * extent
        )
    if is_nines:
        is_two_digit_year = value in (98, 99) and split_name(name)[-1:] in (["year"], ["yr"])
        return bool(distance > max(extent / 2, abs(value) / 5)) and not is_two_digit_year
    return bool(abs(value) >= _MIN_MAGNITUDE and distance > 3 * extent) and not _continues_log_scale(
        value, distinct
    )


def _find_sentinel_numbers(columns: dict[str, Floats], row_count: int) -> list[tuple[str, float]]:
    """Return the name and the value of each sentinel among `columns`."""
    names, step, sentinels = list(columns), row_count // _SAMPLE_SIZE + 1, []
    for chunk in split_rows(len(names), row_count // step):
        sample = np.array([columns[name][::step] for name in names[chunk]])
        for extremes in (np.fmin.reduce(sample, axis=1), np.fmax.reduce(sample, axis=1)):
            counts = np.count_nonzero(sample == extremes[:, None], axis=1)
            is_repeated = counts >= max(_MIN_ROW_COUNT, _MIN_ROW_FRACTION * sample.shape[1])
            candidate_indices = np.flatnonzero(
                is_repeated & (extremes % 1 == 0) & (extremes != 0) & (extremes != 1)
            )
            sentinels += [
                (names[chunk][i], extremes[i])
                for i in candidate_indices
                if _is_sentinel(names[chunk][i], extremes[i], sample[i])
            ]
    return sentinels


def _find_sentinel_dates(days: Floats) -> list[float]:
    """Return the extremes of `days` that are implausible, or that lie over ten years from every ordinary date.

    Such an extreme must be a known sentinel, or be repeated and three times the others' range away from them.
    """
    present = days[~np.isnan(days)]
    is_implausible = (present < _MIN_PLAUSIBLE_DAY) | (present >= _MAX_PLAUSIBLE_DAY)
    ordinary = present[~is_implausible & ~np.isin(np.floor(present), _SENTINEL_DAYS)]
    sentinels = []
    for extreme in (present.max(), present.min()) if len(ordinary) else ():
        if not len(others := ordinary[ordinary != extreme]):
            continue
        distance = np.abs(others - extreme).min()
        is_repeated = np.count_nonzero(present == extreme) >= max(
            _MIN_ROW_COUNT, _MIN_ROW_FRACTION * len(days)
        )
        is_isolated = (
            is_repeated and distance > 3 * np.ptp(others) and len(np.unique(others)) >= _MIN_DISTINCT_COUNT
        )
        if distance > _MIN_GAP_DAYS and (len(others) == len(ordinary) or is_isolated):
            sentinels.append(float(extreme))
    return sentinels


def _format_date(days: float) -> str:
    seconds = int(np.floor(days * SECONDS_PER_DAY + 1e-4))  # The addend covers the rounding of `days`.
    return str(np.datetime64(seconds, "s")).removesuffix("T00:00:00")


def check_sentinel_values(data: TaskData) -> list[Finding]:
    """Return a finding that names the sentinel values in the numeric and date columns of `data`, if any."""
    features = list(zip(data.inputs.features, data.inputs.columns, strict=True))
    numeric_columns = (
        {data.role_names["target"]: data.observed_y} if isinstance(data.target, RegressionTarget) else {}
    )
    numeric_columns |= {feature.name: values for feature, values in features if feature.type == "number"}
    date_columns = {feature.name: days for feature, days in features if feature.type == "datetime"}
    sentinels = [
        (name, value, f"{value:.15g}") for name, value in _find_sentinel_numbers(numeric_columns, data.n_rows)
    ]
    sentinels += [
        (name, day, _format_date(day))
        for name, days in date_columns.items()
        for day in _find_sentinel_dates(days)
    ]
    if not sentinels:
        return []
    columns, unlisted_count = numeric_columns | date_columns, len(sentinels) - _MAX_LISTED_COUNT
    listed = ", ".join(
        f"{name!r} is {text} in {np.count_nonzero(columns[name] == value):,} rows"
        for name, value, text in sentinels[:_MAX_LISTED_COUNT]
    )
    more = f", and {unlisted_count:,} more columns are alike" if unlisted_count > 0 else ""
    message = (
        f"{listed}{more}, far from every other value. If that is a code for a missing value, upload the file again "
        f"with missing={sentinels[0][2]}. Here it counts as a measurement."
    )
    return [Finding(code="missing_value_code", message=message, undermines_answer=True)]
