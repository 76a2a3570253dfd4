"""Fitting on the logarithm of the target, and retransforming predictions to the target's units."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from engine.data.task_data import TaskData
from engine.runtime.arrays import Floats, Ints
from engine.runtime.stored_keys import Key

_MAX_SHIFT_QUANTILE = 0.25
_HEADROOM, _HEADROOM_IN_TIME = 0.25, 1.0
"""How far a prediction may exceed the training targets, as a fraction of their range on the log scale."""


def learn_shift(y: Floats) -> float:
    """Return the constant to add to `y` before taking its logarithm: zero, unless `y` contains zeros.

    It is the quantile of the positive targets at the fraction of zeros, and at most their lower quartile. So a single
    zero changes little, many zeros do not become outliers, and the result is equivariant to the target's unit.
    """
    positive = y[y > 0]
    if len(positive) in (0, len(y)):
        return float(len(positive) == 0)
    level = min(1 - len(positive) / len(y), _MAX_SHIFT_QUANTILE)
    return float(np.quantile(positive, level, method="lower"))


def to_log_scale(data: TaskData, rows: Ints) -> tuple[TaskData, float]:
    """Return `data` with the target log(y + shift), and the shift, which is learned from the training `rows`."""
    shift = learn_shift(data.y[rows])

    def transform_target() -> TaskData:
        shifted = data.y + shift  # Only a row outside the training set can still be zero.
        return data.with_target(np.log(np.where(shifted > 0, shifted, 1)))

    return (transform_target() if shift else data.memo.get("log target", transform_target)), shift


def learn_ceiling(data: TaskData, rows: Ints, shift: float) -> float:
    """Return the upper bound on predictions, which is at least twice the largest target in `rows`.

    A linear model's exponential turns one mistyped feature into a prediction that is a million times too large.
    """
    minimum, maximum = data.y[rows].min() + shift, data.y[rows].max() + shift
    headroom = _HEADROOM if data.times is None else _HEADROOM_IN_TIME
    return float(min(maximum * max((maximum / minimum) ** headroom, 2) - shift, np.finfo(float).max))


@dataclass(frozen=True, eq=False)
class Retransformation:
    """Maps a prediction z on the log scale to factor * exp(z) - shift, clipped to [0, ceiling]."""

    shift: Annotated[float, Key("shift")]
    factor: Annotated[float, Key("factor")]
    """exp(z) alone estimates a geometric mean, which lies below the mean."""
    ceiling: Annotated[float, Key("ceiling")]

    @classmethod
    def learn(cls, shift: float, ceiling: float, held_out: Floats, y: Floats, weights: Floats) -> Self:
        """Return the retransformation that gives the `held_out` log predictions the weighted mean of `y`.

        A model that interpolates has no training residuals, so in-sample predictions would give a factor of one.
        """
        # One prediction far beyond every target would otherwise set the factor for all rows.
        exponentials = np.exp(np.minimum(held_out, np.log(y.max() + shift)))
        total, factor = weights @ y, np.inf
        is_unclipped = np.ones(len(y), dtype=bool)
        # Newton's method on a convex piecewise-linear function: each step excludes the rows that are clipped at zero.
        while is_unclipped.any():
            step = (total + shift * weights[is_unclipped].sum()) / (weights @ (exponentials * is_unclipped))
            if not step < factor:
                break
            factor, is_unclipped = step, step * exponentials >= shift
        return cls(shift, float(factor) if factor < np.inf else np.nan, ceiling)

    def apply(self, values: Floats) -> Floats:
        return np.asarray(np.clip(self.factor * np.exp(values) - self.shift, 0, self.ceiling))
