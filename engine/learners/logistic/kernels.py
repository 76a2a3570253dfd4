"""Passes over the rows. Each centers the columns as it reads them, so the matrix is never copied."""

import math

import numpy as np

from engine.runtime.arrays import Floats, Ints
from engine.runtime.compiled import reordering_kernel

_BLOCK_ROWS = 64
_EXP_SERIES = np.array([1 / math.factorial(power) for power in range(18, -1, -1)])
_TWICE_ATANH_SERIES = np.array([2 / power for power in range(33, 0, -2)])
"""log(1 + e) is 2 atanh(e / (2 + e))."""


@reordering_kernel
def compute_column_moments(x: Floats, center: Floats, variance: Floats) -> None:
    """Write column means and variances to the zeroed `center` and `variance`.

    Values are shifted by the first row, so a constant column's variance is exactly zero.
    """
    n_rows, n_columns = x.shape
    for i in range(n_rows):
        for j in range(n_columns):
            shifted = x[i, j] - x[0, j]
            center[j] += shifted
            variance[j] += shifted * shifted
    for j in range(n_columns):
        mean = center[j] / n_rows
        variance[j] = variance[j] / n_rows - mean * mean
        center[j] = mean + x[0, j]


@reordering_kernel
def compute_binomial_loss(
    x: Floats, center: Floats, y: Ints, weights: Floats, parameters: Floats, gradient: Floats, fitted: Floats
) -> float:
    """Return the loss at `parameters`, add its gradient to `gradient`, and fill `fitted` as `Iterate` describes.

    The loops are unrolled by four rows, and an index past the end repeats another row.
    """
    n_rows, n_columns = x.shape
    coefficients, coefficient_gradient = parameters[1:], gradient[1:]
    block, loss, total = np.empty(_BLOCK_ROWS), 0.0, 0.0
    for start in range(0, n_rows, _BLOCK_ROWS):
        size = _BLOCK_ROWS if start + _BLOCK_ROWS < n_rows else n_rows - start
        for k in range(0, size, 4):
            i = start + k
            i1, i2, i3 = i + (k + 1 < size), i + 2 * (k + 2 < size), i + 3 * (k + 3 < size)
            a = b = c = d = parameters[0]
            for j in range(n_columns):
                a += (x[i, j] - center[j]) * coefficients[j]
                b += (x[i1, j] - center[j]) * coefficients[j]
                c += (x[i2, j] - center[j]) * coefficients[j]
                d += (x[i3, j] - center[j]) * coefficients[j]
            block[k], block[k + 1], block[k + 2], block[k + 3] = a, b, c, d
        # Series replace exp and log, whose library calls would prevent vectorization of this loop. With those
        # calls the pass was measured at 2.5 times as long on 50 columns, and 3.5 times on 10.
        for k in range(size):
            row = np.uint64(start + k)
            sign = 2.0 * y[row] - 1.0
            margin = sign * block[k]
            reduced_exponent, odds, logarithm = -abs(margin) / 64 if abs(margin) < 64 else -1.0, 0.0, 0.0
            for term in range(19):
                odds = odds * reduced_exponent + _EXP_SERIES[term]
            for _ in range(6):
                odds *= odds
            ratio = odds / (2 + odds)
            for term in range(17):
                logarithm = logarithm * (ratio * ratio) + _TWICE_ATANH_SERIES[term]
            loss += weights[row] * (logarithm * ratio + 0.5 * (abs(margin) - margin))
            fitted[row] = signed_min_probability = math.copysign(odds / (1.0 + odds), margin)
            block[k] = residual = (
                -sign
                * weights[row]
                * (signed_min_probability + (0.5 - math.copysign(0.5, signed_min_probability)))
            )
            total += residual
        for k in range(size, _BLOCK_ROWS):
            block[k] = 0
        for k in range(0, size, 4):
            i = start + k
            i1, i2, i3 = i + (k + 1 < size), i + 2 * (k + 2 < size), i + 3 * (k + 3 < size)
            a, b, c, d = block[k], block[k + 1], block[k + 2], block[k + 3]
            for j in range(n_columns):
                partial_sum = a * (x[i, j] - center[j]) + b * (x[i1, j] - center[j])
                coefficient_gradient[j] += (
                    partial_sum + c * (x[i2, j] - center[j]) + d * (x[i3, j] - center[j])
                )
    gradient[0] += total
    return loss


@reordering_kernel
def write_weighted_rows(x: Floats, center: Floats, factors: Floats, out: Floats) -> None:
    """Set `out[i, k]` to `factors[i, k] * [1, x[i] - center]`."""
    for i in range(len(x)):
        for k in range(factors.shape[1]):
            factor = factors[i, k]
            out[i, k, 0] = factor
            for j in range(len(center)):
                out[i, k, j + 1] = factor * (x[i, j] - center[j])
