"""The `linear` and `ridge` learners."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from engine.features import polynomial
from engine.features.config import Encoding, LearnerView, Params, ScaledParams
from engine.features.moments import compute_column_means, is_constant
from engine.learners.base import FitEstimate, FittedCandidates, ProblemSize, TrainingSet
from engine.learners.conjugate_gradient.fitting import (
    DEFAULT_ITERATION_ESTIMATE,
    estimate_conjugate_gradient_fit,
    fit_penalty_strengths,
)
from engine.learners.linear import solvers
from engine.learners.linear.equations import NormalEquations
from engine.learners.linear.family import LeastSquares
from engine.learners.linear.fitted import LinearFit
from engine.runtime.arrays import Floats
from engine.runtime.timing import estimate_seconds
from engine.schema import Finding

_MAX_REFINED_ELEMENTS = 200_000


class _SquaredPenalty[P: Params](LeastSquares[P]):
    def get_ridge_penalty(self, params: P) -> float:
        return float(getattr(params, "alpha", 0))

    def get_encoding(self, params: P) -> Encoding:
        return "one_hot" if self.get_ridge_penalty(params) else "contrasts"

    def get_feature_view(self, params: P) -> LearnerView:
        return "sparse" if self.get_ridge_penalty(params) else "linear"

    def get_complexity_key(self, params: P) -> tuple[float, ...]:
        return (-self.get_ridge_penalty(params),)

    def solve(self, equations: NormalEquations, candidates: Sequence[P]) -> Floats:
        return solvers.solve_normal_equations(
            equations, np.array([self.get_ridge_penalty(p) for p in candidates])
        )

    def estimate_fit(self, candidates: Sequence[P], size: ProblemSize) -> FitEstimate:
        if size.n_sparse:
            return estimate_conjugate_gradient_fit(size, len(candidates), DEFAULT_ITERATION_ESTIMATE)
        min_dimension, max_dimension = sorted([size.n_rows, size.n_columns])
        is_wide = size.n_columns >= size.n_rows
        memory = 8 * (
            6 * min_dimension**2
            + 4 * min_dimension * max_dimension * is_wide
            + len(candidates) * size.n_columns
        )
        seconds = estimate_seconds(
            "ridge",
            calls=1,
            gram_products=max_dimension * min_dimension**2,
            factorization=min_dimension**3,
            elements=min_dimension * max_dimension,
        )
        return FitEstimate(seconds, memory)

    def fit(self, train: TrainingSet, candidates: Sequence[P]) -> FittedCandidates:
        x, y, weights = train.x, train.y, train.weights
        penalties = np.array([self.get_ridge_penalty(params) for params in candidates])
        if train.transform.sparse_encoders.encoders:
            coefficients, converged = fit_penalty_strengths(train, penalties)
            return LinearFit.from_iterative_solver(coefficients[:, 0], converged)
        slopes = np.full((len(candidates), x.shape[1]), np.nan)
        if len(x) > x.shape[1]:
            column_categories = train.transform.category_of_column if train.transform.n_columns else None
            equations = replace(NormalEquations.from_rows(x, y, weights), column_categories=column_categories)
            center, means = equations.center, equations.means[0]
            rank = int(np.count_nonzero(np.diagonal(equations.gram[0])))
            # A constant centered term means that the user's terms are collinear, and their minimum norm differs.
            if rank == x.shape[1] or not len(train.transform.center):
                slopes = self.solve(equations, candidates)[0]
        else:
            x_and_y = np.column_stack([x, y])
            center = compute_column_means(x_and_y, weights)
            means, rank = compute_column_means(x_and_y - center, weights), len(x) - 1
        if (is_unsolved := np.isnan(slopes[:, 0])).any():
            slopes[is_unsolved], rank = _solve_from_rows(train, center, means, penalties[is_unsolved], rank)
        intercepts = center[-1] + means[-1] - slopes @ means[:-1]
        coefficients = np.column_stack([intercepts, slopes])
        is_singular = rank < train.transform.n_columns
        # Only the final model reports its coefficients, whose last digits refinement corrects.
        is_reported = train.is_final and len(candidates) == 1
        if is_reported and not penalties[0] and rank == x.shape[1] and x.size <= _MAX_REFINED_ELEMENTS:
            coefficients = solvers.refine_coefficients(coefficients[0], x, y, weights, center[:-1])[None]
        findings = [
            [_build_singular_finding(rank, x.shape[1])] if is_singular and not p else [] for p in penalties
        ]
        return LinearFit(coefficients, findings, center[:-1])


def _solve_from_rows(
    train: TrainingSet, center: Floats, means: Floats, penalties: Floats, rank: int
) -> tuple[Floats, int]:
    x, transform = train.x, train.transform
    gram_root = solvers.compute_gram_root(x, train.y, train.weights, center, means)
    a, b = gram_root[:, :-1], gram_root[:, -1]
    sd = np.linalg.norm(a, axis=0) / np.sqrt(len(x))
    varies = ~is_constant(sd, center[:-1])
    a *= varies
    is_centered = bool(len(transform.center))
    slopes = np.full((len(penalties), x.shape[1]), np.nan)
    if not (np.isfinite(gram_root).all() and np.isfinite(sd).all()):
        return slopes, rank
    if len(x) <= x.shape[1] and not is_centered:
        slopes = solvers.solve_dual(a, b, train.weights, penalties)
    is_unsolved = np.isnan(slopes[:, 0])
    if (is_penalized := is_unsolved & (penalties > 0)).any():
        slopes[is_penalized] = solvers.solve_penalized(a, b, penalties[is_penalized])
    if (is_unpenalized := is_unsolved & (penalties == 0)).any():

        def unscale(values: Floats) -> Floats:
            return transform.unscale_coefficients(np.insert(values, 0, 0, axis=-1))[..., 1:]

        rounding_errors = np.where(varies, solvers.EPSILON * np.abs(center[:-1]) / sd, 0)
        slopes[is_unpenalized], rank = solvers.solve_unpenalized(
            a, b, rounding_errors, unscale if is_centered else None
        )
    return slopes, rank


def _build_singular_finding(rank: int, n_columns: int) -> Finding:
    return Finding(
        code="singular_design",
        message=f"In at least one fit the {n_columns} columns span only {rank} directions (X'X is singular), so "
        "the coefficients are those of least norm and do not measure separate effects. Drop redundant "
        "columns, or use ridge.",
    )


class Linear(_SquaredPenalty[Params]):
    name = "linear"
    params = Params
    use_cases = "Numeric targets that are linear in the features or, with `degree`, a smooth curve."
    capacity = "One coefficient a column. Grows quickly with `degree`."
    scaling = "rows x columns² once for all folds, then columns³ a fold."
    complexity_rank = 10

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        max_term_count = min(size.n_rows // 2, 300)
        return {
            "degree": [1]
            + [d for d in range(2, 11) if polynomial.count_terms(size.n_columns, d) <= max_term_count]
        }


class RidgeParams(ScaledParams):
    alpha: float = Field(default=1.0, ge=0)
    """The penalty on the sum of squared coefficients, added to the sum of squared errors."""


class Ridge(_SquaredPenalty[RidgeParams]):
    name = "ridge"
    params = RidgeParams
    use_cases = (
        "Many features, or correlated ones, that each add a little. A sound first choice for regression."
    )
    capacity = "That of `linear`, falling towards a constant as `alpha` rises."
    scaling = (
        "As `linear`, with one factorisation for every `alpha`. Wide tables cost columns x rows² a fold."
    )
    complexity_rank = 8

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        max_exponent = int(np.ceil(np.log10(max(size.n_rows, size.n_columns)))) + 2
        return {"alpha": [float(f"{10 ** (step / 2):.2g}") for step in range(-6, 2 * max_exponent + 1)]}
