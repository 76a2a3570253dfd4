"""A loss summed over the rows of a training set. Predictions are shaped (penalties, outputs, rows)."""

import numpy as np

from engine.learners.links import IdentityLink, LogLink
from engine.learners.losses import HalfMultinomialLoss, Loss
from engine.runtime.arrays import Floats


class Objective:
    def __init__(self, loss: Loss, targets: Floats, weights: Floats, offset: Floats | None = None) -> None:
        """`targets` is (outputs, rows), and `weights` have mean one. Each class must occur."""
        self.loss, self.targets, self.weights, self.offset = loss, targets, weights, offset
        self.target_means: Floats = targets @ weights / len(weights)
        self.variance = float(
            np.square(targets - self.target_means[:, None]).mean(axis=0) @ weights / len(weights)
        )

    def fit_intercept(self) -> Floats:
        """Return the (outputs,) intercepts of the best model without columns. Beyond two classes they sum to zero."""
        intercepts = self.loss.fit_intercept(self.targets, self.weights, self.offset)
        return intercepts - intercepts.mean() if isinstance(self.loss, HalfMultinomialLoss) else intercepts

    def compute_means(self, raw_prediction: Floats) -> Floats:
        """Return the inverse link of `raw_prediction` plus the offset. `raw_prediction` is overwritten."""
        if self.offset is not None:
            raw_prediction += self.offset
        return self.loss.link.invert(raw_prediction)

    def compute_gradients(self, means: Floats) -> Floats:
        """Return each row's weighted derivative at `means`."""
        gradients = self.loss.compute_gradient(self.targets, means)
        gradients *= self.weights
        return gradients

    def compute_curvature(self, means: Floats, direction: Floats) -> Floats:
        """Return, for each penalty, the second derivative at `means` along `direction`."""
        return self.loss.compute_curvature(self.targets, means, direction, self.weights)

    def estimate_row_hessian(self, variance: float) -> float:
        """Return a row's typical second derivative, where the targets have this `variance` about their means."""
        if isinstance(self.loss.link, IdentityLink | LogLink):
            return float(self.loss.compute_hessian(self.target_means, self.target_means).mean())
        return variance  # For classes, the Hessian is the variance.
