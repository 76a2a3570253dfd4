import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier, MLPRegressor

from engine.learners.base import TrainingSet
from tests.support.engine import plan_job, run_job
from tests.support.linear_references import compute_max_difference, get_roles, make_linear_table

pytestmark = pytest.mark.filterwarnings("ignore:lbfgs failed to converge")


def run_mlp_job(frame, params, **spec):
    return run_job(frame, model={"learner": "mlp", "params": params}, **get_roles(frame), **spec)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "params",
    [
        {"hidden_layer_sizes": [8, 4], "max_iter": 15, "batch_size": 32, "learning_rate_init": 0.01},
        {"hidden_layer_sizes": [6], "max_iter": 15, "activation": "logistic", "alpha": 1.0},
        {"hidden_layer_sizes": [6], "max_iter": 10, "activation": "tanh", "solver": "lbfgs"},
    ],
)
def test_probabilities_match_scikit_learn_with_same_seed(n_classes, params, monkeypatch):
    monkeypatch.setattr(TrainingSet, "seed", 7)
    frame = make_linear_table(120, 4, n_classes, mixed=True)
    job = run_mlp_job(frame, params, resampling={"k": 2})
    assert compute_max_difference(job, MLPClassifier(**params, random_state=7), frame) < 1e-4


def test_regression_matches_scikit_learn_accuracy_at_any_target_scale():
    frame = make_linear_table(400, 3)
    frame["y"] = (frame["x0"] - 1) * (frame["x1"] - 1) + 0.1 * frame["y"]
    params = {"hidden_layer_sizes": [16], "max_iter": 60, "learning_rate_init": 0.02}
    job = run_mlp_job(frame, params, resampling={"method": "holdout"})
    ((train, test),) = job.splits
    x = frame.drop(columns="y").to_numpy()
    x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    fits = [MLPRegressor(**params, random_state=seed).fit(x[train], frame["y"][train]) for seed in range(5)]
    scores = [fit.score(x[test], frame["y"][test]) for fit in fits]
    assert job.result["metrics"]["r2"]["estimate"] > np.mean(scores) - 3 * np.std(scores) > 0.7
    large = run_mlp_job(frame.assign(y=1e6 * frame["y"] + 1e9), params, resampling={"method": "holdout"})
    np.testing.assert_allclose(
        (large.predictions()["predicted"] - 1e9) / 1e6, job.predictions()["predicted"], atol=1e-2
    )


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_reaching_max_iter_reports_not_converged(solver):
    frame, params = make_linear_table(60, 2, 2), {"hidden_layer_sizes": 3, "solver": solver, "tol": 0.01}
    assert "not_converged" in run_mlp_job(frame, params | {"max_iter": 2}, kind="fit").finding_codes
    assert "not_converged" not in run_mlp_job(frame, params | {"max_iter": 2000}, kind="fit").finding_codes


def test_grid_accepts_integer_or_list_for_hidden_layer_sizes():
    model = {"learner": "mlp", "params": {"max_iter": 2}, "grid": {"hidden_layer_sizes": [4, [4, 2]]}}
    job = run_job(make_linear_table(40, 2, 2), kind="model_selection", models=[model], outer={"k": 3})
    assert [candidate["params"]["hidden_layer_sizes"] for candidate in job.result["candidates"]] == [
        [4],
        [4, 2],
    ]


@pytest.mark.parametrize("sizes", [[], [0], "wide"])
def test_plan_rejects_invalid_hidden_layer_sizes(sizes):
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        plan_job(
            make_linear_table(40, 2, 2), model={"learner": "mlp", "params": {"hidden_layer_sizes": sizes}}
        )
