"""Tables of a model's scores, and of whether they meet the requirements."""

from collections.abc import Iterator

from engine.evaluation.results import MetricSummary
from engine.job_types.fit import FitResult
from service.reports.baselines import BASELINE_TITLES, explain_baseline_columns, get_baseline_estimates
from service.reports.job_view import JobView
from service.reports.number_formatting import format_count, format_number
from service.reports.tables.text_table import (
    StyledCell,
    TextTable,
    explain_missing_intervals,
    format_estimate_cells,
    format_metric_cell,
    format_number_cells,
    format_reasons,
    sort_if_truncated,
)
from service.reports.text_formatting import format_label, format_model_title, format_name, join_sentences
from service.reports.verdicts import describe_requirement, get_verdict_sort_key


def get_score_header(job: JobView) -> list[str]:
    """Return the headers of the cells of `format_score_row`."""
    return ["Estimate", job.interval_label, *BASELINE_TITLES.values(), "Training"]


def format_score_row(score: MetricSummary) -> list[str]:
    return [
        *format_estimate_cells(score.estimate, score.interval),
        *format_number_cells(*get_baseline_estimates(score), score.train),
    ]


def tabulate_requirements(job: JobView) -> Iterator[TextTable]:
    if requirements := job.requirements:
        yield TextTable.from_rows(
            "Requirements",
            join_sentences(
                "A rule passes if its whole interval meets it, fails if none of it does, and is otherwise "
                "inconclusive.",
                *dict.fromkeys(requirement.reason for requirement in requirements),
            ),
            ["Rule", "Verdict", "Estimate", job.interval_label],
            [
                [
                    describe_requirement(job, requirement),
                    StyledCell(requirement.verdict, tone=requirement.verdict),
                    *format_estimate_cells(requirement.estimate, requirement.interval),
                ]
                for requirement in sort_if_truncated(requirements, get_verdict_sort_key)
            ],
        )


def tabulate_metrics(job: JobView, scores: dict[str, MetricSummary]) -> Iterator[TextTable]:
    note = explain_baseline_columns(job, scores.values())
    if any(score.train is not None for score in scores.values()):
        note += " The training score is on the rows that the model was fitted on, so it flatters."
    yield TextTable.from_rows(
        "In the backtest" if job.forecast else "On rows the model had not seen",
        note + explain_missing_intervals(scores),
        ["Metric", *get_score_header(job)],
        [
            [format_metric_cell(metric_name), *format_score_row(score)]
            for metric_name, score in scores.items()
        ],
        highlighted_row=0,
    )


def tabulate_class_scores(job: JobView) -> Iterator[TextTable]:
    for model in job.models:
        if class_scores := model.performance.per_class:
            yield TextTable.from_rows(
                format_model_title("Class by class", model.name),
                "Each class against all the others.",
                ["Class", "Rows", "Precision", "Recall", "Specificity", "F1"],
                [
                    [
                        format_label(scores.label),
                        format_count(scores.support),
                        *format_number_cells(scores.precision, scores.recall, scores.specificity, scores.f1),
                    ]
                    for scores in sort_if_truncated(class_scores, lambda scores: scores.f1 or 0)
                ],
            )


def tabulate_training_metrics(result: FitResult) -> Iterator[TextTable]:
    yield TextTable.from_rows(
        "On the training rows",
        f"These flatter the model. Run a cross-validation for figures to quote.{format_reasons(result.reasons)}",
        ["Metric", "Training"],
        [[format_metric_cell(name), format_number(value)] for name, value in result.training_metrics.items()],
    )


def tabulate_strongest_features(job: JobView) -> Iterator[TextTable]:
    # A forecast always knows its time and its series, so they cannot leak.
    key_names = (job.spec.time, job.spec.series) if job.forecast else ()
    if features := [entry for entry in job.result.strongest_features if entry.feature not in key_names]:
        yield TextTable.from_rows(
            "The strongest columns",
            f"How much each says about {job.target_name} on its own. Would it be known at the moment of prediction? "
            "If not, exclude it: the figures above would be too good.",
            ["Column", "Share explained", "ROC AUC"],
            [
                [format_name(feature.feature), f"{feature.explained:.0%}", format_number(feature.roc_auc)]
                for feature in features
            ],
        )
