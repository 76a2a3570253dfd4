"""The coefficients and predictions of a result as flat lists of named terms."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from engine.evaluation.intervals.estimates import Estimate
from engine.job_types.bootstrap.job import BootstrapResult, BootstrapSpec
from engine.job_types.bootstrap.uncertainty import Uncertainty
from engine.learners.description import Description
from service.reports.job_view import JobView
from service.reports.text_formatting import format_label, format_name


class Term[ValueT](NamedTuple):
    name: str
    """For a multiclass target, it starts with the class."""
    value: ValueT
    is_intercept: bool = False


class LinearOutput[ValueT](NamedTuple):
    """The parameters of one output of a linear model."""

    class_label: str | None
    """None unless the target is multiclass."""
    intercept: ValueT | None
    coefficients: dict[str, ValueT]


def split_outputs[ValueT](
    intercept: ValueT | dict[str, ValueT] | None,
    coefficients: dict[str, ValueT] | dict[str, dict[str, ValueT]] | None,
) -> list[LinearOutput[ValueT]]:
    """Return one output per class if `intercept` and `coefficients` are keyed by class, and else a single one."""
    by_class = {label: value for label, value in (coefficients or {}).items() if isinstance(value, dict)}
    if isinstance(intercept, dict):
        return [LinearOutput(label, value, by_class.get(label, {})) for label, value in intercept.items()]
    if by_class:
        return [LinearOutput(label, None, values) for label, values in by_class.items()]
    by_term = {name: value for name, value in (coefficients or {}).items() if not isinstance(value, dict)}
    return [LinearOutput(None, intercept, by_term)]


def list_terms[ValueT](outputs: Iterable[LinearOutput[ValueT]]) -> list[Term[ValueT]]:
    """Return the intercept and the coefficients of each of `outputs`."""
    terms = []
    for class_label, intercept, coefficients in outputs:
        prefix = "" if class_label is None else f"{format_name(class_label)}: "
        if intercept is not None:
            terms.append(Term(f"{prefix}intercept", intercept, is_intercept=True))
        terms += [Term(prefix + format_name(name), value) for name, value in coefficients.items()]
    return terms


def list_bootstrap_terms(uncertainty: Uncertainty) -> list[Term[Estimate]]:
    outputs: list[LinearOutput[Estimate]] = split_outputs(uncertainty.intercept, uncertainty.coefficients)
    return list_terms(outputs)


def explain_coefficients(job: JobView, model: Description) -> str:
    if not job.feature_names:
        return "With no features, the intercept is the whole model."
    match job.target_type:
        case "continuous":
            response = (
                f"the logarithm of {job.rate_name}"
                if model.log_target or model.learner == "glm"
                else job.rate_name
            )
        case "binary":
            response = f"the log odds of {job.positive_condition}"
        case "multiclass":
            response = "the score of each class"
    return f"The change in {response} for one unit of each term, the others held fixed."


def compute_absolute_t_statistic(term: Term[Estimate]) -> float:
    """Return |estimate| / standard error of `term`, or 0 if either is undefined."""
    magnitude, std_error = abs(term.value.estimate or 0), term.value.std_error
    if not magnitude or std_error is None:
        return 0.0
    return magnitude / std_error if std_error else math.inf


def get_significance_sort_key(term: Term[Estimate]) -> float:
    """Return a key that sorts the `term` that is most standard errors from zero first."""
    return -compute_absolute_t_statistic(term)


def list_bootstrap_predictions(job: JobView, result: BootstrapResult) -> list[Term[Estimate]]:
    """Return a term for each row of `predict_at`. A multiclass target has one per class, the most probable first."""
    match job.result.task:
        case "regression":
            subject = "prediction"
        case "classification":
            subject = f"probability of {job.positive_condition}"
    terms = []
    for row, prediction in zip(job.require_spec(BootstrapSpec).predict_at, result.predictions, strict=True):
        location = ", ".join(f"{format_name(name)} = {format_label(value)}" for name, value in row.items())
        if isinstance(prediction, dict):
            terms += [
                Term(f"probability of {format_name(label)} at {location}", probability)
                for label, probability in sorted(
                    prediction.items(), key=lambda item: -(item[1].estimate or 0)
                )
            ]
        else:
            terms.append(Term(f"{subject} at {location}", prediction))
    return terms
