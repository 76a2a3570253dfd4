"""Charts of a model selection's search."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from engine.job_types.model_selection.results import CandidateScore, Family, ModelSelectionResult
from engine.planning.models import ModelSpec
from service.reports.charts.performance import get_baseline_line
from service.reports.charts.plots import IntervalChart, IntervalRow, Plot
from service.reports.charts.scales import Axis
from service.reports.job_view import JobView
from service.reports.model_descriptions import format_family_title, get_grid, get_tuned_param_names
from service.reports.number_formatting import format_param_value, format_percent, is_finite
from service.reports.summaries.scores import format_estimate
from service.reports.text_formatting import format_metric_axis, format_name, format_params

_MAX_VALIDATION_CURVES = 6
_MIN_LOG_SCALE_RATIO = 30


def _describe_family_status(family: Family) -> str:
    if family.weight:
        return "chosen" if family.weight == 1 else f"{format_percent(round(family.weight, 2))} of the blend"
    return "" if family.finished else "dropped early"


def plot_families(job: JobView, result: ModelSelectionResult) -> Iterator[IntervalChart]:
    if result.families:
        note = "Each one's best setting, on the same first inner splits. Those train on fewer rows and"
        baseline = job.get_primary_score(job.models[0]).strongest_baseline
        if job.forecast:  # These scores are for earlier times than the baseline's.
            note, baseline = "Each one's score on forecasts from before the backtest's origins. Those", None
        yield IntervalChart(
            "The families side by side",
            f"{note} made the choice, so use these scores to compare and not to quote.",
            format_metric_axis(job.primary_metric),
            [
                IntervalRow(
                    format_family_title(family.name),
                    family.score,
                    None,
                    0 if family.weight else "gray",
                    _describe_family_status(family),
                )
                for family in result.families
            ],
            *get_baseline_line(job, baseline),
        )


def plot_blend_gain(job: JobView, result: ModelSelectionResult) -> Iterator[IntervalChart]:
    if result.blend_gain and (best_single := result.best_single):
        score = job.get_primary_score(job.models[0])
        yield IntervalChart(
            "What blending gains",
            f"Nested estimates with their {job.interval_label}s. "
            f"On the same rows, the gain is {format_estimate(job, result.blend_gain)}.",
            format_metric_axis(job.primary_metric),
            [
                IntervalRow("With blending", score.estimate, score.interval),
                IntervalRow("The best single model", best_single.estimate, best_single.interval, 1),
            ],
        )


def plot_validation_curves(job: JobView, result: ModelSelectionResult) -> Iterator[Plot]:
    """Yield a validation curve for each of the best tuned models."""
    if result.families:  # A race scores only some candidates, and none on its training rows.
        return
    tuned_specs = {
        model_spec.name: model_spec for model_spec in job.model_specs if get_tuned_param_names(model_spec)
    }
    best_candidates = job.select_best_candidates(result.candidates)
    for name in [name for name in best_candidates if name in tuned_specs][:_MAX_VALIDATION_CURVES]:
        candidates = [candidate for candidate in result.candidates if candidate.name == name]
        yield from _plot_validation_curve(job, tuned_specs[name], candidates, best_candidates[name])


def _plot_validation_curve(
    job: JobView, model_spec: ModelSpec, candidates: list[CandidateScore], best_candidate: CandidateScore
) -> Iterator[Plot]:
    """Yield the scores along the parameter with the most values, with the others fixed as in `best_candidate`."""
    grid = get_grid(model_spec)
    parameter = max(
        grid, key=lambda name: len({format_param_value(candidate.params[name]) for candidate in candidates})
    )
    # Random draws differ in every range, so only parameters with a list of values can be held fixed.
    fixed_params = {
        name: best_candidate.params[name]
        for name in grid
        if name != parameter and isinstance(grid[name], list)
    }
    candidates = [candidate for candidate in candidates if fixed_params.items() <= candidate.params.items()]
    if len(candidates) < 2:
        return
    if all(_is_number(candidate.params[parameter]) for candidate in candidates):
        candidates.sort(key=lambda candidate: candidate.params[parameter])
    xs, x_axis = _build_parameter_axis(parameter, [candidate.params[parameter] for candidate in candidates])
    validation_scores = [candidate.validation for candidate in candidates]
    train_scores = [candidate.train for candidate in candidates]
    plot = Plot(
        f"{format_name(best_candidate.name)}, by {parameter}",
        "Where the training score pulls away from the validation score, the model is learning noise."
        + (f" Shown for {format_params(fixed_params)}." if fixed_params else ""),
        x_axis,
        Axis(
            format_metric_axis(job.primary_metric),
            is_logarithmic=_needs_log_scale([*validation_scores, *train_scores]),
        ),
    )
    add_series = plot.add_line if len(fixed_params) == len(grid) - 1 else partial(plot.add_mark, "dots")
    add_series(xs, train_scores, "Training", 1)
    add_series(xs, validation_scores, "Validation", 0)
    label = "Chosen" if best_candidate.selected else "Best"
    plot.add_mark("ring", [xs[candidates.index(best_candidate)]], [best_candidate.validation], label, 2)
    yield plot


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _needs_log_scale(scores: list[float | None]) -> bool:
    values = list(filter(is_finite, scores))
    return bool(values) and 0 < min(values) * _MIN_LOG_SCALE_RATIO <= max(values) and max(values) > 1


def _build_parameter_axis(parameter: str, values: list[Any]) -> tuple[list[float], Axis]:
    """Return the x coordinates of `values` and their axis, which is categorical unless all are numbers."""
    if not all(map(_is_number, values)):
        categories = [format_param_value(value) for value in values]
        return [float(index) for index in range(len(values))], Axis(parameter, categories=categories)
    is_logarithmic = 0 < values[0] * _MIN_LOG_SCALE_RATIO <= values[-1]
    return values, Axis(parameter, is_logarithmic, is_integer=all(isinstance(value, int) for value in values))
