"""The sentences of the methods paragraph that describe the preprocessing of the features."""

from collections.abc import Iterator
from typing import Any

from engine.features.uses import FeatureUse
from engine.job_types.fit import FitResult
from engine.job_types.model_selection.results import ModelSelectionResult
from engine.learners.description import Description
from engine.planning.external import EXTERNAL
from service.reports.job_view import JobView
from service.reports.model_descriptions import group_features_by_use
from service.reports.text_formatting import format_name, format_names

_TEXT_ENCODINGS = {"tf_idf", "text_scores"}


def describe_preprocessing(job: JobView) -> Iterator[str]:
    if not job.feature_names:
        return
    model_names_by_text: dict[str, list[str]] = {}
    external_models = []
    for model in job.models:
        if model.description and model.description.learner == EXTERNAL:
            external_models.append((model.name, model.description.params["description"]))
        elif model.description and not model.description.forecast:
            text = " ".join(_describe_features(job, model.description))
            model_names_by_text.setdefault(text, []).append(model.name)
    for text, model_names in model_names_by_text.items():
        if len(job.models) == 1:
            subject = "The final model" if isinstance(job.result, ModelSelectionResult) else "The model"
        elif len(model_names) == len(job.models):
            subject = "Each model"
        else:
            subject = f"The model{'s' * (len(model_names) > 1)} {format_names(model_names, None)}"
        yield f"{subject} {text}"
    if model_names_by_text and not isinstance(job.result, FitResult):
        yield "All of this preparation was learned inside each training set."
    for model_name, user_description in external_models:
        subject = f"The model {format_name(model_name)}" if model_name else "The model"
        if user_description:
            subject += f", {format_name(user_description)},"
        yield f"{subject} was fitted elsewhere on the same splits, and only its predictions were scored."
    if external_models:
        yield "Such scores are honest only if each fit, with its preparation and tuning, saw only its training rows."


def _describe_features(job: JobView, model: Description) -> Iterator[str]:
    """Yield sentences about how `model` used the features, the first without its subject."""
    uses = model.feature_uses or [
        FeatureUse(feature=name, used_as=["given"], n_columns=1) for name in job.feature_names
    ]
    clauses = [
        f"{format_names(names, None)}{' each' * (len(names) > 1)} as {use}"
        for use, names in group_features_by_use(uses).items()
        if use
    ]
    yield f"used {'; '.join(clauses) or 'none of the predictors'}."
    imputed_features = {use.feature for use in uses if set(use.used_as) - _TEXT_ENCODINGS}
    member_params = [member.params for member in model.members] if model.members else [model.params]
    yield from _describe_steps(job, imputed_features, member_params)


def _describe_steps(
    job: JobView, imputed_features: set[str], member_params: list[dict[str, Any]]
) -> Iterator[str]:
    """Yield a sentence for each step in `member_params`, the parameters of a model or of each member of a blend."""

    def join_values(name: str) -> str:
        return " or ".join(dict.fromkeys(str(params[name]) for params in member_params if params.get(name)))

    def describe_scope(name: str) -> str:
        return "" if all(params.get(name) for params in member_params) else " for part of the blend"

    incomplete_columns = [
        column for column in job.dataset.columns if column.name in imputed_features and column.n_missing
    ]
    if numeric := [
        column.name for column in incomplete_columns if column.type in ("number", "datetime", "time")
    ]:
        yield f"Missing values in {format_names(numeric, None)} were filled with the training {join_values('impute')}."
    if categorical := [column.name for column in incomplete_columns if column.name not in numeric]:
        yield f"Missing values in {format_names(categorical, None)} were a level of their own."
    if (degree := max(params.get("degree", 1) for params in member_params)) > 1:
        yield f"Powers and products of the numbers were added, up to degree {degree}."
    if join_values("scale"):
        yield f"Numbers were standardised{describe_scope('scale')}."
    for name, criterion in (
        ("top_features", "by their F scores"),
        ("forward_features", "by forward selection"),
    ):
        if counts := join_values(name):
            yield f"Of the resulting columns, {counts} were kept {criterion}{describe_scope(name)}."
    if join_values("target_transform"):
        scope = describe_scope("target_transform")
        yield f"The fit was to log {job.target_name}{scope}, with predictions in its own units."
    if join_values("clip_predictions"):
        yield f"Predictions were clipped to the valid range of {job.target_name}{describe_scope('clip_predictions')}."
    if methods := join_values("calibrate"):
        yield f"Probabilities were calibrated on inner folds by {methods} regression{describe_scope('calibrate')}."
