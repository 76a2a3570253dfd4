"""The models of the default search for regular series."""

from engine.data.task_data import TaskData
from engine.data.timeline import ForecastSetup
from engine.planning.auto import Effort
from engine.planning.models import ModelSpec

_LOCAL_FORECASTERS = "naive", "drift", "croston", "tsb", "theta", "exponential_smoothing"
_MAX_SERIES_FOR_CALENDAR = 200
_CLIPPED = {"clip_predictions": True}
_BOOSTING = {
    "max_levels": 64,
    "gap_indicators": True,
    "start": "additive",
    "max_depth": 6,
    "colsample_bylevel": 0.4,
}


def list_forecast_models(
    data: TaskData, setup: ForecastSetup, effort: Effort
) -> tuple[list[ModelSpec], list[str]]:
    """Return the models for `data`, and a sentence for each thing that was left out."""
    models = [ModelSpec(name=name, learner=name, params=_CLIPPED) for name in _LOCAL_FORECASTERS]
    for season in setup.seasons:
        name = "seasonal_naive" if season == setup.seasons[0] else f"seasonal_naive_{season}"
        models.append(ModelSpec(name=name, learner="seasonal_naive", params=_CLIPPED | {"season": season}))
    global_names = ["lag_boosting"] if effort == "quick" else ["lag_boosting", "lag_network"]
    models += [ModelSpec(name=name, learner=name, params=_CLIPPED) for name in global_names]
    series_count = 1 if data.series is None else int(data.series.max()) + 1
    has_varying_features = bool(set(setup.known_names) - set(setup.static_names))
    if series_count > _MAX_SERIES_FOR_CALENDAR and not has_varying_features:
        return models, [
            f"With {series_count:,} series and no other feature, no model of the calendar alone was tried."
        ]
    # They read the time, so that they have a feature even where the job has none.
    features = list(dict.fromkeys([*setup.known_names, setup.time_name]))
    # A line follows a trend and a feature's effect beyond the training range, but not out to a mistyped value.
    linear_params = _CLIPPED | {"alpha": 0.1, "clip_margin": 10, "max_levels": 64}
    models.append(ModelSpec(name="ridge", learner="ridge", params=linear_params, features=features))
    models.append(ModelSpec(name="additive", learner="additive", params=_CLIPPED, features=features))
    if effort != "quick":
        params = _CLIPPED | _BOOSTING | {"learning_rate": 0.08, "n_estimators": 200}
        models.append(
            ModelSpec(
                name="calendar_boosting", learner="stochastic_boosting", params=params, features=features
            )
        )
    return models, []
