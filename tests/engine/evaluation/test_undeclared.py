"""`undeclared_time` and `undeclared_group` undermine the answer only where a measured error is clearly worse."""

import re

import numpy as np
import pytest

from tests.support.engine import plan_job

TREE, RIDGE = {"learner": "tree"}, {"learner": "ridge"}
ROW_COUNT = 300
STEPS = np.arange(ROW_COUNT)
DATES = np.datetime64("2020-01-01") + STEPS
GROUPS = STEPS // 6
X, NOISE, EFFECTS, TRAITS = np.random.default_rng(0).normal(size=(4, ROW_COUNT))
GROUPED_Y = X + 2 * EFFECTS[GROUPS] + NOISE


def get_critical_messages(columns, model=TREE, **spec):
    findings = plan_job(columns, model=model, **spec).data_findings
    return [
        finding.message for finding in findings if finding.undermines_answer and "undeclared" in finding.code
    ]


def parse_errors(message):
    return [float(value) for value in re.search(r"is ([\d.]+) on .*against ([\d.]+)", message).groups()]


def test_trend_undermines_only_models_that_cannot_extrapolate():
    columns = {"day": DATES, "y": 0.06 * STEPS + NOISE}
    [message] = get_critical_messages(columns)
    later_error, random_error = parse_errors(message)
    # A constant forecast over a window of 45 rows misses by 0.06 for each row that has passed.
    assert later_error == pytest.approx(np.sqrt(1 + (0.06 * 45) ** 2 / 3), rel=0.2)
    assert random_error == pytest.approx(1, rel=0.15)
    assert not get_critical_messages(columns, RIDGE)
    assert not get_critical_messages(columns, time="day")


@pytest.mark.parametrize(("model", "y"), [(TREE, np.cumsum(NOISE)), (RIDGE, (STEPS / 70) ** 2 + NOISE)])
def test_drifting_target_undermines_answer_in_any_row_order(model, y):
    order = np.random.default_rng(1).permutation(ROW_COUNT)
    assert get_critical_messages({"day": DATES[order], "x": X, "y": y[order]}, model)


def test_calendar_pattern_that_repeats_does_not_undermine_answer():
    dates = np.datetime64("2020-01-01") + 5 * STEPS
    y = 4 * np.sin(2 * np.pi * 5 * STEPS / 365.25) + 3 * (5 * STEPS % 7 < 2) + NOISE
    assert not get_critical_messages({"day": dates, "y": y})


@pytest.mark.parametrize("seed", range(10))
def test_unrelated_dates_and_groups_do_not_undermine_answer(seed):
    x, noise = np.random.default_rng(seed).standard_t(4, size=(2, ROW_COUNT))
    y = x + noise > 0 if seed % 2 else x + noise
    assert not get_critical_messages({"day": DATES, "patient": GROUPS, "x": x, "y": y})


@pytest.mark.parametrize("name", ["patient", "tag"])
def test_group_effects_give_both_errors(name):
    [message] = get_critical_messages({name: [f"p{group}" for group in GROUPS], "x": X, "y": GROUPED_Y})
    new_group_error, random_error = parse_errors(message)
    assert new_group_error == pytest.approx((GROUPED_Y - X).std(), rel=0.15)
    assert random_error == pytest.approx(1.15, rel=0.15)


def test_excluded_identifier_undermines_answer_only_if_features_identify_group():
    columns = {"patient_id": GROUPS, "x": X, "y": GROUPED_Y}
    assert not get_critical_messages(columns)
    traits = {f"trait{index}": TRAITS[GROUPS + 50 * index] for index in range(4)}
    assert get_critical_messages(columns | traits)


@pytest.mark.parametrize(
    ("name", "level_count"), [("sex", 2), ("region", 8), ("region", 50), ("age_group", 12), ("colour", 26)]
)
def test_ordinary_category_does_not_undermine_answer(name, level_count):
    levels = STEPS % level_count
    labels = [f"r{level}" if name == "region" else chr(97 + level) * 3 for level in levels]
    assert not get_critical_messages({name: labels, "x": X, "y": X + 3 * EFFECTS[levels] + NOISE})


def test_predefined_folds_that_respect_groups_or_time_do_not_undermine_answer():
    resampling = {"method": "predefined", "column": "fold"}
    grouped = {"patient": [f"p{group}" for group in GROUPS], "x": X, "y": GROUPED_Y}
    assert not get_critical_messages(grouped | {"fold": GROUPS % 5}, resampling=resampling)
    assert get_critical_messages(grouped | {"fold": STEPS % 5}, resampling=resampling)
    walk = {"day": DATES, "y": np.cumsum(NOISE)}
    assert not get_critical_messages(walk, resampling={"method": "holdout", "shuffle": False})


def test_groups_are_found_in_long_table():
    rng = np.random.default_rng(2)
    groups = rng.integers(10_000, size=50_000)
    y = 2 * rng.normal(size=10_000)[groups] + rng.normal(size=len(groups))
    assert get_critical_messages({"customer": groups.astype(str), "y": y})


def test_unique_labels_with_one_frequent_value_are_not_reported_as_groups():
    notes = np.where(STEPS % 4, "none", np.char.add("note ", STEPS.astype(str)))
    findings = plan_job({"note": notes, "y": 9.0 * (notes == "none") + NOISE}, model=RIDGE).data_findings
    assert "undeclared_group" not in [finding.code for finding in findings]
