import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError
from sklearn.metrics import precision_recall_curve

from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget
from engine.data.task_data import GroundTruth
from engine.metrics.registry import METRICS
from engine.metrics.threshold import Threshold, find_best_threshold

parse_rule = TypeAdapter(Threshold).validate_python
BINARY = ClassificationTarget((0, 1), 1)
COSTS = {"costs": {"false_positive": 1, "false_negative": 5}}


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.sampled_from(["f1", "mcc", "error_rate", "balanced_accuracy", "costs"]),
    st.integers(0, 999),
    st.booleans(),
)
def test_best_threshold_matches_exhaustive_search(name, seed, positive):
    rng = np.random.default_rng(seed)
    probabilities = rng.integers(0, 11, 40) / 10
    is_positive = np.append(rng.random(38) < probabilities[:38], [True, False])
    target = ClassificationTarget((0, 1), int(positive))
    truth = GroundTruth(target, (is_positive == positive).astype(int), rng.uniform(0.5, 2, 40))

    def loss(threshold):
        is_predicted_positive = probabilities >= threshold
        if name == "costs":
            return truth.weights @ (
                1 * (is_predicted_positive & ~is_positive) + 5 * (~is_predicted_positive & is_positive)
            )
        value = METRICS[name].score(
            truth, Predictions(np.eye(2)[(is_predicted_positive == positive).astype(int)])
        )
        return -value if METRICS[name].higher_is_better else value

    best = find_best_threshold(
        parse_rule(COSTS if name == "costs" else {"metric": name}), truth, probabilities
    )
    assert 0 <= best <= 1
    assert loss(best) == pytest.approx(np.nanmin([loss(threshold) for threshold in np.arange(21) / 20]))


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.integers(0, 999), st.sampled_from([0.3, 0.8, 1.0]))
def test_threshold_maximizes_precision_subject_to_recall(seed, min_recall):
    rng = np.random.default_rng(seed)
    probabilities, weights = rng.integers(0, 11, 40) / 10, rng.uniform(0.5, 2, 40)
    y = np.append(rng.random(38) < probabilities[:38], [True, False]).astype(int)
    rule = parse_rule({"metric": "precision", "subject_to": {"metric": "recall", "at_least": min_recall}})
    is_predicted_positive = probabilities >= find_best_threshold(
        rule, GroundTruth(BINARY, y, weights), probabilities
    )
    precisions, recalls, _ = precision_recall_curve(y, probabilities, sample_weight=weights)
    assert np.average(is_predicted_positive[y == 1], weights=weights[y == 1]) >= min_recall - 1e-9
    assert np.average(y[is_predicted_positive], weights=weights[is_predicted_positive]) == pytest.approx(
        precisions[recalls >= min_recall - 1e-9].max()
    )


def test_threshold_minimizes_cost_subject_to_selection_rate():
    truth, probabilities = GroundTruth(BINARY, np.arange(10) % 2), np.arange(10) / 10
    rule = parse_rule(COSTS | {"subject_to": {"metric": "selection_rate", "at_most": 0.4}})
    assert find_best_threshold(rule, truth, probabilities) == pytest.approx(0.65)


def test_infeasible_condition_selects_nearest_threshold():
    truth, probabilities = GroundTruth(BINARY, np.array([0, 0, 1, 1, 0])), np.array([0.1, 0.2, 0.4, 0.6, 0.9])
    rule = parse_rule({"metric": "specificity", "subject_to": {"metric": "precision", "at_least": 0.9}})
    assert find_best_threshold(rule, truth, probabilities) == pytest.approx(0.3)


def test_threshold_lies_midway_between_classes():
    truth = GroundTruth(BINARY, np.array([0, 0, 1, 1]))
    assert find_best_threshold(
        parse_rule({"metric": "f1"}), truth, np.array([0.1, 0.2, 0.4, 0.9])
    ) == pytest.approx(0.3)


def test_threshold_follows_costs_when_only_one_class_is_present():
    assert find_best_threshold(
        parse_rule(COSTS), GroundTruth(BINARY, np.zeros(3, int)), np.full(3, 0.2)
    ) == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        (1.5, "less than or equal to 1"),
        ({"metric": "roc_auc"}, "cannot be tuned for 'roc_auc'"),
        ({"metric": "selection_rate"}, "cannot be tuned for 'selection_rate'"),
        ({"metric": "f1", "subject_to": {"metric": "recall"}}, "give at_least"),
        ({"metric": "f1", "subject_to": {"metric": "recall", "at_least": 80}}, "runs from 0 to 1"),
        ({"metric": "f1", "subject_to": {"metric": "brier", "at_most": 1}}, "cannot be tuned for 'brier'"),
        ({"costs": {"false_positive": 1}}, "false_negative"),
        ({"costs": {"false_positive": -1, "false_negative": 1}}, "greater than 0"),
    ],
)
def test_invalid_threshold_raises_one_validation_error(value, expected_message):
    with pytest.raises(ValidationError, match=expected_message) as error_info:
        parse_rule(value)
    assert error_info.value.error_count() == 1
