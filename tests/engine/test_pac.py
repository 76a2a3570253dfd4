import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from engine.errors import InputError
from engine.pac import PacQuery, compute_pac_bound
from tests.support.engine import run_job


def compute_bound(**query):
    return compute_pac_bound(PacQuery(**query))


def test_known_values():
    assert compute_bound(epsilon=0.1, delta=0.05).n_rows == 176
    assert compute_bound(epsilon=0.1, delta=0.05, dimensions=5).n_rows == 530  # 100 ln 200
    assert compute_bound(epsilon=0.1, delta=0.05, vc_dimension=4).n_rows == 2248  # 320 log2 130
    assert compute_bound(epsilon=0.5, delta=2.0**-99, vc_dimension=1).n_rows == 800
    assert compute_bound(epsilon=0.1, n_rows=176).delta == pytest.approx(4 * math.exp(-4.4))
    assert compute_bound(delta=0.05, n_rows=176).epsilon == pytest.approx(math.log(80) / 44)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    epsilon=st.floats(1e-4, 0.9),
    delta=st.floats(1e-30, 0.9),
    size=st.integers(1, 500),
    kind=st.sampled_from(["dimensions", "vc_dimension"]),
)
def test_solving_for_each_variable_is_consistent(epsilon, delta, size, kind):
    n_rows = compute_bound(epsilon=epsilon, delta=delta, **{kind: size}).n_rows
    achieved_epsilon = compute_bound(delta=delta, n_rows=n_rows, **{kind: size}).epsilon
    assert achieved_epsilon <= epsilon * (1 + 1e-12)
    assert compute_bound(delta=delta, n_rows=n_rows - 1, **{kind: size}).epsilon > epsilon
    assert compute_bound(epsilon=epsilon, n_rows=n_rows, **{kind: size}).delta <= delta * (1 + 1e-9)
    assert compute_bound(epsilon=achieved_epsilon, delta=delta, **{kind: size}).n_rows == n_rows


@pytest.mark.parametrize("query", [{"epsilon": 0.1}, {"delta": 0.05}])
@pytest.mark.parametrize("hypothesis", [{}, {"vc_dimension": 4}])
def test_bound_is_vacuous_with_too_few_rows(query, hypothesis):
    result = compute_bound(n_rows=5, **query, **hypothesis)
    assert result.vacuous
    assert max(result.epsilon, result.delta) == 1
    assert "too few" in result.reason


def test_invalid_query_errors_name_the_cause():
    with pytest.raises(InputError, match=r"exactly two.*got epsilon"):
        compute_bound(epsilon=0.1)
    with pytest.raises(InputError, match="exactly two"):
        compute_bound(epsilon=0.1, delta=0.1, n_rows=9)
    with pytest.raises(InputError, match="not both"):
        compute_bound(epsilon=0.1, delta=0.1, vc_dimension=3, hypothesis="rectangle")
    with pytest.raises(ValidationError, match="epsilon"):
        compute_bound(epsilon=1.5, delta=0.1)


@pytest.mark.parametrize("dimensions", [2, 4])
def test_rectangle_bound_holds_in_simulation(dimensions):
    """Rows are uniform in the unit cube, so the tightest rectangle's error is the concept's volume outside it."""
    epsilon, delta, n_trials, rng = 0.1, 0.05, 100, np.random.default_rng(0)
    n_rows = compute_bound(epsilon=epsilon, delta=delta, dimensions=dimensions).n_rows

    def exceeds_epsilon(n):
        x = rng.random((n, dimensions))
        y = np.where(((x > 0.1) & (x < 0.9)).all(axis=1), "yes", "no")
        columns = {f"x{index}": column for index, column in enumerate(x.T)} | {"y": y}
        model = {"learner": "rectangle", "params": {"boundary": "specific"}}
        (rectangle,) = run_job(columns, kind="fit", model=model, metrics=["accuracy"]).result["model"][
            "rectangles"
        ]
        volume = math.prod(span["high"] - span["low"] for span in rectangle["specific"].values())
        return 0.8**dimensions - volume > epsilon

    assert np.mean([exceeds_epsilon(n_rows) for _ in range(n_trials)]) <= delta
    assert np.mean([exceeds_epsilon(n_rows // 5) for _ in range(n_trials // 4)]) > 4 * delta
