"""How many fits a forecasting search makes, and what they cost. Planning reads this without loading any kernel."""

from collections.abc import Sequence

from engine.data.task_data import TaskData
from engine.fitting.candidates import Candidate, estimate_group_seconds

MANY_SERIES = 30
"""From this many series, one window holds enough errors to compare candidates."""
_MIN_CUTOFF_COUNTS = 3, 8
"""With many series, and with few."""


def has_many_series(data: TaskData) -> bool:
    return data.series is not None and int(data.series.max()) + 1 >= MANY_SERIES


def count_validation_cutoffs(data: TaskData, outer_count: int) -> int:
    """Return the number of cutoffs that precede the first of `outer_count` outer splits."""
    return max(_MIN_CUTOFF_COUNTS[not has_many_series(data)] - outer_count, 1)


def estimate_fit_seconds(data: TaskData, candidates: Sequence[Candidate]) -> float:
    """Return the estimated time to fit all `candidates` at one cutoff."""
    return sum(
        estimate_group_seconds(
            [candidate], 1, candidate.get_problem_size(data, data.n_rows), requires_refit=True
        )
        for candidate in candidates
    )
