"""Fitting many candidates on many splits. The outputs equal those of refitting each pair from scratch."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.data.predictions import Predictions
from engine.data.task_data import TaskData
from engine.fitting.candidates import Candidate, estimate_group_seconds
from engine.fitting.refit import refit_split
from engine.learners.base import Learner, ProblemSize
from engine.learners.fast_path import (
    CrossValidationFastPath,
    FitOutput,
    FitOutputRequest,
    RefitRequired,
    TestSetPredictions,
)
from engine.resampling.splits import BootstrapSplits, SplitEntries, Splits
from engine.runtime import parallel
from engine.runtime.arrays import Floats, Ints
from engine.runtime.chunks import BATCH_ELEMENT_COUNT, MAX_RETAINED_ELEMENT_COUNT
from engine.schema import Finding

_SECONDS_PER_TASK = 0.03

FindingsByCandidate = dict[int, dict[str, Finding]]


@dataclass(frozen=True, eq=False)
class SplitBatch:
    """The splits that one `FitOutput` covers. Its split indices refer to these."""

    data: TaskData
    splits: Splits
    split_indices: Ints
    """Their indices among the splits of the request."""


@dataclass(frozen=True, eq=False)
class FitRequest[R]:
    """A request to fit each of `candidates` on each of `splits`."""

    splits: Splits
    candidates: Ints
    reduce: Callable[[SplitBatch, FitOutput], R]
    """Runs in the task that makes the predictions, so that only its result is retained. It must be picklable."""


@dataclass(frozen=True, eq=False)
class _LearnerGroup:
    """Candidates of one learner that can all use its fast path, or that must all be refitted."""

    learner: Learner[Any]
    members: Ints
    fast_path: CrossValidationFastPath | None


@dataclass(frozen=True, eq=False)
class _WorkChunk:
    """Part of a request: a subset of its splits, and candidates of one learner."""

    request_index: int
    learner_group: _LearnerGroup
    split_indices: Ints
    members: Ints


@dataclass(frozen=True, eq=False)
class _RefitTask:
    splits: Splits
    split_indices: Ints
    members: Ints
    candidates: Sequence[Candidate]
    reduce: Callable[[SplitBatch, FitOutput], Any]
    output_request: FitOutputRequest
    seed: int


class Evaluator:
    """Holds the state that a job's fits share. It is the only caller of fast paths."""

    def __init__(self, data: TaskData, candidates: Sequence[Candidate], seed: int) -> None:
        self.data, self.candidates, self.seed = data, candidates, seed
        self.findings: FindingsByCandidate = {}
        """By candidate and then by code."""

    @cached_property
    def _learner_groups(self) -> list[_LearnerGroup]:
        members: dict[tuple[str, bool, tuple[int, ...] | None], list[int]] = {}
        for index, candidate in enumerate(self.candidates):
            key = candidate.learner.name, candidate.can_use_fast_path(self.data), candidate.feature_indices
            members.setdefault(key, []).append(index)
        learner_groups = []
        for (_, can_use_fast_path, columns), indices in members.items():
            learner, params = (
                self.candidates[indices[0]].learner,
                [self.candidates[index].params for index in indices],
            )
            fast_path = (
                learner.build_fast_path(self.data.with_features(columns), params)
                if can_use_fast_path
                else None
            )
            learner_groups.append(_LearnerGroup(learner, np.array(indices), fast_path))
        return learner_groups

    def run[R](self, requests: Sequence[FitRequest[R]], output_request: FitOutputRequest) -> list[list[R]]:
        """Return the reduced outputs of each of `requests`, which cover each split and candidate once."""
        results: list[list[R]] = [[] for _ in requests]
        fast_path_chunks: list[_WorkChunk] = []
        refits: list[_WorkChunk] = []
        for index, request in enumerate(requests):
            for learner_group in self._learner_groups:
                members = learner_group.members[
                    np.isin(learner_group.members, request.candidates, kind="table")
                ]
                chunk = _WorkChunk(index, learner_group, np.arange(len(request.splits)), members)
                if (
                    len(members)
                    and learner_group.fast_path
                    and learner_group.fast_path.supports_request(request.splits, output_request)
                ):
                    fast_path_chunks += self._divide_chunk(
                        chunk,
                        request.splits,
                        output_request,
                        learner_group.fast_path.prepare_batches(request.splits, output_request),
                    )
                elif len(members):
                    refits.append(chunk)

        def run_chunk(_: None, chunk: _WorkChunk) -> tuple[list[R], list[RefitRequired]]:
            return self._run_fast_path(chunk, requests[chunk.request_index], output_request)

        seconds = [
            self._estimate_seconds(chunk, requests[chunk.request_index].splits) for chunk in fast_path_chunks
        ]
        outcomes = parallel.run_tasks(
            run_chunk, None, fast_path_chunks, seconds=seconds, portable=False, resumable=True
        )
        for chunk, (reduced, fallbacks) in zip(fast_path_chunks, outcomes, strict=True):
            results[chunk.request_index] += reduced
            refits += [
                replace(chunk, split_indices=fallback.splits, members=fallback.candidates)
                for fallback in fallbacks
            ]
        for releases_gil in (True, False):
            chunks = [chunk for chunk in refits if chunk.learner_group.learner.releases_gil == releases_gil]
            for index, reduced in self._refit_chunks(chunks, requests, output_request, releases_gil):
                results[index] += reduced
        return results

    def predict_targets(self, splits: Splits, targets: Floats, weights: Floats | None) -> Floats | None:
        """See `CrossValidationFastPath.predict_targets`. Return None unless the only candidate supports it."""
        fast_path = self._learner_groups[0].fast_path if len(self.candidates) == 1 else None
        return fast_path.predict_targets(splits, targets, weights) if fast_path else None

    def _divide_chunk(
        self,
        chunk: _WorkChunk,
        splits: Splits,
        output_request: FitOutputRequest,
        max_split_count: int,
        capacity: int = 0,
    ) -> list[_WorkChunk]:
        """Return `chunk` divided so that every thread has work, and each part's predictions fit in memory.

        A part may hold at least `capacity` predicted values.
        """
        value_count = (
            self.data.n_outputs * max(splits.max_test_row_count, 1) * output_request.needs_test_predictions
        )
        min_chunk_count = min(
            parallel.get_thread_count(), int(self._estimate_seconds(chunk, splits) / 0.01) + 1
        )
        n_members = max(
            min(len(chunk.members), max(MAX_RETAINED_ELEMENT_COUNT, capacity) // max(value_count, 1)), 1
        )
        max_split_count = max(min(max_split_count, BATCH_ELEMENT_COUNT // max(value_count * n_members, 1)), 1)
        chunk_count = min(
            -(-len(chunk.split_indices) // (max_split_count * min_chunk_count)) * min_chunk_count,
            len(chunk.split_indices),
        )
        return [
            _WorkChunk(
                chunk.request_index,
                chunk.learner_group,
                split_indices,
                chunk.members[start : start + n_members],
            )
            for split_indices in (
                np.array_split(chunk.split_indices, chunk_count) if chunk_count > 1 else [chunk.split_indices]
            )
            for start in range(0, len(chunk.members), n_members)
        ]

    def _get_problem_size(self, chunk: _WorkChunk, splits: Splits) -> ProblemSize:
        n_rows = len(splits.partition.rows)
        if (
            not isinstance(splits, BootstrapSplits) and splits.max_test_row_count < n_rows
        ):  # Else it tests in sample.
            n_rows = max(n_rows - splits.max_test_row_count, n_rows // 2, 1)
        return self.candidates[int(chunk.members[-1])].get_problem_size(self.data, n_rows)

    def _estimate_seconds(self, chunk: _WorkChunk, splits: Splits) -> float:
        group = [self.candidates[index] for index in chunk.members]
        return estimate_group_seconds(group, len(chunk.split_indices), self._get_problem_size(chunk, splits))

    def _run_fast_path[R](
        self, chunk: _WorkChunk, request: FitRequest[R], output_request: FitOutputRequest
    ) -> tuple[list[R], list[RefitRequired]]:
        learner_group, reduced, fallbacks = chunk.learner_group, [], []
        assert learner_group.fast_path is not None
        splits = request.splits.take(slice(chunk.split_indices[0], chunk.split_indices[-1] + 1))
        for output in learner_group.fast_path.compute_outputs(
            splits, np.searchsorted(learner_group.members, chunk.members), output_request
        ):
            members = learner_group.members[output.candidates]
            if isinstance(output, TestSetPredictions) and not len(output.entries.rows):
                continue  # A bootstrap sample of few units may have no out-of-bag row.
            if not isinstance(output, RefitRequired):
                reduced.append(
                    request.reduce(
                        SplitBatch(self.data, splits, chunk.split_indices),
                        replace(output, candidates=members),
                    )
                )
            elif len(members) and len(output.splits):
                fallbacks.append(RefitRequired(members, chunk.split_indices[output.splits]))
        return reduced, fallbacks

    def _refit_chunks[R](
        self,
        chunks: Sequence[_WorkChunk],
        requests: Sequence[FitRequest[R]],
        output_request: FitOutputRequest,
        releases_gil: bool,
    ) -> Iterator[tuple[int, list[R]]]:
        tasks: list[tuple[float, int, _RefitTask]] = []
        memory = 0.0
        for chunk in _merge_chunks(chunks):
            request, learner = requests[chunk.request_index], chunk.learner_group.learner
            groups: dict[Hashable, list[int]] = {}
            for index in chunk.members.tolist():
                groups.setdefault(learner.get_shared_fit_key(self.candidates[index].params), []).append(index)
            for members in groups.values():
                group_chunk = _WorkChunk(
                    chunk.request_index, chunk.learner_group, chunk.split_indices, np.array(members)
                )
                problem_size = self._get_problem_size(group_chunk, request.splits)
                estimate = learner.estimate_fit(
                    [self.candidates[index].params for index in members], problem_size
                )
                memory = max(memory, estimate.memory_bytes + 8 * problem_size.n_rows * problem_size.n_columns)
                seconds = estimate_group_seconds(
                    [self.candidates[i] for i in members], 1, problem_size, requires_refit=True
                )
                # Predictions reuse the memory of the training matrix, and are copied once.
                capacity = self.data.n_rows * problem_size.n_columns // 2
                for part in self._divide_chunk(
                    group_chunk, request.splits, output_request, int(_SECONDS_PER_TASK / seconds), capacity
                ):
                    candidates = [self.candidates[index] for index in part.members]
                    splits = request.splits.take(part.split_indices)
                    task = _RefitTask(
                        splits,
                        part.split_indices,
                        part.members,
                        candidates,
                        request.reduce,
                        output_request,
                        self.seed,
                    )
                    tasks.append((seconds * len(part.split_indices), chunk.request_index, task))
        if tasks:
            self.data.inputs.build_matrices()
        tasks.sort(key=lambda task: -task[0])  # Longest first, to balance the threads.
        outcomes = parallel.run_tasks(
            _run_refits,
            self.data,
            [task for _, _, task in tasks],
            seconds=[seconds for seconds, _, _ in tasks],
            bytes_per_task=memory,
            releases_gil=releases_gil,
        )
        for (_, index, _), (reduced, findings) in zip(tasks, outcomes, strict=True):
            for candidate, by_code in findings.items():
                self.findings[candidate] = by_code | self.findings.get(candidate, {})
            yield index, reduced


def _merge_chunks(chunks: Sequence[_WorkChunk]) -> list[_WorkChunk]:
    """Return `chunks` with those of equal splits merged, so that their refits share preprocessing."""
    merged: dict[Hashable, _WorkChunk] = {}
    for chunk in chunks:
        key = chunk.request_index, chunk.learner_group, chunk.split_indices.tobytes()
        merged[key] = (
            replace(chunk, members=np.union1d(merged[key].members, chunk.members)) if key in merged else chunk
        )
    return list(merged.values())


def _run_refits(data: TaskData, task: _RefitTask) -> tuple[list[Any], FindingsByCandidate]:
    """Return the reduced outputs and the findings of `task`.

    Its splits' predictions are concatenated first, since reducing many small outputs costs more than making them.
    """
    outputs: list[FitOutput] = []
    test_outputs: dict[bytes, list[TestSetPredictions]] = {}
    findings: FindingsByCandidate = {}
    splits = task.splits.take(slice(None))  # A copy, so its cached samples are freed with the task.
    for split_index in range(len(task.split_indices)):
        for output, fit_findings in refit_split(
            data, splits, split_index, task.candidates, task.members, task.output_request, task.seed
        ):
            if isinstance(output, TestSetPredictions):
                test_outputs.setdefault(output.candidates.tobytes(), []).append(output)
            else:
                outputs.append(output)
            for candidate, finding in fit_findings:
                findings.setdefault(candidate, {}).setdefault(finding.code, finding)
    for parts in test_outputs.values():
        entries = SplitEntries.concatenate([part.entries for part in parts])
        outputs.append(
            TestSetPredictions(
                parts[0].candidates, entries, Predictions.concatenate([part.predictions for part in parts])
            )
        )
    batch = SplitBatch(data, splits, task.split_indices)
    return [task.reduce(batch, output) for output in outputs], findings
