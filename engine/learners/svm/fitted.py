"""Prediction, serialization and diagnostics of fitted support vector machines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.data.predictions import Predictions
from engine.learners.base import FittedCandidates, State
from engine.learners.classes import expand_to_all_classes
from engine.learners.svm.machines import (
    KernelMachines,
    LinearMachines,
    compute_class_scores,
    couple_pairwise_odds,
)
from engine.runtime.arrays import Bools, Floats, Ints
from engine.schema import Finding

_NOT_CONVERGED = Finding(
    code="not_converged",
    message="The SVM's solver stopped before it converged. Lower C, turn scale on, or raise max_iter.",
)


@dataclass(frozen=True, eq=False)
class KernelFit:
    """The machines of one kernel."""

    machines: LinearMachines | KernelMachines
    center: Floats
    """Subtracted from each row before the machines are applied, unless it is empty."""
    sigmoids: Floats | None
    converged: Bools


@dataclass(frozen=True, eq=False)
class SvmFit(FittedCandidates):
    fits: Sequence[KernelFit]
    machine_indices: Sequence[tuple[int, int]]
    """For each candidate, the index of its fit and of its machine in that fit."""
    observed_classes: Ints
    """The classes that occur in the training rows."""
    n_classes: int
    """As stored with the model: zero for regression."""

    def predict(self, x: Floats) -> Predictions:
        by_fit = [
            fit.machines.compute_decisions(x - fit.center if len(fit.center) else x) for fit in self.fits
        ]
        decisions = np.array([by_fit[fit][machine] for fit, machine in self.machine_indices])
        if not self.n_classes:
            return Predictions(decisions)
        if len(self.observed_classes) == 1:
            return Predictions.from_probabilities(self._expand_to_all_classes(np.ones_like(decisions)))
        scores = self._expand_to_all_classes(compute_class_scores(decisions, len(self.observed_classes)))
        fitted_sigmoids = [
            sigmoids[machine]
            for fit, machine in self.machine_indices
            if (sigmoids := self.fits[fit].sigmoids) is not None
        ]
        if not fitted_sigmoids:
            return Predictions(scores)
        intercepts, slopes = np.moveaxis(np.array(fitted_sigmoids), -1, 0)[:, :, None]
        return Predictions(
            scores,
            self._expand_to_all_classes(
                couple_pairwise_odds(intercepts + slopes * decisions, len(self.observed_classes))
            ),
        )

    def _expand_to_all_classes(self, values: Floats) -> Floats:
        return expand_to_all_classes(values, self.observed_classes, self.n_classes)

    def to_state(self, index: int) -> State:
        fit, machine = self.fits[self.machine_indices[index][0]], self.machine_indices[index][1]
        state = fit.machines.to_state(machine)
        state |= {"centre": fit.center, "seen": self.observed_classes, "n_classes": np.array(self.n_classes)}
        return state if fit.sigmoids is None else state | {"sigmoids": fit.sigmoids[machine]}

    def get_coefficients(self, index: int) -> Floats | None:
        """Return the decision value's intercept and coefficients, for a linear kernel with at most two classes."""
        fit, machine = self.fits[self.machine_indices[index][0]], self.machine_indices[index][1]
        if not isinstance(fit.machines, LinearMachines) or self.n_classes > 2:
            return None
        slopes = fit.machines.coefficients[machine, 0]
        intercept = fit.machines.intercepts[machine, 0] - (slopes @ fit.center if len(fit.center) else 0)
        coefficients_with_intercept: Floats = np.insert(slopes, 0, intercept)[None]
        return (
            np.full_like(coefficients_with_intercept, np.nan)
            if len(self.observed_classes) == 1
            else coefficients_with_intercept
        )

    def get_findings(self, index: int) -> list[Finding]:
        fit, machine = self.machine_indices[index]
        return [] if self.fits[fit].converged[machine] else [_NOT_CONVERGED]
