import numpy as np
import pytest
from scipy import stats

from engine.errors import InputError
from engine.evaluation.pairs import apply_holm_correction
from tests.support.engine import plan_job, run_job

_RNG = np.random.default_rng(0)
_X = _RNG.normal(size=150)
COLUMNS = {"x": _X, "y": _X + _X**2 + _RNG.normal(size=150)}
MODELS = [
    {"learner": "linear", "name": "old"},
    {"learner": "linear", "name": "new", "grid": {"degree": [1, 2, 3]}},
    {"learner": "constant"},
]


@pytest.fixture(scope="module")
def compared():
    rules = [
        {"metric": "mse", "model": "new", "over": "old", "at_most": -0.1},
        {"metric": "r2", "model": "old", "at_least": 0.9},
    ]
    return run_job(COLUMNS, kind="compare", models=MODELS, metrics=["mse", "r2"], require=rules)


def test_compared_models_equal_separate_cross_validations(compared):
    for model, reported in zip(MODELS, compared.result["models"], strict=True):
        separate = run_job(COLUMNS, model=model, metrics=["mse", "r2"])
        assert reported["metrics"] == separate.result["metrics"]
        assert compared.predictions(reported["name"]).equals(separate.predictions())
        assert compared.predict(COLUMNS, reported["name"]).equals(separate.predict(COLUMNS))


def test_pair_difference_is_a_minus_b(compared):
    estimates = {model["name"]: model["metrics"] for model in compared.result["models"]}
    pairs = compared.result["pairs"]
    assert [(pair["a"], pair["b"]) for pair in pairs] == [
        ("old", "new"),
        ("old", "constant"),
        ("new", "constant"),
    ] * 2
    for pair in pairs:
        a, b = (estimates[pair[side]][pair["metric"]]["estimate"] for side in "ab")
        assert pair["difference"] == pytest.approx(a - b)
        assert (pair["interval"][0] < 0 < pair["interval"][1]) == (pair["unadjusted_p_value"] > 0.05)
    assert pairs[0]["better"] == pairs[3]["better"] == "new"
    most_significant = min(pairs[:3], key=lambda pair: pair["p_value"])
    assert most_significant["p_value"] == pytest.approx(
        3 * min(pair["unadjusted_p_value"] for pair in pairs[:3])
    )


def test_verdict_combines_requirements_of_all_models(compared):
    assert [requirement["verdict"] for requirement in compared.result["requirements"]] == ["pass", "fail"]
    assert compared.result["verdict"] == "fail"


def test_resolved_spec_reproduces_result(compared):
    assert run_job(COLUMNS, **compared.spec).result == compared.result


def test_nadeau_bengio_p_value_matches_formula():
    result = run_job(
        COLUMNS, kind="compare", models=MODELS[:2], metrics=["mae"], interval_method="nadeau_bengio"
    ).result
    a, b = (np.array(model["metrics"]["mae"]["per_split"]) for model in result["models"])
    statistic = np.mean(a - b) / np.sqrt((1 / 10 + 1 / 9) * np.var(a - b, ddof=1))
    assert result["pairs"][0]["p_value"] == pytest.approx(2 * stats.t.sf(abs(statistic), 9))


def test_identical_models_have_zero_difference():
    columns = {"x": _X, "y": COLUMNS["y"] > 1}
    result = run_job(columns, kind="compare", models=[{"learner": "logistic"}] * 2).result
    assert [model["name"] for model in result["models"]] == ["logistic", "logistic_2"]
    assert {(pair["difference"], pair["p_value"]) for pair in result["pairs"]} == {(0, 1)}
    assert all(model["curves"]["roc"] and model["curves"]["precision_recall"] for model in result["models"])


def test_holm_adjustment_matches_known_values():
    adjusted = apply_holm_correction(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    assert adjusted == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True)


def test_plan_rejects_requirement_without_model():
    with pytest.raises(InputError, match="say which model"):
        plan_job(COLUMNS, kind="compare", models=MODELS, require=[{"metric": "r2", "at_least": 0}])
