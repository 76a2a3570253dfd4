"""The timing table, its generator, and the independence of results from both the table and the machine."""

import ast
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import engine
from benchmarks.calibrate_timing import fit_factors
from benchmarks.workload import generate_synthetic_table
from engine.runtime import parallel, timing
from tests.support.engine import plan_job, run_job

TABLE = pd.DataFrame(generate_synthetic_table(150, 4, is_nonlinear=True))


@pytest.fixture
def set_reference_seconds(monkeypatch):
    def set_seconds(seconds):
        monkeypatch.setattr(timing, "measure_reference_seconds", lambda: seconds)
        timing.measure_slowdown.cache_clear()

    yield set_seconds
    timing.measure_slowdown.cache_clear()


def test_table_has_exactly_the_terms_that_estimates_use():
    used_terms = {
        (node.args[0].value, keyword.arg)
        for path in Path(engine.__file__).parent.rglob("*.py")
        if "import estimate_seconds" in (source := path.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "estimate_seconds"
        for keyword in node.keywords
    }
    assert used_terms == {(name, term) for name, terms in timing.SECONDS_PER_UNIT.items() for term in terms}


def test_reference_workload_takes_milliseconds_of_cpu_time():
    start_time = time.thread_time()
    assert timing.measure_reference_seconds() > 0
    assert time.thread_time() - start_time < 0.1


def test_planned_seconds_scale_with_machine_speed_and_nominal_seconds_do_not(set_reference_seconds):
    estimates = []
    for reference_seconds in (1e-3, 3e-3):
        set_reference_seconds(reference_seconds)
        plan = plan_job(TABLE, model={"learner": "tree"})
        estimates.append((plan.seconds, plan.resource_estimate.seconds))
    assert estimates[1] == pytest.approx((3 * estimates[0][0], estimates[0][1]))


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "model_selection", "effort": "quick", "outer": {"k": 2}},
        {"kind": "permutation_test", "model": {"learner": "tree"}, "permutations": 6, "resampling": {"k": 3}},
        {"kind": "bootstrap", "model": {"learner": "ridge"}, "resamples": 20},
    ],
    ids=lambda spec: spec["kind"],
)
def test_result_is_independent_of_timing_table_and_machine_speed(spec, monkeypatch, set_reference_seconds):
    original, results = timing.SECONDS_PER_UNIT, []
    rng = np.random.default_rng(0)
    for scale in (1e-3, 1e3):  # Tasks run in line and then on threads, in batches of different sizes.
        coefficients = {
            operation: {term: seconds * scale * rng.lognormal() for term, seconds in terms.items()}
            for operation, terms in original.items()
        }
        monkeypatch.setattr(timing, "SECONDS_PER_UNIT", coefficients)
        set_reference_seconds(scale * 1e-3)
        with parallel.use_resources(2):
            results.append(list_leaves(run_job(TABLE, **spec).result))
    expected = [pytest.approx(leaf, rel=1e-9) if isinstance(leaf, float) else leaf for leaf in results[0]]
    assert results[1] == expected


def list_leaves(document):
    if isinstance(document, dict):
        return list_leaves(list(document.items()))
    if isinstance(document, list | tuple):
        return [leaf for item in document for leaf in list_leaves(item)]
    return [document]


def test_fit_factors_recovers_measured_terms_and_keeps_unused_terms():
    term_seconds = np.random.default_rng(0).lognormal(sigma=2, size=(300, 3)) * [1, 1, 0]
    slowdown, factors = fit_factors(term_seconds, term_seconds @ [6.0, 1.5, 1.0])
    assert slowdown * factors[:2] == pytest.approx([6, 1.5], rel=0.02)
    assert factors[2] == pytest.approx(1)
