"""Containers for a model's predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Self

import numpy as np

from engine.runtime.arrays import Array, Floats, Ints

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class Predictions:
    """Arrays shaped (..., rows, outputs): one output for regression, and one per class for classification.

    An optional leading axis indexes candidates. A candidate whose fit failed predicts NaN.
    """

    values: Floats
    """Regression predictions, or the class scores in [0, 1] from which labels and ranks are derived."""
    probabilities: Floats | None = None
    """Usually `values` itself. An SVM's are calibrated separately from its scores, and only on request."""
    thresholded_labels: Ints | None = None
    """(..., rows): the class indices, if a decision threshold has set them."""

    @classmethod
    def from_predicted_values(cls, predicted_values: Floats) -> Self:
        return cls(predicted_values[..., None])

    @classmethod
    def from_probabilities(cls, probabilities: Floats) -> Self:
        return cls(probabilities, probabilities)

    @classmethod
    def from_expectations(cls, values: Floats) -> Self:
        return cls(values, values if values.shape[-1] > 1 else None)

    @property
    def expectations(self) -> Floats:
        """Regression predictions or probabilities. Class scores are substituted if probabilities were not requested."""
        return self.values if self.probabilities is None else self.probabilities

    @property
    def predicted_values(self) -> Floats:
        return self.values[..., 0]

    @property
    def labels(self) -> Ints:
        """Class indices. Without a threshold, the first class with the highest score."""
        if self.thresholded_labels is not None:
            return self.thresholded_labels
        if self.values.shape[-1] == 2:
            return (self.values[..., 1] > self.values[..., 0]).view(np.int8)
        return np.asarray(self.values.argmax(axis=-1))

    def with_threshold(self, threshold: float | Floats | None, positive_index: int | None) -> Self:
        """Return predictions labeled positive where the probability is >= `threshold`, broadcast over (..., rows).

        The default threshold is applied to the scores, which differ from the probabilities only in an SVM.
        """
        if threshold is None or positive_index is None:
            return self
        scores = self.values if np.all(threshold == DEFAULT_THRESHOLD) else self.probabilities
        assert scores is not None
        is_positive = scores[..., positive_index] >= threshold
        return replace(
            self, thresholded_labels=(is_positive if positive_index else ~is_positive).view(np.int8)
        )

    def map(self, function: Callable[[Array], Array]) -> Predictions:
        """Return the predictions with `function` applied to every array, each viewed as (..., rows, outputs)."""
        return Predictions.combine([self], lambda arrays: function(arrays[0]))

    def take(self, rows: Array | slice) -> Predictions:
        return self.map(lambda array: array[..., rows, :])

    def take_candidates(self, index: int | Ints | slice) -> Predictions:
        return self.map(lambda array: array[index])

    @staticmethod
    def concatenate(parts: Sequence[Predictions]) -> Predictions:
        """Return `parts` concatenated along the row axis."""
        return parts[0] if len(parts) == 1 else Predictions.combine(parts, lambda a: np.concatenate(a, -2))

    @staticmethod
    def blend(parts: Sequence[Predictions], weights: Sequence[float]) -> Predictions:
        """Return the weighted mean of the expectations of `parts`. `weights` must sum to 1."""
        if len(parts) == 1:
            return parts[0]
        mean = weights[0] * parts[0].expectations
        for weight, part in zip(weights[1:], parts[1:], strict=True):
            mean += weight * part.expectations
        if mean.shape[-1] == 1:  # Rounding must not move the mean past a bound that all parts attain.
            values = [part.values for part in parts]
            np.clip(mean, reduce(np.minimum, values), reduce(np.maximum, values), out=mean)
        return Predictions.from_expectations(mean)

    @staticmethod
    def combine(parts: Sequence[Predictions], join: Callable[[list[Array]], Array]) -> Predictions:
        values = join([part.values for part in parts])
        part_probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        probabilities = None
        if len(part_probabilities) == len(parts):
            probabilities = (
                values if all(p.probabilities is p.values for p in parts) else join(part_probabilities)
            )
        thresholded_labels = None
        if any(part.thresholded_labels is not None for part in parts):
            thresholded_labels = join([part.labels[..., None] for part in parts])[..., 0]
        return Predictions(values, probabilities, thresholded_labels)


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """One procedure's predictions for the test rows of every split, in order of split.

    Two procedures evaluated on the same splits have the same entries in the same order.
    """

    rows: Ints
    splits: Ints
    predictions: Predictions
    repeat_of_split: Ints
    """The zero-based repeat index of each split. Within a repeat no row is tested twice."""

    @property
    def n_splits(self) -> int:
        return len(self.repeat_of_split)

    @property
    def repeats(self) -> list[slice]:
        """The entries of each repeat."""
        first_splits = np.searchsorted(self.repeat_of_split, np.arange(self.repeat_of_split[-1] + 2))
        bounds = np.searchsorted(self.splits, first_splits).tolist()
        return [slice(start, stop) for start, stop in pairwise(bounds)]
