"""Tables of performance within each value of a column."""

from collections.abc import Iterator
from itertools import groupby

from service.reports.job_view import JobView
from service.reports.number_formatting import format_count
from service.reports.tables.text_table import (
    StyledCell,
    TextTable,
    format_estimate_cells,
    format_score_cell,
    sort_if_truncated,
)
from service.reports.text_formatting import format_label, format_metric_title, format_model_title, format_name
from service.reports.verdicts import describe_requirement


def tabulate_metrics_by_slice(job: JobView) -> Iterator[TextTable]:
    for model in job.detailed_models:
        for column, group in groupby(
            model.performance.slices or (), key=lambda data_slice: data_slice.column
        ):
            slices = sort_if_truncated(list(group), job.get_slice_sort_key)
            metric_names = list(slices[0].metrics)
            yield TextTable.from_rows(
                format_model_title(f"Every metric by {format_name(column)}", model.name),
                f"Each with its {job.interval_label}, which does not allow for the number of slices.",
                [format_name(column), "Rows", *map(format_metric_title, metric_names)],
                [
                    [
                        format_label(data_slice.value),
                        format_count(data_slice.n_rows),
                        *(format_score_cell(data_slice.metrics[name]) for name in metric_names),
                    ]
                    for data_slice in slices
                ],
            )


def tabulate_slice_gaps(job: JobView) -> Iterator[TextTable]:
    for model in job.detailed_models:
        for column, gaps in groupby(model.performance.slice_gaps or (), key=lambda gap: gap.column):
            yield TextTable.from_rows(
                format_model_title(f"Gaps across {format_name(column)}", model.name),
                "The largest difference between two slices. The interval allows for the number of pairs, and starts "
                "at zero where these rows show no difference.",
                ["Metric", "Highest in", "Lowest in", "Gap", job.interval_label],
                [
                    [
                        format_metric_title(gap.metric),
                        format_label(gap.highest),
                        format_label(gap.lowest),
                        *format_estimate_cells(gap.estimate, gap.interval),
                    ]
                    for gap in gaps
                ],
            )


def tabulate_requirements_by_slice(job: JobView) -> Iterator[TextTable]:
    for requirement in job.requirements:
        if requirement.slices and requirement.in_each is not None:
            yield TextTable.from_rows(
                describe_requirement(job, requirement),
                "The worst slices come first.",
                [format_name(requirement.in_each), "Rows", "Verdict", "Estimate", job.interval_label],
                [
                    [
                        format_label(data_slice.value),
                        format_count(data_slice.n_rows),
                        StyledCell(data_slice.verdict, tone=data_slice.verdict),
                        *format_estimate_cells(data_slice.estimate, data_slice.interval),
                    ]
                    for data_slice in requirement.slices
                ],
            )
