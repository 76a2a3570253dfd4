"""A result's description of a linear model is sufficient to compute its predictions."""

import numpy as np
import pandas as pd
import pytest

from tests.support.engine import run_job


@pytest.mark.parametrize("positive", ["no", "yes"])
def test_described_equation_reproduces_model_probabilities(positive):
    random = np.random.default_rng(0)
    x = random.normal(5, 2, 400)
    rows = pd.DataFrame(
        {
            "x": np.where(random.random(400) < 0.1, np.nan, x),
            "town": np.append(random.choice(list("abcdefghijklm"), 388), list("uvwxyz") * 2),
            "y": np.append(np.where(x + random.normal(0, 3, 400) > 6, "yes", "no")[:388], ["yes", "no"] * 6),
        }
    )
    params = {"C": None, "calibrate": "sigmoid"}
    job = run_job(rows, kind="fit", positive_label=positive, model={"learner": "logistic", "params": params})
    model, new = job.result["model"], rows.assign(town=rows["town"].replace("b", "unseen"))
    coefficients, curve = model["coefficients"], model["calibration_sigmoid"]
    assert model["fills"] == {"x": pytest.approx(rows["x"].median())} and model["not_other"] == {
        "town": ["a"]
    }

    towns = [
        0 if town == "a" else coefficients.get(f"town={town}", coefficients["town=(other)"])
        for town in new["town"]
    ]
    p = 1 / (
        1 + np.exp(-(model["intercept"] + coefficients["x"] * new["x"].fillna(model["fills"]["x"]) + towns))
    )
    z = curve["intercept"] + curve["slope"] * np.log((p + curve["padding"]) / (1 - p + curve["padding"]))
    assert job.predict(new)[f"p_{positive}"].to_numpy() == pytest.approx(1 / (1 + np.exp(-z.to_numpy())))
