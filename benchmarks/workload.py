"""One row of the speed table: a job, the equivalent scripts in other libraries, and how their results compare."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class PeerInput:
    """The input to a peer, which runs in this process on the job's splits."""

    table: Mapping[str, np.ndarray]
    x: np.ndarray
    """Every column but `y`, in C order."""
    y: np.ndarray
    job: dict[str, Any]
    splits: list[tuple[np.ndarray, np.ndarray]]
    predictions: dict[str, np.ndarray] | None
    """The job's out-of-fold predictions, by column, in dataset order."""

    @property
    def result(self) -> dict[str, Any]:
        return self.job["result"]

    @property
    def folds(self) -> np.ndarray:
        """Each row's outer fold. `PredefinedSplit(folds[train])` gives the job's inner folds."""
        folds = np.full(len(self.y), -1)
        for fold, (_, test) in enumerate(self.splits):
            folds[test] = fold
        return folds


@dataclass(frozen=True)
class PeerMeasurement:
    seconds: float
    """For the full workload, extrapolated if only a sample of it was run."""
    disagreement: float
    """The difference between the peer's result and the job's, in the quantity that the peer names."""
    sampled: str = ""
    """The sample that was timed, if not the full workload, such as `2 of 11 searches`."""


@dataclass(frozen=True)
class Peer:
    name: str
    run: Callable[[PeerInput], PeerMeasurement]
    target_speedup: float
    compared_quantity: str
    tolerance: float
    """No ratio is reported where the disagreement is larger."""


@dataclass(frozen=True)
class Workload:
    """A benchmark job and its peers. Each module in `benchmarks/workloads` exports a list of them as `WORKLOADS`."""

    key: str
    title: str
    table: Callable[[], Mapping[str, np.ndarray]]
    spec: dict[str, Any]
    """Without `dataset_id`. The target is `y`."""
    peers: Sequence[Peer]


def time_call(function: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """Return the result of `function`, and its median seconds over `repeats` calls."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return result, float(np.median(durations))


def to_table(x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{index}": np.ascontiguousarray(column) for index, column in enumerate(x.T)} | {"y": y}


def generate_synthetic_table(
    n_rows: int, n_columns: int, is_classification: bool = False, is_nonlinear: bool = False
) -> dict[str, np.ndarray]:
    """Return a table of mildly correlated features, up to ten of them informative, and a noisy target `y`."""
    rng = np.random.default_rng(n_rows + n_columns)
    x = rng.normal(size=(n_rows, n_columns))
    x += 0.5 * rng.normal(size=(n_rows, 1))
    signal = x[:, :10] @ rng.normal(size=min(n_columns, 10))
    if is_nonlinear:
        signal += 2 * x[:, 0] * x[:, 1] + 3 * np.sin(2 * x[:, 2])
    y = signal / signal.std() + rng.normal(size=n_rows) * (0.5 if is_classification else 1)
    return to_table(x, (y > 0).astype(int) if is_classification else y)
