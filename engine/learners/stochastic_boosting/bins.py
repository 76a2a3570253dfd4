"""Converts encoded columns to one-byte bin indices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from engine.learners.stochastic_boosting.kernels import N_BINS, assign_bins, compute_bin_edges
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.stored_keys import Key, load_fields

_MAX_EDGE_SAMPLE_SIZE = 2**15
_MAX_ORDERING_COUNT = 3
_PRIOR_ROW_COUNT = 5
_TIE_TOLERANCE = 1e-10
"""Level scores that differ by less than this are tied. The targets are of order one."""


@dataclass(frozen=True, eq=False)
class Binning:
    """Numeric columns come first. Each category follows, once for each ordering of its levels."""

    edges: Annotated[Floats, Key("edges")]
    """(numeric columns, 255), padded with infinity. A value's bin is the count of edges below it."""
    source_columns: Annotated[Ints, Key("sources")]
    """The source column of each level ordering."""
    level_bins: Annotated[Array, Key("level_bins")]
    """(orderings, 256): the bin of each level, indexed by code + 1 so that index 0 is an unseen level."""

    @classmethod
    def fit(cls, x: Floats, numeric_count: int, targets: Floats, weights: Floats) -> Self:
        sorted_columns = x[:: len(x) // _MAX_EDGE_SAMPLE_SIZE + 1, :numeric_count].T.copy()
        sorted_columns.sort(axis=1)
        residuals = (targets - weights @ targets / len(x)) * weights[:, None]
        orderings = [
            (column, ordering)
            for column in range(numeric_count, x.shape[1])
            for ordering in _compute_level_orderings(x[:, column].astype(np.intp) + 1, residuals, weights)
        ]
        source_columns = np.array([column for column, _ in orderings], np.intp)
        level_bins = np.array([ordering for _, ordering in orderings], np.uint8).reshape(-1, N_BINS)
        return cls(compute_bin_edges(sorted_columns), source_columns, level_bins)

    @property
    def n_bins(self) -> Ints:
        return np.append(
            np.isfinite(self.edges).sum(axis=1) + 1, self.level_bins.max(axis=1, initial=0) + np.intp(1)
        )

    def transform(self, x: Floats) -> Array:
        """Return the (binned columns, rows) bin indices of `x`."""
        return assign_bins(
            np.require(x, np.float64, ["C", "W"]), self.edges, self.source_columns, self.level_bins
        )

    @classmethod
    def restore(cls, state: Mapping[str, Array]) -> Self:
        return cls(**load_fields(cls, state))


def _compute_level_orderings(codes: Ints, residuals: Floats, weights: Floats) -> list[Ints]:
    """Return orderings of the levels in `codes` by their shrunken mean of `residuals`, as each level's bin.

    With more than two classes, there is one ordering per leading principal component of those means.
    """
    level_weights = np.bincount(codes, weights)
    observed_levels = np.flatnonzero(level_weights)
    means = (
        np.array([np.bincount(codes, column) for column in residuals.T]).T
        / (level_weights + _PRIOR_ROW_COUNT)[:, None]
    )
    if means.shape[1] > 1:
        component_count = max(min(_MAX_ORDERING_COUNT, means.shape[1] - 1, len(observed_levels) - 1), 1)
        means = means @ _compute_principal_axes(means * np.sqrt(level_weights)[:, None], component_count).T
    return [_rank_levels(scores, observed_levels) for scores in means[observed_levels].T]


def _compute_principal_axes(matrix: Floats, count: int) -> Floats:
    """Return the `count` leading right singular vectors of `matrix`, as rows, perturbed if they are ambiguous."""
    _, singular_values, axes = np.linalg.svd(matrix, full_matrices=False)
    if (-np.diff(singular_values)[:count] < _TIE_TOLERANCE).any():
        # Rounding error would choose the axes of equal singular values. Unequal column scales break the tie.
        scales = np.geomspace(1, 1.1, matrix.shape[1])
        axes = np.linalg.svd(matrix * scales, full_matrices=False)[2] * scales
        axes *= np.sign(axes @ scales)[:, None]
    return np.asarray(axes[:count])


def _rank_levels(scores: Floats, observed_levels: Ints) -> Ints:
    """Return the bin of every level: the rank of its score, for the `observed_levels` that have `scores`.

    Tied levels are ranked by their code, because rounding error, which varies between CPUs, must not order them.
    They keep separate bins, since they can still interact with other columns.
    """
    order = np.argsort(scores)
    sorted_scores = scores[order]
    tie_groups = np.cumsum(np.diff(sorted_scores, prepend=-np.inf) > _TIE_TOLERANCE)
    # An unobserved level has a score of zero, and shares the bin of the next observed level.
    bins = np.full(N_BINS, np.count_nonzero(sorted_scores[:-1] < -_TIE_TOLERANCE))
    bins[observed_levels[order[np.lexsort((order, tie_groups))]]] = np.arange(len(order))
    return bins
