"""One training set as encoders use it: its distinct rows, their targets, and the cross-fitting folds."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import TaskData, get_weights_or_ones
from engine.features.levels import format_level
from engine.features.mixed_matrix import Matrix
from engine.runtime.arrays import Floats, Ints
from engine.runtime.memo import Memo

MAX_TARGET_COLUMNS = 8
"""Up to this many classes get one column each. More classes are projected onto this many mixtures."""


class TrainingRows:
    """A row that a bootstrap repeats is one distinct row of greater weight, so it cannot leak into its duplicates."""

    def __init__(self, data: TaskData, rows: Ints) -> None:
        self.data, self.inputs, self.rows = data, data.inputs, rows
        self.memo = Memo()

    @cached_property
    def level_counts(self) -> Ints:
        """The row count of each global level code."""
        inputs = self.inputs
        return np.bincount(inputs.codes.take(self.rows, axis=0).ravel(), minlength=inputs.level_starts[-1])

    @cached_property
    def _repeat_counts(self) -> Ints:
        return np.bincount(self.rows, minlength=self.data.n_rows)

    @cached_property
    def distinct_rows(self) -> Ints:
        return np.flatnonzero(self._repeat_counts)

    def expand_duplicates(self, columns: Matrix) -> Matrix:
        """Return `columns`, which has one row per distinct row, expanded to one row for each of `rows`."""
        if np.array_equal(self.rows, self.distinct_rows):
            return columns
        return columns[np.cumsum(self._repeat_counts > 0)[self.rows] - 1]

    @cached_property
    def weights(self) -> Floats:
        """The weights of the distinct rows, with mean 1."""
        weights = (self._repeat_counts * get_weights_or_ones(self.data.weights, self.data.n_rows))[
            self.distinct_rows
        ]
        return np.asarray(weights / weights.mean())

    def assign_folds(self, fold_count: int) -> Ints:
        """Return the fold, below `fold_count`, of each distinct row. All rows of a group are in one fold."""
        groups = self.data.groups
        if groups is None:
            units = np.arange(len(self.distinct_rows))
        else:
            units = np.unique(groups[self.distinct_rows], return_inverse=True)[1]
        return np.asarray(np.random.default_rng(0).permutation(units.max() + 1)[units] % fold_count)

    @property
    def n_targets(self) -> int:
        output_count = self.data.target.output_count
        return 1 if output_count <= 2 else min(output_count, MAX_TARGET_COLUMNS)

    def build_targets(self, get_predictors: Callable[[], Any]) -> tuple[Floats, Floats, list[str]]:
        """Return the distinct rows' centered targets (rows, `n_targets`), their means, and a label for each.

        A class is an indicator. Many classes become the mixtures of indicators that are best separated by
        `get_predictors()`, a sparse matrix.
        """
        y = self.data.y[self.distinct_rows]
        match target := self.data.target:
            case RegressionTarget():
                targets, labels = y[:, None].astype(np.float64), [""]
            case ClassificationTarget():
                targets, labels = self._encode_classes(y, target, get_predictors)
        means = self.weights @ targets / len(y)
        return targets - means, means, labels

    def _encode_classes(
        self, y: Ints, target: ClassificationTarget, get_predictors: Callable[[], Any]
    ) -> tuple[Floats, list[str]]:
        if target.class_count > MAX_TARGET_COLUMNS:
            labels = [f"(mixture {index + 1})" for index in range(MAX_TARGET_COLUMNS)]
            return self._compute_class_mixtures(y, target.class_count, get_predictors())[y], labels
        indices = [target.positive_index or 0] if target.class_count == 2 else list(range(target.class_count))
        labels = [f"({format_level(target.classes[index])})" for index in indices]
        return (y[:, None] == indices).astype(np.float64), labels

    def _compute_class_mixtures(self, y: Ints, n_classes: int, predictors: Any) -> Floats:
        """Return (classes, mixtures): the leading eigenvectors of the class covariance between similar rows."""
        from scipy.sparse import csr_array

        weights = self.weights
        sums = csr_array((weights, (y, np.arange(len(y)))), (n_classes, len(y))) @ predictors
        # A row's similarity to itself is uninformative, so it is subtracted.
        self_similarity = np.bincount(y, weights**2 * predictors.power(2).sum(axis=1), n_classes)
        centering = np.eye(n_classes) - np.bincount(y, weights, n_classes) / len(y)
        covariance = centering.T @ ((sums @ sums.T).toarray() - np.diag(self_similarity)) @ centering
        return np.linalg.eigh(covariance)[1][:, : -MAX_TARGET_COLUMNS - 1 : -1]
