"""Charts of forecasts: chosen series over time, and the error at each step."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from engine.job_types.series_charts import SeriesChart
from engine.schema import Label
from service.reports.baselines import BASELINE_TITLES
from service.reports.charts.plots import Color, Plot
from service.reports.charts.scales import Axis
from service.reports.job_view import JobView
from service.reports.summaries.forecasting import get_step_unit
from service.reports.text_formatting import (
    capitalize_first,
    format_label,
    format_metric_axis,
    format_name,
    join_sentences,
)

_ROLE_NOTES = {
    "largest": "The series with the largest total.",
    "typical": "A typical series: its relative error is the median.",
    "worst": "The series with the largest relative error.",
}
_BACKTEST_COLOR, _FORECAST_COLOR = 1, 0
_MAX_STEP_LINES = 6
_MIN_LOG_SCALE_RATIO = 10


def plot_series(job: JobView, charts: Sequence[SeriesChart] | None) -> Iterator[Plot]:
    """Yield the history, the backtest and the forecast of each of `charts`."""
    for chart in charts or ():
        title = "History and forecast" if chart.forecast else "History"
        if chart.series is not None:
            title = f"{format_name(job.spec.series or '')} = {format_label(chart.series)}"
        note = join_sentences(
            _ROLE_NOTES.get(chart.role),
            "Each backtest line was forecast from the values before its start." if chart.backtest else None,
            None if chart.forecast else "The next steps are not drawn, because they need future values.",
        )
        is_date = any(isinstance(time, str) for time in chart.times)
        x_axis = Axis(format_name(job.spec.time or ""), is_date=is_date)
        plot = Plot(title, note, x_axis, Axis(job.target_name), "wide")
        plot.add_path(_to_coordinates(chart.times), chart.actual, "Actual", "gray")
        for index, path in enumerate(chart.backtest):
            label = "" if index else "Backtest"
            plot.add_path(_to_coordinates(path.times), path.predicted, label, _BACKTEST_COLOR)
        if forecast := chart.forecast:
            xs = _to_coordinates(forecast.times)
            plot.add_path(xs, forecast.predicted, "Forecast", _FORECAST_COLOR)
            if forecast.low and forecast.high:
                # The band starts at the last known value, so that it has an area even with one step.
                start, last_value = _to_coordinates(chart.times[-1:]), chart.actual[-1:]
                plot.add_band(
                    start + xs, last_value + forecast.low, last_value + forecast.high, "90% interval"
                )
        yield plot


def _to_coordinates(times: Sequence[Label]) -> list[float]:
    """Return `times` as numbers. An ISO date becomes the seconds since 1970 of its local time."""
    return [
        datetime.fromisoformat(time).replace(tzinfo=UTC).timestamp() if isinstance(time, str) else float(time)
        for time in times
    ]


def plot_errors_by_step(job: JobView) -> Iterator[Plot]:
    """Yield the primary metric at each step, for the best models and the naive rules."""
    models = [model for model in job.models if model.performance.by_step][:_MAX_STEP_LINES]
    if not models or len(scores := models[0].performance.by_step or ()) < 2:
        return
    estimates = [score.estimate or 0 for model in models for score in model.performance.by_step or ()]
    is_logarithmic = 0 < _MIN_LOG_SCALE_RATIO * min(estimates) <= max(estimates)
    plot = Plot(
        "Error by step",
        "The model is useful at the steps where it beats the naive rules. One step has fewer rows than the whole "
        "backtest, so its score is noisier.",
        Axis(f"{capitalize_first(get_step_unit(job.forecast))}s ahead", is_integer=True),
        Axis(format_metric_axis(job.primary_metric), is_logarithmic),
        "wide",
    )
    for color, model in enumerate(models):
        model_scores = model.performance.by_step or ()
        plot.add_line(
            [score.step for score in model_scores],
            [score.estimate for score in model_scores],
            format_name(model.name) or "Model",
            color,
        )
    rules: list[tuple[str, list[float | None], Color]] = [
        ("last_value", [score.last_value for score in scores], "gray"),
        ("seasonal", [score.seasonal for score in scores], len(models)),
    ]
    # A constant is far behind wherever series differ in level, and would flatten the other lines.
    strongest = job.get_primary_score(models[0]).strongest_baseline
    if strongest and strongest.name == "baseline":
        rules.append(("baseline", [score.baseline for score in scores], len(models) + 1))
    for name, rule_estimates, rule_color in rules:
        plot.add_mark(
            "dashes", [score.step for score in scores], rule_estimates, BASELINE_TITLES[name], rule_color
        )
    yield plot
