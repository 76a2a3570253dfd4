"""Scores of the full procedure on permuted targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from engine.data.predictions import OutOfFold, Predictions
from engine.data.targets import RegressionTarget
from engine.data.task_data import GroundTruth, TaskData
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.fitting.outer_evaluation import create_strategy, evaluate_outer_splits
from engine.fitting.search import Search
from engine.fitting.strategy import SearchStrategy
from engine.fitting.tuner import Tuner
from engine.metrics.base import Metric, average_defined, make_single_part
from engine.planning.resource_estimate import ResourceEstimate
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import Partition
from engine.runtime import parallel
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT
from engine.runtime.timing import estimate_seconds

Permuted = Literal["rows", "within groups", "whole groups"]

_MAX_TARGET_ELEMENT_COUNT = BATCH_ELEMENT_COUNT // 4
"""Permuted targets, their source rows, predictions and errors are in memory together."""
_MIN_TARGETS_PER_TASK = 8
_SECONDS_PER_TASK = 0.05


@dataclass(frozen=True, eq=False)
class TargetPermuter:
    """Permutes targets among exchangeable units: rows or groups."""

    permuted: Permuted
    starts: Ints
    """The boundaries of the ranges of positions, each of which is permuted separately."""
    row_by_position: Ints | None = None
    """For each position, a row that has its target. None if the positions are the rows."""
    position_by_row: Ints | None = None
    permutes_weights: bool = False
    """A weight often depends on its target, as a class weight or an exposure does, so both are permuted together."""

    @classmethod
    def from_data(cls, data: TaskData) -> Self:
        is_weighted = data.weights is not None
        if data.groups is None:
            return cls("rows", np.array([0, data.n_rows]), permutes_weights=is_weighted)
        groups, partition = data.groups, Partition.from_block_indices(data.groups)
        first_rows = partition.rows_by_block[partition.starts[:-1]]
        if np.array_equal(data.y[first_rows][groups], data.y):
            permutes_weights = data.weights is not None and np.array_equal(
                data.weights[first_rows][groups], data.weights
            )
            return cls("whole groups", np.array([0, len(first_rows)]), first_rows, groups, permutes_weights)
        return cls(
            "within groups",
            partition.starts,
            partition.rows_by_block,
            np.argsort(partition.rows_by_block),
            is_weighted,
        )

    def get_source_rows(self, seeds: Ints) -> Ints:
        """Return, for each of `seeds` and each row, the row whose target it receives."""
        from engine.resampling.shuffles import generate_permutations

        orders = generate_permutations(seeds, self.starts)
        if self.row_by_position is None or self.position_by_row is None:
            return orders
        return self.row_by_position[orders.take(self.position_by_row, axis=1)]

    def permute_targets(self, data: TaskData, source_rows: Ints) -> TaskData:
        if not self.permutes_weights:
            return data.with_target(data.y[source_rows])
        return replace(
            data,
            y=data.y[source_rows],
            weights=data.get_training_weights(source_rows),
            exposure=data.exposure and data.exposure.take(source_rows),
        )


def compute_estimates(metrics: Sequence[Metric], data: TaskData, out_of_fold: OutOfFold) -> Floats:
    """Return the cross-validation estimate of each of `metrics` from `out_of_fold`."""
    scored = ScoredPredictions(
        SamplingDesign.from_out_of_fold(data, out_of_fold, data.n_rows), out_of_fold.predictions
    )
    return np.array([scored.get_estimate(metric) for metric in metrics])


@dataclass(frozen=True, eq=False)
class _PermutationContext:
    data: TaskData
    search: Search
    scheme: RepeatedSplits
    seed: int
    metrics: Sequence[Metric]
    permuter: TargetPermuter


def _score_by_refitting(context: _PermutationContext, seeds: Ints) -> Floats:
    """Return the (seeds, metrics) scores, repeating the search and the fits for each of `seeds`."""
    needs_probabilities = any(metric.prediction_type == "probabilities" for metric in context.metrics)
    # Partitions cache summaries of the data, so each task needs copies.
    scheme = RepeatedSplits(
        [replace(batch, partition=replace(batch.partition)) for batch in context.scheme.batches]
    )
    scores = []
    with parallel.suspend_progress():
        for source_rows in context.permuter.get_source_rows(seeds):
            data = context.permuter.permute_targets(context.data, source_rows)
            strategy = create_strategy(data, context.search, context.seed)
            evaluation = evaluate_outer_splits(strategy, scheme, needs_probabilities)
            scores.append(compute_estimates(context.metrics, data, evaluation.out_of_fold))
    return np.array(scores)


def _score_targets(
    metric: Metric, truth: GroundTruth, predicted_values: Floats, weights: Floats | None
) -> Floats:
    """Return `metric` for each target. `truth.y`, `predicted_values` and any `weights` are (targets, entries)."""
    if metric.pooling == "sums":
        parts = make_single_part(predicted_values.shape[1]) if weights is None else weights[:, None]
        return metric.compute_from_sums(
            metric.compute_sums(truth, Predictions.from_predicted_values(predicted_values), parts, 1)[:, 0]
        )
    truths = [
        replace(truth, y=actual, weights=truth.weights if weights is None else weights[index])
        for index, actual in enumerate(truth.y)
    ]
    return np.array(
        list(map(metric.score, truths, map(Predictions.from_predicted_values, predicted_values), strict=True))
    )


def _score_by_fast_path(context: _PermutationContext, tuner: Tuner, seeds: Ints) -> Floats | None:
    """Return the result of `_score_by_refitting` in one solve, or None unless the fit is linear in the target."""
    data, source_rows, scores = context.data, context.permuter.get_source_rows(seeds), []
    targets, weights, truth = data.y.take(source_rows), None, data.truth
    if context.permuter.permutes_weights and data.weights is not None:
        weights, truth = data.weights.take(source_rows), replace(truth, weights=None)
        weights /= weights.mean(axis=1, keepdims=True)
    for batch in context.scheme.batches:
        predicted_values = tuner.evaluator.predict_targets(batch, targets, weights)
        if predicted_values is None:
            return None
        rows = batch.get_test_entries().rows
        test_truth = replace(truth.take(rows), y=targets.take(rows, axis=1))
        test_weights = None if weights is None else weights.take(rows, axis=1)
        scores.append(
            [_score_targets(metric, test_truth, predicted_values, test_weights) for metric in context.metrics]
        )
    return average_defined(np.array(scores)).T


def compute_permuted_scores(
    strategy: SearchStrategy,
    scheme: RepeatedSplits,
    metrics: Sequence[Metric],
    permuter: TargetPermuter,
    seeds: Ints,
    run_estimate: ResourceEstimate,
) -> Floats:
    """Return the (seeds, metrics) scores. `run_estimate` is the resource estimate of one permutation."""
    data, search = strategy.data, strategy.search
    context = _PermutationContext(data, search, scheme, strategy.seed, metrics, permuter)
    scores = np.empty((len(seeds), len(metrics)))
    is_done = np.zeros(len(seeds), dtype=bool)

    def solve_chunk(_: None, indices: slice) -> Floats | None:
        return _score_by_fast_path(context, strategy, seeds[indices]) if isinstance(strategy, Tuner) else None

    def store_scores(indices: slice | Ints, chunk_scores: Floats) -> None:
        scores[indices], is_done[indices] = chunk_scores, True

    if isinstance(data.target, RegressionTarget) and search.inner is None:
        chunk_size = max(_MAX_TARGET_ELEMENT_COUNT // data.n_rows, _MIN_TARGETS_PER_TASK)
        parts = [slice(start, start + chunk_size) for start in range(0, len(seeds), chunk_size)]
        if len(parts) > 1 and solve_chunk(None, slice(0, 1)) is None:
            parts = []  # The learner has no multi-target fast path.
        seconds = estimate_seconds("permutation_test", fast_path_targets=len(seeds) * data.n_rows)
        memory = 40 * chunk_size * data.n_rows + run_estimate.working_bytes
        solved = parallel.run_tasks(
            solve_chunk, None, parts, seconds=seconds, bytes_per_task=memory, portable=False
        )
        for indices, chunk_scores in zip(parts, solved, strict=True):
            if chunk_scores is not None:
                store_scores(indices, chunk_scores)
    remaining = np.flatnonzero(~is_done)
    chunk_size = max(
        min(int(_SECONDS_PER_TASK / run_estimate.seconds), _MAX_TARGET_ELEMENT_COUNT // data.n_rows), 1
    )
    tasks = [remaining[start : start + chunk_size] for start in range(0, len(remaining), chunk_size)]
    reruns = parallel.run_tasks(
        _score_by_refitting,
        context,
        [seeds[task] for task in tasks],
        seconds=run_estimate.seconds * len(remaining),
        bytes_per_task=run_estimate.working_bytes,
        releases_gil=all(candidate.learner.releases_gil for candidate in search.candidates),
    )
    for task, rerun in zip(tasks, reruns, strict=True):
        store_scores(task, rerun)
    return scores
