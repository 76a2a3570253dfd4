"""A job's estimated resources, computed before it runs so that one over a limit is rejected immediately."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.fitting.candidates import Candidate, estimate_group_seconds
from engine.limits import Limits
from engine.runtime.parallel import BYTES_PER_THREAD
from engine.runtime.timing import estimate_seconds

_CONCURRENT_FITS = 2


@dataclass(frozen=True)
class ResourceEstimate:
    """Each `with_` method returns a larger estimate, or raises `InputError` if that exceeds a limit."""

    limits: Limits
    fit_count: int = 0
    """One for each candidate on each split."""
    seconds: float = 0.0
    retained_bytes: float = 0.0
    working_bytes: float = 0.0

    @property
    def memory_bytes(self) -> int:
        return int(self.retained_bytes + self.working_bytes)

    def with_seconds(self, seconds: float) -> Self:
        return replace(self, seconds=self.seconds + seconds)

    def with_fit_count(self, count: int) -> Self:
        """Return this estimate plus `count` fits or resamples, whose time is added separately."""
        if (fit_count := self.fit_count + count) > self.limits.max_fits:
            raise InputError(
                f"This job needs {fit_count:,} fits or more, over the limit of {self.limits.max_fits:,} (max_fits). "
                "Use fewer splits, repeats or candidates."
            )
        return replace(self, fit_count=fit_count)

    def with_fits(self, data: TaskData, candidates: Sequence[Candidate], n_splits: int, n_rows: int) -> Self:
        estimate = self.with_fit_count(n_splits * len(candidates))
        groups: dict[object, list[Candidate]] = {}
        for candidate in candidates:
            shared = candidate.learner.get_shared_fit_key(candidate.params)
            key = candidate.learner.name, candidate.preprocessing, candidate.postprocessing, shared
            groups.setdefault(key, []).append(candidate)
        for group in groups.values():
            learner, problem_size = group[0].learner, group[0].get_problem_size(data, n_rows)
            params = [candidate.params for candidate in group]
            estimate = estimate.with_seconds(estimate_group_seconds(group, n_splits, problem_size))
            one_fit = (
                learner.estimate_fit(params, problem_size).memory_bytes
                + 8 * problem_size.n_rows * problem_size.n_columns
            )
            working = one_fit + min(one_fit, BYTES_PER_THREAD) * (_CONCURRENT_FITS - 1)
            estimate = replace(estimate, working_bytes=max(estimate.working_bytes, working))
            estimate._check_memory(
                f"Fitting {learner.name} on {n_rows:,} rows and {problem_size.n_columns:,} columns",
                f"{learner.name}: {learner.scaling} Use fewer rows or columns, or another learner.",
            )
        return estimate

    def with_predictions(self, n_values: float) -> Self:
        """Return this estimate plus `n_values` predictions that are retained with their indices, and scored."""
        seconds = estimate_seconds("evaluation", predicted_values=n_values)
        estimate = replace(self, retained_bytes=self.retained_bytes + 48 * n_values).with_seconds(seconds)
        estimate._check_memory("Keeping this job's predictions", "Use fewer repeats or candidates.")
        return estimate

    def check_resamples(self, count: int, field: str) -> None:
        if count > self.limits.max_resamples:
            raise InputError(
                f"{field} is {count:,}, over the limit of {self.limits.max_resamples:,} (max_resamples)."
            )

    def _check_memory(self, activity: str, advice: str) -> None:
        if self.memory_bytes > self.limits.max_job_memory_bytes:
            raise InputError(
                f"{activity} would take about {self.memory_bytes / 2**30:,.1f} GiB of memory, over the limit of "
                f"{self.limits.max_job_memory_bytes / 2**30:,.1f} GiB (max_job_memory_bytes). {advice}"
            )
