"""The Matern 3/2 kernel, and its length scales by marginal likelihood."""

import numpy as np

from engine.learners.kernel_ridge.kernels import invert_matrix
from engine.runtime.arrays import Array, Floats

_BATCH_SIZE = 256
_STEP_SIZE = 0.35
_MIN_NOISE = 1e-3


def compute_distances(first: Array, second: Array) -> Array:
    squared_distances = first @ (-2 * second).T
    squared_distances += np.square(first).sum(axis=1)[:, None]
    squared_distances += np.square(second).sum(axis=1)
    return np.asarray(np.sqrt(np.maximum(squared_distances, 0, out=squared_distances), out=squared_distances))


def compute_matern_kernel(first: Array, second: Array) -> Array:
    """Return (1 + d) exp(-d) for the distance d between each row of `first` and each row of `second`."""
    pairwise_distances = compute_distances(first, second)
    values = np.negative(pairwise_distances)
    np.exp(values, out=values)
    pairwise_distances += 1
    values *= pairwise_distances
    return values


def fit_scales(x: Floats, y: Floats, n_steps: int, rng: np.random.Generator) -> tuple[Floats, float]:
    """Return the inverse length scale of each centered column of `x`, and the noise-to-signal variance ratio.

    Each Adam step ascends a Gaussian process's marginal likelihood on a new sample of the rows. A prior shrinks
    the log scales towards their mean.
    """
    total_variance = np.square(x).mean(axis=0).sum() or 1.0
    log_parameters = np.append(np.full(x.shape[1], -np.log(total_variance) / 2), np.log(0.3))
    first_moment, second_moment = np.zeros((2, len(log_parameters)))
    prior_weight = min(_BATCH_SIZE, len(x)) / min(4 * _BATCH_SIZE, len(x))
    for step in range(1, n_steps + 1 if y.any() else 0):
        rows = rng.choice(len(x), min(_BATCH_SIZE, len(x)), replace=False)
        scaled = (x[rows] * np.exp(log_parameters[:-1])).astype(np.float32)
        gradient = _compute_likelihood_gradient(
            scaled, y[rows].astype(np.float32), float(np.exp(log_parameters[-1]))
        )
        gradient[:-1] -= prior_weight * (log_parameters[:-1] - log_parameters[:-1].mean())
        first_moment += 0.4 * (gradient - first_moment)
        second_moment += 0.2 * (gradient**2 - second_moment)
        corrected_second_moment = second_moment / (1 - 0.8**step)
        # Columns whose gradients are far smaller than the rest move less, since theirs are mostly noise.
        direction = (
            first_moment
            / (1 - 0.6**step)
            / np.sqrt(corrected_second_moment + 0.2 * corrected_second_moment[:-1].mean() + 1e-9)
        )
        log_parameters += _STEP_SIZE * (1.5 - step / n_steps) * direction
    return np.exp(log_parameters[:-1]), float(np.exp(log_parameters[-1])) + _MIN_NOISE


def _compute_likelihood_gradient(x: Array, y: Array, noise: float) -> Floats:
    """Return the log likelihood's gradient in each log scale, then log `noise`. Signal variance is profiled out."""
    pairwise_distances = compute_distances(x, x)
    decay = np.exp(-pairwise_distances)
    covariance = decay * (1 + pairwise_distances)
    covariance.flat[:: len(x) + 1] += noise + _MIN_NOISE
    precision = invert_matrix(covariance)
    dual_coefficients = precision @ y
    covariance_gradient = (
        dual_coefficients @ dual_coefficients.T / max(float(np.vdot(dual_coefficients, y)) / len(x), 1e-12)
        - precision
    )
    noise_gradient = noise * np.trace(covariance_gradient) / 2
    covariance_gradient *= decay
    return np.append(
        (x * (covariance_gradient @ x)).sum(axis=0) - covariance_gradient.sum(axis=1) @ np.square(x),
        noise_gradient,
    ).astype(np.float64)
