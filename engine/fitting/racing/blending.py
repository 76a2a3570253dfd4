"""The weights of a blend, from its possible members' out-of-fold errors."""

import numpy as np

from engine.runtime.arrays import Floats

# The strength, in rows, of the prior of equal weights. Few rows cannot distinguish similar members.
_PRIOR_ROW_COUNT = 30
# A smaller member would cost a whole fit, and change the third digit of the loss.
_MIN_WEIGHT = 0.04


def compute_blend_weights(errors: Floats, row_weights: Floats) -> Floats:
    """Return the convex weights that minimise the penalised squared error of (members, rows, outputs) `errors`."""
    flat = (errors * np.sqrt(row_weights)[:, None]).reshape(len(errors), -1)
    gram = flat @ flat.T
    losses = np.diag(gram).copy()
    if losses.min() <= 1e-12 * losses.max():
        return np.asarray(np.eye(len(errors))[losses.argmin()])
    gram = (gram + np.diag(losses) * min(_PRIOR_ROW_COUNT / errors.shape[1], 0.1)) / losses.min()
    weights, members = np.zeros(len(errors)), np.arange(len(errors))
    while True:
        solution = _minimize_on_simplex(gram[np.ix_(members, members)])
        if solution.min() >= _MIN_WEIGHT:
            weights[members] = solution
            return weights
        members = members[solution > solution.min()] if solution.max() > solution.min() else members[1:]


def _minimize_on_simplex(gram: Floats) -> Floats:
    """Return the convex w that minimises w'Gw: the non-negative minimiser of v'Gv - 2 sum(v), normalised."""
    from scipy.optimize import nnls

    lower = np.linalg.cholesky(gram)
    solution = nnls(lower.T, np.linalg.solve(lower, np.ones(len(gram))))[0]
    return np.asarray(solution / solution.sum())
