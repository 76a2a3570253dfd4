"""Inspects a scikit-learn-compatible estimator and the estimators that are nested in it."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from foldwise.errors import FoldwiseError
from foldwise.transport import Json

NOT_REFITTED_ADVICE = (
    "Cross-validation would report its training error. Pass an unfitted estimator, or evaluate its predictions "
    'on rows that it was not trained on with kind="score".'
)
_MAX_DESCRIPTION_LENGTH = 2000


def validate_estimator(estimator: Any) -> None:
    """Raise FoldwiseError unless `estimator` can predict, and each of its predictors is refitted by `fit`."""
    # Looked up on the class too, since a stacking estimator has `predict` only once it is fitted.
    can_predict = hasattr(estimator, "predict") or hasattr(type(get_final_step(estimator)), "predict")
    if isinstance(estimator, type) or not (hasattr(estimator, "fit") and can_predict):
        raise FoldwiseError(
            f"estimator: {estimator!r:.100} is not an object with `fit` and `predict`, such as Ridge()."
        )
    for predictor in iter_predictors(estimator):
        if isinstance(predictor, FrozenEstimator):
            raise FoldwiseError(f"estimator: a FrozenEstimator is never refitted. {NOT_REFITTED_ADVICE}")
        if isinstance(cv := getattr(predictor, "cv", None), str) and cv == "prefit":
            raise FoldwiseError(
                f'estimator: {type(predictor).__name__} has cv="prefit", so its estimators are never refitted. '
                + NOT_REFITTED_ADVICE
            )


def infer_task(estimator: Any) -> str | None:
    """Return the `task` that the tags of `estimator` imply, or None."""
    if not isinstance(estimator, BaseEstimator):
        return None
    return "classification" if is_classifier(estimator) else "regression" if is_regressor(estimator) else None


def describe_estimator(estimator: Any, fitted_estimator: Any) -> Json:
    """Return the `params` of the external model that stands for `estimator`, except `predictions_id`."""
    final_step = get_final_step(fitted_estimator)
    return {
        "description": " ".join(repr(estimator).split())[:_MAX_DESCRIPTION_LENGTH],
        "tuned": any(type(nested).__name__.endswith("CV") for nested in iter_estimators(estimator)),
        "fits_closely": not (hasattr(final_step, "coef_") or hasattr(final_step, "tree_")),
    }


def get_final_step(estimator: Any) -> Any:
    """Return the last step of `estimator` if it is a pipeline, and otherwise `estimator`."""
    return get_final_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def get_children(estimator: Any) -> list[Any]:
    """Return the estimators among the parameters of `estimator`, including those in a search's grid."""
    if isinstance(estimator, FrozenEstimator) or not hasattr(estimator, "get_params"):
        return []
    return list(_find_estimators(estimator.get_params(deep=False)))


def get_child_predictors(estimator: Any) -> list[Any]:
    """Return the children of `estimator` that predict the target, which excludes a pipeline's transformers."""
    if isinstance(estimator, Pipeline):
        return [estimator[-1]]
    return [child for child in get_children(estimator) if _is_predictor(get_final_step(child))]


def iter_estimators(estimator: Any) -> Iterator[Any]:
    """Yield `estimator` and every estimator nested in it."""
    yield estimator
    for child in get_children(estimator):
        yield from iter_estimators(child)


def iter_predictors(estimator: Any) -> Iterator[Any]:
    """Yield `estimator` and every nested estimator that predicts the target."""
    yield estimator
    for child in get_child_predictors(estimator):
        yield from iter_predictors(child)


def _is_predictor(estimator: Any) -> bool:
    return hasattr(estimator, "predict") or infer_task(estimator) is not None


def _find_estimators(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_estimators(item)
    elif hasattr(value, "fit") and not isinstance(value, type):
        yield value
