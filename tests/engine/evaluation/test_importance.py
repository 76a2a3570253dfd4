import numpy as np
import pytest

from engine.errors import InputError
from tests.support.engine import plan_job, run_job
from tests.support.panels import make_panel

LINEAR = {"learner": "linear"}


def make_columns(n=300):
    rng = np.random.default_rng(0)
    strong, weak, noise, error = rng.normal(size=(4, n))
    soil = rng.choice(["clay", "sand"], n)
    y = 2 * strong + weak + 3 * (soil == "clay") + 0.5 * error
    return {"noise": noise, "soil": soil, "weak": weak, "strong": strong, "y": y}


def get_importances(result):
    return {importance["feature"]: importance for importance in result["importance"]}


@pytest.mark.parametrize("resampling", [{}, {"k": 3, "repeats": 2}, {"method": "bootstrap", "repeats": 8}])
def test_importance_equals_twice_feature_variance_contribution(resampling):
    importances = get_importances(
        run_job(
            make_columns(600), model=LINEAR, metrics=["mse"], importance=True, resampling=resampling
        ).result
    )
    assert list(importances) == ["strong", "soil", "weak", "noise"]
    for name, expected in {"strong": 8, "soil": 4.5, "weak": 2, "noise": 0}.items():
        low, high = importances[name]["interval"]
        assert low - 0.001 <= expected <= high + 0.001 and high - low < 0.6 * expected + 0.02


def test_overfitted_noise_feature_has_no_importance():
    model = {"learner": "random_forest", "params": {"n_estimators": 10}}
    importances = get_importances(
        run_job(make_columns(), model=model, metrics=["r2"], importance=True, resampling={"k": 3}).result
    )
    assert importances["noise"]["interval"][0] <= 0 and importances["strong"]["interval"][0] > 0.5


def test_importance_uses_selected_model_and_includes_interaction_terms():
    columns = make_columns()
    columns["y"] = columns["weak"] * columns["noise"] + 0.1 * columns["y"]
    columns["weak"][::25] = np.nan
    models = [LINEAR | {"params": {"first_features": 3}, "grid": {"degree": [1, 2]}}]
    importances = get_importances(
        run_job(columns, kind="model_selection", models=models, importance=True).result
    )
    assert min(importances["weak"]["interval"][0], importances["noise"]["interval"][0]) > 0.4
    assert (importances["strong"]["estimate"], importances["strong"]["interval"]) == (0, [0, 0])


def test_importance_shuffles_across_single_group_test_sets():
    group = np.arange(300) // 15
    columns = make_columns() | {"g": group, "level": np.random.default_rng(1).normal(size=20)[group]}
    columns["y"] = columns["y"] + 5 * columns["level"]
    spec = {"group": "g", "resampling": {"method": "leave_one_out"}, "importance": True}
    assert next(iter(get_importances(run_job(columns, model=LINEAR, **spec).result))) == "level"


def test_compare_reports_importance_per_model():
    columns = make_columns() | {"y": make_columns()["y"] > 1.5, "t": np.arange(300)}
    models = [{"learner": "logistic"}, {"learner": "tree", "params": {"max_depth": 1}}]
    spec = {"time": "t", "metrics": ["accuracy"], "threshold": 0.4, "importance": True}
    full, stump = map(
        get_importances, run_job(columns, kind="compare", models=models, **spec).result["models"]
    )
    assert full["weak"]["estimate"] > 0.05 and stump["weak"]["estimate"] == 0


def test_importance_has_reason_when_metric_is_undefined():
    columns = make_columns(12) | {"y": np.arange(12) % 2}
    spec = {"metrics": ["roc_auc"], "resampling": {"method": "leave_one_out"}, "importance": True}
    [first, *_] = run_job(columns, model={"learner": "naive_bayes"}, **spec).result["importance"]
    assert first["estimate"] is None and "kfold" in first["reason"]


def test_importance_rejects_metric_without_direction():
    with pytest.raises(InputError, match=r"importance: .*mean_error"):
        plan_job(make_columns(), model=LINEAR, metrics=["mean_error"], importance=True)


def test_forecast_importance_ranks_known_features_and_keeps_history():
    frame, rng = make_panel(3, 72), np.random.default_rng(0)
    frame["price"], frame["noise"] = rng.normal(size=(2, len(frame)))
    frame["y"] = 50 + 10 * frame.price + rng.normal(size=len(frame))
    models = [{"learner": "naive"}, {"learner": "ridge", "features": ["price", "noise"]}]
    spec = {"kind": "model_selection", "time": "month", "series": "shop", "horizon": 6, "metrics": ["mse"]}
    result = run_job(frame, models=models, importance=True, **spec).result
    estimates = {item["feature"]: item["estimate"] for item in result["importance"]}
    # A shuffle adds twice the variance of the feature's term.
    assert estimates["price"] == pytest.approx(2 * 100 * frame.price[frame.month >= "2018-07"].var(), rel=0.2)
    assert abs(estimates["noise"]) < 0.2 and estimates["month"] is estimates["shop"] is None
    assert "forecast" in result["model"]
