"""Requirements on a model's metrics, evaluated on confidence intervals."""

import math
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from engine.errors import InputError
from engine.evaluation.intervals.methods import Inference, Interval
from engine.schema import Label, Request, Response, optional

Verdict = Literal["pass", "inconclusive", "fail"]

_VERDICTS_WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


class Requirement(Request):
    metric: str = Field(examples=["roc_auc"])
    """It is added to the job's `metrics` if they lack it."""
    model: str | None = None
    """Needed only where there are several."""
    over: str | None = optional()
    """Another model, `baseline`, `last_value`, `seasonal` or `strongest_baseline`. The bounds then apply to
    `model` minus this one, so an improvement in an error is negative."""
    in_each: str | None = optional()
    """A column. The rule must hold in every slice of it, on intervals that allow for their number."""
    gap_across: str | None = optional()
    """A column. The bounds apply to the largest difference between two of its slices."""
    at_least: float | None = optional()
    at_most: float | None = optional()

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise ValueError("give at_least, at_most or both")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("at_least is above at_most, so nothing could pass")
        if self.gap_across is not None and (self.in_each is not None or self.over is not None):
            raise ValueError("gap_across compares one model's slices, so it takes neither in_each nor over")
        return self

    @property
    def column(self) -> str | None:
        return self.gap_across if self.in_each is None else self.in_each


class SliceJudgement(Response):
    value: Label | None
    n_rows: int
    estimate: float | None
    interval: Interval | None
    verdict: Verdict
    reason: str | None = optional()


class Judgement(Response):
    metric: str
    model: str
    over: str | None = optional()
    in_each: str | None = optional()
    gap_across: str | None = optional()
    at_least: float | None = optional()
    at_most: float | None = optional()
    estimate: float | None
    interval: Interval | None
    verdict: Verdict
    """`pass` if the whole interval meets the rule, `fail` if none of it does, and otherwise `inconclusive`."""
    reason: str | None = optional()
    slices: list[SliceJudgement] | None = optional()
    """For `in_each`: worst first. The rule's own estimate, interval and verdict are the first one's."""


def validate_requirements(
    rules: Sequence[Requirement], models: Sequence[str], baselines: Sequence[str]
) -> list[Requirement]:
    """Return `rules` with `model` filled in. Raise InputError if `model` or `over` is an unknown name."""
    validated = []
    for index, rule in enumerate(rules):
        field = f"require[{index}]"
        model = models[0] if rule.model is None and len(models) == 1 else rule.model
        if model not in models:
            problem = "say which model the rule is for" if model is None else f"no model is named {model!r}"
            raise InputError(f"{field}.model: {problem}. The models are {', '.join(map(repr, models))}.")
        others = [name for name in dict.fromkeys([*models, *baselines]) if name != model]
        if rule.over is not None and rule.over not in others:
            raise InputError(f"{field}.over: {rule.over!r} is not one of {', '.join(map(repr, others))}.")
        validated.append(rule.model_copy(update={"model": model}))
    return validated


def evaluate_requirement(rule: Requirement, inference: Inference) -> Judgement:
    """Return the result of `rule` on `inference`, which is for its model minus `over`. Passing needs an interval."""
    verdict: Verdict = "inconclusive"
    lower_bound, upper_bound = _get_bounds(rule)
    reason = inference.reason
    if inference.interval is None:
        reason = inference.reason or "The metric is undefined."
    elif lower_bound <= inference.interval[0] and inference.interval[1] <= upper_bound:
        verdict = "pass"
    elif inference.interval[1] < lower_bound or inference.interval[0] > upper_bound:
        verdict = "fail"
    estimate = inference.estimate if math.isfinite(inference.estimate) else None
    return Judgement(
        **dict(rule), estimate=estimate, interval=inference.interval, verdict=verdict, reason=reason
    )


def evaluate_requirement_on_slices(
    rule: Requirement, slices: Sequence[tuple[Label | None, int, Inference]]
) -> Judgement:
    """Return the result of `rule` on its worst slice. `slices` has each slice's value, row count and inference."""

    def get_sort_key(result: Judgement) -> tuple[int, float]:
        if result.estimate is None:
            return _VERDICTS_WORST_FIRST.index(result.verdict), math.inf
        lower_bound, upper_bound = _get_bounds(rule)
        return _VERDICTS_WORST_FIRST.index(result.verdict), min(
            result.estimate - lower_bound, upper_bound - result.estimate
        )

    results = sorted(
        ((evaluate_requirement(rule, inference), value, size) for value, size, inference in slices),
        key=lambda item: get_sort_key(item[0]),
    )
    copied_fields = {"estimate", "interval", "verdict", "reason"}
    slice_results = [
        SliceJudgement(value=value, n_rows=size, **result.model_dump(include=copied_fields))
        for result, value, size in results
    ]
    return results[0][0].model_copy(update={"slices": slice_results})


def _get_bounds(rule: Requirement) -> tuple[float, float]:
    return (
        -math.inf if rule.at_least is None else rule.at_least,
        math.inf if rule.at_most is None else rule.at_most,
    )


def get_worst_verdict(results: Sequence[Judgement]) -> Verdict | None:
    return min((result.verdict for result in results), key=_VERDICTS_WORST_FIRST.index, default=None)
