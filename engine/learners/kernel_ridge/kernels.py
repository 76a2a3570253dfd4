"""Dense factorisations. They are compiled because SciPy's hold the GIL, and NumPy's are several times slower."""

import numpy as np

from engine.runtime.arrays import Array, Floats
from engine.runtime.compiled import reordering_kernel


@reordering_kernel
def invert_matrix(matrix: Array) -> Array:
    return np.linalg.inv(matrix)


@reordering_kernel
def solve_positive_definite(matrix: Floats, right_hand_sides: Floats) -> Floats:
    """Return the solution for each row of `right_hand_sides`, by Cholesky factorization of `matrix`."""
    lower, solutions = np.linalg.cholesky(matrix), right_hand_sides.copy()
    for solution in solutions:
        for row in range(len(solution)):
            factor_row, total = lower[row], 0.0
            for column in range(row):
                total += factor_row[column] * solution[column]
            solution[row] = (solution[row] - total) / factor_row[row]
        for row in range(len(solution) - 1, -1, -1):
            factor_row = lower[row]
            solution[row] /= factor_row[row]
            value = solution[row]
            for column in range(row):
                solution[column] -= factor_row[column] * value
    return solutions
