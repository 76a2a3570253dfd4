import numpy as np
import pytest
from pydantic import ValidationError

from engine.errors import InputError
from tests.support.engine import run_job
from tests.support.trees import make_mixed_table


def run_search(learner, grid, seed=0, **model):
    models = [{"learner": learner, "grid": grid, **model}]
    return run_job(
        make_mixed_table(60, 0), kind="model_selection", target="y", models=models, outer={"k": 2}, seed=seed
    )


def get_candidate_values(job, name):
    return sorted(candidate["params"][name] for candidate in job.result["candidates"])


def test_draws_cover_the_range_evenly_and_follow_the_seed():
    grid = {"alpha": {"low": 1, "high": 100_000, "log": True}}
    job = run_search("ridge", grid, draws=5)
    assert np.floor(np.log10(get_candidate_values(job, "alpha"))).tolist() == [0, 1, 2, 3, 4]
    assert any(alpha % 1 for alpha in get_candidate_values(job, "alpha"))
    assert get_candidate_values(run_search(**job.spec["models"][0]), "alpha") == get_candidate_values(
        job, "alpha"
    )
    assert get_candidate_values(run_search("ridge", grid, seed=1, draws=5), "alpha") != get_candidate_values(
        job, "alpha"
    )


def test_integer_draws_are_crossed_with_every_listed_value():
    job = run_search("tree", {"max_depth": {"low": 2, "high": 5}, "min_samples_leaf": [1, 3]})
    assert job.spec["models"][0]["draws"] == 20
    assert get_candidate_values(job, "max_depth") == [2, 2, 3, 3, 4, 4, 5, 5]


def test_narrow_range_gives_distinct_draws():
    assert (
        len(
            get_candidate_values(
                run_search("ridge", {"alpha": {"low": 1000, "high": 1000.001}}, draws=5), "alpha"
            )
        )
        == 5
    )


@pytest.mark.parametrize(
    ("grid", "model", "message"),
    [
        ({"alpha": {"low": 2, "high": 1}}, {}, "low must be below high"),
        ({"alpha": {"low": 0, "high": 1, "log": True}}, {}, "above zero"),
        ({"alpha": {"low": 0}}, {}, "high: Field required"),
        ({"alpha": {"low": -1, "high": 1}}, {}, r"grid.alpha: -1 is not allowed"),
        ({"impute": {"low": 0, "high": 1}}, {}, r"grid.impute: 0 is not allowed"),
        ({"alpha": [1, 2]}, {"draws": 3}, "no range to draw from"),
    ],
)
def test_invalid_range_error_names_cause(grid, model, message):
    with pytest.raises((InputError, ValidationError), match=message):
        run_search("ridge", grid, **model)
