"""A linear model's full equation, so that it can be published and applied by hand."""

from collections.abc import Iterator
from dataclasses import dataclass

from engine.learners.description import Description
from service.reports.job_view import JobView
from service.reports.number_formatting import format_trimmed
from service.reports.terms import LinearOutput, split_outputs
from service.reports.text_formatting import format_list, format_name, format_names

_LINEAR_LEARNERS = ("linear", "ridge", "lasso", "elastic_net", "logistic", "glm")
_MAX_TERMS = 2000
_DIGITS = 7
_POLYNOMIAL_DIGITS = 12  # The terms of a polynomial can almost cancel.
_TIMES, _MINUS = "\N{MULTIPLICATION SIGN}", "\N{MINUS SIGN}"
_SELF_EXPLANATORY_ENCODINGS = {"number", "levels", "gap_indicator"}


@dataclass(frozen=True)
class Equation:
    title: str
    note: str
    lines: list[list[str]]
    """Each line's segments, between which it may wrap."""
    remarks: list[str]


def build_equation(job: JobView, model: Description) -> Iterator[Equation]:
    """Yield the equation of `model`, if it is linear."""
    if model.learner not in _LINEAR_LEARNERS or model.intercept is None:
        return
    title = "The equation"
    digits = _DIGITS if model.params.get("degree", 1) == 1 else _POLYNOMIAL_DIGITS
    outputs: list[LinearOutput[float]] = split_outputs(model.intercept, model.coefficients)
    lines = [
        _format_sum(_get_output_symbol(job, model, class_label), intercept or 0, coefficients, digits)
        for class_label, intercept, coefficients in outputs
    ]
    lines += _format_inverse_link(job, model)
    if model.sparse_coefficients or sum(map(len, lines)) > _MAX_TERMS:
        yield Equation(
            title, "It has too many terms to print. The model's JSON export has all of it.", [], []
        )
    else:
        term_names = [name for output in outputs for name in output.coefficients]
        remarks = list(_explain_equation(job, model, term_names))
        yield Equation(title, "As fitted on all the rows, in the columns' own units.", lines, remarks)


def _get_output_symbol(job: JobView, model: Description, class_label: str | None) -> str:
    match job.result.task:
        case "regression":
            return "z" if model.log_target or model.learner == "glm" else job.rate_name
        case "classification":
            return "z" if class_label is None else f"z({format_name(class_label)})"


def _format_sum(symbol: str, intercept: float, coefficients: dict[str, float], digits: int) -> list[str]:
    terms = [
        f"{_MINUS if value < 0 else '+'} {format_trimmed(abs(value), digits)} {_TIMES} {_format_term(name)}"
        for name, value in coefficients.items()
        if value
    ]
    return [f"{symbol} = {format_trimmed(intercept, digits)}", *terms]


def _format_term(name: str) -> str:
    return f"[{format_name(name)}]" if "=" in name else format_name(name)


def _format_value(value: float) -> str:
    return format_trimmed(value, _DIGITS)


def _format_inverse_link(job: JobView, model: Description) -> Iterator[list[str]]:
    """Yield the lines that turn the linear predictor z into the prediction."""
    match job.target_type:
        case "continuous":
            if log_target := model.log_target:
                prediction = f"{_format_value(log_target.factor)} {_TIMES} exp(z)"
                if log_target.shift:
                    prediction = f"max({prediction} {_MINUS} {_format_value(log_target.shift)}, 0)"
                yield [f"{job.rate_name} =", f"min({prediction},", f"{_format_value(log_target.ceiling)})"]
            if model.learner == "glm":
                yield [f"{job.rate_name} =", "exp(z)"]
        case "binary":
            if sigmoid := model.calibration_sigmoid:
                padding = _format_value(sigmoid.padding)
                yield ["p =", f"1 / (1 + exp({_MINUS}z))"]
                log_odds = f"log((p + {padding}) / (1 {_MINUS} p + {padding}))"
                yield _format_sum("c", sigmoid.intercept, {log_odds: sigmoid.slope}, _DIGITS)
            yield [f"P({job.positive_condition}) =", f"1 / (1 + exp({_MINUS}{'c' if sigmoid else 'z'}))"]
        case "multiclass":
            yield ["P(class) = exp(z(class))", "/ the sum of exp(z) over all classes"]


def _explain_equation(job: JobView, model: Description, term_names: list[str]) -> Iterator[str]:
    """Yield what a reader needs besides the equation: encodings, imputation, clipping and calibration."""
    encodings = {encoding for use in model.feature_uses or () for encoding in use.used_as}
    if any("=" in name for name in term_names):
        yield "A term in brackets is 1 where it holds, and 0 otherwise."
    if any(name.endswith("=(other)") for name in term_names):
        exceptions = [
            f"{format_name(column)} = {format_names(levels, None)}"
            for column, levels in (model.not_other or {}).items()
        ]
        exception_clause = f", except for {'; '.join(exceptions)}" if exceptions else ""
        yield f"(other) stands for every level that has no term of its own{exception_clause}."
    column_types = {column.name: column.type for column in job.dataset.columns}
    if dates := [name for name in job.feature_names if column_types[name] == "datetime"]:
        yield f"Dates ({format_names(dates, None)}) count in days since 1 January 1970."
    if times := [name for name in job.feature_names if column_types[name] == "time"]:
        yield f"Times of day ({format_names(times, None)}) count in fractions of a day since midnight."
    if model.fills:
        imputations = [f"{format_name(name)} = {_format_value(value)}" for name, value in model.fills.items()]
        yield f"Where a value is missing, use {format_list(imputations, None)}."
    if model.limits:
        ranges = [
            f"{format_name(name)} between {_format_value(low)} and {_format_value(high)}"
            for name, (low, high) in model.limits.items()
        ]
        yield f"Keep {format_list(ranges, None)}: a value beyond a limit counts as that limit."
    for side, bound in zip(("below", "above"), model.valid_range or (None, None), strict=True):
        if bound is not None:
            yield f"A prediction {side} {_format_value(bound)} is clipped to that bound."
    if "gap_indicator" in encodings:
        yield "A term that ends in .missing is 1 where that column is empty, and 0 otherwise."
    if encodings - _SELF_EXPLANATORY_ENCODINGS:
        yield "Other terms with a dot in their name are made from a column, as the model's JSON export sets out."
    if model.params.get("calibrate") and not model.calibration_sigmoid:
        yield "These probabilities are then calibrated, by a curve that the model's JSON export has."
