"""What a job predicts.

Code that depends on the task uses a member that every target has, or a `match` with one case for each type. mypy
checks that such a match is exhaustive, so a new type of target is an error wherever it is not yet handled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from engine.data.predictions import Predictions
from engine.data.raw_features import RawFeatures
from engine.data.valid_range import ValidRange, learn_valid_range
from engine.runtime.arrays import Array, Floats, Ints
from engine.schema import Label

Task = Literal["regression", "classification"]

DEFAULT_TWEEDIE_POWER = 1.5


@dataclass(frozen=True)
class RegressionTarget:
    """`y` holds float64 numbers."""

    task: ClassVar[Task] = "regression"
    proper_loss_name: ClassVar[str] = "mse"
    """The metric that blending and pruning minimize where the primary metric is not a mean loss."""
    default_metric_names: ClassVar[tuple[str, ...]] = ("rmse", "mse", "sse", "mae", "r2")
    """The first drives selection."""

    quantile: float = 0.5
    """The quantile that `pinball_loss` takes the predictions to estimate."""
    tweedie_power: float = DEFAULT_TWEEDIE_POWER
    """The variance power of `tweedie_deviance`."""

    @property
    def output_count(self) -> int:
        return 1

    def get_strata(self, y: Array) -> Ints | None:
        """Return the stratum of each of `y` for resampling, or None if the rows are not stratified."""
        return None

    def to_output_matrix(self, y: Array) -> Floats:
        """Return the (rows, outputs) predictions of a model that knows `y`."""
        return y[:, None]

    def build_predictions(self, outputs: Floats) -> Predictions:
        """Return the predictions whose (..., rows, outputs) expectations are `outputs`."""
        return Predictions(outputs)

    def learn_valid_range(self, y: Array, inputs: RawFeatures, rows: Ints, times: Ints | None) -> ValidRange:
        """Return the bounds on predictions for which the training `rows` give evidence."""
        return learn_valid_range(y, inputs, rows, times)


@dataclass(frozen=True)
class ClassificationTarget:
    """`y` holds indices into `classes`."""

    task: ClassVar[Task] = "classification"
    proper_loss_name: ClassVar[str] = "brier"
    default_metric_names: ClassVar[tuple[str, ...]] = (
        *("brier", "log_loss", "accuracy", "error_rate", "balanced_accuracy", "precision", "recall"),
        *("specificity", "f1", "mcc", "roc_auc", "average_precision"),
    )
    """Brier is first because log loss penalizes trees and neighbors heavily for probabilities of zero."""

    classes: Sequence[Label]
    positive_index: int | None = None
    """The index of the positive class, if there are exactly two."""
    costs: tuple[float, float] | None = None
    """Of a false positive and of a false negative."""

    @property
    def class_count(self) -> int:
        return len(self.classes)

    @property
    def output_count(self) -> int:
        return len(self.classes)

    def get_strata(self, y: Array) -> Ints | None:
        return y

    def to_output_matrix(self, y: Array) -> Floats:
        return np.asarray(y[:, None] == np.arange(self.class_count), dtype=np.float64)

    def build_predictions(self, outputs: Floats) -> Predictions:
        return Predictions.from_probabilities(outputs)

    def learn_valid_range(self, y: Array, inputs: RawFeatures, rows: Ints, times: Ints | None) -> ValidRange:
        return ValidRange()


type Target = RegressionTarget | ClassificationTarget


def require_classification(target: Target) -> ClassificationTarget:
    """Return `target`, for code that planning lets only a classification reach."""
    if not isinstance(target, ClassificationTarget):
        raise TypeError(f"Expected a classification target; got a {target.task} target.")
    return target


def require_regression(target: Target) -> RegressionTarget:
    """Return `target`, for code that planning lets only a regression reach."""
    if not isinstance(target, RegressionTarget):
        raise TypeError(f"Expected a regression target; got a {target.task} target.")
    return target


def get_positive_index(target: Target) -> int | None:
    """Return the index of the positive class if `target` has exactly two classes, else None."""
    return target.positive_index if isinstance(target, ClassificationTarget) else None


def count_kernel_classes(target: Target) -> int:
    """Return `target` as a numba kernel takes it: the number of classes, or zero for regression."""
    match target:
        case RegressionTarget():
            return 0
        case ClassificationTarget():
            return target.class_count
