"""The values that a regression target can take, as far as one training set gives evidence of bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.data.profile import sample_rows_evenly
from engine.data.raw_features import RawFeatures
from engine.runtime.arrays import Floats, Ints

_MAX_SAMPLE_SIZE = 4000
_MIN_ROW_COUNT = 8
_SCALE_MAXIMA = 1.0, 100.0
"""Of a fraction and of a percentage."""
_MIN_POINT_MASS_COUNT, _MIN_POINT_MASS_FRACTION = 5, 0.01
_MIN_EXPECTED_COUNT_BEYOND = 7
_MIN_SKEWED_COUNT = 2
_NEAR_FRACTION = 0.03
"""A value is near a bound if its distance is at most this fraction of the target's range."""
_MIN_TREND_CORRELATION = 0.9


class ValidRange(NamedTuple):
    """An end without a bound is infinite."""

    lower: float = -math.inf
    upper: float = math.inf

    def clip(self, values: Floats) -> Floats:
        """Return `values` limited to this range. NaN and infinities, which mark a failed fit, are unchanged."""
        return np.where(np.isfinite(values), np.clip(values, self.lower, self.upper), values)

    def to_optional_bounds(self) -> tuple[float | None, float | None]:
        """Return the two ends, with None for an infinite one."""
        lower, upper = (bound if math.isfinite(bound) else None for bound in self)
        return lower, upper


def learn_valid_range(y: Floats, inputs: RawFeatures, rows: Ints, times: Ints | None = None) -> ValidRange:
    """Return the bounds for which the `rows` of `y` give evidence. No other row is read.

    The candidates are an extreme value that holds a point mass, zero, and the maxima of a fraction and a
    percentage. That no target crosses a candidate is not evidence: an unbounded trend may not have reached it yet.
    """
    minimum, maximum = float(y[rows].min()), float(y[rows].max())
    rows = np.unique(rows[sample_rows_evenly(len(rows), _MAX_SAMPLE_SIZE)])  # A bootstrap draw repeats rows.
    if len(rows) < _MIN_ROW_COUNT or minimum == maximum:
        return ValidRange()
    sample = _Sample(y[rows], inputs, rows, None if times is None else times[rows])
    lower, upper, is_capped = -math.inf, math.inf, sample.has_point_mass(maximum)
    if minimum >= 0:
        scale_maximum = next((bound for bound in _SCALE_MAXIMA if maximum <= bound), None)
        if scale_maximum is not None and sample.supports_natural_bound(scale_maximum):
            lower, upper = 0.0, scale_maximum
        elif is_capped or sample.supports_natural_bound(0.0):  # A cap hides the skew that would be evidence.
            lower = 0.0
    elif maximum <= 0 and sample.supports_natural_bound(0.0):
        upper = 0.0
    return ValidRange(
        minimum if sample.has_point_mass(minimum) else lower,
        maximum if is_capped else upper,
    )


@dataclass(frozen=True, eq=False)
class _Sample:
    """Distinct training rows. `y` and `times` hold only those `rows` of `inputs`."""

    y: Floats
    inputs: RawFeatures
    rows: Ints
    times: Ints | None

    def supports_natural_bound(self, bound: float) -> bool:
        """Return whether the targets, which all lie on one side of `bound`, are shaped by it."""
        distances = np.sort(np.abs(self.y - bound))
        row_count, span = len(distances), distances[-1] - distances[0]
        if distances[1] == 0:
            return True
        # Unbounded symmetric targets would cross the bound as often as they exceed twice their median distance
        # from it. The median is raised by two standard errors, so that its sampling error is not taken for skew.
        median = distances[int(row_count / 2 + math.sqrt(row_count))]
        if np.count_nonzero(distances > 2 * median) >= _MIN_SKEWED_COUNT:
            return True
        near = span * max(_NEAR_FRACTION, min(2 / row_count, 2 * _NEAR_FRACTION))
        if distances[0] <= near and distances[2] <= 3 * near and not self._is_linear_trend:
            return True
        return distances[0] < span and distances[0] > 0 and self._approaches_exponentially(bound)

    def has_point_mass(self, extreme: float) -> bool:
        """Return whether so many targets equal `extreme` that more would lie beyond it, were it not a bound."""
        distances = np.abs(self.y - extreme)
        is_extreme = distances == 0
        count = int(np.count_nonzero(is_extreme))
        if count < max(_MIN_POINT_MASS_COUNT, _MIN_POINT_MASS_FRACTION * len(self.y)) or is_extreme.all():
            return False
        if self.times is not None and self.times[is_extreme].min() > np.median(self.times):
            return False  # It may be only the latest level of a trend.
        # The counts of a discrete target fall off towards its extreme. Continue that ratio for one more value,
        # with `count` lowered by its standard error.
        neighbor_count = np.count_nonzero(distances == distances[~is_extreme].min())
        if (count - math.sqrt(count)) ** 2 / neighbor_count < _MIN_EXPECTED_COUNT_BEYOND:
            return False
        return bool(count >= 3 * neighbor_count) or not self._is_linear_trend

    def _approaches_exponentially(self, bound: float) -> bool:
        """Return whether a column explains the log distance from `bound` clearly better than the distance."""
        unexplained = 1 - self._compute_max_correlation(np.log(np.abs(self.y - bound))) ** 2
        return unexplained < min(1 - _MIN_TREND_CORRELATION**2, 0.8 * (1 - self._max_correlation**2))

    @property
    def _is_linear_trend(self) -> bool:
        """Whether the targets follow a line in one column, so that they end only where that column ends."""
        return self._max_correlation >= _MIN_TREND_CORRELATION

    @cached_property
    def _max_correlation(self) -> float:
        return self._compute_max_correlation(self.y)

    def _compute_max_correlation(self, values: Floats) -> float:
        """Return the largest absolute correlation of `values` with a numeric feature or with time."""
        correlations = self._standardized_columns @ _standardize([values])[0]
        return float(np.abs(correlations).max(initial=0))

    @cached_property
    def _standardized_columns(self) -> Floats:
        columns = [self.inputs.columns[index][self.rows] for index in self.inputs.numeric_features]
        columns += [] if self.times is None else [self.times]
        return _standardize(columns) if columns else np.empty((0, len(self.rows)))


def _standardize(columns: Sequence[Floats]) -> Floats:
    """Return `columns` with mean zero and norm one. Missing values and constant columns become zero."""
    values = np.array(columns, dtype=float)
    is_known = np.isfinite(values)
    values[~is_known] = 0
    values /= np.maximum(np.abs(values).max(axis=1, keepdims=True), np.finfo(float).tiny)
    values -= values.sum(axis=1, keepdims=True) / np.maximum(is_known.sum(axis=1, keepdims=True), 1)
    values[~is_known] = 0
    return np.asarray(values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-12))
