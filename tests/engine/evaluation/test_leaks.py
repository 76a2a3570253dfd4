"""Leaks through free text, missing values, calendar parts and rare levels."""

import numpy as np
import pytest

from tests.support.engine import plan_job, run_job

LOGISTIC = {"learner": "logistic"}
ROW_COUNT = 600
WORDS = [a + b for a in ("pa", "lo", "mi", "su", "ter", "ven") for b in ("ra", "del", "no", "sk", "ly")]
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, ROW_COUNT))
UNIFORM = RANDOM.random(ROW_COUNT)
Y = X + 2 * RANDOM.normal(size=ROW_COUNT) > 0.8
FILLER = [" ".join(words) for words in RANDOM.choice(WORDS, (ROW_COUNT, 8))]
MONDAYS = np.datetime64("2020-01-06") + 7 * RANDOM.integers(2000, size=ROW_COUNT)


def get_leaks(plan):
    return [finding.message for finding in plan.data_findings if finding.code == "target_leak"]


def make_notes(endings):
    return [f"{text} {ending}" for text, ending in zip(FILLER, endings, strict=True)]


@pytest.mark.parametrize(
    ("values", "min_explained"),
    [
        (make_notes(np.where(Y, "escalated", "closed")), 0.99),
        (
            make_notes(
                np.where(Y, RANDOM.choice(["sent upstairs", "manager called", "tier two"], ROW_COUNT), "")
            ),
            0.95,
        ),
        (np.where(Y & (UNIFORM < 0.95), NOISE, np.nan), 0.85),
        (np.where(~Y & (UNIFORM < 0.95), NOISE, np.nan), 0.8),
        (np.where(Y & (UNIFORM < 0.95), FILLER, None), 0.85),
        (np.where(Y & (UNIFORM < 0.95), np.where(NOISE > 0, "card", "cash"), None), 0.85),
        (np.where(Y & (UNIFORM < 0.95), MONDAYS, np.datetime64("NaT", "D")), 0.85),
        (np.where(Y & (UNIFORM < 0.95), np.exp(NOISE), 0), 0.8),
        (MONDAYS + np.where(Y, 5, RANDOM.integers(5, size=ROW_COUNT)), 0.99),
    ],
    ids=["note", "phrases", "number", "majority", "text", "category", "date", "zero", "weekday"],
)
def test_column_that_reveals_class_is_reported_with_its_strength(values, min_explained):
    plan = plan_job({"x": X, "after": values, "y": Y}, model=LOGISTIC)
    [message] = get_leaks(plan)
    strongest = plan.strengths.build_strongest_features()[0]
    assert message.startswith("'after' alone")
    assert strongest.feature == "after" and strongest.explained > min_explained


def test_missing_values_explain_their_squared_correlation_with_class():
    is_present = Y & (UNIFORM < 0.6)
    plan = plan_job({"x": X, "after": np.where(is_present, NOISE, np.nan), "y": Y}, model=LOGISTIC)
    assert plan.strengths.explained[1] == pytest.approx(np.corrcoef(is_present, Y)[0, 1] ** 2, abs=0.02)
    assert not get_leaks(plan)


def test_column_filled_for_one_of_three_classes_is_a_leak():
    labels = np.where(Y, "returned", np.where(NOISE > 0, "kept", "lost"))
    assert get_leaks(plan_job({"x": X, "refund": np.where(Y, UNIFORM, np.nan), "y": labels}, model=LOGISTIC))


def test_informative_text_gets_its_strength_and_no_finding():
    is_angry = Y ^ (UNIFORM < 0.15)
    columns = {"noise": FILLER, "review": make_notes(np.where(is_angry, "awful", "fine")), "y": Y}
    plan = plan_job(columns, model=LOGISTIC)
    assert plan.strengths.explained == pytest.approx([0, np.corrcoef(is_angry, Y)[0, 1] ** 2], abs=0.08)
    assert not get_leaks(plan)


def test_screening_test_for_rare_class_is_no_leak():
    is_ill = np.arange(ROW_COUNT) < 25
    assert not get_leaks(plan_job({"x": X, "test": is_ill | (UNIFORM < 0.08), "y": is_ill}, model=LOGISTIC))


def test_category_with_more_levels_than_sampled_rows_is_evaluated():
    rng = np.random.default_rng(1)
    levels = rng.integers(20_000, size=80_000)
    columns = {"code": levels.astype(str), "other": rng.permutation(levels).astype(str)}
    plan = plan_job(columns | {"y": rng.random(20_000)[levels] < 0.5}, kind="fit", model=LOGISTIC)
    assert plan.strengths.explained == pytest.approx([1, 0], abs=0.02)
    assert get_leaks(plan)


def test_near_perfect_score_is_reported_only_with_one_dominant_feature():
    columns = {"x": X, "flag": Y ^ (UNIFORM < 0.018), "y": Y}
    assert not get_leaks(plan_job(columns, model=LOGISTIC))
    [finding] = run_job(columns, model=LOGISTIC).result["findings"]
    assert finding["code"] == "target_leak" and finding["undermines_answer"]
    assert "rests on 'flag'" in finding["message"]
    separable = run_job({"x": X, "z": NOISE, "y": 2 * X + NOISE > 0}, model=LOGISTIC)
    assert (
        separable.result["metrics"]["roc_auc"]["estimate"] > 0.99
        and "target_leak" not in separable.finding_codes
    )
