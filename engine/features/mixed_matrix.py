"""The design matrix of a learner that accepts sparse columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.runtime.arrays import Floats

type Matrix = Any
"""A dense array, or a `MixedMatrix`, which only a learner whose view is `sparse` receives."""


@dataclass(frozen=True, eq=False)
class MixedMatrix:
    """Dense columns followed by sparse columns."""

    dense: Floats
    sparse: Any
    """A SciPy CSR array, or None."""

    @staticmethod
    def from_matrix(x: Matrix) -> MixedMatrix:
        return x if isinstance(x, MixedMatrix) else MixedMatrix(x, None)

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dense.shape[1] + (0 if self.sparse is None else self.sparse.shape[1])

    def compute_scores(self, coefficients: Floats) -> Floats:
        """Return `coefficients @ X.T`, from (models, columns) to (models, rows)."""
        scores: Floats = coefficients[:, : self.dense.shape[1]] @ self.dense.T
        if self.sparse is not None:
            scores += (self.sparse @ coefficients[:, self.dense.shape[1] :].T).T
        return scores

    def multiply_transposed(self, values: Floats) -> Floats:
        """Return `values @ X`, from (models, rows) to (models, columns)."""
        sums: Floats = values @ self.dense
        return sums if self.sparse is None else np.hstack([sums, (self.sparse.T @ values.T).T])
