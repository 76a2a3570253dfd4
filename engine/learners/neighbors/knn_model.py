"""The k-nearest-neighbors vote, for every k from one search. Identical rows are merged into one point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import count_kernel_classes
from engine.learners.base import FittedCandidates, State, TrainingSet
from engine.learners.neighbors import kernels
from engine.learners.neighbors.params import KnnParams
from engine.learners.neighbors.points import build_row_targets
from engine.learners.neighbors.search import NeighborSearch, find_distinct_rows
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT
from engine.runtime.parallel import map_threads

type NeighborFetcher = Callable[[Ints, int], tuple[Ints, Floats, Floats]]
"""Maps queries and a count to neighbor indices, ascending squared distances, and a lower bound for other points."""

_IMPUTATION_ROUNDING = 1e-14


def sum_targets_by_point(target_sums: Floats, point_indices: Ints, n_points: int) -> Floats:
    if n_points == len(target_sums):
        return target_sums
    return np.column_stack([np.bincount(point_indices, column, n_points) for column in target_sums.T])


def estimate_imputation_rounding(imputation_values: Floats, x: Floats) -> float:
    """Return the squared distance that rounding may put between a mean and a value equal to it, such as 0.2.

    `x` holds the mean-imputed columns; `imputation_values` holds their means, scaled but not centered.
    """
    return (
        float(np.square(_IMPUTATION_ROUNDING * (np.abs(imputation_values) + x.std(axis=0))).sum())
        if len(imputation_values)
        else 0.0
    )


@dataclass(frozen=True, eq=False)
class NeighborVoter:
    """Converts the target sums of the nearest points to each candidate's predictions."""

    target_sums: Floats
    candidates: Sequence[KnnParams]
    is_classifier: bool
    zero_tolerance: float
    """A squared distance up to this is treated as zero."""

    @property
    def max_neighbor_count(self) -> int:
        return max(params.n_neighbors for params in self.candidates)

    def compute_outputs(
        self,
        order: Ints,
        fetch: NeighborFetcher,
        neighbor_count: int,
        held_out: tuple[Ints, Floats] | None = None,
    ) -> Floats:
        """Return (candidates, queries, outputs). A query fetches more points until no other could change its vote.

        `held_out` holds, for each query, the points and the target sums of the rows held out of its training set.
        """
        n_points, n_columns = self.target_sums.shape
        held_out_points, held_out_sums = held_out or (
            np.empty((len(order), 0), np.intp),
            np.empty((len(order), 0, n_columns)),
        )
        out = np.empty((len(self.candidates), len(order), n_columns - 2))
        k_values = np.array([params.n_neighbors for params in self.candidates])
        by_distance = np.array([params.weights == "distance" for params in self.candidates])
        ascending = np.argsort(k_values)

        def vote_and_find_unresolved(neighbor_count: int, queries: Ints) -> Ints:
            neighbor_indices, squared_distances, lower_bounds = fetch(queries, neighbor_count)
            if self.zero_tolerance:
                (
                    squared_distances[squared_distances <= self.zero_tolerance],
                    lower_bounds[lower_bounds <= self.zero_tolerance],
                ) = 0, 0
            is_unresolved, radii = np.zeros(len(queries), dtype=bool), np.empty(len(queries))
            for weighting in set(by_distance.tolist()):
                candidate_indices = ascending[by_distance[ascending] == weighting]
                targets = kernels.NeighborTargets(
                    self.target_sums, held_out_points[queries], held_out_sums[queries]
                )
                kernels.compute_votes(
                    neighbor_indices,
                    squared_distances,
                    targets,
                    kernels.NeighborCounts(k_values[candidate_indices], candidate_indices, weighting),
                    queries,
                    out,
                    radii,
                )
                is_unresolved |= radii >= lower_bounds
            return np.asarray(queries[is_unresolved & (neighbor_count < n_points)])

        while len(order):
            neighbor_count = min(neighbor_count, n_points)
            n_chunks = -(-len(order) // max(BATCH_ELEMENT_COUNT // max(4 * neighbor_count, 1024), 1))
            order = np.concatenate(
                map_threads(
                    partial(vote_and_find_unresolved, neighbor_count), np.array_split(order, n_chunks)
                )
            )
            neighbor_count *= 4
        if self.is_classifier and (self.target_sums[:, -2] != self.target_sums[:, -1]).any():
            # Equal weighted votes must not differ because of summation order.
            out.round(13, out=out)
        return out

    def to_predictions(self, out: Floats) -> Predictions:
        return Predictions.from_probabilities(out) if self.is_classifier else Predictions(out)


class FittedKnn(FittedCandidates):
    def __init__(self, points: Floats, voter: NeighborVoter) -> None:
        self._points, self._voter, self._search = points, voter, NeighborSearch(points)

    @classmethod
    def fit(cls, train: TrainingSet, candidates: Sequence[KnnParams]) -> Self:
        points, point_indices = find_distinct_rows(train.x)
        target_sums = sum_targets_by_point(
            build_row_targets(train.y, train.weights, train.target), point_indices, len(points)
        )
        transform = train.transform
        mean_imputed_columns = np.flatnonzero(
            train.data.inputs.has_missing_values[transform.numeric_indices] & (candidates[0].impute == "mean")
        )
        multipliers = transform.multiplier[mean_imputed_columns] if len(transform.multiplier) else 1.0
        zero_tolerance = estimate_imputation_rounding(
            transform.imputation_values[mean_imputed_columns] * multipliers, points[:, mean_imputed_columns]
        )
        return cls(
            points,
            NeighborVoter(target_sums, candidates, count_kernel_classes(train.target) > 0, zero_tolerance),
        )

    @classmethod
    def from_state(cls, params: KnnParams, state: State) -> Self:
        points, target_sums = (
            np.require(state[name], np.float64, ["C", "W"]) for name in ("points", "ballots")
        )
        return cls(
            points,
            NeighborVoter(target_sums, [params], bool(state["classifies"]), float(state["negligible"])),
        )

    def predict(self, x: Floats) -> Predictions:
        queries, query_indices = find_distinct_rows(x)

        def fetch(indices: Ints, neighbor_count: int) -> tuple[Ints, Floats, Floats]:
            neighbor_indices, squared_distances = self._search.find_nearest(queries[indices], neighbor_count)
            return neighbor_indices, squared_distances, squared_distances[:, -1]

        neighbor_count = self._voter.max_neighbor_count + 1
        out = self._voter.compute_outputs(
            self._search.order_queries(queries, neighbor_count), fetch, neighbor_count
        )
        return self._voter.to_predictions(out if len(queries) == len(x) else out.take(query_indices, axis=1))

    def to_state(self, index: int) -> State:
        voter = self._voter
        return {
            "points": self._points,
            "ballots": voter.target_sums,
            "classifies": np.array(voter.is_classifier),
            "negligible": np.array(voter.zero_tolerance),
        }
