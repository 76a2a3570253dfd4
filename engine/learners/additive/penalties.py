"""Empirical Bayes penalties for the terms of an additive model.

A term is a numeric feature's linear part, its splines, a category's levels, one calendar part, or a text's words. Its
coefficients share one prior variance, and its penalty is the noise variance divided by that. Classification uses least
squares on the class indicators, whose coefficients are those of the log odds times the residual variance.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from engine.features.encoders.splines import SplineEncoder
from engine.features.encoders.tf_idf import TfIdfEncoder
from engine.features.transform import Transform
from engine.learners.conjugate_gradient.objective import Objective
from engine.learners.conjugate_gradient.solver import CenteredColumns, factorize_penalized_gram
from engine.runtime.arrays import Floats, Ints

_LINEAR_TERM, _SPLINE_TERM, _LEVEL_TERM = range(3)
# The prior total variance of each term type, and of the noise, for a target of unit variance.
_PRIOR_VARIANCES, _PRIOR_NOISE_VARIANCE = np.array([0.25, 0.025, 0.25]), 0.5
_ITERATION_COUNT = 5
_PRIOR_DEGREES_OF_FREEDOM = 4.0
"""The weight of a term type's typical variance in each term's estimate, in degrees of freedom."""
_PENALTY_INFLATION = 2.0
"""Variances that are fitted to the training rows overfit, so the dense penalties are multiplied by this."""
_PROBE_COUNT = 3
# Bounds on the fraction of the residual variance that a sparse term is taken to explain.
_MIN_FRACTION, _MAX_LEVEL_FRACTION, _MAX_WORD_FRACTION = 1e-3, 0.98, 0.7


def learn_penalties(
    columns: CenteredColumns, objective: Objective, transform: Transform
) -> tuple[Floats, float]:
    """Return each column's penalty, after a zero for the intercept, and the residual variance of the dense fit."""
    targets = (objective.targets - objective.target_means[:, None]) / np.sqrt(objective.variance)
    ratios, coefficients, noise_variance = _estimate_dense_ratios(columns, targets, transform)
    penalty_blocks, start = [np.zeros(1), _PENALTY_INFLATION * ratios], 0
    if transform.sparse_encoders.encoders:
        targets = targets - coefficients @ columns.x.dense.T
    for encoder in transform.sparse_encoders.encoders:
        column_count = len(encoder.source_features)
        block, start = columns.x.sparse[:, start : start + column_count], start + column_count
        max_fraction = _MAX_WORD_FRACTION if isinstance(encoder, TfIdfEncoder) else _MAX_LEVEL_FRACTION
        fraction = np.clip(
            _estimate_sparse_variance(block, targets, objective.weights) / noise_variance,
            _MIN_FRACTION,
            max_fraction,
        )
        penalty_blocks.append(np.full(column_count, 1 / fraction - 1))
    variance = min(noise_variance, 1) * objective.variance
    return np.concatenate(penalty_blocks) * objective.estimate_row_hessian(variance), variance


def _assign_terms(transform: Transform) -> tuple[Ints, Ints]:
    """Return the term index of each dense column of `transform`, and the type of each term."""
    encoded, polynomial_term_count = transform.dense_encoders, transform.n_terms
    encoder_term_types = [
        np.where(encoder.orders > 0, _SPLINE_TERM, _LINEAR_TERM)
        if isinstance(encoder, SplineEncoder)
        else np.full(len(encoder.source_features), _LINEAR_TERM if encoder.is_scaled else _LEVEL_TERM)
        for encoder in encoded.encoders
    ]
    categories = transform.category_of_column[transform.n_numeric_columns :]
    encoded_term_types = np.concatenate([encoded.selected_columns[:0], *encoder_term_types])[
        encoded.selected_columns
    ]
    term_types = np.concatenate(
        [
            np.full(polynomial_term_count, _LINEAR_TERM),
            encoded_term_types,
            np.full(len(categories), _LEVEL_TERM),
        ]
    )
    owners = np.concatenate(
        [np.full(polynomial_term_count, -1), encoded.encoder_indices, np.full(len(categories), -2)]
    )
    sources = np.concatenate([np.arange(polynomial_term_count), encoded.source_features, categories])
    is_first = np.diff([term_types, owners, sources], prepend=-3).any(axis=0)
    return np.cumsum(is_first) - 1, term_types[is_first]


def _estimate_dense_ratios(
    columns: CenteredColumns, targets: Floats, transform: Transform
) -> tuple[Floats, Floats, float]:
    """Return each column's noise-to-prior variance ratio, the coefficients and the noise, by MacKay's updates."""
    n_rows, coefficients = len(columns.x), np.zeros((len(targets), columns.n_dense - 1))
    if not transform.n_columns:
        return np.ones(1), coefficients, 1.0
    terms, term_types = _assign_terms(transform)
    prior_variances, noise_variance = _PRIOR_VARIANCES / max(len(term_types), 5), _PRIOR_NOISE_VARIANCE
    variances, counts = prior_variances[term_types], np.bincount(term_types, minlength=len(prior_variances))
    if columns.gram is None:
        return noise_variance / variances[terms], coefficients, noise_variance
    sums = columns.multiply_transposed(targets * columns.weights)[:, 1 : columns.n_dense]
    for _ in range(_ITERATION_COUNT):
        ratios = noise_variance / variances[terms]
        coefficients, degrees_of_freedom = _solve_ridge(columns.gram, ratios, sums)
        squared_error = max(n_rows - np.vdot(coefficients, sums + coefficients * ratios) / len(targets), 0)
        noise_variance = (squared_error + 1) / max(n_rows - degrees_of_freedom.sum(), 1)
        squares, degrees_of_freedom = (
            np.bincount(terms, np.square(coefficients).mean(axis=0)),
            np.bincount(terms, degrees_of_freedom),
        )
        typical_variances = (np.bincount(term_types, squares, len(prior_variances)) + prior_variances) / (
            np.bincount(term_types, degrees_of_freedom, len(prior_variances)) + 1
        )
        # A geometric mean, so that a few strong terms do not inflate the variance of many irrelevant ones.
        for _ in range(_ITERATION_COUNT):
            variances = (squares + _PRIOR_DEGREES_OF_FREEDOM * typical_variances[term_types]) / (
                degrees_of_freedom + _PRIOR_DEGREES_OF_FREEDOM
            )
            typical_variances = np.exp(
                (np.bincount(term_types, np.log(variances), len(prior_variances)) + np.log(prior_variances))
                / (counts + 1)
            )
    return noise_variance / variances[terms], coefficients, noise_variance


def _solve_ridge(gram: Floats, penalties: Floats, sums: Floats) -> tuple[Floats, Floats]:
    """Return the (outputs, columns) ridge coefficients, and each column's degrees of freedom."""
    inverse = lapack.dtrtri(factorize_penalized_gram(gram, penalties), lower=True, overwrite_c=True)[0]
    return sums @ inverse.T @ inverse, np.maximum(1 - penalties * np.einsum("ij,ij->j", inverse, inverse), 0)


def _estimate_sparse_variance(block: Any, residuals: Floats, weights: Floats) -> float:
    """Return the method-of-moments variance of the coefficients of the sparse columns `block`.

    Rows that share a column have correlated `residuals`. This compares that covariance with the one that random
    coefficients of unit variance would cause.
    """
    signs = np.random.default_rng(0).choice([-1.0, 1.0], size=(block.shape[1], _PROBE_COUNT))
    rows = np.hstack([residuals.T, block @ signs])
    rows = (rows - weights @ rows / len(rows)) * weights[:, None]
    squares = block.power(2)
    column_weights = 1 / np.maximum(squares.T @ weights, 1)
    covariances = column_weights @ np.square(block.T @ rows) - (squares @ column_weights) @ np.square(rows)
    observed, expected = covariances[:-_PROBE_COUNT].mean(), covariances[-_PROBE_COUNT:].mean()
    return float(observed / expected) if expected > 0 else 0.0
