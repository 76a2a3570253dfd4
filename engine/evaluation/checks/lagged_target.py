"""Features that are built from values of the target which a forecast's origin does not yet know."""

from functools import cached_property

import numpy as np

from engine.data.series_order import SeriesOrder
from engine.data.targets import RegressionTarget
from engine.data.task_data import TaskData
from engine.evaluation.baselines.history import SEASON_STEP_COUNTS
from engine.runtime.arrays import Floats
from engine.schema import Finding

_MAX_LAG, _MAX_ROW_COUNT = 400, 600
_MIN_EFFECTIVE_ROW_COUNT = 5
_MIN_CORRELATION = 0.4
_MAX_FITTED_COUNT, _MAX_REPORTED_COUNT = 40, 5
_MAX_RESIDUAL_FRACTION = 0.02
_MAX_RESIDUAL_FRACTION_AT_LAG_ZERO = 1e-3
"""Stricter, since a feature that drives the target is nearly a function of its current value too."""


def compute_naive_rank_error(data: TaskData) -> float:
    """Return the fraction of the variance of the target's ranks that its best naive forecast shows to be noise.

    That is half the forecast's mean squared error, since both of the values that it compares have the noise.
    """
    order = SeriesOrder.from_data(data)
    ranks = np.sort(data.y).searchsorted(data.y[order.rows])
    seasons = data.timeline.setup.seasons if data.timeline else SEASON_STEP_COUNTS
    errors = [
        np.square(ranks[positions] - ranks[positions - lag], dtype=np.float64).mean()
        for lag in (1, *seasons)
        if 2 * len(positions := np.flatnonzero(order.ages >= lag)) >= len(ranks)
    ]
    return float(min(errors, default=np.inf) / 2 / (ranks.var() or 1))


class _LagSample:
    """A sample of rows, each with the recent values of the target `y`, which is in the order of `order`."""

    def __init__(self, order: SeriesOrder, y: Floats, max_lag: int) -> None:
        positions = np.flatnonzero(order.ages >= max_lag + 2)
        if len(positions) > _MAX_ROW_COUNT:
            positions = np.random.default_rng(0).choice(positions, _MAX_ROW_COUNT, replace=False)
        self._rows = order.rows[positions[:, None] - np.arange(3)]
        self._values = y[positions[:, None] - np.arange(max_lag + 3)]
        # Each row is scaled by its own changes, so that large series do not outweigh the others.
        changes = np.abs(np.diff(self._values)).mean(axis=1, keepdims=True)
        self._weights = 1 / np.where(changes > 0, changes, np.inf)

    @cached_property
    def _standardized_changes(self) -> Floats:
        changes = np.hstack([np.diff(self._values), np.diff(self._values, 2)]) * self._weights
        return np.asarray(changes / np.maximum(np.linalg.norm(changes, axis=0), 1e-300))

    def compute_correlation(self, column: Floats) -> float:
        """Return the largest correlation of the second difference of `column` with a change of the target."""
        changes = np.nan_to_num(np.diff(column[self._rows], 2) * self._weights)[:, 0]
        return float(np.abs(changes @ self._standardized_changes).max() / (np.linalg.norm(changes) or np.inf))

    def find_lag(self, column: Floats, horizon: int) -> int | None:
        """Return the shortest lag that `column` is built from, if that is below `horizon`.

        A lag, a difference, a rolling mean and an exponential mean are each a linear function of the column's own
        previous values and of two lags of the target.
        """
        x = column[self._rows]
        is_present = ~np.isnan(x).any(axis=1)
        x, weights = x[is_present], self._weights[is_present]
        basis = np.column_stack([np.ones(len(x)), x[:, 1:]]) * weights
        values = np.column_stack([x[:, 0], self._values[is_present, :-2]]) * weights
        residuals = values - basis @ np.linalg.lstsq(basis, values)[0]
        squares = np.square(residuals[:, 0])
        total = float(squares.sum())
        if not total > 1e-20 * np.square(values[:, 0]).sum() or total**2 < _MIN_EFFECTIVE_ROW_COUNT * (
            squares @ squares
        ):
            return None
        singles, pairs = _compute_unexplained_fractions(residuals[:, 0], residuals[:, 1:])
        known = float(pairs[horizon:, horizon:].min(initial=1.0))
        # The target itself is left to the check for leaks.
        if known < 1e-9 or singles[0] < _MAX_RESIDUAL_FRACTION:
            return None
        limits = np.full(len(singles), _MAX_RESIDUAL_FRACTION * known)
        limits[0] = _MAX_RESIDUAL_FRACTION_AT_LAG_ZERO * known
        for fractions in singles, np.where(np.triu(np.ones(pairs.shape, bool)), pairs, 1).min(axis=1):
            if (is_exact := (fractions < limits)[:horizon]).any():
                return int(np.where(is_exact, fractions[:horizon], np.inf).argmin())
        return None


def _compute_unexplained_fractions(x: Floats, lags: Floats) -> tuple[Floats, Floats]:
    """Return the fraction of the squares of `x` that least squares leaves, on each column of `lags` and each pair."""
    lags = lags / np.maximum(np.linalg.norm(lags, axis=0), 1e-300)
    correlations, gram = x @ lags / np.linalg.norm(x), lags.T @ lags
    singles, determinants = 1 - correlations**2, 1 - gram**2
    gains = (correlations - gram * correlations[:, None]) ** 2 / np.where(
        determinants > 1e-9, determinants, np.inf
    )
    return singles, singles[:, None] - gains


def check_lagged_target(data: TaskData, horizon: int) -> list[Finding]:
    """Return a finding if a feature is built from the target at a lag below `horizon`, the furthest tested step."""
    roles = data.role_names.values()
    features = [
        index
        for index, feature in enumerate(data.inputs.features)
        if feature.type == "number" and feature.name not in roles
    ]
    if (
        horizon < 2
        or not features
        or not isinstance(data.target, RegressionTarget)
        or data.has_unidentified_series
    ):
        return []
    order = SeriesOrder.from_data(data)
    max_lag, y = min(int(np.median(order.ages)), _MAX_LAG), data.y[order.rows]
    if not 1 <= max_lag <= order.ages.max() - 2:
        return []
    lags: dict[str, int] = {}
    for values in [y, np.log1p(y)] if y.min() >= 0 else [y]:
        sample = _LagSample(order, values, max_lag)
        correlations = np.array(
            [sample.compute_correlation(data.inputs.columns[index]) for index in features]
        )
        strongest = np.argsort(-correlations, kind="stable")[:_MAX_FITTED_COUNT]
        for index in np.array(features)[strongest[correlations[strongest] > _MIN_CORRELATION]].tolist():
            name = data.inputs.features[index].name
            if name not in lags and (lag := sample.find_lag(data.inputs.columns[index], horizon)) is not None:
                lags[name] = lag
    if not lags:
        return []
    names = [f"{name!r} (lag {lag})" for name, lag in lags.items()]
    subject = ", ".join(names[:_MAX_REPORTED_COUNT])
    subject += f" and {len(names) - _MAX_REPORTED_COUNT} more" if len(names) > _MAX_REPORTED_COUNT else ""
    message = (
        f"{subject} {'is' if len(names) == 1 else 'are'} built from recent values of {data.role_names['target']!r}, "
        f"and the job tests up to {horizon:,} steps ahead, when those values are not yet known. The figures are too "
        "good. Name such a column in `past_features`, or drop it with `exclude`: the default search builds its own "
        "lags. If you forecast only one step ahead, set `horizon` to 1."
    )
    return [Finding(code="lag_within_horizon", message=message, undermines_answer=True)]
