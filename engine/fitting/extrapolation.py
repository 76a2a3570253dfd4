"""How the target may continue beyond the range of the numeric features, where no error has been observed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.runtime.arrays import Floats, Ints

_DAYS_IN_52_WEEKS = 364
_MAX_ITERATIONS = 30
_PENALTY_FRACTION = 0.02
"""The ridge penalty on standardised columns, as a fraction of the row count. It stabilises collinear slopes."""


@dataclass(frozen=True, eq=False)
class LinearTrend:
    """The slopes of a ridge regression of the target."""

    features: Ints
    extremes: Floats
    """(2, features): the minimum and maximum of each."""
    slopes: Floats

    @classmethod
    def learn(cls, inputs: RawFeatures, y: Floats) -> Self:
        from scipy.sparse.linalg import lsqr

        spans = np.diff(inputs.extremes, axis=0)[0]
        is_used = np.isfinite(spans) & (spans > 0)
        features, extremes = inputs.numeric_features[is_used], inputs.extremes[:, is_used]
        if not len(features):
            return cls(features, extremes, np.empty(0))
        x = (inputs.numeric_matrix[:, is_used] - extremes[0]) / spans[is_used]
        x = np.nan_to_num(x - np.nanmean(x, axis=0), copy=False)
        sds = x.std(axis=0)
        damping = np.sqrt(_PENALTY_FRACTION * len(y))
        slopes = lsqr(x / sds, y - y.mean(), damp=damping, iter_lim=_MAX_ITERATIONS)[0]
        return cls(features, extremes, slopes / sds / spans[is_used])

    def project(self, inputs: RawFeatures) -> tuple[Ints, RawFeatures, Floats]:
        """Return the rows of `inputs` that lie beyond the extremes, those rows clipped to the extremes, and the
        change of the target that the slopes predict between the two.

        Dates are left as they are, since clipping one would change its weekday and season.
        """
        changes, is_outside = np.zeros(inputs.n_rows), np.zeros(inputs.n_rows, dtype=bool)
        clipped = {}
        for index in np.flatnonzero(~np.isin(self.features, inputs.date_features)):
            feature = int(self.features[index])
            values = np.clip(inputs.columns[feature], *self.extremes[:, index])
            excess = np.nan_to_num(inputs.columns[feature] - values)
            if excess.any():
                clipped[feature] = values
                changes += self.slopes[index] * excess
                is_outside |= excess != 0
        rows = np.flatnonzero(is_outside)
        return rows, _replace_columns(inputs, clipped).take(rows), changes[rows]

    def compute_unmodelled_drift(
        self, inputs: RawFeatures, predicted: Floats, predict: Callable[[RawFeatures], Floats]
    ) -> Floats:
        """Return each row's part of the trend since the last observed dates that the model `predict` omits.

        `predicted` holds its predictions for `inputs`. The model's own slope is measured over a year.
        """
        drifts = np.zeros(inputs.n_rows)
        for index in np.flatnonzero(np.isin(self.features, inputs.date_features)):
            feature = int(self.features[index])
            horizons = inputs.columns[feature] - self.extremes[1, index]
            if len(rows := np.flatnonzero(horizons > 0)):
                later = _replace_columns(inputs, {feature: inputs.columns[feature] + _DAYS_IN_52_WEEKS})
                model_slopes = (predict(later.take(rows)) - predicted[rows]) / _DAYS_IN_52_WEEKS
                drifts[rows] += (self.slopes[index] - model_slopes) * horizons[rows]
        return drifts


def _replace_columns(inputs: RawFeatures, replacements: Mapping[int, Floats]) -> RawFeatures:
    """Return `inputs` with the columns in `replacements`, which is keyed by feature index."""
    columns = [
        replacements.get(index, inputs.texts.get(index, column))
        for index, column in enumerate(inputs.columns)
    ]
    return RawFeatures(inputs.features, columns, inputs.n_rows)
