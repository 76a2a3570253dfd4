"""A model of several weighted members is the weighted mean of those members fitted alone."""

import numpy as np
import pytest

from engine.data.raw_features import RawFeatures
from engine.data.targets import ClassificationTarget, RegressionTarget, get_positive_index
from engine.data.task_data import TaskData
from engine.fitting.artifacts import dump_model, load_model
from engine.fitting.candidates import Candidate
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.model import FinalModel
from engine.fitting.selected_models import SelectedModel
from engine.learners.registry import LEARNERS
from tests.support.engine import run_job, to_frame, to_table

MEMBERS = {
    "regression": [("tree", {"max_depth": 2}), ("ridge", {"degree": 2}), ("constant", {})],
    "classification": [("tree", {"max_depth": 2}), ("svm", {}), ("constant", {})],
}


@pytest.mark.parametrize("task", MEMBERS)
def test_stored_blend_predicts_weighted_mean_of_members(task):
    random = np.random.default_rng(0)
    columns = {"x": random.normal(size=120), "kind": random.choice(list("abc"), 120)}
    y = columns["x"] + (columns["kind"] == "a") + random.normal(size=120)
    y, classes = (y, ()) if task == "regression" else ((y > 0) * 1, ("no", "yes"))
    table = to_table(columns)
    target = ClassificationTarget(classes, 1) if classes else RegressionTarget()
    data = TaskData(target, RawFeatures.from_columns(table.columns, 120), y, np.arange(120))
    candidates = [
        Candidate(LEARNERS[name], LEARNERS[name].params(**params)) for name, params in MEMBERS[task]
    ]
    weights = np.array([0.3, 0.5, 0.2])

    model, trained = FinalModel.fit(
        data,
        SelectedModel.from_weights(candidates, weights, DecisionRule(get_positive_index(target), 0.4)),
        0,
    )
    actual = to_frame(load_model(dump_model(model)).predict(table).table)

    output_name, columns["y"] = ("p_yes", np.array(classes)[y]) if classes else ("predicted", y)
    member_predictions = [
        run_job(columns, kind="fit", model={"learner": name, "params": params}, seed=0).predict(table)[
            output_name
        ]
        for name, params in MEMBERS[task]
    ]
    assert actual[output_name].to_numpy() == pytest.approx(weights @ member_predictions)
    assert trained.values[:, -1] == pytest.approx(weights @ member_predictions)
    if classes:
        assert ((actual["predicted"] == "yes") == (actual["p_yes"] >= 0.4)).all()
    description = model.describe()
    assert description.learner == "blend"
    assert [(member.learner, member.weight) for member in description.members] == [
        (MEMBERS[task][1][0], 0.5),
        ("tree", 0.3),
        ("constant", 0.2),
    ]
    assert description.members[1].params["max_depth"] == 2
