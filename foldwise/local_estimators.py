"""Fits the estimators in a spec locally, and replaces each with an external model whose predictions are uploaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.errors import FoldwiseError, wrap_errors
from foldwise.estimator_structure import describe_estimator, get_final_step, infer_task, validate_estimator
from foldwise.estimators import TrainingData, cross_predict, predict_columns
from foldwise.feature_frames import FrameFormat
from foldwise.fit_metadata import GROUPS, SAMPLE_WEIGHT
from foldwise.frames import UserFrame, has_time_zone, match_names, to_parquet
from foldwise.progress import ProgressCallback
from foldwise.tables import StoredTable, TableSource
from foldwise.transport import Json, Transport


@dataclass(frozen=True, eq=False)
class LocalModel:
    """An estimator as fitted on all of a job's rows."""

    estimator: Any
    frame_format: FrameFormat
    label_names: Mapping[Any, str] | None
    """For each class, the server's spelling of it in column names. None for regression."""
    positive_label: Any
    """As the server spells it."""

    def predict(self, features: pa.Table, source: UserFrame | None, threshold: float | None) -> pa.Table:
        """Return the predictions for `features`, the server's reading of `source`, and then its kept columns.

        `threshold`, if not None, decides the labels.
        """
        with wrap_errors(f"{type(get_final_step(self.estimator)).__name__} failed to predict"):
            frame = self.frame_format.build_frame(features, source)
            columns = predict_columns(self.estimator, frame, self.label_names)
            if threshold is not None and (names := self.label_names):
                positive_name = _format_label(self.positive_label)
                negative, positive = sorted(names, key=lambda label: names[label] == positive_name)
                columns["predicted"] = np.where(
                    columns[f"p_{positive_name}"] >= threshold, positive, negative
                )
            predictions = pa.table(columns)
        for name in features.column_names[len(self.frame_format.formats) :]:
            # The server adds this suffix to a kept column that is also a feature.
            kept_name = name.removesuffix("_kept")
            kept_name = kept_name if kept_name in self.frame_format.formats else name
            while kept_name in predictions.column_names:
                kept_name += "_kept"
            predictions = predictions.append_column(kept_name, features[name])
        return predictions


def fit_local_estimators(
    transport: Transport, dataset: StoredTable, spec: Json, n_jobs: int | None, on_progress: ProgressCallback
) -> tuple[Json, dict[str, LocalModel]]:
    """Return the spec to submit, and each estimator in `spec` as fitted on all rows, by its model's name."""
    if spec["kind"] not in ("cross_validation", "compare"):
        raise FoldwiseError(
            f'A local estimator needs kind="cross_validation" or kind="compare", not {spec["kind"]}. '
            "To tune it, wrap it in a search such as GridSearchCV."
        )
    models = [dict(model) if isinstance(model, dict) else model for model in _get_models(spec)]
    if not all(isinstance(model, dict) for model in models):
        raise FoldwiseError("models: each model must be a learner's name, an estimator or a dictionary.")
    estimators = {index: model.pop("estimator") for index, model in enumerate(models) if "estimator" in model}
    for index, estimator in estimators.items():
        with wrap_errors("estimator: cannot be inspected"):
            _make_external(models[index], estimator, [model.get("name") for model in models])
    spec = spec | ({"model": models[0]} if "model" in spec else {"models": models})
    with wrap_errors("estimator: cannot be inspected"):
        if not spec.get("task") and len(tasks := set(map(infer_task, estimators.values())) - {None}) == 1:
            spec["task"] = tasks.pop()

    table, local_models = dataset.download(), {}
    # Features are local clock times, as for the server's learners, whereas rows are ordered by their instants.
    has_offsets = any(map(has_time_zone, table.schema.types))
    feature_table = dataset.download(local_clock=True) if has_offsets else table
    for index, estimator in estimators.items():
        model, pages = models[index], transport.iter_pages("POST", "/v1/splits", {}, body=spec)
        first_page = next(pages)
        planned_spec, name, rows = first_page["spec"], model["name"], np.array(first_page["rows"])
        features = _resolve_features(model, spec, planned_spec, table.column_names)
        splits = (split for page in chain([first_page], pages) for split in page["splits"])
        on_fit = partial(on_progress, f"Fitting {name}")
        on_fit(None)
        with wrap_errors(
            f"Fitting {name!r} on the columns {features[:50]}, which `features` and `exclude` select, failed"
        ):
            frame_format = FrameFormat.infer(feature_table.select(features), dataset.user_frame)
            feature_frame = frame_format.build_frame(feature_table, dataset.user_frame)
            data = _build_training_data(table, dataset.user_frame, feature_frame, planned_spec, rows)
            fitted_estimator, predictions = cross_predict(
                estimator, data, rows, splits, first_page["n_splits"], n_jobs, on_fit
            )
            params = describe_estimator(estimator, fitted_estimator) | model.get("params", {})
        model["params"] = params | {"predictions_id": _upload_predictions(transport, predictions, name)}
        local_models[name] = LocalModel(
            fitted_estimator, frame_format, data.label_names, planned_spec["positive_label"]
        )
    return spec, local_models


def _get_models(spec: Json) -> list[Any]:
    return [spec["model"]] if "model" in spec else list(spec["models"])


def _make_external(model: Json, estimator: Any, existing_names: list[str | None]) -> None:
    """Give `model` the learner `external`, and a default name that is not among `existing_names`."""
    validate_estimator(estimator)
    if model.setdefault("learner", "external") != "external":
        raise FoldwiseError("A model has a `learner` or an `estimator`, and this one has both.")
    class_name = type(get_final_step(estimator)).__name__
    names = (
        class_name if count == 1 else f"{class_name}_{count}" for count in range(1, len(existing_names) + 2)
    )
    model["name"] = model.get("name") or next(name for name in names if name not in existing_names)


def _resolve_features(model: Json, spec: Json, planned_spec: Json, column_names: list[str]) -> list[str]:
    """Return the features of `model`, as spelled in `column_names`.

    Few estimators can take a date, so the `time` column is added to `exclude` unless `features` names it.
    """
    excluded = match_names(model.get("exclude") or (), column_names).values()
    candidates = match_names(model.get("features") or planned_spec["features"], column_names).values()
    features = [name for name in candidates if name not in excluded]
    time_column, is_explicit = planned_spec["time"], model.get("features") or spec.get("features")
    if not is_explicit and time_column in features and len(features) > 1:
        features.remove(time_column)
        owner = spec if "model" in spec else model
        owner["exclude"] = [*(owner.get("exclude") or ()), time_column]
    return features


def _build_training_data(
    table: pa.Table, user_frame: UserFrame | None, feature_frame: Any, spec: Json, rows: Any
) -> TrainingData:
    """Return `feature_frame` and the columns of `table` that have roles in `spec`. Only `rows` need a target."""
    if spec.get("exposure"):
        raise FoldwiseError(
            "An `estimator` cannot be fitted with `exposure`. Use a learner such as glm, or send your model's "
            "predicted totals to a score job."
        )
    target, label_names = table[spec["target"]], None
    if spec["task"] == "classification":
        [target_format] = FrameFormat.infer(table.select([spec["target"]]), user_frame).formats.values()
        # Missing targets are filled, never to be used, so that labels such as True and False keep their dtype.
        target = target.fill_null(target[int(rows[0])])
        labels = target_format.convert_values(target)
        y = labels.to_numpy()
        spellings = dict(zip(y[rows].tolist(), target.take(rows).to_pylist(), strict=True))
        label_names = {label: _format_label(spelling) for label, spelling in spellings.items()}
    else:
        y = target.to_numpy().astype(float)
    metadata = {}
    if spec["weight"]:
        metadata[SAMPLE_WEIGHT] = table[spec["weight"]].to_numpy().astype(float)
    if spec["group"]:
        metadata[GROUPS] = table[spec["group"]].to_numpy()
    time_ranks = pc.rank(table[spec["time"]], tiebreaker="dense").to_numpy() if spec["time"] else None
    return TrainingData(feature_frame, y, label_names, metadata, time_ranks)


def _format_label(label: Any) -> str:
    """Return `label`, as the server has it, in the form that follows `p_` in a column's name."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _upload_predictions(transport: Transport, predictions: pa.Table, model_name: str) -> str:
    """Return the id of a dataset that holds `predictions`. Text labels are stored exactly as they are."""
    has_text_labels = pa.types.is_string(predictions["predicted"].type)
    options = {"types": {"predicted": "category"}, "keep_case": True} if has_text_labels else {}
    source = TableSource(to_parquet(predictions), f"Predictions of {model_name}")
    return StoredTable.upload(transport, source, options).id
