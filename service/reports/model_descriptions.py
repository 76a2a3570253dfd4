"""Names of models and their parameters, for use in sentences."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from engine.features.uses import FeatureUse
from engine.job_types.model_selection.results import ModelSelectionResult
from engine.learners.description import Description
from engine.learners.registry import ALL_LEARNERS
from engine.planning.auto import AUTO, AutoParams
from engine.planning.external import EXTERNAL
from engine.planning.models import ModelSpec
from engine.planning.ranges import ParameterRange
from service.reports.job_view import JobView
from service.reports.text_formatting import (
    capitalize_first,
    format_identifier,
    format_list,
    format_name,
    format_params,
    format_with_params,
)

_LEARNER_PHRASES = {
    "constant": "a constant",
    "auto": "the default search",
    "external": "an external model",
    "linear": "linear regression",
    "ridge": "ridge regression",
    "lasso": "the lasso",
    "elastic_net": "the elastic net",
    "logistic": "logistic regression",
    "naive_bayes": "naive Bayes",
    "bayes_net": "a Bayesian network",
    "knn": "nearest neighbours",
    "locally_weighted": "locally weighted regression",
    "tree": "a decision tree",
    "random_forest": "a random forest",
    "extra_trees": "extremely randomised trees",
    "boosting": "gradient boosting",
    "svm": "a support vector machine",
    "mlp": "a neural network",
    "rectangle": "a rectangle",
    "glm": "a generalised linear model",
    "additive": "an additive model",
    "tabular_mlp": "a neural network for tables",
    "kernel_ridge": "kernel ridge regression",
    "naive": "the last value",
    "seasonal_naive": "the seasonal naive rule",
    "drift": "the last value with drift",
    "croston": "Croston's method",
    "tsb": "the TSB method",
    "theta": "the Theta method",
    "exponential_smoothing": "exponential smoothing",
    "lag_boosting": "boosting on lags",
    "lag_network": "a neural network on lags",
}
_DEFAULT_FAMILY_PHRASES = {
    "spline_glm": "a generalised linear model with splines",
    "polynomial": "polynomial regression",
    "poisson_boosting": "Poisson boosting",
    "plain_gamma_boosting": "gamma boosting",
}
_FAMILY_VARIANT_PATTERN = re.compile("([a-z]+)_(boosting|network)")
_SEASONAL_NAIVE_PATTERN = re.compile(r"seasonal_naive_(\d+)")
_FEATURE_USE_PHRASES = {
    "number": "a number",
    "levels": "a category",
    "gap_indicator": "an indicator of missing values",
    "trend": "a trend in time",
    "splines": "smooth curves of the rank",
    "ranks": "the normal score of the rank",
    "sparse_levels": "an indicator for every level",
    "target_means": "each level's count and shrunken, cross-fitted mean target",
    "tf_idf": "the TF-IDF of words and word pairs",
    "text_scores": "a cross-fitted linear score of the text's TF-IDF",
}


def get_grid(model_spec: ModelSpec) -> dict[str, list[Any] | ParameterRange]:
    """Return the grid of a planned `model_spec`, in which "auto" has already been expanded."""
    return model_spec.grid if isinstance(model_spec.grid, dict) else {}


def get_tuned_param_names(model_spec: ModelSpec) -> list[str]:
    """Return the parameters that `model_spec` searches: those with a range, or with several values."""
    return [
        name
        for name, values in get_grid(model_spec).items()
        if isinstance(values, ParameterRange) or len(values) > 1
    ]


def get_non_default_params(learner: str, params: dict[str, Any]) -> dict[str, Any]:
    """Return the `params` that differ from the defaults of `learner`. Listing all would hide the chosen ones."""
    if learner == EXTERNAL:
        return {}
    params_type = AutoParams if learner == AUTO else ALL_LEARNERS[learner].params
    defaults = params_type().model_dump(mode="json")
    return {name: value for name, value in params.items() if value != defaults.get(name)}


def _get_fixed_params(model_spec: ModelSpec) -> dict[str, Any]:
    """Return the non-default parameters of `model_spec`, and those whose grid has a single value."""
    single_values = {
        name: values[0]
        for name, values in get_grid(model_spec).items()
        if isinstance(values, list) and len(values) == 1
    }
    return get_non_default_params(model_spec.learner, model_spec.params) | single_values


def describe_model_specs(model_specs: Sequence[ModelSpec]) -> str:
    """Return `model_specs` as a phrase such as "ridge regression (degree 2, alpha tuned)"."""
    phrases = [
        describe_model(
            model_spec.learner,
            _get_fixed_params(model_spec) | dict.fromkeys(get_tuned_param_names(model_spec), "tuned"),
            model_spec.name,
        )
        for model_spec in model_specs
    ]
    return format_list(phrases, max_items=None)


def describe_final_model(job: JobView, model: Description) -> str:
    """Return a phrase for `model`, which `job` fitted on all rows, with its chosen and tuned parameters."""
    if model.members:
        return f"a blend of {len(model.members)} models"
    if isinstance(job.result, ModelSelectionResult):
        selected = next(candidate for candidate in job.result.candidates if candidate.selected)
        return describe_model(selected.learner, selected.params, selected.name)
    [model_spec] = job.model_specs
    if model_spec.learner == AUTO:
        return describe_model(model.learner, get_non_default_params(model.learner, model.params))
    tuned_params = {name: model.params[name] for name in get_grid(model_spec) if name in model.params}
    return describe_model(model_spec.learner, _get_fixed_params(model_spec) | tuned_params, model_spec.name)


def describe_model(learner: str, params: dict[str, Any], model_name: str | None = None) -> str:
    """Return a phrase for a model. A user's `model_name` comes first, as in "mine (ridge regression, alpha 3)"."""
    is_polynomial = learner == "linear" and params.get("degree", 1) != 1
    phrase = (
        "polynomial regression"
        if is_polynomial
        else _LEARNER_PHRASES.get(learner, format_identifier(learner))
    )
    # A generated name is the learner and a distinguishing suffix, as in "linear_degree_5".
    suffix_pattern = "|".join([r"\d+", *(f"{parameter}_.*" for parameter in params)])
    if not model_name or re.fullmatch(f"{learner}(_({suffix_pattern}))?", model_name):
        return format_with_params(phrase, params)
    if model_name not in _LEARNER_PHRASES and (family_phrase := _find_family_phrase(model_name)):
        return format_with_params(family_phrase, params)
    return f"{format_name(model_name)} ({', '.join(filter(None, [phrase, format_params(params)]))})"


def _find_family_phrase(model_name: str) -> str | None:
    """Return the phrase for a `model_name` that the default search assigns, such as "deep_boosting"."""
    if phrase := _DEFAULT_FAMILY_PHRASES.get(model_name) or _LEARNER_PHRASES.get(model_name):
        return phrase
    if season := _SEASONAL_NAIVE_PATTERN.fullmatch(model_name):
        return f"the seasonal naive rule at {season[1]} steps"
    if variant := _FAMILY_VARIANT_PATTERN.fullmatch(model_name):
        return f"{variant[1]} boosting" if variant[2] == "boosting" else f"a {variant[1]} neural network"
    return None


def describe_family(model_name: str) -> str:
    """Return the phrase for `model_name` if the default search assigned that name, and else the name itself."""
    return _find_family_phrase(model_name) or format_name(model_name)


def describe_model_names(model_specs: Sequence[ModelSpec]) -> str:
    """Return `model_specs` as a phrase that names each, without its parameters."""
    return format_list([describe_family(spec.name or spec.learner) for spec in model_specs], None)


def format_family_title(model_name: str) -> str:
    """Return `describe_family(model_name)` as a row label, without an article."""
    phrase = _find_family_phrase(model_name)
    return capitalize_first(re.sub("^(an?|the) ", "", phrase)) if phrase else format_name(model_name)


def group_features_by_use(uses: Iterable[FeatureUse]) -> dict[str, list[str]]:
    """Return the feature names in `uses`, keyed by a phrase such as "a category". Unused ones have the key ""."""
    features_by_use: dict[str, list[str]] = {}
    for use in uses:
        encodings = [
            _FEATURE_USE_PHRASES.get(encoding, format_identifier(encoding))
            for encoding in use.used_as
            if encoding != "calendar"
        ]
        calendar_parts = [f"the {format_identifier(part)}" for part in use.calendar_parts or ()]
        features_by_use.setdefault(format_list([*encodings, *calendar_parts]), []).append(use.feature)
    return features_by_use
