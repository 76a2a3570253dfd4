"""Published and exactly computed answers."""

import numpy as np
import pandas as pd
import pytest

from tests.support.engine import run_job
from tests.support.shared_data import get_shared_path, load_expected

LEAVE_ONE_OUT = {"method": "leave_one_out"}
NIST = ["norris", "pontius", "longley", "filip", *(f"wampler{number}" for number in range(1, 6))]


def load_reference(name):
    table = pd.read_csv(get_shared_path(f"reference/{name}.csv"))
    return table, load_expected("reference")[f"{name}.csv"]


def get_coefficients(model):
    return np.array([model["intercept"], *model["coefficients"].values()])


def build_polynomial_models(max_degree):
    return [{"learner": "linear", "grid": {"degree": list(range(1, max_degree + 1))}}]


@pytest.mark.parametrize("name", NIST)
def test_nist_coefficients(name):
    table, reference_values = load_reference(f"nist_{name}")
    job = run_job(
        table, kind="fit", model={"learner": "linear", "params": {"degree": reference_values["degree"]}}
    )
    certified = np.array(reference_values["coefficients"], dtype=float)
    digits = -np.log10(np.abs(get_coefficients(job.result["model"]) / certified - 1).max() + 1e-16)
    assert digits >= max(reference_values["best_peer_digits"] - 1, 7)
    assert "singular_design" not in job.finding_codes


def test_ten_points_by_leave_one_out():
    table, reference_values = load_reference("ten_points")
    result = run_job(
        table, kind="model_selection", models=build_polynomial_models(8), outer=LEAVE_ONE_OUT, metrics=["mse"]
    ).result
    errors = [candidate["validation"] for candidate in result["candidates"]]
    np.testing.assert_allclose(
        errors, list(reference_values["leave_one_out_mse_by_degree"].values()), rtol=1e-8
    )
    np.testing.assert_allclose(
        get_coefficients(result["model"]), reference_values["coefficients_by_degree"]["2"], rtol=1e-12
    )


def test_ten_points_by_nested_leave_one_out():
    table, reference_values = load_reference("ten_points")
    job = run_job(
        table,
        kind="model_selection",
        models=build_polynomial_models(7),
        outer=LEAVE_ONE_OUT,
        inner=LEAVE_ONE_OUT,
        metrics=["mse"],
    )
    nested = reference_values["nested_leave_one_out"]
    assert job.result["metrics"]["mse"]["estimate"] == pytest.approx(nested["mse"], rel=1e-10)
    assert [split["params"]["degree"] for split in job.result["outer_splits"]] == nested["chosen"]
    assert job.result["optimism"] == pytest.approx(
        nested["mse"] - reference_values["leave_one_out_mse_by_degree"]["2"]
    )


def test_auto_by_leave_one_out():
    table, reference_values = load_reference("auto")
    spec = {
        "target": "mpg",
        "features": ["horsepower"],
        "metrics": ["mse"],
        "outer": LEAVE_ONE_OUT,
        "inner": LEAVE_ONE_OUT,
    }
    job = run_job(table, kind="model_selection", models=build_polynomial_models(10), **spec)
    errors = [candidate["validation"] for candidate in job.result["candidates"]]
    np.testing.assert_allclose(errors, reference_values["leave_one_out_mse_degree_1_to_10"], rtol=1e-9)
    assert (
        job.refit_count <= 10
    )  # Of 766,360 pairs and degrees; and the training scores of the highest degrees.


def test_auto_bootstrap_standard_errors():
    table, reference_values = load_reference("auto")
    spec = {"target": "mpg", "features": ["horsepower"], "resamples": 10_000, "metrics": []}
    job = run_job(table, kind="bootstrap", model={"learner": "linear"}, **spec)
    estimates = [job.result["intercept"], job.result["coefficients"]["horsepower"]]
    np.testing.assert_allclose(
        [estimate["estimate"] for estimate in estimates], reference_values["coefficients"], rtol=1e-12
    )
    np.testing.assert_allclose(
        [estimate["std_error"] for estimate in estimates], reference_values["bootstrap_std_errors"], rtol=0.03
    )
    assert job.refit_count == 0


def test_prostate_test_error():
    table, reference_values = load_reference("prostate")
    resampling = {"method": "predefined", "column": "train", "test_value": "F"}
    result = run_job(table, target="lpsa", model={"learner": "linear"}, resampling=resampling).result
    assert result["metrics"]["mse"]["estimate"] == pytest.approx(reference_values["test_mse"], rel=1e-10)
    assert result["metrics"]["mse"]["baseline"] == pytest.approx(reference_values["baseline_mse"], rel=1e-10)


def test_mouse_standard_error_of_the_mean():
    table, reference_values = load_reference("mouse")
    mean = run_job(table, kind="bootstrap", target="days", model={"learner": "constant"}).result["intercept"]
    assert mean["estimate"] == pytest.approx(reference_values["mean"])
    assert mean["std_error"] == pytest.approx(reference_values["bootstrap_std_error"], rel=0.05)


@pytest.mark.parametrize(
    ("name", "target", "identifier", "least_accuracy"),
    [
        ("wpbc", "outcome", "id", 0.78),
        ("penguins", "species", None, 0.97),
        ("titanic", "survived", None, 0.77),
    ],
)
def test_real_tables_run_without_preprocessing(name, target, identifier, least_accuracy):
    table, reference_values = load_reference(name)
    job = run_job(table, target=target, model={"learner": "logistic"})
    assert job.result["n_rows"] == reference_values["rows"]
    accuracy = job.result["metrics"]["accuracy"]
    assert accuracy["estimate"] > least_accuracy > accuracy["baseline"]
    assert identifier not in job.spec["features"]
