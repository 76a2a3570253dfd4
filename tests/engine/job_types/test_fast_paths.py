"""Every cross-validation fast path gives the result of refitting each candidate on each split."""

from itertools import cycle

import pytest

from engine.fitting.candidates import Candidate
from engine.learners.base import Learner
from engine.learners.registry import LEARNERS
from tests.support.engine import run_job
from tests.support.recorded import TABLE, extract_point_estimates

FAST_PATH_LEARNERS = [
    name for name, learner in LEARNERS.items() if type(learner).build_fast_path is not Learner.build_fast_path
]
ROLES = {
    "plain": {},
    "weight": {"weight": "exposure"},
    "group": {"group": "site", "weight": "exposure"},
    "series": {"time": "day", "series": "fold"},
    "group in time": {"time": "day", "group": "site"},
}


def build_job_specs(learner):
    model, three_folds = {"learner": learner}, {"k": 3}
    tuned = model | {"grid": {"first_features": [1, 4]}}
    return {
        "fit": {"model": tuned, "inner": three_folds},
        "cross_validation": {"model": model, "resampling": {"method": "subsample", "repeats": 2}},
        "model_selection": {"models": [tuned], "outer": three_folds},
        "compare": {"models": [model, model | {"exclude": ["a"]}], "resampling": three_folds},
        "bootstrap": {"model": model, "resamples": 5, "slice_by": "colour"},
        "learning_curve": {"model": model, "resampling": {"k": 2}, "sizes": [0.7, 1]},
        "permutation_test": {"model": model, "resampling": three_folds, "permutations": 3},
    }


@pytest.mark.parametrize("kind", build_job_specs(""))
@pytest.mark.parametrize("learner", FAST_PATH_LEARNERS)
def test_fast_path_results_equal_refitting(learner, kind, monkeypatch):
    targets = {"regression": {"target": "amount"}, "classification": {"target": "three"}}
    cases = [
        {"kind": kind, "features": ["a", "b", "c", "colour"]}
        | build_job_specs(learner)[kind]
        | targets[task]
        | roles
        for task, roles in zip(cycle(LEARNERS[learner].tasks), ROLES.values())
        if kind != "permutation_test" or "time" not in roles
    ]
    fast_jobs = [run_job(TABLE, **spec) for spec in cases]
    monkeypatch.setattr(Candidate, "can_use_fast_path", lambda *_: False)
    for spec, fast_job in zip(cases, fast_jobs, strict=True):
        refitted = run_job(TABLE, **spec)
        assert refitted.refit_count >= max(fast_job.refit_count, 1)
        expected = pytest.approx(extract_point_estimates(refitted.result), rel=1e-5, abs=1e-7)
        assert extract_point_estimates(fast_job.result) == expected, spec
