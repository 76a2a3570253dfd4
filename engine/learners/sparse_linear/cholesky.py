"""An upper Cholesky factor, in the top left of a larger array, with updates that add or remove one column.

Loops count in unsigned integers: numba then drops its test for negative indices, and can vectorise them.
"""

import math

from numpy import uint64

from engine.runtime.arrays import Floats
from engine.runtime.compiled import reordering_kernel

_DAMPING = 1e-13


@reordering_kernel
def solve_forward(factor: Floats, size: int, vector: Floats) -> None:
    """Overwrite `vector` with z, where factor' z = vector. Unrolling by four rows saves most of the stores."""
    unrolled_size = size - size % 4
    for i in range(0, unrolled_size, 4):
        a = vector[i] / factor[i, i]
        b = (vector[i + 1] - a * factor[i, i + 1]) / factor[i + 1, i + 1]
        c = (vector[i + 2] - a * factor[i, i + 2] - b * factor[i + 1, i + 2]) / factor[i + 2, i + 2]
        d = vector[i + 3] - a * factor[i, i + 3] - b * factor[i + 1, i + 3] - c * factor[i + 2, i + 3]
        d /= factor[i + 3, i + 3]
        vector[i], vector[i + 1], vector[i + 2], vector[i + 3] = a, b, c, d
        for j in range(uint64(i + 4), uint64(size)):
            vector[j] -= a * factor[i, j] + b * factor[i + 1, j] + c * factor[i + 2, j] + d * factor[i + 3, j]
    for i in range(unrolled_size, size):
        vector[i] /= factor[i, i]
        for k in range(i + 1, size):
            vector[k] -= vector[i] * factor[i, k]


@reordering_kernel
def solve_backward(factor: Floats, size: int, vector: Floats, out: Floats) -> None:
    """Fill `out` with x, where factor x = vector."""
    for i in range(size - 1, -1, -1):
        remainder = vector[i]
        for j in range(uint64(i + 1), uint64(size)):
            remainder -= factor[i, j] * out[j]
        out[i] = remainder / factor[i, i]


@reordering_kernel
def append_column(factor: Floats, size: int, column: Floats, diagonal: float) -> None:
    """Append `column` to `factor`. A dependent column gets a tiny pivot, so the next step is along the null space."""
    solve_forward(factor, size, column)
    pivot = diagonal
    for i in range(size):
        factor[i, size] = column[i]
        pivot -= column[i] * column[i]
    factor[size, size] = math.sqrt(abs(pivot) + _DAMPING * diagonal)


@reordering_kernel
def remove_column(factor: Floats, size: int, index: int, solved: Floats) -> None:
    """Remove column `index` by Givens rotations, keeping `solved` equal to the result of `solve_forward`."""
    for i in range(size):
        for j in range(uint64(index if i <= index else i - 1), uint64(size - 1)):
            factor[i, j] = factor[i, j + uint64(1)]
    for i in range(index, size - 1):
        norm = math.sqrt(factor[i, i] * factor[i, i] + factor[i + 1, i] * factor[i + 1, i])
        cos, sin = factor[i, i] / norm, factor[i + 1, i] / norm
        for j in range(uint64(i), uint64(size - 1)):
            upper, lower = factor[i, j], factor[i + 1, j]
            factor[i, j], factor[i + 1, j] = cos * upper + sin * lower, cos * lower - sin * upper
        solved[i], solved[i + 1] = (
            cos * solved[i] + sin * solved[i + 1],
            cos * solved[i + 1] - sin * solved[i],
        )
