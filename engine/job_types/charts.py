"""The data points and model curves that a report plots."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from engine.data.predictions import OutOfFold, Predictions
from engine.data.raw_features import RawFeatures
from engine.data.targets import ClassificationTarget, RegressionTarget, get_positive_index
from engine.data.task_data import TaskData
from engine.features.preprocessor import Preprocessor
from engine.fitting.artifacts import AnyModel
from engine.fitting.candidates import Candidate
from engine.fitting.model import FinalModel
from engine.fitting.refit import fit, get_unscaled_coefficients
from engine.job_types.series_charts import SeriesChart, build_series_charts
from engine.runtime.arrays import Floats
from engine.schema import Label, Response, optional
from engine.table import Table

_MAX_SAMPLE_ROW_COUNT = 400
_CURVE_POINT_COUNT = 60
_MAX_PATH_COLUMN_COUNT = 12
_MAX_PATH_POINT_COUNT = 25
_MAX_PATH_ELEMENT_COUNT = 500_000


class Sample(Response):
    """A sample of the rows, where there are only one or two features and all are numeric."""

    features: dict[str, list[float]]
    actual: list[Label]


class FittedCurve(Response):
    """The model along its one feature: its prediction, or the probability of `positive_label`."""

    feature: str
    x: list[float]
    predicted: list[float | None]
    lower: list[float | None] | None = optional()
    upper: list[float | None] | None = optional()


class Path(Response):
    """The largest coefficients as the penalty changes, fitted on all rows. Each is per SD of its column."""

    parameter: str
    values: list[float]
    coefficients: dict[str, list[float | None]]


class Drawn(Response):
    """Fields of any result that has a final model."""

    sample: Sample | None = optional()
    fitted_curve: FittedCurve | None = optional()
    series_charts: list[SeriesChart] | None = optional()
    """For a model that forecasts from history."""


def _is_plottable(data: TaskData, max_feature_count: int) -> bool:
    features = data.inputs.features
    return 0 < len(features) <= max_feature_count and all(feature.type == "number" for feature in features)


def build_sample(data: TaskData) -> Sample | None:
    if not _is_plottable(data, 2):
        return None
    rows = np.flatnonzero(~np.isnan(data.inputs.numeric_matrix).any(axis=1))
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_SAMPLE_ROW_COUNT)).astype(np.intp)]
    columns = {
        feature.name: column[rows].tolist()
        for feature, column in zip(data.inputs.features, data.inputs.columns, strict=True)
    }
    match data.target:
        case RegressionTarget():
            actual = data.y[rows].tolist()
        case ClassificationTarget(classes=classes):
            actual = [classes[index] for index in data.y[rows].tolist()]
    return Sample(features=columns, actual=actual)


def build_curve_points(data: TaskData) -> RawFeatures | None:
    if not _is_plottable(data, 1) or data.n_outputs > 2 or np.isnan(column := data.inputs.columns[0]).all():
        return None
    points = np.linspace(np.nanmin(column), np.nanmax(column), _CURVE_POINT_COUNT)
    return RawFeatures(data.inputs.features, [points], _CURVE_POINT_COUNT)


def get_reported_outputs(predictions: Predictions, positive_index: int | None) -> Floats:
    """Return the (..., outputs) values or probabilities of `predictions`: only column `positive_index`, if given."""
    values = predictions.values if predictions.probabilities is None else predictions.probabilities
    return values if positive_index is None else values[..., [positive_index]]


def build_plot_fields(
    data: TaskData, table: Table, model: AnyModel, out_of_fold: OutOfFold | None = None
) -> dict[str, Any]:
    """Return the fields of `Drawn`."""
    if not isinstance(model, FinalModel):
        return {"series_charts": build_series_charts(data, table, model, out_of_fold)}
    curve = None
    if (points := build_curve_points(data)) is not None:
        predicted = get_reported_outputs(model.predict_features(points), get_positive_index(data.target))[
            :, 0
        ].tolist()
        curve = FittedCurve(
            feature=points.features[0].name, x=points.columns[0].tolist(), predicted=predicted
        )
    return {"sample": build_sample(data), "fitted_curve": curve}


def compute_regularization_path(
    data: TaskData, model: AnyModel, candidates: Sequence[Candidate], seed: int
) -> Path | None:
    """Return the regularization path through `model`, or None if it has none or it would noticeably slow the job."""
    if not isinstance(model, FinalModel):
        return None
    selected = model.candidate
    parameter = next((name for name in ("alpha", "C") if hasattr(selected.params, name)), None)
    if parameter is None or model.coefficients is None or len(model.coefficients) > 1:
        return None
    if list(model.features) != data.inputs.features:
        return None
    other_params = selected.params.model_dump(exclude={parameter})
    path_candidates = [
        candidate
        for candidate in candidates
        if candidate.learner is selected.learner
        and candidate.preprocessing == selected.preprocessing
        and getattr(candidate.params, parameter)
        and candidate.params.model_dump(exclude={parameter}) == other_params
    ]
    path_candidates.sort(key=lambda candidate: getattr(candidate.params, parameter))
    path_candidates = path_candidates[:: -(-len(path_candidates) // _MAX_PATH_POINT_COUNT) or 1]
    if (
        len(path_candidates) < 3
        or data.n_rows * model.transform.n_columns > _MAX_PATH_ELEMENT_COUNT
        or not model.transform.n_columns
        or model.transform.sparse_encoders.encoders
    ):
        return None
    rows = np.arange(data.n_rows)
    train, fitted = fit(data, rows, Preprocessor(data, rows), path_candidates, seed, test_rows=rows[:1])
    coefficient_arrays = [
        get_unscaled_coefficients(fitted, index, train.transform, get_positive_index(data.target))
        for index in range(len(path_candidates))
    ]
    unscaled_transform = replace(train.transform, offset=np.empty(0), multiplier=np.empty(0))
    standardized_coefficients = np.array(
        [coefficients[0, 1:] for coefficients in coefficient_arrays if coefficients is not None]
    ) * unscaled_transform.build_dense_matrix(data.inputs).std(axis=0)
    largest_columns = np.argsort(-np.abs(standardized_coefficients).mean(axis=0), kind="stable")[
        :_MAX_PATH_COLUMN_COUNT
    ]
    return Path(
        parameter=parameter,
        values=[getattr(candidate.params, parameter) for candidate in path_candidates],
        coefficients={
            train.transform.names[column]: standardized_coefficients[:, column].tolist()
            for column in largest_columns
        },
    )
