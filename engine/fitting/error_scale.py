"""A model of the magnitude of each row's error, learned from out-of-fold errors.

The scale is a product of factors, each a function of one column: the prediction, or a feature. A feature's factor
is selected only if it predicts the magnitude of the errors in held-out folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from engine.runtime.arrays import Array, Floats, Ints

N_FOLDS = 5

_MIN_ROW_COUNT = 100
_MAX_FACTOR_COUNT = 6
_MAX_LEVEL_COUNT = 30
_MIN_GAIN = 3.0
"""The held-out log likelihood that a feature's factor must add. Chance alone rarely gives as much.

Errors so often vary with the prediction that its factor is tried first, and selected unless it loses this much.
"""
_PRIOR_ROWS = 10
"""The factor of a bin with this many rows is shrunk halfway to one, on the log scale."""
_WINSORIZED_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class _Bins:
    """One binned column. The last bin holds its missing values, or its rare levels."""

    column: int
    centers: Array
    """The median of each other bin, or its level."""
    row_bins: Ints

    @classmethod
    def from_values(cls, column: int, values: Array, n_bins: int) -> Self:
        if values.dtype.kind != "f":
            levels, counts = np.unique(values, return_counts=True)
            frequent_levels = np.sort(levels[np.argsort(-counts, kind="stable")[:_MAX_LEVEL_COUNT]])
            return cls(column, frequent_levels, _find_level_bins(frequent_levels, values))
        is_present = np.isfinite(values)
        sorted_values = np.sort(values[is_present])
        cuts = (
            sorted_values[np.arange(1, n_bins) * len(sorted_values) // n_bins]
            if len(sorted_values)
            else sorted_values
        )
        # A value that is frequent enough to fill a bin gets a separate bin.
        ends = np.searchsorted(sorted_values, cuts[1:][cuts[1:] == cuts[:-1]], "right")
        starts = np.union1d(np.append(0, np.searchsorted(sorted_values, cuts)), ends)
        starts = starts[starts < len(sorted_values)]
        centers = (
            sorted_values[(starts + np.append(starts[1:], len(sorted_values))) // 2]
            if len(starts)
            else sorted_values
        )
        bins = np.searchsorted(sorted_values[starts], values, "right") - 1
        return cls(column, centers, np.where(is_present, bins, len(starts)))

    def compute_factors(self, magnitudes: Floats, weights: Floats, folds: Ints) -> tuple[Floats, float]:
        """Return the (folds + 1, bins) factors without each fold and then with all, and their held-out gain."""
        n_bins = len(self.centers) + 1
        counts, sums = (
            np.bincount(folds * n_bins + self.row_bins, values, N_FOLDS * n_bins).reshape(N_FOLDS, n_bins)
            for values in (weights, weights * magnitudes)
        )
        training_counts, training_sums = (
            values.sum(axis=0) - np.vstack([values, np.zeros(n_bins)]) for values in (counts, sums)
        )
        factors = ((np.maximum(training_sums, 0) + 1) / (training_counts + 1)) ** (
            training_counts / (training_counts + _PRIOR_ROWS)
        )
        fold_factors = factors[:-1]
        return factors, float(
            np.sum(sums - sums / fold_factors - counts * np.log(fold_factors))
        )  # Laplace log likelihood.


def _find_level_bins(levels: Ints, codes: Ints) -> Ints:
    indices = np.minimum(np.searchsorted(levels, codes), len(levels) - 1)
    return np.where(levels[indices] == codes, indices, len(levels))


@dataclass(frozen=True, eq=False)
class _Factor:
    column: int
    centers: Array
    bin_factors: Floats

    def evaluate(self, values: Array) -> Floats:
        centers, bin_factors = self.centers, self.bin_factors[:-1]
        if values.dtype.kind != "f":
            return self.bin_factors[_find_level_bins(centers, values)]
        factors = np.interp(values, centers, bin_factors)
        if self.column == 0 and len(centers) > 1:  # Extrapolate errors that grow with the prediction.
            slope = max(bin_factors[-1] - bin_factors[-2], 0) / (centers[-1] - centers[-2])
            factors += slope * np.maximum(values - centers[-1], 0)
        return np.where(np.isfinite(values), factors, self.bin_factors[-1])


@dataclass(frozen=True, eq=False)
class ErrorScale:
    """Its columns are the predictions and then the features: floats for numbers, and integer codes for levels."""

    factors: Sequence[_Factor]

    @classmethod
    def learn(
        cls, columns: Sequence[Array], errors: Floats, weights: Floats, folds: Ints
    ) -> tuple[Self, Floats]:
        """Return the scale model of `errors`, and each row's scale as learned without that row's fold."""
        n_bins = int(np.clip(np.sqrt(len(errors)) // 6, 4, 10))
        remaining = [_Bins.from_values(index, values, n_bins) for index, values in enumerate(columns)]
        remaining = [bins for bins in remaining if len(bins.centers)]
        selected: list[_Factor] = []
        scales = np.ones(len(errors))
        while remaining and len(errors) >= _MIN_ROW_COUNT and len(selected) < _MAX_FACTOR_COUNT:
            magnitudes = np.abs(errors) / scales
            magnitudes = np.minimum(magnitudes, np.quantile(magnitudes, 1 - _WINSORIZED_FRACTION))
            if not magnitudes.any():
                break
            magnitudes /= np.average(magnitudes, weights=weights)
            tables, gains = zip(
                *(bins.compute_factors(magnitudes, weights, folds) for bins in remaining), strict=True
            )
            margins = [
                gain - (_MIN_GAIN if bins.column else -_MIN_GAIN)
                for gain, bins in zip(gains, remaining, strict=True)
            ]
            best = 0 if remaining[0].column == 0 and margins[0] > 0 else int(np.argmax(margins))
            if margins[best] <= 0:
                break
            bins = remaining.pop(best)
            *without_fold, full_factor = (
                _Factor(bins.column, bins.centers, bin_factors) for bin_factors in tables[best]
            )
            for fold, factor in enumerate(without_fold):
                scales[folds == fold] *= factor.evaluate(columns[bins.column][folds == fold])
            selected.append(full_factor)
        return cls(selected), scales

    def predict(self, columns: Sequence[Array]) -> Floats:
        scales = np.ones(len(columns[0]))
        for factor in self.factors:
            scales *= factor.evaluate(columns[factor.column])
        return scales
