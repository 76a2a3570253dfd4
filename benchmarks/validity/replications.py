"""One replication of each experiment, run in process on the engine."""

import zlib
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from benchmarks.validity.populations import Population
from benchmarks.validity.scenarios import Comparison, Scenario
from benchmarks.validity.simulations import RiskFunction, Simulation
from engine import jobs
from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.inference import IntervalEstimator
from engine.evaluation.intervals.methods import infer_metric
from engine.evaluation.pairs import compare_all_pairs
from engine.fitting.artifacts import load_model
from engine.fitting.model import FinalModel
from engine.job_types.estimation import build_evaluation_inputs, cross_validate
from engine.limits import Limits
from engine.metrics.registry import METRICS
from engine.table import Table

METHODS = ("adaptive", "nadeau_bengio", "bayle")
PERMUTATION_COUNT = 19
"""The minimum at which the test can reject at 5%. Its level does not depend on the permutation count."""

_SPEC_ADAPTER: TypeAdapter[Any] = TypeAdapter(jobs.JobSpec)


def draw_seeded_sample(
    name: str, data_source: Simulation | Population, seed: int
) -> tuple[Table, RiskFunction]:
    return data_source.draw_sample(np.random.default_rng([zlib.crc32(name.encode()), seed]))


def _build_spec(data_source: Simulation | Population, seed: int, fields: dict[str, Any]) -> Any:
    common = {"kind": "cross_validation", "dataset_id": "", "seed": seed}
    return _SPEC_ADAPTER.validate_python(common | data_source.roles | fields)


def cross_validate_model(
    table: Table, data_source: Simulation | Population, seed: int, fields: dict[str, Any]
) -> tuple[FinalModel, EvaluationInput]:
    """Return a job's final model and evaluation input, skipping its evaluation, charts and artifacts."""
    plan = jobs.plan(_build_spec(data_source, seed, fields), table, Limits())
    cross_validated = cross_validate(plan)
    return cross_validated[0].final.model, build_evaluation_inputs(plan, plan.scheme, cross_validated)[0]


def replicate_coverage(scenario: Scenario, seed: int) -> np.ndarray:
    """Return an array of shape (metrics, methods, 4), whose last axis is risk, estimate, lower and upper bound."""
    data_source, names = scenario.data_source, scenario.metrics
    table, compute_risks = draw_seeded_sample(scenario.name, data_source, seed)
    model, evaluation_input = cross_validate_model(
        table, data_source, seed, scenario.spec | {"metrics": names}
    )
    rows = []
    for name, risk in compute_risks(model, names).items():
        inferences = [
            infer_metric(evaluation_input.scored, METRICS[name], method, 0.95) for method in METHODS
        ]
        rows.append(
            [[risk, inference.estimate, *(inference.interval or (None, None))] for inference in inferences]
        )
    return np.array(rows, dtype=float)


def replicate_default_search(scenario: Scenario, seed: int) -> np.ndarray:
    """Return the array of `replicate_coverage`, for the default interval only, from a full job and its stored model."""
    table, compute_risks = draw_seeded_sample(scenario.name, scenario.data_source, seed)
    outcome = jobs.run(
        _build_spec(scenario.data_source, seed, scenario.spec | {"metrics": scenario.metrics}), table
    )
    [model_bytes] = (blob for name, blob in outcome.artifacts.items() if name.startswith("model/"))
    rows = []
    for name, risk in compute_risks(load_model(model_bytes), scenario.metrics).items():
        metric_result = outcome.result.metrics[name]
        rows.append([[risk, metric_result.estimate, *(metric_result.interval or (None, None))]])
    return np.array(rows, dtype=float)


def replicate_comparison(comparison: Comparison, seed: int) -> np.ndarray:
    """Return p-values of shape (metrics, methods).

    `compare` gives all its models the same features. So each model runs separately on the same splits, and both are
    passed to the pairwise test that `compare` uses.
    """
    table, _ = draw_seeded_sample(comparison.name, comparison.data_source, seed)
    evaluation_inputs = [
        cross_validate_model(
            table, comparison.data_source, seed, model_fields | {"metrics": comparison.metrics}
        )[1]
        for model_fields in (comparison.a, comparison.b)
    ]
    p_values = [
        [
            pair.p_value
            for pair in compare_all_pairs(
                evaluation_inputs,
                [METRICS[name] for name in comparison.metrics],
                IntervalEstimator(method, 0.95),
            )
        ]
        for method in METHODS
    ]
    return np.array(p_values, dtype=float).T


def _run_job(scenario: Scenario, seed: int, **fields: Any) -> Any:
    table, _ = draw_seeded_sample(scenario.name, scenario.data_source, seed)
    return jobs.run(_build_spec(scenario.data_source, seed, scenario.spec | fields), table).result


def replicate_permutation_test(scenario: Scenario, seed: int) -> np.ndarray:
    return np.array(
        _run_job(scenario, seed, kind="permutation_test", permutations=PERMUTATION_COUNT).p_value, float
    )


def replicate_noise(scenario: Scenario, seed: int) -> np.ndarray:
    """Return the nested AUC, and the validation AUC of the selected candidate."""
    result = _run_job(scenario, seed)
    validation_auc = next(candidate.validation for candidate in result.candidates if candidate.selected)
    return np.array([result.metrics["roc_auc"].estimate, validation_auc], dtype=float)
