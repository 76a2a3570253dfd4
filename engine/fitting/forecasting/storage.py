"""A forecasting model as a JSON header and plain arrays. It holds the history, and so every training target."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from engine.data.raw_features import Feature
from engine.data.time_grid import FixedGrid, MonthGrid, TimeGrid
from engine.data.timeline import ForecastSetup
from engine.data.valid_range import ValidRange
from engine.features.encoder_union import select_by_prefix
from engine.fitting.candidates import Candidate
from engine.fitting.forecasting.calibration import ErrorCalibration
from engine.fitting.forecasting.history import History
from engine.fitting.forecasting.members import ForecastMembers, Regression
from engine.fitting.forecasting.model import ForecastModel, ForecastOutput
from engine.fitting.forecasting.series_index import SeriesIndex
from engine.fitting.member_storage import dump_feature, dump_member, load_member, with_prefix
from engine.learners.forecasting.learners import FittedForecaster, Forecaster
from engine.learners.registry import ALL_LEARNERS
from engine.runtime.arrays import Array
from engine.runtime.stored_keys import dump_fields, load_fields


def dump_forecast_model(model: ForecastModel) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the arrays of `model`, as its job fitted it."""
    setup, members = model.setup, model.members
    header = {
        "members": [candidate.dump_setting() for candidate in members.candidates],
        "features": list(map(_dump_feature, model.features)),
        "forecast": {
            "grid": _dump_grid(setup.grid),
            "seasons": setup.seasons,
            "horizon": setup.horizon,
            "gap": setup.gap,
            "time": setup.time_name,
            "series": setup.series_name,
            "known_features": setup.known_names,
            "static_features": setup.static_names,
            "optional_features": setup.optional_names,
            "past_features": list(map(_dump_feature, setup.past_features)),
        },
    }
    arrays = {
        "weights": model.weights,
        "valid_range": np.array(model.output.valid_range),
        "quantile": np.array(model.output.quantile),
        "static_values": model.series_index.static_values,
        "time_offsets": model.series_index.time_offsets,
        **with_prefix("calibration.", dump_fields(model.output.calibration)),
        **with_prefix("history.", dump_fields(members.history)),
    }
    for index, fit in enumerate(members.fits):
        if isinstance(fit, Regression):
            arrays |= with_prefix(
                f"{index}.", dump_member(fit.member) | {"residual_coefficients": fit.residual_coefficients}
            )
        else:
            arrays |= with_prefix(f"{index}.", fit.dump_state())
    return header, arrays


def load_forecast_model(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> ForecastModel:
    """Return the model that `dump_forecast_model` stored. Raise `KeyError` for a missing key."""
    stored, features = header["forecast"], [Feature(*feature) for feature in header["features"]]
    setup = ForecastSetup(
        grid=_load_grid(stored["grid"]),
        seasons=tuple(stored["seasons"]),
        horizon=stored["horizon"],
        gap=stored["gap"],
        time_name=stored["time"],
        series_name=stored["series"],
        known_names=tuple(stored["known_features"]),
        static_names=tuple(stored["static_features"]),
        optional_names=tuple(stored["optional_features"]),
        past_features=tuple(Feature(*feature) for feature in stored["past_features"]),
    )
    candidates: list[Candidate] = []
    fits: list[FittedForecaster | Regression] = []
    for index, setting in enumerate(header["members"]):
        learner, state = ALL_LEARNERS[setting["learner"]], select_by_prefix(f"{index}.", arrays)
        candidates.append(Candidate(learner, learner.params.model_validate(setting["params"])))
        if isinstance(learner, Forecaster):
            fits.append(learner.restore_forecaster(candidates[-1].params, state))
        else:
            fits.append(
                Regression(
                    load_member(setting | {"weight": 1.0}, features, state), state["residual_coefficients"]
                )
            )
    history = History(**load_fields(History, select_by_prefix("history.", arrays)))
    calibration = ErrorCalibration(**load_fields(ErrorCalibration, select_by_prefix("calibration.", arrays)))
    output = ForecastOutput(
        calibration, ValidRange(*arrays["valid_range"].tolist()), float(arrays["quantile"])
    )
    series_index = SeriesIndex(setup, arrays["static_values"], arrays["time_offsets"])
    return ForecastModel(
        features, ForecastMembers(setup, candidates, fits, history), arrays["weights"], output, series_index
    )


def _dump_feature(feature: Feature) -> list[Any]:
    """Return all fields of `feature`. Unlike other models, this one may have no transform that records its texts."""
    return [*dump_feature(feature), feature.is_text]


def _dump_grid(grid: TimeGrid) -> dict[str, Any]:
    match grid:
        case FixedGrid():
            return {
                "start": grid.start,
                "step": grid.step,
                "is_date": grid.is_date,
                "active_slots": grid.active_slots,
            }
        case MonthGrid():
            return {
                "first_month": grid.first_month,
                "step": grid.step,
                "anchor": grid.anchor,
                "seconds": grid.seconds,
            }


def _load_grid(stored: Mapping[str, Any]) -> TimeGrid:
    if "first_month" in stored:
        return MonthGrid(stored["first_month"], stored["step"], stored["anchor"], stored["seconds"])
    return FixedGrid(stored["start"], stored["step"], stored["is_date"], tuple(stored["active_slots"]))
