"""The `lasso` and `elastic_net` learners."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from engine.features.config import Encoding, ScaledParams
from engine.learners.base import FitEstimate, FittedCandidates, ProblemSize, TrainingSet
from engine.learners.linear.equations import NormalEquations
from engine.learners.linear.family import LeastSquares, LinearFit
from engine.learners.linear.ridge import Linear
from engine.runtime.arrays import Floats
from engine.runtime.timing import estimate_seconds
from engine.schema import Finding

_MAX_GRAM_COLUMNS = 500
_NOT_CONVERGED = Finding(
    code="not_converged",
    message="The lasso or elastic net stopped before it converged. Raise alpha, or turn scale on.",
)


class LassoParams(ScaledParams):
    alpha: float = Field(default=1.0, ge=0, le=1e100)
    """The penalty's weight beside half the mean squared error. Larger keeps fewer columns; 0 is `linear`."""

    @property
    def penalty(self) -> tuple[float, float]:
        """The (l1, l2) factors on the coefficients' absolute values and half their squares."""
        return self.alpha, 0.0


class ElasticNetParams(LassoParams):
    l1_ratio: float = Field(default=0.5, ge=0, le=1)
    """The fraction of the penalty that is L1, which sets coefficients to zero. The rest is L2."""

    @property
    def penalty(self) -> tuple[float, float]:
        return self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)


class _SparseLinear[Sparse: LassoParams](LeastSquares[Sparse]):
    """Unpenalized candidates have a different encoding, so they are fitted separately, by `linear`."""

    scaling = "rows x columns² once for all folds. Wide tables cost rows x columns for each `alpha` and fold."

    def get_encoding(self, params: Sparse) -> Encoding:
        return "one_hot" if params.alpha else "contrasts"

    def is_sparse(self, params: Sparse) -> bool:
        return params.penalty[0] > 0

    def get_ridge_penalty(self, params: Sparse) -> float | None:
        return None if params.alpha else 0.0

    def solve(self, equations: NormalEquations, candidates: Sequence[Sparse]) -> Floats:
        if not candidates[0].alpha:
            return Linear().solve(equations, candidates)
        from engine.learners.sparse_linear.paths import solve_equations

        solutions = solve_equations(equations, np.array([params.penalty for params in candidates]))
        solutions[~(equations.cancellation <= 1e4)] = np.nan
        return solutions

    def fit(self, train: TrainingSet, candidates: Sequence[Sparse]) -> FittedCandidates:
        if not candidates[0].alpha:
            return Linear().fit(train, candidates)
        from engine.learners.sparse_linear.paths import fit_rows

        x, y, weights = train.x, train.y, train.weights
        if x.shape[1] <= min(len(x), _MAX_GRAM_COLUMNS):
            equations = NormalEquations.from_rows(x, y, weights)
            solutions = self.solve(equations, candidates)
            if not np.isnan(solutions).any():
                intercepts = equations.center[-1] + equations.compute_intercepts(solutions)[0]
                return LinearFit(np.column_stack([intercepts, solutions[0]]), center=equations.center[:-1])
        coefficients, center, converged = fit_rows(x, y, weights, np.array([c.penalty for c in candidates]))
        return LinearFit(
            coefficients, [[] if has_converged else [_NOT_CONVERGED] for has_converged in converged], center
        )

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        """Return `alpha` from the target's SD, which zeroes all standardized columns, to well below sampling noise."""
        decades = 3 if size.n_columns >= size.n_rows else 3 + math.ceil(math.log10(size.n_rows + 1) / 2)
        steps = range(5 * decades, -1, -1)
        return {"alpha": [float(f"{size.target_scale * 10 ** (-step / 5):.2g}") for step in steps]}

    def estimate_fit(self, candidates: Sequence[Sparse], size: ProblemSize) -> FitEstimate:
        rows, columns = size.n_rows, size.n_columns
        working_set_size = min(columns, 5 * rows)
        copied_elements = 2 * rows * columns * (columns > min(rows, _MAX_GRAM_COLUMNS))
        seconds = estimate_seconds(
            "sparse_linear",
            calls=1,
            gram_products=rows * working_set_size**2,
            elements=rows * columns,
            factorization=min(columns, rows) ** 3,
            path_updates=len(candidates) * min(columns, rows) * (columns + working_set_size),
        )
        return FitEstimate(
            seconds, 8 * (4 * working_set_size**2 + copied_elements + 3 * len(candidates) * columns)
        )

    def get_complexity_key(self, params: Sparse) -> tuple[float, ...]:
        return -params.alpha, -params.penalty[0]


class Lasso(_SparseLinear[LassoParams]):
    name = "lasso"
    params = LassoParams
    use_cases = "Many features of which few matter: it sets the other coefficients to zero."
    capacity = "At most that of `linear`. A larger `alpha` keeps fewer columns, and never more than rows."
    complexity_rank = 6
    warm_up_params = ({"alpha": 0.01},)


class ElasticNet(_SparseLinear[ElasticNetParams]):
    name = "elastic_net"
    params = ElasticNetParams
    use_cases = "As `lasso`, where the features that matter come in correlated sets, which it keeps together."
    capacity = "Between those of `lasso` and `ridge`, by `l1_ratio`."
    complexity_rank = 7
