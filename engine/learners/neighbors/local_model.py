"""Kernel-weighted sums over all training rows, in tiles, and the local mean or local linear fit that they give."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import Target, count_kernel_classes
from engine.features.moments import compute_mean_and_sd
from engine.features.transform import Transform
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.neighbors.gaussian import compute_gaussian_weights
from engine.learners.neighbors.params import LocalParams, compute_default_bandwidth
from engine.learners.neighbors.points import build_row_targets, compute_robust_center
from engine.runtime.arrays import Floats
from engine.runtime.chunks import CACHE_ELEMENT_COUNT, MAX_RETAINED_ELEMENT_COUNT
from engine.runtime.parallel import map_threads

_MAX_CANCELLATION = 1e6
_RIDGE = 1e-10


class FittedLocal(FittedCandidates):
    """Each row of `target_sums` holds a training row's weighted outputs and then its weight."""

    def __init__(
        self, x: Floats, target_sums: Floats, candidates: Sequence[tuple[float, int]], is_classifier: bool
    ) -> None:
        self._x, self._target_sums, self._candidates, self._is_classifier = (
            x,
            target_sums,
            candidates,
            is_classifier,
        )
        self._center = compute_robust_center(x)
        self._centered = x - self._center
        # Its product with (query, 1) is minus half the squared distance, up to a term that all rows share.
        self._extended = np.vstack(
            [self._centered.T, -0.5 * np.einsum("ij,ij->i", self._centered, self._centered)]
        )
        # Subtracting a typical target first keeps a large mean from costing the coefficients precision.
        self._target_center = (
            np.zeros(1) if is_classifier else compute_robust_center(target_sums[:, :1] / target_sums[:, 1:])
        )
        self._targets = np.vstack(
            [target_sums[:, :-1].T - self._target_center[:, None] * target_sums[:, -1], target_sums[:, -1]]
        )
        self._variances = (
            compute_mean_and_sd(x, None)[1] ** 2 if any(order for _, order in candidates) else np.empty(0)
        )

    @classmethod
    def fit(cls, train: TrainingSet, candidates: Sequence[LocalParams]) -> Self:
        n_rows, n_columns = train.x.shape
        is_automatic = any(params.bandwidth == "auto" for params in candidates)
        variance = float((compute_mean_and_sd(train.x, train.weights)[1] ** 2).sum()) if is_automatic else 0.0
        settings = [
            (
                compute_default_bandwidth(n_rows, n_columns, variance, p.order)
                if p.bandwidth == "auto"
                else p.bandwidth,
                p.order,
            )
            for p in candidates
        ]
        target_sums = build_row_targets(train.y, train.weights, train.target)[:, :-1]
        return cls(train.x, target_sums, settings, count_kernel_classes(train.target) > 0)

    @classmethod
    def from_state(cls, params: LocalParams, state: State) -> Self:
        settings = [(float(state["bandwidth"]), params.order)]
        return cls(state["x"], state["ballots"], settings, bool(state["classifies"]))

    def to_state(self, index: int) -> State:
        bandwidth, is_classifier = np.array(self._candidates[index][0]), np.array(self._is_classifier)
        return {
            "x": self._x,
            "ballots": self._target_sums,
            "bandwidth": bandwidth,
            "classifies": is_classifier,
        }

    def describe(self, index: int, transform: Transform, target: Target) -> dict[str, Any]:
        return {"bandwidth": self._candidates[index][0]}

    def predict(self, x: Floats) -> Predictions:
        out = np.empty((len(self._candidates), len(x), len(self._targets) - 1))
        n_sums = sum(self._count_terms(order) for _, order in self._candidates)
        chunk_row_count = max(
            min(MAX_RETAINED_ELEMENT_COUNT // 2 // n_sums, 512 if len(self._variances) else 64), 8
        )
        map_threads(
            partial(self._predict_block, x, out),
            (slice(start, start + chunk_row_count) for start in range(0, len(x), chunk_row_count)),
        )
        if not self._is_classifier:
            return Predictions(out + self._target_center)
        out.clip(0, None, out=out)  # Linear fits to class indicators sum to 1, but may be negative.
        return Predictions.from_probabilities(out / out.sum(axis=2, keepdims=True))

    def _predict_block(self, x: Floats, out: Floats, rows: slice) -> None:
        queries = x[rows] - self._center
        for index, sums in enumerate(self._compute_kernel_sums(x[rows], queries)):
            bandwidth, order = self._candidates[index]
            means = sums / sums[:, len(self._targets) - 1, None]
            out[index, rows] = (
                self._predict_local_linear(means, queries, bandwidth) if order else means[:, : out.shape[2]]
            )

    def _count_terms(self, order: int) -> int:
        n_columns, n_targets = len(self._center), len(self._targets)
        return n_targets + order * (n_columns * n_targets + n_columns * (n_columns + 1) // 2)

    def _build_terms(self, rows: slice) -> Floats:
        """Return (terms, rows): the targets; for order 1 also their products with each column, and column pairs."""
        targets, columns = self._targets[:, rows], self._extended[:-1, rows]
        if not len(self._variances):
            return targets
        terms = np.empty((self._count_terms(1), targets.shape[1]))
        terms[: len(targets)] = targets
        end = len(targets) * (1 + len(columns))
        np.multiply(
            targets[:, None], columns, out=terms[len(targets) : end].reshape(len(targets), *columns.shape)
        )
        weighted = terms[end - len(columns) : end]
        for first, column in enumerate(columns):
            np.multiply(column, weighted[first:], out=terms[end : end + len(columns) - first])
            end += len(columns) - first
        return terms

    def _compute_kernel_sums(self, x: Floats, queries: Floats) -> list[Floats]:
        """Return (queries, terms) sums for each candidate, with weights relative to the nearest row's."""
        n_rows = len(self._x)
        tile_row_count = min(
            max(CACHE_ELEMENT_COUNT // len(x), 64),
            max(MAX_RETAINED_ELEMENT_COUNT // 2 // self._count_terms(len(self._variances) > 0), 16),
        )
        extended = np.column_stack([queries, np.ones(len(x))])
        min_bandwidth = min(bandwidth for bandwidth, _ in self._candidates)
        can_use_products = (
            np.einsum("ij,ij->i", queries, queries).max() < _MAX_CANCELLATION * min_bandwidth**2
        )
        sums = [np.zeros((len(x), self._count_terms(order))) for _, order in self._candidates]
        max_similarity = np.full(len(x), -np.inf)
        for start in range(0, n_rows, tile_row_count):
            rows = slice(start, start + tile_row_count)
            similarity = (
                extended @ self._extended[:, rows]
                if can_use_products
                else _compute_similarity(x, self._x[rows])
            )
            previous, max_similarity = max_similarity, np.maximum(max_similarity, similarity.max(axis=1))
            terms, weights = self._build_terms(rows), np.empty_like(similarity)
            increased_rows = np.flatnonzero(previous < max_similarity) if start else np.empty(0, np.intp)
            for (bandwidth, _), total in zip(self._candidates, sums, strict=True):
                compute_gaussian_weights(similarity, max_similarity, bandwidth**-2, weights)
                total[increased_rows] *= np.exp(
                    (previous[increased_rows] - max_similarity[increased_rows]) * bandwidth**-2
                )[:, None]
                total += weights @ terms[: total.shape[1]].T
        return sums

    def _predict_local_linear(self, means: Floats, queries: Floats, bandwidth: float) -> Floats:
        """Return each query's weighted least-squares prediction, from the local `means` of the terms."""
        (n_queries, n_columns), n_targets = queries.shape, len(self._targets)
        end = n_targets * (1 + n_columns)
        products = means[:, n_targets:end].reshape(n_queries, n_targets, n_columns)
        targets, local_centers = means[:, : n_targets - 1], products[:, -1]
        upper, diagonal = np.triu_indices(n_columns), np.arange(n_columns)
        term_indices = np.empty((n_columns, n_columns), np.intp)
        term_indices[upper] = term_indices[upper[::-1]] = end + np.arange(len(upper[0]))
        gram = means[:, term_indices]
        # The ridge term affects the fit only along directions in which the nearby rows do not vary.
        min_variances = np.where(self._variances > 0, np.minimum(self._variances, bandwidth**2), 1.0)
        ridge = _RIDGE * (gram[:, diagonal, diagonal] + min_variances)
        gram -= local_centers[:, :, None] * local_centers[:, None]
        gram[:, diagonal, diagonal] += ridge
        covariances = products[:, :-1] - targets[:, :, None] * local_centers[:, None]
        leverage = np.linalg.solve(gram, (queries - local_centers)[:, :, None])
        return np.asarray(targets + (covariances @ leverage)[:, :, 0])


def _compute_similarity(queries: Floats, x: Floats) -> Floats:
    """Return minus half the squared distances, from differences: matrix products cancel over many bandwidths."""
    from scipy.spatial.distance import cdist

    return np.asarray(-0.5 * cdist(queries, x, "sqeuclidean"))
