"""The initial estimator of boosting. Trees alone need many rounds and rows to approximate a linear trend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from engine.learners.losses import Loss
from engine.learners.output_head import OutputHead
from engine.learners.stochastic_boosting.kernels import N_BINS, add_bin_values, sum_by_bin
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import split_rows
from engine.runtime.stored_keys import Key, load_fields

MAX_ADDITIVE_FIT_ROW_COUNT = 20_000
_MAX_TERM_COUNT = 240
_MAX_COSINE_FREQUENCY = 6
_PENALTIES = np.geomspace(1, 1e4, 9)
# The additive fit is shrunk, because the trees correct underfitting more easily than overfitting.
_SHRINKAGE = 0.8


@dataclass(frozen=True, eq=False)
class InitialEstimator:
    """A row's raw prediction is `intercepts` plus, for each of `columns`, the entry of `table` at the row's bin."""

    intercepts: Annotated[Floats, Key("intercepts")]
    columns: Annotated[Array, Key("columns")]
    table: Annotated[Floats, Key("table")]
    """(columns, 256, outputs)."""

    @classmethod
    def fit_constant(cls, loss: Loss, targets: Floats, weights: Floats, offset: Floats | None) -> Self:
        intercepts = loss.fit_intercept(targets.T, weights, None if offset is None else offset.T)
        return cls(intercepts, np.empty(0, np.intp), np.empty((0, N_BINS, len(intercepts))))

    def fit_additive_terms(
        self,
        head: OutputHead,
        targets: Floats,
        weights: Floats,
        offset: Floats | None,
        bins: Array,
        numeric_features: Floats,
    ) -> InitialEstimator:
        """Return this constant estimator plus a ridge regression on smooth basis functions of each column's `bins`.

        The rows must be in random order.
        """
        targets, weights, bins = (
            targets[:MAX_ADDITIVE_FIT_ROW_COUNT],
            weights[:MAX_ADDITIVE_FIT_ROW_COUNT],
            bins[:, :MAX_ADDITIVE_FIT_ROW_COUNT].copy(),
        )
        offset = None if offset is None else offset[:MAX_ADDITIVE_FIT_ROW_COUNT]
        response = self._compute_working_response(head, targets, offset)
        response = response - weights @ response / weights.sum()
        numeric_features = numeric_features[:MAX_ADDITIVE_FIT_ROW_COUNT]
        columns = _select_columns(bins, numeric_features, response, weights)
        basis = _compute_basis_and_sums(columns, bins, numeric_features, response, weights)[0]
        basis = basis[..., : _MAX_TERM_COUNT // len(columns)]
        is_used = np.asarray(basis.any(axis=1))
        if not is_used.any():
            return self
        design = np.hstack(
            [
                column_basis[:, is_term_used][bins[column]]
                for column, column_basis, is_term_used in zip(columns, basis, is_used, strict=True)
            ]
        )
        coefficients = np.zeros((*is_used.shape, response.shape[1]))
        coefficients[is_used] = _fit_ridge(design, response, weights)
        scale, intercepts = head.fit_scaling(design @ coefficients[is_used], targets, weights, offset)
        intercepts = self.intercepts + _SHRINKAGE * (intercepts - self.intercepts)
        return InitialEstimator(intercepts, columns, _SHRINKAGE * scale * (basis @ coefficients))

    def _compute_working_response(self, head: OutputHead, targets: Floats, offset: Floats | None) -> Floats:
        """Return the response of the ridge regression: `targets` without the effect of `offset`."""
        if offset is not None:
            means = head.compute_means(self.intercepts + offset)
            targets = targets / means if head.is_log else targets - means
        return np.log(targets + 0.05) if head.is_log else targets

    def predict_raw(self, bins: Array) -> Floats:
        """Return the (rows, outputs) raw predictions for `bins`."""
        raw_predictions = np.tile(self.intercepts, (bins.shape[1], 1))
        add_bin_values(bins, self.columns, self.table, raw_predictions)
        return raw_predictions

    @classmethod
    def restore(cls, state: Mapping[str, Array]) -> Self:
        return cls(**load_fields(cls, state))


def _select_columns(bins: Array, numeric_features: Floats, response: Floats, weights: Floats) -> Ints:
    """Return the columns most correlated with `response`, in ascending order.

    They are scored in chunks, because a column's basis can need far more memory than its rows.
    """
    columns, scores = np.arange(len(bins)), []
    if len(columns) <= _MAX_TERM_COUNT // 2:
        return columns
    for chunk in split_rows(len(columns), N_BINS * (_MAX_COSINE_FREQUENCY + response.shape[1])):
        basis, sums = _compute_basis_and_sums(columns[chunk], bins, numeric_features, response, weights)
        scores.append(np.square(np.einsum("cbt,cbs->cts", basis[..., :2], sums)).sum(axis=(1, 2)))
    return np.sort(np.argsort(-np.concatenate(scores), kind="stable")[: _MAX_TERM_COUNT // 2])


def _compute_basis_and_sums(
    columns: Ints, bins: Array, numeric_features: Floats, response: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the basis functions of the ascending `columns`, and each bin's weighted sums of `response`."""
    selected_features = numeric_features.take(columns[columns < numeric_features.shape[1]], axis=1)
    counts, sums = sum_by_bin(bins[columns], weights, response, selected_features)
    return _build_basis(counts, sums[..., -1]), sums[..., :-1]


def _build_basis(counts: Floats, value_sums: Floats) -> Floats:
    """Return a centered (columns, bins, terms) basis: each bin's rank, its mean, and damped cosines of its rank."""
    fractions = counts / counts.sum(axis=1, keepdims=True)
    ranks = fractions.cumsum(axis=1) - fractions / 2
    # An empty bin takes the value of the preceding one.
    nonempty_bins = np.maximum.accumulate(np.where(counts > 0, np.arange(N_BINS), 0), axis=1)
    values = np.take_along_axis(value_sums / np.where(counts > 0, counts, 1), nonempty_bins, axis=1)
    values /= np.maximum(np.abs(values).max(axis=1, keepdims=True), 1e-300)
    frequencies = np.arange(2, _MAX_COSINE_FREQUENCY + 1)
    basis = np.dstack([ranks, values, np.cos(np.pi * ranks[..., None] * frequencies)])
    basis -= fractions[:, None] @ basis
    sds = np.sqrt(fractions[:, None] @ np.square(basis))
    # A column with k bins has at most k - 1 independent basis functions.
    is_useful = (sds > 1e-9) & (
        np.arange(basis.shape[2]) < np.count_nonzero(counts, axis=1)[:, None, None] - 1
    )
    term_scales = np.append([1.0, 1.0], frequencies**-1.5)
    return np.asarray(np.where(is_useful, basis / np.maximum(sds, 1e-9), 0).clip(-8, 8) * term_scales)


def _fit_ridge(design: Floats, response: Floats, weights: Floats) -> Floats:
    """Return the ridge coefficients of `response` on `design`, with the penalty chosen by generalized CV."""
    sqrt_weights = np.sqrt(weights)[:, None]
    design, response = design * sqrt_weights, response * sqrt_weights
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
    projected = eigenvectors.T @ (design.T @ response)
    inverses = 1 / (eigenvalues + _PENALTIES[:, None])
    explained = (2 * inverses - eigenvalues * inverses**2) @ np.square(projected).sum(axis=1)
    degrees_of_freedom = np.maximum(len(design) - 1 - 1.4 * inverses @ eigenvalues, 1e-3)
    best_index = np.argmin((np.square(response).sum() - explained) / degrees_of_freedom**2)
    return np.asarray(eigenvectors @ (projected * inverses[best_index, :, None]))
