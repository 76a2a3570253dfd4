"""The bounds that training targets give evidence for, and those that they do not."""

from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from engine.data.raw_features import RawFeatures
from engine.data.valid_range import learn_valid_range
from tests.support.engine import to_table

ROW_COUNT = 300
STEPS = np.linspace(0, 1, ROW_COUNT)

# Each target is a function of the feature x, which rises from 0 to 1, and of standard normal noise.
TARGETS = {
    "log-normal": (lambda x, noise: np.exp(2 * x + noise), (0, inf)),
    "many zeros": (lambda x, noise: 200 * np.maximum(x + noise, 0), (0, inf)),
    "losses": (lambda x, noise: -np.exp(x + noise), (-inf, 0)),
    "slow decay": (lambda x, noise: 500 * np.exp(-x + 0.01 * noise), (0, inf)),
    "fraction": (lambda x, noise: expit(4 * x - 2 + 2 * noise), (0, 1)),
    "percentage": (lambda x, noise: 100 * expit(2 * x + 1 + noise), (0, 100)),
    "rating": (lambda x, noise: np.clip(np.round(2.5 + x + 1.5 * noise), 1, 5), (1, 5)),
    "capped price": (lambda x, noise: np.minimum(200 * np.exp(x + 0.3 * noise), 500), (0, 500)),
    "signed": (lambda x, noise: x + noise, (-inf, inf)),
    "trend towards zero": (lambda x, noise: 150 - 140 * x + noise, (-inf, inf)),
    "trend towards 100": (lambda x, noise: 40 + 57 * x + 0.5 * noise, (-inf, inf)),
    "trend towards 1": (lambda x, noise: 0.3 + 0.6 * x + 0.02 * noise, (-inf, inf)),
    "staircase": (lambda x, noise: np.round(20 + 9 * x), (-inf, inf)),
    "noise below 100": (lambda x, noise: 55 + 10 * x + 7 * noise, (-inf, inf)),
    "constant": (lambda x, noise: 0 * x, (-inf, inf)),
}


def learn_range(y, rows=None, times=None):
    inputs = RawFeatures.from_columns(to_table({"x": np.linspace(0, 1, len(y))}).columns, len(y))
    return learn_valid_range(y, inputs, np.arange(len(y)) if rows is None else rows, times)


@pytest.mark.parametrize("name", TARGETS)
def test_learn_valid_range_returns_only_bounds_with_evidence(name):
    make_target, expected = TARGETS[name]
    for seed in range(10):
        noise = np.random.default_rng(seed).normal(size=ROW_COUNT)
        assert learn_range(make_target(STEPS, noise)) == expected


def test_largest_count_is_rarely_taken_for_a_cap():
    ranges = [learn_range(np.random.default_rng(seed).poisson(2.0, 500) * 1.0) for seed in range(200)]
    assert all(valid_range.lower == 0 for valid_range in ranges)
    assert sum(valid_range.upper < inf for valid_range in ranges) <= 2


def test_latest_level_of_a_time_series_is_not_a_cap():
    y = np.repeat([210.0, 215.0, 230.0, 240.0], [10, 10, 10, 30])
    assert learn_range(y).upper == 240
    y = np.repeat([210.0, 215.0, 230.0, 240.0], [30, 10, 2, 18])
    assert learn_range(y, times=np.arange(60)).upper == inf


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.integers(0, 10**6),
    st.sampled_from(list(TARGETS)),
    st.integers(1, 200),
    st.sampled_from([1, 1e-200, 1e200]),
)
def test_valid_range_contains_training_targets_and_ignores_other_rows(seed, name, row_count, scale):
    rng = np.random.default_rng(seed)
    y = scale * TARGETS[name][0](STEPS, rng.normal(size=ROW_COUNT))
    rows = np.sort(rng.choice(ROW_COUNT, row_count))
    valid_range = learn_range(y, rows)
    assert valid_range.lower <= y[rows].min() and y[rows].max() <= valid_range.upper
    assert learn_range(np.where(np.isin(np.arange(ROW_COUNT), rows), y, -1e6), rows) == valid_range
