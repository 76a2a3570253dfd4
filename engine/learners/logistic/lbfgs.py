"""The L-BFGS two-loop recursion (Nocedal and Wright, Numerical Optimization, 2nd edition, algorithm 7.4).

The loops are compiled, since each small NumPy product would release the GIL.
"""

import numpy as np

from engine.runtime.arrays import Floats
from engine.runtime.compiled import reordering_kernel

_HISTORY_SIZE = 12


class LbfgsHistory:
    """A ring buffer of recent steps s, each with the change that it caused in the unpenalized loss's gradient.

    `ridge` is each parameter's L2 penalty. The objective's gradient change is y = change + ridge * s, so the
    history stays valid when the penalty changes. A pair whose curvature s'y is not positive is skipped.
    """

    def __init__(self, size: int) -> None:
        self._steps, self._gradient_changes = np.empty((2, _HISTORY_SIZE, size))
        self._alphas, self._curvatures = np.empty((2, _HISTORY_SIZE))
        self._count = 0

    def clear(self) -> None:
        self._count = 0

    def add_pair(self, step: Floats, gradient_change: Floats) -> None:
        self._steps[self._count % _HISTORY_SIZE], self._gradient_changes[self._count % _HISTORY_SIZE] = (
            step,
            gradient_change,
        )
        self._count += 1

    def apply_first_loop(self, step: Floats, ridge: Floats) -> None:
        """Apply the first loop to `step` in place. The base inverse Hessian and `apply_second_loop` follow."""
        _apply_first_loop(
            step, ridge, self._steps, self._gradient_changes, self._count, self._alphas, self._curvatures
        )

    def apply_second_loop(self, step: Floats, ridge: Floats) -> None:
        """Apply the second loop to `step` in place, which makes it the search direction."""
        _apply_second_loop(
            step, ridge, self._steps, self._gradient_changes, self._count, self._alphas, self._curvatures
        )

    def compute_initial_scale(self, diagonal: Floats, ridge: Floats) -> float:
        """Return s'y / (y' D⁻¹ y) for the latest usable pair and D = `diagonal`. Call `apply_first_loop` first."""
        for index in range(self._count - 1, max(self._count - _HISTORY_SIZE, 0) - 1, -1):
            if self._curvatures[slot := index % _HISTORY_SIZE] > 0:
                gradient_change = self._gradient_changes[slot] + ridge * self._steps[slot]
                return float(self._curvatures[slot] / (gradient_change @ (gradient_change / diagonal)))
        return 1.0


@reordering_kernel
def _apply_first_loop(
    step: Floats,
    ridge: Floats,
    steps: Floats,
    gradient_changes: Floats,
    count: int,
    alphas: Floats,
    curvatures: Floats,
) -> None:
    for index in range(count - 1, max(count - _HISTORY_SIZE, 0) - 1, -1):
        slot = index % _HISTORY_SIZE
        curvature = dot_product = 0.0
        for j in range(len(step)):
            curvature += steps[slot, j] * (gradient_changes[slot, j] + ridge[j] * steps[slot, j])
            dot_product += steps[slot, j] * step[j]
        curvatures[slot] = curvature
        if curvature > 0:
            alphas[slot] = multiplier = dot_product / curvature
            for j in range(len(step)):
                step[j] -= multiplier * (gradient_changes[slot, j] + ridge[j] * steps[slot, j])


@reordering_kernel
def _apply_second_loop(
    step: Floats,
    ridge: Floats,
    steps: Floats,
    gradient_changes: Floats,
    count: int,
    alphas: Floats,
    curvatures: Floats,
) -> None:
    for index in range(max(count - _HISTORY_SIZE, 0), count):
        slot = index % _HISTORY_SIZE
        if curvatures[slot] > 0:
            dot_product = 0.0
            for j in range(len(step)):
                dot_product += (gradient_changes[slot, j] + ridge[j] * steps[slot, j]) * step[j]
            multiplier = alphas[slot] - dot_product / curvatures[slot]
            for j in range(len(step)):
                step[j] += multiplier * steps[slot, j]
