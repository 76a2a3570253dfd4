"""Decides how `sample_weight` and `groups` reach the estimators that are nested in a local estimator."""

import inspect
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor, BaggingClassifier, BaggingRegressor
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from foldwise.errors import FoldwiseWarning
from foldwise.estimator_structure import (
    get_child_predictors,
    get_final_step,
    iter_estimators,
    iter_predictors,
)

SAMPLE_WEIGHT, GROUPS = "sample_weight", "groups"


@dataclass(frozen=True, eq=False)
class RoutedEstimator:
    """An unfitted estimator, and how to pass metadata to its `fit`."""

    estimator: Any
    metadata_by_parameter: Mapping[str, str]
    """For each keyword of `fit`, whether it takes `sample_weight` or `groups`."""
    uses_routing: bool
    """Whether scikit-learn's metadata routing is enabled during `fit`."""

    def fit_clone(self, features: Any, y: Any, metadata: Mapping[str, Any]) -> Any:
        """Return a clone of the estimator, fitted on `features` and `y` with the `metadata` that it takes."""
        estimator = clone(self.estimator, safe=False)
        arguments = {parameter: metadata[name] for parameter, name in self.metadata_by_parameter.items()}
        with config_context(enable_metadata_routing=self.uses_routing):
            estimator.fit(features, y, **arguments)
        return estimator


def route_metadata(estimator: Any, metadata_names: Collection[str]) -> RoutedEstimator:
    """Return a clone of `estimator` whose predictors receive `metadata_names`. Warns of any that takes no weights.

    Most meta-estimators forward metadata only with routing, so it is enabled for them. If the user has enabled it,
    their own requests apply.
    """
    estimator = clone(estimator, safe=False)
    is_user_routing = get_config()["enable_metadata_routing"]
    uses_routing = is_user_routing or (bool(metadata_names) and _needs_routing(estimator))
    if uses_routing:
        with config_context(enable_metadata_routing=True):
            if SAMPLE_WEIGHT in metadata_names and not is_user_routing:
                _request_weights(estimator)
            consumed = get_routing_for_object(estimator).consumes("fit", list(metadata_names))
            parameters = {name: name for name in consumed}
    else:
        parameters = _find_fit_parameters(estimator, metadata_names)
    if SAMPLE_WEIGHT in metadata_names:
        _warn_of_unweighted_predictors(estimator, SAMPLE_WEIGHT in parameters.values())
    return RoutedEstimator(estimator, parameters, uses_routing)


def _is_router(estimator: Any) -> bool:
    """Return whether `estimator` forwards metadata to nested objects when routing is enabled."""
    if not isinstance(estimator, BaseEstimator) or not _supports_routing(estimator):
        return False
    with config_context(enable_metadata_routing=True):
        return isinstance(estimator.get_metadata_routing(), MetadataRouter)


def _supports_routing(estimator: Any) -> bool:
    return all(
        isinstance(nested, BaseEstimator) and not isinstance(nested, AdaBoostClassifier | AdaBoostRegressor)
        for nested in iter_estimators(estimator)
    )


def _needs_routing(estimator: Any) -> bool:
    """Return whether `estimator` holds a meta-estimator other than a pipeline, and all of it supports routing."""
    return _supports_routing(estimator) and any(
        not isinstance(nested, Pipeline) and get_child_predictors(nested) and _is_router(nested)
        for nested in iter_estimators(estimator)
    )


def _request_weights(estimator: Any) -> None:
    """Make the predictors in `estimator` and their scorers request `sample_weight`, and its transformers decline it."""
    predictor_ids = set(map(id, iter_predictors(estimator)))
    for nested in iter_estimators(estimator):
        is_requested = id(nested) in predictor_ids
        for method in "fit", "score":
            set_request = getattr(nested, f"set_{method}_request", None)
            if set_request and SAMPLE_WEIGHT in inspect.signature(set_request).parameters:
                set_request(sample_weight=is_requested)
        if getattr(nested, "scoring", None) is not None and _is_router(nested):
            nested.scoring = _request_scorer_weights(nested.scoring, is_requested)


def _request_scorer_weights(scoring: Any, is_requested: bool) -> Any:
    """Return `scoring` as scorers whose request for `sample_weight` is `is_requested`."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _request_scorer_weights(scorer, is_requested) for name, scorer in scoring.items()}
    scorer = get_scorer(scoring)
    return (
        scorer.set_score_request(sample_weight=is_requested)
        if hasattr(scorer, "set_score_request")
        else scorer
    )


def _find_fit_parameters(estimator: Any, metadata_names: Collection[str]) -> dict[str, str]:
    """Return the keywords of `estimator.fit` that take `metadata_names` without routing, each with its metadata."""
    if isinstance(estimator, Pipeline):
        step_name, step = estimator.steps[-1]
        return {
            f"{step_name}__{key}": name for key, name in _find_fit_parameters(step, metadata_names).items()
        }
    parameters = {name: name for name in metadata_names if has_fit_parameter(estimator, name)}
    if not _takes_any_keyword(estimator):
        return parameters
    # A search or a wrapper forwards what its estimator takes, and a search keeps `groups` for its splitter.
    if SAMPLE_WEIGHT in metadata_names and SAMPLE_WEIGHT not in parameters:
        wrapped = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
        if wrapped is not None:
            parameters |= _find_fit_parameters(wrapped, [SAMPLE_WEIGHT])
        elif not _is_router(estimator) or isinstance(estimator, TransformedTargetRegressor):
            parameters[SAMPLE_WEIGHT] = SAMPLE_WEIGHT
    splitter_routing = get_routing_for_object(getattr(estimator, "cv", None))
    if GROUPS in metadata_names and splitter_routing.consumes("split", [GROUPS]):
        parameters[GROUPS] = GROUPS
    return parameters


def _takes_any_keyword(estimator: Any) -> bool:
    parameters = inspect.signature(estimator.fit).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _find_unweighted_predictors(estimator: Any) -> list[Any]:
    """Return the innermost predictors of `estimator` whose `fit` has no `sample_weight` parameter."""
    if isinstance(estimator, BaggingClassifier | BaggingRegressor | AdaBoostRegressor):
        return []  # These apply the weights by resampling.
    if children := get_child_predictors(estimator):
        return [predictor for child in children for predictor in _find_unweighted_predictors(child)]
    if isinstance(estimator, TransformedTargetRegressor):
        return []  # Its default regressor takes weights.
    return [] if has_fit_parameter(estimator, SAMPLE_WEIGHT) else [estimator]


def _warn_of_unweighted_predictors(estimator: Any, passes_weights: bool) -> None:
    predictors = _find_unweighted_predictors(estimator) if passes_weights else [get_final_step(estimator)]
    for predictor in predictors:
        name = type(predictor).__name__
        if passes_weights and _takes_any_keyword(predictor):
            message = f"{name}.fit has no sample_weight parameter, so it may ignore the weights."
        else:
            message = f"{name} takes no sample_weight, so only its scores are weighted."
        warnings.warn(message, FoldwiseWarning, stacklevel=2)
