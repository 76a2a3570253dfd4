"""Tables of bootstraps, learning curves and permutation tests."""

from collections.abc import Iterator

from engine.evaluation.intervals.estimates import Estimate
from engine.job_types.bootstrap.job import BootstrapResult
from engine.job_types.learning_curve import LearningCurveResult
from engine.job_types.permutation_test.job import PermutationTestResult
from service.reports.job_view import JobView
from service.reports.number_formatting import (
    UNDEFINED,
    format_count,
    format_number,
    format_p_value,
    format_percent,
)
from service.reports.tables.text_table import (
    TextTable,
    format_estimate_cells,
    format_metric_cell,
    format_number_cells,
    format_reasons,
    sort_if_truncated,
)
from service.reports.terms import (
    Term,
    explain_coefficients,
    get_significance_sort_key,
    list_bootstrap_predictions,
    list_bootstrap_terms,
)
from service.reports.text_formatting import format_metric_title, join_sentences


def tabulate_bootstrap_estimates(job: JobView, result: BootstrapResult) -> Iterator[TextTable]:
    if terms := sort_if_truncated(list_bootstrap_terms(result), get_significance_sort_key):
        yield _build_term_table(job, "Coefficients", explain_coefficients(job, result.model), terms)
    if predictions := list_bootstrap_predictions(job, result):
        note = "The model's mean prediction. A single new row will vary more than this."
        yield _build_term_table(job, "Predictions", note, predictions)


def _build_term_table(job: JobView, title: str, note: str, terms: list[Term[Estimate]]) -> TextTable:
    has_dropped_terms = any(term.value.kept is not None and term.value.kept < 1 for term in terms)
    reasons = dict.fromkeys(term.value.reason.replace("`", "") for term in terms if term.value.reason)
    return TextTable.from_rows(
        title,
        join_sentences(note, *reasons),
        ["Term", "Estimate", job.interval_label, "Std. error", "Kept in"],
        [
            [
                name,
                *format_estimate_cells(value.estimate, value.interval),
                format_number(value.std_error),
                format_percent(value.kept) if has_dropped_terms and value.kept is not None else UNDEFINED,
            ]
            for name, value, _ in terms
        ],
    )


def tabulate_bootstrap_metrics(result: BootstrapResult) -> Iterator[TextTable]:
    if scores := result.metrics:
        yield TextTable.from_rows(
            "Performance",
            "The estimate is the one to quote. No information is the score of predictions paired with rows "
            f"at random.{format_reasons({name: score.reason for name, score in scores.items()})}",
            ["Metric", "Estimate", "Out of bag", "Optimism corrected", "Training", "No information"],
            [
                [
                    format_metric_cell(name),
                    *format_number_cells(
                        score.estimate,
                        score.out_of_bag,
                        score.optimism_corrected,
                        score.train,
                        score.no_information,
                    ),
                ]
                for name, score in scores.items()
            ],
            highlighted_row=0,
        )


def tabulate_permutation_test(result: PermutationTestResult) -> Iterator[TextTable]:
    tests = {result.metric: result, **(result.other_metrics or {})}
    reasons = format_reasons({name: test.reason for name, test in tests.items()})
    yield TextTable.from_rows(
        "Against chance",
        f"The first metric is the test. Any others are not corrected for their number.{reasons}",
        ["Metric", "Observed", "By chance", "p"],
        [
            [
                format_metric_cell(name),
                *format_number_cells(test.observed, test.chance),
                format_p_value(test.p_value),
            ]
            for name, test in tests.items()
        ],
        highlighted_row=0,
    )


def tabulate_learning_curve(job: JobView, result: LearningCurveResult) -> Iterator[TextTable]:
    yield TextTable.from_rows(
        f"{format_metric_title(job.primary_metric)} by training size",
        "",
        ["Rows", "Validation", job.interval_label, "Training"],
        [
            [
                format_count(point.n_rows),
                *format_estimate_cells(point.validation, point.interval),
                format_number(point.train),
            ]
            for point in result.points
        ],
        max_rows=len(result.points),
    )
