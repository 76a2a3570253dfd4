"""Findings about new rows whose distribution differs from that of the training rows."""

import numpy as np
import pandas as pd
import pytest

from tests.support.engine import run_job, to_table


def make_patients(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "albumin": rng.normal(3.5, 0.4, row_count),
            "visits": rng.poisson(2, row_count),
            "weight": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(70, 10, row_count)),
            "income": rng.lognormal(10, 1.5, row_count),
            "ward": rng.choice(["east", "west", "north"], row_count),
            "seen": np.datetime64("2020-01-01") + rng.integers(0, 700, row_count).astype("timedelta64[D]"),
            "y": rng.normal(size=row_count),
        }
    )


@pytest.fixture(scope="module")
def findings():
    model = run_job(make_patients(3000, 0), kind="fit", model={"learner": "ridge"}).model()
    return lambda rows: {finding.code: finding.message for finding in model.predict(to_table(rows)).findings}


@pytest.mark.parametrize("n", [1, 5, 30, 200, 5000])
def test_predict_reports_no_finding_for_rows_from_training_distribution(findings, n):
    assert [findings(make_patients(n, seed)) for seed in range(1, 21)] == [{}] * 20


def test_predict_reports_out_of_range_value_with_its_row(findings):
    rows = make_patients(3, 1)
    rows.loc[1, "albumin"] = 35
    messages = findings(rows)
    assert list(messages) == ["values_out_of_range"]
    minimum = make_patients(3000, 0)["albumin"].min()
    assert f"'albumin' (35 in row 1; training had {minimum:.6g} to" in messages["values_out_of_range"]


def test_predict_reports_entirely_missing_columns(findings):
    messages = findings(make_patients(50, 1).assign(weight=np.nan, ward=None))
    assert list(messages) == ["empty_columns"]
    assert "'weight', 'ward'" in messages["empty_columns"]


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({"albumin": lambda rows: rows["albumin"] + 0.3}, "'albumin' (at most 3."),
        ({"ward": "east"}, "'ward' ('east' in 3"),
        (
            {"weight": lambda rows: rows["weight"].where(rows.index % 3 == 0)},
            "'weight' (empty in 19% of the training rows",
        ),
    ],
)
def test_predict_reports_shifted_column_with_its_fractions(findings, change, expected_text):
    messages = findings(make_patients(500, 1).assign(**change))
    assert list(messages) == ["shifted_columns"]
    assert (
        expected_text in messages["shifted_columns"]
        and messages["shifted_columns"].count("training rows, and") == 1
    )


def test_predict_reports_no_shift_for_later_dates(findings):
    assert findings(make_patients(500, 1).assign(seen=np.datetime64("2022-01-15"))) == {}


def test_predict_reports_extrapolation_past_a_short_tailed_feature():
    x = np.linspace(0, 10, 40)
    model = run_job({"x": x, "y": 2 * x + np.sin(7 * x)}, kind="fit", model={"learner": "ridge"}).model()
    assert model.predict(to_table({"x": [-1.0, 5.0, 11.0]})).findings == []
    [finding] = model.predict(to_table({"x": [5.0, 13.0]})).findings
    assert finding.code == "extrapolation"
    assert "'x' (13 in row 1; training had 0 to 10)" in finding.message
