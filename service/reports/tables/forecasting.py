"""Tables of a forecast: its assumptions, and the series on which it does worst."""

from collections.abc import Iterator

from engine.learners.description import ForecastDescription
from service.reports.baselines import BASELINE_TITLES
from service.reports.job_view import JobView
from service.reports.number_formatting import format_count, format_number
from service.reports.summaries.forecasting import format_steps
from service.reports.tables.text_table import MAX_TABLE_ROWS, TextTable
from service.reports.text_formatting import (
    format_label,
    format_list,
    format_metric,
    format_model_title,
    format_names,
)


def tabulate_assumptions(forecast: ForecastDescription) -> Iterator[TextTable]:
    rows = [
        ["Series", format_count(forecast.n_series)],
        ["Frequency", forecast.frequency],
        ["Seasons", format_list([format_steps(length, forecast) for length in forecast.seasons]) or "none"],
        ["Horizon", format_steps(forecast.horizon, forecast)],
        ["Known in advance", format_names(forecast.known_features, MAX_TABLE_ROWS)],
        ["Known only in the past", format_names(forecast.past_features, MAX_TABLE_ROWS)],
    ]
    yield TextTable.from_rows(
        "What was assumed", "", ["Assumption", "Value"], [row for row in rows if row[1]], is_prose=True
    )


def tabulate_worst_series(job: JobView) -> Iterator[TextTable]:
    for model in job.detailed_models:
        if scores := model.performance.worst_series:
            rule_title = BASELINE_TITLES[scores[0].baseline_name]
            yield TextTable.from_rows(
                format_model_title("The worst series", model.name),
                "Ordered by the model's score against the naive rule's, worst first. Among many series, some fall "
                "behind by chance alone.",
                ["Series", f"Model's {format_metric(job.primary_metric)}", rule_title],
                [
                    [
                        format_label(score.series),
                        format_number(score.estimate),
                        format_number(score.baseline_estimate),
                    ]
                    for score in scores
                ],
            )
