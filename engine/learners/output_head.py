"""The last step of a learner, from its raw predictions to means in the target's units or class probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget
from engine.data.task_data import get_weights_or_ones
from engine.learners.base import TrainingSet
from engine.learners.classes import compute_probabilities, expand_to_all_classes, find_observed_classes
from engine.learners.losses import (
    HalfPoissonLoss,
    HalfSquaredError,
    Loss,
    add_offset,
    encode_classes,
    get_log_loss,
)
from engine.runtime.arrays import Array, Bools, Floats
from engine.runtime.stored_keys import Key, dump_fields, load_fields

_SCALING_ITERATIONS = 8
_MAX_SCALING_ROWS = 4000


@dataclass(frozen=True, eq=False)
class OutputHead:
    """A link, with the scaling of a numeric target: the prediction is `shift + scale * inverse_link(raw_prediction)`.

    Arrays here are (rows, outputs), the transpose of those of a `Loss`.
    """

    is_present: Annotated[Bools, Key("is_present")]
    """For each class, whether the training rows held it. Empty for regression."""
    is_log: Annotated[bool, Key("is_log")] = False
    shift: Annotated[float, Key("offset")] = 0.0
    scale: Annotated[float, Key("unit")] = 1.0

    @classmethod
    def learn(cls, train: TrainingSet, is_log: bool = False) -> tuple[Self, Floats]:
        """Return the head, and the scaled targets of `train`: of order one, and not negative under a log link."""
        match train.target:
            case ClassificationTarget(class_count=class_count):
                observed_classes, y = find_observed_classes(train.y, class_count)
                head = cls(np.isin(np.arange(class_count), observed_classes))
                return head, np.ascontiguousarray(encode_classes(y, len(observed_classes)).T)
            case RegressionTarget():
                return cls._learn_regression(train, is_log)

    @classmethod
    def _learn_regression(cls, train: TrainingSet, is_log: bool) -> tuple[Self, Floats]:
        weights, minimum = get_weights_or_ones(train.weights, len(train.y)), float(train.y.min())
        mean = float(weights @ train.y) / len(weights)
        if is_log and np.ptp(train.y):
            # Only negative targets are shifted, since a shift lets predictions fall below zero.
            shift = 0.0 if minimum >= 0 else minimum - 0.05 * (mean - minimum)
            head = cls(np.empty(0, bool), True, shift, mean - shift)
        else:
            sd = float(np.sqrt(weights @ np.square(train.y - mean) / len(weights)))
            head = cls(np.empty(0, bool), False, mean, sd or 1.0)
        return head, ((train.y - head.shift) / head.scale)[:, None]

    @property
    def present_class_count(self) -> int:
        return int(np.count_nonzero(self.is_present))

    @property
    def loss(self) -> Loss:
        """The deviance whose canonical link this head applies."""
        if self.present_class_count:
            return get_log_loss(self.present_class_count)
        return HalfPoissonLoss() if self.is_log else HalfSquaredError()

    def scale_offset(self, offset: Floats | None) -> Floats | None:
        """Return a (rows, outputs) `offset` in the units of the raw predictions.

        Under the identity link it is given in the target's units. Under any other link it has no unit.
        """
        return offset if offset is None or self.is_log else offset / self.scale

    def compute_means(self, raw_prediction: Floats) -> Floats:
        """Return the inverse link of `raw_prediction`, in the units of the scaled targets."""
        return np.ascontiguousarray(self.loss.predict(raw_prediction.T).T)

    def predict(self, raw_prediction: Floats, offset: Floats | None = None) -> Predictions:
        """Return the predictions at `raw_prediction` and `offset`, with an output for every class of the job."""
        raw_prediction = add_offset(raw_prediction, self.scale_offset(offset))
        if not self.present_class_count:
            return Predictions(self.shift + self.scale * self.loss.link.invert(raw_prediction))
        probabilities = compute_probabilities(
            np.ascontiguousarray(raw_prediction.T)[None], self.present_class_count
        )[0]
        observed_classes = np.flatnonzero(self.is_present)
        return Predictions.from_probabilities(
            expand_to_all_classes(probabilities, observed_classes, len(self.is_present))
        )

    def fit_scaling(
        self, scores: Floats, targets: Floats, weights: Floats, offset: Floats | None = None
    ) -> tuple[float, Floats]:
        """Return the slope and intercepts at which `slope * scores + intercepts + offset` best predicts `targets`."""
        sample = slice(None, None, len(scores) // _MAX_SCALING_ROWS + 1)
        scores, targets, weights = scores[sample], targets[sample], weights[sample]
        offset = None if offset is None else offset[sample]
        # One pseudo-row of each class keeps the slope finite on separable classes.
        if self.present_class_count:
            targets = (len(targets) * targets + 1) / (len(targets) + self.present_class_count)
        slope, intercepts = 0.0, self.loss.link.apply(weights @ targets / weights.sum())
        if offset is not None:
            intercepts = self.loss.fit_intercept(targets.T, weights / weights.mean(), offset.T)
        for _ in range(_SCALING_ITERATIONS if self.present_class_count or self.is_log else 1):
            means = self.compute_means(add_offset(slope * scores + intercepts, offset))
            step = self._compute_newton_step(scores, targets, weights, means)
            slope, intercepts = slope + step[0], intercepts + step[1:]
        return slope, intercepts

    def _compute_newton_step(self, scores: Floats, targets: Floats, weights: Floats, means: Floats) -> Floats:
        """Return the change of the slope and then of the intercepts, from the point that predicts `means`."""
        if self.present_class_count > 2:
            weighted, centered = (
                means * weights[:, None],
                scores - (means * scores).sum(axis=1, keepdims=True),
            )
            intercept_block = np.diag(weighted.sum(axis=0)) - weighted.T @ means
            cross_block, slope_block = (weighted * centered).sum(axis=0), np.vdot(weighted, centered**2)
        else:
            hessians = np.ascontiguousarray(self.loss.compute_hessian(targets, means))
            intercept_block, cross_block = np.diag(weights @ hessians), weights @ (hessians * scores)
            slope_block = np.sum(weights @ (hessians * scores**2))
        hessian = np.block(
            [[np.array([[slope_block]]), cross_block[None]], [cross_block[:, None], intercept_block]]
        )
        gradients = self.loss.compute_gradient(targets, means)
        gradient = np.append(np.sum(weights @ (gradients * scores)), weights @ gradients)
        step = np.linalg.solve(hessian + 1e-3 * np.eye(len(hessian)), -gradient)
        if self.present_class_count or self.is_log:  # A longer step would leave the loss's quadratic region.
            step /= max(float(np.sqrt(np.mean((step[0] * scores + step[1:]) ** 2))) / 1.5, 1)
        return np.asarray(step)

    def to_state(self) -> dict[str, Array]:
        return dump_fields(self)

    @classmethod
    def restore(cls, state: Mapping[str, Array]) -> Self:
        return cls(**load_fields(cls, state))
