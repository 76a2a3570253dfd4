"""The sentences of the methods paragraph that describe a forecast from history and its backtest."""

from collections.abc import Iterator

from engine.job_types.compare import CompareResult
from engine.job_types.model_selection.results import ModelSelectionResult
from engine.job_types.model_selection.spec import ModelSelectionSpec
from engine.learners.description import ForecastDescription
from engine.learners.registry import ALL_LEARNERS
from engine.planning.auto import AUTO
from engine.resampling.spec import Resampling
from service.reports.job_view import JobView
from service.reports.model_descriptions import (
    describe_model_names,
    describe_model_specs,
    get_tuned_param_names,
)
from service.reports.number_formatting import format_percent, format_quantity
from service.reports.summaries.forecasting import describe_seasons, format_steps
from service.reports.text_formatting import format_names

_GLOBAL_LEARNERS = {"lag_boosting", "lag_network"}


def describe_forecasting(job: JobView, forecast: ForecastDescription) -> Iterator[str]:
    yield f"The frequency was taken to be {forecast.frequency}, with {describe_seasons(forecast)}."
    if forecast.known_features:
        yield f"Future values of {format_names(forecast.known_features, None)} were taken as known."
    if forecast.past_features:
        yield f"Values of {format_names(forecast.past_features, None)} were taken as known only up to each origin."
    yield from _describe_models(job, forecast)
    if job.resampling:
        yield _describe_backtest(job.resampling, forecast)
    yield from _describe_selection(job)
    if not isinstance(job.result, CompareResult):
        yield "The final model was fitted on all the rows."
        yield (
            "Its prediction intervals were calibrated on the errors of forecasts from earlier origins, scaled for "
            "each series and step."
        )


def _describe_models(job: JobView, forecast: ForecastDescription) -> Iterator[str]:
    if isinstance(job.result, ModelSelectionResult):
        yield f"The candidates were {describe_model_names(job.model_specs)}."
        yield from job.result.left_out or ()
    else:
        subject = "The models were" if len(job.model_specs) > 1 else "The model was"
        yield f"{subject} {describe_model_specs(job.model_specs)}."
    learners = {model_spec.learner for model_spec in job.model_specs}
    if AUTO in learners:
        yield "The default search tried naive rules, models of each series and models shared by all series."
    if regressions := [
        model_spec
        for model_spec in job.model_specs
        if model_spec.learner in ALL_LEARNERS and not ALL_LEARNERS[model_spec.learner].uses_history
    ]:
        usage = (
            "alone, without the target's history"
            if isinstance(job.result, CompareResult)
            else "and a forecast of the residuals from their past values"
        )
        yield f"Of these, {describe_model_names(regressions)} used the predictors {usage}."
    if learners & _GLOBAL_LEARNERS:
        scope = " was shared by all series, and" if forecast.n_series > 1 else ""
        yield f"A model on lags{scope} forecast each step directly from scaled past values."


def _describe_backtest(resampling: Resampling, forecast: ForecastDescription) -> str:
    gap = f", after a gap of {format_steps(resampling.gap, forecast)}" if resampling.gap else ""
    if resampling.method == "holdout":
        held_out = format_percent(resampling.test_fraction or 0)
        return f"The backtest forecast the last {held_out} of the times from one origin before them{gap}."
    past = f"the last {format_steps(resampling.window, forecast)}" if resampling.window else "the rows"
    origins = "one origin" if resampling.k == 1 else format_quantity(resampling.k or 0, "rolling origin")
    return (
        f"The backtest had {origins}. At {'it' if resampling.k == 1 else 'each'}, every fit used only {past} up to "
        f"the origin, and forecast the next {format_steps(forecast.horizon, forecast)}{gap}."
    )


def _describe_selection(job: JobView) -> Iterator[str]:
    spec = job.spec
    is_default_search = any(model_spec.learner == AUTO for model_spec in job.model_specs)
    has_candidates = isinstance(spec, ModelSelectionSpec) and len(job.model_specs) > 1
    if not (is_default_search or has_candidates or any(map(get_tuned_param_names, job.model_specs))):
        return
    yield "Each selection compared the candidates on forecasts from earlier origins whose outcomes were known by then."
    if is_default_search or (isinstance(spec, ModelSelectionSpec) and spec.blend):
        yield (
            "It took their weighted mean, with one set of weights for all series and steps, fitted to those "
            "forecasts' errors and shrunk towards fixed prior weights."
        )
