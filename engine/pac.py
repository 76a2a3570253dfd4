"""PAC bounds: the sample size at which a consistent learner's error is <= epsilon with probability 1 - delta."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from engine.errors import InputError
from engine.schema import Request, Response

_DEFAULT_DIMENSION_COUNT = 2
_BISECTION_COUNT = 200


class PacQuery(Request):
    """Any two of `epsilon`, `delta` and `n_rows`, for rectangles or for a VC dimension."""

    epsilon: float | None = Field(default=None, ge=1e-12, lt=1)
    """The error rate to stay under."""
    delta: float | None = Field(default=None, gt=0, lt=1)
    """The probability of failing to stay under it."""
    n_rows: int | None = Field(default=None, ge=1, le=10**15)
    """The number of training rows."""
    hypothesis: Literal["rectangle"] | None = None
    """The tightest axis-aligned rectangle. This is the default, unless `vc_dimension` is given."""
    dimensions: int | None = Field(default=None, ge=1, le=10**9)
    """The rectangle's number of columns. Default: 2."""
    vc_dimension: int | None = Field(default=None, ge=1, le=10**9)
    """Use the bound of Blumer et al. for any hypothesis class of this VC dimension."""


class PacBound(Response):
    """With `n_rows` rows, the error is at most `epsilon` with probability at least 1 - `delta`."""

    epsilon: float
    delta: float
    n_rows: int
    hypothesis: Literal["rectangle"] | None
    dimensions: int | None
    vc_dimension: int
    formula: str
    source: str
    assumes: str
    vacuous: bool
    """`n_rows` is too small for any guarantee, so `epsilon` or `delta` is 1."""
    reason: str | None
    """Why the bound is vacuous."""


@dataclass(frozen=True)
class _RectangleBound:
    """Each side misses a strip of mass epsilon / sides with probability at most exp(-N epsilon / sides)."""

    side_count: int

    def compute_row_count(self, epsilon: float, delta: float) -> float:
        return self.side_count / epsilon * (math.log(self.side_count) - math.log(delta))

    def compute_epsilon(self, delta: float, n_rows: int) -> float:
        return self.compute_row_count(1.0, delta) / n_rows

    def compute_delta(self, epsilon: float, n_rows: int) -> float:
        return self.side_count * math.exp(-n_rows * epsilon / self.side_count)


@dataclass(frozen=True)
class _BlumerBound:
    vc_dimension: int

    def compute_row_count(self, epsilon: float, delta: float) -> float:
        return max(4 / epsilon * (1 - math.log2(delta)), self._compute_capacity_term(epsilon))

    def compute_epsilon(self, delta: float, n_rows: int) -> float:
        lower, upper = 0.0, 1.0
        for _ in range(_BISECTION_COUNT):
            middle = (lower + upper) / 2
            lower, upper = (
                (lower, middle) if self.compute_row_count(middle, delta) <= n_rows else (middle, upper)
            )
        return upper

    def compute_delta(self, epsilon: float, n_rows: int) -> float:
        return 1.0 if n_rows < self._compute_capacity_term(epsilon) else math.exp2(1 - n_rows * epsilon / 4)

    def _compute_capacity_term(self, epsilon: float) -> float:
        return 8 * self.vc_dimension / epsilon * math.log2(13 / epsilon)


def compute_pac_bound(query: PacQuery) -> PacBound:
    """Return the bound, solved for whichever of `epsilon`, `delta` and `n_rows` is absent from `query`."""
    bound: _RectangleBound | _BlumerBound
    if query.vc_dimension is None:
        dimensions = query.dimensions or _DEFAULT_DIMENSION_COUNT
        vc_dimension = 2 * dimensions
        bound = _RectangleBound(side_count=2 * dimensions)
        formula = f"N >= ({bound.side_count}/epsilon) ln({bound.side_count}/delta)"
        learner = "the learner returns the tightest rectangle around the positive rows"
    elif query.hypothesis or query.dimensions:
        raise InputError("Give vc_dimension, or hypothesis with its dimensions, but not both.")
    else:
        dimensions, vc_dimension = None, query.vc_dimension
        bound = _BlumerBound(vc_dimension)
        formula = f"N >= max((4/epsilon) log2(2/delta), (8*{vc_dimension}/epsilon) log2(13/epsilon))"
        learner = "the learner returns a hypothesis with no training error"

    epsilon, delta, n_rows = _solve_bound(bound, query)
    vacuous = max(epsilon, delta) >= 1
    return PacBound(
        epsilon=min(epsilon, 1.0),
        delta=min(delta, 1.0),
        n_rows=n_rows,
        hypothesis="rectangle" if dimensions else None,
        dimensions=dimensions,
        vc_dimension=vc_dimension,
        formula=formula,
        source="Blumer, Ehrenfeucht, Haussler and Warmuth (1989), Journal of the ACM 36(4)",
        assumes=f"Rows are independent draws, the true concept is in the class with no noise, and {learner}.",
        vacuous=vacuous,
        reason=f"n_rows = {n_rows} is too few for this bound to promise anything." if vacuous else None,
    )


def _solve_bound(bound: _RectangleBound | _BlumerBound, query: PacQuery) -> tuple[float, float, int]:
    match query.epsilon, query.delta, query.n_rows:
        case float(epsilon), float(delta), None:
            # Discount the rounding error, so that a returned epsilon or delta maps back to the same `n_rows`.
            return epsilon, delta, math.ceil(bound.compute_row_count(epsilon, delta) * (1 - 1e-14))
        case None, float(delta), int(n_rows):
            return bound.compute_epsilon(delta, n_rows), delta, n_rows
        case float(epsilon), None, int(n_rows):
            return epsilon, max(bound.compute_delta(epsilon, n_rows), math.ulp(0.0)), n_rows
        case _:
            given = [name for name in ("epsilon", "delta", "n_rows") if getattr(query, name) is not None]
            raise InputError(
                f"Give exactly two of epsilon, delta and n_rows; got {', '.join(given) or 'none'}."
            )
