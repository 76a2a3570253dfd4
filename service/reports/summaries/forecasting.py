"""The answer of a job that forecasts from history: how far ahead, how well, and on which assumptions."""

from dataclasses import replace

from engine.evaluation.pairs import Pair
from engine.job_types.fit import FitResult
from engine.job_types.model_selection.results import ModelSelectionResult
from engine.learners.description import ForecastDescription
from engine.metrics.registry import METRICS
from service.reports.baselines import BASELINE_PHRASES
from service.reports.job_view import EvaluatedModel, JobView
from service.reports.model_descriptions import describe_final_model, describe_model_specs
from service.reports.number_formatting import format_count, format_percent, format_quantity
from service.reports.summaries.performance import describe_paired_tests
from service.reports.summaries.scores import (
    Answer,
    build_remarks,
    describe_score,
    is_no_better_than_baseline,
    list_key_figures,
)
from service.reports.summaries.selection import describe_blend_gain, describe_selection
from service.reports.text_formatting import (
    format_list,
    format_name,
    format_names,
    join_sentences,
)

_FRACTION_WORDS = {0.0: "none", 1.0: "all"}
_STEP_UNITS = {
    "hourly": "hour",
    "daily": "day",
    "weekly": "week",
    "monthly": "month",
    "quarterly": "quarter",
    "yearly": "year",
}


def get_step_unit(forecast: ForecastDescription | None) -> str:
    """Return the noun for one step of `forecast`, such as "month"."""
    return _STEP_UNITS.get(forecast.frequency, "step") if forecast else "step"


def format_steps(count: int, forecast: ForecastDescription) -> str:
    return format_quantity(count, get_step_unit(forecast))


def describe_seasons(forecast: ForecastDescription) -> str:
    """Return a phrase such as "seasons of 24 and 168 hours"."""
    if not forecast.seasons:
        return "no season"
    *shorter, longest = forecast.seasons
    lengths = format_list([*map(format_count, shorter), format_steps(longest, forecast)])
    return f"{'a season' if len(forecast.seasons) == 1 else 'seasons'} of {lengths}"


def summarize_forecast_fit(job: JobView, result: FitResult, forecast: ForecastDescription) -> Answer:
    return Answer(
        f"A forecast of {job.target_name}",
        join_sentences(
            f"The model is {describe_final_model(job, result.model)}.",
            f"It forecasts {_describe_scope(job, forecast)}.",
            _describe_assumptions(forecast),
            "This job does not estimate the error: cross-validate the model before quoting a figure.",
        ),
        [("Horizon", format_steps(forecast.horizon, forecast)), ("Series", format_count(forecast.n_series))],
        has_score=False,
    )


def summarize_backtest(job: JobView, forecast: ForecastDescription, pairs: list[Pair]) -> Answer:
    """Return the answer for the best model of `job`. `pairs` holds the paired tests of a comparison."""
    model = job.models[0]
    score = job.get_primary_score(model)
    subject = f"the best model, {format_name(model.name)}," if len(job.models) > 1 else "the model"
    text = join_sentences(
        f"Forecasting {_describe_scope(job, forecast)}, {subject} {_compare_with_baseline(job, model)}.",
        f"In the backtest, {describe_score(job, score)}",
        describe_paired_tests(job, pairs) if score.estimate is not None else None,
        _describe_assumptions(forecast),
    )
    if isinstance(result := job.result, ModelSelectionResult):
        remarks = [
            describe_selection(job, result),
            describe_blend_gain(job, result),
            *(result.left_out or ()),
        ]
    else:
        remarks = [f"The model is {describe_model_specs(job.model_specs)}."] if len(job.models) == 1 else []
    return Answer(
        f"How well can {job.target_name} be forecast?",
        text,
        [*list_key_figures(job, score), ("Horizon", format_steps(forecast.horizon, forecast))],
        join_sentences(_describe_series_wins(model), *remarks, build_remarks(job, model)),
    )


def add_forecast_opening(job: JobView, answer: Answer) -> Answer:
    """Return the `answer` of a `score` job, opened by a comparison with the naive rule if it scores forecasts."""
    model = job.models[0]
    steps = [score.step for score in model.performance.by_step or ()]
    # The answer for a stored model opens with whether it has degraded.
    if model.source or not (steps or METRICS[job.primary_metric].needs_scales):
        return answer
    scope = f"Up to {format_quantity(max(steps), 'step')} ahead, the" if steps else "The"
    opening = f"{scope} forecast in {format_name(model.name)} {_compare_with_baseline(job, model)}."
    remarks = join_sentences(_describe_series_wins(model), answer.remarks)
    return replace(answer, text=join_sentences(opening, answer.text), remarks=remarks)


def _describe_scope(job: JobView, forecast: ForecastDescription) -> str:
    """Return a phrase such as "4 series up to 6 months ahead"."""
    subject = job.target_name if forecast.n_series == 1 else f"{forecast.n_series:,} series"
    gap = (job.resampling.gap or 0) if job.resampling else 0
    first_step = f"{gap + 1:,} to " if gap else "up to "
    last_step = format_steps(gap + forecast.horizon, forecast)
    return f"{subject} {first_step if forecast.horizon > 1 else ''}{last_step} ahead"


def _compare_with_baseline(job: JobView, model: EvaluatedModel) -> str:
    """Return a predicate that compares `model` with the strongest naive rule on the primary metric."""
    score, metric = job.get_primary_score(model), METRICS[job.primary_metric]
    if (baseline := score.strongest_baseline) is None or score.estimate is None:
        return "cannot be compared with a naive rule"
    if is_no_better_than_baseline(job, score):
        return "is no better than the best naive rule"
    prefix = f"{model.name}: " if len(job.models) > 1 else ""
    if any(
        finding.code == "no_better_than_baseline" and finding.message.startswith(prefix)
        for finding in job.result.findings
    ):
        return "is not clearly better than the best naive rule"
    is_uncertain = score.interval and score.interval[0] <= baseline.estimate <= score.interval[1]
    caveat = ", though the interval of its score includes that rule's" if is_uncertain else ""
    if not metric.interval_rule or metric.interval_rule.shape not in ("loss", "median"):
        return f"scored better than the best naive rule{caveat}"
    estimate = score.estimate if baseline.model_estimate is None else baseline.model_estimate
    reduction = 1 - estimate / baseline.estimate
    amount = f"{reduction:.0%}" if reduction >= 0.01 else "under 1%"
    return f"had {amount} less error than the best naive rule{caveat}"


def _describe_series_wins(model: EvaluatedModel) -> str:
    fraction, scores = model.performance.fraction_of_series_better, model.performance.worst_series
    if fraction is None or not scores:
        return ""
    rule = BASELINE_PHRASES[scores[0].baseline_name]
    return f"It beats {rule} on {_FRACTION_WORDS.get(fraction) or format_percent(round(fraction, 4))} of the series."


def _describe_assumptions(forecast: ForecastDescription) -> str:
    text = f"It assumes {describe_seasons(forecast)}"
    if names := forecast.known_features:
        text += f", and that {format_names(names)} {'is' if len(names) == 1 else 'are'} known in advance"
    return f"{text}."
