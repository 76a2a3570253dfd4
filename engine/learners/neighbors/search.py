"""Exact nearest-neighbor search: by a k-d tree where it prunes most points, else by prefiltered brute force."""

import math

import numpy as np

from engine.learners.neighbors import kernels
from engine.learners.neighbors.kd_tree import KdTree
from engine.learners.neighbors.points import compute_robust_center
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.chunks import split_rows
from engine.runtime.memo import Memo

_TILE_POINTS = 4096
_TILE_QUERIES = 48
_ALWAYS_TREE_COLUMN_COUNT = 4
_MIN_TREE_POINTS = 4000
_MIN_TREE_QUERIES = 400
_MAX_TREE_COLUMNS = 256
_PROBE_COUNT = 24


def find_distinct_rows(x: Floats) -> tuple[Floats, Ints]:
    """Return the distinct rows of `x`, and the index among them of each row."""
    x = np.require(x, np.float64, ["C", "W"])
    point_indices, first_rows = np.empty(len(x), np.intp), np.empty(len(x), np.intp)
    table = np.full(1 << (2 * len(x)).bit_length(), -1, np.int32)
    n_points = kernels.index_distinct_rows(x.view(np.uint64), table, point_indices, first_rows)
    return (x if n_points == len(x) else x[first_rows[:n_points]]), point_indices


class NeighborSearch:
    """Finds the points nearest to each query. It is thread-safe."""

    def __init__(self, points: Floats) -> None:
        self._points = points
        self._memo = Memo()

    def find_nearest(self, queries: Floats, neighbor_count: int) -> tuple[Ints, Floats]:
        """Return the nearest points and their ascending squared distances, both (queries, neighbor_count)."""
        n_points, n_columns = self._points.shape
        if neighbor_count**2 > n_points * (50 + 2 * n_columns):  # Insertion would cost more than a full sort.
            return _find_nearest_by_sorting(self._points, queries, neighbor_count)
        return (
            self._tree if self._should_use_tree(len(queries), neighbor_count) else self._brute_force
        ).find_nearest(queries, neighbor_count)

    def order_queries(self, queries: Floats, neighbor_count: int) -> Ints:
        """Return an order of `queries` in which consecutive queries reuse the cached parts of the tree."""
        return (
            KdTree(queries).order
            if self._should_use_tree(len(queries), neighbor_count)
            else np.arange(len(queries))
        )

    @property
    def _brute_force(self) -> _BruteForceSearch:
        return self._memo.get("scan", lambda: _BruteForceSearch(self._points))

    @property
    def _tree(self) -> KdTree:
        return self._memo.get("tree", lambda: KdTree(self._points))

    def _should_use_tree(self, n_queries: int, neighbor_count: int) -> bool:
        n_points, n_columns = self._points.shape
        if n_columns <= _ALWAYS_TREE_COLUMN_COUNT:
            return True
        if n_points < _MIN_TREE_POINTS or n_queries < _MIN_TREE_QUERIES or n_columns > _MAX_TREE_COLUMNS:
            return False
        # In nanoseconds, fitted to measurements. Both methods find the same points.
        scan_nanoseconds, visit_nanoseconds = n_points * (0.22 + 0.016 * n_columns), 20 + 4 * n_columns
        probes = np.ascontiguousarray(self._points[:: n_points // _PROBE_COUNT][:_PROBE_COUNT])
        return self._memo.get(
            neighbor_count,
            lambda: self._tree.is_within_visit_limit(
                probes, neighbor_count, int(_PROBE_COUNT * scan_nanoseconds / visit_nanoseconds)
            ),
        )


def _find_nearest_by_sorting(points: Floats, queries: Floats, neighbor_count: int) -> tuple[Ints, Floats]:
    from scipy.spatial.distance import cdist

    neighbor_indices, squared_distances = (
        np.empty((len(queries), neighbor_count), np.intp),
        np.empty((len(queries), neighbor_count)),
    )
    for rows in split_rows(len(queries), len(points), min_row_count=1):
        all_distances = cdist(queries[rows], points, "sqeuclidean")
        neighbor_indices[rows] = np.argsort(all_distances, axis=1)[:, :neighbor_count]
        squared_distances[rows] = np.take_along_axis(all_distances, neighbor_indices[rows], axis=1)
    return neighbor_indices, squared_distances


class _BruteForceSearch:
    """Single-precision matrix products prefilter all points; exact distances are computed for those that pass."""

    def __init__(self, points: Floats) -> None:
        self._points, self._center = points, compute_robust_center(points)
        n_points, n_columns = points.shape
        self._tolerance = (n_columns + 8) * 2.0**-23
        spread = max(points.max() - self._center.min(), self._center.max() - points.min())
        self._scale = math.ldexp(1.0, -min(max(math.frexp(spread)[1], -500), 500))
        self._extended = np.empty((n_points, n_columns + 1), np.float32)
        for rows in split_rows(n_points, n_columns):
            centered, norms = self._center_and_scale(points[rows])
            self._extended[rows, :-1], self._extended[rows, -1] = centered, (1 - self._tolerance) * norms

    def _center_and_scale(self, x: Floats) -> tuple[Floats, Floats]:
        centered = x - self._center
        centered *= self._scale
        return centered, np.einsum("ij,ij->i", centered, centered)

    def find_nearest(self, queries: Floats, neighbor_count: int) -> tuple[Ints, Floats]:
        n_points, n_columns = self._points.shape
        centered, norms = self._center_and_scale(queries)
        is_beyond_single_precision = ~(norms < 1e30)
        centered[is_beyond_single_precision], norms[is_beyond_single_precision] = 0, np.inf
        extended = np.ones((len(queries), n_columns + 1), np.float32)
        np.multiply(centered, -2, out=extended[:, :-1], casting="same_kind")

        neighbor_indices, squared_distances = (
            np.zeros((len(queries), neighbor_count), np.intp),
            np.full((len(queries), neighbor_count), np.inf),
        )
        minima = np.empty(128 * math.ceil(neighbor_count / 16), np.float32)
        prefilter = kernels.DistancePrefilter(self._points, self._tolerance, self._scale**-2, minima)
        tile_point_count = min(max(_TILE_POINTS, 2 * len(minima)), n_points)
        tile_query_count = max(_TILE_QUERIES * _TILE_POINTS // tile_point_count, min(2 * n_columns, 512))
        buffer: Array = np.empty(min(tile_query_count, len(queries)) * tile_point_count, np.float32)
        for first_point in range(0, n_points, tile_point_count):
            tile = self._extended[first_point : first_point + tile_point_count].T
            for start in range(0, len(queries), tile_query_count):
                rows = slice(start, start + tile_query_count)
                scores = buffer[: len(norms[rows]) * tile.shape[1]].reshape(-1, tile.shape[1])
                np.matmul(extended[rows], tile, out=scores)
                kernels.update_nearest(
                    scores,
                    first_point,
                    prefilter,
                    queries[rows],
                    norms[rows],
                    neighbor_indices[rows],
                    squared_distances[rows],
                )
        return neighbor_indices, squared_distances
