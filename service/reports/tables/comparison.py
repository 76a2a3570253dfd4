"""Tables of several models that were scored on the same rows."""

from collections.abc import Iterator

from engine.evaluation.pairs import Pair
from service.reports.baselines import BASELINE_TITLES, explain_baseline_columns, get_baseline_estimates
from service.reports.job_view import JobView
from service.reports.number_formatting import format_p_value
from service.reports.tables.performance import format_score_row, get_score_header
from service.reports.tables.text_table import (
    TextTable,
    explain_missing_intervals,
    format_estimate_cells,
    format_number_cells,
    format_score_cell,
)
from service.reports.text_formatting import (
    format_difference,
    format_metric,
    format_metric_axis,
    format_metric_title,
    format_name,
)


def tabulate_metrics_by_model(job: JobView) -> Iterator[TextTable]:
    # A model that lacks a metric lacks its baseline too, so each baseline is read from a model that has it.
    scores = {
        metric_name: max(
            (model.get_score(metric_name) for model in job.models),
            key=lambda score: score.estimate is not None,
        )
        for metric_name in job.metric_names
    }
    yield TextTable.from_rows(
        "Every metric",
        f"Each with its {job.interval_label}. {explain_baseline_columns(job, scores.values())}"
        f"{explain_missing_intervals(scores)}",
        ["Metric", *(format_name(model.name) for model in job.models), *BASELINE_TITLES.values()],
        [
            [
                format_metric_title(metric_name),
                *(format_score_cell(model.get_score(metric_name)) for model in job.models),
                *format_number_cells(*get_baseline_estimates(score)),
            ]
            for metric_name, score in scores.items()
        ],
        highlighted_row=0,
    )


def tabulate_models(job: JobView) -> Iterator[TextTable]:
    yield TextTable.from_rows(
        format_metric_axis(job.primary_metric),
        "",
        ["Model", *get_score_header(job)],
        [[format_name(model.name), *format_score_row(job.get_primary_score(model))] for model in job.models],
    )


def _describe_better_model(pair: Pair) -> str:
    if pair.better is not None:
        return format_name(pair.better)
    return "not tested" if pair.p_value is None else "unclear"


def tabulate_pairs(job: JobView, pairs: list[Pair]) -> Iterator[TextTable]:
    if pairs:
        yield TextTable.from_rows(
            f"Differences in {format_metric(job.primary_metric)}",
            "The p-values are corrected for the number of pairs.",
            # The conclusion comes second, so that a phone shows it without scrolling.
            ["Pair", "Better", "Difference", job.interval_label, "p"],
            [
                [
                    format_difference(pair.a, pair.b),
                    _describe_better_model(pair),
                    *format_estimate_cells(pair.difference, pair.interval),
                    format_p_value(pair.p_value),
                ]
                for pair in pairs
            ],
        )
