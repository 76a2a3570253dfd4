"""Fitted linear regressions."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from engine.data.predictions import Predictions
from engine.features.mixed_matrix import Matrix, MixedMatrix
from engine.learners.base import FittedCandidates, State
from engine.runtime.arrays import Bools, Floats
from engine.runtime.chunks import for_each_chunk
from engine.schema import Finding

_NOT_CONVERGED = Finding(
    code="not_converged", message="A penalised fit stopped before it converged. Raise alpha."
)


class LinearFit(FittedCandidates):
    """Each row of `coefficients` is a candidate's value at `center`, and then its coefficients.

    Predicting from a centre preserves the digits that a column with a large mean would cancel. With sparse columns the
    centre is zero.
    """

    def __init__(
        self,
        coefficients: Floats,
        findings: Sequence[list[Finding]] | None = None,
        center: Floats | None = None,
    ) -> None:
        self._extended_coefficients = coefficients
        self._coefficients = coefficients.astype(np.float64)
        self._center = np.zeros(coefficients.shape[1] - 1) if center is None else center
        self._findings = findings

    @classmethod
    def from_iterative_solver(cls, coefficients: Floats, converged: Bools) -> Self:
        """Return the fit for an iterative solver's `coefficients`, with a finding where `converged` is False."""
        return cls(coefficients, [[] if has_converged else [_NOT_CONVERGED] for has_converged in converged])

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls(state["coefficients"][None], center=state["centre"])

    def predict(self, x: Matrix) -> Predictions:
        if isinstance(x, MixedMatrix):
            return Predictions.from_predicted_values(
                x.compute_scores(self._coefficients[:, 1:]) + self._coefficients[:, :1]
            )
        predicted_values = np.empty((len(self._coefficients), len(x)))

        def predict_chunk(rows: slice) -> None:
            predicted_values[:, rows] = self._coefficients[:, 1:] @ (x[rows] - self._center).T

        for_each_chunk(predict_chunk, len(x), x.shape[1], min_row_count=256)
        predicted_values += self._coefficients[:, :1]
        return Predictions.from_predicted_values(predicted_values)

    def to_state(self, index: int) -> State:
        return {"coefficients": self._coefficients[index], "centre": self._center}

    def get_coefficients(self, index: int) -> Floats:
        coefficients: Floats = self._extended_coefficients[index].astype(np.longdouble)
        coefficients[0] -= coefficients[1:] @ self._center
        return coefficients[None]

    def get_findings(self, index: int) -> list[Finding]:
        return self._findings[index] if self._findings else []
