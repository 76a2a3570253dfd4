"""Costs, quantiles and conditions on the threshold, through whole jobs."""

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss

from engine.errors import InputError
from tests.support.engine import run_job

COSTS = {"false_positive": 1, "false_negative": 5}
LOGISTIC, LINEAR = {"learner": "logistic"}, {"learner": "linear"}


def make_columns(n_classes=0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = x + rng.normal(size=400)
    return {"x": x, "y": np.digitize(y, [0.7, -1][: n_classes - 1]) if n_classes else y}


def test_cost_is_the_mean_cost_of_the_out_of_fold_labels():
    job = run_job(make_columns(2), model=LOGISTIC, costs=COSTS, require=[{"metric": "cost", "at_most": 3}])
    [[_, false_positives], [false_negatives, _]] = job.result["confusion_matrix"]["counts"]
    cost = job.result["metrics"]["cost"]
    assert cost["estimate"] == pytest.approx((false_positives + 5 * false_negatives) / 400)
    assert cost["interval"][0] < cost["estimate"] < cost["interval"][1] and job.result["verdict"] == "pass"


def test_cost_threshold_adds_and_lowers_cost_metric():
    untuned, tuned, by_name = (
        run_job(make_columns(2), model=LOGISTIC, **spec).result["metrics"]["cost"]["estimate"]
        for spec in (
            {"costs": COSTS},
            {"threshold": {"costs": COSTS}},
            {"costs": COSTS, "threshold": {"metric": "cost"}},
        )
    )
    assert by_name == tuned < 0.8 * untuned


def test_threshold_condition_holds_out_of_fold():
    threshold = {"metric": "recall", "subject_to": {"metric": "selection_rate", "at_most": 0.1}}
    metrics = run_job(make_columns(2), model=LOGISTIC, threshold=threshold).result["metrics"]
    assert metrics["selection_rate"]["estimate"] == pytest.approx(0.1, abs=0.015)


def test_quantile_adds_pinball_loss():
    job = run_job(make_columns(), model=LINEAR, quantile=0.9)
    expected = mean_pinball_loss(job.predictions().actual, job.predictions().predicted, alpha=0.9)
    assert job.result["metrics"]["pinball_loss"]["estimate"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("n_classes", "spec", "expected_message"),
    [
        (2, {"metrics": ["cost"]}, "metrics: cost needs the field `costs`"),
        (2, {"threshold": {"metric": "cost"}}, "threshold.metric: cost needs the field `costs`"),
        (3, {"costs": COSTS}, "costs: cost applies to two classes"),
        (3, {"metrics": ["selection_rate"]}, "metrics: selection_rate applies to two classes"),
        (0, {"costs": COSTS}, "costs: 'cost' is not a metric for regression"),
        (2, {"quantile": 0.9}, "quantile: 'pinball_loss' is not a metric for classification"),
        (0, {"metrics": ["rmsle"]}, "metrics: rmsle needs a target of 0 or more"),
        (0, {"metrics": ["poisson_deviance"]}, "metrics: poisson_deviance needs a target of 0 or more"),
    ],
)
def test_inapplicable_metric_is_rejected(n_classes, spec, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_job(make_columns(n_classes), model=LOGISTIC if n_classes else LINEAR, **spec)
