"""Small jobs that together call every solver and kernel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.learners.registry import LEARNERS
from engine.table import Table

_N_ROWS = 60


def iter_warm_up_jobs() -> Iterator[tuple[dict[str, Any], Table]]:
    """Yield specs with their table, the most frequently used first."""
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, _N_ROWS))
    amount = a + b + noise
    columns = {"a": a, "b": b, "c": rng.choice(["p", "q", "r"], _N_ROWS), "amount": amount}
    columns |= {
        "two": np.where(amount > 0, "yes", "no"),
        "called": np.where(a > 0, "yes", "no"),
        "three": np.array(["x", "y", "z"])[np.digitize(amount, [-1, 1])],
    }
    columns["note"] = np.array([" ".join(words) for words in rng.choice(list("abcdefghijkl"), (_N_ROWS, 4))])
    table = Table.of(columns)
    targets = {"amount": "regression", "two": "classification", "three": "classification"}

    def build_job(kind: str, target: str, **fields: Any) -> tuple[dict[str, Any], Table]:
        return {"kind": kind, "dataset_id": "", "target": target, "features": ["a", "b", "c"]} | fields, table

    leave_one_out = {"method": "leave_one_out"}
    polynomials = {"learner": "linear", "grid": {"degree": [1, 2]}}
    yield build_job(
        "model_selection", "amount", models=[polynomials], outer=leave_one_out, inner=leave_one_out
    )
    for target in targets:
        yield build_job("model_selection", target, effort="quick", outer={"k": 3})
    yield build_job("cross_validation", "two", model={"learner": "knn"}, resampling=leave_one_out)
    yield build_job("bootstrap", "amount", model={"learner": "linear"}, resamples=10)
    yield build_job("permutation_test", "amount", model={"learner": "ridge"}, permutations=2)
    yield build_job("score", "two", predictions=[{"scores": "a"}, "called"], resamples=2)
    encoded = {"learner": "linear", "params": {"max_levels": 2, "ranks": True}}
    for time in (None, "a"):
        yield build_job("cross_validation", "amount", model=encoded, features=["b", "c", "note"], time=time)
    series = Table.of({"t": np.arange(len(a)), "y": a.cumsum()})
    yield {"kind": "model_selection", "dataset_id": "", "target": "y", "time": "t", "effort": "quick"}, series
    yield (
        {"kind": "fit", "dataset_id": "", "target": "y", "time": "t", "model": {"learner": "lag_network"}},
        series,
    )
    for learner in LEARNERS.values():
        for target in (name for name, task in targets.items() if task in learner.tasks):
            for params in learner.warm_up_params:
                model = {"learner": learner.name, "params": params}
                yield build_job("cross_validation", target, model=model, resampling={"k": 2})
