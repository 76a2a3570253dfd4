"""The leave-two-out formula: the errors at rows i and j solve a 2x2 system in the hat matrix."""

import numpy as np

from engine.runtime.arrays import Floats, Ints
from engine.runtime.compiled import reordering_kernel


@reordering_kernel
def predict_leave_two_out(
    factor: Floats,
    one_minus_leverage: Floats,
    residuals: Floats,
    y: Floats,
    scales: Floats,
    pairs: Ints,
    min_denominator: float,
    out: Floats,
) -> None:
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        cross_leverage = 0.0
        for column in range(factor.shape[1]):
            cross_leverage += factor[i, column] * factor[j, column]
        determinant = one_minus_leverage[i] * one_minus_leverage[j] - cross_leverage * cross_leverage
        inverse = (
            1 / determinant
            if determinant
            > min_denominator * max(one_minus_leverage[i], one_minus_leverage[j], min_denominator)
            else np.nan
        )
        out[pair, 0] = (
            y[i]
            - (one_minus_leverage[j] * residuals[i] + cross_leverage * residuals[j]) * inverse * scales[i]
        )
        out[pair, 1] = (
            y[j]
            - (one_minus_leverage[i] * residuals[j] + cross_leverage * residuals[i]) * inverse * scales[j]
        )
