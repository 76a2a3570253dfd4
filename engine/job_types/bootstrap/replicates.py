"""Bootstrap replicates: the full procedure, tuning included, run on each resample."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from engine.data.predictions import Predictions
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.evaluator import FitRequest, SplitBatch
from engine.fitting.strategy import OuterEvaluation, join_out_of_fold
from engine.fitting.tuner import Tuner
from engine.job_types.bootstrap.errors import MetricSums, compute_out_of_bag_weights, score_resamples
from engine.learners.fast_path import FitOutput, FitOutputRequest, ModelInspection, TestSetPredictions
from engine.metrics.base import Metric
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import BootstrapSplits, ExplicitSplits, Splits
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, CACHE_ELEMENT_COUNT, split_rows


@dataclass(frozen=True, eq=False)
class Replicates:
    coefficients: Floats | None
    """(resamples, outputs, 1 + columns)."""
    probe_predictions: Floats | None
    """(resamples, probes, outputs)."""
    sums: list[MetricSums]
    out_of_bag: OuterEvaluation | None
    """The out-of-bag predictions of the first resamples, if they were requested."""


class _BatchScores(NamedTuple):
    sums: list[MetricSums]
    out_of_bag: tuple[Ints, Ints, Predictions]
    """Splits, rows and predictions."""


@dataclass(frozen=True, eq=False)
class _ReplicateCollector:
    split_indices: Ints
    output: DecisionRule
    metrics: Sequence[Metric]
    out_of_bag_weights: Floats
    """From `compute_out_of_bag_weights`, in block order."""
    retained_count: int

    def __call__(self, batch: SplitBatch, answer: FitOutput) -> ModelInspection | _BatchScores:
        if isinstance(answer, ModelInspection):
            return replace(answer, splits=self.split_indices[batch.split_indices[answer.splits]])
        assert isinstance(answer, TestSetPredictions)
        data, partition = batch.data, batch.splits.partition
        splits = answer.entries.splits[:: data.n_rows]
        counts = np.repeat(batch.splits.get_training_counts()[splits], partition.sizes, axis=1)
        predictions = answer.predictions.map(lambda array: array.reshape(len(splits), data.n_rows, -1))
        predictions = self.output[batch.split_indices[splits], None].apply(predictions)
        truth = data.truth.take(partition.rows_by_block)
        sums = _add_sums(
            score_resamples(
                self.metrics,
                truth,
                predictions.take_candidates(chunk),
                counts[chunk],
                self.out_of_bag_weights,
            )
            for chunk in split_rows(
                len(splits), data.n_rows, min_row_count=1, element_count=2 * CACHE_ELEMENT_COUNT
            )
        )
        split_indices = self.split_indices[batch.split_indices[splits]]
        retained = np.flatnonzero(split_indices < self.retained_count)
        resample_indices, row_positions = np.nonzero(counts[retained] == 0)
        out_of_bag_predictions = predictions.map(
            lambda array: array[retained[resample_indices], row_positions]
        )
        return _BatchScores(
            sums,
            (
                split_indices[retained[resample_indices]],
                partition.rows_by_block[row_positions],
                out_of_bag_predictions,
            ),
        )


def _add_sums(parts: Iterable[list[MetricSums]]) -> list[MetricSums]:
    return [reduce(add, metric_sums) for metric_sums in zip(*parts, strict=True)]


def _count_out_of_bag(splits: Splits) -> Ints:
    """Return the number of `splits` in which each row is out of bag, in block order."""
    partition = splits.partition
    out_of_bag_counts = np.zeros(partition.n_blocks, dtype=np.intp)
    for chunk in split_rows(
        len(splits), partition.n_blocks, min_row_count=1, element_count=BATCH_ELEMENT_COUNT
    ):
        out_of_bag_counts += np.count_nonzero(splits.take(chunk).get_training_counts() == 0, axis=0)
    return out_of_bag_counts.repeat(partition.sizes)


def _with_all_rows_tested(splits: Splits) -> Splits:
    if isinstance(splits, BootstrapSplits):
        return replace(splits, tests_all_blocks=True)
    counts = splits.get_training_counts()
    return ExplicitSplits(splits.partition, counts, np.ones(counts.shape, dtype=bool))


def compute_replicates(
    tuner: Tuner,
    splits: Splits,
    query: FitOutputRequest,
    metrics: Sequence[Metric] = (),
    retained_count: int = 0,
) -> Replicates:
    """Return the outputs that `query` requests, and the sums of `metrics`, for each of `splits`.

    With `metrics`, the out-of-bag predictions of the first `retained_count` splits are retained.
    """
    if not metrics and not query.needs_inspection:
        return Replicates(None, None, [], None)
    selected_models, out_of_bag_weights, retained_splits = (
        tuner.select_models(splits),
        np.empty(0),
        RepeatedSplits([splits.take(slice(retained_count))]),
    )
    if metrics:
        splits, out_of_bag_weights = (
            _with_all_rows_tested(splits),
            compute_out_of_bag_weights(_count_out_of_bag(splits)),
        )
    requests = [
        FitRequest(
            splits.take(split_indices),
            candidate,
            _ReplicateCollector(
                split_indices,
                selected_models.decision_rule[split_indices],
                metrics,
                out_of_bag_weights,
                retained_count,
            ),
        )
        for candidate, split_indices in selected_models.group_by_candidate()
    ]
    parts = [
        part
        for outputs in tuner.evaluator.run(requests, replace(query, needs_test_predictions=bool(metrics)))
        for part in outputs
    ]
    arrays: dict[str, Floats] = {}
    for part in (part for part in parts if isinstance(part, ModelInspection)):
        for name, values in (("coefficients", part.coefficients), ("probed", part.probe_predictions)):
            if values is not None and name not in arrays:
                arrays[name] = np.full((len(splits), *values.shape[2:]), np.nan)
            if values is not None:
                arrays[name][part.splits] = values[0]
    scores = [part for part in parts if isinstance(part, _BatchScores)]
    out_of_bag_parts = [outputs.out_of_bag for outputs in scores if len(outputs.out_of_bag[0])]
    out_of_bag = (
        OuterEvaluation(join_out_of_fold(out_of_bag_parts, retained_splits), selected_models)
        if out_of_bag_parts
        else None
    )
    return Replicates(
        arrays.get("coefficients"),
        arrays.get("probed"),
        _add_sums(outputs.sums for outputs in scores),
        out_of_bag,
    )
