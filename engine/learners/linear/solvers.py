"""Ridge and least-squares solvers: the normal equations where they are well conditioned, else QR or the SVD.

Throughout, `a` is a centered, weighted design matrix and `b` its target, or `compute_gram_root`'s equivalent.
"""

from collections.abc import Callable

import numpy as np

from engine.data.task_data import get_weights_or_ones
from engine.learners.linear.equations import NormalEquations
from engine.runtime.arrays import Floats
from engine.runtime.chunks import split_rows

EPSILON = float(np.finfo(np.float64).eps)

# Cross products lose as many digits as their condition number has. These limits preserve nine.
_MAX_CONDITION = 1e7
_MAX_VARIANCE_INFLATION = 1e6
_MIN_PENALTIES_TO_DIAGONALIZE = 4


def solve_normal_equations(equations: NormalEquations, penalties: Floats) -> Floats:
    """Return (batch, penalties, columns) ridge coefficients, with NaN where `equations` are too ill-conditioned."""
    gram = regularize_gram(equations)
    if len(penalties) < _MIN_PENALTIES_TO_DIAGONALIZE:
        inverses = [invert_gram(gram, penalty, equations.cancellation) for penalty in penalties]
        return np.stack([(inverse @ equations.moment[..., None])[..., 0] for inverse in inverses], axis=1)
    eigenvalues, vectors = np.linalg.eigh(gram)
    shifted = eigenvalues[:, None, :] + penalties[:, None]
    coefficients = ((equations.moment[:, None, :] @ vectors) / shifted) @ vectors.transpose(0, 2, 1)
    coefficients *= (np.einsum("bii->bi", equations.gram) > 0)[:, None, :]
    is_inaccurate = ~(shifted[..., -1] * equations.cancellation[:, None] <= _MAX_CONDITION * shifted[..., 0])
    # Badly scaled columns make eigenvalues inaccurate, but not an inverse that first equilibrates them.
    for index in np.flatnonzero(is_inaccurate.any(axis=0)):
        mask = is_inaccurate[:, index]
        inverse = invert_gram(gram[mask], penalties[index], equations.cancellation[mask])
        coefficients[mask, index] = (inverse @ equations.moment[mask][..., None])[..., 0]
    return np.asarray(coefficients)


def regularize_gram(equations: NormalEquations) -> Floats:
    """Return the Gram matrices of `equations`, regularized along directions that are orthogonal to the solution.

    Those are the unused columns, and the sum of a category's columns where they cover every row.
    """
    gram = np.nan_to_num(equations.gram, posinf=0, neginf=0)
    diagonal = np.einsum("bii->bi", gram)
    used = diagonal > 0
    column_categories = equations.column_categories
    for category in range(0 if column_categories is None else int(column_categories.max()) + 1):
        columns = np.flatnonzero(column_categories == category)
        if len(columns):
            column_range = slice(columns[0], columns[-1] + 1)
            trace = diagonal[:, column_range].sum(axis=1)
            is_complete = np.abs(gram[:, column_range, column_range].sum(axis=(1, 2))) <= 1e-12 * trace
            direction = used[:, column_range] * np.sqrt(is_complete * trace)[:, None] / len(columns)
            gram[:, column_range, column_range] += direction[:, :, None] * direction[:, None, :]
    diagonal += ~used * np.maximum(diagonal.mean(axis=1, keepdims=True), 1e-300)
    return gram


def invert_gram(gram: Floats, penalty: float, cancellation: Floats) -> Floats:
    """Return the inverse of each `gram + penalty * I`, with NaN where too few digits would be correct.

    `cancellation` is the factor by which centering has amplified each matrix's rounding errors.
    """
    scale = 1 / np.sqrt(np.einsum("bii->bi", gram) + penalty)
    equilibrated = gram * scale[:, :, None]
    equilibrated *= scale[:, None, :]
    np.einsum("bii->bi", equilibrated)[...] = 1 + 4 * EPSILON  # So that a singular matrix does not raise.
    try:
        inverse = np.linalg.inv(equilibrated)
    except np.linalg.LinAlgError:
        return np.full_like(gram, np.nan)
    inflation = np.abs(np.einsum("bii->bi", inverse)).max(axis=1)
    scale[~(inflation * cancellation <= _MAX_VARIANCE_INFLATION)] = np.nan
    inverse *= scale[:, :, None]
    inverse *= scale[:, None, :]
    return np.asarray(inverse)


def compute_gram_root(x: Floats, y: Floats, weights: Floats | None, center: Floats, means: Floats) -> Floats:
    """Return R, with no more rows than columns, such that R'R = Z'Z for the weighted Z = [x, y] - center - means."""
    stacked = np.empty((0, len(center)))
    for rows in split_rows(len(x), x.shape[1], min_row_count=4 * len(center)):
        z = np.column_stack([x[rows], y[rows]]) - center - means
        stacked = np.vstack([stacked, z if weights is None else z * np.sqrt(weights[rows])[:, None]])
        if len(stacked) > len(center):
            stacked = np.asarray(np.linalg.qr(stacked, mode="r"))
    return stacked


def solve_dual(a: Floats, b: Floats, weights: Floats | None, penalties: Floats) -> Floats:
    """Return (penalties, columns) coefficients from `a @ a.T`, for centered `a` with no more rows than columns."""
    kernel = a @ a.T
    # The centered rows sum to zero, and the target is orthogonal to that null direction too.
    direction = np.sqrt(get_weights_or_ones(weights, len(a)))
    kernel += np.outer(direction, direction) * (np.trace(kernel) / len(a) ** 2)
    unused = np.ones(1)
    dual = NormalEquations(kernel[None], b[None], unused, unused, unused, unused, cancellation=np.ones(1))
    return np.asarray(solve_normal_equations(dual, penalties)[0] @ a)


def solve_penalized(a: Floats, b: Floats, penalties: Floats) -> Floats:
    """Return the (penalties, columns) ridge coefficients of `b` on `a`, for positive `penalties`."""
    u, singular, vt = np.linalg.svd(a, full_matrices=False)
    singular[singular <= EPSILON * singular[0]] = 0
    coefficients = (singular * (b @ u) / (singular**2 + penalties[:, None])) @ vt
    is_inaccurate = singular[0] ** 2 > 1e12 * (singular[-1] ** 2 + penalties)
    for index in np.flatnonzero(is_inaccurate & (a.shape[1] <= 2 * len(a) + 100)):
        # QR is insensitive to the columns' scales, unlike the SVD.
        q, r = np.linalg.qr(np.vstack([a, np.sqrt(penalties[index]) * np.eye(a.shape[1])]))
        coefficients[index] = np.linalg.solve(r, b @ q[: len(a)])
    return np.asarray(coefficients)


def solve_unpenalized(
    a: Floats, b: Floats, rounding_errors: Floats, unscale: Callable[[Floats], Floats] | None
) -> tuple[Floats, int]:
    """Return the minimum-norm least-squares coefficients of `b` on `a`, and the rank of `a`.

    `rounding_errors` is each column's rounding error relative to its norm, and sets the rank's tolerance.
    With `unscale`, which maps coefficients to the original units, the norm is minimized in those units.
    """
    norms = np.linalg.norm(a, axis=0)
    norms[norms == 0] = 1
    u, singular, vt = np.linalg.svd(a / norms, full_matrices=unscale is not None)
    tolerance = 32 * EPSILON * singular[0] + np.linalg.norm(vt[: len(singular)] * rounding_errors, axis=1)
    rank = int(np.count_nonzero(np.logical_and.accumulate(singular > tolerance)))
    projection, span = b @ u[:, :rank] / singular[:rank], vt[:rank]
    coefficients = projection @ span / norms
    if 0 < rank < len(norms):
        if unscale is None:
            q, r = np.linalg.qr((span * norms).T)
            coefficients = q @ np.linalg.lstsq(r.T, projection, rcond=1e-300)[0]
        else:
            null_space = vt[rank:] / norms
            coefficients = (
                coefficients
                - np.linalg.lstsq(unscale(null_space).T, unscale(coefficients), rcond=None)[0] @ null_space
            )
        # Remove any change that rounding in the step above made to the fitted values.
        coefficients += (projection - span @ (coefficients * norms)) @ span / norms
    return coefficients, rank


def refine_coefficients(
    coefficients: Floats, x: Floats, y: Floats, weights: Floats | None, center: Floats
) -> Floats:
    """Return full-rank `coefficients`, laid out as in `LinearFit`, after iterative refinement in extended precision."""
    design = np.column_stack([np.ones(len(x)), x.astype(np.longdouble) - center])
    sqrt_weights = np.sqrt(get_weights_or_ones(weights, len(x)))
    norms = np.linalg.norm(design.astype(np.float64), axis=0)
    inverse = np.linalg.inv(np.linalg.qr(design.astype(np.float64) * sqrt_weights[:, None] / norms, mode="r"))
    refined = coefficients.astype(np.longdouble)
    if np.abs(inverse).max() < 1e7:  # Beyond this the steps need not converge.
        for _ in range(3):
            gradient = ((y - design @ refined) * sqrt_weights**2) @ design / norms
            refined += inverse @ (gradient.astype(np.float64) @ inverse) / norms
    return refined
