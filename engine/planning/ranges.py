"""A range of a parameter's values, and seeded draws from it."""

from typing import Self

import numpy as np
from pydantic import StrictFloat, StrictInt, model_validator

from engine.schema import Request

DEFAULT_DRAWS = 20
_DIGITS = 4


class ParameterRange(Request):
    """Values from `low` to `high`, both included. An integer parameter gets integers."""

    low: StrictInt | StrictFloat
    high: StrictInt | StrictFloat
    log: bool = False
    """Whether draws are uniform on a log scale, which suits penalties and learning rates."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if not -1e300 < self.low < self.high < 1e300:
            raise ValueError("low must be below high, and both within 1e300 of zero")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above zero")
        return self

    def draw_values(self, n_draws: int, is_integer: bool, rng: np.random.Generator) -> list[float]:
        """Return one value from each of `n_draws` equal strata of the range, in random order.

        Such draws from several ranges together form a Latin hypercube.
        """
        bounds = np.array([self.low, self.high + is_integer], dtype=float)
        fractions = (rng.permutation(n_draws) + rng.random(n_draws)) / n_draws
        values = (
            np.exp(np.interp(fractions, [0, 1], np.log(bounds)))
            if self.log
            else np.interp(fractions, [0, 1], bounds)
        )
        # Rounded values are easier to read. A narrow range retains the digits that distinguish them.
        digits = _DIGITS + max(int(np.log10(np.abs(bounds).max() / (np.ptp(bounds) or 1))), 0)
        rounded = [int(value) if is_integer else float(f"{value:.{digits}g}") for value in values]
        value_type = int if is_integer else float
        return [value_type(min(max(value, self.low), self.high)) for value in rounded]
