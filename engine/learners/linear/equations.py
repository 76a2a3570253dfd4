"""Least-squares problems as centred cross products."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from engine.features.moments import compute_column_means, is_constant
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.chunks import sum_chunks


def compute_cross_products(z: Floats, weights: Floats | None) -> Floats:
    """Return the weighted cross products of the columns of `z`, which is overwritten."""
    if weights is not None:
        z *= np.sqrt(weights)[:, None]
    return np.asarray(z.T @ z)


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """A batch of problems. Sums are centred, with weights of mean one. An unused column is all zeros."""

    gram: Floats
    """(batch, columns, columns)."""
    moment: Floats
    """(batch, columns): X'y, the columns' products with the target."""
    total_sum_of_squares: Floats
    """The target's sum of squares."""
    n_rows: Floats
    center: Floats
    """(columns + 1,): the point, target last, about which the sums were taken."""
    means: Floats
    """(batch, columns + 1), measured from `center`."""
    cancellation: Floats
    """The factor by which centering has amplified the sums' rounding errors."""
    column_categories: Ints | None = None
    """For each column, its category or -1."""

    @classmethod
    def from_products(
        cls, products: Floats, n_rows: Floats, center: Floats, unused: Bools, magnitudes: Floats | None = None
    ) -> Self:
        """Return the equations for `products`, the weighted cross products of [1, x - center, y - center].

        `magnitudes` are the sums of squares that set their rounding errors. The default is their diagonal.
        """
        weight = products[:, 0, 0]
        means = products[:, 0, 1:] / weight[:, None]
        centered = products[:, 1:, 1:] - means[:, :, None] * products[:, None, 0, 1:]
        squares = np.einsum("bii->bi", centered)
        magnitudes = np.einsum("bii->bi", products) if magnitudes is None else magnitudes
        sd = np.sqrt(np.maximum(np.maximum(squares, 1e-14 * magnitudes[:, 1:]), 0) / weight[:, None])
        used = ~is_constant(sd, center + means)
        used[:, :-1] &= ~unused
        amplification = np.where(used, magnitudes[:, 1:] / np.maximum(squares, 0), 1)
        cancellation = np.maximum(amplification.max(axis=1), magnitudes[:, 0] / weight)
        factor = used * np.sqrt(n_rows / weight)[:, None]
        centered *= factor[:, :, None]
        centered *= factor[:, None, :]
        gram, moment = np.ascontiguousarray(centered[:, :-1, :-1]), np.ascontiguousarray(centered[:, :-1, -1])
        return cls(gram, moment, centered[:, -1, -1].copy(), n_rows, center, means, cancellation)

    @classmethod
    def from_rows(cls, x: Floats, y: Floats, weights: Floats | None) -> Self:
        center = np.append(compute_column_means(x, weights), compute_column_means(y, weights))
        # A column that is constant must come out as exact zeros, which its rounded mean would not give.
        first = np.append(x[0], y[0])
        center = np.where(np.abs(center - first) <= 1e-11 * np.abs(first), first, center)

        def compute_chunk_products(rows: slice) -> Floats:
            z = np.empty((len(y[rows]), len(center) + 1))
            z[:, 0], z[:, -1] = 1, y[rows] - center[-1]
            np.subtract(x[rows], center[:-1], out=z[:, 1:-1])
            return compute_cross_products(z, None if weights is None else weights[rows])

        products = sum_chunks(compute_chunk_products, len(x), x.shape[1], min_row_count=512)
        return cls.from_products(
            products[None], np.array([float(len(x))]), center, np.zeros(x.shape[1], bool)
        )

    def standardize_columns(self, numeric_count: int) -> tuple[Self, Floats]:
        """Return the equations with the first `numeric_count` columns at unit SD, and the (batch, columns) factors."""
        squares = np.einsum("bii->bi", self.gram)
        factor = np.where(squares > 0, np.sqrt(self.n_rows[:, None] / squares), 0)
        factor[:, numeric_count:] = 1
        gram = self.gram * factor[:, :, None]
        gram *= factor[:, None, :]
        return replace(self, gram=gram, moment=self.moment * factor), factor

    def compute_intercepts(self, coefficients: Floats) -> Floats:
        """Return the (batch, candidates) predictions at `center`, minus the target's center."""
        return np.asarray(self.means[:, -1:] - np.einsum("bcp,bp->bc", coefficients, self.means[:, :-1]))
